"""The settings of the network, the learner and the training loop."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from envs.settings import EnvSettings, Section

MAX_BATCH_SIZE = 8192  # of those chosen automatically

# Where the forecast learner's defaults differ from the fields' own, which stored runs and policies rest on.
FORECAST_DEFAULTS: dict[str, dict[str, Any]] = {
    "env": {"account_inputs": ("position", "cost"), "num_envs": 2048},
    "network": {"hidden": (32,), "atoms": 21},
    "learner": {"lr": 3e-3, "lr_final_share": 0.05, "gamma": 0.995, "target_tau": 0.2},
    "train": {"epochs": 4, "keep": "last"},
}
# The settings that just one learner reads, each with the values, if any, that ask nothing of it.
ONLY_READ_BY: dict[str, dict[str, tuple[Any, ...]]] = {
    "classic": {
        "env.reward": ("profit",),
        "env.drawdown_penalty": (),
        "env.goal_usd": (),
        "network.kind": (),
        "network.dueling": (),
        "learner.weight_decay": (),
        "learner.n_step": (1,),
        "learner.c51_warmup_epochs": (0,),
        "learner.cql_alpha": (0,),
        "learner.auxiliary_weight": (0,),
        "learner.counterfactual": (False,),
        "learner.hindsight": ("off",),
        "train.exploration": (),
        "train.algo": ("dqn",),
    },
    "forecast": {"learner.risk_price": (), "learner.signals": (), "learner.doubt": ()},
}


class NetworkSettings(Section):
    kind: str = "mlp"
    """The Q-network's class, by its name in `algos/network.py`. `mlp` is a stack of ReLU layers."""
    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field((64, 64), min_length=1, max_length=16)
    """Width of each hidden layer."""
    dueling: bool = True
    """Split the head into a value and an advantage for each action, atom by atom."""
    atoms: int = Field(51, ge=2, le=1001)
    """Points on which the distribution of returns is predicted."""
    ensemble: int = Field(1, ge=1, le=64)
    """Networks trained on each fold from different seeds. They act as one, by their mean Q."""


class LearnerSettings(Section):
    kind: Literal["classic", "forecast"] = "classic"
    """`forecast` learns all actions from each bar, `classic` the one it took. New runs have `forecast`."""
    risk_price: float = Field(1.5, ge=0, le=1000)
    """The Sharpe ratio, before costs, that a position must promise for the time that it is held."""
    signals: int = Field(4, ge=0, le=32)
    """Most signals that the screen may hand to the network. With 0 there is only the linear path."""
    doubt: float = Field(0.3, ge=1e-6, le=1e6)
    """The odds against one more signal, before the bars are seen. Lower finds fainter edges, and noise."""
    batch_size: int | None = Field(None, ge=1, le=1_048_576)
    """Transitions in one update of one member. Unset: chosen from the device and the data, 8192 at most."""
    updates_per_step: float = Field(1.0, ge=0.001, le=1000)
    """Updates for each step of the vector env."""
    lr: float = Field(1e-3, gt=0)
    """AdamW's learning rate at the start."""
    lr_final_share: float = Field(0.1, ge=0, le=1)
    """The share of `lr` that is left at the end; the rate falls in a straight line."""
    weight_decay: float = Field(2.0, ge=0)
    """AdamW's, at a batch of 512; it grows with the batch's root. It removes weights that fit noise."""
    max_gradient_norm: float = Field(10.0, gt=0)
    """Each member's gradient is shortened to this length."""
    gamma: float = Field(0.9, ge=0, lt=1)
    """Discount for each decision."""
    n_step: int = Field(1, ge=1, le=100)
    """Rewards summed before bootstrapping."""
    target_tau: float = Field(0.02, gt=0, le=1)
    """The share of the way that the target network moves to the online one after each update."""
    c51_warmup_epochs: int = Field(0, ge=0)
    """Epochs trained on the squared error of Q before the C51 loss takes over."""
    cql_alpha: float = Field(0.0, ge=0)
    """Weight of the conservative Q-learning penalty."""
    auxiliary_weight: float = Field(0.0, ge=0)
    """Weight of a head that predicts the four forward targets. At 0 there is no such head."""
    counterfactual: bool = False
    """Also store what the mirrored action would have earned: twice the transitions."""
    hindsight: Literal["off", "final", "future"] = "off"
    """Also store each step with the goal that its episode reached at the end, or at a random later step."""
    replay_capacity: int = Field(1_000_000, ge=1, le=2_000_000_000)
    """Transitions kept for each member. No more is allocated than the run will fill."""
    priority_alpha: float = Field(0.6, ge=0, le=1)
    """How strongly priorities shape sampling; 0 is uniform."""
    priority_beta: float = Field(0.4, ge=0, le=1)
    """Importance-sampling exponent at the start; it rises to 1 at the end."""
    priority_epsilon: float = Field(1e-6, ge=1e-12, le=1)
    """Added to every priority, so that each transition can be drawn."""


Share = Annotated[float, Field(ge=0, le=1)]


class TrainSettings(Section):
    algo: Literal["dqn", "ppo"] = "dqn"
    """Our DQN, or stock RLlib PPO as a baseline."""
    epochs: int = Field(30, ge=1, le=1_000_000)
    """An epoch is as many updates as sample the longest training window once."""
    validate_every_epochs: int = Field(2, ge=1)
    """Epochs between validations. The last epoch is always validated."""
    keep: Literal["best", "last"] = "best"
    """Keep the epoch that did best on validation, or the last. New runs have `last`; see docs/runs.md."""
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
        shares = [share for share, _ in self.exploration]
        if shares != sorted(set(shares)):
            raise ValueError("the shares of training in train.exploration must rise from pair to pair")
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

    @model_validator(mode="before")
    @classmethod
    def _defaults_follow_the_learner(cls, given: Any) -> Any:
        learner = given.get("learner") if isinstance(given, dict) else None
        if not (isinstance(learner, dict) and learner.get("kind") == "forecast"):
            return given
        tables = {name: given.get(name, {}) for name in FORECAST_DEFAULTS}
        return given | {
            name: FORECAST_DEFAULTS[name] | table for name, table in tables.items() if isinstance(table, dict)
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
