"""All the settings of a run: each package's own, and those of the folds, the search and the machines."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from algos.settings import AgentSettings
from callbacks.settings import CostSettings, HealthSettings, MonitorSettings
from envs.settings import Section


class FoldSettings(Section):
    count: int = Field(3, ge=1, le=100)
    """Walk-forward folds before the holdout. `--folds` sets it."""
    mode: Literal["expanding", "rolling"] = "expanding"
    """Whether every training window starts at the first bar, or all have one length."""
    train_sessions: int | None = Field(None, ge=2)
    """Length of a rolling training window, or of the first expanding one. Unset: all that there is."""
    validation_sessions: int | None = Field(None, ge=2)
    """Length of each validation window. Unset: the sessions before the holdout, divided by `count` + 3."""
    gap_sessions: int = Field(1, ge=0)
    """Sessions left out between a training window and its validation."""


class HoldoutSettings(Section):
    share: float | None = Field(None, gt=0, lt=1)
    """Of the sessions, at the end, that the search never sees. Unset: 0.2, or 2.7 years of five or more."""
    start: date | None = None
    """The holdout's first trade date, in place of `share`. A session opens the evening before its date."""
    windows: int | None = Field(None, ge=1, le=100)
    """The winner is trained afresh for each of this many parts. Unset: one a year, and 3 at least."""
    stay_out: bool = True
    """Size each window by the priors and all that was traded out of sample before it. Off: full size."""
    seeds: int = Field(1, ge=1, le=64)
    """The winner is trained from at least this many seeds, and the holdout judges their ensemble."""

    @field_validator("start", mode="before")
    @classmethod
    def _a_number_is_no_date(cls, value: Any) -> Any:
        if isinstance(value, int | float):
            raise ValueError("write a date, as in 2025-03-03")
        return value


class Range(Section):
    """Whole numbers if the setting takes them."""

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _can_be_sampled(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be under high")
        if self.log and self.low <= 0:
            raise ValueError("with log = true, low must be over 0")
        return self


class Choices(Section):
    choices: tuple[Any, ...] = Field(min_length=1)


class SearchSettings(Section):
    trials: int = Field(4, ge=1, le=100_000)
    """Trials to run. `--trials` sets it."""
    asha: bool = True
    """Stop a trial early on evidence that it will end behind. See docs/runs.md."""
    asha_grace_share: float = Field(0.25, gt=0, le=1)
    """The share of its epochs that a trial trains before it is first judged."""
    asha_reduction: int = Field(2, ge=2, le=100)
    """A trial is judged against the last of the best one in this many that have ended."""
    keep_weights: int = Field(20, ge=1)
    """Only this many trials, the best, keep their weights. Every trial keeps its record and its metrics."""
    space: dict[str, Range | Choices] = {}  # noqa: RUF012 - pydantic copies defaults
    """For each setting searched, `{low, high, log}` or a list of choices."""


class ResourceSettings(Section):
    cpus_per_trial: float = Field(1, ge=0.01, le=4096)
    """Cores reserved for each process of a trial. It runs that many torch threads, one at least."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` trains on CUDA when torch can use a GPU. A resume takes the run's `cuda` as `auto`."""
    trials_per_gpu: int = Field(1, ge=1, le=100)
    """Trials that take turns on one GPU. Each remote EnvRunner or Learner counts as one more."""
    max_concurrent_trials: int | None = Field(None, ge=1)
    """Most trials at a time. Unset: as many as the cores and GPUs allow."""


class RemoteSettings(Section):
    env_runners: int = Field(0, ge=0, le=256)
    """Processes that act for each trial, on equal parts of its episodes. With 0, the trial's own does."""
    learners: int = Field(0, ge=0, le=256)
    """Processes that learn for each trial, each with a shard of the replay and of the batch."""

    @property
    def processes(self) -> int:
        """Of one trial."""
        return 1 + self.env_runners + self.learners


class RunSettings(AgentSettings):
    folds: FoldSettings = FoldSettings()
    holdout: HoldoutSettings = HoldoutSettings()
    search: SearchSettings = SearchSettings()
    resources: ResourceSettings = ResourceSettings()
    remote: RemoteSettings = RemoteSettings()
    health: HealthSettings = HealthSettings()
    cost: CostSettings = CostSettings()
    monitor: MonitorSettings = MonitorSettings()

    @model_validator(mode="after")
    def _schedule_ends_with_the_run(self) -> Self:
        if any(share > 1 for share, _ in self.learner.lr_schedule):
            raise ValueError("learner.lr_schedule counts shares of the training, from 0 to 1, and not steps")
        return self

    @model_validator(mode="after")
    def _can_be_spread(self) -> Self:
        for name, count in self.remote:
            if count and self.train.algo != "dqn":
                raise ValueError(f"remote.{name} is for the DQN only; set it to 0")
            if count and self.env.num_envs % count:
                raise ValueError(f"env.num_envs = {self.env.num_envs} must divide by remote.{name} = {count}")
        return self
