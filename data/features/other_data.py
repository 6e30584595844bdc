"""What a features file reads beside its bars. No check can tell when such data was known."""

import ast
import dis
import inspect
import os
import site
import sys
import threading
import zoneinfo
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from functools import cache, partial
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

from data.features.beside import Importer, modules_beside
from data.report import listed

# They open files without Python's knowledge, so their names in the file are all that shows.
NATIVE_LIBRARIES = ("duckdb", "pyarrow", "polars", "h5py", "tables", "netCDF4")
NATIVE_FUNCTIONS = ("read_parquet", "read_feather", "read_orc", "read_hdf")
MOST_CONSTANTS = 100  # in an array that is taken for a rule's weights, and not for data
_OPENED = ("__call__", "__wrapped__")  # of the attributes that are Python's own
_CODE = (".py", ".pyc", ".so", ".nbi", ".nbc")
_EVENTS = ("open", "sqlite3.connect", "socket.connect", "subprocess.Popen", "os.system")
_noting: list[tuple[set[str], set[threading.Thread]]] = []  # what is found, and the threads that are others'
# By package, since one runs only the first time that it is imported.
_opened_on_import: dict[str, set[str]] = {}


@contextmanager
def noting_reads(found: set[str]) -> Iterator[None]:
    """Adds the files, databases, hosts and programs that are opened meanwhile, by new threads too."""
    _listen()
    _noting.append(entry := (found, {*threading.enumerate()} - {threading.current_thread()}))
    try:
        yield
    finally:
        _noting.remove(entry)


def opened_by_libraries(path: Path) -> Iterator[str]:
    """What the libraries of a features file open unheard, or opened as they were first imported."""
    for name in _libraries_of(path):
        is_native = name in (*NATIVE_LIBRARIES, *NATIVE_FUNCTIONS)
        yield from [f"whatever {name} opens"] if is_native else _opened_on_import.get(name, ())


def arrays_beside(formula: Callable[..., object]) -> Iterator[str]:
    """The variables that hold a long array, table or market, of those that a notebook's function reaches."""
    home = getattr(formula.func if isinstance(formula, partial) else formula, "__module__", None)
    seen: dict[int, object] = {}  # it keeps them alive, so that no id comes twice
    waiting: list[tuple[str, object]] = [("that is bound to it", formula)]
    while waiting:
        name, value = waiting.pop()
        if id(value) in seen or isinstance(value, str):
            continue
        seen[id(value)] = value
        if _is_long(value):
            yield f"the variable {name}"
        else:
            waiting += _parts(name, value, home)


def _is_long(value: object) -> bool:
    try:
        return len(value) > MOST_CONSTANTS  # type: ignore[arg-type]
    except TypeError:  # also of an array that is one number
        return False


def _parts(name: str, value: object, home: str | None) -> Iterable[tuple[str, object]]:
    """What `value` holds, by name. Only the functions and classes of the module `home` are looked into."""
    if isinstance(value, Mapping):
        return ((name, part) for part in value.values())
    if isinstance(value, list | tuple):
        return ((name, part) for part in value)
    if isinstance(value, partial):
        return (name, (value.func, *value.args)), *value.keywords.items()
    if inspect.ismethod(value):
        return [(name, (value.__func__, value.__self__))]
    is_record = is_dataclass(value) or isinstance(value, SimpleNamespace)  # as another rule is
    if getattr(value, "__module__", None) != home and not is_record:
        return ()
    if not inspect.isfunction(value):  # an object, a class, or a wrapper such as that of `functools.cache`
        held = vars(value).items() if hasattr(value, "__dict__") else ()
        return (name, type(value)), *(part for part in held if part[0] in _OPENED or part[0][:2] != "__")
    read = ((own, value.__globals__.get(own)) for own in _globals_read(value.__code__))
    parameters = inspect.signature(value, follow_wrapped=False).parameters.values()
    defaults = ((own.name, own.default) for own in parameters)
    return *read, *inspect.getclosurevars(value).nonlocals.items(), *defaults


def _globals_read(code: CodeType) -> Iterator[str]:
    """Also by its lambdas and comprehensions."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _globals_read(inner)


def _libraries_of(path: Path) -> set[str]:
    """What a file imports. The modules beside it count as part of it, since they run each time it does."""
    beside, names = modules_beside(path), set[str]()
    for code in (path.read_bytes(), *(module.code for module in beside.values())):
        with suppress(SyntaxError, ValueError):  # in a module that only a feature imports, which then fails
            names.update(_libraries_in(code))
    return names - {name.partition(".")[0] for name in beside}


def _libraries_in(code: bytes) -> Iterator[str]:
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.alias):
            yield node.name.partition(".")[0]
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").partition(".")[0]
        elif isinstance(node, ast.Attribute) and node.attr in NATIVE_FUNCTIONS:
            yield node.attr


def not_checked(other_data: Sequence[str]) -> str:
    return (
        f"Your features read other data ({listed(other_data, 3)}), which was not checked for look-ahead: a "
        "row that was not yet known would be a false profit. Give it with --context, which joins only what "
        "was known."
    )


def doubt_about_imports(importers: Iterable[Importer]) -> str:
    """Names the user's modules that no digest covers, or is empty. Installed libraries are not the user's."""
    files = {name: file for importer in importers for name, file in importer.untracked().items()}
    if not (names := sorted(name for name, file in files.items() if not _is_of_the_system(file))):
        return ""
    return (
        f"Your features import {listed(names, 3)}, where an edit would go unnoticed by the cache and by a "
        "policy. Put each beside the features file, and name it in an import statement."
    )


@cache
def _listen() -> None:
    sys.addaudithook(_heard)


def _heard(event: str, arguments: tuple[Any, ...]) -> None:
    if not _noting or event not in _EVENTS:
        return
    ours = [found for found, others in _noting if threading.current_thread() not in others]
    if not ours or not (name := _named(event, arguments)):
        return
    importing = list(_modules_being_imported())
    if importing and _is_of_the_system(Path(importing[0].get("__file__") or "")):
        return  # a library asks the system about itself, or reads its own cache
    packages = (module["__name__"].partition(".")[0] for module in importing)
    for found in (*ours, *(_opened_on_import.setdefault(package, set()) for package in packages)):
        found.add(name)


def _named(event: str, arguments: tuple[Any, ...]) -> str | None:
    if event == "open":
        if isinstance(arguments[0], int) or arguments[2] & os.O_WRONLY:
            return None
        path = Path(os.fsdecode(arguments[0])).absolute()
        is_data = path.suffix not in _CODE and not _is_of_the_system(path) and path.is_file()
        return path.name if is_data else None
    if event == "sqlite3.connect":
        return None if arguments[0] == ":memory:" else "a database"
    return "the network" if event == "socket.connect" else "a program's output"


def _modules_being_imported() -> Iterator[dict[str, Any]]:
    """The globals of each module that this thread is importing, the innermost first."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        is_module = frame.f_code.co_name == "<module>" and frame.f_globals.get("__spec__")
        if is_module and frame.f_globals["__name__"] != "__main__":
            yield frame.f_globals


def _is_of_the_system(path: Path) -> bool:
    return any(map(path.is_relative_to, _system_folders()))


@cache
def _system_folders() -> list[str]:
    libraries = (str(Path(os.__file__).parent), *site.getsitepackages(), site.getusersitepackages())
    return [*libraries, *zoneinfo.TZPATH, "/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib"]
