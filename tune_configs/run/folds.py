"""Walk-forward folds and holdout windows, in whole sessions."""

from dataclasses import dataclass
from datetime import date
from itertools import pairwise

import numpy as np

from algos.job import Fold
from algos.policy import span
from data.market import Market
from envs.rules import Window
from ops.errors import RunError
from tune_configs.settings.schema import FoldSettings, HoldoutSettings

LEAST_TRAIN_SESSIONS = 5
LEAST_VALIDATION_SESSIONS = 2  # a Sharpe ratio needs two days
EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Split:
    folds: tuple[Fold, ...]
    holdout_folds: tuple[Fold, ...]  # each lies wholly before its window
    holdout_windows: tuple[Window, ...]
    refit_fold: Fold  # trained through the last bar, so its validation lies inside and means nothing

    @property
    def holdout(self) -> Window:
        return Window(self.holdout_windows[0].start, self.holdout_windows[-1].end)

    def fold_times(self, market: Market) -> list[dict[str, tuple[str, str]]]:
        return [
            {name: span(market, window) for name, window in fold._asdict().items()} for fold in self.folds
        ]


def split(market: Market, folds: FoldSettings, holdout: HoldoutSettings) -> Split:
    starts = np.flatnonzero(np.diff(market.session, prepend=market.session[0] - 1))
    edges = [*starts[starts >= market.warmup_bars].tolist(), len(market)]  # of the usable sessions
    sessions = len(edges) - 1
    if holdout.start is None:
        searched = sessions - _holdout_sessions(sessions, holdout)
    else:
        searched = int(np.searchsorted(market.session[edges[:-1]], (holdout.start - EPOCH).days))
    needed = _needed_sessions(folds)
    if searched < needed or sessions - searched < holdout.windows:
        raise _too_little(market, folds, holdout, sessions, searched, warmup=len(starts) - sessions)

    validation = folds.validation_sessions or _validation_sessions(searched, folds)
    first_end = searched - (folds.count - 1) * validation
    available = first_end - validation - folds.gap_sessions
    train = folds.train_sessions or available

    def fold_ending(end: int) -> Fold:
        train_end = end - validation - folds.gap_sessions
        train_start = (train_end if folds.mode == "rolling" else available) - train
        return Fold(Window(edges[train_start], edges[train_end]), Window(edges[end - validation], edges[end]))

    last = fold_ending(sessions)
    cuts = [searched + (sessions - searched) * part // holdout.windows for part in range(holdout.windows + 1)]
    return Split(
        folds=tuple(fold_ending(first_end + index * validation) for index in range(folds.count)),
        holdout_folds=tuple(map(fold_ending, cuts[:-1])),
        holdout_windows=tuple(Window(edges[start], edges[end]) for start, end in pairwise(cuts)),
        refit_fold=Fold(Window(last.train.start, len(market)), Window(edges[-2], len(market))),
    )


def _holdout_sessions(sessions: int, holdout: HoldoutSettings) -> int:
    return max(holdout.windows, round(sessions * holdout.share))


def _train_and_gap(folds: FoldSettings) -> int:
    return (folds.train_sessions or LEAST_TRAIN_SESSIONS) + folds.gap_sessions


def _needed_sessions(folds: FoldSettings) -> int:
    return _train_and_gap(folds) + folds.count * (folds.validation_sessions or LEAST_VALIDATION_SESSIONS)


def _validation_sessions(searched: int, folds: FoldSettings) -> int:
    room = (searched - _train_and_gap(folds)) // folds.count
    return max(LEAST_VALIDATION_SESSIONS, min(room, searched // (folds.count + 3)))


def _too_little(
    market: Market, folds: FoldSettings, holdout: HoldoutSettings, sessions: int, searched: int, warmup: int
) -> RunError:
    needed = _needed_sessions(folds)
    if holdout.start is not None:
        first, last = (np.datetime64(int(day), "D") for day in market.session[[0, -1]])
        return RunError(
            f"holdout.start = {holdout.start} leaves {searched} sessions before it and {sessions - searched} "
            f"from it on; the folds need {needed} and the holdout {holdout.windows}. The data runs from "
            f"{first} to {last}. Move the date, or add data."
        )
    total = max(needed + holdout.windows, int((needed - 1) / (1 - holdout.share)))
    while total - _holdout_sessions(total, holdout) < needed:
        total += 1
    return RunError(
        f"Too little data: it has {sessions + warmup} sessions ({len(market):,} bars), and at least "
        f"{total + warmup} are needed: {warmup} to warm up, {needed} for {folds.count} folds and "
        f"{total - needed} for the holdout. Add data, or lower --folds."
    )
