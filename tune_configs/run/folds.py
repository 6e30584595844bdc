"""Walk-forward folds and holdout windows, in whole sessions."""

from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from algos.job import Fold
from data.rolling import starts_of_runs
from data.universe import Universe
from envs.rules import Window
from ops.errors import RunError
from tune_configs.settings.schema import FoldSettings, HoldoutSettings

LEAST_TRAIN_SESSIONS = 5
LEAST_VALIDATION_SESSIONS = 2  # a Sharpe ratio needs two days
USUAL_SHARE = 0.2
LEAST_WINDOWS = 3
MANY_YEARS = 5
TELLING_YEARS = 2.7  # in which a Sharpe ratio of 1 passes the profit test: its t-value is 1.645
EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Split:
    folds: tuple[Fold, ...]
    holdout_folds: tuple[Fold, ...]  # each lies wholly before its window
    holdout_windows: tuple[Window, ...]
    refit_fold: Fold  # trained through the last bar

    @property
    def holdout(self) -> Window:
        return Window(self.holdout_windows[0].start, self.holdout_windows[-1].end)

    def fold_times(self, market: Universe) -> list[dict[str, tuple[str, str]]]:
        return [
            {name: market.span(*window) for name, window in fold._asdict().items()} for fold in self.folds
        ]


@dataclass(frozen=True)
class Layout:
    """The shape that a run's folds share. All is counted in usable sessions, and `edges` has their rows."""

    edges: list[int]
    first: int  # where an expanding training window starts
    rolling: int | None  # the length of a rolling one
    validation: int
    gap: int

    def validated_up_to(self, end: int) -> Fold:
        train = self._train(end - self.validation - self.gap)
        return Fold(train, Window(self.edges[end - self.validation], self.edges[end]))

    def trained_up_to(self, end: int, keep: str) -> Fold:
        """Its validation lies inside the training, and means nothing."""
        start = (self._train(end) if keep == "last" else self.validated_up_to(end).train).start
        return Fold(Window(start, self.edges[end]), Window(self.edges[end - 1], self.edges[end]))

    def holdout_fold(self, end: int, keep: str) -> Fold:
        """For the window that starts with this session."""
        return self.trained_up_to(end, keep) if keep == "last" else self.validated_up_to(end)

    def _train(self, end: int) -> Window:
        return Window(self.edges[end - self.rolling if self.rolling else self.first], self.edges[end])


class _Holdout(NamedTuple):
    share: float
    windows: int
    start: date | None


def usable_edges(market: Universe) -> list[int]:
    """The first row of each session after the warm-up, then the end."""
    starts = np.flatnonzero(starts_of_runs(market.session))
    return [*starts[starts >= market.warmup_bars].tolist(), len(market)]


def split(market: Universe, folds: FoldSettings, asked: HoldoutSettings, keep: str = "last") -> Split:
    """To `keep` the best epoch, a holdout window needs a validation before it, and trains on fewer bars."""
    edges = usable_edges(market)
    sessions = len(edges) - 1
    share = asked.share or default_share(sessions / market.sessions_a_year)
    holdout = _Holdout(share, asked.windows or LEAST_WINDOWS, asked.start)
    if holdout.start is None:
        searched = sessions - _holdout_sessions(sessions, holdout)
    else:
        searched = int(np.searchsorted(market.session[edges[:-1]], (holdout.start - EPOCH).days))
    if asked.windows is None:
        holdout = holdout._replace(
            windows=max(LEAST_WINDOWS, round((sessions - searched) / market.sessions_a_year))
        )
    needed = _needed_sessions(folds)
    if searched < needed or sessions - searched < holdout.windows:
        warmup = int(starts_of_runs(market.session).sum()) - sessions
        raise _too_little(market, folds, holdout, sessions, searched, warmup)

    validation = folds.validation_sessions or _validation_sessions(searched, folds)
    first_end = searched - (folds.count - 1) * validation
    available = first_end - validation - folds.gap_sessions
    train = folds.train_sessions or available
    rolling = train if folds.mode == "rolling" else None
    layout = Layout(edges, available - train, rolling, validation, folds.gap_sessions)
    cuts = [searched + (sessions - searched) * part // holdout.windows for part in range(holdout.windows + 1)]
    return Split(
        folds=tuple(layout.validated_up_to(first_end + index * validation) for index in range(folds.count)),
        holdout_folds=tuple(layout.holdout_fold(cut, keep) for cut in cuts[:-1]),
        holdout_windows=tuple(Window(edges[start], edges[end]) for start, end in pairwise(cuts)),
        refit_fold=layout.trained_up_to(sessions, keep),
    )


def default_share(years: float) -> float:
    return max(USUAL_SHARE, TELLING_YEARS / years) if years >= MANY_YEARS else USUAL_SHARE


def _holdout_sessions(sessions: int, holdout: _Holdout) -> int:
    return max(holdout.windows, round(sessions * holdout.share))


def _train_and_gap(folds: FoldSettings) -> int:
    return (folds.train_sessions or LEAST_TRAIN_SESSIONS) + folds.gap_sessions


def _needed_sessions(folds: FoldSettings) -> int:
    return _train_and_gap(folds) + folds.count * (folds.validation_sessions or LEAST_VALIDATION_SESSIONS)


def _validation_sessions(searched: int, folds: FoldSettings) -> int:
    room = (searched - _train_and_gap(folds)) // folds.count
    return max(LEAST_VALIDATION_SESSIONS, min(room, searched // (folds.count + 3)))


def _too_little(
    market: Universe, folds: FoldSettings, holdout: _Holdout, sessions: int, searched: int, warmup: int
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
