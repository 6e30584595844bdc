import sys
import tomllib
from graphlib import TopologicalSorter
from importlib import metadata

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.tune_configs.runs import ROOT
from tune_configs.cluster.nodes import PACKAGES


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100


def test_the_packages_import_nothing_that_comes_only_with_the_test_tools():
    """The tests have those tools, and `make run` has not."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    direct = [Requirement(text).name for text in project["dependencies"]]
    theirs = [Requirement(text) for name in direct for text in metadata.requires(name) or []]
    installed = {*map(canonicalize_name, direct + [each.name for each in theirs if each.marker is None])}
    graph = grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)
    outside = {module.partition(".")[0] for module in graph.modules} - {*PACKAGES, *sys.stdlib_module_names}
    homes = metadata.packages_distributions()
    missing = {name for name in outside if installed.isdisjoint(map(canonicalize_name, homes.get(name, [])))}
    assert "torch" in outside and not missing
