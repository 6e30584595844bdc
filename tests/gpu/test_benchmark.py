"""`python -m benchmarks.gpu` at a small size on the CPU, which says nothing of its figures on a GPU."""

from collections import Counter

from algos.forecast import cross_fitting, study
from algos.loop import Loop
from benchmarks import gpu
from benchmarks.planted import PlantedEdge


def test_it_times_each_network_cold_and_whole_trainings_with_their_validations(monkeypatch):
    calls, trial, validate = Counter(), cross_fitting.CrossFitting.trial, Loop.validate

    def small(profile, seed, kind, env=None, network=None, learner=None, train=None):
        network, train = {"hidden": [8]} | (network or {}), {"epochs": 1} | (train or {})
        env, learner = {"num_envs": 8, "feature_set": 1}, {"signals": 0} | (learner or {})
        if kind == "classic":
            del learner["signals"]
        return settings_of(profile, seed, kind, env=env, network=network, learner=learner, train=train)

    def counted_trial(self, forecaster, *rows):
        calls[type(forecaster).__name__] += 1
        return trial(self, forecaster, *rows)

    settings_of = gpu.profile_settings
    monkeypatch.setattr(gpu, "profile_settings", small)
    monkeypatch.setattr(gpu, "TARGETS_BATCH", 512)
    monkeypatch.setattr(study, "LEAST_LEARNED_ROWS", 10)
    monkeypatch.setattr(cross_fitting, "LEAST_UPDATES", 1)
    monkeypatch.setattr("algos.forecast.gate.LEAST_T", [1e9])  # so that each study tries one forecaster
    monkeypatch.setattr(cross_fitting.CrossFitting, "trial", counted_trial)
    monkeypatch.setattr(Loop, "validate", lambda loop: calls.update(["validation"]) or validate(loop))
    figures = gpu.figures_of(PlantedEdge("trend", sessions=(2, 1, 1)), epochs=2, repeats=1, seconds=0.01)

    assert [figure.against for figure in figures if figure.unit == "s"] == [
        *["CPU"] * 4,
        "target",
        "target",
        "CPU",
    ]
    assert all(figure.as_json()["ratio"] > 0 for figure in figures)
    # Three loops, a study on each side, and three trainings have the default forecaster.
    assert calls == {"SelectingMlp": 2, "WindowNetwork": 3 + 2 + 3, "validation": 4}
