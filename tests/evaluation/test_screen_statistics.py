"""The screen's arithmetic, against worked values and plain pandas."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from evaluation.screen import statistics


def profits_of(signals, moves, lengths, date=None):
    """[dates, lengths, ideas]"""
    date = np.arange(len(moves)) if date is None else date
    profits = np.zeros((date[-1] + 1, 1, len(lengths), signals.shape[1]))
    statistics.add_profits(
        profits, signals.astype(np.float32), np.array(lengths), moves[:, None].copy(), date
    )
    return profits[:, 0]


def test_a_signal_is_standardised_by_its_own_past():
    values = np.random.default_rng(0).standard_t(2, (200, 2)).astype(np.float32)
    values[:, 1] = 7
    past = pd.Series(values[:, 0]).expanding()
    expected = ((values[:, 0] - past.mean()) / past.std(ddof=0)).fillna(0).clip(-4, 4)
    found = statistics.standardised(values)
    assert found[:, 0] == pytest.approx(expected, abs=1e-5)
    assert not found[:, 1].any()


def test_a_horizon_holds_the_signals_mean_less_what_is_sold_back():
    signal, moves = np.random.default_rng(0).standard_normal((2, 60))
    held = pd.Series(signal).rolling(5, min_periods=1).sum() / 5
    position = held - (held / np.arange(60, 0, -1)).cumsum()
    date = np.arange(60) // 4
    expected = (position * moves).groupby(date).sum()
    assert profits_of(signal[:, None], moves, [5], date)[:, 0, 0] == pytest.approx(expected, abs=1e-5)


def test_a_drift_earns_nothing_whatever_the_signal():
    signals = np.column_stack((np.ones(50), np.arange(50), np.random.default_rng(0).random(50)))
    assert profits_of(signals, np.ones(50), [1, 10]).sum(0) == pytest.approx(np.zeros((2, 3)), abs=1e-9)


def test_a_t_value_is_students_unless_dates_move_with_the_next():
    alternating, running = np.array([3.0, -1, 3, -1]), np.array([3.0, 3, -1, -1])
    assert statistics.t_values(alternating) == pytest.approx(stats.ttest_1samp(alternating, 0).statistic)
    assert statistics.t_values(running) == pytest.approx(4 / np.sqrt((16 + 2 * 4) * 4 / 3))
    assert statistics.t_values(np.zeros(4)) == 0


def test_a_fold_of_two_dates_needs_a_t_value_of_over_12_to_show_2():
    assert statistics.as_normal(np.array([12.706, -12.706, 0]), 2) == pytest.approx(
        [1.96, -1.96, 0], abs=1e-3
    )
    assert statistics.as_normal(np.array([1.962, 1e9]), 1000) == pytest.approx([1.96, 37.05], abs=1e-2)


def test_slow_signals_of_a_drifting_walk_have_standard_t_values_at_long_horizons():
    """A regression on overlapping moves gives a deviation near 7 here, and its mean is under 0."""
    found = []
    for moves in 0.1 + np.random.default_rng(0).standard_normal((300, 1500)):
        path = pd.Series(moves).cumsum().shift(fill_value=0)
        signals = np.column_stack((path - path.ewm(span=300).mean(), path)).astype(np.float32)
        profits = profits_of(statistics.standardised(signals), moves - moves.mean(), [100])
        found.append(statistics.t_values(profits)[0])
    assert np.abs(np.mean(found, 0)).max() < 0.25
    assert 0.7 < np.std(found, 0).min() <= np.std(found, 0).max() < 1.1


def test_a_p_value_pays_for_both_signs_and_for_every_horizon():
    by_horizon = np.array([[-3.0], [0.0], [0.0]])
    assert statistics.p_values(by_horizon, 101) == pytest.approx([3 * 2 * stats.t.sf(3, 100)])


def test_what_the_built_in_ones_find_lowers_no_bar_for_your_own():
    p, is_own = np.array([1e-9, 1e-9, 1e-9, 0.03, 0.8]), np.array([False, False, False, True, True])
    assert statistics.q_values(p, np.zeros(5, bool))[3] == pytest.approx(0.03 * 5 / 4)
    assert statistics.q_values(p, is_own)[3:] == pytest.approx([0.03 * 2, 0.8])


def test_what_an_idea_adds_is_what_a_regression_on_the_built_in_ones_leaves():
    one, two, new = np.random.default_rng(0).standard_normal((3, 500))
    signals = np.column_stack((one, one + 3 * two, 2 * one + new, one - two, np.zeros(500)))
    left = signals @ statistics.residual_weights(signals.T @ signals, np.arange(5) >= 2)
    for column, known in ((0, [1]), (2, [0, 1])):
        fitted = signals[:, known] @ np.linalg.lstsq(signals[:, known], signals[:, column], rcond=None)[0]
        assert left[:, column] == pytest.approx(signals[:, column] - fitted, abs=0.02)
    assert not left[:, 3:].any()
