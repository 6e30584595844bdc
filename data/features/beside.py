"""The modules beside a file of the user's: which ones it imports, their digest, and their import.

A cache key is needed before any of them has run, so they are found by reading the import statements.
"""

import ast
import hashlib
import pkgutil
import site
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Self

from data.errors import DataError

PACKAGES = ("algos", "callbacks", "data", "envs", "evaluation", "migrations", "ops", "tune_configs")  # ours
_OUR_ROOT = Path(__file__).resolve().parents[2]
_IMPORTERS = ("import_module", "__import__")
_ONE_AT_A_TIME = threading.RLock()  # sys.modules is the whole process's


class Module(SourceLoader):
    """A file as it was when it was found. It has no bytecode, which would outlive an edit in one second."""

    def __init__(self, path: Path) -> None:
        self.path, self.code = path, path.read_bytes()

    def get_filename(self, fullname: str) -> str:
        return str(self.path)

    def get_data(self, path: str) -> bytes:
        return self.code if path == str(self.path) else Path(path).read_bytes()


@dataclass(frozen=True)
class Script:
    """A file and the modules beside it, as they were read. It can be run on a machine that has neither."""

    digest: str  # the file's own. If it imports modules beside it, one of them all and a + come first
    main: Module = field(compare=False, repr=False)
    modules: dict[str, Module] = field(compare=False, repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        main, modules = Module(path), modules_beside(path)
        own = hashlib.sha256(main.code).hexdigest()
        parts = [f"{name}={hashlib.sha256(file.code).hexdigest()}" for name, file in modules.items()]
        whole = hashlib.sha256(" ".join([own, *parts]).encode()).hexdigest()
        return cls(f"{whole}+{own}" if parts else own, main, modules)

    @property
    def path(self) -> Path:
        return self.main.path

    @property
    def files(self) -> tuple[Module, ...]:
        return self.main, *self.modules.values()


class Importer:
    """Offers a file's modules to Python's import. Another file's may have the same names.

    With their folder on `sys.path`, code could run that is not in the digest: old bytecode, a file that was
    edited since, or a module that no import statement names.
    """

    def __init__(self, script: Script) -> None:
        self.script, self.modules, self._imported = script, script.modules, dict[str, ModuleType]()
        self._names = {parent for name in self.modules for parent in _with_parents(name)}
        self._asked_for = self._names.union(*(_imports(file.code, "") for file in script.files))
        for name in sorted(name for name in self._names if "." not in name):
            installed = PathFinder.find_spec(name, [*site.getsitepackages(), site.getusersitepackages()])
            if name in PACKAGES or name in sys.stdlib_module_names or (installed and installed.origin):
                raise DataError(
                    f"{script.path} can import the {name} that lies beside it, and a library or a package of "
                    "frontmonth has that name too. Rename yours."
                )

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Meanwhile the modules can be imported. No other code sees them before or after.

        What they print goes to standard error, so that it breaks no `--json`.
        """
        with _ONE_AT_A_TIME, redirect_stdout(sys.stderr):
            others = self._taken_out()
            sys.modules.update(self._imported)
            sys.meta_path = [self, *sys.meta_path]  # a new list, since another thread may be reading it
            try:
                yield
            finally:
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
                self._imported = self._taken_out()
                sys.modules.update(others)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        self._asked_for.add(name)
        if name in self.modules:
            return spec_from_loader(name, self.modules[name])
        return ModuleSpec(name, None, is_package=True) if name in self._names else None  # a plain folder

    def untracked(self) -> dict[str, Path]:
        """The files of the modules that were imported so far, but for ours and those in the digest."""
        names = (name for name in self._asked_for - self._names if name.partition(".")[0] not in PACKAGES)
        modules = {name: self._imported.get(name) or sys.modules.get(name) for name in names}
        return {
            name: Path(file)
            for name, module in modules.items()
            if (file := getattr(module, "__file__", None))
        }

    def _taken_out(self) -> dict[str, ModuleType]:
        names = [name for name in self._asked_for.copy() if name.partition(".")[0] in self._names]
        return {name: sys.modules.pop(name) for name in names if name in sys.modules}


def modules_beside(path: Path) -> dict[str, Module]:
    """By dotted name: those that the file imports, anywhere in it, and those that they import in turn."""
    path = path.resolve()
    found: dict[str, Module] = {}
    wanted = list(_imports(path.read_bytes(), ""))
    while wanted:
        name = wanted.pop()
        package, _, last = name.rpartition(".")
        if path.parent == _OUR_ROOT and name.partition(".")[0] in PACKAGES:
            continue
        if last == "*":
            wanted += _names_in(path.parent, package)
        elif name not in found and (file := _file_of(name, path.parent)) and file != path:
            found[name] = Module(file)
            wanted += _with_parents(name)
            wanted += _imports(found[name].code, name if file.name == "__init__.py" else package)
    return dict(sorted(found.items()))


def features_digest(path: Path) -> str:
    return Script.read(path).digest


def _with_parents(name: str) -> list[str]:
    return [name.rsplit(".", depth)[0] for depth in range(name.count(".") + 1)]


def _file_of(name: str, folder: Path) -> Path | None:
    parts = name.split(".")
    if parts[0] in sys.builtin_module_names or not all(map(str.isidentifier, parts)):
        return None
    stem = folder.joinpath(*parts)
    return next((file for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()), None)


def _names_in(folder: Path, package: str) -> Iterator[str]:
    """A package's modules, and all those of the packages in it."""
    prefix = f"{package}." if package else ""
    for module in pkgutil.iter_modules([str(folder.joinpath(*package.split(".")))], prefix):
        yield from (module.name, f"{module.name}.*") if module.ispkg else (module.name,)


def _imports(code: bytes, package: str) -> Iterator[str]:
    """Every name that may be a module, but for ours. One that ends in * stands for all those of a package."""
    nodes: list[ast.AST] = []
    with suppress(SyntaxError, ValueError):  # running it will say so, with the line
        nodes.append(ast.parse(code))
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            node.body = []  # it never runs here
        nodes += ast.iter_child_nodes(node)
        for names in _imported_by(node, package):
            if not any("." in name and _is_ours(name) for name in names):
                yield from names


def _imported_by(node: ast.AST, package: str) -> Iterator[list[str]]:
    """For each module that a statement or a call imports, its name and those of what it takes from it."""
    match node:
        case ast.Import(aliases):
            yield from ([alias.name] for alias in aliases)
        case ast.ImportFrom(module, aliases, level):
            with suppress(ImportError):  # a relative import from no package
                name = resolve_name("." * level + (module or ""), package)
                yield [name, *(f"{name}.{alias.name}" for alias in aliases)]
        case ast.Call(function, arguments) if ast.unparse(function).rpartition(".")[2] in _IMPORTERS:
            match arguments:  # a name that is worked out may be that of any module where it begins
                case [ast.Constant(str(name)), *_] if not name.startswith("."):
                    yield [name]
                case [ast.JoinedStr([ast.Constant(str(start)), *_]), *_] if start.find(".") > 0:
                    yield [f"{start.rpartition('.')[0]}.*"]
                case _:
                    yield ["*", f"{package}.*"]


def _is_ours(name: str) -> bool:
    return name.partition(".")[0] in PACKAGES and _file_of(name, _OUR_ROOT) is not None
