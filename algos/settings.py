"""The settings of the network, the learner and the training loop."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from algos.classic import settings as classic
from algos.forecast import settings as forecast
from envs.settings import EnvSettings, Section

MOST_SEEDS = 64

NotNegative = Annotated[float, Field(ge=0)]

ONLY_READ_BY = {"classic": classic.READS, "forecast": forecast.READS}


def _require_rising(schedule: Sequence[tuple[float, float]], name: str) -> None:
    shares = [share for share, _ in schedule]
    if shares != sorted(set(shares)):
        raise ValueError(f"the shares of training in {name} must rise from pair to pair")


class NetworkSettings(forecast.ForecastNetworkSettings):
    kind: str = "mlp"
    """The Q-network's class: `mlp`, a stack of ReLU layers, or the `kind` of one in `--code`."""
    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field((32,), min_length=1, max_length=16)
    """Width of each hidden layer."""
    dueling: bool = True
    """Split the head into a value and an advantage for each action, atom by atom."""
    atoms: int = Field(21, ge=2, le=1001)
    """Points on which the distribution of returns is predicted."""
    ensemble: int = Field(1, ge=1, le=MOST_SEEDS)
    """Networks trained on each fold from different seeds. They act as one, by their mean Q."""


class LearnerSettings(classic.ClassicSettings, forecast.ForecastSettings):
    kind: Literal["classic", "forecast"] = "forecast"
    """`forecast` learns all actions from each bar, `classic` the one that it took."""
    batch_size: int | None = Field(None, ge=1, le=1_048_576)
    """Transitions in one update of one member. Unset: 2048 (classic: 512), or less for short windows."""
    updates_per_step: float = Field(1.0, ge=0.001, le=1000)
    """Updates for each step of the vector env."""
    lr: float = Field(3e-3, gt=0)
    """AdamW's learning rate at the start."""
    lr_final_share: float = Field(0.05, ge=0, le=1)
    """The share of `lr` that is left at the end; the rate falls in a straight line."""
    lr_schedule: tuple[tuple[NotNegative, NotNegative], ...] = ()
    """In place of that fall: pairs of the share of training done and a multiple of `lr`, joined by lines."""
    loss: str = "none"
    """A function in `--code` that is marked with `@loss`, by name."""
    loss_weight: float = Field(1.0, ge=0)
    """Multiplies that loss."""
    max_gradient_norm: float = Field(10.0, gt=0)
    """Each member's gradient is shortened to this length."""
    gamma: float = Field(0.995, ge=0, lt=1)
    """Discount for each decision."""
    target_tau: float = Field(0.2, gt=0, le=1)
    """The share of the way that the target network moves to the online one after each update."""
    replay_capacity: int = Field(1_000_000, ge=1, le=2_000_000_000)
    """Transitions kept for each member. No more is allocated than the run will fill."""
    priority_alpha: float = Field(0.6, ge=0, le=1)
    """How strongly priorities shape sampling; 0 is uniform."""
    priority_beta: float = Field(0.4, ge=0, le=1)
    """Importance-sampling exponent at the start; it rises to 1 at the end."""
    priority_epsilon: float = Field(1e-6, ge=1e-12, le=1)
    """Added to every priority, so that each transition can be drawn."""

    @model_validator(mode="after")
    def _schedule_runs_forwards(self) -> Self:
        _require_rising(self.lr_schedule, "learner.lr_schedule")
        return self


Share = Annotated[float, Field(ge=0, le=1)]


class TrainSettings(Section):
    algo: Literal["dqn", "ppo"] = "dqn"
    """Our DQN, or stock RLlib PPO as a baseline."""
    epochs: int = Field(3, ge=1, le=1_000_000)
    """An epoch is as many updates as sample the longest training window once."""
    validate_every_epochs: int = Field(1, ge=1)
    """Epochs between validations. The last epoch is always validated."""
    keep: Literal["best", "last"] = "last"
    """Keep the epoch that did best on validation, or the last. See docs/runs.md."""
    save_every_epochs: int = Field(10, ge=1)
    """Epochs between the `dqn_epoch_N.safetensors` files."""
    checkpoint_minutes: float = Field(5.0, ge=0)
    """Least time between resumable checkpoints, which are written at the end of an epoch."""
    fast: bool = True
    """Use compiled loops on a CPU, and CUDA graphs with TF32 on a GPU. Off: plain torch."""
    exploration: tuple[tuple[Share, Share], ...] = Field(
        ((0.0, 0.30), (0.1, 0.27), (0.5, 0.15), (1.0, 0.05)), min_length=1
    )
    """Pairs of the share of training done and the chance of a random action, joined by straight lines."""

    @model_validator(mode="after")
    def _exploration_runs_forwards(self) -> Self:
        _require_rising(self.exploration, "train.exploration")
        return self


class AgentSettings(Section):
    """Everything that decides what is learned from given bars."""

    seed: int = Field(0, ge=0, lt=2**32)
    """Decides the first weights, exploration, episodes, replay and the search's proposals."""
    env: EnvSettings = EnvSettings()
    network: NetworkSettings = NetworkSettings()
    learner: LearnerSettings = LearnerSettings()
    train: TrainSettings = TrainSettings()

    def updated(self, section: str, **values: Any) -> Self:
        """With other values in one section. They are not checked."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    def of_seed(self, index: int) -> Self:
        """Of one seed of the ensemble, alone."""
        priors = self.learner.priors_of(index).model_dump(include=set(forecast.PriorSettings.model_fields))
        return self.updated("network", ensemble=1).updated("learner", blend=(), **priors)

    @model_validator(mode="after")
    def _blend_is_read_whole(self) -> Self:
        tables = len(self.learner.blend)
        if tables and self.network.ensemble % tables:
            raise ValueError(
                f"learner.blend has {tables} tables, so make network.ensemble a multiple of that"
            )
        for name, field in forecast.PriorSettings.model_fields.items() if tables else ():
            if getattr(self.learner, name) != field.default:
                raise ValueError(
                    f"learner.{name} is not read beside learner.blend; set it in each of the blend's tables, "
                    "or set learner.blend = []"
                )
        return self

    @model_validator(mode="before")
    @classmethod
    def _defaults_follow_the_learner(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        defaults = nested(learner_defaults(dotted(given)))
        tables = {name: _given_in(given.get(name, {})) for name in defaults}
        return given | {
            name: defaults[name] | table for name, table in tables.items() if isinstance(table, dict)
        }

    @model_validator(mode="after")
    def _learner_can_do_what_is_asked(self) -> Self:
        for kind in ONLY_READ_BY.keys() - {self.learner.kind}:
            for name in ONLY_READ_BY[kind]:
                section, key = name.split(".")
                table = getattr(self, section)
                if getattr(table, key) != type(table).model_fields[key].default:
                    raise ValueError(f'only learner.kind = "{kind}" reads {name}; set that, or leave it out')
        if self.learner.kind == "forecast" and not {"position", "cost"} <= {*self.env.account_inputs}:
            raise ValueError('learner.kind = "forecast" needs "position" and "cost" in env.account_inputs')
        return self

    @model_validator(mode="after")
    def _hindsight_has_a_goal(self) -> Self:
        if self.learner.hindsight != "off" and self.env.reward != "goal":
            raise ValueError('learner.hindsight relabels a profit goal, so it needs env.reward = "goal"')
        return self

    @model_validator(mode="after")
    def _own_parts_can_be_used(self) -> Self:
        learner = self.learner
        if learner.reward != "env" and self.env.reward != "profit":
            raise ValueError("learner.reward stands in place of env.reward, so leave one of them out")
        if self.train.algo == "ppo" and (learner.reward, learner.loss, learner.lr_schedule) != (
            "env",
            "none",
            (),
        ):
            raise ValueError("stock PPO takes no learner.reward, learner.loss or learner.lr_schedule")
        return self


def learner_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """The learner that the `given` settings ask for, with its own defaults. All go by dotted names."""
    kind = given.get("learner.kind", "classic" if classic.asking_for_classic(given) else "forecast")
    return {"learner.kind": kind} | (classic.classic_defaults(given) if kind == "classic" else {})


def dotted(tables: Mapping[str, Any]) -> dict[str, Any]:
    """The values that are given in each section's table, as `learner.lr`."""
    sections = {name: table for name, value in tables.items() if isinstance(table := _given_in(value), dict)}
    return {f"{name}.{key}": value for name, table in sections.items() for key, value in table.items()}


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for name, value in values.items():
        section, _, key = name.rpartition(".")
        (tables.setdefault(section, {}) if section else tables)[key] = value
    return tables


def _given_in(table: Any) -> Any:
    return table.model_dump(exclude_unset=True) if isinstance(table, Section) else table
