"""A run that was given `--rolls auto` keeps the times that were accepted."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchmarks.in_process import request_of
from data.load import load_markets
from data.universe import by_market
from evaluation.runs import Run, keep_market
from tests.data.joined import joined_file
from tests.tune_configs.runs import run_here, sets
from tune_configs.command import parser_for
from tune_configs.run.folds import split
from tune_configs.run.newer_bars import _without_passed_rolls, source_for
from tune_configs.run.plan import plan_of

ROLLS = [f"{day}T00:00:00Z" for day in ("2024-03-13", "2024-06-18", "2024-09-18", "2024-12-17", "2025-03-19")]
SMALL = sets(train__epochs=1, env__num_envs=8, resources__device="cpu")


def planned(tmp_path, data, *flags):
    flags = ["--data", data, "--out", tmp_path / "run", "--cache-dir", tmp_path / "cache", *flags]
    request = request_of([*map(str, flags)])
    market, settings = load_markets(request.source), request.settings
    return (
        request,
        market,
        plan_of(request, market, settings, split(market, settings.folds, settings.holdout)),
    )


@pytest.fixture
def data(tmp_path):
    (tmp_path / "bars").mkdir()
    return joined_file(tmp_path / "bars" / "ES.csv", dict.fromkeys(ROLLS, 60))


@pytest.mark.usefixtures("embedded_ray")
@pytest.mark.parametrize(("flags", "name"), [((), ""), (("--bar", "4h"), ""), (("--symbol", "all"), "ES=")])
def test_it_opens_and_resumes_when_the_detector_finds_nothing(tmp_path, data, monkeypatch, flags, name):
    flags = ["--data", data, "--out", tmp_path / "run", "--rolls", "Auto", *flags, "--no-holdout", *SMALL]
    folder = run_here("train", [*flags, "--cache-dir", tmp_path / "cache"]).succeeded().folder
    plan = folder.read_plan()
    assert (plan["source"]["rolls"], plan["auto_rolls"]) == ([name + each for each in ROLLS[:4]], ["auto"])

    monkeypatch.setattr("data.rolls.finding._SURE", 2)
    later = replace(Run(folder.path).source, cache_dir=tmp_path / "later")
    assert not load_markets(replace(later, rolls=("auto",))).markets[0].rolled.any()
    assert load_markets(later).description["fingerprint"] == plan["fingerprint"]
    folder.summary_file.unlink()
    resumed = run_here("train", [*flags, "--cache-dir", later.cache_dir, "--resume"]).succeeded()
    assert by_market(resumed.summary["data"])["ES"]["accepted_rolls"] == ROLLS[:4]
    assert folder.read_plan() == plan
    assert Run(folder.path).universe.description["fingerprint"] == plan["fingerprint"]


def test_a_resume_with_other_rolls_is_refused(tmp_path, data, refusal):
    request, market, plan = planned(tmp_path, data, "--rolls", "auto")
    request.folder.write_plan(plan)
    keep_market(request.folder, market)
    flags = ["--out", request.folder.path, "--resume", "--rolls", "2024-05-01"]
    assert "these data flags give other bars" in refusal(flags, "train")


def test_a_market_that_was_built_with_auto_is_recorded_without_flags(tmp_path, data):
    planned(tmp_path, data, "--rolls", "auto")
    [entry] = (tmp_path / "cache" / "markets").iterdir()
    assert planned(tmp_path, entry)[2]["source"]["rolls"] == []


def test_retraining_keeps_the_times_inside_the_data_and_finds_the_newer_rolls(tmp_path, data):
    request, _, plan = planned(tmp_path, data, "--rolls", "auto")
    recipe = SimpleNamespace(plan=plan, settings=request.settings)
    joined_file(data, dict.fromkeys(ROLLS, 60), start="2024-05-01", end="2025-05-01")
    flags = f"--data={data}", f"--cache-dir={tmp_path / 'cache'}"
    source = source_for(recipe, parser_for("train", None).parse_args(flags))
    about = load_markets(_without_passed_rolls(recipe, source, print)).description
    assert ([each["time"] for each in about["rolls"]], about["accepted_rolls"]) == (ROLLS[1:], ROLLS[4:])
