"""The pages about data, held to the code."""

import argparse
import re

import pytest

from data.book.features import BOOK_BOUNDS
from data.commands import add_data_flags
from data.features.built_in import BOUNDS
from data.features.sets import ADDED_BOUNDS
from data.features.targets import TARGET_BOUND, TARGET_NAMES
from tests.data.samples import ROOT, python


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "bounds"),
    [
        ("features.md", BOUNDS | ADDED_BOUNDS | dict.fromkeys(TARGET_NAMES, TARGET_BOUND)),
        ("order-book.md", BOOK_BOUNDS),
    ],
)
def test_every_feature_is_documented_with_its_bound(name, bounds):
    rows = re.findall(r"^\| (`.*?) \| (\d+) \|", page(name), re.MULTILINE)
    assert {each.strip("`"): float(bound) for names, bound in rows for each in names.split(", ")} == bounds


def test_every_data_flag_is_documented():
    parser = argparse.ArgumentParser(add_help=False)
    add_data_flags(parser)
    assert set(re.findall(r"--[a-z-]+", parser.format_usage())) <= set(
        re.findall(r"`(--[a-z-]+)", page("data.md"))
    )


def test_the_python_examples_run(cache_dir):
    examples = re.findall(r"```python\n(.*?)```", page("features.md") + page("data.md"), re.DOTALL)
    done = python("-c", "\n".join(examples), XDG_CACHE_HOME=str(cache_dir))
    assert (done.stderr, done.stdout.startswith("(151800, 79)")) == ("", True)
