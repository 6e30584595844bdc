"""Whether a run or a backtest beat another by more than the luck of the days, the seeds and the tries."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from algos.validation import sharpe
from evaluation.comparison.backtested import Backtested, backtests_beside
from evaluation.comparison.candidate import Candidate
from evaluation.comparison.chance import advice, finding
from evaluation.comparison.differences import differences
from evaluation.comparison.trained import Trained, runs_beside
from evaluation.runs import Run
from evaluation.statistics.lead import Lead
from evaluation.statistics.selection import difference_error
from evaluation.statistics.verdict import LEAST_SESSIONS, LEVEL
from ops.errors import RunError

FORMAT = 1
OTHER_SIZE = 1.5  # times the daily swing

Metrics = dict[str, Any]


def comparison(runs: Sequence[Run | Backtested], holdout: bool = False) -> Metrics:
    """Sets each against the first, on the sessions that all have."""
    given = (Trained(run, holdout) if isinstance(run, Run) else run for run in runs)
    candidates: list[Candidate] = list({candidate.path: candidate for candidate in given}.values())
    if len(candidates) < 2:
        raise RunError("A comparison needs two different runs or backtests. Name the one to beat first.")
    by_name = dict(zip(_names(candidates), candidates, strict=True))
    part = next((candidate.part for candidate in candidates if isinstance(candidate, Trained)), "backtest")
    days = _shared_days(by_name)
    by_recipe = defaultdict(list)
    for name, candidate in by_name.items():
        by_recipe[candidate.recipe].append(name)
    groups = list(by_recipe.values()) if len(by_recipe) > 1 else [[name] for name in by_name]
    tried, a_year = _tried(candidates, days.index, holdout), candidates[0].sessions_a_year
    sides = [_metrics(days[group], [by_name[name] for name in group], tried, a_year) for group in groups]
    tries = max(len({candidate.recipe for candidate in tried}), len(groups)) - 1
    return {
        "format": FORMAT,
        "on": part,
        "sessions": len(days),
        "start": days.index[0],
        "end": days.index[-1],
        "simulated": any(candidate.simulated for candidate in candidates),
        "compounding": any(candidate.compounds for candidate in candidates),
        "differences": differences(by_name),
        "runs": sides,
        "pairs": [_pair(days, sides[0], theirs, tries, a_year) for theirs in sides[1:]],
        "runs_tried": len(tried),
        "trials_tried": sum(candidate.trials for candidate in tried),
        "ideas_tried": tries,
    }


def paired_test(difference: np.ndarray, seed_error: float = 0.0) -> tuple[float, float]:
    """Half the width of the 95% interval of its sum, and Student's two-sided p-value that its mean is 0."""
    days, total = len(difference), float(difference.sum())
    error = math.hypot(difference.std(ddof=1) * math.sqrt(days), seed_error)
    p_value = 2 * float(special.stdtr(days - 1, -abs(total) / error)) if error else float(total == 0)
    return float(special.stdtrit(days - 1, 1 - LEVEL / 2)) * error, p_value


def is_another_size(ratio: float | None) -> bool:
    """Then more dollars may be only more contracts."""
    return ratio is not None and max(ratio, 1 / ratio) > OTHER_SIZE


def _names(candidates: Sequence[Candidate]) -> list[str]:
    short = [candidate.path.name for candidate in candidates]
    return short if len({*short}) == len(short) else [str(candidate.path) for candidate in candidates]


def _shared_days(by_name: dict[str, Candidate]) -> pd.DataFrame:
    daily = {name: candidate.daily_profits_usd() for name, candidate in by_name.items()}
    days = pd.concat(daily, axis=1, join="inner").sort_index()
    if len(days) < 2:
        spans = (
            f"{name}'s {by_name[name].part} runs from {own.index.min()} to {own.index.max()}"
            for name, own in daily.items()
        )
        raise RunError(
            f"These share {len(days)} sessions, so their profits cannot be paired: {'; '.join(spans)}. Run "
            "them on the same dates, with the same folds and holdout."
        )
    return days


def _tried(candidates: Sequence[Candidate], dates: pd.Index, holdout: bool) -> list[Candidate]:
    """With the others of their kind beside them that used any of these dates of their products."""
    found = {candidate.path: candidate for candidate in candidates}
    for candidate in candidates:
        is_run = isinstance(candidate, Trained)
        for other in runs_beside(candidate, dates, holdout) if is_run else backtests_beside(candidate, dates):
            found.setdefault(other.path, other)
    return list(found.values())


def _metrics(
    days: pd.DataFrame, group: Sequence[Candidate], tried: Sequence[Candidate], a_year: float
) -> Metrics:
    """Of runs that differ only in their seeds. Others of the kind that were `tried` add to the spread."""
    by_seed, first = {own.seed: days[name].sum() for name, own in zip(days, group, strict=True)}, group[0]
    for other in tried:
        if other.is_complete and other.recipe == first.recipe and other.seed not in by_seed:
            with suppress(RunError):
                by_seed[other.seed] = other.daily_profits_usd().reindex(days.index).sum()
    seeds = [*by_seed.values()] if len(by_seed) > 1 else first.members_profits_usd(days.index)
    averaged = len({own.seed for own in group}) if len(by_seed) > 1 else len(seeds)
    spread = float(np.std(seeds, ddof=1)) if len(seeds) > 1 else None
    ratio = float(np.mean(sharpe(days.to_numpy(), a_year)))
    return {
        "names": list(days),
        "on": first.part,
        "net_pnl_usd": round(float(days.sum().mean()), 2),
        "sharpe": ratio,
        "trials": max(own.trials for own in group),
        "seeds": max(len(seeds), 1),
        "seed_deviation_usd": spread,
        "seed_error_usd": 0.0 if first.seed is None else spread and spread / math.sqrt(averaged),
        "doubts": list(dict.fromkeys(doubt for own in group for doubt in own.doubts(ratio))),
    }


def _pair(days: pd.DataFrame, ours: Metrics, theirs: Metrics, tries: int, a_year: float) -> Metrics:
    first, other = (days[side["names"]].mean(axis=1).to_numpy() for side in (ours, theirs))
    difference, seed_error = other - first, _of_both([side["seed_error_usd"] for side in (ours, theirs)])
    error, p_value = paired_test(difference)
    search_ratio = _search_ratio(theirs, ours) if difference.sum() > 0 else _search_ratio(ours, theirs)
    adjusted = min(paired_test(difference, seed_error or 0)[1] * tries * search_ratio, 1.0)
    gain, sharpe_error = theirs["sharpe"] - ours["sharpe"], 1.96 * difference_error(first, other, a_year)
    size = float(other.std() / first.std()) if first.std() and other.std() else None
    least_gain = sharpe_error if is_another_size(size) else 0
    is_shown = adjusted <= LEVEL and np.sign(difference.sum()) * gain > least_gain
    verdict = "no difference shown" if not is_shown else "better" if gain > 0 else "worse"
    lead, is_short = _lead(days, ours, theirs), len(days) < LEAST_SESSIONS
    ahead, behind = (theirs, ours) if lead.mean > 0 else (ours, theirs)
    searched = _search_ratio(ahead, behind)
    verdict, chance = ("too little data", None) if is_short else (verdict, lead.chance(searched))
    pair = {
        "run": theirs["names"][0],
        "against": ours["names"][0],
        "verdict": verdict,
        "difference_usd": round(float(difference.sum()), 2),
        "error_usd": round(error, 2),
        "p_value": p_value,
        "seed_error_usd": seed_error,
        "search_ratio": search_ratio,
        "adjusted_p_value": adjusted,
        "sharpe_difference": gain,
        "sharpe_error": sharpe_error,
        "size_ratio": size,
        "chance_better": chance,
        "finding": finding(verdict, chance),
        "sessions_to_settle": None if is_short else lead.days_to_settle(tries * searched),
    }
    return pair | {"advice": advice(pair, bool(ahead["doubts"]), a_year)}


def _search_ratio(leader: Metrics, trailer: Metrics) -> int:
    """The winner of a search k times as large has had k chances to lead on the sessions that chose it."""
    ahead, behind = (1 if side["on"] == "holdout" else side["trials"] for side in (leader, trailer))
    return math.ceil(ahead / behind)


def _of_both(errors: Sequence[float | None]) -> float | None:
    """The seeds' error of a difference. One side's stands for both, unless it is 0."""
    known = [error for error in errors if error is not None]
    return math.sqrt(2 * np.mean(np.square(known))) if len(known) == 2 or any(known) else None


def _lead(days: pd.DataFrame, ours: Metrics, theirs: Metrics) -> Lead:
    """Each run's profits are in its own deviations, so that more contracts are no lead."""
    deviation = days[ours["names"] + theirs["names"]].std()
    deviation = deviation.where(deviation > 0, deviation.max() or 1)  # for one that never traded
    first, other = ((days / deviation)[side["names"]].mean(axis=1).to_numpy() for side in (ours, theirs))
    errors = [
        side["seed_error_usd"] and side["seed_error_usd"] / len(days) / deviation[side["names"]].mean()
        for side in (ours, theirs)
    ]
    return Lead.of(other - first, _of_both(errors) or 0.0)
