"""What becomes of each field of a config. One that is set, and is in no table here, is refused."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, is_dataclass
from difflib import get_close_matches
from fnmatch import fnmatch
from numbers import Real
from typing import Any

import numpy as np
from pydantic import ValidationError
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from algos.job import Job
from algos.settings import AgentSettings, dotted

# The setting that each one sets. They start as None, so that any value given wins over a job's.
SETTINGS = {
    "lr": "learner.lr",
    "gamma": "learner.gamma",
    "grad_clip": "learner.max_gradient_norm",
    "n_step": "learner.n_step",
    "tau": "learner.target_tau",
    "train_batch_size": "learner.batch_size",
    "num_atoms": "network.atoms",
    "dueling": "network.dueling",
    "seed": "seed",
}
# The same, for one Learner or EnvRunner of as many as the second field says.
SHARES = {
    "_train_batch_size_per_learner": ("learner.batch_size", "num_learners"),
    "num_envs_per_env_runner": ("env.num_envs", "num_env_runners"),
}
KEYS = {
    "replay_buffer_config.capacity": "learner.replay_capacity",
    "replay_buffer_config.alpha": "learner.priority_alpha",
    "replay_buffer_config.beta": "learner.priority_beta",
    "model_config.fcnet_hiddens": "network.hidden",
}
# The one value that describes this learner.
FIXED = {
    "double_q": True,
    "noisy": False,
    "store_buffer_in_checkpoints": True,
    "adam_epsilon": 1e-8,
    "disable_env_checking": True,
    "evaluation_config.explore": False,
    "model_config.fcnet_activation": "relu",
    "replay_buffer_config.type": "PrioritizedEpisodeReplayBuffer",
}
# RLlib's defaults, which mean nothing here. They too start as None, so that giving one is refused.
UNREAD = {"evaluation_duration": 10, "rollout_fragment_length": 200}
HOOKS = (
    *("on_algorithm_init", "on_train_result", "on_evaluate_start", "on_evaluate_end"),
    *("on_checkpoint_loaded", "on_episode_end", "on_sample_end"),
)
# Read as they stand, by this layer or by RLlib and Tune.
READ = {
    *("env", "env_config", "epsilon", "settings", "evaluation_interval", "state_only", "folder", "script"),
    *("_learner_class", "learner_config_dict", "callbacks_class", *(f"callbacks_{hook}" for hook in HOOKS)),
    *("num_env_runners", "num_cpus_per_env_runner", "num_gpus_per_env_runner"),
    *("num_learners", "num_cpus_per_learner", "num_gpus_per_learner", "num_cpus_for_main_process"),
    *(f"custom_resources_{place}" for place in ("per_env_runner", "per_learner", "for_main_process")),
    *("placement_strategy", "log_level", "log_sys_usage"),
}
# Written by this layer, RLlib or Tune.
BOOKKEEPING = {
    *("given", "job", "market_ref", "filled", "algo_class", "_is_frozen", "simple_optimizer"),
    *("__stdout_file__", "__stderr_file__", "class"),
}
_EPOCH = "An iteration is one epoch; settings={'learner': {'updates_per_step': ...}} sets its env steps"
_NETWORK = "Use model_config={'fcnet_hiddens': ...}, or a network of your own: see docs/research.md"
_SESSIONS = "Every held-back session is evaluated once, greedily; choose them with futures(market, job)"
INSTEAD = {
    "callbacks_*": f"The hooks that fire are {', '.join(HOOKS)}",
    "target_network_update_freq": "The target network moves after every update; set how far with tau",
    "v_m??": "The support is fitted to the training bars; set its points with num_atoms",
    "lr_schedule": "Give lr the schedule",
    "td_error_loss_fn": "Override compute_loss_for_module in a subclass of C51Learner",
    "explor*": "Use epsilon",
    "num_gpus": "Use num_gpus_per_learner",
    "minibatch_size": "Use train_batch_size_per_learner",
    "num_epochs": "Use settings={'train': {'epochs': ...}} for the schedules' length",
    "*connector*": "No connector runs; give inputs of your own with env_config={'features': ...}",
    "replay_buffer_config.*": "Its keys are capacity, alpha and beta",
    **dict.fromkeys(("model*", "*hiddens", "rl_module_spec"), _NETWORK),
    **dict.fromkeys(("*evaluation*", "*_eval_*"), _SESSIONS),
    **dict.fromkeys(("min_*", "training_intensity", "num_steps_*", "rollout_*", "batch_mode"), _EPOCH),
}
DQN_FIELDS = (
    *("n_step", "tau", "num_atoms", "dueling", "epsilon", "replay_buffer_config", "double_q", "noisy"),
    *("store_buffer_in_checkpoints", "adam_epsilon", "target_network_update_freq", "v_min", "v_max"),
    *("lr_schedule", "td_error_loss_fn", "hiddens", "training_intensity", "sigma0", "burn_in_len"),
    *("num_steps_sampled_before_learning_starts", "before_learn_on_batch"),
    "categorical_distribution_temperature",
)


def _default(config: Any) -> Any:
    """Ours, not a subclass's: what its constructor sets is the user's choice."""
    return next(kind for kind in type(config).__mro__ if AlgorithmConfig in kind.__bases__)()


def changed(config: Any) -> dict[str, Any]:
    """The fields that the user set."""
    default = _default(config)
    # Tune passes a config on as a dict, which gives some defaults another form.
    unset = vars(default), vars(type(default)().update_from_dict(AlgorithmConfig.to_dict(default)))
    return {
        name: value
        for name, value in vars(config).items()
        if name not in BOOKKEEPING
        and not any(name in known and _same(value, known[name]) for known in (*unset, config.filled))
    }


def flat(fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """With the keys of nested configs as fields of their own."""
    for name, value in fields.items():
        if name == "_model_config" and is_dataclass(value):
            default = asdict(type(value)()) | {"fcnet_hiddens": None}  # type: ignore[misc]
            value = {key: part for key, part in vars(value).items() if part != default[key]}
        if name in ("_model_config", "replay_buffer_config", "evaluation_config") and isinstance(value, dict):
            yield from ((f"{name.lstrip('_')}.{key}", part) for key, part in value.items())
        else:
            yield name, value


def check(config: Any, fields: dict[str, Any]) -> None:
    """Refuses all that cannot be honoured, at once."""
    known, refused = vars(type(config)()), []
    own = known.keys() - vars(_default(config)).keys()  # a subclass's new fields, which it reads itself
    for name, value in flat(fields):
        shown = name.lstrip("_")
        if name in FIXED:
            if not _same(getattr(value, "__name__", value), FIXED[name]):
                refused.append(f"{shown}={value!r} is not supported. Use {FIXED[name]!r}, or leave it unset.")
        elif name not in known and "." not in name:
            near = "".join(f" Did you mean {match}?" for match in get_close_matches(name, known, 1))
            refused.append(f"{name} is no field of the config.{near}")
        elif not any(name in table for table in (SETTINGS, SHARES, KEYS, READ, own)):
            advice = (text for pattern, text in INSTEAD.items() if fnmatch(shown, pattern))
            instead = next(advice, "Leave it unset; docs/rllib.md lists the fields to use")
            refused.append(f"{shown} is not supported. {instead}.")
    if refused:
        raise ValueError("\n".join(refused))


def given_settings(config: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """By dotted name, those that have a say in the choice of learner."""
    paths = SETTINGS | {"epsilon": "train.exploration"}
    named = {paths[name]: value for name, value in fields.items() if name in paths}
    return dotted({"env": config.env_config}) | dotted(config.settings) | named


def applied(settings: AgentSettings, config: Any, fields: dict[str, Any]) -> AgentSettings:
    """`settings` under the config's `env_config`, then its `settings`, then its standard fields."""
    env = {key: value for key, value in config.env_config.items() if key in type(settings.env).model_fields}
    for name, tables in (("env_config", {"env": env} if env else {}), ("settings", config.settings)):
        settings = _with(settings, name, tables) if tables else settings
    taken: dict[str, tuple[str, Any]] = {}
    for name, value in flat(fields):
        path = (SETTINGS | KEYS).get(name)
        if name == "lr" and is_schedule(value):
            continue  # it counts env steps, which follow from all the rest
        if name in SHARES:
            path, value = SHARES[name][0], value * max(1, config[SHARES[name][1]])
        elif name == "evaluation_interval" and value:
            path = "train.validate_every_epochs"
        if path:
            if (first := taken.setdefault(path, (name, value)))[1] != value:
                raise ValueError(f"{first[0].lstrip('_')} and {name.lstrip('_')} disagree. Set only one.")
            section, _, key = path.partition(".")
            settings = _with(settings, name.lstrip("_"), {section: {key: value} if key else value})
    return settings


def explored(job: Job, epsilon: float | Iterable[tuple[int, float]]) -> AgentSettings:
    """RLlib's schedule counts env steps, and the job's counts shares of the training."""
    settings, steps = job.settings, _planned_steps(job)
    pairs = list(epsilon) if isinstance(epsilon, Iterable) else [(0, epsilon)]
    if not all(np.shape(pair) == (2,) and pair[0] <= steps for pair in pairs):
        raise ValueError(
            f"epsilon is a number, or pairs of an env step and a number. Training is planned for {steps:,} "
            "steps: end the schedule by then, or raise settings={'train': {'epochs': ...}}."
        )
    return _with(
        settings, "epsilon", {"train": {"exploration": [(at / steps, value) for at, value in pairs]}}
    )


def is_schedule(lr: Any) -> bool:
    return isinstance(lr, list | tuple)


def scheduled(job: Job, lr: Sequence[Any]) -> AgentSettings:
    """Likewise, as multiples of the highest rate. Training may go on past its plan, and so may this."""
    pairs = [pair for pair in lr if is_schedule(pair) and [isinstance(x, Real) for x in pair] == [True, True]]
    if (
        len(pairs) < max(len(lr), 2)
        or pairs[0][0] != 0
        or not (highest := max(rate for _, rate in pairs)) > 0
    ):
        raise ValueError(
            "lr is a number, or pairs of an env step and a rate that begin at step 0, such as "
            "[[0, 1e-3], [100_000, 1e-4]]."
        )
    schedule = [(at / _planned_steps(job), rate / highest) for at, rate in pairs]
    return _with(job.settings, "lr", {"learner": {"lr": highest, "lr_schedule": schedule}})


def _planned_steps(job: Job) -> int:
    return job.settings.train.epochs * job.steps_per_epoch * job.settings.env.num_envs * len(job.members)


def in_force(config: Any) -> dict[str, Any]:
    """The values that unset fields took. Not the seed: RLlib would reseed the whole process with it."""
    values: dict[str, Any] = dict(UNREAD)
    for name, path in SETTINGS.items() - {("seed", "seed")}:
        section, key = path.split(".")
        values[name] = getattr(getattr(config.job.settings, section), key)
    values["num_envs_per_env_runner"] = config.job.settings.env.num_envs // max(1, config.num_env_runners)
    if config.given:
        values["evaluation_interval"] = config.job.settings.train.validate_every_epochs
    return values


def _with(settings: AgentSettings, field: str, tables: dict[str, Any]) -> AgentSettings:
    values = settings.model_dump(include=set(AgentSettings.model_fields))
    if not settings.env.target_volatility and values["env"]["max_position"] == 1:
        del values["env"]["max_position"]  # the default, which must not become a cap on sizing
    for name, value in tables.items():
        both = isinstance(value, dict) and isinstance(values.get(name), dict)
        values[name] = values[name] | value if both else value
    try:
        return AgentSettings(**values)
    except ValidationError as error:
        first = error.errors()[0]
        if not (setting := ".".join(map(str, first["loc"]))):
            raise ValueError(f"{field} cannot be used: {first['ctx']['error']}.") from None
        raise ValueError(f"{field} cannot set {setting} to {first['input']!r}: {first['msg']}.") from None


def _same(value: Any, other: Any) -> bool:
    try:
        return bool(value == other)
    except (AttributeError, ValueError):  # RLlib's PolicySpec against another type; an array
        return False
