import numpy as np

from data.features.targets import TARGET_NAMES
from data.series.build import market_from_bars

ZIGZAG = 5000.0 + np.arange(300) % 2  # every move is one point, and so is the volatility


def test_targets_are_the_coming_moves_in_units_of_volatility():
    market = market_from_bars(ZIGZAG)
    np.testing.assert_allclose(market.targets[200], [1, 1 / 5**0.5, 0, 1], rtol=1e-6)
    np.testing.assert_allclose(market.targets[201], [-1, -1 / 5**0.5, 0, 1], rtol=1e-6)
    assert not set(TARGET_NAMES) & set(market.feature_names)


def test_a_rolls_gap_is_no_target():
    after = np.arange(300) >= 150
    market = market_from_bars(4030 + 33 * after, rolled=np.arange(300) == 150)
    assert not market.targets.any()


def test_a_target_reads_exactly_as_far_ahead_as_the_market_says():
    market, other = market_from_bars(ZIGZAG), market_from_bars(ZIGZAG + 3 * (np.arange(300) >= 200))
    first_changed = (market.targets != other.targets).any(axis=1).argmax()
    assert first_changed == 200 - market.target_bars == 170
    assert not market.targets[-market.target_bars :].any()
