"""Nothing that the gate doubts becomes profit, and real moves stay."""

import numpy as np
import pandas as pd
import pytest

from data.bars import PRICE_SCALE, carry_bits, rows_of
from data.errors import DataError
from data.gate.arriving import Gate
from data.gate.prints import mended
from data.gate.wicks import sure_extremes
from data.series.build import market_from_bars
from data.times import MINUTE_NS
from tests.data.gated import PRICES, cash_hours, held, step_up, walk
from tests.data.samples import points, warnings_of

ES_SIDE_USD, ROW = 12.5 + 2.15, 200


@pytest.fixture
def bars():
    return walk(cash_hours("2024-01-22", 20))


@pytest.fixture
def loaded(load, tmp_path):
    def loaded(table, name="ES", **options):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        return load(tmp_path / f"{name}.csv", **options)

    return loaded


def spoiled(bars, columns, factor, rows=ROW):
    bars = bars.copy()
    bars.loc[rows, columns] = (bars.loc[rows, columns] * factor * 4).astype(float).round() / 4
    return bars.assign(high=bars[PRICES].max(axis=1), low=bars[PRICES].min(axis=1))


def fed(table, knows_rolls=True, adjusted=False):
    """What a gate makes of each row in turn, though it is saved and opened again between any two."""
    prices = (table[PRICES] * PRICE_SCALE).round().astype(int).to_numpy()
    rest = np.tile([0, carry_bits(np.nan), 0], (len(table), 1))  # no roll, carry or move over one
    rows = np.column_stack((table.time.dt.as_unit("ns").astype(int), prices, table.volume, rest))
    gate, passages = Gate("ES", 30 * MINUTE_NS, adjusted), []
    for row in rows.tolist():
        passages.append(gate.admit(tuple(row), knows_rolls))
        state, gate = gate.state(), Gate("ES", 30 * MINUTE_NS, adjusted)
        gate.load_state(state)
    return passages


def admitted(passages):
    return [bar for passage in passages for bar in passage.admitted]


@pytest.mark.parametrize("factor", [0.1, 0.8, 0.98, 1.2, 100, 0, -1])
def test_a_bad_open_fills_at_the_close_before_it(loaded, bars, factor):
    market = loaded(spoiled(bars, ["open"], factor))
    assert held(market, first=ROW, bars=1) == round(50 * (bars.close[ROW] - bars.open[ROW]) - ES_SIDE_USD, 2)
    assert market.description["mended"]["open"] == 1
    assert "2024-02-12T17:00:00Z" in warnings_of(market)


@pytest.mark.parametrize("factor", [0.1, 0.8, 1.2])
@pytest.mark.parametrize(
    ("columns", "rows"),
    [(["close"], [ROW]), (PRICES, [ROW]), (PRICES, [ROW, ROW + 1, ROW + 2]), (PRICES, [3, 30, 32, 40])],
    ids=("a close", "a bar", "three bars", "several, early on"),
)
def test_a_bad_close_takes_the_price_before_it(loaded, bars, factor, columns, rows):
    right = bars.close.mask(bars.index.isin(rows)).ffill()
    assert points(loaded(spoiled(bars, columns, factor, rows)).close) == right.tolist()


def test_a_bad_first_bar_is_no_change_of_unit(loaded, bars):
    assert points(loaded(spoiled(bars, PRICES, 10, 0)).close)[1:] == bars.close[1:].tolist()


def test_a_bad_close_among_closes_alone_is_mended(loaded):
    days = walk(pd.bdate_range("2020-01-06", periods=300), ticks=200)
    market = loaded(spoiled(days, PRICES, 0.8)[["time", "close"]], adjusted=True)
    assert points(market.close) == days.close.mask(days.index == ROW).ffill().tolist()


@pytest.mark.parametrize("factor", [0.8, 0.94, 1.2])
def test_a_bad_close_that_the_next_open_copies_is_mended_in_a_file_and_a_feed(loaded, bars, factor):
    table = spoiled(spoiled(bars, ["close"], factor), ["open"], factor, ROW + 1)
    profit_usd = 50 * (bars.close[ROW + 1] - bars.open[ROW]) - ES_SIDE_USD
    assert held(loaded(table), first=ROW + 1, bars=1) == round(profit_usd, 2)
    assert admitted(fed(table))[ROW + 1].row[1] == bars.open[ROW] * PRICE_SCALE


@pytest.mark.parametrize("factor", [0.1, 0.8, 10])
def test_two_bad_bars_in_a_short_file_do_not_pass_for_its_usual_move(loaded, bars, factor):
    market = loaded(spoiled(bars[:13], PRICES, factor, [6, 7]))
    assert points(market.close)[6:8] == [bars.close[5]] * 2


def test_a_doubted_high_fills_no_target_and_still_reaches_a_stop(loaded, bars):
    market = loaded(spoiled(bars, ["high"], 1.2))
    body_usd = 50 * (bars.close[ROW] - bars.open[ROW])
    assert held(market, 1, ROW, 1, take_profit_ticks=100) == round(body_usd - ES_SIDE_USD, 2)
    assert held(market, -1, ROW, 1, stop_loss_ticks=100) == round(-1250 - 2 * ES_SIDE_USD, 2)
    assert np.flatnonzero(sure_extremes(market)[1] != market.high).tolist() == [ROW]


def test_an_impossible_low_reaches_nothing(loaded, bars):
    assert points(loaded(spoiled(bars, ["low"], 0)).low)[ROW] == min(bars.open[ROW], bars.close[ROW])


def test_a_change_of_unit_is_refused(loaded, bars):
    with pytest.raises(DataError, match=r"2024-02-12T17:00:00Z.*another unit"):
        loaded(spoiled(bars, PRICES, 100, bars.index[ROW:]))


def test_a_wild_last_bar_is_left_out(loaded, bars):
    market = loaded(spoiled(bars, ["close"], 1.2, len(bars) - 1))
    assert (len(market), market.description["dropped"]) == (len(bars) - 1, {"unconfirmed price": 1})


def test_a_crash_that_the_next_bar_bears_out_stays(loaded, bars):
    bars.loc[ROW + 1 :, PRICES] -= 1000
    bars.loc[ROW, ["low", "close"]] -= 1000
    market = loaded(bars)
    assert (points(market.close), market.description["mended"]) == (bars.close.tolist(), {})


@pytest.mark.parametrize("columns", [["time", "close"], ["time", *PRICES, "volume"]], ids=("closes", "bars"))
def test_crude_below_zero_stays(loaded, columns):
    days = walk(pd.bdate_range("2020-01-06", periods=80), start=20, tick=0.01, ticks=50, seed=1)
    days[PRICES] += 18.27 - days.close[74]
    days.loc[75:77, PRICES] = [
        [17.73, 17.85, -40.32, -37.63],
        [-14, 13.86, -16.74, 10.01],
        [13, 16, 10, 13.78],
    ]
    market = loaded(days.round(dict.fromkeys(PRICES, 2))[columns], "CL", adjusted=True)
    assert points(market.close)[74:78] == [18.27, -37.63, 10.01, 13.78]


def test_a_day_in_another_contract_is_no_bad_print():
    rolled = np.isin(np.arange(100), (80, 81))
    close = walk(range(100)).close + 600 * (np.arange(100) == 80)
    assert mended(market_from_bars(close, rolled=rolled).bars).mends == []


def test_real_nq_passes_unchanged(load, nq_file):
    about = load(nq_file, symbol="NQ").description
    assert (about["bars"], about["mended"]) == (349_169, {})


@pytest.mark.parametrize("volume", [50, 0], ids=("with volumes", "without"))
def test_an_order_waits_for_the_next_price_that_trades(loaded, volume):
    days = step_up(1000.0, 1000.0).assign(high=1001.0, low=999.0, volume=volume)
    days.loc[5:6, ["high", "low", "volume"]] = 1000, 1000, 0
    days.loc[7:, PRICES] += 50
    market = loaded(days, "PA", adjusted=True)
    assert (held(market, first=5, bars=3), market.description["dropped"]) == (-52.5, {"stale": 2})


@pytest.mark.parametrize("off", [0, 10])
def test_an_empty_volume_among_others_is_none(loaded, bars, off):
    bars.loc[ROW : ROW + 1, [*PRICES, "volume"]] = *[bars.close[ROW - 1] - off] * 4, np.nan
    profit_usd = 50 * (bars.close[ROW + 2] - bars.open[ROW + 2]) - ES_SIDE_USD
    market = loaded(bars)
    assert (held(market, first=ROW, bars=1), len(market)) == (round(profit_usd, 2), len(bars) - 2)


@pytest.mark.parametrize("columns", [["time", "close"], ["time", *PRICES, "volume"]], ids=("closes", "bars"))
@pytest.mark.parametrize("fill", ["ffill", "bfill"])
def test_rows_that_a_spreadsheet_filled_in_are_left_out(loaded, columns, fill):
    days = walk(pd.bdate_range("2020-01-06", periods=200), ticks=200)
    days.loc[range(100, 150) if fill == "ffill" else range(50), [*PRICES, "volume"]] = np.nan
    market = loaded(getattr(days[columns], fill)(), adjusted=True)
    assert 149 <= len(market) <= 154  # of closes alone, four repeats may be real


def test_closes_alone_trade_whether_or_not_they_change(loaded):
    market = loaded(step_up(5000, 5010)[["time", "close"]])
    assert (len(market), held(market)) == (15, 500 - ES_SIDE_USD)


@pytest.mark.parametrize(
    ("root", "before", "after", "profit_usd"),
    [
        ("6J", 0.675, 0.676, 0.00001 * 12_500_000 - 8.75),
        ("6J", 6750, 6760, 0.00001 * 12_500_000 - 8.75),
        ("6C", 74.5, 74.6, 0.001 * 100_000 - 7.5),
        ("HG", 385, 386, 0.01 * 25_000 - 15),
        ("SI", 2300, 2310, 0.1 * 5000 - 27.5),
        ("RB", 250.25, 251.25, 0.01 * 42_000 - 6.6),
        ("ZC", 4.5025, 4.6025, 10 * 50 - 15.5),
        ("LE", 1.80125, 1.81125, 400 - 13),
        ("ES", 500_025, 500_125, 50 - ES_SIDE_USD),
    ],
)
@pytest.mark.parametrize("adjusted", [False, True])
def test_another_unit_is_converted_where_the_tick_leaves_no_doubt(
    loaded, root, before, after, profit_usd, adjusted
):
    market = loaded(step_up(before, after), root, adjusted=adjusted)
    assert held(market, bars=2) == round(profit_usd, 2)


@pytest.mark.parametrize(
    ("root", "price", "tick", "times"),
    [("NG", 2.5, 0.001, 1000), ("SI", 23, 0.005, 1000), ("SI", 43, 0.005, 100)],
)
def test_of_two_units_that_fit_the_one_that_uses_every_tick_is_taken(loaded, root, price, tick, times):
    days = walk(pd.bdate_range("2024-01-08", periods=30), price, tick, ticks=10)
    market = loaded(days.assign(**(days[PRICES] * times).round(6)), root)
    assert points(market.close) == days.close.tolist()


@pytest.mark.parametrize(("root", "price"), [("6J", 150), ("HG", 385.123), ("ZC", 4.5), ("ZS", 12.3456)])
def test_another_unit_is_refused_where_the_tick_does_not_confirm_it(loaded, root, price):
    with pytest.raises(DataError, match="another unit"):
        loaded(step_up(price, price + 0.25), root)


def test_terms_of_the_users_own_keep_their_unit(loaded):
    assert points(loaded(step_up(385, 386), "HG", tick_size=0.05, point_value=250).close)[-1] == 386


def test_a_feed_gives_the_bars_that_a_file_gives(loaded, bars):
    for row, columns, factor in (
        (80, ["open"], 0.1),
        (110, ["close"], 1.2),
        (141, PRICES, 0.97),
        (170, ["low"], 0),
    ):
        bars = spoiled(bars, columns, factor, row)
    bars.loc[ROW : ROW + 5, [*PRICES, "volume"]] = *[bars.close[ROW - 1]] * 4, 0
    market, passages = loaded(bars), fed(bars)
    in_file = rows_of(market.bars)
    assert [list(bar.row) for bar in admitted(passages)] == in_file.tolist()
    assert [row for row, passage in enumerate(passages) if passage.is_wild] == [110, 141]
    assert sum(passage.is_stale for passage in passages) == 6


def test_a_feeds_crash_is_booked_once_the_next_bar_confirms_it(bars):
    bars.loc[ROW + 1 :, PRICES] -= 1000
    bars.loc[ROW, ["low", "close"]] -= 1000
    passages = fed(bars)
    assert [len(passage.admitted) for passage in passages[ROW - 1 : ROW + 3]] == [1, 0, 2, 1]
    assert [bar.row[4] / PRICE_SCALE for bar in admitted(passages)] == bars.close.tolist()


def test_a_feed_that_changes_its_unit_is_never_booked(bars):
    bars = spoiled(bars, PRICES, 10, bars.index[ROW:])
    assert len(admitted(fed(bars[: ROW + 10]))) == ROW
    with pytest.raises(DataError, match="another unit"):
        fed(bars)


@pytest.mark.parametrize("knows_rolls", [False, True])
def test_a_gap_between_adjacent_bars_is_a_roll_on_a_feed_that_names_none(bars, knows_rolls):
    bars.loc[ROW:, PRICES] += 60
    rolls = [row for row, bar in enumerate(admitted(fed(bars, knows_rolls))) if bar.row[6]]
    assert rolls == ([] if knows_rolls else [ROW])


@pytest.mark.parametrize(("adjusted", "share"), [(True, 0), (False, 0.0175)])
def test_a_feed_pays_for_a_roll_that_it_does_not_show(adjusted, share):
    bars = admitted(fed(walk(cash_hours("2024-03-01", 15)), knows_rolls=False, adjusted=adjusted))
    assert sum(bar.assumed_roll for bar in bars) == 1
    assert sum(bar.assumed_gap for bar in bars) == pytest.approx(share * 5000, rel=0.01)
