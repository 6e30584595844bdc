"""The second set of features, and choosing among features."""

import gymnasium
import numpy as np
import pytest

from data.bars import rows_of
from data.errors import DataError
from data.features.built_in import FEATURE_NAMES, LOOKBACK, latest_values
from data.features.causality import check_no_lookahead
from data.features.sets import ADDED_BOUNDS, GROUPS, added_columns, group_of, with_feature_set
from data.features.stream import FeatureStream
from data.series.build import market_from_bars, with_features
from data.times import DAY_NS, HOUR_NS
from tests.markets import days, local, market_at, times, zigzag
from tests.tune_configs.runs import ROOT

# Hourly bars, over two changes of the clocks, holidays with and without a cash session, and half days.
YEARS = market_at(days("2023-11-01", "2025-01-31", "00:00", "16:00", bar="1h"), bar="1h", noise=9)
WEEKS = market_at(days("2024-11-04", "2024-12-06", "06:00", "16:00"), noise=9)


def at(market, time):
    columns = dict(added_columns(market.bars, market.calendar))
    row = local(market.time_ns).index(time)
    return {name: float(column[row]) for name, column in columns.items()}


def test_the_cash_session_and_what_is_usual_have_their_worked_values():
    """Until the last day: up 1 point in two bars before the open, then down 1 and up 1 in turn."""
    time_ns = days("2025-03-03", "2025-03-06", "08:00", "15:00")
    moves = np.tile([1, 1, *[-1, 1] * 13], 4)
    moves[-28:-22] = 3, 3, 2, 2, 2, 2  # from 08:00 to 09:30
    market = market_from_bars(
        5000 + np.cumsum(moves),
        time_ns=time_ns,
        bar_ns=HOUR_NS // 4,
        volume=100 + 200 * (np.arange(112) >= 84),
    )
    found = at(market, "03-06 09:15")
    # The first bar of all has no move, which leaves two thirds of the usual variance at 08:00.
    expected = {
        "cash.open": 8 / 4**0.5,
        "cash.vwap": (8 - 5) * 3**0.5 / 4**0.5,
        "cash.opening_range": (8 - 2) / 2,
        "cash.gap": 6 / 2,
        "cash.last_close": 14 / (2**2 + 4) ** 0.5,
        "cash.first_half_hour": 10 / (2**2 + 2) ** 0.5,
        "cash.yesterday": 0,
        "cash.clock": 60 / 390,
        "usual.return": 2,
        "usual.session_return": 14 / (5 + 2 / 3) ** 0.5,
        "usual.volume": (300 - 100) / (300 + 100),
        "weekday.thursday": 1,
        "weekday.friday": 0,
        "clock.minute": -0.5,
        "days.return_2": (2 + 14) / (3 * 2) ** 0.5,  # the sessions so far moved 1, 2 and 2
        "days.yesterday": 2 / 3**0.5,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert [at(market, f"03-06 {time}")["cash.opening_range"] for time in ("08:15", "08:45")] == [0, 0]


def test_a_holiday_has_no_cash_session_and_a_half_day_a_short_one():
    assert [at(WEEKS, f"11-{day} 10:00")["cash.clock"] for day in (27, 28, 29)] == pytest.approx(
        [105 / 390, 0, 105 / 210]
    )


@pytest.mark.parametrize("market", [YEARS, WEEKS], ids=["hours", "quarters"])
def test_none_reads_the_future(market):
    def compute(bars):
        return np.column_stack([column for _, column in added_columns(bars, market.calendar)])

    check_no_lookahead(
        compute, list(dict(added_columns(market.bars[:9], market.calendar))), market.bars, cuts=60
    )


@pytest.mark.parametrize(
    ("market", "asked"),
    [(YEARS, [0, 5, 16, 17, 700, *range(-40, 0)]), (WEEKS, range(700, 800))],
    ids=["hours", "quarters"],
)
def test_a_stream_gives_the_whole_historys_values_bit_for_bit(market, asked):
    whole, bars = dict(added_columns(market.bars, market.calendar)), market.bars
    stream, asked = (
        FeatureStream(bars.bar_ns, bars.tick_size, market.calendar),
        {row % len(bars) for row in asked},
    )
    for index, row in enumerate(rows_of(bars).tolist()):
        if index in asked:
            found = latest_values(bars[max(0, index + 1 - LOOKBACK) : index + 1])[0] | stream.latest(row)
            assert {name: found[name] for name in whole} == {
                name: column[index] for name, column in whole.items()
            }
        stream.add(row)


def test_a_short_file_leaves_out_what_it_cannot_fill_and_says_so():
    market = with_feature_set(YEARS, 2)
    assert set(ADDED_BOUNDS) - set(market.feature_names) == {"days.return_126", "days.return_252"}
    assert "sessions, so these features are left out: days.return_126" in market.description["warnings"][-1]
    assert (market.features[:, :42] == YEARS.features).all()
    assert (np.abs(market.features) <= market.feature_bounds).all()


def test_daily_bars_have_no_time_of_day():
    time_ns = times(("2020-01-06", "2024-11-28"), bar="B", zone="UTC")  # no holiday in the last 60
    market = with_feature_set(
        market_from_bars(5000 + np.arange(len(time_ns)), time_ns=time_ns, bar_ns=DAY_NS), 2
    )
    assert {group_of(name) for name in market.feature_names[42:]} == {"trend", "weekday", "days"}
    assert market.features[-1, market.feature_names.index("days.return_21")] == pytest.approx(21**0.5)


def test_groups_are_chosen_and_names_dropped_and_ones_own_features_stay():
    own = with_features(WEEKS, {"gap": np.ones(len(WEEKS))}, {"gap": 1.0})
    chosen = with_feature_set(own, 2, ["clock", "weekday"], ["weekday", "clock.minute", "session_cos"])
    waves = [f"clock.{wave}_{cycles}" for cycles in (2, 4, 8) for wave in ("sin", "cos")]
    assert list(chosen.feature_names) == chosen.description["features"] == ["session_sin", "gap", *waves]
    assert (chosen.features[:, 0] == WEEKS.features[:, FEATURE_NAMES.index("session_sin")]).all()


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ((2, ["cahs"]), "Did you mean cash"),
        ((1, None, ["retrun_1"]), "Did you mean return_1"),
        ((1, ["cash"]), "No feature is left"),
        ((4,), "1, 2 or 3"),
    ],
)
def test_a_bad_choice_is_refused_with_its_cause(choice, cause):
    with pytest.raises(DataError, match=cause):
        with_feature_set(WEEKS, *choice)


def test_the_env_has_both_sets_unless_asked_for_less():
    usual, asked = (
        gymnasium.make("envs:Futures-v0", data=YEARS, **options).reset(seed=0)[0]
        for options in (
            {"feature_set": 2},
            {"feature_set": 1, "drop_features": ["views"], "account_inputs": ["position"]},
        )
    )
    assert (len(usual), len(asked)) == (42 + len(ADDED_BOUNDS) - 2 + 2, 42 - 9 + 1)


def test_a_market_of_the_second_set_gives_the_first_back_whole():
    daily = zigzag()
    second = with_feature_set(daily, 2)
    assert "session_sin" not in second.feature_names
    np.testing.assert_array_equal(with_feature_set(second, 1).features, daily.features)


def test_the_manual_names_every_group():
    page = (ROOT / "docs" / "features.md").read_text()
    assert [name for name in GROUPS if f"`{name}`" not in page] == []
