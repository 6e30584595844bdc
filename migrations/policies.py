"""Policies, and trials' weights, as earlier releases stored them."""

from dataclasses import asdict
from typing import Any

from data.features.sets import group_of
from data.instruments.calendars import CME_WEEKDAYS, PRODUCTS, trading_day, usual_hours_of
from data.report import listed
from data.times import CME_DAY, DAY_NS
from migrations.markets import with_asset_class
from migrations.records import with_size
from migrations.settings import AGENT_OF_0_1_0, upgraded_tables

_UNRECORDED = {
    "own": "The policy does not record its features file, so an edit to that file would go unnoticed.",
    "book": "The policy does not record its book's schema, so mbp-1 in place of mbp-10 would go unnoticed.",
}


def upgraded_policy(info: dict[str, Any], weights: dict[str, Any]) -> dict[str, Any]:
    """The description of a policy of format 1 or 5. `weights` get today's names."""
    if is_first := info["format"] == 1:
        calendar = CME_WEEKDAYS if info["simulated"] else PRODUCTS.get(info["symbol"], CME_WEEKDAYS)
        info = info | {"calendar": asdict(calendar), "kind": "mlp", "markets": [], "inputs": {}}
        if (shape := info["network"])["atoms"] == 1:  # PPO's actor
            info["kind"] = "ppo_actor"
            del weights["support"], shape["atoms"], shape["dueling"], shape["targets"]
            weights |= {
                f"action_logits.{part}": weights.pop(f"advantage.{part}") for part in ("weight", "bias")
            }
    settings, notes = upgraded_tables(info["settings"], AGENT_OF_0_1_0 if is_first else {})
    groups = set(map(group_of, info["feature_names"]))
    recorded = {"own": info["inputs"].get("feature_files"), "book": info["inputs"].get("book_schema")}
    notes += [text for group, text in _UNRECORDED.items() if group in groups and not recorded[group]]
    if settings.get("env", {}).get("target_volatility"):
        notes.append(
            "The policy was judged with the same risk on every side that it took. The portfolio step now "
            "sizes those sides, so its contracts differ from the ones that it stored."
        )
    only = {name: info[name] for name in ("symbol", "contract", "calendar")}
    markets = info["markets"] or [only]
    markets = [market | {"contract": with_asset_class(market["contract"])} for market in markets]
    if abroad := [market["symbol"] for market in markets if _has_another_day(market, info["bar_ns"])]:
        notes.append(
            f"The policy learned {listed(abroad)} on Chicago's clock, and keeps it for its features and for "
            "env.trading_hours. --bar now cuts by the market's own, so such bars may differ from those that "
            "it learned from. A new run has the market's clock throughout."
        )
    folds = [*map(with_size, info["folds"])]
    return info | {"settings": settings, "markets": markets, "folds": folds, "notes": notes}


def _has_another_day(market: dict[str, Any], bar_ns: int) -> bool:
    calendar = market["calendar"]
    if market["symbol"] in PRODUCTS or (bar_ns >= DAY_NS and calendar["origin"] == "file"):
        return False
    return trading_day(usual_hours_of(calendar["name"])) != CME_DAY
