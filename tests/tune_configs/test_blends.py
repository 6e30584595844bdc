"""Which trial wins a search, which are traded with it, and what becomes of their blend."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from algos.policy import Policy
from algos.validation import sharpe
from evaluation.runs import Run
from ops.errors import RunError
from ops.trial_record import TrialRecord
from tests.board import scalars
from tests.tune_configs.runs import run_here, sets
from tests.tune_configs.test_choices import request
from tune_configs.run.choice import Choice
from tune_configs.run.ranking import Ranking, validation_usd
from tune_configs.run.recipe import Recipe
from tune_configs.settings.blends import seeds_for
from tune_configs.settings.dotted import build, changed

SPACE = {
    "search.space.learner.doubt": {"low": 1, "high": 99},
    "search.space.env.decision_bars": {"choices": [1, 5]},
}


def trial(number, daily, decision_bars=1):
    params = {"learner.doubt": 2.0 + number, "env.decision_bars": decision_bars}
    best = {"score": sharpe(daily, 252), "session_profit_usd": [daily.tolist()]}
    return TrialRecord(Path(), f"{number:03}", params, "complete", best=best)


def trials(*gains):
    """A year each, much alike. A gain is added to the Sharpe ratio.

    Two of them differ by a standard error of sqrt(2 * 0.25 / 1.25) = 0.63.
    """
    random = np.random.default_rng(0)
    market, own = random.standard_normal(252), 0.5 * random.standard_normal((len(gains), 252))
    daily = market + own - own.mean(1, keepdims=True) + np.array(gains)[:, None] * 1.12 / 252**0.5
    return [trial(*numbered) for numbered in enumerate(daily)]


def ranking(**values):
    """16 trials give a margin of 1.77 errors, which is 1.1 between two `trials`."""
    return Ranking(build(SPACE | {"search.trials": 16} | values), 252)


def traded(records, **values):
    return [int(own.id) for own in Choice.of(ranking(**values), records).traded]


def test_the_defaults_win_unless_another_trial_leads_by_more_than_luck():
    choice = Choice.of(ranking(), trials(0, 0.8, -1, 0.5))
    assert choice.winner.id == "000" and "though 001 scored higher" in choice.explanation()
    clear = Choice.of(ranking(), trials(0, 0.4, -1, 1.6))
    assert (clear.winner.id, clear.explanation(), clear.params) == ("003", None, clear.winner.params)
    assert traded(trials(0, 0.8, -1, 0.5), **{"train.keep": "best"}) == [1]


def test_a_tiny_lead_counts_for_nothing_however_sure_it_is():
    daily = validation_usd(trials(0)[0])
    for gain, expected in ((0.04, [0]), (0.06, [1])):
        assert traded([trial(0, daily), trial(1, daily + gain * daily.std() / 252**0.5)]) == expected


def test_the_winner_is_blended_with_those_that_beat_the_defaults_and_are_within_an_error_of_it():
    assert traded(trials(0, 0.8, -0.3, 0.5)) == [0, 1, 3]
    assert traded(trials(0, 1.7, 0.7, 2)) == [3, 1]
    assert traded(trials(0, 0.2, 0.4, 0.6, 0.8, 0.1)) == [0, 4, 3, 2]


def test_no_trial_joins_that_has_another_env_was_stopped_repeats_another_or_has_lost_its_weights():
    first, second, third = trials(0, 0.8, 0.5)
    assert traded([first, trial(1, validation_usd(second), decision_bars=5), third]) == [0, 2]
    assert traded([first, replace(second, status="stopped"), third]) == [0, 2]
    assert traded([first, second, trial(2, validation_usd(second))]) == [0, 1]
    assert traded([first, second, third], **{"search.keep_weights": 2}) == [0, 1]


def test_only_a_winner_brings_another_half_life():
    def with_half_lives(*gains):
        records = trials(*gains)
        for record, years in zip(records, (0, 0.1, 0, 0.1), strict=True):
            record.params["learner.half_life_years"] = years
        return traded(records)

    assert with_half_lives(0, 0.8, 0.6, 0.5) == [0, 2]
    assert with_half_lives(0, 1.7, 1.8, 2) == [3, 1]


def test_a_blend_has_each_trials_priors_and_as_many_seeds_for_each():
    choice = Choice.of(ranking(**{"learner.rule_trust": 3}), trials(0, 0.8))
    settings = changed(choice.ranking.settings, choice.params)
    assert [(own.doubt, own.rule_trust) for own in settings.learner.blend] == [(2, 3), (3, 3)]
    assert [seeds_for(settings, least) for least in (1, 3, 4)] == [2, 4, 4]
    assert [choice.standing(own)["share"] for own in choice.scored] == [0.5, 0.5]


def test_what_was_trained_for_the_holdout_stays_the_choice():
    for then in (trials(0, 0.8, 0.5, -1), trials(0, 2, -1, -1)):
        chosen = Choice.of(ranking(), then)
        holdout = TrialRecord(Path(), "holdout", json.loads(json.dumps(chosen.params)))
        assert traded([*trials(0, -1, -1, 3), holdout]) == [int(own.id) for own in chosen.traded]


def test_the_evidence_is_not_flattered_by_the_choice():
    chosen, evidence = [], []
    for searched in np.random.default_rng(0).standard_normal((60, 8, 252)):
        records = [trial(*numbered) for numbered in enumerate(searched)]
        chosen.append(np.mean([validation_usd(own) for own in ranking().good(records)]))
        evidence.append(ranking().evidence_usd(records).mean())
    # None has an edge. A year's mean has a deviation of 0.063, and so that of 60 years has one of 0.008.
    assert np.mean(chosen) > 0.03 and abs(np.mean(evidence)) < 0.016


def test_a_clear_winner_or_the_only_trial_is_its_own_evidence():
    records = trials(0, 5, -1)
    assert np.array_equal(ranking().evidence_usd(records), validation_usd(records[1]))
    assert np.array_equal(ranking().evidence_usd(records[:1]), validation_usd(records[0]))


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("network.ensemble=3", "network.ensemble a multiple"),
        ("learner.doubt=5", r"learner.doubt is not read.*learner.blend = \[\]"),
        ("learner.blend=[{dubt=1}]", "learner.blend.dubt"),
        ("search.space.learner.blend=[[]]", "cannot be searched"),
    ],
)
def test_a_blend_that_would_not_be_read_as_written_is_refused(flag, cause):
    blend = "--set=learner.blend=[{doubt=1}, {doubt=3}]", "--set=network.ensemble=2"
    assert [*request(*blend).settings.search.space] == ["network.forecaster"]
    with pytest.raises(RunError, match=cause):
        request(*blend, f"--set={flag}")


def test_a_blend_reaches_the_policy_best_toml_the_holdout_and_a_retraining(
    embedded_ray, bars, tmp_path, monkeypatch
):
    """Which trials are good is a matter of luck on so few bars, so it is given."""
    monkeypatch.setattr(Ranking, "good", lambda self, records: [records[1], records[0]])
    (tmp_path / "own.toml").write_text("[search.space]\nlearner.half_life_years = [0, 0.01]")
    small = sets(env__num_envs=64, env__feature_set=1, train__epochs=1, holdout__windows=1, holdout__seeds=3)
    small += sets(resources__device="cpu", resources__max_concurrent_trials=1, network__forecaster="none")
    flags = ["--data", bars, "--bar=5m", "--config", tmp_path / "own.toml", "--trials=2", "--folds=1", *small]
    outcome = run_here("hyperopt", [*flags, "--out", tmp_path / "run", "--no-holdout"]).succeeded()
    folder, records = outcome.folder, outcome.folder.trials()
    assert (outcome.summary["best_trial"], outcome.summary["blend"]) == ("001", ["001", "000"])
    assert [scalars(own.folder)["choice/share"] for own in records] == [[(1, 0.5)]] * 2

    policy = Policy.load(folder.policy_file)
    for seed, own in enumerate(records[::-1]):
        policy.seed(seed).save(tmp_path / "seed.safetensors")
        ours, theirs = map(Policy.load, (tmp_path / "seed.safetensors", own.folder / "dqn_best.safetensors"))
        assert ours.info.settings == theirs.info.settings
        torch.testing.assert_close(ours.weights, theirs.weights, rtol=0, atol=0)
    again = request("--config", folder.best_settings_file, command="walk_forward").settings
    assert again.learner == policy.info.settings.learner

    outcome = run_here("hyperopt", [*flags, "--out", tmp_path / "judged"]).succeeded()
    summary, folder = outcome.summary, outcome.folder
    assert (summary["blend"], len(summary["holdout"]["seeds"])) == (["001", "000"], 4)
    fades = (Policy.load(folder.policy_file).weights["memory"][:, 0] < 0.2).tolist()
    assert fades == [True, False, True, False]
    job = Recipe.of(folder).job(Run(folder.path).universe, print)
    assert (job.settings.learner, job.members.seeds) == (again.learner, 4)
    assert "in the blend" in folder.report_file.read_text()
