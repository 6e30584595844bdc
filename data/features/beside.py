"""Which modules beside a features file it imports. For the cache's key, none is run to find them."""

import ast
import hashlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

PACKAGES = ("algos", "callbacks", "data", "envs", "evaluation", "ops", "tune_configs")  # ours
_OUR_ROOT = Path(__file__).resolve().parents[2]
_IMPORTERS = ("import_module", "__import__")
_EVERY = "*"


@dataclass(frozen=True)
class Module:
    path: Path
    code: bytes


def modules_beside(path: Path) -> dict[str, Module]:
    """By dotted name: those that the file imports, anywhere in it, and those that they import in turn."""
    path = path.resolve()
    found: dict[str, Module] = {}
    wanted = list(_imports(path.read_bytes(), ""))
    while wanted:
        name = wanted.pop()
        package, _, last = name.rpartition(".")
        if last == _EVERY:
            wanted += _names_in(path.parent, package)
        elif name not in found and (file := _file_of(name, path.parent)) and file != path:
            found[name] = module = Module(file, file.read_bytes())
            wanted += [*parents_of(name), *_imports(module.code, name if is_package(file) else package)]
    return dict(sorted(found.items()))


def features_digest(path: Path) -> str:
    """The file's own digest. If it imports modules beside it, one of them all and a + come first."""
    own = hashlib.sha256(path.read_bytes()).hexdigest()
    parts = [f"{name}={hashlib.sha256(each.code).hexdigest()}" for name, each in modules_beside(path).items()]
    return f"{hashlib.sha256(' '.join([own, *parts]).encode()).hexdigest()}+{own}" if parts else own


def means_ours(name: str, taken: Sequence[str]) -> bool:
    """Whether `from name import taken` asks for a module of ours, which a data.py beside it never hides."""
    if name.partition(".")[0] not in PACKAGES:
        return False
    return any(_found_in(_OUR_ROOT, each) for each in (name, *(f"{name}.{n}" for n in taken)) if "." in each)


def parents_of(name: str) -> list[str]:
    return [name.rsplit(".", depth)[0] for depth in range(1, name.count(".") + 1)]


def is_package(file: Path) -> bool:
    return file.name == "__init__.py"


def _file_of(name: str, folder: Path) -> Path | None:
    top = name.partition(".")[0]
    if top in sys.builtin_module_names or (top in PACKAGES and folder == _OUR_ROOT):
        return None
    return _found_in(folder, name)


def _found_in(folder: Path, name: str) -> Path | None:
    if not all(map(str.isidentifier, parts := name.split("."))):
        return None
    stem = folder.joinpath(*parts)
    return next((file for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()), None)


def _names_in(folder: Path, package: str) -> list[str]:
    """Its modules, and all those of the packages in it."""
    inside = folder.joinpath(*package.split("."))
    names = [file.stem for file in inside.glob("*.py") if not is_package(file)]
    packages = (file.parent.name for file in inside.glob("*/__init__.py"))
    names += [each for name in packages if name.isidentifier() for each in (name, f"{name}.{_EVERY}")]
    return [f"{package}.{name}".lstrip(".") for name in names]


def _imports(code: bytes, package: str) -> Iterator[str]:
    """Every name that may be a module. One that ends in * stands for all those of a package."""
    try:
        nodes: list[ast.AST] = [ast.parse(code)]
    except (SyntaxError, ValueError):  # running it will say so, with the line
        return
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            node.body = []  # it never runs here
        nodes += ast.iter_child_nodes(node)
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if not means_ours(each.name, ()))
        elif isinstance(node, ast.ImportFrom):
            name = _absolute("." * node.level + (node.module or ""), package)
            taken = [each.name for each in node.names]
            if name and (node.level or not means_ours(name, taken)):
                yield from (name, *(f"{name}.{each}" for each in taken))
        elif (
            isinstance(node, ast.Call)
            and getattr(node.func, "attr", getattr(node.func, "id", "")) in _IMPORTERS
        ):
            yield from _named_in_call(node, package)


def _named_in_call(call: ast.Call, package: str) -> list[str]:
    """A name that is worked out as the file runs may be that of any module where it begins."""
    match call.args:
        case [ast.Constant(str(name)), *_] if not name.startswith("."):
            return [] if means_ours(name, ()) else [name]
        case [ast.JoinedStr([ast.Constant(str(start)), *_]), *_] if start.find(".") > 0:
            return [f"{start.rpartition('.')[0]}.{_EVERY}"]
    return [_EVERY, f"{package}.{_EVERY}"]


def _absolute(name: str, package: str) -> str:
    if not (level := len(name) - len(name.lstrip("."))):
        return name
    return f"{package.rsplit('.', level - 1)[0]}.{name[level:]}".rstrip(".") if package else ""
