"""A paper account's account.json, and its report: is all as the holdout led one to expect?"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from algos.policy import Expected
from data.report import counted, listed
from data.times import iso
from envs.ledger import MICRO
from evaluation.meanings import feature_meaning
from evaluation.paper.desk import Desk
from evaluation.paper.expectation import LEAST_SESSIONS, profit_range, result_checks
from evaluation.paper.folder import ACCOUNT, ALARMS, REPORT, SUMMARY
from evaluation.paper.money import Money, beyond_ledger
from evaluation.report.templates import template
from evaluation.wording import dollars, ending
from ops.files import write_atomically, write_json

FORMAT = 1
MOST_ALARMS = 200
TITLES = {"net_pnl_usd": "net profit", "max_drawdown_usd": "largest drawdown", "trades": "number of trades"}
WIDTH, HEIGHT = 1000, 300  # of the chart


def write_account(desk: Desk, folder: Path) -> None:
    write_atomically(folder / ACCOUNT, json.dumps(_account(desk)).encode() + b"\n")


def write(desk: Desk, folder: Path) -> dict[str, Any]:
    """Returns what paper.json has."""
    metrics = write_summary(desk, folder)
    write_page(desk, folder, metrics)
    return metrics


def write_summary(desk: Desk, folder: Path) -> dict[str, Any]:
    tally, expected = desk.tally, desk.strategy.expected
    totals: dict[str, Any] = {
        "sessions": len(tally.days),
        "net_pnl_usd": sum(tally.days.values()) / MICRO,
        "trades": desk.trades,
    }
    money = Money.of(desk.accounts)
    totals["deposits_usd"] = sum(desk.accounts.deposits.values())
    metrics = _account(desk) | totals | tally.metrics() | money.metrics()
    net = (
        f"{dollars(metrics['net_pnl_usd'])} in {counted(metrics['sessions'], 'session')} and "
        f"{counted(metrics['trades'], 'trade')}."
    )
    metrics["result"] = f"{ended} Net {net}" if (ended := ending(metrics)) else f"Net {net}"
    metrics["expectation"] = _against_holdout(desk, money.at_first_cash_usd().tolist(), expected)
    metrics["open_positions"] = [position._asdict() for position in desk.accounts.open_positions()]
    write_json(folder / SUMMARY, metrics)
    return metrics


def write_page(
    desk: Desk, folder: Path, metrics: dict[str, Any], evening: dict[str, Any] | None = None
) -> None:
    """`evening` is what an orders account's orders.json has."""
    money, expected = Money.of(desk.accounts), desk.strategy.expected
    made, restated = money.profit_usd.tolist(), money.at_first_cash_usd().tolist()
    daily, band = (restated, expected) if metrics["expectation"]["results"] else (made, None)
    lines = (folder / ALARMS).read_text().splitlines() if (folder / ALARMS).exists() else []
    alarms = [*map(json.loads, lines)]
    page = template("paper.html.jinja").render(
        **metrics,
        name=folder.resolve().name,
        strategy=desk.strategy,
        titles=TITLES,
        is_restated=daily != made,
        evening=evening,
        alarms=[alarm for alarm in alarms if alarm["rule"] != "start"],
        most_alarms=MOST_ALARMS,
        at_start=[*dict.fromkeys(alarm["message"] for alarm in alarms if alarm["rule"] == "start")],
        chart=daily and _chart(daily, band, desk.strategy.size.share < 1),
    )
    write_atomically(folder / REPORT, page.encode())


def _account(desk: Desk) -> dict[str, Any]:
    floor, ended = desk.tally.floor, desk.tally.ended
    added = beyond_ledger(desk.accounts)
    return {
        "format": FORMAT,
        "time": iso(desk.latest_ns),
        "bars": desk.bars,
        "net_worth_usd": (desk.accounts.net_worth + added) / MICRO,
        "trailing_floor_usd": None if floor is None else (floor + added) / MICRO,
        "account_ended": ended and ended._replace(day_pnl_usd=desk.tally.days[ended.date] / MICRO)._asdict(),
        "markets": {
            root: {"market": symbol, **desk.holding(symbol), "stale": symbol in desk.stale}
            for symbol, root in desk.traded.items()
        },
    }


def _against_holdout(desk: Desk, daily_usd: list[float], expected: Expected | None) -> dict[str, Any]:
    strategy, sessions = desk.strategy, len(daily_usd)
    untold = {"verdict": "not known", "results": [], "unusual_inputs": []}
    if not strategy.folds and expected is None:
        reason = (
            f"So few sessions prove little: judge {strategy.called()} on all its years with backtest --rule."
        )
        return untold | {"reason": reason}
    if expected is None or len(expected.daily_pnl_usd) < LEAST_SESSIONS:
        reason = "The strategy carries no holdout to compare with. The policy.safetensors of a run does."
        return untold | {"reason": reason}
    if sessions < LEAST_SESSIONS:
        reason = f"A comparison with the holdout needs {LEAST_SESSIONS} sessions, and this has {sessions}."
        return untold | {"reason": reason}

    unusual = [
        check | {"meaning": feature_meaning(check["feature"], desk.docstrings)}
        for check in desk.inputs.unusual(strategy.feature_names, expected)
    ]
    inputs = f"These inputs are unlike the holdout's: {listed(check['feature'] for check in unusual)}."
    trained = {market.symbol: market.contract.root for market in strategy.markets}
    checks, outside = [], []
    if not strategy.size.share:
        results = "The policy stays out of the market, so there is no result to compare."
    elif desk.traded != trained:
        results = "The holdout traded other contracts, so its results are no guide."
    else:
        checks = result_checks(expected, daily_usd, desk.trades, strategy.size.share < 1)
        outside = [
            f"the {TITLES[check['figure']]} is too {'low' if check['value'] < check['low'] else 'high'}"
            for check in checks
            if not check["within"]
        ]
        results = f"The results lie {'outside' if outside else 'within'} what the holdout led one to expect"
        results += f": {', and '.join(outside)}." if outside else "."
    return {
        "verdict": "outside" if outside or unusual else "within" if checks else "not known",
        "reason": f"{results} {inputs if unusual else 'The inputs are like those of the holdout.'}",
        "results": checks,
        "unusual_inputs": unusual,
    }


def _chart(daily: list[float], expected: Expected | None, is_smaller: bool) -> dict[str, Any]:
    """The points of the profit's line and of the band around what was expected, and the axis's marks."""
    sessions, profit = np.arange(len(daily) + 1), np.cumsum([0, *daily])
    low, high = profit_range(expected, sessions, is_smaller) if expected else (profit, profit)
    bottom, top = min(low.min(), profit.min()), max(high.max(), profit.max())

    def points(x: np.ndarray, usd: np.ndarray) -> str:
        pairs = zip(WIDTH * x / len(daily), HEIGHT * (top - usd) / (top - bottom or 1), strict=True)
        return " ".join(f"{across:.1f},{down:.1f}" for across, down in pairs)

    return {
        "size": (WIDTH, HEIGHT),
        "profit": points(sessions, profit),
        "band": expected and points(np.r_[sessions, sessions[::-1]], np.r_[low, high[::-1]]),
        "zero": points(sessions[[0, -1]], np.zeros(2)),
        "top": top,
        "bottom": bottom,
    }
