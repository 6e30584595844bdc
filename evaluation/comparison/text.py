"""A comparison as the terminal shows it."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from data.report import counted, listed
from evaluation.comparison import is_another_size
from evaluation.wording import p_value, whole_dollars

WIDEST = 100  # characters of a table's row, beyond which each value has a line
PARTS = {"validation": "validation", "holdout": "the holdout", "backtest": "the backtests"}


def lines(found: dict[str, Any]) -> Iterator[str]:
    yield from _differences(found["differences"])
    yield ""
    yield (
        f"On {PARTS[found['on']]}, {found['start']} to {found['end']}: "
        f"{counted(found['sessions'], 'session')} that all share{', SIMULATED' if found['simulated'] else ''}"
    )
    rows = [
        (
            listed(run["names"], 3),
            whole_dollars(run["net_pnl_usd"]),
            f"{run['sharpe']:.2f}",
            str(run["trials"]),
            _between_seeds(run),
        )
        for run in found["runs"]
    ]
    yield from _table([("run", "net profit", "Sharpe", "trials", "deviation between seeds"), *rows])
    if found["compounding"]:
        yield "Compounded profits are restated: each session's return, times the starting cash."
    for run in found["runs"]:
        yield from (f"warning: {listed(run['names'], 3)}: {doubt}" for doubt in run["doubts"])
    for pair in found["pairs"]:
        yield ""
        yield from _pair(pair, found["ideas_tried"])
    yield ""
    yield (
        f"Tried on these dates, here and in the folders beside them: {counted(found['runs_tried'], 'run')}, "
        f"with {counted(found['trials_tried'], 'trial')}."
    )
    if any(pair["seed_error_usd"] is None for pair in found["pairs"]):
        yield "The seeds' luck is not allowed for. Train one again with --set seed=1, beside these."
    if found["on"] == "holdout":
        yield "Choosing by these figures spends the holdout: the run that you pick is then untested."
    if found["on"] == "backtest":
        yield "Choosing by these figures spends their dates. With --end, a backtest leaves later ones unseen."


def _between_seeds(run: dict[str, Any]) -> str:
    if run["seed_deviation_usd"] is None:
        return "-" if run["on"] == "backtest" else "not known"
    return f"{whole_dollars(run['seed_deviation_usd'])}, of {run['seeds']}"


def _pair(pair: dict[str, Any], tries: int) -> Iterator[str]:
    gain, error = pair["difference_usd"], pair["error_usd"]
    yield f"{pair['run']} against {pair['against']}: {pair['finding']}"
    if (chance := pair["chance_better"]) is not None:
        yield f"  The chance that its true Sharpe ratio is the higher is {_percent(chance)}."
        if tries > 1 and pair["finding"] == "likely better":
            yield (
                f"  Of {tries:,} ideas that changed nothing, one would look as good "
                f"{_percent(1 - chance**tries)} of the time."
            )
    yield (
        f"  It made {whole_dollars(abs(gain))} {'less' if gain < 0 else 'more'} (95%: "
        f"{whole_dollars(gain - error)} to {whole_dollars(gain + error)}; {p_value(pair['p_value'])}, day by "
        f"day in pairs). Sharpe {pair['sharpe_difference']:+.2f} ± {pair['sharpe_error']:.2f}."
    )
    seeds = pair["seed_error_usd"] and f"the seeds' luck of about {whole_dollars(pair['seed_error_usd'])}"
    search = pair["search_ratio"] > 1 and f"a search {pair['search_ratio']:,} times as large"
    if allowed := [luck for luck in (seeds, tries > 1 and f"{tries:,} ideas tried", search) if luck]:
        yield f"  Allowing for {' and '.join(allowed)}: {p_value(pair['adjusted_p_value'])}."
    if is_another_size(size := pair["size_ratio"]):
        yield f"  Its days swing {size:,.2f} times as much, so the Sharpe ratio must show it too."
    elif gain * pair["sharpe_difference"] < 0:
        yield "  The dollars and the Sharpe ratio disagree."
    yield f"  {pair['advice']}"


def _percent(share: float) -> str:
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def _differences(found: dict[str, dict[str, Any]]) -> Iterator[str]:
    if not found:
        yield "Nothing differs in their data or their settings."
        return
    yield "What differs"
    names = list(next(iter(found.values())))
    table = list(_table([("", *names), *((what, *map(_shown, row.values())) for what, row in found.items())]))
    if max(map(len, table)) <= WIDEST:
        yield from table
        return
    for what, row in found.items():
        yield f"  {what}"
        yield from _table([(f"  {name}", _shown(value)) for name, value in row.items()])


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return listed(map(_shown, value), 6) or "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    return "-" if value is None else value if isinstance(value, str) else json.dumps(value)


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
