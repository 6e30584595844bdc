"""A run that was given `--rolls auto` keeps the times that were accepted."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchmarks.in_process import request_of
from data.load import load_markets
from data.source import Source
from data.universe import markets_of
from evaluation.runs import Run
from tests.data.joined import joined_file
from tune_configs.run.folds import split
from tune_configs.run.newer_bars import _without_passed_rolls, source_for
from tune_configs.run.plan import plan_of, require_same_data, with_planned_rolls

ROLLS = [f"{day}T00:00:00Z" for day in ("2024-03-13", "2024-06-18", "2024-09-18", "2024-12-17", "2025-03-19")]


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


@pytest.mark.parametrize(("flags", "name"), [((), ""), (("--bar", "4h"), ""), (("--symbol", "all"), "ES=")])
def test_it_opens_and_resumes_when_the_detector_finds_nothing(tmp_path, data, monkeypatch, flags, name):
    request, market, plan = planned(tmp_path, data, "--rolls", "Auto", *flags)
    assert (plan["source"]["rolls"], plan["auto_rolls"]) == ([name + each for each in ROLLS[:4]], ["auto"])

    monkeypatch.setattr("data.rolls.finding._SURE", 2)
    source = replace(request.source, cache_dir=tmp_path / "later")
    assert not markets_of(load_markets(source))[0].rolled.any()
    resumed = with_planned_rolls(replace(request, plan=plan, source=source))
    again = load_markets(resumed.source)
    require_same_data(plan, resumed, again)
    windows = split(again, request.settings.folds, request.settings.holdout)
    rewritten = plan_of(resumed, again, request.settings, windows)
    assert (rewritten["source"]["rolls"], rewritten["auto_rolls"]) == (plan["source"]["rolls"], ["auto"])
    request.folder.path.mkdir()
    request.folder.write_plan(rewritten)
    assert Run(request.folder.path).market.description["fingerprint"] == market.description["fingerprint"]


def test_a_market_that_was_built_with_auto_is_recorded_without_flags(tmp_path, data):
    planned(tmp_path, data, "--rolls", "auto")
    [entry] = (tmp_path / "cache" / "markets").iterdir()
    assert planned(tmp_path, entry)[2]["source"]["rolls"] == []


def test_retraining_keeps_the_times_inside_the_data_and_finds_the_newer_rolls(tmp_path, data):
    recipe = SimpleNamespace(plan=planned(tmp_path, data, "--rolls", "auto")[2])
    joined_file(data, dict.fromkeys(ROLLS, 60), start="2024-05-01", end="2025-05-01")
    source = source_for(recipe, Source(data, cache_dir=tmp_path / "cache"), None, None)
    about = load_markets(_without_passed_rolls(recipe, source, print)).description
    assert ([each["time"] for each in about["rolls"]], about["accepted_rolls"]) == (ROLLS[1:], ROLLS[4:])
