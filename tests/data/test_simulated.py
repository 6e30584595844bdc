import databento
import numpy as np
import pytest

from data.errors import DataError
from data.simulated.files import write_dbn
from data.simulated.market import Simulation, simulated_bars, simulated_market
from tests.data.samples import assert_same_bars, dbn_file, python, wandering_bars


def test_the_file_passes_through_the_reader_to_the_same_market(load, tmp_path):
    simulation = Simulation(sessions=8)
    write_dbn(simulation, tmp_path / "a.dbn.zst")
    read, direct = load(tmp_path / "a.dbn.zst"), simulated_market(simulation)
    assert_same_bars(read, direct)
    np.testing.assert_array_equal(read.features, direct.features)
    assert read.simulated
    assert read.description["rolls"] == direct.description["rolls"] != []


@pytest.mark.filterwarnings("ignore")  # pandas' notices to databento
def test_databentos_reader_takes_the_file(tmp_path):
    write_dbn(Simulation(sessions=4), tmp_path / "a.dbn.zst")
    rows = databento.DBNStore.from_file(tmp_path / "a.dbn.zst").to_df()
    assert set(rows.symbol) == {"ESH4", "ESM4", "ESH4-ESM4"}
    assert rows.open.iloc[0] == 10_000


@pytest.mark.parametrize(("edge", "slope"), [("trend", 0.6), ("reversion", -0.9), ("none", 0)])
def test_the_planted_edge_is_the_slope_of_the_next_move_on_the_signal(edge, slope):
    moves = simulated_bars(Simulation(sessions=60, edge=edge)).moves() / 1e9
    signal = np.convolve(moves, 0.2 * 0.8 ** np.arange(100))[: len(moves)]
    assert np.polyfit(signal[:-1], moves[1:], 1)[0] == pytest.approx(slope, abs=0.04)


def test_a_seed_repeats_and_another_differs():
    first, again, other = (simulated_bars(Simulation(sessions=1, seed=seed)) for seed in (1, 1, 2))
    assert first.fingerprint() == again.fingerprint() != other.fingerprint()


def test_a_simulated_market_needs_numpy_alone():
    script = (
        "import sys; from data.simulated.market import Simulation, simulated_market;"
        "print(simulated_market(Simulation(1)).features.shape,"
        "{'databento_dbn', 'zstandard', 'duckdb', 'pyarrow', 'numba', 'pandas'} & set(sys.modules))"
    )
    assert python("-c", script).stdout == "(1380, 42) set()\n"


def test_simulated_and_real_bars_do_not_mix(refusal, tmp_path):
    write_dbn(Simulation(sessions=1), tmp_path / "simulated.dbn.zst")
    dbn_file(tmp_path / "real.dbn", wandering_bars(5))
    assert "mix real and simulated" in refusal(tmp_path, symbol="ES")


@pytest.mark.parametrize("options", [{"sessions": 0}, {"edge": "luck"}, {"strength": 2}, {"seed": -1}])
def test_a_simulation_that_cannot_be_made_is_refused(options):
    with pytest.raises(DataError, match=next(iter(options))):
        Simulation(**options)
