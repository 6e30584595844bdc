"""Settings by their dotted names, such as `learner.lr`, with errors that name the setting."""

import difflib
import json
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from algos.settings import nested
from ops.errors import RunError
from tune_configs.settings.schema import RunSettings

SPACE = "search.space"
Model = TypeVar("Model", bound=BaseModel)


def _fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


FIELDS = dict(_fields(RunSettings))


def flatten(settings: RunSettings) -> dict[str, Any]:
    """JSON values. Each dimension of the search space is an entry: `search.space.learner.lr`."""
    tree = settings.model_dump(mode="json")
    flat = {}
    for name in FIELDS:
        section, _, key = name.rpartition(".")
        flat[name] = (tree[section] if section else tree)[key]
    return flat | {f"{SPACE}.{name}": dimension for name, dimension in flat.pop(SPACE).items()}


def build(flat: Mapping[str, Any]) -> RunSettings:
    space = {name.removeprefix(f"{SPACE}."): flat[name] for name in flat if name.startswith(f"{SPACE}.")}
    tree = nested(
        {name: value for name, value in flat.items() if not name.startswith(f"{SPACE}.")} | {SPACE: space}
    )
    return validated(RunSettings, tree)


def changed(settings: RunSettings, values: Mapping[str, Any]) -> RunSettings:
    return build(flatten(settings) | dict(values))


def validated(model: type[Model], tree: Any, prefix: str = "") -> Model:
    try:
        return model.model_validate(tree)
    except ValidationError as errors:
        error = errors.errors()[0]
        name = ".".join(part for part in (prefix, *error["loc"]) if part and isinstance(part, str))
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        cause = cause.replace("valid tuple", "list, as in [64, 64]").replace("Tuple", "the list")
        shown = "" if isinstance(error["input"], dict) else f" = {json.dumps(error['input'], default=str)}"
        raise RunError(f"{name or 'The settings'}{shown} cannot be used: {cause}.") from None


def require_known(name: str, origin: str) -> None:
    if name in FIELDS and name != SPACE:
        return
    key = name.rpartition(".")[2]
    same_key = [known for known in FIELDS if known.rpartition(".")[2] == key or known.startswith(f"{name}.")]
    nearest = same_key or difflib.get_close_matches(name, FIELDS, 1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]}?" if nearest else "docs/settings.md lists them all."
    raise RunError(f"{name} (in {origin}) is not a setting. {hint}")
