"""Carry is the same from every form of file and from a feed, and never comes from a stale or later price."""

import json

import databento_dbn as dbn
import numpy as np
import pandas as pd
import pytest

from data.errors import DataError
from data.feeds.feed import Followed
from data.feeds.lines import LineFeed
from data.precompute import as_text
from data.times import parse_time_ns
from tests.data.samples import dbn_file, fixed

PRICES = ["open", "high", "low", "close"]
DAYS = pd.bdate_range("2024-01-22", "2024-03-14").drop(pd.Timestamp("2024-02-19"))
MINUTES = pd.date_range("2024-02-06 15:00", periods=40, freq="min").union(
    pd.date_range("2024-02-07 15:00", periods=40, freq="min")
)
ROLL = 26  # the row of 2024-02-28, on which June is first held


def months(times=DAYS, roll=ROLL):
    """June is 10 points over March, and September 15 over June. June leads from the row before `roll`."""
    close = 5000 + np.random.default_rng(0).choice([-2, -1, 1, 2], len(times)).cumsum() / 4
    row = np.arange(len(times))
    volumes = np.where(row < roll - 1, 900, 200), np.where(row < roll - 1, 100, 900), 30
    parts = [
        pd.DataFrame({"time": times, "symbol": symbol, "close": close + premium, "volume": volume + row})
        for symbol, premium, volume in zip(["ESH4", "ESM4", "ESU4"], [0, 10, 25], volumes, strict=True)
    ]
    table = pd.concat(parts).sort_values("time", kind="stable", ignore_index=True)
    return table.assign(open=table.close - 0.25, high=table.close + 0.5, low=table.close - 0.5)


def at(table, row, symbol="ESM4"):
    return table.index[table.symbol == symbol][row]


def fed(market, lines, path, state=None):
    path.write_text(lines if isinstance(lines, str) else lines.to_json(orient="records", lines=True))
    first = market.description["first_contract"]
    followed = [Followed(market.symbol, market.calendar, first, market.time_ns.item(0))]
    symbols = {market.symbol: market.symbol}
    with path.open() as file:
        feed = LineFeed(followed, symbols, market.bar_ns, parse_time_ns, 1, False, file.fileno(), state)
        bars = [bar for bars in iter(lambda: feed.poll(0), None) for bar in bars]
    return bars, json.loads(json.dumps(feed.state()))


def carry_of(bars):
    return np.array([bar.carry for bar in bars], float)


@pytest.fixture
def read(load, tmp_path):
    """The market of a table, once a feed of its rows has given the same carry."""

    def read(table, **options):
        table = table.astype({"time": str})
        table.to_csv(path := tmp_path / "bars.csv", index=False)
        market = load(path, timezone="UTC", **options)
        if not options:
            np.testing.assert_array_equal(
                carry_of(fed(market, table, tmp_path / "feed")[0]), market.bars.carry
            )
        return market

    return read


def test_carry_is_the_nearer_less_the_further_over_the_years_between_on_both_sides_of_a_roll(read):
    market = read(months())
    assert np.flatnonzero(market.rolled).tolist() == [ROLL]
    assert market.bars.carry.tolist() == [-10 / 0.25] * len(DAYS)
    assert "known on 100% of the bars" in as_text(market.description)


def test_once_the_month_before_is_gone_the_one_after_serves_from_the_next_session(read):
    table = months()
    carry = read(table[(table.symbol != "ESH4") | (table.time < DAYS[30])]).bars.carry
    np.testing.assert_array_equal(carry[29:32], [-40, np.nan, -15 / 0.25])


def test_a_thin_month_is_passed_over(read):
    table = months(roll=99)
    table.loc[table.symbol == "ESM4", "volume"] = 1
    assert set(read(table).bars.carry) == {-25 / 0.5}


def test_a_file_for_each_contract_and_a_column_of_expiries_give_the_same(load, tmp_path):
    table = months()
    (folder := tmp_path / "contracts").mkdir()
    for symbol, rows in table.groupby("symbol"):
        rows.drop(columns="symbol").to_csv(folder / f"{symbol}.csv", index=False)
    expiry = table.symbol.map({"ESH4": 202403, "ESM4": 202406, "ESU4": 202409})
    table.assign(symbol="ES", expiry=expiry).to_csv(tmp_path / "ES.csv", index=False)
    for path in (folder, tmp_path / "ES.csv"):
        assert load(path).bars.carry.tolist() == [-40] * len(DAYS)


def continuous(path, series):
    """Rank 1, the instrument 8, is 10 points over rank 0, the instrument 7."""
    table = months(MINUTES, roll=99).query("symbol != 'ESU4'").rename(columns={"time": "ts_event"})
    rank = (table.symbol == "ESM4").astype(int)
    table = table.assign(symbol=f"{series}." + rank.astype(str), instrument_id=7 + rank, rtype=33)
    table[PRICES] -= 4900
    table.to_csv(path, index=False, date_format="%Y-%m-%dT%H:%M:%SZ")
    return path


@pytest.mark.parametrize(("series", "carry"), [("ES.v", -40), ("ES.c", -40), ("HE.v", np.nan)])
def test_two_continuous_series_give_carry_only_where_their_months_are_certain(load, tmp_path, series, carry):
    market = load(continuous(tmp_path / "bars.csv", series), symbol=f"{series}.0")
    np.testing.assert_array_equal(market.bars.carry, [carry] * len(MINUTES))


def test_definitions_tell_that_the_second_by_volume_is_the_nearer(load, tmp_path):
    definitions = [
        dbn.InstrumentDefMsg(
            *(1, number, MINUTES[0].value, MINUTES[0].value, fixed(0.025), fixed(1)),
            raw_symbol=name,
            asset="HE",
            security_type="FUT",
            instrument_class=dbn.InstrumentClass.FUTURE,
            security_update_action=dbn.SecurityUpdateAction.ADD,
            unit_of_measure_qty=fixed(40_000),
            expiration=parse_time_ns(expiry),
        )
        for number, name, expiry in ((7, "HEM4", "2024-06-14"), (8, "HEJ4", "2024-04-12"))
    ]
    dbn_file(tmp_path / "definition.dbn", definitions, "definition")
    market = load(continuous(tmp_path / "bars.csv", "HE.v").parent, symbol="HE.v.0")
    assert set(market.bars.carry) == {10 * 12 / 2}


def test_one_contract_alone_or_adjusted_ones_have_no_carry(read):
    table = months(roll=99)
    alone = read(table[table.symbol == "ESH4"])
    assert np.isnan(alone.bars.carry).all()
    assert "curve.md" in as_text(alone.description)
    assert np.isnan(read(table, adjusted=True).bars.carry).all()


def test_the_back_months_change_no_fingerprint(read):
    table = months(roll=99)
    assert read(table).bars.fingerprint() == read(table[table.symbol == "ESH4"]).bars.fingerprint()


def test_a_neighbour_that_is_missing_untraded_or_misprinted_gives_no_carry(read):
    table = months(MINUTES, roll=99)
    table.loc[at(table, 50), [*PRICES, "volume"]] = [*[table.close[at(table, 49)]] * 4, 0]
    table.loc[at(table, 60), PRICES] += 200
    table.loc[at(table, 70), PRICES] /= 100
    carry = read(table.drop(at(table, 45))).bars.carry
    assert np.flatnonzero(carry != -40).tolist() == [45, 50, 60, 70]
    assert np.isnan(carry[carry != -40]).all()


def test_a_leap_of_the_spread_that_lasts_is_believed_from_its_third_bar(read):
    table = months(MINUTES, roll=99)
    table.loc[(table.symbol == "ESM4") & (table.time >= MINUTES[60]), PRICES] += 100
    np.testing.assert_array_equal(read(table).bars.carry[59:63], [-40, np.nan, np.nan, -440])


def test_a_repeated_day_is_stale_but_a_settlement_that_moves_needs_no_trade(read):
    table = months(roll=99)
    table.loc[at(table, 10), [*PRICES, "volume"]] = table.loc[at(table, 9), [*PRICES, "volume"]]
    table.loc[at(table, 20), [*PRICES, "volume"]] = [*[table.close[at(table, 20)]] * 4, 0]
    carry = read(table).bars.carry
    assert np.flatnonzero(np.isnan(carry)).tolist() == [10]
    assert carry[20] == -40


def test_a_longer_bar_has_the_last_carry_whose_prices_were_of_one_minute(read):
    table = months(MINUTES, roll=99)
    table.loc[at(table, 43), PRICES] += 1
    carry = read(table.drop([at(table, row) for row in range(44, 50)]), bar="5m").bars.carry
    np.testing.assert_array_equal(carry[7:11], [-40, -11 / 0.25, np.nan, -40])


@pytest.mark.parametrize("times", [DAYS, MINUTES], ids=["days", "minutes"])
def test_cutting_the_files_changes_no_earlier_carry(read, times):
    table, random = months(times, roll=99), np.random.default_rng(1)
    is_back = table.symbol != "ESH4"
    table.loc[is_back, "volume"] = random.choice([1, 2, 200], is_back.sum(), p=[0.45, 0.45, 0.1])
    is_june = table.symbol == "ESM4"
    table.loc[is_june, "volume"] = np.where(times < times[15], 1, 3 * table.volume[is_june])
    table = table[~is_back | (random.random(len(table)) < 0.8)]
    whole = read(table).bars.carry
    assert {-40, -50} < set(whole)
    for count in (12, 17, len(times) - 9):
        np.testing.assert_array_equal(read(table[table.time < times[count]]).bars.carry, whole[:count])


def test_among_closes_alone_a_rolls_day_has_the_new_contracts_own_move(read, tmp_path):
    table = months()
    table = table.assign(open=table.close, high=table.close, low=table.close)
    market, june = read(table), table.close[table.symbol == "ESM4"].to_numpy()
    assert (market.bars.moves()[1:] / 1e9).tolist() == np.diff(june).tolist()
    bars = fed(market, table.astype({"time": str}), tmp_path / "feed")[0]
    assert {row: bar.roll_move for row, bar in enumerate(bars) if bar.roll_move} == {
        ROLL: june[ROLL] - june[ROLL - 1]
    }


def test_a_feed_gives_the_same_in_any_order_of_months_and_across_a_restart(read, tmp_path):
    table = months(MINUTES, roll=99)
    table.loc[at(table, 46), PRICES] += 200
    market, path = read(table), tmp_path / "feed"
    lines = table.sort_values(["time", "symbol"], ascending=[True, False]).astype({"time": str})
    before, state = fed(market, lines[: 3 * 46], path)
    after = fed(market, lines[3 * 46 :], path, state)[0]
    np.testing.assert_array_equal(carry_of(before + after), market.bars.carry)


def test_a_line_may_give_its_own_carry(read, tmp_path):
    table = months(roll=99)
    market, lines = read(table), table[table.symbol == "ESH4"][:4].astype({"time": str})
    bars = fed(market, lines.assign(carry=[-3.5, None, "", 0]), tmp_path / "feed")[0]
    assert [bar.carry for bar in bars] == [-3.5, None, None, 0]
    for wrong in ("contango", "inf"):
        with pytest.raises(DataError, match=r"Line 1 .*carry"):
            fed(market, lines.assign(carry=wrong), tmp_path / "feed")


@pytest.mark.parametrize(("symbol", "worked"), [("ZC", -30), ("ZN", 4.4375)])
def test_real_contracts_give_the_other_vendors_carry_and_that_of_pandas(
    load, shared, tmp_path, symbol, worked
):
    table = pd.read_csv(shared / "daily_contracts" / f"{symbol}.csv.gz", parse_dates=["Time"])
    table = table[table.Time.dt.year == 2012]
    table.to_csv(tmp_path / "bars.csv", index=False)
    market = load(tmp_path / "bars.csv")
    ours = pd.DataFrame({"carry": market.bars.carry, "Close": market.close / 1e9, "Volume": market.volume})
    ours["Time"] = pd.to_datetime(market.time_ns)
    assert ours.set_index("Time").carry["2012-08-21"] == worked
    table["month"] = 12 * table.Symbol.str[3:].astype(int) + table.Symbol.str[2].map("FGHJKMNQUVXZ".index)
    pairs = ours.dropna().merge(table).merge(table, on="Time", suffixes=("", "_other"))
    slope = 12 * (pairs.Close - pairs.Close_other) / (pairs.month_other - pairs.month)
    assert pairs.Time[np.isclose(slope, pairs.carry)].nunique() == ours.carry.count() > 0.99 * len(ours)
