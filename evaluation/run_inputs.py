"""The files and flags that a run's market was made from, and which of them have changed since."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from data.context.files import context_files
from data.errors import DataError
from data.features.beside import modules_beside
from data.readers.files import find_files
from data.report import listed
from data.source import Source
from data.store import cache
from evaluation.diagnostics.doubts import about_a_market
from ops.run_folder import RunFolder

Digests = dict[str, str]  # by absolute path
FLAGS = {"paths": "data", "instrument_ids": "instrument_id"}
_FILES: dict[str, Callable[[Source], list[Path]]] = {
    "features": lambda source: [
        file for path in source.features for file in (path, *(m.path for m in modules_beside(path).values()))
    ],
    "context": lambda source: [file.path for files in context_files(source).values() for file in files],
    "book": lambda source: [file.path for file in find_files(source.book, "--book", source.cache_dir)],
    "contracts": lambda source: [source.contracts] if source.contracts else [],
}
_SOURCE = TypeAdapter(Source)


def input_files(source: Source) -> dict[str, Digests]:
    """For run.json, by flag. The bars need none: they are what is left."""
    return {name: _digests(source, name) for name in _FILES if getattr(source, name)}


def why_unreadable(folder: RunFolder, source: Source, error: DataError) -> str:
    if changes := changed_inputs(folder, source):
        return f"{_sentence(changes)} As it is: {error}"
    return f"The run's data cannot be read. {error} If it has moved, give --data (in Python, `source`)."


def why_different(folder: RunFolder, source: Source, description: Mapping[str, Any]) -> str:
    """`description` is of the market that `source` gives now, which is not the run's."""
    plan, changes = folder.read_plan(), changed_inputs(folder, source)
    spans = [
        f"{each['bars']:,} bars of {each['symbol']} from {each['first_bar']} to {each['last_bar']}"
        for each in ({**description, **plan}, description)
    ]
    bars = f" It had {spans[0]}, and these are {spans[1]}." * (spans[0] != spans[1])
    if changes:
        return _sentence(changes) + bars
    known = _recorded(folder)
    unrecorded = [f"--{name}" for name in _FILES if plan["source"].get(name) and name not in known]
    if unrecorded and not bars:
        return (
            f"The content of {' or '.join(['--data', *unrecorded])} is not what the run read. It did not "
            "record which: give each as it was."
        )
    then, now = (
        listed(each) or "the simulated market" for each in (plan["source"]["paths"], source.resolved().paths)
    )
    how = f"{now} has changed" if then == now else f"{now} differs from {then}, which it read"
    return f"This is not the run's data: {how}.{bars} Give --data a copy of what the run had."


def changed_inputs(folder: RunFolder, source: Source) -> list[str]:
    """All but the bars' own files. A file that has only moved is the same."""
    then, now = _SOURCE.validate_python(folder.read_plan()["source"]), source.resolved()
    changes = []
    for name in (field.name for field in fields(Source) if field.name not in ("paths", "cache_dir")):
        was, value = getattr(then, name), getattr(now, name)
        if _meaning(name, was) != _meaning(name, value) and not (name == "demo" and now.paths):
            changes.append(
                f"--{FLAGS.get(name, name).replace('_', '-')} was {_shown(was)} and is now {_shown(value)}"
            )
        elif name in _FILES and value:
            changes += changed_files(folder, now, name)
    return changes


def changed_files(folder: RunFolder, source: Source, name: str) -> list[str]:
    """Of one flag, in a clause for each way of changing."""
    source, flag = source.resolved(), f"--{name}"
    if missing := [path for path in _given(source, name) if not path.exists()]:
        return [f"the {flag} path {listed(missing, 3)} is missing"]
    if (then := _recorded(folder).get(name)) is None:
        return []
    try:
        now = _digests(source, name)
    except (DataError, OSError):  # loading it says why
        return []
    if "files" not in folder.read_plan():  # it knew nothing of the modules beside a features file
        now = {str(path): now[str(path)] for path in source.features}
    return [f"the {flag} file {listed(paths, 3)} {how}" for how, paths in _compared(then, now) if paths]


def _compared(then: Digests, now: Digests) -> Iterator[tuple[str, list[str]]]:
    new = [path for path, digest in now.items() if digest not in then.values()]
    gone = [path for path, digest in then.items() if digest not in now.values() and path not in now]
    others = [path for path in new if path not in then]
    yield "has been edited", [path for path in new if path in then]
    yield "is not one that the run read", others
    if not others:  # or those may be edited copies of these
        yield "is missing", [path for path in gone if not Path(path).exists()]
    if not new:
        yield "is no longer read", [path for path in gone if Path(path).exists()]


def _recorded(folder: RunFolder) -> dict[str, Digests]:
    """A run without `files` has those of its features in its summary, if it got so far."""
    plan = folder.read_plan()
    if "files" in plan or not folder.summary_file.exists():
        return plan.get("files", {})
    digests = about_a_market(folder.read_summary().get("data", {})).get("feature_files")
    paths = plan["source"].get("features")
    if not (paths and digests):
        return {}
    return {"features": {path: each.rpartition("+")[2] for path, each in zip(paths, digests, strict=False)}}


def _digests(source: Source, name: str) -> Digests:
    return {str(path.resolve()): cache.file_digest(path, name == "book") for path in _FILES[name](source)}


def _given(source: Source, name: str) -> list[Path]:
    if name == "context":
        return [Path(each.partition("=")[2]) for each in source.context]
    return _FILES[name](source) if name == "contracts" else list(getattr(source, name))


def _meaning(name: str, value: Any) -> Any:
    """Of a flag's value, without where its files lie."""
    if name == "context":
        return sorted(each.partition("=")[0] for each in value)
    if name == "features":
        return len(value)
    return bool(value) if name in _FILES else value


def _shown(value: Any) -> str:
    if not value:
        return "not given"
    return "given" if value is True else listed(value, 3) if isinstance(value, tuple) else str(value)


def _sentence(changes: list[str]) -> str:
    return f"Since the run began, {'; '.join(changes)}. Give what the run had, or a copy of it."
