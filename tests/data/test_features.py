from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from data.features.built_in import FEATURE_NAMES, LOOKBACK, compute_features, latest_features
from data.series.build import market_from_bars
from data.simulated import Simulation, simulated_market
from tests.data.samples import feature


@pytest.fixture(scope="module")
def market():
    """Long enough to span two of the blocks that features are computed in, and a roll."""
    return simulated_market(Simulation(sessions=13))


def by_pandas(market):
    """The formulas of docs/features.md, in floating point."""
    price = pd.DataFrame({name: getattr(market, name) / 1e9 for name in ("open", "high", "low", "close")})
    move = price.close - price.close.shift().mask(market.rolled).fillna(price.open)
    close, volume = move.cumsum(), pd.Series(market.volume, dtype=float)
    high, low = close + price.high - price.close, close + price.low - price.close
    time = pd.Series(pd.to_datetime(market.time_ns, utc=True))
    clock = time.dt.tz_convert("America/Chicago").dt.tz_localize(None) + pd.Timedelta(hours=7)
    session, angle = clock.dt.date, 2 * np.pi * (60 * clock.dt.hour + clock.dt.minute) / 1380

    def mean(values, bars):
        return values.rolling(bars).mean()

    def rms(bars):
        return np.sqrt(mean(move**2, bars))

    def contrast(a, b):
        return (a - b) / (a + b)

    def position(top, bottom):
        return ((2 * close - top - bottom) / (top - bottom)).fillna(0)

    def so_far(values):
        return values.groupby(session).cumsum()

    sigma, weights = rms(120), np.round(1024 * 0.8 ** np.arange(24))
    session_sigma = sigma * np.sqrt(so_far(volume * 0 + 1))
    columns = {f"return_{n}": close.diff(n) / (sigma * n**0.5) for n in (1, 2, 3, 5, 10, 20, 60, 120, 240)}
    for short, long in ((10, 40), (60, 240)):
        scale = sigma * (long - short) / (3 * long) ** 0.5
        columns[f"trend_{short}_{long}"] = (mean(close, short) - mean(close, long)) / scale
    for n in (20, 120):
        columns[f"stretch_{n}"] = (close - mean(close, n)) / (sigma * (n / 3) ** 0.5)
        columns[f"channel_{n}"] = position(high.rolling(n).max(), low.rolling(n).min())
    for n in (5, 15, 60):
        period, length = time.dt.floor(f"{n}min"), pd.Timedelta(minutes=n)
        moves = move.groupby(period).sum()
        span = high.groupby(period).max() - low.groupby(period).min()
        for part, values in (("return", moves), ("range", span / 2), ("trend", moves.rolling(4).sum() / 2)):
            known = values.set_axis(values.index + length).reindex(
                time + pd.Timedelta("1min"), method="ffill"
            )
            columns[f"view_{n}_{part}"] = known.to_numpy() / (sigma * n**0.5)
    return columns | {
        "trend_fast": sum(w * move.shift(age) for age, w in enumerate(weights))
        / (sigma * np.linalg.norm(weights)),
        "efficiency_60": mean(move, 60) / mean(move.abs(), 60),
        "rsi_14": 2 * mean(move.clip(lower=0), 14) / mean(move.abs(), 14) - 1,
        "autocorrelation_120": (move * move.shift()).rolling(120).sum() / (move**2).rolling(121).sum(),
        "range_1": (high - low) / (2 * sigma),
        "range_14": mean(high - low, 14) / (2 * sigma),
        "close_in_bar": position(high, low),
        "volatility_ticks": contrast(sigma, 10 * 0.25),
        "volatility_15": contrast(rms(15), sigma),
        "volatility_day": contrast(sigma, rms(1440)),
        "volume_1": contrast(volume, mean(volume, 60)),
        "volume_15": contrast(mean(volume, 15), mean(volume, 1440)),
        "signed_volume_20": mean(np.sign(move) * volume, 20) / mean(volume, 20),
        "session_sin": np.sin(angle),
        "session_cos": np.cos(angle),
        "session_channel": position(high.groupby(session).cummax(), low.groupby(session).cummin()),
        "session_return": so_far(move) / session_sigma,
        "session_vwap": (close - so_far(volume * close) / so_far(volume)) * 3**0.5 / session_sigma,
    }


def test_every_feature_equals_its_documented_formula(market):
    expected = by_pandas(market)
    assert sorted(expected) == sorted(FEATURE_NAMES)
    for name, bound in zip(market.feature_names, market.feature_bounds, strict=True):
        wanted = np.clip(expected[name], -bound, bound)[LOOKBACK:]
        np.testing.assert_allclose(feature(market, name)[LOOKBACK:], wanted, atol=1e-4, err_msg=name)


def assert_live_equals_batch(market, rows):
    for row in rows:
        features, volatility = latest_features(market.bars[max(row + 1 - LOOKBACK, 0) : row + 1])
        np.testing.assert_array_equal(features, market.features[row], f"row {row}")
        assert volatility == market.volatility[row]


def test_the_newest_bars_features_from_a_window_equal_the_batch_bit_for_bit(market):
    roll = int(market.rolled.argmax())
    edges = [0, 1, 119, LOOKBACK - 1, LOOKBACK, 16_383, 16_384, roll - 1, roll, roll + LOOKBACK - 1]
    assert_live_equals_batch(market, edges + np.random.default_rng(0).integers(len(market), size=60).tolist())


def test_a_window_equals_the_batch_on_real_bars_with_their_holes_and_holidays(nq_year):
    after_holes = np.flatnonzero(np.diff(nq_year.time_ns) > 60 * 10**9) + 1
    assert_live_equals_batch(nq_year, [*after_holes[::4], *np.flatnonzero(nq_year.rolled)])


def test_at_10_03_the_newest_five_minute_bar_covers_09_55_to_10_00():
    def view_at_10_03(minute_of_the_move):
        close = 5000 + 0.25 * (np.arange(50, 63) >= minute_of_the_move)  # bars opening from 09:50 to 10:02
        return feature(market_from_bars(close, start="2025-03-12T09:50:00Z"), "view_5_return")[-1]

    assert [minute for minute in range(51, 63) if view_at_10_03(minute)] == [55, 56, 57, 58, 59]


@pytest.mark.parametrize("count", [1, 2, 300])
@pytest.mark.parametrize("jump", [0, 8e6])
@pytest.mark.parametrize("volume", [0, 2**40])
def test_features_stay_within_their_bounds_on_flat_wild_and_short_series(count, jump, volume):
    with np.errstate(all="raise"):
        market = market_from_bars(jump * (np.arange(count) % 50 == 1), volume=volume)
    assert (np.abs(market.features) <= market.feature_bounds).all()
    assert (market.volatility > 0).all()


def test_the_size_of_a_rolls_gap_changes_no_feature(market):
    lift = 10**11 * np.cumsum(market.rolled)
    prices = {name: getattr(market, name) + lift for name in ("open", "high", "low", "close")}
    np.testing.assert_array_equal(compute_features(replace(market.bars, **prices))[0], market.features)
