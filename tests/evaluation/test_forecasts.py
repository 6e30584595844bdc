import numpy as np
import pytest

from algos.classic.scoring import realised_returns
from data.series.build import market_from_bars
from envs.record import Orders, followed
from envs.rules import Rules, Window
from envs.settings import EnvSettings
from evaluation.diagnostics.thoughts import scores_behind
from evaluation.strategies.base import watched
from tests.evaluation.made import FREE, restless_policy, result_of
from tests.markets import on_the_clock
from tests.training import TWO_FOLDS, market, sessions


@pytest.fixture(scope="module")
def result():
    policy = restless_policy(market(), TWO_FOLDS, network={"ensemble": 2})
    return result_of(market(), policy, [sessions(5, 6), sessions(6, 8)])


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, [100 - 25 + 50, -50 + 100, 200]),
        ({"decision_bars": 2}, [50 + 100, 200]),
        ({"reward": "drawdown", "drawdown_penalty": 1}, [100 - 50 + 50, -100 + 100, 200]),
        ({"reward": "goal", "goal_usd": 240}, [60, 120, 240]),
        ({"reward": "goal", "goal_usd": 90, "decision_bars": 3, "fee_usd": 6}, [90]),
        ({"reward": "goal", "goal_usd": 999}, [0, 0, 0]),
    ],
)
def test_the_realised_return_is_the_training_reward_discounted(env, expected):
    on = on_the_clock(market_from_bars([5000, 5002, 5001, 5005]), env.get("decision_bars", 1))
    rules, window = Rules(on, EnvSettings(**FREE | env)), Window(1, 4)
    record = followed(rules.table[1:], rules.terms, Orders(np.ones(3, np.int64), rules.decided(window)))
    assert realised_returns(record, rules.decisions(window), rules.terms, gamma=0.5).tolist() == expected


def test_the_q_values_shown_are_those_that_the_agent_acted_on(result):
    statement, shown = result.statement, result.thoughts
    seen = result.strategy, statement.rules, result.windows
    q_values = scores_behind(*seen, watched(*seen), statement.rules.decisions(statement.window))
    np.testing.assert_array_equal(q_values.argmax(1) - 1, statement.position)
    np.testing.assert_array_equal(shown.scores.argmax(1) - 1, statement.position[shown.rows])


def test_the_predicted_distribution_is_whole_and_has_the_chosen_actions_mean(result):
    returns = result.thoughts.returns
    centres, width = (returns.edges[1:] + returns.edges[:-1]) / 2, np.diff(returns.edges)[0]
    assert (returns.predicted_share.sum(), returns.realised_share.sum()) == pytest.approx((1, 1), abs=1e-5)
    assert centres @ returns.predicted_share == pytest.approx(returns.expected.mean(), abs=width / 4)
    assert returns.expected.mean() > width
