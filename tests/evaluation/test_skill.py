"""The size that follows the evidence, and a forecast policy outside its run."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from algos.job import Fold
from algos.policy import FULL_SIZE, Policy, Size
from data.features.sets import with_feature_set, with_named_features
from data.universe import as_universe, universe_with
from envs.rules import Rules, Window, observed
from evaluation.diagnostics.thoughts import scores_behind
from evaluation.holdout import trade_holdout
from evaluation.live import LivePolicy
from evaluation.replay import replay
from evaluation.statistics.skill import believed_sharpe, evidence_before, size_after
from evaluation.statistics.verdict import profit_p_value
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
    job = forecast_job(folds, env=env, network={"ensemble": 2}, train={"epochs": 8})
    bars = observed(as_universe(market(24)), job.settings.env)
    return Policy.of(trained(job, bars).network, bars, job, 8)


def promising(policy, *sharpes):
    promise = torch.tensor(sharpes).repeat_interleave(policy.members.seeds)[:, None, None]
    return replace(policy, weights=policy.weights | {"promise": promise})


def record(wins, losses):
    """Its sum over its root mean square is the wins less the losses."""
    return np.repeat([100.0, -100.0], [wins, losses])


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
def test_without_a_promise_it_takes_a_t_value_of_a_half_to_trade_at_all(daily, reason):
    # The first has a mean of 10 and a standard error of 11.5, the second 5 and 14.4.
    size = size_after(daily, None, 252)
    assert (size.share == 0 and reason in size.reason) if reason else size == FULL_SIZE


@pytest.mark.parametrize(
    ("wins", "losses", "prior"), [(6, 14, 1), (130, 122, 0), (980, 1036, 0.6), (0, 1, 1)]
)
def test_the_believed_sharpe_ratio_is_the_mean_of_its_posterior(wins, losses, prior):
    sharpe, sessions = np.linspace(-40, 40, 80_001), wins + losses
    density = 0.9 * stats.norm.pdf(sharpe, prior, 0.5**0.5) + 0.1 * stats.norm.pdf(sharpe, prior, 12**0.5)
    density *= stats.norm.pdf((wins - losses) / sessions**0.5, sharpe * (sessions / 252) ** 0.5)
    assert believed_sharpe(record(wins, losses), prior, 252) == pytest.approx(np.average(sharpe, 0, density))


@pytest.mark.parametrize(
    ("daily", "promised", "share"),
    [
        ([], 0.3, 0.6),
        ([0] * 2000, 0.3, 0.6),
        ([0] * 2000, 5, 1),
        ([0] * 2000, 0, 0),
        (record(202, 198), 0.2, 0.4),  # 4 / 400 * √400 is just what was promised
        # Two years at 0. The parts have variances of 1 and 12.5, so chances of 0.9 / e^0.5 to 0.1 / √12.5 /
        # e^0.04, or 95.3% to 4.7%, and means of 1/2 and 1/25. That is 0.478.
        (record(400, 400), 1, 0.96),
        (record(400, 400), 5, 0.96),
        (np.append(record(400, 400), [0] * 2000), 1, 0.96),
    ],
)
def test_the_size_is_the_believed_sharpe_ratio_over_a_half(daily, promised, share):
    size = size_after(daily, promised, sessions_a_year=400)
    assert (size.share, size.reason is None) == (share, share == 1)


def test_a_reason_never_rounds_up_to_full_size_and_says_when_the_promise_was_cut():
    assert "of 0.49 (full size needs 0.5)" in size_after([], 0.496, 400).reason
    assert "from 1.00 to 0.48" in size_after(record(400, 400), 1, 400).reason
    assert "from 1.00, the most that counts" in size_after(record(400, 400), 3, 400).reason


def test_a_month_of_plain_losses_cuts_the_size_and_a_bad_week_does_not():
    month = record(10, 10) - 200 / 19**0.5
    assert stats.ttest_1samp(month, 0).statistic == pytest.approx(-2)
    assert size_after(month, 1, 252).share < 0.25
    assert size_after(record(1, 4), 1, 252) == FULL_SIZE


def test_the_size_rises_with_the_evidence_and_never_jumps():
    shares = [size_after(record(126, 126) + usd, 1, 252).share for usd in np.arange(-20, 10, 0.02)]
    assert (shares[0], shares[-1]) == (0, 1)
    assert np.diff(shares).min() >= 0 and np.diff(shares).max() < 0.011


def test_sizes_that_follow_the_earlier_windows_make_the_profit_test_no_kinder():
    passed = []
    for daily in np.random.default_rng(0).normal(size=(2000, 4, 252)):
        shares = [[size_after(daily[:end].ravel(), 0.5, 252).share] for end in (1, 2, 3)]
        passed.append([profit_p_value((daily[1:] * size).ravel()) <= 0.05 for size in (shares, 1)])
    sized, full = np.mean(passed, 0)
    assert 0 < sized <= full == pytest.approx(0.05, abs=0.01)


def test_a_window_is_judged_on_all_that_came_before_it_and_on_nothing_of_its_own():
    full = account_of(hourly([[9], [9], [-90], [-90], [1], [1]]), 1, **FREE)
    found = evidence_before([-100, 90], full, [Window(1, 3), Window(3, 5), Window(5, 7)])
    everything = [-100, 90, *(50 * points for points in (9, 9, -90, -90, 1, 1))]
    assert [daily.tolist() for daily in found] == [everything[:end] for end in (2, 4, 6, 8)]


def test_a_windows_own_bars_change_the_size_of_the_next_and_not_its_own(policy):
    def sizes(bars):
        result = trade_holdout(bars, promising(policy, 0.3, 0.3), WINDOWS, [0.0])[0]
        return [fold.size for fold in result.strategy.folds]

    def mirrored_from(row):
        """The features stay, so that it takes the same sides against the opposite moves."""
        [own] = (bars := policy.reading(market(24))).markets
        prices = {
            name: np.append(getattr(own, name)[:row], 2 * own.open[row] - getattr(own, other)[row:])
            for name, other in (("open", "open"), ("high", "low"), ("low", "high"), ("close", "close"))
        }
        return universe_with([replace(own, **prices)], bars.description)

    first, second = sizes(policy.reading(market(24)))
    assert sizes(mirrored_from(WINDOWS[1].start)) == [first, second]
    own, later = sizes(mirrored_from(WINDOWS[0].start))
    assert later < own == first == 0.6 < second


def test_a_window_without_skill_is_left_out_and_the_result_says_what_it_would_have_made(policy):
    bars, policy = policy.reading(market(24)), promising(policy, 0.0, 1.0)
    full, _ = trade_holdout(bars, policy, WINDOWS, None)
    result, afterwards = trade_holdout(bars, policy, WINDOWS, [-100, -200])
    assert not result.statement.position[:SESSION].any()
    assert result.statement.position[SESSION:].any()
    assert afterwards.tolist() == [-100, -200, *full.portfolio.session_profit_usd()]
    made = dollars(full.statement.profit[:SESSION].sum() / 1e6)
    assert result.summary["notices"][0].startswith("The agent stayed out of window 1: in the 2 earlier")
    assert result.summary["notices"][0].endswith(f"It would have made {made}.")
    assert result.summary["without_staying_out"]["net_pnl_usd"] == full.statement.net_pnl_usd
    assert [(window["size"], bool(window["stays_out"])) for window in result.summary["windows"]] == [
        (0, True),
        (1, False),
    ]


def test_a_smaller_window_holds_less_and_the_result_says_what_full_size_would_have_made(policy):
    bars, policy = policy.reading(market(24)), promising(policy, 0.3, 1.0)
    full, result = (trade_holdout(bars, policy, WINDOWS, shown)[0] for shown in (None, [0.0]))
    assert 0 < abs(result.statement.position[:SESSION]).sum() < abs(full.statement.position[:SESSION]).sum()
    made, at_full = (dollars(own.statement.profit[:SESSION].sum() / 1e6) for own in (result, full))
    notice, window = result.summary["notices"][0], result.summary["windows"][0]
    assert notice.startswith("The agent traded window 1 at 60% of full size")
    assert notice.endswith(f"made {made} there, and at full size it would have made {at_full}.")
    assert (window["size"], window["stays_out"]) == (0.6, None)
    assert replace(result).without_staying_out.net_pnl_usd == full.portfolio.net_pnl_usd  # traded anew
    assert [seed.folds for seed in result.strategy.seeds()] == [result.strategy.folds] * 2


def test_a_size_scales_the_expected_move_and_leaves_the_stored_weights(policy, tmp_path):
    policy.sized([FULL_SIZE, Size(0.25, "it lost")]).save(path := tmp_path / "policy.safetensors")
    smaller, rules = Policy.load(path), Rules(policy.reading(market(24)).markets[0], policy.info.settings.env)
    seen = rules.observations(np.arange(*WINDOWS[1]))
    quarter, whole = (own.ensemble(1).forecast(seen) for own in (smaller, policy))
    assert whole.any() and quarter == pytest.approx(whole / 4)
    torch.testing.assert_close(smaller.weights, policy.weights, rtol=0, atol=0)


def test_a_saved_policy_that_stays_out_does_so_in_a_backtest_and_live(policy, tmp_path):
    policy.sized([FULL_SIZE, Size(0, "it lost")]).save(path := tmp_path / "policy.safetensors")
    result = replay(Policy.load(path), market(24), "2024-03-26")
    assert not result.statement.position.any()
    assert "stayed out: it lost. It would have made" in result.text
    live, bars = LivePolicy(path, "ES", "1m"), feed(market(24))
    live.warm_up(bars[:-20])
    with pytest.warns(UserWarning, match="stays out of the market: it lost"):
        assert {live.on_bar(*bar) for bar in bars[-20:]} == {0}


def test_the_live_policy_builds_the_features_and_repeats_a_smaller_backtest_across_a_session_break(
    policy, tmp_path
):
    smaller = policy.sized([FULL_SIZE, Size(0.6, "it lost")])
    smaller.save(path := tmp_path / "policy.safetensors")
    assert "cash.vwap" in policy.info.feature_names
    with pytest.warns(UserWarning, match="60% of full size: it lost"):
        assert_same_as_backtest(
            LivePolicy(path, "ES", "1m"), smaller, market(24), 23 * SESSION - 60, 23 * SESSION + 240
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
    assert np.polyfit(returns.expected, returns.realised, 1)[0] == pytest.approx(1, abs=0.2)
    assert returns.predicted_share.sum() == pytest.approx(1)
    held = np.flatnonzero(np.abs(result.statement.before) == 2)[:50]
    seen = result.strategy, result.statement.rules, WINDOWS
    assert scores_behind(*seen, watched(*seen), held)[:, 2] == pytest.approx(-2 * 14.65, rel=1e-3)
