"""A features file and the modules beside it."""

import hashlib
import py_compile
import signal
import sys
from types import SimpleNamespace

import pytest

from data.errors import DataError
from data.features.beside import features_digest, modules_beside
from data.own_features import load_features
from data.simulated.market import Simulation, simulated_market
from tests.data.samples import bar, dbn_file

BARS = simulated_market(Simulation(sessions=1)).bars[:3]


def written(folder, top="", value="1", inside="pass", name="mine", **modules):
    """The feature is `value` on every bar. A module's `__` is a folder's end."""
    for module, code in modules.items():
        file = folder / f"{module.replace('__', '/').replace('INIT', '__init__')}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(code)
    folder.mkdir(exist_ok=True)
    (path := folder / "mine.py").write_text(
        f"from data.own_features import feature\n{top}\n@feature(bound=99)\ndef {name}(bars):\n"
        f"    {inside}\n    return 0 * bars.volume + {value}\n"
    )
    return path


def values(*paths):
    return [each(BARS)[0] for each in load_features(paths)]


@pytest.fixture
def bars(tmp_path):
    return dbn_file(tmp_path / "a.dbn", [bar(minute, 5000 + minute % 3) for minute in range(20)])


@pytest.mark.parametrize(
    ("top", "inside", "value", "modules"),
    [
        ("import sums", "pass", "sums.X", {}),
        ("", "from sums import X", "X", {}),
        ("import first", "pass", "first.late()", {"first": "def late():\n  import sums\n  return sums.X"}),
        ("import lib.a", "pass", "lib.a.X", {"lib__INIT": "", "lib__a": "from .b import X"}),
        ("from lib import a", "pass", "a.b.X", {"lib__a": "from . import b"}),
        ("from lib import *", "pass", "b.X", {"lib__INIT": "__all__ = ['b']"}),
        ("from lib.deep.a import X", "pass", "X", {"lib__deep__a": "from ..b import X"}),
        ("import importlib", "pass", "importlib.import_module('sums').X", {}),
        ("import importlib", "pass", "importlib.import_module('su' + 'ms').X", {}),
        ("import importlib", "pass", "importlib.import_module(f'lib.{chr(98)}').X", {}),
        ("import importlib", "pass", "importlib.import_module('.b', 'lib').X", {"lib__INIT": ""}),
        ("import pickle, first", "pass", "pickle.loads(pickle.dumps(first.Kept())).x", {
            "first": "import dataclasses, sums\n@dataclasses.dataclass\nclass Kept:\n  x: 'int' = sums.X"
        }),
    ],
)  # fmt: skip
def test_an_import_from_beside_works_and_an_edit_is_noticed(tmp_path, top, inside, value, modules):
    digests = set()
    for number in (2, 3):  # of one size and in one second, which bytecode would not notice
        path = written(tmp_path, top, value, inside, **modules, sums=f"X = {number}", lib__b=f"X = {number}")
        assert values(path) == [number]
        digests.add(features_digest(path))
    assert len(digests) == 2
    assert not {"sums", "first", "lib", "lib.b"} & sys.modules.keys()


def test_two_files_each_have_their_own_module_of_one_name(tmp_path):
    paths = [
        written(tmp_path / name, "", "X", "from sums import X", name, sums=f"X = {number}")
        for name, number in (("one", 1), ("two", 2))
    ]
    assert values(*paths) == [1, 2]


@pytest.mark.parametrize("name", ["data", "ops", "signal", "numpy"])
def test_a_module_that_is_named_like_a_library_hides_nothing_and_is_refused_if_imported(tmp_path, name):
    top = "from data import own_features\nimport ops.files, subprocess, sums"
    assert values(written(tmp_path, top, "sums.X", sums="X = 2", **{name: "raise SystemExit"})) == [2]
    for top in (f"import {name}", f"from {name} import X"):
        with pytest.raises(DataError, match=f"the {name} .*Rename"):
            values(written(tmp_path, top))
    assert sys.modules["signal"] is signal


def test_bytecode_and_a_copy_that_the_program_has_imported_hide_no_edit(tmp_path, monkeypatch):
    path = written(tmp_path, "import sums", "sums.X", sums="X = 2")
    py_compile.compile(tmp_path / "sums.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "sums", theirs := SimpleNamespace(X=2))
    (tmp_path / "sums.py").write_text("X = 3")
    assert values(path) == [3]
    assert sys.modules["sums"] is theirs


def test_a_running_feature_keeps_its_modules_as_they_were(tmp_path):
    [before] = load_features([written(tmp_path, "", "X", "from sums import X", sums="X = 2")])
    (tmp_path / "sums.py").write_text("X = 3")
    assert before(BARS)[0] == 2


def test_a_file_that_imports_nothing_beside_it_has_the_digest_of_its_bytes(tmp_path):
    top = "import numpy, sys, data, mine\nif __name__ == '__main__':\n    import plots"
    path = written(tmp_path, top, plots="", unused="", sys="", data__notes="")
    assert modules_beside(path) == {}
    assert features_digest(path) == hashlib.sha256(path.read_bytes()).hexdigest()


def test_an_edited_module_gives_no_stale_cache_hit_and_another_fingerprint(load, bars, tmp_path):
    first, again, edited = (
        load(bars, symbol="ES", features=written(tmp_path, "import sums", "sums.X", sums=f"X = {x}"))
        for x in (2, 2, 3)
    )
    assert [each.description["cache"] for each in (first, again, edited)] == ["built", "hit", "built"]
    assert [each.features[0, -1] for each in (first, again, edited)] == [2, 2, 3]
    for name in ("fingerprint", "feature_files"):
        assert first.description[name] != edited.description[name]


@pytest.mark.parametrize(
    ("top", "named"),
    [
        ("import far_one", "far_one"),
        ("exec('import far_two')", "far_two"),
        ("import lib\nexec('import lib.b')", "lib.b"),
        ("import lib.b, colorsys, scipy.constants, data.bars", None),
    ],
)
def test_a_module_whose_edits_would_go_unnoticed_is_named(load, bars, tmp_path, monkeypatch, top, named):
    written(tmp_path / "elsewhere", far_one="", far_two="")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    path = written(tmp_path / "own", top, lib__INIT="", lib__b="")
    for _ in ("built", "from the cache"):
        said = [
            text for text in load(bars, symbol="ES", features=path).description["warnings"] if "edit" in text
        ]
        assert [f"import {named}," in text for text in said] == ([True] if named else [])


def test_what_a_module_beside_it_reads_is_named_as_other_data(load, bars, tmp_path):
    (tmp_path / "es.txt").write_text("1")
    reading = f"import duckdb\nX = len(open('{tmp_path}/es.txt').read())"
    for code, named in ((reading, ["es.txt", "whatever duckdb opens"]), ("X = 1", [])):
        path = written(tmp_path, "import sums", "sums.X", sums=code)
        assert load(bars, symbol="ES", features=path).description["other_data"] == named


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"top": "import sys; sys.exit()"}, r"mine.py called sys.exit\(\) at line 2\. "),
        ({"inside": "raise SystemExit(0)"}, r"The feature mine called sys.exit\(0\) at line 5\. "),
        ({"top": "import sums", "sums": "\nraise SystemExit('no')"}, r"exit\('no'\) at line 2 of .*sums.py"),
        ({"inside": "import sums", "sums": "\n\n1 / 0"}, r"failed at line 3 of .*sums.py: ZeroDivision"),
        ({"top": "import sums", "sums": "("}, r"SyntaxError: .*sums.py, line 1"),
        (
            {"top": "import argparse; p = argparse.ArgumentParser(); p.add_argument('n'); p.parse_args()"},
            r"called sys.exit\(2\) at line 2\. .*__main__",
        ),
    ],
)
def test_an_exit_or_a_fault_is_refused_with_its_place(tmp_path, parts, said):
    with pytest.raises(DataError, match=said):
        values(written(tmp_path, **parts))


def test_a_file_that_is_not_there_is_named(tmp_path):
    with pytest.raises(DataError, match=r"gone\.py .*--features"):
        values(tmp_path / "gone.py")


def test_argparse_at_the_top_gets_its_defaults_and_not_the_commands_flags(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", command := ["frontmonth", "--data", "bars.csv"])
    top = (
        "import argparse; p = argparse.ArgumentParser(); p.add_argument('-n', default=7); a = p.parse_args()"
    )
    assert values(written(tmp_path, top, "a.n")) == [7]
    assert sys.argv is command
