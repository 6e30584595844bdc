"""The wheel, in an environment of its own that borrows only the dependencies."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from algos.policy import Policy
from tests.own_modules import with_own_modules
from tests.tune_configs.runs import ROOT, TINY, write_bars
from tune_configs.cli import COMMANDS

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [pattern.rstrip("*") for pattern in PROJECT["tool"]["setuptools"]["packages"]["find"]["include"]]


@pytest.mark.parametrize("target", ["install", "run", "test", "check", "lint", "peers"])
def test_a_fresh_clone_gets_the_test_tools_only_where_it_needs_them(tmp_path, target):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    commands = subprocess.check_output(["make", "--dry-run", target], cwd=tmp_path, text=True).splitlines()
    installed = [command.split()[-1] for command in commands if "--editable" in command]
    assert installed == (["."] if target in ("install", "run") else [".", "'.[dev]'"])


def test_torch_is_held_to_the_series_that_is_tested():
    [torch] = [each for each in map(Requirement, PROJECT["project"]["dependencies"]) if each.name == "torch"]
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().split())
    major, minor, _ = map(int, pins["torch"].split("."))
    near = [f"{major}.{minor - 1}.0", pins["torch"], f"{pins['torch']}+cpu", f"{major}.{minor + 1}.0"]
    assert [version in torch.specifier for version in near] == [False, True, True, False]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip("wheel", "--no-build-isolation", "--wheel-dir", source, source)
    return next(source.glob("*.whl"))


def pip(*words, python=sys.executable):
    subprocess.run([python, "-m", "pip", *words, "--quiet", "--no-deps", "--no-index"], check=True)


def test_the_wheel_holds_every_file_of_the_packages_and_the_licence(wheel):
    files = {path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.is_file()}
    wanted = {path.relative_to(ROOT).as_posix() for path in files if "__pycache__" not in path.parts}
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name for name in names if ".dist-info/" not in name} == wanted
    assert any(name.endswith("/LICENSE") for name in names)


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """Runs one of the environment's programs in a folder, and returns what it printed."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip("install", "--ignore-installed", wheel, python=home / "bin" / "python")

    def output(folder, program, *words):
        environment = os.environ | {"XDG_CACHE_HOME": str(home / "cache"), "PYTHONPATH": ""}
        return subprocess.check_output(
            [home / "bin" / program, *words], cwd=folder, env=environment, text=True
        )

    output.site = site
    return output


def test_plain_folders_named_like_our_packages_hide_nothing(installed, tmp_path):
    for name in PACKAGES:
        (tmp_path / name).mkdir()
    assert installed(tmp_path, "frontmonth", "--version") == f"frontmonth {PROJECT['project']['version']}\n"
    assert installed(tmp_path, "python", "-c", "import data; print(data.__file__)").startswith(
        str(installed.site)
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_starts_beside_modules_named_like_our_packages(installed, tmp_path, command):
    module, *words = COMMANDS[command][0].split()
    usage = f"python -m {COMMANDS[command][0]}"
    assert usage in installed(with_own_modules(tmp_path / "all"), "frontmonth", command, "--help")
    others = with_own_modules(tmp_path / "others", but=module.partition(".")[0])
    assert usage in installed(others, "python", "-m", module, *words, "--help")


def test_a_program_that_imports_evaluation_keeps_its_path(installed, tmp_path):
    script = "import sys; path = sys.path[:]; import evaluation; print(sys.path == path)"
    assert installed(tmp_path, "python", "-c", script) == "True\n"


@pytest.mark.ray
def test_the_installed_job_runs_beside_modules_named_like_our_packages(installed, tmp_path):
    desk = with_own_modules(tmp_path, but="tune_configs")
    (desk / "data").mkdir()
    write_bars(desk / "data" / "bars.csv")
    flags = ["--data", "data", "--features", "features.py", "--config", TINY, "--trials", "1", "--out", "run"]
    installed(desk, "python", "-m", "tune_configs.hyperopt", *flags, "--bar=15m", "--set", "train.fast=false")
    summary = json.loads((desk / "run" / "summary.json").read_text())
    assert summary["status"] == "complete"
    assert "own_body" in Policy.load(desk / "run" / "policy.safetensors").info.feature_names
    assert "Verdict" in (desk / "run" / "report.html").read_text(encoding="utf-8")
