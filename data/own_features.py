"""Features and rules of the user's own, from the Python files given with --features and --rule.

from data.own_features import feature, rule

@feature(bound=1)
def body(bars):
    return (bars.close - bars.open) / (bars.high - bars.low).clip(min=1)

@rule
def fade(bars):
    "Bets against the last bar's move."  # the report shows it
    return -np.sign(bars.close - bars.open)
"""

import inspect
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from data.bars import Bars, Context
from data.errors import DataError
from data.features.beside import Importer, Script
from data.features.built_in import FEATURE_NAMES
from data.features.other_data import noting_reads, opened_by_libraries

Formula = Callable[[Bars], ArrayLike]
STRONGEST_FORECAST = 2
LONGEST_DOCSTRING = 240  # characters that are shown
_SCRIPT = "<run_path>"  # the `__name__` of a user's file, as under `runpy`


@dataclass(frozen=True)
class Feature:
    name: str
    bound: float
    formula: Formula
    importer: Importer | None = None  # of the modules beside its file
    is_rule: bool = False

    @property
    def called(self) -> str:
        """At the start of a sentence."""
        return f"The {'rule' if self.is_rule else 'feature'} {self.name}"

    @property
    def docstring(self) -> str:
        """Its first paragraph, as one line without a character that could steer a terminal."""
        paragraph = (inspect.getdoc(_unwrapped(self.formula)) or "").partition("\n\n")[0]
        printable = "".join(sign if sign.isprintable() else " " for sign in paragraph)
        return textwrap.shorten(printable, LONGEST_DOCSTRING, placeholder=" ...")

    def __call__(self, bars: Bars) -> NDArray[np.float32]:
        """One value a bar, clipped to the bound. NaN, as from a window that is not full yet, becomes 0."""
        context = Context((key, column.copy()) for key, column in bars.context.items())
        columns = {name: column.copy() for name, column in bars.columns()}
        own_copy = replace(bars, **columns, context=context)
        with _running(self.called, self.importer), np.errstate(all="ignore"):
            values = np.asarray(given := self.formula(own_copy), np.float64)
        if given is None:
            raise DataError(f"{self.called} returned nothing. End it with `return`, and one value a bar.")
        if values.shape != (len(bars),):
            raise DataError(
                f"{self.called} gave the shape {values.shape} for {len(bars):,} bars. Return one value a bar."
            )
        return np.nan_to_num(values.clip(-self.bound, self.bound)).astype(np.float32)


def feature(*, bound: float) -> Callable[[Formula], Feature]:
    """Marks a function of `Bars` as a feature. It takes the function's name."""
    if not 0 < bound <= 1e6:
        raise DataError(f"A feature's bound must be above 0 and at most a million, not {bound}.")
    return lambda formula: Feature(name_of(formula), float(bound), formula)


def rule(formula: Formula) -> Feature:
    """Marks a function of `Bars` as a rule: a feature whose values are forecasts.

    0 is no view and ±1 an average bet. They are cut at ±2.
    """
    return Feature(name_of(formula), STRONGEST_FORECAST, formula, is_rule=True)


def name_of(formula: Callable[..., object]) -> str:
    """A `partial` has its function's, and an object that is called has its class's."""
    named = _unwrapped(formula)
    return getattr(named, "__name__", type(named).__name__)


def _unwrapped(formula: Callable[..., object]) -> Callable[..., object]:
    return formula.func if isinstance(formula, partial) else formula


def load_features(paths: Sequence[Path]) -> list[Feature]:
    """Runs each file, and collects the features that it defines, in order."""
    features: list[Feature] = []
    for path in paths:
        if not (found := defined_in(path)):
            raise DataError(
                f"{path} defines no feature. Mark each function with @feature(bound=...) or @rule."
            )
        for new in found:
            taken = *FEATURE_NAMES, *(other.name for other in features)
            if new.name in taken or new.name.startswith("book_"):
                raise DataError(f"{path}: the name {new.name} is taken. Give the function another.")
            features.append(new)
    return features


def features_and_reads(paths: Sequence[Path]) -> tuple[list[Feature], set[str]]:
    """The files' features, and what was opened in defining them."""
    with noting_reads(found := set[str]()):
        features = load_features(paths)
    return features, found.union(*map(opened_by_libraries, paths))


def defined_in(path: Path) -> list[Feature]:
    defined = run_script(importer := Importer(read_script(path, "--features")))
    return [replace(value, importer=importer) for value in defined.values() if isinstance(value, Feature)]


def read_script(path: Path, flag: str) -> Script:
    try:
        return Script.read(path)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename} ({error.strerror}). Check the {flag} path.") from None


def run_script(importer: Importer) -> dict[str, Any]:
    """The names that its file defines."""
    main, module = importer.script.main, ModuleType(_SCRIPT)
    module.__file__ = path = str(main.path)
    with _running(path, importer):
        arguments, sys.argv = sys.argv, [path]  # the command's flags are not for its argparse
        sys.modules[_SCRIPT] = module  # a dataclass looks its module up
        try:
            exec(compile(main.code, path, "exec"), vars(module))
        finally:
            sys.argv = arguments
            sys.modules.pop(_SCRIPT, None)
    return vars(module)


@contextmanager
def _running(culprit: str, importer: Importer | None) -> Iterator[None]:
    """For the user's code, which is blamed for whatever it raises."""
    try:
        with importer.importing() if importer else nullcontext():
            yield
    except SystemExit as error:
        raise DataError(
            f"{culprit} called sys.exit({'' if error.code is None else repr(error.code)})"
            f"{_where(error, importer)}. Remove that, or keep what is for a script under "
            '`if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise DataError(
            f"{culprit} failed{_where(error, importer)}: {type(error).__name__}: {error}"
        ) from error


def _where(error: BaseException, importer: Importer | None) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(("<", str(Path(__file__).parent)))]
    theirs = [frame for frame in theirs if Path(frame.filename).name != "contextlib.py"]
    beside = {str(module.path) for module in importer.modules.values()} if importer else ()
    if inner := [frame for frame in theirs if frame.filename in beside]:
        return f" at line {inner[-1].lineno} of {inner[-1].filename}"
    return f" at line {theirs[0].lineno}" if theirs else ""
