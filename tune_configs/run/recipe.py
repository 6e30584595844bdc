"""How a finished run trained for its holdout, and what it had shown by then. It needs none of its bars."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from algos.job import Job
from algos.policy import Policy
from data.features.beside import Script
from data.instruments.calendars import trade_dates
from data.report import counted
from data.times import parse_time_ns
from data.universe import Universe
from ops.errors import RunError
from ops.run_folder import RunFolder
from ops.trial_record import TrialRecord
from tune_configs.run.folds import LEAST_TRAIN_SESSIONS, Layout, usable_edges
from tune_configs.run.ranking import Ranking
from tune_configs.run.request import code_as_planned
from tune_configs.settings.blends import seeds_for
from tune_configs.settings.dotted import build
from tune_configs.settings.schema import RunSettings


@dataclass(frozen=True)
class Recipe:
    folder: RunFolder
    plan: dict[str, Any]
    summary: dict[str, Any]
    settings: RunSettings  # of the search; `policy` has the winner's
    winner: TrialRecord
    policy: Policy
    code: Script | None

    @classmethod
    def of(cls, folder: RunFolder, code: Path | None = None) -> Self:
        plan = folder.read_plan()
        settings = build(plan["settings"])
        if settings.train.algo != "dqn":
            raise RunError(
                f"{folder.path} is a PPO run, a baseline that cannot be retrained. Name a run without "
                "--algo ppo."
            )
        summary = folder.read_summary() if folder.summary_file.exists() else {"status": "unfinished"}
        if summary["status"] != "complete":
            raise RunError(
                f"{folder.path} is not complete (it is {summary['status']}), so it has no winner to retrain. "
                "Let it end, or finish it with --resume."
            )
        winner = TrialRecord.load(folder.trial_folder(summary["best_trial"]))
        script = code_as_planned(code, plan, folder, "retrain")
        return cls(folder, plan, summary, settings, winner, Policy.load(folder.policy_file, code), script)

    def job(self, market: Universe, say: Callable[[str], None]) -> Job:
        """For a window of the holdout that would start after the last bar."""
        agent, folds = self.policy.info.settings, self.settings.folds
        agent = agent.updated("network", ensemble=seeds_for(agent, self.settings.holdout.seeds))
        edges, start = usable_edges(market), self.policy.info.folds[0].train[0]
        assert self.winner.best is not None
        validation = len(self.winner.best["session_profit_usd"][0])
        if folds.mode == "rolling":
            first, rolling = 0, folds.train_sessions or self._train_sessions(market, edges)
        else:
            first, rolling = _session_at(market, edges, start), None
        needed = rolling or min(LEAST_TRAIN_SESSIONS, folds.train_sessions or LEAST_TRAIN_SESSIONS)
        if agent.train.keep == "best":
            needed += validation + folds.gap_sessions
        if (usable := len(edges) - 1 - first) < needed:
            raise RunError(
                f"Too little data: it has {counted(usable, 'session')} after the warm-up, and the run's "
                f"{folds.mode} window needs {needed:,}. Give --data the earlier bars too."
            )
        layout = Layout(edges, first, rolling, validation, folds.gap_sessions)
        fold = layout.holdout_fold(len(edges) - 1, agent.train.keep)
        if not rolling and (now := market.span(*fold.train)[0])[:10] > start[:10]:
            say(
                f"warning: The run trained from {start[:10]}, and this data allows only {now[:10]}. Give "
                "--data the earlier bars too, to learn from as much."
            )
        return Job(agent, (fold,), best_epoch_per_fold=True, code=self.code)

    def evidence_usd(self) -> NDArray[np.float64]:
        """The sessions of the search's validation, then those of the holdout at full size."""
        expected = self.policy.info.expected
        ranking = Ranking(self.settings, self.summary["data"]["sessions_a_year"])
        return np.append(
            ranking.evidence_usd(self.folder.trials()), expected.daily_pnl_usd if expected else ()
        )

    def _train_sessions(self, market: Universe, edges: list[int]) -> int:
        """Of the run's policy. Those from before this data are counted by the calendar."""
        start, end = self.policy.info.folds[0].train
        present = _session_at(market, edges, end) - _session_at(market, edges, start)
        times = np.array([parse_time_ns(start), parse_time_ns(end) - market.bar_ns])
        first, last = self.policy.info.calendar.clock(times, market.bar_ns).session
        names = {own.calendar.name for own in market.markets}
        dates = np.concatenate([trade_dates(name, int(start[:4]), int(end[:4]) + 2) for name in names])
        absent = (first <= dates) & (dates <= last) & (dates < market.session[min(edges[0], len(market) - 1)])
        return present + len(np.unique(dates[absent]))


def _session_at(market: Universe, edges: list[int], time: str) -> int:
    """The number of the first usable session that opens no earlier."""
    return int(np.searchsorted(edges, market.row_after(parse_time_ns(time))))
