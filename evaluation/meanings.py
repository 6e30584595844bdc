"""What each feature and rule is, in one line with its unit, for every page and terminal line that names one.

A built-in rule's sentence stands beside its formula, in data.library.rules. A user's own has its docstring.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote_plus

from data.features.sets import CLASS_PREFIX, group_of
from data.library.rules import PREFIX, RULES
from data.universe import by_market

Docstrings = Mapping[str, str]  # of the user's features and rules, by name

_SD = "in standard deviations"
_USUAL_SD = f"{_SD} for that time of day"
_RATIO = "from -1 (far less) to 1 (far more)"
_RANGE = "from -1 (the low) to 1 (the high)"
_SIDES = "from -1 (all asks) to 1 (all bids)"

# A name's first number may stand as `n`, which its meaning then takes.
FEATURES = {
    "return_1": f"the price change over the last bar, {_SD}",
    "return_n": f"the price change over the last {{n}} bars, {_SD}",
    "trend_fast": f"the price change over the last 24 bars, with the newest counting most, {_SD}",
    "trend_10_40": f"the 10-bar moving average less the 40-bar one, {_SD}",
    "trend_60_240": f"the 60-bar moving average less the 240-bar one, {_SD}",
    "efficiency_60": "how straight the last 60 bars' path was, from -1 (only falls) to 1 (only rises)",
    "rsi_14": "the relative strength index of 14 bars, from -1 (only falls) to 1 (only rises)",
    "autocorrelation_120": "the correlation of each move with the one before, over 120 bars, from -1 to 1",
    "stretch_n": f"the close less its {{n}}-bar moving average, {_SD}",
    "trend.stretch_n": f"the close less its {{n}}-bar moving average, {_SD}",
    "channel_n": f"where the close lies in the range of the last {{n}} bars, {_RANGE}",
    "range_1": "the last bar's high less its low, in units of two standard deviations",
    "range_14": "the mean high less low of the last 14 bars, in units of two standard deviations",
    "close_in_bar": f"where the close lies in its own bar, {_RANGE}",
    "volatility_ticks": f"the volatility of a bar against 10 ticks, {_RATIO}",
    "volatility_15": f"the volatility of the last 15 bars against that of the last 120, {_RATIO}",
    "volatility_day": f"the volatility of the last 120 bars against that of the last 1,440, {_RATIO}",
    "volume_1": f"the last bar's volume against the mean of 60 bars, {_RATIO}",
    "volume_15": f"the mean volume of the last 15 bars against that of the last 1,440, {_RATIO}",
    "signed_volume_20": "the last 20 bars' volume, from -1 (all on falling bars) to 1 (all on rising bars)",
    "session_sin": "the time of day, as a sine wave from -1 to 1 that turns once a session",
    "session_cos": "the time of day, as a cosine wave from -1 to 1 that turns once a session",
    "session_channel": f"where the close lies in the session's range so far, {_RANGE}",
    "session_return": f"the price change of the session so far, {_SD}",
    "session_vwap": f"the close less the session's volume-weighted average price (VWAP), {_SD}",
    "view_n_return": f"the price change of the last finished bar on a chart {{n}} times as coarse, {_SD}",
    "view_n_range": "the range of the last finished bar on a chart {n} times as coarse, in units of two "
    "standard deviations",
    "view_n_trend": f"the price change of four finished bars on a chart {{n}} times as coarse, {_SD}",
    "cash.open": f"the price change since the cash session opened, {_USUAL_SD}",
    "cash.vwap": f"the close less the cash session's volume-weighted average price (VWAP), {_USUAL_SD}",
    "cash.last_close": f"the price change since the previous cash session closed, {_USUAL_SD}",
    "cash.gap": f"the overnight gap from the previous cash close to today's cash open, {_SD}",
    "cash.opening_range": f"where the close lies in the range of the first 30 cash minutes, {_RANGE}, or "
    "beyond on a breakout",
    "cash.first_half_hour": f"the move from the previous cash close to 30 minutes after the open, {_SD}",
    "cash.yesterday": f"the previous cash session's change from open to close, {_SD}",
    "cash.clock": "how much of the cash session has passed, from 0 to 1",
    "usual.return": f"the last bar's change from open to close, {_USUAL_SD}",
    "usual.session_return": f"the sum of the session's changes from open to close so far, {_USUAL_SD}",
    "usual.volatility": f"the session's volatility so far against the usual for that time of day, {_RATIO}",
    "usual.volume": f"the last bar's volume against the usual for that time of day, {_RATIO}",
    "usual.session_volume": f"the session's volume so far against the usual for that time of day, {_RATIO}",
    "clock.sin_n": "the time of day, as a sine wave from -1 to 1 that turns {n} times a session",
    "clock.cos_n": "the time of day, as a cosine wave from -1 to 1 that turns {n} times a session",
    "clock.minute": "the minute of the hour, from -1 (its start) to 1 (its end)",
    **{
        f"weekday.{day.lower()}": f"1 if the trade date is a {day}, and otherwise 0"
        for day in ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
    },
    "days.return_1": f"the price change since the previous session closed, {_SD} of a session",
    "days.return_n": f"the price change over the last {{n}} sessions, this one included, {_SD}",
    "days.yesterday": f"the previous session's price change, {_SD}",
    "days.volatility": f"the volatility of the last 5 sessions against that of the last 60, {_RATIO}",
    "book_ofi_touch": f"net buying pressure at the best quotes (order-flow imbalance), as a price move {_SD}",
    "book_ofi_depth": f"net buying pressure over ten levels (order-flow imbalance), as a price move {_SD}",
    "book_touch_imbalance": f"the size at the best bid against that at the best ask, {_SIDES}",
    "book_depth_imbalance": f"the size of ten levels of bids against that of the asks, {_SIDES}",
    "book_spread": "the bid-ask spread, from 0 (one tick) to 1 (very wide)",
    "book_microprice": f"the size-weighted mid price less the close, {_SD}",
    "book_trade_flow": "who crossed the spread in the last bar, from -1 (only sellers) to 1 (only buyers)",
    "book_activity": "the book's updates against their mean of 60 bars, from 0 to 1, or -1 without a book",
}
# By the end of a name such as `context.vix.level`, whose middle is the `series`.
CONTEXT = {
    "change_1": f"the latest change in {{series}}, {_SD}",
    "change_n": f"the change in {{series}} over its last {{n}} values, {_SD}",
    "level": f"{{series}} less its mean over its last 60 values, {_SD}",
    "since": "the time since the latest row of {series}, on a log scale from 0 (now) to 1 (90 days)",
    "until": "the time until the next row of {series}, on a log scale from 0 (now) to 1 (90 days)",
    "today": "1 if {series} has a row in this session, and otherwise 0",
    "next_session": "1 if {series} has a row in the next session, and otherwise 0",
}
ACCOUNT = {
    "position": "the position, from -1 (the largest short) to 1 (the largest long)",
    "cost": "the cost of an order against a bar's typical move, from 0 (free) to 1",
    "open_profit": "the open trade's profit, where 1 is 10 typical moves of a bar",
    "time_in_trade": "the age of the open trade, where 1 is 60 bars",
    "drawdown": "the account's fall from its peak, where 1 is 20 typical moves of a bar",
    "stopped": "1 after a stop or a target closed a long trade, and -1 after a short one",
    "goal_left": "the profit still to make in this session, where 0.5 is all of the goal",
}
GROUPS = {
    "returns": "recent price changes",
    "trend": "moving averages, channels and other measures of trend",
    "volatility": "the size of recent moves and ranges",
    "volume": "recent volume",
    "clock": "the time of day",
    "session": "the price against the session's open, range and VWAP",
    "views": "the latest bars of coarser charts",
    "cash": "the price against the cash session's open, close and VWAP",
    "usual": "moves and volume against the usual for the time of day",
    "weekday": "the day of the week",
    "days": "price changes over whole sessions, up to a year",
    "rules": "the forecasts of the published rules",
    "class": "the market's asset class",
    "book": "the order book",
    "context": "the other series that you gave",
    "own": "your own features and rules",
}
UNDESCRIBED = "one of your own, which has no docstring"


def feature_meaning(name: str, docstrings: Docstrings) -> str:
    """It completes "NAME is …", and has no full stop."""
    match group_of(name):
        case "own":
            return (
                f'your own: "{docstrings[name].removesuffix(".")}"' if docstrings.get(name) else UNDESCRIBED
            )
        case "rules":
            rule = RULES[name.removeprefix(PREFIX)]
            return f"the forecast, from -2 (short) to 2 (long), of {rule.title}. {rule.meaning[:-1]}"
        case "class":
            return f"1 if the asset class is {unquote_plus(name.removeprefix(CLASS_PREFIX))}, and otherwise 0"
        case "context":
            series, _, part = name.removeprefix("context.").rpartition(".")
            return _looked_up(CONTEXT, part, series=series)
    return _looked_up(FEATURES, name)


def explained(names: Iterable[str], docstrings: Docstrings) -> str:
    """A sentence for each of these features."""
    return " ".join(f"{name} is {feature_meaning(name, docstrings)}." for name in dict.fromkeys(names))


def rule_title(feature: str) -> str:
    """Within a sentence."""
    name = feature.removeprefix(PREFIX)
    return RULES[name].title if name != feature and name in RULES else f"your rule {feature}"


def rule_meaning(feature: str, docstrings: Docstrings) -> str:
    """What it does, as a sentence. Empty for a user's rule that has no docstring."""
    if group_of(feature) == "rules":
        return RULES[feature.removeprefix(PREFIX)].meaning
    return docstrings.get(feature, "")


def docstrings_in(description: Mapping[str, Any]) -> Docstrings:
    """Out of a universe's description. All its markets have the same features."""
    return next(iter(by_market(description).values())).get("docstrings", {})


def _looked_up(meanings: Mapping[str, str], name: str, **fields: str) -> str:
    number = re.search(r"\d+", name)
    if name in meanings or not number:
        return meanings[name].format(**fields)
    return meanings[name.replace(number[0], "n", 1)].format(n=number[0], **fields)
