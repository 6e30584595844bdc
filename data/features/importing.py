"""Lets a features file import the modules beside it, and lets no other code see them."""

import builtins
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from data.features.beside import Module, means_ours, modules_beside, parents_of

_ONE_AT_A_TIME = threading.RLock()  # sys.modules is the whole process's


class Importer:
    """One file's modules, as they were when this was made. Another file's may have the same names.

    They keep their names, which pickles and Numba's cache hold. But one that is named like a library or a
    package of ours is imported under another, so that the libraries still find what they expect.
    """

    def __init__(self, path: Path) -> None:
        self.modules, folder = modules_beside(path), path.resolve().parent
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._aliases = {
            name: f"beside_{name}" if _is_taken(name.partition(".")[0], folder) else name
            for module in self.modules
            for name in (module, *parents_of(module))
        }
        self._names = {alias: name for name, alias in self._aliases.items()}
        self._imported: dict[str, ModuleType] = {}

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Meanwhile they can be imported."""
        with _ONE_AT_A_TIME:
            others = self._taken_out()
            sys.modules.update(self._imported)
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._imported = self._taken_out()
                sys.modules.update(others)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        if module := self.modules.get(self._names[name]):
            return spec_from_loader(name, _Loader(module, self.builtins))
        return ModuleSpec(name, None, is_package=True)  # a folder without an __init__.py

    def _taken_out(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self._names if name in sys.modules}

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        is_statement = not isinstance(fromlist, list)  # a compiled library imports in its caller's name
        if is_statement and not level and not means_ours(name, fromlist or ()):
            name = self._aliases.get(name, name)
        return builtins.__import__(name, globals, locals, fromlist, level)


class _Loader(SourceLoader):
    """It keeps no bytecode, which would outlive an edit within the same second."""

    def __init__(self, module: Module, own_builtins: dict[str, Any]) -> None:
        self._module, self._builtins = module, own_builtins

    def get_filename(self, fullname: str) -> str:
        return str(self._module.path)

    def get_data(self, path: str) -> bytes:
        return self._module.code if path == str(self._module.path) else Path(path).read_bytes()

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module)["__builtins__"] = self._builtins
        return module


def _is_taken(name: str, folder: Path) -> bool:
    """Whether it means something outside `folder`."""
    if name in sys.stdlib_module_names:
        return True
    try:
        spec = find_spec(name)
    except ValueError:  # a module that was made by hand
        return True
    return bool(spec and spec.origin and Path(spec.origin).resolve() not in _places(folder, name))


def _places(folder: Path, name: str) -> tuple[Path, Path]:
    return (folder / f"{name}.py").resolve(), (folder / name / "__init__.py").resolve()
