"""What a verdict's reason goes on to say: that its edge needs the very next open, and what did better."""

from collections.abc import Iterator, Mapping
from typing import Any

from data.report import counted
from evaluation.strategies.baselines import Flat, Random
from evaluation.strategies.rivals import rival_called
from evaluation.wording import baseline_title, capitalised, whole_dollars

LEAST_KEPT = 0.5  # of the profit, when every fill comes one bar later

Metrics = Mapping[str, Any]


def needs_next_open(result: Metrics) -> bool:
    """Whether it has an edge, most of which is gone by the open after."""
    late = result["cost_sensitivity"]["one_bar_later"]["net_pnl_usd"]
    return result["verdict"] == "edge" and late < LEAST_KEPT * result["net_pnl_usd"]


def open_assumed(result: Metrics) -> str:
    """That at which its orders filled."""
    delay = result["cost_sensitivity"].get("delay_bars")
    return f"the open {counted(delay, 'bar')} after the next" if delay else "the very next open"


def beaten_by(result: Metrics) -> list[str]:
    """The baselines that made a profit, and more of it or a higher Sharpe ratio."""
    return [
        name
        for name, rival in result["baselines"].items()
        if name not in (Flat.name, Random.name) and _lead(rival, result)
    ]


def conditions(result: Metrics) -> Iterator[str]:
    if needs_next_open(result):
        late = result["cost_sensitivity"]["one_bar_later"]["net_pnl_usd"]
        yield (
            f"The edge needs {open_assumed(result)}: filled one bar later, it makes {whole_dollars(late)}. "
            "If your orders take longer, raise env.delay_bars."
        )
    ahead = [
        (rival_called(name) or baseline_title(name, result), _lead(result["baselines"][name], result))
        for name in beaten_by(result)
    ]
    if ahead:
        (title, lead), *others = ahead
        named = [f"{title} ({lead})" for title, lead in others]
        rest = " and ".join(", ".join(texts) for texts in (named[:-1], named[-1:]) if texts)
        yield f"{capitalised(title)} did better ({lead}){rest and f', and so did {rest}'}."


def _lead(rival: Metrics, ours: Metrics) -> str:
    """Empty if it has none that would show."""
    if rival["net_pnl_usd"] <= 0:
        return ""
    if round(rival["net_pnl_usd"]) > round(ours["net_pnl_usd"]):
        return f"{whole_dollars(rival['net_pnl_usd'])} against {whole_dollars(ours['net_pnl_usd'])}"
    if round(rival["sharpe"], 2) > round(ours["sharpe"], 2):
        return f"Sharpe {rival['sharpe']:.2f} against {ours['sharpe']:.2f}"
    return ""
