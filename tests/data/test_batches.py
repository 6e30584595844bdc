"""Databento's own CSV has a quick reader, which must give what the general one does."""

import threading

import databento
import pytest

from data.errors import DataError
from data.readers import table
from data.threads import in_threads
from tests.data.samples import assert_same_bars, bar, dbn_file, points, saved, wandering_bars

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def dbn(tmp_path):
    return dbn_file(tmp_path / "a.dbn", [*wandering_bars(50), bar(3, -7.25, symbol="ESH5-ESM5")])


@pytest.mark.parametrize("pretty_px", [True, False])
@pytest.mark.parametrize("pretty_ts", [True, False])
def test_it_is_read_without_sniffing_and_equals_its_dbn(load, dbn, monkeypatch, pretty_px, pretty_ts):
    path = dbn.with_suffix(".csv")
    databento.DBNStore.from_file(dbn).to_csv(path, pretty_px=pretty_px, pretty_ts=pretty_ts)
    monkeypatch.setattr(table, "cells_as_text", None)
    market = load(path, symbol="ES")
    assert_same_bars(market, load(dbn, symbol="ES"))
    assert market.description["dropped"] == {"spread": 1}


HEADER = "ts_event,rtype,publisher_id,instrument_id,{},volume,symbol\n"
ROW = "2025-03-12T14:3{}:00.000000000Z,33,1,1,{},5,ESH5\n"
FIRST = HEADER.format("open,high,low,close") + ROW.format(0, "10.0,13.0,9.0,12.0")


@pytest.mark.parametrize(
    ("more", "closes"),
    [
        (HEADER.format("close,high,low,open") + ROW.format(1, "11.0,13.0,9.0,12.0"), [12, 11]),
        (ROW.format(1, ",,,"), [12]),
        (ROW.format(1, "nan,nan,nan,nan"), [12]),
        ("Total,,,,,,,,5,\n", [12]),
    ],
)
def test_one_that_was_edited_goes_to_the_general_reader(load, tmp_path, more, closes):
    assert points(load(saved(tmp_path / "a.csv", FIRST + more)).close) == closes


@pytest.mark.parametrize("stray", [[3], [3, 6], [9]])
def test_a_stray_quote_is_refused_with_its_line(load, tmp_path, stray):
    rows = [ROW.format(minute, "10.0,13.0,9.0,12.0") for minute in range(1, 10)]
    for minute in stray:
        rows[minute - 1] = rows[minute - 1].replace("ESH5", '"ESH5')
    with pytest.raises(DataError, match=f"line {stray[0] + 2} has a quote"):
        load(saved(tmp_path / "a.csv", FIRST + "".join(rows)))


def test_fixed_point_prices_that_were_saved_as_floats_are_billionths(load, tmp_path):
    rows = (ROW.format(minute, "6700500.0,6701000.0,6700000.0,6700500.0") for minute in range(2))
    text = HEADER.format("open,high,low,close") + "".join(rows).replace("ESH5", "6JH5")
    assert load(saved(tmp_path / "a.csv", text), symbol="6J").close.tolist() == [6_700_500] * 2


def test_a_large_file_among_many_is_read_where_ctrl_c_reaches_it(tmp_path):
    paths = [tmp_path / f"{number}.csv" for number in range(30)]
    for number, path in enumerate(paths):
        path.write_bytes(bytes(2 << 20 if number in (0, 17) else 10))
    done = list(in_threads(lambda path: (path, threading.current_thread()), paths, lambda path: path))
    assert [path for path, _ in done] == paths
    assert [path for path, thread in done if thread is threading.current_thread()] == [paths[0], paths[17]]
