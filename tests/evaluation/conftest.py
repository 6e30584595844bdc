import shutil

import databento
import numpy as np
import pytest

from algos.job import Fold
from data.load import load_market
from data.simulated.files import write_book, write_dbn
from data.simulated.market import Simulation
from data.source import Source
from ops.run_folder import RunFolder
from tests.evaluation.made import make_run
from tests.training import sessions

FOLDS = (Fold(sessions(1, 3), sessions(3, 5)), Fold(sessions(2, 4), sessions(5, 7)))
HOLDOUT_FOLDS = (FOLDS[1], Fold(sessions(12, 14), sessions(15, 17)))
WINDOWS = (sessions(7, 17), sessions(17, 27))


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """27 sessions of the simulated market with its planted trend."""
    folder = tmp_path_factory.mktemp("data")
    write_dbn(Simulation(sessions=27), folder / "bars.dbn.zst")
    return Source((folder / "bars.dbn.zst",), cache_dir=folder / "cache")


@pytest.fixture(scope="session")
def run_market(source):
    return load_market(source, feature_set=1)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, source, run_market):
    """Shared, so leave it as it is. Four trials, then an ensemble of two through a holdout of 20 sessions."""
    path, rates = tmp_path_factory.mktemp("runs") / "first", (1e-3, 3e-3, 6e-3, 9e-3)
    learner = {"batch_size": 32, "target_tau": 0.1}  # many small updates, so that three epochs are plenty
    sections = {"network": {"ensemble": 2}, "learner": learner, "train": {"epochs": 3}}
    return make_run(path, run_market, source, FOLDS, HOLDOUT_FOLDS, WINDOWS, rates, **sections)


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return RunFolder(shutil.copytree(finished_run.path, tmp_path / "copy"))


@pytest.fixture
def saved(tmp_path):
    def save(policy):
        policy.save(tmp_path / "policy.safetensors")
        return tmp_path / "policy.safetensors"

    return save


@pytest.fixture(scope="session")
def with_book(tmp_path_factory):
    """A market with its book, and that book's records."""
    folder, simulation = tmp_path_factory.mktemp("book"), Simulation(sessions=5)
    write_dbn(simulation, folder / "bars.dbn.zst")
    files = write_book(simulation, folder, updates=4)
    on = load_market(
        Source(folder / "bars.dbn.zst", book=tuple(files), cache_dir=folder / "cache"), feature_set=1
    )
    return on, np.concatenate([databento.DBNStore.from_file(file).to_ndarray() for file in files])
