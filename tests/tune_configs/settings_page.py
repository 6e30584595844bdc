"""The tables of docs/settings.md. `python -m tests.tune_configs.settings_page` rewrites them."""

import json
from itertools import groupby
from pathlib import Path
from typing import Literal, get_args, get_origin

from tune_configs.command import PROFILES
from tune_configs.settings.dotted import FIELDS, SPACE, build, flatten
from tune_configs.settings.overrides import from_profile

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
HEADING = "## Profiles\n"
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def shown(value):
    if isinstance(value, dict):
        if "choices" in value:
            return f"searched: {shown(value['choices'])}"
        return f"searched: {value['low']:g} to {value['high']:g}"
    return "unset" if value is None else f"`{json.dumps(value)}`"


def allowed(field):
    if get_origin(field.annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(field.annotation))
    limits = ((sign, getattr(rule, name, None)) for rule in field.metadata for name, sign in BOUNDS.items())
    return ", ".join(f"{sign} {limit:,.12g}" for sign, limit in limits if limit is not None)


def table(*rows):
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    return "".join([lines[0], "|---" * len(rows[0]) + "|\n", *lines[1:]])


def profile_cells(kind, is_sized=False):
    profiles = [
        flatten(build({"learner.kind": kind} | from_profile(name, kind, is_sized))) for name in PROFILES
    ]
    return {
        name: [shown(own.get(f"{SPACE}.{name}", own[name])) for own in profiles]
        for name in flatten(build({}))
    }


def tables():
    defaults = flatten(build({}))
    text = HEADING
    for kind in ("forecast", "classic"):
        cells = profile_cells(kind)
        differing = (
            (f"`{name}`", *row) for name, row in cells.items() if set(row) != {shown(defaults[name])}
        )
        text += f"\n{table((f'With the {kind} learner', *PROFILES), *differing)}"
    plain, sized = profile_cells("forecast"), profile_cells("forecast", is_sized=True)
    added = ((f"`{name}`", *row) for name, row in sized.items() if row != plain[name])
    text += f"\n{table(('With the forecast learner under sizing, also', *PROFILES), *added)}"
    for section, names in groupby(FIELDS, lambda name: name.rpartition(".")[0]):
        rows = (
            (
                f"`{name}`",
                shown(defaults.get(name)),
                allowed(FIELDS[name]),
                " ".join(FIELDS[name].description.split()),
            )
            for name in names
        )
        text += f"\n## {f'[{section}]' if section else 'Top level'}\n\n"
        text += table(("Setting", "Default", "Allowed", "Meaning"), *rows)
    return text


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + tables())
