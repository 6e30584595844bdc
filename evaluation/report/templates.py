"""The pages' templates, and how they show figures. Jinja escapes every text that passes."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape

from data.report import counted, listed
from data.times import CHICAGO, place_of
from data.universe import by_market
from evaluation.diagnostics.reasons import input_table, reasons
from evaluation.meanings import ACCOUNT, docstrings_in, feature_meaning
from evaluation.statistics.metrics import in_use
from evaluation.strategies.rivals import rival_meanings
from evaluation.wording import (
    baseline_title,
    capital_of,
    dollars,
    exits_line,
    lasts_a_year,
    lowest_sentence,
    p_value,
    part_years,
    return_line,
    roll_gaps_line,
    score_sentence,
    size_sentence,
    strategy_title,
    table_dollars,
    trade_dates,
    whole_dollars,
    window_dates,
)


def hours_clock(data: Mapping[str, Any]) -> str:
    """Where the times of env.trading_hours are read, for the description of a universe."""
    zones = {about.get("calendar", {}).get("hours_zone", CHICAGO) for about in by_market(data).values()}
    return f"in {place_of(zones.pop())}" if len(zones) == 1 else "on each market's clock"


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evaluation.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "account_meanings": ACCOUNT,
        "docstrings_in": docstrings_in,
        "feature_meaning": feature_meaning,
        "hours_clock": hours_clock,
        "input_table": input_table,
        "reasons": reasons,
        "rival_meanings": rival_meanings,
    }
    environment.filters |= {
        "dollars": _or_dash(dollars),
        "table_dollars": table_dollars,
        "whole_dollars": whole_dollars,
        "counted": counted,
        "listed": listed,
        "minute": lambda time: time[:16].replace("T", " "),
        "price": _or_dash("{:,.10g}".format),
        "with_code": _with_code,
        "in_use": in_use,
        "place": place_of,
        "baseline_title": baseline_title,
        "score_sentence": score_sentence,
        "size_sentence": size_sentence,
        "strategy_title": strategy_title,
        "ratio": _or_dash("{:z,.2f}".format),
        "sortino": lambda ratio: "no loss" if ratio is None else f"{ratio:z,.2f}",
        "count": _or_dash("{:,.0f}".format),
        "share": _or_dash("{:.0%}".format),
        "percent": _or_dash("{:z,.1%}".format),
        "setting": _setting,
        "p_value": p_value,
        "capital_of": capital_of,
        "lasts_a_year": lasts_a_year,
        "lowest_sentence": lowest_sentence,
        "part_years": part_years,
        "trade_dates": trade_dates,
        "window_dates": window_dates,
        "return_line": return_line,
        "exits_line": exits_line,
        "roll_gaps_line": roll_gaps_line,
    }
    return environment.get_template(name)


def _or_dash(show: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda value: "-" if value is None else show(value)


def _with_code(text: str) -> Markup:
    """Of commands in backticks, and flags."""
    return Markup(re.sub(r"`(.*?)`|(?<= )(--[a-z-]+)", r"<code>\1\2</code>", str(escape(text))))


def _setting(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)
