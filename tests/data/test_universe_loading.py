"""Several markets from the same files."""

import json
import resource
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from data.errors import DataError
from data.instruments.contracts import CONTRACTS
from data.load import load_markets
from data.readers import dbn, table
from data.report import grouped
from data.source import Source
from data.store import cache
from tests.data.samples import assert_same_bars, python, saved, times, warnings_of
from tests.data.tables import HEADER, daily_file, daily_rows, dbn_bars


@pytest.fixture
def load_all(cache_dir):
    def load_all(*paths, symbol="all", **options):
        return load_markets(Source(paths, symbol, cache_dir=cache_dir, **options))

    return load_all


@pytest.fixture
def folder(tmp_path):
    """The markets start on different dates."""
    for seed, (root, start) in enumerate(
        {"ES": "2020-01-06", "NQ": "2020-03-02", "GC": "2019-06-03"}.items()
    ):
        daily_file(tmp_path / "bars" / f"{root}.csv", start=start, seed=seed)
    return tmp_path / "bars"


@pytest.fixture
def reads(monkeypatch):
    """How often each file's rows were decoded."""
    counts, read_table, chunks = Counter(), table.read_table, dbn.DbnFile.chunks
    monkeypatch.setattr(
        table, "read_table", lambda path, *rest: counts.update([path.name]) or read_table(path, *rest)
    )
    monkeypatch.setattr(dbn.DbnFile, "chunks", lambda file: counts.update([file.path.name]) or chunks(file))
    return counts


def states(universe):
    return {market.symbol: market.description["cache"] for market in universe.markets}


def test_each_market_keeps_its_own_terms_dates_and_calendar(load_all, folder):
    universe = load_all(folder)
    found = {m.symbol: (m.contract.point_value_usd, times(m)[0][:10], len(m)) for m in universe.markets}
    assert found == {
        "ES": (50, "2020-01-06", 300),
        "GC": (100, "2019-06-03", 300),
        "NQ": (20, "2020-03-02", 300),
    }
    assert len({market.calendar.name for market in universe.markets}) == 2
    assert (universe.description["bars"], universe.description["left_out"]) == (900, {})


@pytest.mark.parametrize("symbol", [("NQ", "es"), "ES,NQ", "es nq", ("ES.FUT", "NQ")])
def test_named_markets_are_the_same_in_any_order_or_spelling(load_all, folder, symbol):
    if "ES.FUT" in symbol:
        daily_file(folder / "ES.csv", symbol="ESH2")
    assert load_all(folder, symbol=symbol).description["symbols"] == ["ES", "NQ"]


@pytest.mark.parametrize("layout", ["one table", "a table for each half", "one DBN file"])
def test_a_market_from_shared_files_is_the_one_that_loads_alone(load_all, load, tmp_path, reads, layout):
    symbols = ("ESH5", "ESM5", "NQH5", "ESH5-ESM5", "GCJ5")
    if layout == "one DBN file":
        prices = np.random.default_rng(0).integers(4000, 4010, (1500, len(symbols)))
        bars = [
            (np.datetime64("2025-01-07T00:00") + 2 * row, symbol, price, 10 + n)
            for row, each in enumerate(prices.tolist())
            for n, (symbol, price) in enumerate(zip(symbols, each, strict=True))
        ]
        dbn_bars(tmp_path / "all.dbn", bars)
    else:
        rows = sorted(
            row
            for n, each in enumerate(symbols)
            for row in daily_rows(start="2023-01-02", seed=n, symbol=each)
        )
        for number, part in enumerate([rows] if layout == "one table" else [rows[:700], rows[700:]]):
            saved(tmp_path / f"part{number}.csv", "\n".join([f"{HEADER},symbol", *part]))
    universe = load_all(tmp_path)
    assert set(reads.values()) == {1}
    assert universe.description["symbols"] == ["ES", "GC", "NQ"]
    for market in universe.markets:
        alone = load_markets(Source(tmp_path, market.symbol, cache_dir=tmp_path / ".other")).markets[0]
        assert_same_bars(market, alone)
        np.testing.assert_array_equal(market.features, alone.features)
        assert market.description == alone.description | {"unread_files": []}
        assert load(tmp_path, symbol=market.symbol).description["cache"] == "hit"


def test_only_a_market_whose_files_or_terms_changed_is_built_again(load_all, folder, reads, tmp_path):
    first = load_all(folder)
    reads.clear()
    again = load_all(folder)
    assert (again.description["cache"], reads) == ("hit", {})
    assert again.description["fingerprint"] == first.description["fingerprint"]
    assert states(load_all(folder, symbol="ES,GC")) == {"ES": "hit", "GC": "hit"}

    daily_file(folder / "NQ.csv", seed=9)
    changed = load_all(folder)
    assert (states(changed), reads) == ({"ES": "hit", "GC": "hit", "NQ": "built"}, {"NQ.csv": 1})
    assert changed.description["fingerprint"] != first.description["fingerprint"]
    terms = saved(tmp_path / "terms.csv", "symbol,tick_size,point_value\nGC,0.1,10\n")
    assert states(load_all(folder, contracts=terms)) == {"ES": "hit", "GC": "built", "NQ": "hit"}


FAULTS = {
    "too little data": lambda path: daily_file(path, count=40),
    "is empty": lambda path: saved(path, ""),
    "holds no bars": lambda path: saved(path, HEADER),
    "is not a number": lambda path: saved(path, f"{HEADER}\n2020-01-06,1,1,1,x,1\n"),
    "conflicting duplicates": lambda path: saved(
        path, "\n".join([HEADER, *daily_rows(), *daily_rows(seed=1)])
    ),
    "of another length: 1h": lambda path: saved(
        path, "\n".join([HEADER, *(f"{1_736_208_000 + 3600 * hour},1,1,1,1,1" for hour in range(900))])
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_market_is_left_out_of_all_and_is_an_error_by_name(load_all, folder, reads, cause):
    FAULTS[cause](folder / "CL.csv")
    for _ in ("built", "remembered"):
        reads.clear()
        universe = load_all(folder)
        assert universe.description["symbols"] == ["ES", "GC", "NQ"]
        assert cause in universe.description["left_out"]["CL"]
        assert universe.description["warnings"][0].startswith("Left out CL: ")
    assert not reads
    with pytest.raises(DataError, match=f"^CL: .*{cause}"):
        load_all(folder, symbol="ES,NQ,CL")
    assert load_all(folder, symbol="ES,NQ").description["left_out"] == {}
    daily_file(folder / "CL.csv")
    assert "CL" in load_all(folder).description["symbols"]


def test_a_market_without_terms_and_a_file_without_a_product_are_named(load_all, folder):
    daily_file(folder / "coffee.csv", symbol="KC")
    daily_file(folder / "prices.csv")
    left_out = load_all(folder).description["left_out"]
    assert list(left_out) == ["KC", "prices.csv"]
    assert all("--contracts" in why for why in left_out.values())


def test_an_unreadable_file_that_may_hold_any_market_stops_the_load(load_all, tmp_path):
    saved(
        tmp_path / "2020.csv",
        "\n".join([f"{HEADER},symbol", *daily_rows(symbol="ES"), *daily_rows(symbol="NQ")]),
    )
    saved(tmp_path / "2021.csv", b"\x1f\x8b\x08")
    with pytest.raises(DataError, match=r"2021\.csv is cut short"):
        load_all(tmp_path)


def test_when_no_market_is_left_the_cause_is_given_once(load_all, tmp_path):
    for root in ("ES", "NQ", "CL", "GC", "YM"):
        saved(tmp_path / f"{root}.csv", f"{HEADER}\n2025-01-06 09:30,1,1,1,1,1\n")
    with pytest.raises(DataError, match="No market is left") as caught:
        load_all(tmp_path)
    assert str(caught.value).count("Name it with --timezone") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"symbol": "ES,CL"}, "The files hold no CL, only ES, GC, NQ"),
        ({"symbol": "ES,all"}, "Give either it or their names"),
        ({"symbol": "ES,ESH5"}, "has ES twice"),
        ({"tick_size": 1}, "--tick-size is for one market. Give each market's in --contracts"),
        ({"rolls": ("2020-06-15",)}, "--rolls ES=2020-06-15"),
        ({"rolls": ("CL=2020-06-15",)}, "names none of the markets"),
        ({"rolls": ("ES=2010-06-15",)}, "ES: --rolls 2010-06-15 is not inside the data"),
        ({"trade_as": "MCL"}, "--trade-as MCL is not a size of any of the markets"),
        ({"calendar": "Mars"}, "'Mars' is no calendar"),
    ],
)
def test_flags_that_cannot_apply_are_refused(load_all, folder, options, message):
    with pytest.raises(DataError, match=message):
        load_all(folder, **options)


def test_one_market_is_not_taken_from_several(refusal, folder):
    assert "load_markets" in refusal(folder, symbol="all")
    assert "Choose one with --symbol, or several, or all" in refusal(folder)


def test_the_rolls_that_a_warning_prints_can_be_given_back(load_all, load, folder):
    daily_file(folder / "ES.csv", jump=("2020-09-14", 900))
    daily_file(folder / "NQ.csv", jump=("2020-12-14", 900))
    advice = [line.partition("add --rolls ")[2] for line in load_all(folder).description["warnings"]]
    rolls = tuple(" ".join(advice).split())
    assert rolls == ("ES=2020-09-14T00:00:00Z", "NQ=2020-12-14T00:00:00Z")
    marked = {
        m.symbol: [roll["time"][:10] for roll in m.description["rolls"]]
        for m in load_all(folder, rolls=rolls).markets
    }
    assert marked == {"ES": ["2020-09-14"], "GC": [], "NQ": ["2020-12-14"]}
    assert load(folder, symbol="ES", rolls=rolls[:1]).rolled.sum() == 1


def test_warnings_are_grouped_by_kind():
    symbols = "ABCDE"
    own = {
        each: ["No margin is required.", f"{ord(each)} of 99 closes are off the tick."] for each in symbols
    }
    own["A"].append("There are no bars from 2001 to 2002.")
    own["B"].append("There are no bars from 2003 to 2004.")
    assert grouped(own, most=3) == [
        "Every market: No margin is required.",
        "A: 65 of 99 closes are off the tick. Likewise B, C, D and 1 more.",
        "A: There are no bars from 2001 to 2002.",
        "B: There are no bars from 2003 to 2004.",
    ]


def test_two_sizes_of_one_product_are_pointed_out(load_all, folder):
    shutil.copy(folder / "ES.csv", folder / "MES.csv")
    assert "ES and MES are sizes of one product" in warnings_of(load_all(folder))


def test_many_markets_need_few_open_files_and_few_lines(load_all, tmp_path, reads):
    roots = [f"A{number:03}" for number in range(50)]
    for seed, root in enumerate(roots):
        daily_file(tmp_path / f"{root}.csv", count=250, seed=seed)
    terms = saved(
        tmp_path / "terms.csv", "\n".join(["symbol,tick_size,point_value", *(f"{r},0.3,1" for r in roots)])
    )
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len([*Path("/dev/fd").iterdir()]) + 30, limits[1]))
    try:
        universe = load_all(tmp_path, contracts=terms)
        cache.store_universe(universe, tmp_path / ".staged")
        assert len(cache.fetch(tmp_path / ".staged").markets) == 50
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (len(reads), set(reads.values())) == (50, {1})
    assert len(universe.description["warnings"]) == 3  # fees, ticks and rolls


def test_a_stored_universe_serves_as_data_where_the_files_are_not(load_all, folder, tmp_path):
    universe, staged = load_all(folder, trade_as="MNQ"), tmp_path / "staged"
    cache.store_universe(universe, staged)
    shutil.rmtree(folder)
    for symbol in (None, "all", "NQ,GC,ES"):
        found = load_all(staged, symbol=symbol)
        assert found.description == universe.description | {"cache": "hit"}
    for market, expected in zip(found.markets, universe.markets, strict=True):
        assert_same_bars(market, expected)
        assert (market.contract, market.calendar) == (expected.contract, expected.calendar)
    np.testing.assert_array_equal(found.features, universe.features)
    with pytest.raises(DataError, match="a built market of ES, GC, NQ"):
        load_all(staged, symbol="ES")
    shutil.rmtree(staged / "1")
    with pytest.raises(DataError, match="cannot be used"):
        load_all(staged)
    record = json.loads((staged / cache.UNIVERSE_RECORD).read_text())
    saved(staged / cache.UNIVERSE_RECORD, json.dumps(record | {"format": 2}))
    with pytest.raises(DataError, match="it has format 2"):
        load_all(staged)


def test_trade_as_keeps_the_bars_and_takes_the_other_sizes_terms(load_all, load, refusal, folder):
    full, micro = load(folder, symbol="NQ"), load(folder, symbol="NQ", trade_as="mnq")
    assert (micro.symbol, micro.contract, micro.calendar) == ("NQ", CONTRACTS["MNQ"], full.calendar)
    np.testing.assert_array_equal(micro.features, full.features)
    assert micro.description["fingerprint"] != full.description["fingerprint"]
    traded = [market.contract.root for market in load_all(folder, trade_as=("MNQ", "MGC")).markets]
    assert traded == ["ES", "MGC", "MNQ"]
    assert "not a known size of NQ. Give MNQ" in refusal(folder, symbol="NQ", trade_as="MES")
    assert "give --symbol NQ --trade-as MNQ" in refusal(folder, symbol="MNQ")


def test_an_adjusted_series_may_leave_the_tick_and_pass_zero(load, refusal, tmp_path):
    path = daily_file(tmp_path / "ES.csv", count=150, start="2020-05-04", level=0.1)
    plain, adjusted = load(path), load(path, adjusted=True)
    assert warnings_of(plain).count("--adjusted") == 2
    assert (warnings_of(adjusted), adjusted.close.min() < 0 < adjusted.close.max()) == ("", True)
    assert adjusted.description["fingerprint"] == plain.description["fingerprint"]
    assert "Leave out either it or --rolls" in refusal(path, adjusted=True, rolls=("2020-06-15",))


def test_a_market_that_seldom_trades_keeps_the_days_on_which_it_did(load, tmp_path):
    rows = [f"{row[:10]},9,9,9,9,0" if number % 3 else row for number, row in enumerate(daily_rows(level=9))]
    market = load(saved(tmp_path / "ES.csv", "\n".join(rows)))
    assert (len(market), market.description["dropped"]) == (100, {"stale": 200})


@pytest.mark.parametrize(
    ("name", "root"),
    [
        *(("NG.csv", "NG"), ("zc_daily.csv", "ZC"), ("daily_6J.csv", "6J"), ("si.csv", "SI")),
        *(("SI_1d.csv", "SI"), ("COMEX_SI1!, 1D.csv", "SI"), ("ES_ETH.csv", "ES"), ("NG_ETH.csv", "NG")),
        *(("le_fichier.csv", None), ("sim1.csv", None), ("bars_ETH.csv", None), ("old_ng.csv", None)),
    ],
)
def test_a_word_in_a_name_is_not_taken_for_a_product(load, refusal, tmp_path, name, root):
    path = daily_file(tmp_path / name, count=5)
    assert load(path).symbol == root if root else "do not say which product" in refusal(path)
    if root is None:
        assert load(path, symbol="ES").symbol == "ES"


def test_precompute_lists_the_markets(folder, cache_dir):
    daily_file(folder / "CL.csv", count=9)
    command = "-m", "data.precompute", "--data", folder, "--symbol", "all", "--cache-dir", cache_dir
    text = python(*command, "--trade-as", "MNQ", "--adjusted").stdout
    assert text.splitlines()[3].split()[:8] == ["NQ", "as", "MNQ", "Equity", "0.25", "2", "0.57", "300"]
    assert "Warning   Left out CL: It has too little data: 9 bars" in text
    about = json.loads(python(*command, "--json").stdout)
    assert (about["symbols"], list(about["left_out"])) == (["ES", "GC", "NQ"], ["CL"])
    assert about["markets"]["GC"]["contract"]["point_value_usd"] == 100


def test_88_real_markets_load_with_a_few_warnings(load_all, shared):
    universe = load_all(shared / "daily_futures", contracts=shared / "daily_futures_contracts.csv")
    stale = sum(market.description["dropped"].get("stale", 0) for market in universe.markets)
    assert (len(universe.markets), universe.description["bars"] + stale) == (88, 346_137)
    assert sum(market.close.min() < 0 for market in universe.markets) == 11  # one more in stale bars
    assert np.isfinite(universe.features).all()
    assert len(universe.description["warnings"]) < 10


def test_real_minute_bars_of_two_markets_load_together(load_all, shared):
    universe = load_all(shared / "bars" / "topstepx", symbol="ES,NQ", timezone="UTC")
    assert [len(market) for market in universe.markets] == [77_024, 71_969]
