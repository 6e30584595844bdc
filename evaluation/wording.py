"""Metrics as people read them, the same in the terminal and the report."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from itertools import accumulate
from typing import Any

from data.market import Market
from data.report import counted, listed
from evaluation.tries import Tries

RULES = {"daily_loss_limit": "daily loss limit", "trailing_drawdown": "trailing drawdown", "margin": "margin"}
NEARLY_A_YEAR = 360  # days from its first session to its last


def dollars(amount: float) -> str:
    return f"{'-' if amount < 0 else ''}${abs(amount):,.2f}"


def whole_dollars(amount: float) -> str:
    return dollars(round(amount)).removesuffix(".00")


def table_dollars(amount: float) -> str:
    """Millions have no cents, so that a row still fits the page."""
    return dollars(amount) if abs(amount) < 1e6 else whole_dollars(amount)


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def allowance_for(tries: Tries) -> str:
    """A sentence to add to another, or nothing for a single try."""
    others = f", with those of {listed(tries.used_by, 3)}" if tries.used_by else ""
    return f" That allows for {tries.total:,} tries on these dates{others}." if tries.total > 1 else ""


def baseline_title(name: str, result: Mapping[str, Any]) -> str:
    """With `holding` among the `result`'s baselines, `buy_and_hold` is held back by hours or limits."""
    if name == "buy_and_hold" and "holding" in result["baselines"]:
        return "long when allowed"
    if name in ("buy_and_hold", "holding"):
        return (
            "always long" if len(result["by_market"]) > 1 or result["target_volatility"] else "buy and hold"
        )
    return "trend and carry" if name == "trend_carry" else name.replace("_", " ")


def strategy_title(result: Mapping[str, Any]) -> str:
    """A user's rule may have the name of a baseline."""
    name = result["strategy"]
    return f"your {name}" if name in result["baselines"] else name


def joined(items: Sequence[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def windows_named(numbers: Sequence[int]) -> str:
    return f"{'windows' if len(numbers) > 1 else 'window'} {joined(numbers)}"


def size_sentence(share: float, reason: str | None, who: str = "It") -> str:
    """Of a policy. Empty at full size."""
    if share == 1:
        return ""
    return f"{who} {f'trades at {share:.0%} of full size' if share else 'stays out of the market'}: {reason}."


def ending(result: dict[str, Any]) -> str:
    """Empty unless the account of this `holdout` ended."""
    if not (breach := result["account_ended"]):
        return ""
    floor = "the margin" if breach["rule"] == "margin" else "the trailing drawdown's floor"
    lowest = result["lowest_net_worth_usd"]
    later = f" Its lowest at any time was {dollars(lowest)}." if lowest < breach["net_worth_usd"] else ""
    return (
        f"The account ended on {breach['date']}: at a bar's worst price, its net worth fell to "
        f"{dollars(breach['net_worth_usd'])}, against {floor} of {dollars(breach['floor_usd'])}.{later}"
    )


def rule_notices(result: dict[str, Any], checks_at_close: bool) -> Iterator[str]:
    """Of the limits that were reached, and of what the bars cannot tell about stops."""
    if days := [breach for breach in result["breaches"] if breach["rule"] == "daily_loss_limit"]:
        worst = min(days, key=lambda breach: breach["day_pnl_usd"])
        hint = ' The limit is checked at closes; env.daily_loss_check = "intrabar" makes it a stop.'
        yield (
            f"The daily loss limit was reached on {counted(len(days), 'day')}. The worst, {worst['date']}, "
            f"ended at {dollars(worst['day_pnl_usd'])}.{hint * checks_at_close}"
        )
    if (exits := result["exits"]) and 0 < result["net_pnl_usd"] < 2 * exits["gain_over_closes_usd"]:
        yield (
            "Most of the profit rests on the prices of fills inside bars. At those bars' closes, they "
            f"would leave {dollars(result['net_pnl_usd'] - exits['gain_over_closes_usd'])}. Check it on "
            "shorter bars."
        )


def traded_on_line(metrics: Mapping[str, Any]) -> str:
    return (
        f"Had it been allowed to trade on: net {dollars(metrics['net_pnl_usd'])} in "
        f"{counted(metrics['trades'], 'trade')}, largest drawdown {dollars(metrics['max_drawdown_usd'])}."
    )


def exits_line(exits: dict[str, Any]) -> str:
    kinds = (("stops", "stop"), ("targets", "target"), ("loss_limits", "exit"))
    return (
        f"Inside bars: {', '.join(counted(exits[key], noun) for key, noun in kinds)} at a limit. "
        f"Ambiguous bars, which reached a stop and a target and count as stops: {exits['ambiguous_bars']:,}."
    )


def roll_gaps_line(gaps: dict[str, Any]) -> str:
    """`gaps` is a `holdout`'s `roll_gaps`."""
    rolls = counted(gaps["suspected"], "suspected roll")
    if not gaps["held"]:
        return f"Rolls: no position was held across the {rolls}."
    return (
        f"Rolls: positions were held across {len(gaps['held']):,} of {rolls}, whose gaps came to "
        f"{dollars(gaps['pnl_usd'])}. Without them: net {dollars(gaps['net_pnl_without_usd'])}. "
        "A new run marks them."
    )


def capital_of(result: Mapping[str, Any]) -> str:
    """What its returns and its volatility are shares of."""
    return "the net worth" if result.get("compounding") else "the starting cash"


def trade_dates(result: Mapping[str, Any]) -> str:
    """Its first and last session. `start` and `end` are times in UTC, which may fall on other dates."""
    dates = result["daily_pnl_usd"] or (result["start"][:10], result["end"][:10])  # 0.1.0 kept no sessions
    return f"{min(dates)} to {max(dates)}"


def window_dates(result: Mapping[str, Any]) -> list[str]:
    """Likewise of each window."""
    if not result["daily_pnl_usd"]:
        return [" to ".join(time[:10] for time in window["test"]) for window in result["windows"]]
    dates, sessions = (
        sorted(result["daily_pnl_usd"]),
        [own["sessions"] for own in result["by_window"].values()],
    )
    ends = (min(end, len(dates)) for end in accumulate(sessions))  # two windows may share a session
    return [f"{dates[end - count]} to {dates[end - 1]}" for count, end in zip(sessions, ends, strict=True)]


def part_years(result: Mapping[str, Any]) -> set[str]:
    """Its first and last calendar year, if it lacks more than the holidays at that end."""
    first, last = min(result["daily_pnl_usd"]), max(result["daily_pnl_usd"])
    return {day[:4] for day, is_part in ((first, first[5:] > "01-07"), (last, last[5:] < "12-24")) if is_part}


def lowest_sentence(result: Mapping[str, Any]) -> str:
    """With the drawdown that is measured the same way, since it may lie below the one from close to close."""
    prices = (
        "with every market at its bar's worst price"
        if len(result["by_market"]) > 1
        else "at a bar's worst price"
    )
    found = f"Its lowest net worth, {prices}, was {dollars(result['lowest_net_worth_usd'])}"
    found += ", without interest." if result["interest_usd"] else "."
    if (inside := result.get("max_intrabar_drawdown_usd") or 0) <= result["max_drawdown_usd"]:
        return found
    return (
        f"{found} At such prices its largest drawdown was {dollars(inside)}, against "
        f"{dollars(result['max_drawdown_usd'])} from close to close."
    )


def lasts_a_year(result: Mapping[str, Any]) -> bool:
    dates = result["daily_pnl_usd"]
    return (date.fromisoformat(max(dates)) - date.fromisoformat(min(dates))).days >= NEARLY_A_YEAR


def return_line(result: Mapping[str, Any]) -> str:
    total, yearly, interest = (result[name] for name in ("total_return", "yearly_return", "interest_usd"))
    basis = " compounded" if result["compounding"] else " on the starting cash"
    pace = (
        ""
        if yearly is None
        else f", or {yearly:z,.1%} a year{'' if lasts_a_year(result) else ' at that pace'}"
    )
    paid = f", with {dollars(interest)} of interest" if interest else ""
    return (
        f"Return: {total:z,.1%}{basis}{pace}. Final net worth {dollars(result['final_net_worth_usd'])}{paid}."
    )


def score_sentence(validation: Mapping[str, Any], score: float) -> str:
    """Why the Sharpe ratio of summary.json's `validation` is not its trial's score. Empty if it is."""
    if f"{validation['sharpe']:z.2f}" == f"{score:z.2f}":
        return ""
    return (
        f"The trial's score is {score:z.2f}, from a new account for each fold. Here one account trades all "
        f"folds in turn, as on a holdout, which gives {validation['sharpe']:z.2f}."
    )


def search_line(search: dict[str, Any]) -> str:
    """`search` is what `selection.search_statistics` returns."""
    deflated, overfitting = (
        "not known" if search[name] is None else f"{search[name]:.2f}"
        for name in ("deflated_sharpe", "overfitting_probability")
    )
    return (
        f"Trials tried: {search['trials']:,}. Deflated Sharpe ratio of the best: {deflated} (0.95 or more is "
        f"significant). Probability of overfitting: {overfitting}."
    )


def as_traded(name: str, markets: Sequence[Market]) -> str:
    """The `name` of some markets, with those that are traded in another size."""
    sizes = {own.symbol: own.contract.root for own in markets if own.contract.root != own.symbol}
    if not sizes or len(sizes) == len(markets):
        return f"{name} traded as {listed(sizes.values())}" if sizes else name
    return f"{name}, with {listed(f'{symbol} as {size}' for symbol, size in sizes.items())}"
