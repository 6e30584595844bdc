import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from data.bars import PRICE_SCALE
from data.errors import DataError
from data.load import load_markets
from data.precompute import as_text
from data.source import Source
from tests.data.system_folders import (
    HEADER,
    SPREAD,
    TERMS,
    multiple_prices,
    walk,
    write_folder,
    write_prices,
    write_rates,
    write_terms,
)

EVERY = sorted(TERMS)
FIRST_ROLL = 63  # the row of 2021-04-01


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "project" / "data" / "futures")


@pytest.fixture
def load_all(folder, cache_dir):
    def load_all(path=folder, symbol="all", **flags):
        return load_markets(Source((path,), symbol, cache_dir=cache_dir, **flags))

    return load_all


@pytest.fixture
def corn(folder, load):
    def corn(prices):
        return load(write_prices(folder, "CORN", prices))

    return corn


def moves_of(market):
    return market.bars.moves() / PRICE_SCALE


def doubts(market):
    """The warnings, without the one that every such market has."""
    return [text for text in market.description["warnings"] if "only closes" not in text]


def test_a_folder_gives_its_markets_their_moves_carry_and_terms(load_all):
    universe = load_all()
    markets = {market.symbol: market for market in universe.markets}
    assert list(markets) == EVERY
    for seed, name in enumerate(TERMS):
        assert moves_of(markets[name]).tolist() == walk(seed=seed).tolist()
        assert markets[name].carry.tolist() == [-4 * SPREAD] * 300
        assert markets[name].rolled.sum() == 4
        assert markets[name].assumed_roll is None
        assert doubts(markets[name]) == []
    terms = markets["BUND"].contract
    assert (terms.asset_class, terms.currency, terms.point_value_usd) == ("Bond", "EUR", 1250)
    assert (terms.fee_in_currency, terms.slippage_points, terms.tick_size) == (2, 0.25, 0.25)
    assert as_text(universe.description).splitlines()[2].split()[:5] == [
        "BUND",
        "Bond",
        "0.25",
        "1,250",
        "2.50",
    ]


@pytest.mark.parametrize("place", ["multiple_prices_csv", ".", "..", "../..", "../../.."])
def test_the_prices_are_found_from_their_own_folder_or_one_above(folder, load_all, place, monkeypatch):
    for other in ("adjusted_prices_csv", "roll_calendars_csv", "../test/multiple_prices_csv"):
        (folder / other).mkdir(parents=True)
        (folder / other / "CORN.csv").write_text("DATETIME,price\n2021-01-04 23:00:00,1\n")
    monkeypatch.chdir(folder / place)
    universe = load_all(Path())
    assert universe.description["symbols"] == EVERY
    assert len(universe.description["warnings"]) == 1


def test_a_folder_inside_the_prices_finds_them_through_its_parent(folder, load_all, monkeypatch):
    monkeypatch.chdir(folder / "csvconfig")
    assert load_all(Path("../multiple_prices_csv")).description["symbols"] == EVERY


def test_one_file_needs_no_symbol_and_finds_its_terms(folder, load):
    market = load(folder / "multiple_prices_csv" / "BUND.csv")
    assert (market.symbol, market.contract.point_value_usd) == ("BUND", 1250)


def test_a_file_that_was_moved_away_says_where_it_belongs(folder, tmp_path, refusal):
    moved = shutil.copy(folder / "multiple_prices_csv" / "CORN.csv", tmp_path)
    assert "multiple_prices_csv" in refusal(Path(moved), symbol="ZC", timezone="UTC")


def test_symbols_are_named_in_any_case(load_all, refusal, folder):
    assert load_all(symbol="crude_w,Brent-Last").description["symbols"] == ["BRENT-LAST", "CRUDE_W"]
    assert load_all(symbol="corn").symbol == "CORN"
    assert load_all(symbol="ALL").description["symbols"] == EVERY
    assert "CRUDE_W?" in refusal(folder, symbol="crude")
    assert "--symbol" in refusal(folder)


def test_each_weekday_closes_at_its_last_price(corn):
    daily = multiple_prices()
    hourly = daily.set_axis(daily.index - pd.Timedelta(hours=8)).assign(PRICE=daily.PRICE + 7)
    empty = daily.set_axis(daily.index + pd.Timedelta(minutes=30)).assign(PRICE=np.nan)
    sunday = hourly[5:6].set_axis(hourly.index[5:6] - pd.Timedelta(days=1))
    market = corn(pd.concat([daily, hourly, empty, sunday]))
    assert moves_of(market).tolist() == walk().tolist()
    assert market.time_ns.tolist() == daily.index.normalize().as_unit("ns").asi8.tolist()
    assert doubts(market) == []


def test_a_roll_within_a_day_takes_the_spread_of_the_last_hour_before_it(corn):
    prices = multiple_prices()
    switch = prices[FIRST_ROLL - 1 : FIRST_ROLL].copy()
    switch[["PRICE", "FORWARD"]] += 0.5
    prices.loc[switch.index, "FORWARD"] = np.nan
    market = corn(pd.concat([prices, switch.set_axis(switch.index + pd.Timedelta(hours=9))]))
    assert moves_of(market).tolist() == walk().tolist()


@pytest.mark.parametrize("fault", ["missing", "stale"])
def test_a_roll_with_no_fresh_forward_price_earns_nothing_and_says_so(corn, fault):
    prices = multiple_prices()
    rows = prices.index[FIRST_ROLL - 20 : FIRST_ROLL]
    prices.loc[rows, "FORWARD"] = np.nan if fault == "missing" else prices.FORWARD[rows[0]]
    market, expected = corn(prices), walk()
    expected[FIRST_ROLL] = 0
    assert moves_of(market).tolist() == expected.tolist()
    [doubt] = doubts(market)
    assert "2021-04-01" in doubt


def test_carry_is_unknown_where_the_neighbour_is_empty_or_stale(corn):
    prices = multiple_prices()
    prices.loc[prices.index[10:20], "CARRY"] = np.nan
    prices.loc[prices.index[30:50], "CARRY"] = prices.CARRY.iloc[30]
    carry = corn(prices).carry
    assert np.isnan(carry[10:20]).all()
    assert np.isnan(carry[33:50]).all()
    assert (carry[50:] == -12).all()


def test_a_bad_print_of_the_neighbour_is_no_carry_and_a_lasting_change_is(corn):
    prices, expected = multiple_prices(), np.full(300, -12.0)
    prices.loc[prices.index[30], "CARRY"] /= 2
    prices.loc[prices.index[100:], "CARRY"] += 50
    expected[[30, 100, 101]], expected[102:] = np.nan, -212
    np.testing.assert_array_equal(corn(prices).carry, expected)


def test_times_with_an_offset_keep_their_dates(corn):
    prices = multiple_prices()
    market = corn(prices.tz_localize("America/New_York"))
    assert market.time_ns.tolist() == prices.index.normalize().as_unit("ns").asi8.tolist()


def test_a_neighbour_before_the_held_contract_gives_the_same_carry(corn):
    prices = multiple_prices()
    earlier = prices.index.to_period("Q").asfreq("M").strftime("%Y%m00").astype(int)
    assert (corn(prices.assign(CARRY=prices.PRICE - SPREAD, CARRY_CONTRACT=earlier)).carry == -12).all()


def test_a_wide_roll_and_a_crash_pass_the_gate_and_are_no_other_roll(corn):
    prices, expected = multiple_prices(), walk()
    prices.loc[prices.index[FIRST_ROLL:], ["PRICE", "FORWARD", "CARRY"]] += 150
    prices.loc[prices.index[:FIRST_ROLL], "FORWARD"] += 150
    prices.loc[prices.index[150:], ["PRICE", "FORWARD", "CARRY"]] -= 100
    expected[150] -= 100
    market = corn(prices)
    assert moves_of(market).tolist() == expected.tolist()
    assert (market.rolled.sum(), doubts(market)) == (4, [])


def test_a_bad_print_is_mended_once(corn):
    prices = multiple_prices()
    prices.loc[prices.index[100], "PRICE"] /= 10
    market = corn(prices)
    assert market.description["mended"] == {"close": 1}
    assert moves_of(market).sum() == walk().sum()
    assert np.isnan(market.carry[100])


def test_later_rows_change_no_earlier_bar(corn):
    whole, cut = corn(multiple_prices()), corn(multiple_prices()[:260])
    assert np.array_equal(whole.features[:260], cut.features)
    assert whole.contract == cut.contract


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace(",", ";").replace(".", ",").encode(),
        lambda text: f"Corn\n\n{text.lower()}\n\n".encode(),
        lambda text: text.replace("00\n", "00.0\n").encode(),
    ],
)
def test_prices_read_the_same_however_they_were_saved(folder, load, saved):
    path = folder / "multiple_prices_csv" / "CORN.csv"
    path.write_bytes(saved(path.read_text()))
    market = load(path)
    assert moves_of(market).tolist() == walk().tolist()
    assert (market.carry == -12).all()


def test_a_faulty_market_is_left_out_of_all_with_its_cause(folder, load_all, refusal):
    prices = multiple_prices(seed=9)
    faulty = {
        "HEADER": (prices[:0], "no prices"),
        "ONE": (prices[:1], "too little"),
        "SHORT": (prices[:30], "too little"),
        "BLANK": (prices.assign(PRICE=np.nan), "PRICE"),
        "NARROW": (prices.drop(columns="FORWARD"), "FORWARD"),
        "MONTHS": (prices.assign(PRICE_CONTRACT=20211300), "20211300"),
        "TEXT": (prices.assign(CARRY="#DIV/0!"), "such as 110.515625."),
        "TWICE": (prices, "two different rows"),
        "EMPTY": (prices, "empty"),
        "UNLISTED": (prices, "instrumentconfig.csv"),
        "YEN": (prices, "JPYUSD.csv"),
        "FRANC": (prices, "after its last bar"),
    }
    for name, (table, _) in faulty.items():
        write_prices(folder, name, table)
    (folder / "multiple_prices_csv" / "EMPTY.csv").write_bytes(b"")
    terms = dict.fromkeys(faulty.keys() - {"UNLISTED"}, TERMS["CORN"]) | TERMS | {"twice": TERMS["BUND"]}
    write_terms(folder, terms | {"YEN": "x,100,JPY,Bond,1,0,0,ASIA", "FRANC": "x,10,CHF,Bond,1,0,0,EMEA"})
    write_rates(folder, "CHF", start="2023-01-02", rate=1.1)
    description = load_all().description
    assert description["symbols"] == EVERY
    assert description["left_out"].keys() == faulty.keys()
    for name, (_, cause) in faulty.items():
        assert cause in description["left_out"][name]
    assert "instrumentconfig.csv" in refusal(folder, symbol="unlisted")


def test_late_rates_leave_the_first_bars_without_one(folder, load):
    write_rates(folder, start="2021-06-01")
    market = load(folder, symbol="BUND")
    known = market.time_ns > pd.Timestamp("2021-06-01").value
    assert np.isnan(market.usd_rate[~known]).all()
    assert (market.usd_rate[known] == 1.25).all()
    [doubt] = doubts(market)
    assert "2021-06-01" in doubt


def test_contracts_and_fx_amend_the_folder(folder, load_all, tmp_path):
    write_prices(folder, "OATS", multiple_prices(seed=9))
    (table := tmp_path / "terms.csv").write_text("symbol,point_value,fee_usd\noats,50,\nCORN,5,1.25\n")
    (tmp_path / "fx_prices_csv").mkdir()
    write_rates(tmp_path, rate=1.1)
    universe = load_all(contracts=table, fx=(tmp_path / "fx_prices_csv",))
    terms = {market.symbol: market.contract for market in universe.markets}
    assert terms["OATS"].point_value_usd == 50
    assert (terms["CORN"].point_value_usd, terms["CORN"].fee_usd) == (5, 1.25)
    assert (terms["CORN"].asset_class, terms["CORN"].slippage_points) == ("Ags", 0.25)
    assert terms["BUND"].point_value_usd == 1100


def test_a_row_of_contracts_that_names_no_market_is_pointed_out(load_all, tmp_path):
    (table := tmp_path / "terms.csv").write_text("symbol,max_position,asset_class\nZC,2,\nBUND,2,equities\n")
    assert "has ZC, which" in load_all(contracts=table, symbol="corn").description["warnings"][-1]
    assert load_all(contracts=table, symbol="bund").markets[0].contract.asset_class == "Equity"


def test_a_point_value_under_the_folders_own_title_is_not_ignored(folder, refusal, tmp_path):
    (table := tmp_path / "terms.csv").write_text("symbol,Pointsize,fee_usd\nCORN,5,1\n")
    assert "point_value" in refusal(folder, symbol="corn", contracts=table)


def test_an_earlier_release_has_its_spreads_among_the_terms(folder, load):
    (folder / "csvconfig" / "spreadcosts.csv").unlink()
    (folder / "csvconfig" / "instrumentconfig.csv").write_text(f"{HEADER},Slippage\nCORN,{TERMS['CORN']},0.5")
    assert load(folder, symbol="CORN").contract.slippage_points == 0.5


def test_an_edit_of_terms_spreads_rates_or_prices_rebuilds_only_its_markets(folder, load_all):
    def built():
        return [market.symbol for market in load_all().markets if market.description["cache"] == "built"]

    assert (built(), built()) == (EVERY, [])
    write_terms(folder, terms := TERMS | {"CORN": "Corn,10,USD,Ags,2.97,0,0,US"})
    assert built() == ["CORN"]
    write_rates(folder, rate=1.1)
    assert built() == ["BUND"]
    write_prices(folder, "CRUDE_W", multiple_prices(301, seed=1))
    assert built() == ["CRUDE_W"]
    write_terms(folder, terms, half_spread=0.5)
    assert built() == EVERY


def test_a_market_is_the_same_just_built_as_from_the_cache(load_all):
    for built, hit in zip(load_all().markets, load_all().markets, strict=True):
        assert built.description | {"cache": "hit"} == hit.description
        for name, array in vars(built).items():
            if isinstance(array, np.ndarray):
                np.testing.assert_array_equal(array, getattr(hit, name), strict=True)
                assert not array.flags.writeable


def test_sizes_that_repeat_one_history_count_once(folder, load_all):
    full = multiple_prices(1000)
    later = full.copy()  # as once a micro has traded by itself for years
    later.loc[full.index[600:], "PRICE"] += 0.25
    sizes = {"CORN_mini": "x,10,USD,Ags,2,0,0,US", "CORN-micro": "x,5,USD,Ags,1,0,0,US"}
    for name, prices in {"CORN": full, "CORN_mini": full, "CORN-micro": later, "MAIZE": full}.items():
        write_prices(folder, name, prices.assign(PRICE=prices.PRICE + 0.5) if name == "MAIZE" else prices)
    write_terms(folder, TERMS | sizes | {"MAIZE": TERMS["CORN"]})
    description = load_all().description
    assert description["symbols"] == [*EVERY, "MAIZE"]
    assert description["left_out"].keys() == {"CORN_MINI", "CORN-MICRO"}
    assert all("repeats CORN " in cause for cause in description["left_out"].values())
    assert load_all(symbol="corn_mini").markets[0].contract.point_value_usd == 10


@pytest.mark.parametrize("days", [700, 1500])
def test_later_years_change_neither_what_is_a_repeat_nor_which_is_kept(folder, load_all, days):
    full = multiple_prices(days, seed=7)
    near = full.copy()  # another product, which settles alike on most days and later on none
    near.loc[full.index[::11].union(full.index[700:]), "PRICE"] += 0.25
    crude = multiple_prices(days, seed=8)
    files = {"CORN": full, "MAIZE": near, "CRUDE_W": crude[200:], "CRUDE_W_mini": crude}
    for name, prices in files.items():
        write_prices(folder, name, prices)
    write_terms(folder, TERMS | {"MAIZE": TERMS["CORN"], "CRUDE_W_mini": "x,500,USD,OilGas,2,0,0,US"})
    assert load_all().description["left_out"].keys() == {"CRUDE_W_MINI"}


@pytest.mark.parametrize("flags", [{"bar": "1h"}, {"adjusted": True}, {"rolls": ("auto",)}])
def test_a_flag_that_cannot_apply_is_refused_by_name(load_all, flags):
    with pytest.raises(DataError, match=f"--{next(iter(flags))} "):
        load_all(**flags)


def test_the_adjusted_prices_point_to_the_folder_that_needs_no_flag(folder, load_all):
    (adjusted := folder / "adjusted_prices_csv").mkdir()
    (adjusted / "CRUDE_W.csv").write_text("DATETIME,price\n2021-01-04 23:00:00,47.6\n")
    with pytest.raises(DataError, match=f"--data {folder},"):
        load_all(adjusted)
