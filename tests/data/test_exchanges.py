"""ICE's and Eurex's symbols, and leaving a contract before its delivery."""

import numpy as np
import pytest

from data.instruments.symbols import parse_symbol
from data.readers.dbn import OFF_EXCHANGE_PUBLISHERS
from tests.data.samples import points, saved, warnings_of
from tests.data.tables import HEADER, dbn_bars

BRENT = {"tick_size": 0.01, "point_value": 1000}


def sessions(path, start, volumes):
    """A bar at 15:00 UTC on each weekday with volume. The first contract costs 100, the next 101."""
    bars = [
        (f"{np.busday_offset(start, day)}T15:00", symbol, 100 + number, volume)
        for number, (symbol, each) in enumerate(volumes.items())
        for day, volume in enumerate(each)
        if volume
    ]
    return dbn_bars(path, sorted(bars))


def rolls(market):
    return [(roll["time"][:10], roll["from"], roll["to"]) for roll in market.description["rolls"]]


@pytest.mark.parametrize(
    ("text", "root", "month", "year"),
    [
        ("BRN FMJ0024!", "BRN", 4, "24"),
        ("BRN FMF0027", "BRN", 1, "27"),
        ("DX  FMZ0020!", "DX", 12, "20"),
        ("Z   FMH0027!", "Z", 3, "27"),
        ("SO3 FMU0025!", "SO3", 9, "25"),
        ("FESX SI 20250620 CS", "FESX", 6, "2025"),
        ("FGBL SI 20261208 PS", "FGBL", 12, "2026"),
    ],
)
def test_an_outright_gives_its_product_and_month(text, root, month, year):
    symbol = parse_symbol(text)
    assert (symbol.kind, symbol.root, symbol.month + 1, symbol.year) == ("dated", root, month, year)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("WBS FMG0010-BRN FMG0010", "spread"),
        ("BRN FMJ0024_Z-BRN FMK0024_Z", "spread"),
        ("BRN  99   5617289", "spread"),
        ("TFM FQF0025.H0025", "spread"),
        ("FDAX.S.JUN25.SEP25.SPD", "spread"),
        ("BRN FMJ0024_Z", "trade at settlement"),
        ("BRN FMJ0024_OMCA0000080002022624", "option"),
        ("OGBL SI 20250523 PS AM P 125.00", "option"),
    ],
)
def test_other_instruments_belong_to_no_product(text, kind):
    assert (parse_symbol(text).kind, parse_symbol(text).root) == (kind, "")


@pytest.mark.parametrize(
    ("near", "far", "other", "names"),
    [
        ("BRN FMZ0024!", "BRN FMF0025!", "BRN FMZ0024_Z", ("BRNZ4", "BRNF5")),
        ("FESX SI 20241220 CS", "FESX SI 20250321 CS", "FESX.S.DEC24.MAR25.SPD", ("FESXZ4", "FESXH5")),
    ],
)
def test_the_front_month_follows_the_previous_days_volume(load, tmp_path, near, far, other, names):
    path = sessions(tmp_path / "a.dbn", "2024-10-21", {near: [9, 9, 3, 3], far: [5] * 4, other: [99] * 4})
    for symbol in (None, names[0][:-2]):
        market = load(path, symbol=symbol, **BRENT)
        assert (points(market.close), rolls(market)) == ([100, 100, 100, 101], [("2024-10-24", *names)])
    one = load(path, symbol=far, **BRENT)
    assert (one.symbol, points(one.close)) == (names[0][:-2], [101] * 4)


def test_block_trades_are_dropped(load, tmp_path):
    bars = [(f"2024-02-05T10:0{minute}", "BRN FMJ0024!", 80, 5, 57) for minute in range(3)]
    bars += [("2024-02-05T10:01", "BRN FMJ0024!", 70, 500, 84)]
    rows = [f"{t}:00Z,33,{by},1,{p},{p},{p},{p},{volume},{symbol}" for t, symbol, p, volume, by in bars]
    header = "ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume,symbol"
    for path in (dbn_bars(tmp_path / "a.dbn", bars), saved(tmp_path / "a.csv", "\n".join([header, *rows]))):
        market = load(path, **BRENT)
        assert (points(market.close), market.description["dropped"]) == ([80] * 3, {"off exchange": 1})


def test_the_off_exchange_publishers_are_databentos():
    from databento.common.publishers import Publisher

    assert all(Publisher.from_int(number).name.endswith("_XOFF") for number in OFF_EXCHANGE_PUBLISHERS)


# First notice for March notes was Friday 28 February 2025.
@pytest.mark.parametrize(("root", "expected"), [("ZN", [("2025-02-28", "ZNH5", "ZNM5")]), ("ES", [])])
def test_a_delivered_contract_is_left_before_first_notice_though_it_leads(load, tmp_path, root, expected):
    path = sessions(tmp_path / "a.dbn", "2025-02-24", {f"{root}H5": [9] * 7, f"{root}M5": [5] * 7})
    assert rolls(load(path)) == expected
    assert "first notice" not in warnings_of(load(path))


def test_the_next_contract_is_the_one_that_traded_most_before_that_day(load, tmp_path):
    volumes = {"GCJ5": [99] * 5, "GCK5": [1, 1, 1, 500, 1], "GCM5": [9] * 5}  # first notice: 31 March
    assert rolls(load(sessions(tmp_path / "a.dbn", "2025-03-26", volumes))) == [
        ("2025-03-31", "GCJ5", "GCM5")
    ]


def test_files_with_no_later_contract_are_held_with_a_warning(load, tmp_path):
    market = load(sessions(tmp_path / "a.dbn", "2025-02-24", {"ZNH5": [9] * 7}))
    assert len(market) == 7
    assert "held into first notice" in warnings_of(market)
    assert "ZNH5 from 2025-02-28" in warnings_of(market)
    by_expiry = saved(tmp_path / "b.csv", f"{HEADER},symbol\n2025-02-24,1,1,1,1,1,ZN.c.0")
    assert "Fetch ZN.FUT" in warnings_of(load(by_expiry))
