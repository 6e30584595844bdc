"""The part of the judging that needs no agent, done on a spare core while the last windows train."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from algos.job import Fold
from data.universe import Universe
from envs.pool import Pool
from envs.settings import EnvSettings
from evaluation.report.page import warm_up
from evaluation.strategies.base import trade
from evaluation.strategies.baselines import Flat
from evaluation.strategies.ridge import Ridge


class HeadStart:
    """Its thread holds up no stop of the run."""

    def __init__(self, market: Universe, env: EnvSettings, folds: Sequence[Fold]) -> None:
        self._pool: Pool | None = None
        self._thread = threading.Thread(target=self._work, args=(market, env, folds), daemon=True)
        self._thread.start()

    def pool(self) -> Pool | None:
        """Waits for it. The ridge rival's fits are kept with it."""
        self._thread.join()
        return self._pool

    def _work(self, market: Universe, env: EnvSettings, folds: Sequence[Fold]) -> None:
        with suppress(MemoryError):  # the judging meets the same, and tells of it
            self._pool = pool = Pool(market, env)
            trade(Flat(env), pool, [folds[0].validation])  # which loads the compiled ledger
            for fold in folds:
                Ridge.fit_for(pool, fold.train)
            warm_up()
