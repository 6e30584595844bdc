"""What a finished search holds, and the other ways to run one."""

import math
import shutil
import statistics

import numpy as np
import pytest

from algos.policy import Policy
from data.simulated.files import write_book, write_dbn
from data.simulated.market import Simulation
from evaluation.runs import Run
from evaluation.validation import FLATTERED
from tests.board import hparams_rows, scalars, tensorboard
from tests.tune_configs.runs import learning, run_here, sets, tiny, write_bars
from tests.waiting import eventually
from tune_configs.cluster import machines
from tune_configs.settings.dotted import build, changed
from tune_configs.settings.overrides import as_toml, combine, from_file, from_profile

pytestmark = pytest.mark.usefixtures("embedded_ray")
SIDES = ("SELL", "HOLD", "BUY")
TRADING = [
    *(f"net_worth_{name}" for name in ("min", "mean", "max")),
    *("reward_mean", "reward_std"),
    *(f"{name}_{side}" for name in ("action_share", "q_mean") for side in SIDES),
]


def positions(outcome):
    return Run(outcome.folder.path).holdout.statement.position


def test_a_score_is_the_daily_sharpe_pooled_over_the_folds_and_the_best_one_wins(search):
    trials = search.folder.trials()
    for trial in trials:
        first, second = trial.best["session_profit_usd"]
        days = first + second
        expected = any(days) and statistics.mean(days) / statistics.stdev(days) * math.sqrt(365.25 * 5 / 7)
        assert trial.score == pytest.approx(expected)
    assert [trial["score"] for trial in search.summary["trials"]] == [trial.score for trial in trials]
    assert search.summary["best_trial"] == max(trials, key=lambda trial: trial.score).id


def test_a_trial_that_is_far_behind_stops_but_not_during_its_warm_up(search):
    stopped = [trial for trial in search.summary["trials"] if trial["status"] == "stopped"]
    assert stopped
    assert all("behind" in trial["stop_reason"] and trial["epochs"] in (4, 6, 8) for trial in stopped)


def test_throughput_counts_every_member_of_every_training(search):
    def updates(record):
        """An epoch of any of the holdout's windows is as long as the last one's."""
        folder, members = (record.folder, 2) if record.id.isdigit() else (record.folder.parent, 1)
        last = Policy.load(folder / "dqn_best.safetensors").info.folds[-1].train
        sessions = np.busday_count(*(np.datetime64(time[:10]) + 1 for time in last))
        return record.epoch * members * math.ceil(sessions * 1380 / 256)

    throughput = search.summary["throughput"]
    assert throughput["updates"] == pytest.approx(sum(map(updates, search.folder.records())), rel=0.1)
    assert throughput["env_steps"] == 32 * throughput["updates"]
    assert (throughput["batch_size"], throughput["observation_size"]) == (
        256,
        len(search.summary["data"]["features"]) + 3,
    )


def test_a_trial_leaves_its_weights_and_no_checkpoint(search):
    folder = search.folder.trial_folder("000")
    names = {"dqn_best.safetensors", "dqn_epoch_10.safetensors", "dqn_final_epoch10.safetensors"}
    assert {file.name for file in folder.rglob("*.safetensors")} == names


def test_training_has_every_figure_in_every_epoch_and_evaluation_in_its_own(search):
    found = scalars(search.folder.trial_folder("000"))
    for name in (*TRADING, "loss", "epsilon"):
        assert [step for step, _ in found[f"train/{name}"]] == list(range(1, 11))
    for name in TRADING:
        assert [step for step, _ in found[f"evaluation/{name}"]] == [2, 4, 6, 8, 10]
    epsilon = dict(found["train/epsilon"])
    assert [epsilon[1], epsilon[5], epsilon[10]] == pytest.approx([0.27, 0.15, 0.05])
    assert all(math.isfinite(value) for series in found.values() for _, value in series)


def test_hparams_has_a_row_for_each_trial_with_the_checkpoint_kept_and_marks_the_winner(search):
    with tensorboard(search.folder.path) as address:
        assert eventually(lambda: sum("choice/winner" in row for row in hparams_rows(address).values()) == 4)
        rows = hparams_rows(address)
    assert sorted(rows) == ["000", "001", "002", "003"]
    for trial in search.folder.trials():
        row = rows[trial.id]
        scores = dict(scalars(trial.folder)["evaluation/score"])
        assert (row["best/score"], row["best/epoch"]) == (scores[max(scores)], max(scores))
        assert row["choice/winner"] == row["choice/share"] == (trial.id == search.summary["best_trial"])
        assert row["choice/lead"] == pytest.approx(trial.score - search.summary["trials"][0]["score"])
        years = sum(map(len, trial.best["session_profit_usd"])) / (year := 365.25 * 5 / 7)
        error = bool(trial.score) * math.sqrt((1 + trial.score**2 / year / 2) / years)
        assert row["best/score_error"] == pytest.approx(error)
        assert search.summary["trials"][int(trial.id)]["score_error"] == pytest.approx(error)
        assert row["best/reward"] == pytest.approx(trial.best["reward"])
        assert row["learner.lr"] == trial.params["learner.lr"]
        assert (row["network.hidden"], row["learner.batch_size"]) == (
            str(trial.params["network.hidden"]),
            256,
        )
        kept = Policy.load(trial.folder / "dqn_best.safetensors")
        assert [fold.epoch for fold in kept.info.folds] == [row["best/epoch"]] * 2


def test_best_toml_holds_the_winners_settings_fixed(search):
    best = next(trial for trial in search.folder.trials() if trial.id == search.summary["best_trial"])
    settings = combine(
        from_profile("production", "classic"), from_file(search.folder.best_settings_file)[0], {}
    )
    assert settings.learner.lr == best.params["learner.lr"]
    assert list(settings.network.hidden) == best.params["network.hidden"]
    assert (settings.learner.batch_size, settings.search.space) == (256, {})


def test_a_trial_on_a_reused_actor_learns_exactly_what_it_learns_alone(search, bars, tmp_path):
    """Alone, it also has one remote EnvRunner and one remote Learner, which must change nothing."""
    remote = sets(remote__env_runners=1, remote__learners=1, resources__cpus_per_trial=0.3)
    last = search.folder.trials()[-1]
    settings = changed(build(search.folder.read_plan()["settings"]), last.params)
    (tmp_path / "last.toml").write_text(as_toml(settings))
    flags = tiny(
        bars, tmp_path / "run", "--no-holdout", "--set=resources.device=cpu", config=tmp_path / "last.toml"
    )
    alone = run_here("walk_forward", [*flags, *remote]).succeeded()
    [trial] = alone.folder.trials()
    assert learning(trial)[: last.epoch] == learning(last)

    assert (alone.summary["holdout"], alone.folder.holdouts()) == (None, [])
    assert "holdout was left unseen" in alone.output
    assert (
        Policy.load(alone.folder.policy_file).info.folds[0].validation[1]
        <= search.summary["holdout"]["start"]
    )


def test_a_run_that_left_its_holdout_unseen_shows_its_validation_and_no_resume_spends_it(bars, tmp_path):
    run = run_here("train", tiny(bars, tmp_path, "--no-holdout", "--bar=5m", *sets(train__epochs=2)))
    explored, resume = run.succeeded().summary, ["--out", tmp_path, "--resume"]
    assert explored["validation"]["sharpe"] == pytest.approx(explored["trials"][0]["score"])
    assert all(words in run.output for words in ("Trial 000 on validation", "Baselines:", FLATTERED))
    assert FLATTERED in run.folder.report_file.read_text()
    assert "already complete" in run_here("train", resume).succeeded().output
    assert run.folder.read_summary()["holdout"] is None


def test_other_prices_in_the_holdout_change_no_trial_score_or_winner(search, tmp_path):
    altered = write_bars(tmp_path / "bars.csv", search.summary["holdout"]["start"])
    other = run_here("hyperopt", tiny(altered, tmp_path / "run")).succeeded()
    for name in ("folds", "best_trial", "search"):
        assert other.summary[name] == search.summary[name]
    for ours, theirs in zip(search.folder.trials(), other.folder.trials(), strict=True):
        assert (ours.params, ours.best, learning(ours)) == (theirs.params, theirs.best, learning(theirs))
    assert other.summary["holdout"]["net_pnl_usd"] != search.summary["holdout"]["net_pnl_usd"]


def test_other_prices_after_a_time_in_the_holdout_change_no_position_before_it(search, tmp_path):
    # Inside the first window, so that the second window's validation, and its choice of epoch, changes.
    time = np.datetime64(search.summary["holdout"]["start"].removesuffix("Z")) + np.timedelta64(700, "m")
    altered = write_bars(tmp_path / "bars.csv", f"{time}Z")
    flags = tiny(
        altered, tmp_path / "run", "--set=resources.device=cpu", config=search.folder.best_settings_file
    )
    other = run_here("walk_forward", flags)
    ours, theirs = positions(search), positions(other.succeeded())
    assert len(set(ours[:701])) > 1
    assert np.array_equal(ours[:701], theirs[:701])
    assert not np.array_equal(ours[701:], theirs[701:])


def test_the_holdout_judges_an_ensemble_of_seeds_and_a_refit_is_labelled_untested(search, bars, tmp_path):
    shutil.copytree(search.folder.path, tmp_path / "earlier")
    flags = tiny(bars, tmp_path / "run", "--refit", "--seed=1", *sets(holdout__seeds=3, train__epochs=4))
    run = run_here("walk_forward", flags).succeeded()
    holdout, refit = run.summary["holdout"], run.summary["refit"]
    assert len({seed["net_pnl_usd"] for seed in holdout["seeds"]}) == 3
    assert len(Policy.load(run.folder.policy_file).weights["support"]) == 3
    assert "3 seeds" in run.output
    assert holdout["used_by"] == ["earlier"]

    assert (refit["label"], "UNTESTED" in run.output) == ("untested", True)
    assert Policy.load(run.folder.path / refit["policy"]).info.folds[0].train[1] == holdout["end"]
    assert not any(tag.startswith("evaluation/") for tag in scalars(run.folder.trial_folder("refit")))
    first_epochs = (learning(each.folder.trials()[0])[0] for each in (run, search))
    assert len({epoch["train/reward_mean"] for epoch in first_epochs}) == 2  # another seed differs


def test_a_lone_trials_windows_train_beside_it_and_learn_what_they_do_in_turn(bars, tmp_path):
    flags = ["--bar=5m", *sets(train__epochs=3, holdout__windows=3)]
    in_turn, at_once = (
        run_here("train", tiny(bars, tmp_path / name, *flags, *sets(resources__max_concurrent_trials=most)))
        for name, most in (("turn/run", 1), ("once/run", 2))
    )
    for run, is_early in ((in_turn.succeeded(), False), (at_once.succeeded(), True)):
        assert (run.output.index("for the holdout.") < run.output.index("trial 000 complete")) == is_early
    assert at_once.summary["holdout"] == in_turn.summary["holdout"]

    windows = at_once.folder.holdouts()
    assert [window.folder.name for window in windows] == ["window_1", "window_2", "window_3"]
    whole = Policy.load(at_once.folder.path / "holdout" / "dqn_best.safetensors")
    for index, window in enumerate(windows):
        own = Policy.load(window.folder / "dqn_best.safetensors")
        assert own.info == whole.fold(index).info
        assert all(tensor.equal(whole.fold(index).weights[name]) for name, tensor in own.weights.items())


def test_ppo_goes_through_the_same_folds_callbacks_and_summary(search, bars, tmp_path):
    flags = tiny(bars, tmp_path / "run", "--algo=ppo", *sets(train__epochs=2, env__num_envs=8))
    run = run_here("walk_forward", flags).succeeded()
    assert set(run.summary) == set(search.summary)
    assert run.summary["folds"] == search.summary["folds"]
    assert run.summary["holdout"]["verdict"] == "too little data"
    folder = run.folder.trial_folder("000")
    assert {f"{group}/{name}" for group in ("train", "evaluation") for name in TRADING} <= set(
        scalars(folder)
    )
    assert Policy.load(folder / "ppo_best.safetensors").info.settings.train.algo == "ppo"


def test_many_book_files_are_read_by_ray_tasks_and_train_with_their_features(tmp_path, monkeypatch):
    simulation = Simulation(sessions=14)
    write_dbn(simulation, tmp_path / "bars.dbn.zst")
    assert len(write_book(simulation, tmp_path / "book", 2)) >= machines.MANY_FILES
    monkeypatch.setattr("data.book.jobs.summarize", lambda *args: pytest.fail("the driver read a book file"))
    flags = tiny(tmp_path / "bars.dbn.zst", tmp_path / "run", "--book", tmp_path / "book", "--folds=1")
    run = run_here(
        "train", [*flags, *sets(train__epochs=1, env__slippage_model="spread"), "--no-holdout"]
    ).succeeded()
    names = Policy.load(run.folder.policy_file).info.feature_names
    assert len(names) >= 42 + 8
    assert run.summary["throughput"]["observation_size"] == len(names) + 3
