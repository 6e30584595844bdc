"""Runs the user's file, once in each process, and finds what it defines by name."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from algos.forecast.forecasters import FORECASTERS
from algos.network import KINDS
from algos.own.parts import LossFunction, Reward
from algos.settings import AgentSettings
from data.features.beside import PACKAGES, Importer, Script
from data.own_features import read_script, run_script
from ops.errors import RunError

FORECASTER, KIND, REWARD, LOSS = "network.forecaster", "network.kind", "learner.reward", "learner.loss"
BUILT_IN = {FORECASTER: ("mlp", "window", "none"), KIND: ("mlp",), REWARD: ("env",), LOSS: ("none",)}
_REGISTRIES: dict[str, dict[str, Any]] = {FORECASTER: FORECASTERS, KIND: KINDS}


class Code(NamedTuple):
    script: Script
    parts: dict[str, dict[str, Any]]  # by the setting that selects one, and then by name

    def register(self) -> None:
        """Its networks take their names back from any that another file has defined since."""
        for setting, registry in _REGISTRIES.items():
            registry.update(self.parts[setting])

    def selected(self, settings: AgentSettings) -> dict[str, str]:
        """The names of its parts that `settings` train with, by setting."""
        return {setting: name for setting, name in names_in(settings).items() if name in self.parts[setting]}

    def defines_any(self, names: Mapping[str, str]) -> bool:
        return any(name in self.parts[setting] for setting, name in names.items())


NAMED: dict[str, Code] = {}  # by digest: the files that the user has named in this process


def load_code(path: Path | str) -> Code:
    return code_of(read_script(Path(path).expanduser().absolute(), "--code"))


def code_of(script: Script) -> Code:
    """Runs it, unless this process has."""
    if script.digest not in NAMED:
        NAMED[script.digest] = Code(script, _defined_by(script))
    NAMED[script.digest].register()
    return NAMED[script.digest]


def names_in(settings: AgentSettings) -> dict[str, str]:
    """The value of each setting that can select a part, and that this learner reads."""
    network, learner = settings.network, settings.learner
    of_network = {FORECASTER: network.forecaster} if learner.kind == "forecast" else {KIND: network.kind}
    return of_network | {REWARD: learner.reward, LOSS: learner.loss}


def networks_in(kind: str, shape: Mapping[str, Any]) -> dict[str, str]:
    """The names of a stored network's classes, by setting, but for those that are always there."""
    names = {KIND: kind, FORECASTER: shape.get("forecaster", "none")}
    return {setting: name for setting, name in names.items() if name not in BUILT_IN[setting]}


def unregistered(networks: Mapping[str, str]) -> list[str]:
    return [name for setting, name in networks.items() if name not in _REGISTRIES[setting]]


def part(setting: str, name: str, script: Script | None, travels: bool = False) -> Any:
    """What `setting` selects. For a job that `travels`, a network that only this process has will not do."""
    known = {
        key: network
        for key, network in _REGISTRIES.get(setting, {}).items()
        if is_ours(network) or not travels
    }
    own = code_of(script).parts[setting] if script else {}
    known |= own
    if name in known or name in BUILT_IN[setting]:
        return known.get(name)
    choices = ", ".join((*BUILT_IN[setting], *own))
    if script:
        raise RunError(f"{setting} = {name!r} is not defined in {script.path}. Choose from: {choices}.")
    raise RunError(
        f"{setting} = {name!r} is not built in. Give its file with --code (from Python, with the config's "
        f"`code`), or choose from: {choices}."
    )


def require_parts(settings: AgentSettings, script: Script | None, travels: bool = False) -> None:
    for setting, name in names_in(settings).items():
        part(setting, name, script, travels)


def is_ours(network: type) -> bool:
    return network.__module__.partition(".")[0] in PACKAGES


def place_of(error: BaseException, script: Script | None) -> str:
    """Such as " at line 7 of mine.py": the last in the user's code that `error` passed through, if any."""
    files = {str(module.path) for module in script.files} if script else ()
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    return f" at line {frames[-1].lineno} of {frames[-1].filename}" if frames else ""


@contextmanager
def blaming(script: Script | None) -> Iterator[None]:
    """An error in the user's code becomes one line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if not (place := place_of(error, script)):
            raise
        raise RunError(f"Your code failed{place}: {in_a_line(error)}") from error


def in_a_line(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _defined_by(script: Script) -> dict[str, dict[str, Any]]:
    before = {setting: dict(registry) for setting, registry in _REGISTRIES.items()}
    try:
        values = run_script(Importer(script)).values()
    finally:
        parts = {setting: _taken_out(_REGISTRIES[setting], known) for setting, known in before.items()}
    parts[REWARD] = {value.name: value for value in values if isinstance(value, Reward)}
    parts[LOSS] = {value.name: value for value in values if isinstance(value, LossFunction)}
    for setting, named in parts.items():
        ours = [name for name, network in _REGISTRIES.get(setting, {}).items() if is_ours(network)]
        if taken := named.keys() & {*ours, *BUILT_IN[setting]}:
            raise RunError(f"{script.path}: {setting} has a built-in {min(taken)!r}. Rename yours.")
    if not any(parts.values()):
        raise RunError(
            f"{script.path} defines no network, reward or loss. Name a class, as in `class Lstm(Forecaster, "
            'name="lstm")`, or mark a function with @reward or @loss. Features go with --features.'
        )
    return parts


def _taken_out(registry: dict[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
    """The user's networks that `registry` has gained. It is left without them."""
    new = {name: net for name, net in registry.items() if net is not before.get(name) and not is_ours(net)}
    for name in new:
        del registry[name]
    registry.update(before)
    return new
