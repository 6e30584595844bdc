import shutil
from dataclasses import replace

import pytest

from algos.policy import Policy
from evaluation.replay import replay
from evaluation.runs import Run
from evaluation.tries import tries_beside
from ops.run_folder import RunFolder


@pytest.fixture
def beside(run_copy):
    def make(name, made_usd=None, plan_changes=(), **settings):
        unread = shutil.ignore_patterns("market", "*.safetensors", "*.csv", "*.bin")
        folder = RunFolder(shutil.copytree(run_copy.path, run_copy.path.with_name(name), ignore=unread))
        plan, summary = folder.read_plan(), folder.read_summary()
        folder.write_plan(plan | dict(plan_changes) | {"settings": plan["settings"] | settings})
        summary["holdout"]["net_pnl_usd"] = made_usd or summary["holdout"]["net_pnl_usd"]
        folder.write_summary(summary)
        return folder

    return make


def tries(folder):
    dates = folder.read_plan()["holdout"]
    return tries_beside(folder, Run(folder.path).universe, (dates["start"], dates["end"])).total


def test_a_rerun_is_no_new_try_unless_it_came_to_another_result(run_copy, beside):
    beside("again")
    beside("elsewhere", **{"resources.cpus_per_trial": 7})
    beside("killed").summary_file.unlink()
    assert tries(run_copy) == 1
    beside("luckier", made_usd=1234.5)
    assert tries(run_copy) == 2


def test_another_seed_is_a_try_and_so_is_each_trial_that_was_validated_on_the_dates(run_copy, beside):
    beside("seed", seed=1)
    assert tries(run_copy) == 2
    folds = [{"validation": list(run_copy.read_plan()["holdout"].values())}]
    beside("search", plan_changes={"folds": folds, "holdout": None})
    assert tries(run_copy) == 2 + 4


def test_a_holdout_that_began_beside_its_trials_is_no_try_until_one_has_ended(run_copy, beside):
    (stopped := beside("stopped", seed=1)).summary_file.unlink()
    replace(stopped.trials()[0], folder=stopped.trial_folder("holdout"), id="holdout").save()
    assert tries(run_copy) == 2
    for trial in stopped.trials():
        replace(trial, status="interrupted").save()
    assert tries(run_copy) == 1


def test_a_verdict_is_a_try_after_its_trainings_were_deleted(run_copy, beside):
    shutil.rmtree(beside("tidied", seed=1).path / "holdout")
    assert tries(run_copy) == 2


def test_a_replay_allows_for_the_runs_beside_its_own_and_a_stored_verdict_stays(run_copy, beside):
    stored = run_copy.read_summary()["holdout"]
    for seed in range(1, 20):
        beside(f"seed-{seed}", seed=seed)
    run = Run(run_copy.path)
    summary = run.replay("policy.safetensors", *stored["windows"][-1]["test"]).summary
    assert (summary["tries"], len(summary["used_by"])) == (20, 19)
    assert summary["adjusted_profit_p_value"] == pytest.approx(min(20 * summary["profit_p_value"], 1))
    assert run.holdout.summary == stored and stored["tries"] == 1


def test_a_policy_takes_its_holdouts_tries_with_it(finished_run, run_market, saved):
    policy = Policy.load(finished_run.policy_file)
    expected = policy.info.expected.model_copy(update={"tries": 20})
    moved = Policy.load(saved(policy.expecting(expected)))
    assert replay(moved, run_market, policy.info.folds[0].validation[1]).tries.total == 20
