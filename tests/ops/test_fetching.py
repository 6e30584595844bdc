import json
from pathlib import Path

import pytest

from ops.bucket import Bucket
from ops.checkpoints import read_checkpoint
from ops.mirror import Mirror
from tests.ops.runs import add_trial, end, policy_bytes, start_run


@pytest.fixture(params=["local", "s3"])
def run(request, tmp_path):
    """The folder, and a function that gives the address of the run as the folder now stands."""
    if request.param == "local":
        folder = start_run(tmp_path / "run")
        address = folder.path.as_posix
    else:
        mirror = Mirror(Bucket(request.getfixturevalue("s3").uri), tmp_path)
        folder = start_run(mirror.folder.path)

        def address():
            mirror.copy()
            return mirror.bucket.uri

    end(add_trial(folder, "000", 2, score=3.0))
    (folder.trial_folder("000") / "dqn_final_epoch2.safetensors").write_bytes(policy_bytes(0))
    end(add_trial(folder, "001", 2, score=-1.0))
    add_trial(folder, "holdout", 3, score=9.0)
    return folder, address


def test_the_list_has_every_policy_and_resumable_checkpoint(run, ops):
    listed = json.loads(ops("checkpoints", run[1](), "--json").out)["checkpoints"]
    assert [(each["trial"], each["kind"], each["epoch"], each["score"]) for each in listed] == [
        ("000", "best", 2, 3.0),
        ("000", "final", 2, None),
        ("001", "best", 2, -1.0),
        ("holdout", "resumable", 2, None),
        ("holdout", "best", 3, 9.0),
        ("holdout", "resumable", 3, None),
    ]
    assert {each["bytes"] for each in listed} == {len(policy_bytes(0))}


def test_the_best_is_the_searchs_and_the_latest_is_the_last_trainings(run, ops, tmp_path):
    def fetched(*flags):
        return Path(ops("checkpoints", run[1](), "--to", tmp_path / "here", *flags).out.strip())

    assert fetched("--best").read_bytes() == policy_bytes(3.0)
    assert fetched("--best", "--trial", 1).read_bytes() == policy_bytes(-1.0)
    assert fetched("--best", "--trial", "holdout").read_bytes() == policy_bytes(9.0)
    assert read_checkpoint(fetched("--latest")) == {"epoch": 3}


def test_once_there_is_a_winner_it_is_the_best_whatever_its_score(run, ops, tmp_path):
    run[0].write_summary({"status": "complete", "best_trial": "001"})
    fetched = ops("checkpoints", run[1](), "--to", tmp_path / "here", "--best").out.strip()
    assert Path(fetched).read_bytes() == policy_bytes(-1.0)


@pytest.mark.parametrize(
    ("flag", "file"),
    [
        ("--best", "trials/000/dqn_best.safetensors"),
        ("--latest", "holdout/checkpoints/epoch_0000003/state.safetensors"),
    ],
)
def test_one_changed_bit_is_noticed_and_nothing_is_kept(run, ops, tmp_path, flag, file):
    content = bytearray((run[0].path / file).read_bytes())
    content[-1] ^= 1
    (run[0].path / file).write_bytes(content)
    status, _, err = ops("checkpoints", run[1](), flag, "--to", tmp_path / "here")
    assert status == 1
    assert "damaged" in err
    assert list((tmp_path / "here").iterdir()) == []


def test_a_file_of_the_users_is_not_replaced(run, ops, tmp_path):
    mine = tmp_path / "000_dqn_best.safetensors"
    mine.write_text("mine")
    assert "exists" in ops("checkpoints", run[1](), "--best", "--to", tmp_path).err
    assert mine.read_text() == "mine"


def test_an_unknown_trial_and_a_run_without_weights_are_refused(ops, tmp_path):
    run = start_run(tmp_path)
    assert "has no trial 7" in ops("checkpoints", run.path, "--trial", 7).err
    assert "no best checkpoint yet" in ops("checkpoints", run.path, "--best").err
    assert "no checkpoint yet" in ops("checkpoints", run.path, "--latest").err


def test_asking_for_both_the_best_and_the_latest_is_refused(ops, tmp_path, capfd):
    with pytest.raises(SystemExit):
        ops("checkpoints", tmp_path, "--best", "--latest")
    assert "not allowed with" in capfd.readouterr().err


def test_the_holdouts_best_is_its_latest_window_until_there_is_a_file_of_all(ops, tmp_path):
    folder = start_run(tmp_path / "apart")
    for number in (1, 2):
        add_trial(folder, f"holdout_{number}", score=-number)
    fetched = ops("checkpoints", folder.path, "--trial", "holdout", "--best", "--to", tmp_path / "early")
    assert Path(fetched.out.strip()).name == "holdout_2_dqn_best.safetensors"
    (folder.path / "holdout" / "dqn_best.safetensors").write_bytes(policy_bytes(7))
    for trial, value in (("holdout", 7), ("holdout_1", -1)):
        fetched = ops("checkpoints", folder.path, "--trial", trial, "--best", "--to", tmp_path / "here")
        assert Path(fetched.out.strip()).read_bytes() == policy_bytes(value)
