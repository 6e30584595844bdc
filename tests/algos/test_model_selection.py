from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from algos.model_selection import ModelSelection
from algos.policy import Policy
from algos.validation import Validation
from data.universe import as_universe
from ops.errors import RunError
from tests.training import TWO_FOLDS, loop_for, market, small_job, trained

POOR, FAIR, GOOD = [-5.0, -4.0], [1.0, 3.0], [4.0, 5.0]


def keep(job, folder, profits):
    """Epoch N's weights are all N."""
    network = loop_for(job).network
    selection = ModelSelection(as_universe(market()), job, network, folder)
    for epoch, profit in enumerate(profits, 1):
        torch.nn.init.constant_(network.advantage.bias, epoch)
        selection.end_epoch(epoch, profit and Validation(profit, profit, None, None, None, None))
    selection.finish()
    return selection


def epochs_in(path):
    return Policy.load(path).weights["advantage.bias"][:, 0, 0].tolist()


@pytest.fixture(scope="module")
def policy():
    loop = trained(small_job(TWO_FOLDS, network={"ensemble": 2}))
    return Policy.of(loop.network, as_universe(market()), loop.job, 1)


def test_every_tenth_the_final_and_the_best_weights_are_saved(tmp_path):
    keep(small_job(), tmp_path, [None, [FAIR], [GOOD], [POOR], *[None] * 17])
    assert {path.stem: epochs_in(path) for path in tmp_path.iterdir()} == {
        "dqn_best": [3],
        "dqn_epoch_10": [10],
        "dqn_epoch_20": [20],
        "dqn_final_epoch21": [21],
    }


@pytest.mark.parametrize(("per_fold", "epochs"), [(False, [2, 2]), (True, [1, 2])])
def test_in_the_holdout_a_fold_is_chosen_on_its_own_validation_alone(per_fold, epochs, tmp_path):
    job = replace(small_job(TWO_FOLDS), best_epoch_per_fold=per_fold)
    assert keep(job, tmp_path, [[GOOD, POOR], [FAIR, GOOD]]).best.epochs == epochs
    assert epochs_in(tmp_path / "dqn_best.safetensors") == epochs


def test_an_ensemble_is_saved_and_loaded_as_one(policy, tmp_path):
    policy.fold(1).save(tmp_path / "policy.safetensors")
    loaded = Policy.load(tmp_path / "policy.safetensors")
    observation = torch.rand(4, 5, 46, generator=torch.Generator().manual_seed(0))
    assert_close(loaded.network()(observation[2:]), policy.network()(observation)[2:])
    assert loaded.info == policy.fold(1).info


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:-1] + bytes([b[-1] ^ 1]), lambda b: b"", lambda b: b"a,b\n1,2"]
)
def test_a_damaged_policy_is_refused_by_name(policy, damage, tmp_path):
    path = tmp_path / "policy.safetensors"
    policy.save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RunError, match=r"policy\.safetensors is not a whole"):
        Policy.load(path)


def test_a_policy_from_a_later_release_is_refused(policy, tmp_path):
    replace(policy, info=policy.info.model_copy(update={"format": 99})).save(tmp_path / "later.safetensors")
    with pytest.raises(RunError, match="99"):
        Policy.load(tmp_path / "later.safetensors")


def test_a_policy_of_other_formulas_for_the_features_is_refused(policy):
    with pytest.raises(RunError, match="version 99 of the features"):
        replace(policy, info=policy.info.model_copy(update={"features_version": 99})).check(market())


def test_other_features_or_bars_are_refused_by_name(policy):
    names = market().feature_names
    for change, message in [
        ({"feature_names": (names[1], names[0], *names[2:])}, "return_1, return_2 in another order"),
        ({"feature_names": ("mine", *names[1:])}, "lacks the features return_1"),
        ({"bar_ns": 300 * 10**9}, "bars of 60 s and the data has bars of 300 s"),
    ]:
        with pytest.raises(RunError, match=message):
            policy.check(replace(market(), **change))
