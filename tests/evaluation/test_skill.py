"""The stay-out rule, and a forecast policy outside its run."""

import numpy as np
import pytest

from algos.job import Fold
from algos.policy import Policy
from data.features.sets import with_feature_set, with_named_features
from data.universe import as_universe
from envs.rules import Window, observed
from evaluation.diagnostics.thoughts import scores_behind
from evaluation.holdout import trade_holdout
from evaluation.live import LivePolicy
from evaluation.replay import replay
from evaluation.statistics.skill import lack_of_skill, reasons_to_stay_out
from evaluation.strategies.base import watched
from evaluation.wording import dollars
from tests.evaluation.made import FREE, account_of, hourly, restless_policy
from tests.evaluation.test_live import assert_same_as_backtest, feed
from tests.training import SESSION, forecast_job, market, sessions, trained

WINDOWS = sessions(22, 23), sessions(23, 24)


@pytest.fixture(scope="module")
def policy():
    env = {"feature_set": 2, "drop_features": ["views"], "max_position": 2}
    folds = [Fold(sessions(19, end), sessions(end - 1, end)) for end in (21, 22)]
    job = forecast_job(folds, env=env, network={"ensemble": 2}, train={"epochs": 2})
    bars = observed(as_universe(market(24)), job.settings.env)
    return Policy.of(trained(job, bars).network, bars, job, 2)


@pytest.mark.parametrize(
    ("daily", "reason"),
    [
        ([30, -10, 10], None),
        ([30, -20, 5], "made $15.00 (t = 0.3"),
        ([29, -10], "t = 0.4"),  # 9.5 / 19.5 = 0.487
        ([-5, -7], "lost $12.00"),
        ([0, 0], "nothing worth a trade"),
    ],
)
def test_skill_is_a_t_value_of_a_half(daily, reason):
    # The first has a mean of 10 and a standard error of 11.5, the second 5 and 14.4.
    assert reason in lack_of_skill(daily) if reason else lack_of_skill(daily) is None


def test_a_window_is_judged_on_all_that_came_before_it_and_on_nothing_of_its_own():
    free = account_of(hourly([[9], [9], [-90], [-90], [1], [1]]), 1, **FREE)
    reasons = reasons_to_stay_out([-100, 90], free, [Window(1, 3), Window(3, 5), Window(5, 7)])
    assert [reason is None for reason in reasons] == [False, True, False, False]
    assert "in the 8 earlier sessions" in reasons[-1]


def test_a_window_without_skill_is_left_out_and_the_result_says_what_it_would_have_made(policy):
    bars = policy.reading(market(24))
    free, _ = trade_holdout(bars, policy, WINDOWS, None)
    result, afterwards = trade_holdout(bars, policy, WINDOWS, [-100, -200])
    assert not result.statement.position[:SESSION].any()
    assert result.statement.position[SESSION:].any()
    assert afterwards is None
    made = dollars(free.statement.profit[:SESSION].sum() / 1e6)
    assert result.summary["notices"][0].startswith(
        "The agent stayed out of window 1: in the 2 earlier sessions"
    )
    assert result.summary["notices"][0].endswith(f"It would have made {made}.")
    assert result.summary["without_staying_out"]["net_pnl_usd"] == free.statement.net_pnl_usd


def test_a_saved_policy_that_stays_out_does_so_in_a_backtest_and_live(policy, tmp_path):
    policy.staying_out([None, "it lost"]).save(path := tmp_path / "policy.safetensors")
    result = replay(Policy.load(path), market(24), "2024-03-26")
    assert not result.statement.position.any()
    assert "stayed out: it lost. It would have made" in result.text
    live, bars = LivePolicy(path, "ES", "1m"), feed(market(24))
    live.warm_up(bars[:-20])
    with pytest.warns(UserWarning, match="stays out of the market: it lost"):
        assert {live.on_bar(*bar) for bar in bars[-20:]} == {0}


def test_the_live_policy_builds_the_features_and_repeats_the_backtest_across_a_session_break(
    policy, tmp_path
):
    policy.save(path := tmp_path / "policy.safetensors")
    assert "cash.vwap" in policy.info.feature_names
    assert_same_as_backtest(
        LivePolicy(path, "ES", "1m"), policy, market(24), 23 * SESSION - 60, 23 * SESSION + 60
    )


def test_a_replay_builds_what_a_market_of_the_second_set_left_out(policy):
    fewer = with_feature_set(market(24), 2, drop=["cash"])
    results = (replay(policy, bars, "2024-03-26").statement.position for bars in (fewer, market(24)))
    assert np.array_equal(*results)


def test_a_history_too_short_for_the_features_is_named(policy, tmp_path):
    policy.save(path := tmp_path / "policy.safetensors")
    live, bars = LivePolicy(path, "ES", "1m"), feed(market(24))
    live.warm_up(bars[:300])
    with pytest.warns(UserWarning, match="look back up to 60 sessions"):
        live.on_bar(*bars[300])


def test_a_backtest_says_when_a_slow_rule_has_too_little_before_it():
    bars = with_named_features(market(24), ["return_1", "rule.skew"])
    result = replay(restless_policy(bars, [Fold(sessions(1, 2), sessions(2, 3))]), market(24), "2024-03-26")
    assert any("173 sessions" in warning for warning in result.warnings)


def test_the_report_sets_the_forecast_beside_the_move_that_followed_in_dollars(policy):
    result = trade_holdout(policy.reading(market(24)), policy, WINDOWS, None)[0]
    returns, bars = result.thoughts.returns, market(24)
    # The move after a window's last decision ends beyond that window.
    moves = np.concatenate([np.diff(bars.open[slice(*window)]) for window in WINDOWS]) / 1e9 * 50 * 2
    assert returns.realised == pytest.approx(moves, abs=0.01)
    assert np.polyfit(returns.expected, returns.realised, 1)[0] == pytest.approx(1, abs=0.35)
    assert returns.predicted_share.sum() == pytest.approx(1)
    held = np.flatnonzero(np.abs(result.statement.before) == 2)[:50]
    seen = result.strategy, result.statement.rules, WINDOWS
    assert scores_behind(*seen, watched(*seen), held)[:, 2] == pytest.approx(-2 * 14.65, rel=1e-3)
