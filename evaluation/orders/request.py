"""What an evening's command asks for, and the strategy and the markets that this comes to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from algos.policy import Policy
from data.errors import DataError, SeveralMarketsError
from data.load import Progress
from data.readers.system_folder import find_system_folder
from data.source import ALL, Source
from data.times import DAY_NS, bar_name
from data.universe import Universe
from evaluation.changes import read_changes
from evaluation.orders.folder import CACHE, Kept
from evaluation.paper.flags import with_kept_flags
from evaluation.paper.past import load_past, load_past_of_rule
from evaluation.paper.policies import Policies, Unchanging
from evaluation.paper.resuming import require_same_kind
from evaluation.strategies.agent import Agent
from evaluation.strategies.rules import rule_asked
from ops.errors import RunError
from ops.run_folder import POLICY
from ops.text import note


@dataclass(frozen=True)
class Request:
    out: Path
    source: Source
    policy: Path | None = None
    code: Path | None = None
    rule: str | None = None
    assignments: Sequence[str] = ()  # of --set
    has_stamp: bool = False
    has_cache_dir: bool = False
    positions: Path | None = None
    fills: Sequence[Path] = ()
    cash_usd: float | None = None
    broker_symbols: Sequence[str] = ()
    as_json: bool = False


def load(request: Request, kept: Kept) -> tuple[Policies | Unchanging, Universe, Source]:
    """The readers' progress and warnings are shown on an account's first evening alone."""
    if not kept.began:
        _require_apart(request)
        source = _source(request, kept)
        try:
            return _load(request, source, note)
        except SeveralMarketsError:
            return _load(request, replace(source, symbol=ALL), note)
    require_same_kind(request.out, {"policy": kept.policy}, is_policy=request.policy is not None)
    try:
        return _load(request, _source(request, kept), lambda line: None)
    except DataError as error:
        if kept.traded.keys().isdisjoint(re.split(r"[\s:,.]+", str(error))):
            raise
        raise DataError(
            f"{error} There are no orders until every market of the account can be read. If tonight's file "
            "cannot be had, an earlier copy will do."
        ) from None


def _load(request: Request, source: Source, tell: Progress) -> tuple[Policies | Unchanging, Universe, Source]:
    policies: Policies | Unchanging
    if request.policy:
        path = request.policy / POLICY if request.policy.is_dir() else request.policy
        changes, policy = read_changes(request.assignments), Policy.load(path, request.code)
        _require_daily(policy.info.bar_ns, "The policy trades", "Train one on daily bars")
        source, past = load_past(Agent(policy.fold(-1)), source, tell)
        policies = Policies(path, request.out, changes, past)
    else:
        rule, source = rule_asked(request.rule or "", source, request.assignments)
        source, past = load_past_of_rule(rule, source, tell)
        _require_daily(past.bar_ns, "The files have", "Add --bar 1d")
        policies = Unchanging(rule)
    return policies, past, source


def _source(request: Request, kept: Kept) -> Source:
    """`--symbol all` stays the markets that it first found."""
    source = with_kept_flags(request.source, kept.flags, request.has_stamp)
    if kept.traded and (source.symbol == ALL or (not source.symbol and len(kept.traded) > 1)):
        source = replace(source, symbol=",".join(kept.traded))
    return source if request.has_cache_dir else replace(source, cache_dir=request.out / CACHE)


def _require_apart(request: Request) -> None:
    """An end-of-day folder is read only where its prices are, and any other everywhere."""
    paths = request.source.paths
    around = [path for path in paths if request.out.resolve().is_relative_to(path.resolve())]
    if around and not find_system_folder(paths, ()):
        raise RunError(
            f"--out lies in --data {around[0]}, so tomorrow its orders would be read as bars. Choose a "
            "folder outside it."
        )


def _require_daily(bar_ns: int, whose: str, fix: str) -> None:
    if bar_ns != DAY_NS:
        raise RunError(
            f"{whose} bars of {bar_name(bar_ns)}, and an evening's orders stand for one day. {fix}, or "
            "follow each bar with `frontmonth paper`."
        )
