"""However a trial ends, its score, best epoch, history and weights agree. No Ray carries the reports here."""

import json
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy

from algos.trainer import DivergedError
from ops.files import write_atomically
from ops.policy_file import METADATA_KEY, read_policy_info, weights_hash
from ops.trial_record import TrialRecord
from tests.training import small_job
from tune_configs.console.stopping import Stop
from tune_configs.search.recorder import Recorder
from tune_configs.search.trial import Trial


class Counting:
    """An Algorithm that saves as `ModelSelection` does. It validates even epochs, and scores their number."""

    train_seconds = 0.0

    def __init__(self, spec, folder):
        self.folder, self.iteration = folder, 0

    def train(self):
        self.iteration += 1
        self.save(f"epoch_{self.iteration}", self.iteration)
        kept = self.iteration // 2 * 2
        if kept == self.iteration:
            self.save("best", kept)
        best = {"score": kept, "epoch": kept} if kept else None
        figures = {"epoch": self.iteration, "scalars": {"kept": kept}, "best": best}
        return figures | {"throughput": {}, "seconds": {}}

    def save(self, name, epoch):
        weights = {"weight": np.array([epoch])}
        info = {"folds": [{"epoch": epoch}], "sha256": weights_hash(safetensors.numpy.save(weights))}
        content = safetensors.numpy.save(weights, {METADATA_KEY: json.dumps(info)})
        write_atomically(self.folder / f"dqn_{name}.safetensors", content)

    def save_to_path(self, path):
        write_atomically(path / "epoch", str(self.iteration).encode())

    def restore_from_path(self, path):
        self.iteration = int((path / "epoch").read_text())
        self.save("best", self.iteration // 2 * 2)

    def stop(self):
        self.save(f"final_epoch{self.iteration}", self.iteration)


class Search:
    def __init__(self, folder, is_shared):
        self.record = TrialRecord(folder, "000", {})
        spec = SimpleNamespace(id="000", job=small_job(), epochs=99, bundle={"CPU": 1})
        spec.folder = folder if is_shared else None
        self.handle = SimpleNamespace(config={"spec": spec}, temporary_state=mock.Mock())
        self.recorder = Recorder({"000": self.record}, lambda _: {}, mock.Mock(), mock.Mock(), Stop())

    def start(self):
        """In a new process, as after the last one's death."""
        self.trial = Trial.__new__(Trial)
        self.trial.setup(self.handle.config)
        self.handle.temporary_state.ray_actor.go_on_from.remote = self.trial.go_on_from
        self.recorder.on_trial_start(trial=self.handle)

    def step(self, times=1):
        for _ in range(times):
            self.recorder.on_trial_result(trial=self.handle, result=self.trial.step())

    def stall(self):
        self.recorder.end(self.record, "stopped", "no epoch has ended")
        self.recorder.on_trial_error(trial=self.handle)

    def assert_agrees(self, epoch, best):
        record = TrialRecord.load(self.record.folder)
        assert (record.epoch, record.score, record.best_epoch) == (epoch, best, best)
        assert (len(record.history()), record.history()[-1]["kept"]) == (epoch, best or 0)
        saved = {
            f.stem: read_policy_info(f)["folds"][0]["epoch"] for f in record.folder.glob("*.safetensors")
        }
        assert saved.pop("dqn_best", None) == best
        assert saved.pop(f"dqn_final_epoch{epoch}", epoch) == epoch
        assert saved == {f"dqn_epoch_{each}": each for each in range(1, epoch + 1)}
        assert not list(record.folder.glob(".*"))


@pytest.fixture(params=[True, False], ids=["a shared folder", "a node of its own"])
def trial(request, tmp_path, monkeypatch):
    monkeypatch.setattr("tune_configs.search.algorithms.build", Counting)
    monkeypatch.setattr("torch.set_num_threads", mock.Mock())
    monkeypatch.setattr("tune_configs.search.trial.gc", mock.Mock())
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return Search(tmp_path / "000", request.param)


def restarted_after_epoch_6(search, checkpoint=True):
    search.start()
    search.step(2)
    if checkpoint:
        search.trial._checkpoint()
    search.step(4)
    search.start()


def test_a_stall_just_after_going_back_to_a_checkpoint(trial):
    restarted_after_epoch_6(trial)
    trial.trial._start_algorithm()
    trial.stall()
    trial.assert_agrees(6, 6)


@pytest.mark.parametrize(("checkpoint", "epoch", "best"), [(True, 3, 2), (False, 1, None)])
def test_a_stall_an_epoch_after_going_back(trial, checkpoint, epoch, best):
    restarted_after_epoch_6(trial, checkpoint)
    trial.step()
    trial.stall()
    trial.assert_agrees(epoch, best)


@pytest.mark.parametrize("arrives_late", [False, True])
def test_a_stall_between_saving_an_epoch_and_reporting_it(trial, arrives_late):
    trial.start()
    trial.step(3)
    result = trial.trial.step()
    trial.stall()
    if arrives_late:
        trial.recorder.on_trial_result(trial=trial.handle, result=result)
    trial.assert_agrees(3, 2)


@pytest.mark.parametrize("error", [DivergedError("diverged"), MemoryError()])
def test_an_error_just_after_going_back(trial, error, monkeypatch):
    restarted_after_epoch_6(trial)
    monkeypatch.setattr(Counting, "train", mock.Mock(side_effect=error))
    trial.step()
    assert trial.record.ended
    trial.assert_agrees(6, 6)


def test_a_score_whose_weights_were_lost_in_a_crash_cannot_win(trial):
    restarted_after_epoch_6(trial)
    Counting(None, trial.record.folder).save("best", 2)
    trial.stall()
    assert TrialRecord.load(trial.record.folder).score is None
