"""Proposals and ASHA, which a resume rebuilds from the trials' records."""

from ops.trial_record import TrialRecord
from tune_configs.search.proposals import propose
from tune_configs.search.tuner import Asha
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


def asha_for(**values):
    flat = {"train.epochs": 16, "train.validate_every_epochs": 1, "search.asha_grace_share": 0.125}
    settings = build(flat | values)
    return Asha(settings), settings


def stopped_at(asha, settings, trial_id, score):
    return next((e for e in range(1, 17) if asha.stops(trial_id, settings, e, {"best/score": score})), None)


def test_asha_waits_for_its_grace_and_for_the_warm_up():
    for warm_up, first_judged in ((0, 2), (5, 6)):
        judge = asha_for(**{"learner.c51_warmup_epochs": warm_up})
        assert stopped_at(*judge, "0", score=2) is None
        assert stopped_at(*judge, "1", score=1) == first_judged
        assert stopped_at(*judge, "holdout", score=1) is None


def test_a_searched_warm_up_protects_its_own_trial():
    asha, settings = asha_for()
    stopped_at(asha, settings, "0", score=2)
    assert stopped_at(asha, asha_for(**{"learner.c51_warmup_epochs": 9})[1], "1", score=1) == 10


def test_asha_rebuilt_from_the_records_remembers_its_rungs(tmp_path):
    record = TrialRecord(tmp_path, "0", {})
    for _ in range(16):
        record.add_epoch({"best/score": 2})
    asha, settings = asha_for()
    asha.recall(record, settings)
    assert stopped_at(asha, settings, "1", score=1) == 2
    assert stopped_at(*asha_for(), "1", score=1) is None


def test_asha_spares_the_first_trial_which_the_others_are_measured_against():
    asha, settings = asha_for(**{"train.keep": "last"})
    scores = {"001": 2, "000": 1, "002": 0}
    assert [stopped_at(asha, settings, *each) for each in scores.items()] == [None, None, 2]
