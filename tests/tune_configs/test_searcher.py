"""Proposals and early stops, which a resume rebuilds from the trials' records."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from ops.trial_record import TrialRecord
from tune_configs.run.early_stopping import EarlyStopping
from tune_configs.search.proposals import propose
from tune_configs.settings.dotted import build

SPACE = {
    "search.space.learner.gamma": {"low": 0.0, "high": 0.99},
    "search.space.learner.n_step": {"low": 1, "high": 9},
    "search.space.network.hidden": {"choices": [[8], [8, 8]]},
}


def searched(count, seed=0):
    """A search whose score peaks at a gamma of 0.3."""
    settings, trials = build(SPACE | {"search.trials": count, "seed": seed, "learner.gamma": 0.9}), []
    for number in range(count):
        params = propose(settings, trials)
        best = {"score": -abs(params["learner.gamma"] - 0.3)}
        trials.append(TrialRecord(None, str(number), params, "complete", best=best))
    return [trial.params for trial in trials]


def test_proposals_start_at_the_settings_stay_in_the_space_and_close_in_on_the_best():
    proposals = searched(60)
    assert proposals[0]["learner.gamma"] == 0.9
    assert all(each["learner.n_step"] in range(1, 10) for each in proposals)
    assert {tuple(each["network.hidden"]) for each in proposals} == {(8,), (8, 8)}
    # Blind draws would miss by 0.29 on average, give or take 0.035 over 30 of them.
    assert sum(abs(each["learner.gamma"] - 0.3) for each in proposals[30:]) / 30 < 0.18


def test_one_seed_gives_one_search():
    assert searched(6) == searched(6) != searched(6, seed=1)


def proposed(space, count):
    settings, trials = build({f"search.space.{name}": {"choices": own} for name, own in space.items()}), []
    for number in range(count):
        params = propose(settings, trials)
        trials.append(TrialRecord(None, str(number), params, "complete", best={"score": number % 3}))
    return [tuple(trial.params.values()) for trial in trials]


def test_choices_are_changed_one_at_a_time_and_none_is_repeated_until_all_are_used_up():
    found = proposed({"learner.doubt": [1, 2, 3], "env.decision_bars": [1, 5, 15]}, 10)
    assert found[:5] == [(2, 1), (1, 1), (3, 1), (2, 5), (2, 15)]
    assert set(found[:9]) == set(found) == set(product((1, 2, 3), (1, 5, 15)))


# Four years of two series with a deviation of 1, a mean of 0 and nothing in common. So the difference of
# their Sharpe ratios has a standard error of sqrt(2 / 4) = 0.71, and 2.5 of those are 1.77.
ONE, OTHER = np.tile([1.0, -1, 1, -1], 252), np.tile([1.0, 1, -1, -1], 252)


@pytest.fixture
def stopped_at(tmp_path):
    def first_stop(score, *histories, trial_id="009", **values):
        """Each of `histories` is an ended trial's score in its first 15 epochs, and in its last."""
        flat = {"train.epochs": 16, "search.asha_grace_share": 0.125, "learner.kind": "classic"}
        settings, records = build(flat | {"learner.c51_warmup_epochs": 0} | values), {}
        for number, (early, last) in enumerate(histories):
            best = {"score": last, "session_profit_usd": [ONE]}
            folder = Path(tempfile.mkdtemp(dir=tmp_path))
            record = records[number] = TrialRecord(folder, f"{number:03}", {}, "complete", best=best)
            for own in (*[early] * 15, last):
                record.add_epoch({"best/score": own})
        judge, best = (
            EarlyStopping(settings.search, records, 252),
            {"score": score, "session_profit_usd": [OTHER]},
        )
        return next((epoch for epoch in range(1, 17) if judge.reason(trial_id, settings, epoch, best)), None)

    return first_stop


def test_a_trial_stops_only_when_it_trails_by_more_than_the_luck_of_its_sessions(stopped_at):
    assert [stopped_at(score, (2, 2)) for score in (0.3, 0.2)] == [None, 2]


def test_scores_that_moved_late_in_other_trials_call_for_a_wider_gap(stopped_at):
    # 2.5 * sqrt(0.5 + 1) = 3.06, whether the other rose or fell.
    for early in (1, 3):
        assert [stopped_at(score, (early, 2)) for score in (-1, -1.1)] == [None, 2]


def test_the_reduction_sets_the_rival(stopped_at):
    ended = [(score, score) for score in (1, 3, 0, 2)]
    assert [stopped_at(0.5, *ended, **{"search.asha_reduction": n}) for n in (2, 4)] == [None, 2]


def test_no_trial_stops_before_its_grace_its_warm_up_or_any_evidence_and_the_first_never(stopped_at):
    assert stopped_at(-9, (2, 2), **{"search.asha_grace_share": 0.5}) == 8
    assert stopped_at(-9, (2, 2), **{"learner.c51_warmup_epochs": 5}) == 6
    assert stopped_at(-9, (2, 2), **{"search.asha": False}) is stopped_at(-9) is None
    assert [stopped_at(-9, (2, 2), trial_id=name) for name in ("000", "holdout")] == [None, None]
