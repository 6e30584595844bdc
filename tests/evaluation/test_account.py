from dataclasses import replace

import numpy as np
import pytest
import torch

from data.bars import PRICE_SCALE
from data.series.build import build_market, market_from_bars
from envs import ledger
from envs.rules import Rules, Window, read_bar
from evaluation.strategies.base import watched
from tests.evaluation.made import account_of, restless_policy, result_of, statement_of
from tests.training import SESSION, TWO_FOLDS, market, sessions


def test_an_order_fills_at_the_next_open_and_the_account_pays_to_close():
    account = account_of(market_from_bars([5000, 5003, 5003], open=[5000, 5002, 5003]), 1)
    assert account.net_worth[0] == 100_035 * ledger.MICRO
    assert account.net_pnl_usd == 35 - 15


def test_ten_round_trips_at_a_constant_price_lose_300_dollars():
    assert statement_of(market_from_bars([5000] * 21), [1, 0] * 10).net_pnl_usd == -300


def test_a_roll_costs_a_round_trip_and_its_gap_is_no_profit():
    rolling = market_from_bars([4030, 4030, 4063, 4063], rolled=[0, 0, 1, 0])
    assert (statement_of(rolling, 1).profit / ledger.MICRO).tolist() == [-15, -30, -15]


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"decision_bars": 7, "action_mode": "order", "max_position": 3},
        {"decision_bars": 7},
        {"trading_hours": ("17:30", "20:00"), "daily_loss_limit_usd": 1500},
    ],
)
def test_a_backtest_equals_the_training_ledger_stepped_by_the_torch_network(env):
    policy = restless_policy(market(), env=env)
    rules, network = Rules(market(), policy.info.settings.env), policy.network()
    window = Window(4 * SESSION - 200, 4 * SESSION + 300)  # across the roll
    result = result_of(market(), policy, [window])
    statement = result.statement
    # The ledger's own record leaves the last position open, and the account pays to close it.
    net_worth = watched(result.strategy, statement.rules, [window]).account.net_worth
    np.testing.assert_array_equal(result.portfolio.net_worth[:-1], net_worth[:-1])

    bar, account = window.start - 1, rules.terms.new_account()
    while bar < window.end - 1:
        until = min(window.end - 1, rules.next_decision[bar])
        if not rules.decides[bar]:
            bar = until
            continue
        action = network(torch.from_numpy(rules.observe(bar, account))[None]).argmax().item()
        bar, account, _, _ = ledger.step(bar, until, account, action, read_bar, rules.table, rules.terms)
        assert account.net_worth == net_worth[bar - window.start]
    assert np.count_nonzero(np.diff(statement.position)) >= 3


def test_each_window_is_traded_by_its_own_fold():
    policy = restless_policy(market(), TWO_FOLDS)
    for fold, action in enumerate((2, 0)):
        policy.weights["advantage.bias"].view(2, 3, -1)[fold, action, -1] = 1e4  # all mass on the top atom
    statement = result_of(market(), policy, [sessions(5, 6), sessions(6, 8)]).statement
    assert statement.position.tolist() == [1] * SESSION + [-1] * 2 * SESSION


@pytest.mark.parametrize("cut", [5 * SESSION + 20, 6 * SESSION, 7 * SESSION + 501])
def test_prices_from_a_bar_on_change_no_position_up_to_and_during_that_bar(cut):
    policy, windows, bars = (
        restless_policy(market(), TWO_FOLDS),
        [sessions(5, 6), sessions(6, 8)],
        market().bars,
    )

    def positions(jump):
        later = (np.arange(len(bars)) >= cut) * jump * PRICE_SCALE
        moved = replace(
            bars, **{name: getattr(bars, name) + later for name in ("open", "high", "low", "close")}
        )
        changed = build_market(moved, market().contract, contracts=["ESH4", "ESM4"])
        result = result_of(changed, policy, windows)
        accounts = result.portfolio, result.baselines["momentum"], result.baselines["reversion"]
        return np.stack([account.statements[0].position for account in accounts])

    same, up, down, known = positions(0), positions(300), positions(-300), cut - windows[0].start + 1
    np.testing.assert_array_equal(up[:, :known], same[:, :known])
    np.testing.assert_array_equal(down[:, :known], same[:, :known])
    assert (up != down).any(1).all()
