import math

import pytest
import torch
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from algos.activity import Activity
from callbacks.trading import TradingMetrics, averages, totals


def activity(action, reward, net_worth, q_values=(1.0, 2.0, 3.0)):
    q_rows = torch.tensor([q_values] * len(action))
    return Activity(torch.tensor(action), torch.tensor(reward), q_rows, torch.tensor(net_worth))


def epoch(root, *runners):
    """The scalars of an epoch in which each of `runners` saw one activity."""
    callback = TradingMetrics()
    loggers = [MetricsLogger() for _ in runners]
    for logger, seen in zip(loggers, runners, strict=True):
        callback.on_sample_end(metrics_logger=logger, samples=[seen])
    root.aggregate([logger.reduce() for logger in loggers], key="env_runners")
    result = root.compile() | {"learners": {"default_policy": {"loss": 0.5}}, "session_profit_usd": None}
    callback.on_train_result(result=result)
    return result["scalars"]


def test_the_figures_of_four_steps():
    figures = averages(totals(activity([0, 2, 2, 1], [1.0, -1.0, 3.0, 1.0], [90.0, 100.0, 140.0])))
    assert figures == pytest.approx(
        {
            **{"net_worth_min": 90, "net_worth_mean": 110, "net_worth_max": 140},
            **{"reward_mean": 1, "reward_std": math.sqrt(2), "tradable_share": 1},
            **{"action_share_SELL": 0.25, "action_share_HOLD": 0.25, "action_share_BUY": 0.5},
            **{"q_mean_SELL": 1, "q_mean_HOLD": 2, "q_mean_BUY": 3},
        }
    )


def test_actions_and_q_values_count_only_where_the_agent_may_trade():
    seen = activity([0, 0, 2, 1], [0.0, 0.0, 3.0, 1.0], [1.0])
    seen.q_values[:2] = 50
    figures = averages(totals(seen._replace(is_free=torch.tensor([False, False, True, True]))))
    assert [figures[f"action_share_{side}"] for side in ("SELL", "HOLD", "BUY")] == [0, 0.5, 0.5]
    assert (figures["q_mean_SELL"], figures["tradable_share"], figures["reward_mean"]) == (1, 0.5, 1)

    figures = averages(totals(seen._replace(is_free=torch.zeros(4, dtype=torch.bool))))
    assert (figures["action_share_SELL"], figures["tradable_share"]) == (0.5, 0)


def test_with_several_sizes_every_short_is_sell_and_every_long_is_buy():
    figures = averages(totals(activity([0, 1, 2, 4], [0.0] * 4, [1.0], q_values=(1.0, 2.0, 3.0, 4.0, 6.0))))
    assert [figures[f"action_share_{side}"] for side in ("SELL", "HOLD", "BUY")] == [0.5, 0.25, 0.25]
    assert [figures[f"q_mean_{side}"] for side in ("SELL", "HOLD", "BUY")] == [1.5, 3, 5]


def test_runners_count_by_their_steps():
    scalars = epoch(
        MetricsLogger(root=True), activity([0], [1.0], [5.0]), activity([2] * 9, [3.0] * 9, [7.0])
    )
    assert scalars["train/reward_mean"] == pytest.approx(2.8)
    assert (scalars["train/net_worth_min"], scalars["train/net_worth_max"]) == (5, 7)


def test_an_epoch_owes_nothing_to_the_one_before():
    root = MetricsLogger(root=True)
    epoch(root, activity([0], [100.0], [1.0, 1000.0]))
    scalars = epoch(root, activity([2], [1.0], [50.0]))
    assert (scalars["train/reward_mean"], scalars["train/action_share_BUY"]) == (1, 1)
    assert scalars["train/net_worth_min"] == scalars["train/net_worth_max"] == 50
