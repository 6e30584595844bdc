"""The published rules, each against pandas or a worked value."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from data.bars import PRICE_SCALE
from data.instruments.calendars import PRODUCTS
from data.library.columns import forecasts
from data.library.rules import LIBRARY_WEIGHTS, RULES, TREND_CARRY_WEIGHTS
from data.times import MINUTE_NS
from tests.data.library_markets import series, trend_in_pandas, volatility_in_pandas, weekdays
from tests.data.samples import ROOT
from tests.markets import days, local

CORN = series("CORN", weekdays(1100, skipped=0.03))
[FOUND] = forecasts([CORN], RULES)
MOVE = pd.Series(CORN.bars.moves() / PRICE_SCALE, pd.to_datetime(CORN.bars.time_ns))
STANDARDISED = (MOVE / volatility_in_pandas(MOVE).shift()).clip(-6, 6)


def assert_same(found, expected):
    assert expected.abs().max() > 0.3
    np.testing.assert_allclose(found, expected.clip(-2, 2).fillna(0), atol=1e-6)


@pytest.mark.parametrize("span", [8, 16, 32, 64])
def test_a_trend_is_a_crossover_over_the_volatility(span):
    assert_same(FOUND[f"trend_{span}"], trend_in_pandas(MOVE, span))


@pytest.mark.parametrize("span", [80, 160, 320])
def test_a_breakout_is_the_smoothed_place_in_the_range(span):
    window = (path := MOVE.cumsum()).rolling(span, min_periods=span // 2 + 1)
    place = 2 * (path - window.min()) / (window.max() - window.min()) - 1
    assert_same(FOUND[f"breakout_{span}"], 1.8 * place.ewm(span=span // 4, min_periods=span // 8).mean())


def test_the_12_month_trend_is_the_sign_of_a_years_moves():
    year = np.sign(MOVE.rolling("365D").sum())
    assert_same(FOUND["trend_12_months"], year.where(MOVE.index >= MOVE.index[0] + pd.Timedelta("365D")))


def test_carry_is_smoothed_over_the_days_that_have_one_and_lapses_without():
    carry = pd.Series(CORN.bars.carry, MOVE.index) / (16 * volatility_in_pandas(MOVE))
    assert_same(
        FOUND["carry_60"], 3 * carry.dropna().ewm(span=60, min_periods=30).mean().reindex(MOVE.index).ffill()
    )
    ending = CORN._replace(bars=replace(CORN.bars, carry=np.where(np.arange(len(MOVE)) < 500, 5.0, np.nan)))
    assert np.flatnonzero(forecasts([ending], ["carry_10"])[0]["carry_10"])[-1] == 499 + 59


def test_skew_is_against_the_skewness_of_a_years_moves():
    window = STANDARDISED.rolling(250, min_periods=125)
    count = window.count()
    skewness = window.skew() * (count - 2) / np.sqrt(count * (count - 1))  # without the sample's correction
    assert_same(FOUND["skew"], -3.5 * skewness.ewm(span=62, min_periods=31).mean())


def test_season_sums_the_coming_two_months_of_earlier_years():
    today, dates = MOVE.index[-1], MOVE.index
    thens = [today - pd.Timedelta(days=length) for length in (365, 730, 1096, 1461)]
    seen = pd.concat(STANDARDISED[(dates > then) & (dates <= then + pd.Timedelta(days=61))] for then in thens)
    assert FOUND["season"][-1] == pytest.approx(1.2 * seen.sum() / len(seen) ** 0.5, abs=1e-6)
    assert not FOUND["season"][dates < "2012-01-04"].any()


@pytest.mark.parametrize(
    ("asset_class", "side"), [("Equity", 1), ("Sector", 1), ("Bond", 1), ("Vol", -1), ("FX", 0), ("", 0)]
)
def test_the_premium_goes_by_the_asset_class(asset_class, side):
    assert {*forecasts([series("X", weekdays(5), asset_class=asset_class)], ["premium"])[0]["premium"]} == {
        side
    }


def test_the_turn_of_the_month_is_ordered_the_day_before():
    stocks = series("X", weekdays(15, "2024-07-22"), asset_class="Equity")
    ordered = stocks.bars.time_ns[forecasts([stocks], ["turn_of_month"])[0]["turn_of_month"] == 1]
    assert pd.to_datetime(ordered).strftime("%m-%d").tolist() == ["07-30", "07-31", "08-01", "08-02"]


def test_the_mixes_have_the_published_weights_among_the_rules_with_a_view():
    trends = np.mean([FOUND[f"trend_{span}"][-1] for span in (16, 32, 64)])
    carries = (FOUND["carry_10"][-1] + FOUND["carry_60"][-1]) / 2
    assert FOUND["trend_carry"][-1] == pytest.approx(1.25 * (0.6 * trends + 0.4 * carries))
    no_curve = CORN._replace(bars=replace(CORN.bars, carry=np.zeros(0)))
    assert forecasts([no_curve], ["trend_carry"])[0]["trend_carry"][-1] == pytest.approx(1.25 * trends)
    assert sum(TREND_CARRY_WEIGHTS.values()) == pytest.approx(1) == sum(LIBRARY_WEIGHTS.values())
    viewed = {name: weight for name, weight in LIBRARY_WEIGHTS.items() if FOUND[name][-1]}
    assert LIBRARY_WEIGHTS.keys() - viewed.keys() == {"relative_carry", "relative_skew", "premium"}
    mean = np.average([FOUND[name][-1] for name in viewed], weights=[*viewed.values()])
    assert FOUND["library"][-1] == pytest.approx(1.7 * mean)


def stocks(time_ns, moves):
    return series("ES", time_ns, 30 * MINUTE_NS, "Equity", calendar=PRODUCTS["ES"], moves=moves)


def held(own, name):
    """The Chicago time at which each bar opens that has a position, and its forecast."""
    values = forecasts([own], [name])[0][name]
    rows = np.flatnonzero(values)
    return dict(zip(local(own.bars.time_ns[rows] + own.bars.bar_ns), values[rows].tolist(), strict=True))


def test_the_last_half_hour_follows_the_move_since_the_last_cash_close():
    time_ns = days("2024-03-04", "2024-03-06", "08:00", "16:00", bar="30min")
    moves = np.zeros((3, 16))
    moves[0, 14], moves[1, 5], moves[1, 13], moves[2, 12] = (
        3,
        -2,
        -50,
        -1,
    )  # after the cash close, 15:00, it rose
    assert held(stocks(time_ns, moves.ravel()), "last_half_hour") == {"03-05 14:30": 1, "03-06 14:30": -1}


def test_the_overnight_drift_holds_stocks_for_europes_open_in_summer_and_winter():
    time_ns = days("2024-03-08", "2024-03-11", "00:00", "05:00", bar="30min")
    expected = {f"{day} {time}": 1 for day in ("03-08", "03-11") for time in ("01:00", "01:30")}
    assert held(own := stocks(time_ns, None), "overnight_drift") == expected
    assert held(own._replace(bars=replace(own.bars, asset_class="Bond")), "overnight_drift") == {}


def test_an_hour_follows_its_own_earlier_days():
    time_ns = days("2024-03-11", "2024-03-18", "08:00", "12:00", bar="30min")
    moves = np.zeros((6, 8))
    moves[:, 4] = 1, 2, -1, 3, -1, 100  # at 10:00
    forecast = pytest.approx(1.2 * 4 / 16**0.5)
    assert held(stocks(time_ns, moves.ravel()), "same_hour_5") == {
        "03-18 10:00": forecast,
        "03-18 10:30": forecast,
    }


@pytest.mark.parametrize(("closes", "first_known"), [("16:00", "01-03 15:30"), ("15:00", "01-04 08:30")])
def test_a_slow_rule_waits_within_a_day_until_the_session_is_known_to_be_over(closes, first_known):
    own = stocks(days("2024-01-03", "2024-01-04", "08:30", closes, bar="30min"), None)
    assert local(own.bars.time_ns[forecasts([own], ["premium"])[0]["premium"] == 1])[0] == first_known


def test_the_manual_lists_every_rule():
    page = (ROOT / "docs" / "library.md").read_text(encoding="utf-8")
    assert [name for name in RULES if f"`{name}`" not in page] == []


def test_each_rules_year_is_in_its_row_of_the_page():
    rows = (ROOT / "docs" / "library.md").read_text(encoding="utf-8").splitlines()
    for name, rule in RULES.items():
        [row] = [row for row in rows if row.startswith("| `") and f"`{name}`" in row.split("|")[1]]
        assert f" {rule.year}" in row
        assert name == "library" or f"{rule.year})" in rule.meaning
    assert RULES["library"].year == max(rule.year for rule in RULES.values())
