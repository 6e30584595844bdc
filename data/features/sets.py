"""Which features a market shows: a set, some groups of it, and any dropped by name."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import chain, pairwise

import numpy as np

from data.bars import Bars
from data.errors import DataError
from data.features import built_in, sessions
from data.features.classes import CLASS_PREFIX as CLASS_PREFIX
from data.features.classes import class_feature, class_features, class_flags, is_class
from data.instruments.asset_classes import KNOWN
from data.instruments.calendars import Calendar
from data.library import rules
from data.library.columns import Forecasts, forecasts
from data.market import Market
from data.report import counted, listed
from data.rolling import starts_of_runs
from data.times import DAY_NS

ADDED_BOUNDS = built_in.FINER_BOUNDS | sessions.BOUNDS  # what the second set adds to the first
BUILT_IN_BOUNDS = built_in.BOUNDS | ADDED_BOUNDS | rules.BOUNDS  # the third set adds the library's rules
WITHIN_A_DAY = ("cash", "usual", "clock", "session")  # groups that say nothing of daily bars
FILLED_SHARE = 0.25  # of a file's sessions may pass before a feature is filled
_FIRST_SET_GROUPS = {
    "returns": ("return_",),
    "trend": ("trend_", "efficiency_", "autocorrelation_", "stretch_", "rsi_", "channel_"),
    "volatility": ("range_", "close_in_bar", "volatility_"),
    "volume": ("volume_", "signed_volume_"),
    "clock": ("session_sin", "session_cos"),
    "session": ("session_",),
    "views": ("view_",),
}
GROUPS = (*_FIRST_SET_GROUPS, "cash", "usual", "weekday", "days", "rules", "class", "book", "context", "own")


def group_of(name: str) -> str:
    if name in built_in.BOUNDS:
        return next(group for group, starts in _FIRST_SET_GROUPS.items() if name.startswith(starts))
    if name in ADDED_BOUNDS:
        return name.partition(".")[0]
    if name in rules.BOUNDS:
        return "rules"
    if is_class(name):
        return "class"
    if name.startswith("context."):
        return "context"
    return "book" if name.startswith("book_") else "own"


def is_built_in(name: str) -> bool:
    return name in BUILT_IN_BOUNDS or is_class(name)


def extra_features(market: Market) -> list[str]:
    """Those that came with --book, --context and --features."""
    return [name for name in market.feature_names if not is_built_in(name)]


def is_chosen(name: str, groups: Sequence[str] | None, drop: Sequence[str]) -> bool:
    """Whether a feature is shown. Those of --book, --context and --features are, unless dropped."""
    group = group_of(name)
    return (groups is None or group in (*groups, "book", "context", "own")) and not {name, group} & {*drop}


def with_feature_set(
    market: Market, feature_set: int, groups: Sequence[str] | None = None, drop: Sequence[str] = ()
) -> Market:
    names, warnings = chosen_features(market, feature_set, groups, drop)
    market = market.described(warnings=[*market.description["warnings"], *warnings])
    found = forecasts([market], rules_among(names))
    return with_named_features(market, without_idle_rules(names, found), found[0])


def rules_among(names: Iterable[str]) -> list[str]:
    """The library's names of those features that are its rules."""
    return [name.removeprefix(rules.PREFIX) for name in names if name in rules.BOUNDS]


def rule_features(market: Market, names: Sequence[str]) -> list[str]:
    """The features that the names in `env.rules` mean. One of the user's own comes before the library's."""
    own = extra_features(market)
    features = [name if name in own else rules.PREFIX + name.removeprefix(rules.PREFIX) for name in names]
    for name, feature in zip(names, features, strict=True):
        if feature not in (*own, *rules.BOUNDS):
            near = get_close_matches(name, [*own, *rules.RULES], 1)
            hint = f"Did you mean {near[0]}?" if near else "If it is your own, give its file with --rule."
            raise DataError(f"env.rules names {name!r}, which is no built-in rule and in no file. {hint}")
    return features


def without_idle_rules(names: Sequence[str], found: Sequence[Forecasts]) -> list[str]:
    """Without the rules that say the same at every bar of these markets, as for want of carry or peers."""
    idle = {
        rules.PREFIX + name
        for name, first in found[0].items()
        if all((columns[name] == first[0]).all() for columns in found)
    }
    if not (names := [name for name in names if name not in idle]):
        raise DataError(
            "No feature is left. Choose more in env.feature_groups, or fewer in env.drop_features."
        )
    return names


def chosen_features(
    market: Market, feature_set: int, groups: Sequence[str] | None, drop: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The chosen features' names, and any warnings. The later sets leave out what the bars cannot fill."""
    if feature_set not in (1, 2, 3):
        raise DataError(f"The feature set is 1, 2 or 3, not {feature_set!r}.")
    offered = (*built_in.BOUNDS, *extra_features(market), *(ADDED_BOUNDS if feature_set > 1 else ()))
    _require_known(groups or (), GROUPS, "group of features")
    known = (*offered, *GROUPS, *BUILT_IN_BOUNDS)
    _require_known([name for name in drop if not is_class(name)], known, "feature or group")
    names = [name for name in offered if is_chosen(name, groups, drop)]
    if feature_set > 1 and market.bar_ns >= DAY_NS:
        names = [name for name in names if group_of(name) not in WITHIN_A_DAY]
    count, warnings = int(starts_of_runs(market.session).sum()), []
    added = (name for name in names if name not in market.feature_names)
    if too_long := [name for name in added if sessions.sessions_needed(name) > FILLED_SHARE * count]:
        warnings.append(
            f"The data has only {counted(count, 'session')}, so these features are left out: "
            f"{listed(too_long, 8)}."
        )
        names = [name for name in names if name not in too_long]
    if feature_set == 3 and has_over_a_year(market):
        filled = (name for name, rule in rules.RULES.items() if rule.sessions <= FILLED_SHARE * count)
        names += [name for rule in filled if is_chosen(name := rules.PREFIX + rule, groups, drop)]
    return names, warnings


def chosen_classes(
    markets: Sequence[Market], feature_set: int, groups: Sequence[str] | None, drop: Sequence[str]
) -> list[str]:
    """The features that tell the markets' asset classes apart, which only the third set has."""
    classes = {*KNOWN, *(market.contract.asset_class for market in markets)} - {""}
    _require_known([*filter(is_class, drop)], [*map(class_feature, classes)], "feature of an asset class")
    return [name for name in class_features(markets) if feature_set == 3 and is_chosen(name, groups, drop)]


def has_over_a_year(market: Market) -> bool:
    """With less, the library's slow rules have little to go on."""
    return bool(market.session[-1] - market.session[0] > 365)


def with_named_features(market: Market, names: Sequence[str], found: Forecasts | None = None) -> Market:
    """The market with just these features, each its own or built in.

    The rules among them are taken from `found`. Without that, any that it lacks see the market alone.
    """
    flags = class_flags(names, market.contract.asset_class)  # never kept, as a policy may change the class
    if tuple(names) == market.feature_names and not (found or flags):
        return market
    bounds = BUILT_IN_BOUNDS | dict(zip(market.feature_names, market.feature_bounds, strict=True))
    bounds |= dict.fromkeys(flags, 1.0)
    if found is None:
        [found] = forecasts([market], rules_among(name for name in names if name not in market.feature_names))
    given = {rules.PREFIX + name: column for name, column in found.items()}
    given |= {name: np.full(len(market), flag, np.float32) for name, flag in flags.items()}
    features = np.empty((len(market), len(names)), np.float32)
    missing = [name for name in names if name in given or name not in market.feature_names]
    block = np.empty((len(missing), len(market)), np.float32)  # a column is far quicker to write as a row
    columns: sessions.Columns = iter(given.items())
    if not ADDED_BOUNDS.keys().isdisjoint(missing):
        within_a_day = any(group_of(name) in WITHIN_A_DAY for name in missing)
        columns = chain(columns, added_columns(market.bars, market.calendar, within_a_day))
    if not built_in.BOUNDS.keys().isdisjoint(missing):  # as the second set leaves some out of daily bars
        columns = chain(
            columns, zip(built_in.BOUNDS, built_in.compute_features(market.bars)[0].T, strict=True)
        )
    for name, column in columns:
        if name in missing:
            row = block[missing.index(name)]
            row[:] = column
            row.clip(-bounds[name], bounds[name], row)
    place = {name: number for number, name in enumerate((*market.feature_names, *missing))}
    order, own = np.array([place[name] for name in names], np.int64), len(market.feature_names)
    # Columns that stay side by side are copied together, which is many times quicker than picking each.
    edges = np.flatnonzero(starts_of_runs(order - np.arange(len(order)), order < own)).tolist()
    for first, end in pairwise([*edges, len(order)]):
        table = market.features[:, order[first] :] if order[first] < own else block[order[first] - own :].T
        features[:, first:end] = table[:, : end - first]
    return replace(
        market.described(features=list(names)),
        features=features,
        feature_names=tuple(names),
        feature_bounds=tuple(bounds[name] for name in names),
    )


def added_columns(bars: Bars, calendar: Calendar, within_a_day: bool = True) -> sessions.Columns:
    kind = sessions.Sessions if within_a_day else sessions.SessionMoves
    return chain(built_in.finer_columns(bars), kind(bars, bars.moves(), calendar).columns())


def _require_known(names: Sequence[str], known: Sequence[str], kind: str) -> None:
    for name in names:
        if name not in known:
            near = get_close_matches(name, known, 1)
            hint = f"Did you mean {near[0]}?" if near else f"The groups are {', '.join(GROUPS)}."
            raise DataError(f"{name!r} is no {kind}. {hint} docs/features.md lists them all.")
