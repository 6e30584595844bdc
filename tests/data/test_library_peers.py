"""What the library sees of other markets, and when; and the same a bar at a time."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from data.bars import PRICE_SCALE
from data.errors import LookAheadError
from data.features.across import check_across
from data.instruments.calendars import PRODUCTS, Calendar
from data.instruments.contracts import CONTRACTS
from data.library.columns import forecasts
from data.library.rules import RULES
from data.library.stream import LibraryStream
from data.series.build import build_market
from data.times import HOUR_NS, MINUTE_NS
from data.universe import Universe
from envs.rules import observed
from envs.settings import EnvSettings
from tests.data.library_markets import series, trend_in_pandas, volatility_in_pandas, weekdays
from tests.markets import days

SYDNEY = Calendar(hours := "17:10-16:30 Australia/Sydney", usual_hours=hours)
DAILY = [
    series("CORN", weekdays(800, skipped=0.03, seed=1), seed=1),
    series("OATS", weekdays(600, "2010-09-01", skipped=0.03, seed=2), seed=2),
    series("RICE", weekdays(500, skipped=0.03, seed=3), seed=3),
    series("GILT", weekdays(800), asset_class="Bond", seed=4),
]
HOURLY = [
    series(
        "ES",
        days("2024-01-02", "2024-06-28", "00:00", "16:00", bar="1h"),
        HOUR_NS,
        "Equity",
        5,
        PRODUCTS["ES"],
    ),
    series(
        "SPI",
        days("2024-01-02", "2024-06-28", "00:00", "15:00", bar="1h", zone="Australia/Sydney"),
        HOUR_NS,
        "Equity",
        6,
        SYDNEY,
    ),
]


def contract_of(own):
    return replace(CONTRACTS["ES"], root=own.bars.symbol, asset_class=own.bars.asset_class)


def market_of(own):
    names = [f"#{number}" for number in range(own.bars.rolled.sum() + 1)]
    return build_market(own.bars, contract_of(own), contracts=names, calendar=own.calendar)


def moves_of(markets):
    return [pd.Series(own.bars.moves() / PRICE_SCALE, pd.to_datetime(own.bars.time_ns)) for own in markets]


def by_yesterday(values, dates):
    return values.reindex(dates - pd.Timedelta("1D"), method="ffill").clip(-2, 2).fillna(0)


def test_a_class_trend_is_that_of_its_mean_move_up_to_the_date_before():
    moves = moves_of(DAILY[:3])
    standardised = [(move / volatility_in_pandas(move).shift()).clip(-6, 6) for move in moves]
    trend = trend_in_pandas(pd.concat(standardised, axis=1, sort=True).mean(axis=1).dropna(), 32)
    for move, found in zip(moves, forecasts(DAILY, ["class_trend"]), strict=False):
        np.testing.assert_allclose(found["class_trend"], by_yesterday(trend, move.index), atol=1e-6)


def test_a_relative_trend_is_beside_the_markets_that_trade_then():
    moves = moves_of(DAILY[:3])
    dates = pd.concat(moves, axis=1, sort=True).index
    trends = pd.concat(
        [trend_in_pandas(move, 32).reindex(dates, method="ffill", tolerance="7D") for move in moves], axis=1
    )
    relative = (1.7 * (trends[0] - trends.mean(axis=1))).where(trends.count(axis=1) > 1)
    found = forecasts(DAILY, ["relative_trend"])
    np.testing.assert_allclose(found[0]["relative_trend"], by_yesterday(relative, moves[0].index), atol=1e-6)
    assert found[0]["relative_trend"].any() and not found[3]["relative_trend"].any()


def test_a_market_alone_or_of_no_class_is_its_own_class():
    unclassed = [own._replace(bars=replace(own.bars, asset_class="")) for own in DAILY]
    alone, among = forecasts(DAILY[:1], RULES)[0], forecasts(unclassed, RULES)[0]
    assert alone["class_trend"].any() and not alone["relative_carry"].any()
    assert all(np.array_equal(alone[name], among[name]) for name in RULES)


def test_sydney_sees_a_day_of_chicago_only_once_that_has_ended():
    (es, spi), row = HOURLY, len(HOURLY[0].bars) - 16 * 5 - 1  # the last bar of a Friday
    close = es.bars.close.copy()
    close[row] += 500 * PRICE_SCALE
    usual, jolted = (
        forecasts([es._replace(bars=replace(es.bars, close=prices)), spi], ["class_trend"])[1]["class_trend"]
        for prices in (es.bars.close, close)
    )
    first = spi.bars.time_ns[np.flatnonzero(usual != jolted)[0]]
    assert first == spi.bars.time_ns[spi.bars.time_ns > es.bars.time_ns[row] + HOUR_NS][0]


@pytest.mark.parametrize("markets", [DAILY, HOURLY], ids=["daily", "hourly"])
def test_no_rule_reads_any_markets_future(markets):
    checked = []

    def counted(*arguments):
        checked.append(len(arguments[0]))
        return forecasts(*arguments)

    check_across([*map(market_of, markets)], cuts=4, seed=0, compute=counted)
    assert len(checked) > 2 * 4


def test_the_check_finds_a_rule_that_reads_a_peers_close_of_the_same_date():
    def peeking(markets, names):
        mean = pd.concat(moves := moves_of(markets), axis=1, sort=True).mean(axis=1)
        found = forecasts(markets, names)
        return [
            own | {"class_trend": mean[move.index].to_numpy()} for own, move in zip(found, moves, strict=True)
        ]

    with pytest.raises(LookAheadError, match="class_trend"):
        check_across([*map(market_of, DAILY[:2])], cuts=4, seed=0, compute=peeking)


MINUTES = [
    series(
        "ES",
        days("2024-02-01", "2024-03-15", "07:00", "16:00", bar="10min"),
        10 * MINUTE_NS,
        "Equity",
        7,
        PRODUCTS["ES"],
    )
]


@pytest.mark.parametrize(
    ("markets", "fed"), [(DAILY, 40), (HOURLY, 70), (MINUTES, 90)], ids=["daily", "hourly", "minutes"]
)
def test_a_bar_at_a_time_gives_the_same_bits_through_a_restart(markets, fed):
    def new():
        listed = {own.bars.symbol: (contract_of(own), own.calendar) for own in markets}
        return LibraryStream(listed, markets[0].bars.bar_ns, RULES)

    expected, stream = forecasts(markets, RULES), new()
    arrivals = [
        SimpleNamespace(time_ns=time_ns, own=own.bars, row=row, expected=columns)
        for own, columns in zip(markets, expected, strict=True)
        for row, time_ns in enumerate(own.bars.time_ns)
    ]
    arrivals.sort(key=lambda bar: (bar.time_ns, hash((bar.row, len(bar.own)))))  # a step's come in any order
    for own in markets:
        stream.add(own.bars[: sum(bar.own is own.bars for bar in arrivals[:-fed])])
    for number, bar in enumerate(arrivals[-fed:]):
        if number == fed // 2:
            state, stream = stream.state(), new()
            stream.load_state(state)
        stream.add(bar.own[bar.row : bar.row + 1])
        assert stream.latest(bar.own.symbol) == {name: bar.expected[name][bar.row] for name in RULES}


def test_the_third_set_has_the_rules_that_these_markets_can_fill():
    universe = Universe.of([*map(market_of, DAILY)])
    shown = observed(universe, EnvSettings(drop_features=("rule.skew", "class")))
    names = {name.removeprefix("rule.") for name in shown.feature_names if name.startswith("rule.")}
    within_a_day = {name for name, rule in RULES.items() if rule.within_a_day}
    assert RULES.keys() - names == within_a_day | {"skew", "season", "trend_12_months", "turn_of_month"}
    column = shown.feature_names.index("rule.relative_carry")
    assert np.array_equal(shown.markets[1].features[:, column], forecasts(DAILY, RULES)[1]["relative_carry"])
    for fewer in (EnvSettings(feature_set=2), EnvSettings(drop_features=("rules", "class"))):
        assert len(observed(universe, fewer).feature_names) == len(shown.feature_names) - len(names)


def test_the_third_set_is_the_second_with_under_a_year_of_bars():
    universe = Universe.of([*map(market_of, HOURLY)])
    assert (
        observed(universe, EnvSettings()).feature_names
        == observed(universe, EnvSettings(feature_set=2)).feature_names
    )
