"""A run's settings from a profile, a file and the flags. Each overrides those before it."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli_w

from algos.classic.settings import asking_for_classic
from algos.settings import ONLY_READ_BY
from migrations.formats import require_released
from migrations.settings import upgraded_settings_file
from ops.errors import RunError
from tune_configs.settings.blends import BLEND, PRIORS
from tune_configs.settings.dotted import FIELDS, SPACE, build, require_known
from tune_configs.settings.schema import RunSettings
from tune_configs.settings.space import check_space, read_dimension

FORMAT = 3  # also of a settings file that does not say
MAX_FILE_BYTES = 1_000_000
NOT_OF_A_TRIAL = {"search", "resources", "health", "cost", "monitor"}
Values = dict[str, Any]  # by dotted name


def from_profile(name: str, learner: str = "forecast", is_sized: bool = False) -> Values:
    """A profile has tables for both learners, and under each one's name those for it alone.

    Those under `sized` are for the forecast learner with env.target_volatility.
    """
    table = tomllib.loads((files("tune_configs") / "profiles" / f"{name}.toml").read_text())
    own = {kind: table.pop(kind) for kind in ONLY_READ_BY}.get(learner, {})
    sized = table.pop("sized", {})
    parts = (table, own, sized) if is_sized and learner == "forecast" else (table, own)
    return {
        key: value for part in parts for key, value in _values(_entries(part), f"the {name} profile").items()
    }


def from_file(path: Path) -> tuple[Values, list[str]]:
    """And what the user must be told of them."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RunError(f"{path} is over 1 MB, so it is no settings file. Give --config a TOML file.")
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise RunError(f"Cannot read --config {path} ({error.strerror}). Check the path.") from None
    except UnicodeDecodeError:
        raise RunError(f"{path} is not UTF-8 text. Save it as UTF-8, which TOML requires.") from None
    except tomllib.TOMLDecodeError as error:
        raise RunError(f"{path} is not valid TOML: {error}. Mend that line.") from None
    require_released(path, found := table.pop("format", FORMAT), (1, 2, FORMAT))
    if not table:
        raise RunError(f"{path} holds no settings. Add some, or leave out --config.")
    entries, notes = list(_entries(table)), list[str]()
    if found < FORMAT:
        values, notes = upgraded_settings_file(dict(entries), found, bool(asking_for_classic(dict(entries))))
        entries = list(values.items())
    return _values(entries, str(path)), notes


def from_flags(assignments: Sequence[str]) -> Values:
    values: Values = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals and text):
            raise RunError(f"--set {assignment} is not key=value. Write it like --set train.epochs=20.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text  # the shell has eaten the quotes of a word; a wrong one is refused by its setting
        values |= _values(_entries({name: value}), "--set")
    return values


def combine(base: Values, file: Values, flags: Values) -> RunSettings:
    """A file's search space replaces the profile's, and a setting that is given later is held fixed."""
    flat = dict(base)
    if any(map(_searches, file)):
        flat = {name: value for name, value in flat.items() if not _searches(name)}
    for values in (file, flags):
        for name in (*values, *(PRIORS if values.get(BLEND) else ())):
            flat.pop(f"{SPACE}.{name}", None)
        flat |= values
    settings = build(flat)
    check_space(settings)
    return settings


def as_toml(settings: RunSettings, whole_run: bool = False) -> str:
    """A file for --config. Unless it is for the `whole_run`, it holds one trial's settings fixed."""
    table = settings.model_dump(mode="json", exclude_none=True, exclude=None if whole_run else NOT_OF_A_TRIAL)
    for kind in ONLY_READ_BY.keys() - {settings.learner.kind}:
        for section, key in (name.split(".") for name in ONLY_READ_BY[kind]):
            del table[section][key]
    if settings.env.max_position == 1 and not settings.env.target_volatility:
        del table["env"]["max_position"]  # or it would become a cap when the file is used with sizing
    return tomli_w.dumps({"format": FORMAT} | table)


def _searches(name: str) -> bool:
    return name.startswith(f"{SPACE}.")


def _values(entries: Iterable[tuple[str, Any]], origin: str) -> Values:
    values = {}
    for name, value in entries:
        if name in values:
            raise RunError(f"{name} is set twice in {origin}. Keep one.")
        if _searches(name):
            values[name] = read_dimension(name.removeprefix(f"{SPACE}."), value, origin)
        else:
            require_known(name, origin)
            values[name] = value
    return values


def _entries(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        name = prefix + key.strip().lower().replace("-", "_")
        searched = name.removeprefix(f"{SPACE}.")
        is_dimension = _searches(name) and isinstance(value, dict) and {"low", "high", "choices"} & set(value)
        if isinstance(value, dict) and not is_dimension and (searched not in FIELDS or name == SPACE):
            yield from _entries(value, f"{name}.")
        else:
            yield name, value
