"""The part of the judging that needs no agent, done on a spare core while the last windows train."""

import threading
from contextlib import suppress

from data.universe import Universe
from envs.settings import EnvSettings
from evaluation.holdout import Groundwork, groundwork
from evaluation.report.page import warm_up
from tune_configs.run.folds import Split


class HeadStart:
    """Its thread holds up no stop of the run."""

    def __init__(self, market: Universe, env: EnvSettings, split: Split) -> None:
        self._done: Groundwork | None = None
        self._thread = threading.Thread(target=self._work, args=(market, env, split), daemon=True)
        self._thread.start()

    def result(self) -> Groundwork | None:
        """Waits for it."""
        self._thread.join()
        return self._done

    def _work(self, market: Universe, env: EnvSettings, split: Split) -> None:
        with suppress(MemoryError):  # there is more room once the training has ended
            trained = [fold.train for fold in split.holdout_folds]
            self._done = groundwork(market, env, split.holdout_windows, trained)
            warm_up()
