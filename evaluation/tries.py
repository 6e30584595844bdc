"""How often some dates have been tried, as far as the runs in one folder tell."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from data.instruments.contracts import family_of
from data.universe import Universe
from ops.run_folder import HOLDOUT, RunFolder

Span = Sequence[str]  # [start, end) in ISO 8601 and UTC, which sorts as text

# They decide where and how safely a run goes, and not what it learns.
UPKEEP = ("resources.", "cost.", "monitor.", "train.checkpoint_minutes", "search.keep_weights")
NO_RUN = (
    ValueError,
    KeyError,
    TypeError,
    OSError,
)  # a neighbour that is no run of ours must not end this one


class Tries(NamedTuple):
    total: int = 1  # with the one that is judged
    used_by: tuple[str, ...] = ()  # the other runs that used the dates


def overlaps(dates: Span, others: Iterable[Span]) -> bool:
    return any(start < dates[1] and dates[0] < end for start, end in others)


def tries_beside(run: RunFolder, universe: Universe, dates: Span, net_pnl_usd: float | None = None) -> Tries:
    """For a policy of `run` on `dates`, where it made `net_pnl_usd` if that is known yet.

    Each holdout on those dates is a try, and so is each trial that was validated on them. A rerun is none,
    unless it came to another result.
    """
    symbols = [market.symbol for market in universe.markets]
    found = runs_that_used(run.path.parent, symbols, universe.simulated, dates)
    own, results = (str(run.path), HOLDOUT), defaultdict(set)
    with suppress(*NO_RUN):
        own, stored = (_seeded_recipe(run), HOLDOUT), _holdout_result(run)
        net_pnl_usd = net_pnl_usd if stored is None else stored
    results[own].add(net_pnl_usd)
    for other in found:
        recipe = _seeded_recipe(other)
        for name, result in _results_on(other, dates):
            results[recipe, name].add(result)
    total = sum(len(seen - {None}) or 1 for seen in results.values())
    return Tries(total, tuple(other.path.name for other in found if other.path != run.path))


def run_holding(file: Path) -> RunFolder | None:
    """A trial's weights lie deepest, at RUN/trials/NNN."""
    return next((run for run in map(RunFolder, file.parents[:3]) if run.plan_file.exists()), None)


def runs_that_used(parent: Path, symbols: Sequence[str], simulated: bool, dates: Span) -> list[RunFolder]:
    """Those in `parent` that validated or were judged on any of `dates` of these products."""
    found = []
    for other in (RunFolder(file.parent) for file in sorted(parent.glob("*/run.json"))):
        with suppress(*NO_RUN):
            plan = other.read_plan()
            shares = not {*map(family_of, plan["symbols"])}.isdisjoint(map(family_of, symbols))
            if shares and plan["simulated"] == simulated and [*_results_on(other, dates)]:
                found.append(other)
    return found


def recipe_of(plan: Mapping[str, Any]) -> str:
    """The same for runs that differ in their seed alone."""
    settings = {name: value for name, value in learning_settings(plan).items() if name != "seed"}
    return json.dumps(
        [*map(plan.get, ("fingerprint", "calendar", "folds", "code")), settings], sort_keys=True
    )


def learning_settings(plan: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in plan["settings"].items() if not name.startswith(UPKEEP)}


def _seeded_recipe(run: RunFolder) -> str:
    plan = run.read_plan()
    return f"{recipe_of(plan)} {plan['settings'].get('seed')}"


def _results_on(run: RunFolder, dates: Span) -> Iterator[tuple[str, float | None]]:
    """Each training's name and result, if it has one yet. A killed run leaves its plan and records too."""
    plan = run.read_plan()
    if overlaps(dates, (fold["validation"] for fold in plan["folds"])):
        yield from ((trial.id, trial.score) for trial in run.trials() if trial.best)
    if plan["holdout"] and overlaps(dates, [(plan["holdout"]["start"], plan["holdout"]["end"])]):
        result = _holdout_result(run)
        is_chosen = any(trial.ended and trial.best for trial in run.trials())  # a lone one's starts beside it
        if result is not None or (is_chosen and any(record.epoch for record in run.holdouts())):
            yield HOLDOUT, result


def _holdout_result(run: RunFolder) -> float | None:
    with suppress(*NO_RUN):
        return run.judged()[HOLDOUT]["net_pnl_usd"]
    return None
