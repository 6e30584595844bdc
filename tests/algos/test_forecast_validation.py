"""Validation from a table of answers, against the same network asked at every close, and a backtest."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from algos.forecast.spread import SpreadHead
from algos.job import Fold
from algos.policy import Policy
from benchmarks.correlated_markets import ACCOUNT
from envs import ledger
from envs.ledger import MICRO
from envs.record import Orders
from envs.rules import Window, read_bar
from evaluation.accounts.trading import book
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import trade
from tests.gpu.test_gpu import FORECAST_ENVS, STOPS, universe
from tests.markets import on_dates
from tests.training import SESSION, forecast_job, market, sessions, trained

ENVS = FORECAST_ENVS | {
    "two contracts": {"max_position": 2},
    "decisions by the clock": {"decision_bars": 7},
    "orders": {"action_mode": "order", "max_position": 3},
    "stops between decisions": STOPS | {"decision_bars": 7},
    "sizing": ACCOUNT | {"decision_bars": 3},
    "plain torch": {"max_position": 2},
    "several markets without sizing": {
        "initial_cash_usd": 5e6,
        "decision_bars": 3,
        "stop_loss_volatility": 2,
    },
}
# Each has the end of a session in it, and the first a roll.
FOLDS = tuple(Fold(sessions(n - 2, n - 1), Window(n * SESSION - 150, n * SESSION + 150)) for n in (4, 6))


@cache
def restless_loop(name):
    on, folds = market(), FOLDS
    if name.startswith("several markets"):  # of which one ends in the validation
        on = universe()
        folds = (Fold(on_dates(on, 500, 860), on_dates(on, 860, 920)),)
    train = {"epochs": 2, "fast": name != "plain torch"}
    loop = trained(forecast_job(folds, env=ENVS[name], network={"ensemble": 2}, train=train), on)
    loop.validate()
    with torch.no_grad():  # so that an answer from before would show, and every market is traded
        loop.network.linear_prior.copy_(torch.eye(1 + loop.network.features))
        loop.network.linear_weight.normal_(0, 0.03, generator=torch.Generator().manual_seed(0))
    return loop


def observed_alone(reader, network, rules, close, account):
    seen = torch.from_numpy(rules.observe(close, account))
    return torch.cat((seen, reader.at(rules, np.array([close]), network.slot(seen[None]))[0]))


@torch.no_grad()
def stepped(loop, fold, rules, window):
    """A row for each bar of one market. The last one pays to close.

    The network watches an account whose orders fill at once. The real one has them after the delay.
    """
    terms, rows, waiting = rules.terms, [], [None] * rules.settings.delay_bars
    account = real = terms.new_account()
    reader = loop.network.reader(2 * fold)
    for close in range(window.start - 1, window.end - 1):
        seen, bar = (
            observed_alone(reader, loop.network, rules, close, account),
            read_bar(rules.table, close + 1),
        )
        q_values = loop.network(seen.expand(len(loop.job.members), 1, -1))[2 * fold : 2 * fold + 2, 0].mean(0)
        action, order = ledger.standing_action(account, terms), ledger.standing_order(account, terms)
        wanted = None
        if rules.decides[close]:
            action = int(q_values.argmax())
            wanted = ledger.wanted_position(action, account.position, terms)
            order = ledger.in_contracts(wanted, account.position, bar.size, terms)
        before, account = account, ledger.advance(account, order, bar, terms)[0]
        due, *waiting = *waiting, wanted
        order = ledger.standing_order(real, terms)
        if due is not None:
            order = ledger.in_contracts(due, real.position, bar.size, terms)
        net_worth, real = real.net_worth, ledger.advance(real, order, bar, terms)[0]
        closing = abs(real.position) * rules.order_cost[close + 1] * (close + 2 == window.end)
        starts_session = not rows or not bar.same_session
        rows.append(
            {
                "date": rules.market.session[close + 1],
                "starts_session": starts_session,
                "starts_step": starts_session or rules.decides[close],
                "before": before,
                "after": account,
                "action": action,
                "side": np.sign(order),
                "q_values": q_values.numpy(),
                "profit_usd": (real.net_worth - net_worth - closing) / MICRO,
                "move_usd": rules.typical_move[close] / MICRO,
            }
        )
    return pd.DataFrame(rows)


@torch.no_grad()
def bets(loop, fold, rules, window, bars):
    """At each close, the last too: its side, times its forecast over the root of its risk, from 0.25 to 2."""
    network, closes = (
        loop.network.of_members(loop.job.members.rows(fold=fold)),
        range(window.start - 1, window.end),
    )
    states, reader = zip(closes, [*bars.before, bars.after.iloc[-1]], strict=True), network.reader(0)
    seen = torch.stack([observed_alone(reader, network, rules, *state) for state in states]).expand(2, -1, -1)
    decided, state = rules.decides[closes], network.state(seen)
    side = network(seen).mean(0).argmax(-1).numpy() - 1
    forecast = (network.forecasts(seen, state) * network.bet_weight[:, None]).sum(-1) / state.risk[
        ..., 0
    ].sqrt()
    return Orders(side * (side * forecast.mean(0).numpy()).clip(0.25, 2), decided)


@pytest.mark.parametrize("name", ENVS)
def test_validation_equals_the_network_stepped_through_the_ledger(name):
    loop = restless_loop(name)
    pool, found, tables = loop.tensors.rules, loop.validate(), []
    for index, (_, window) in enumerate(loop.job.folds):
        own = [
            stepped(loop, index, *part) for part in zip(pool.market_rules, pool.own_rows(window), strict=True)
        ]
        assert all(bars.side.nunique() > 1 for bars in own)
        bars = pd.concat(own, ignore_index=True)
        daily = bars.groupby("date").profit_usd.sum()
        error = 1e-6
        if pool.settings.target_volatility:  # a forecast's last digit may turn a rounding
            markets = zip(pool.market_rules, pool.own_rows(window), own, strict=True)
            daily = book(pool, window, [bets(loop, index, *part) for part in markets]).session_profit_usd()
            error = 0.01 * daily.std()
        assert found.session_profit_usd[index] == pytest.approx(list(daily), abs=error)

        bars["reward"] = bars.profit_usd / loop.network.reward_unit_usd[2 * index].item()
        if len(own) > 1:  # in typical moves, as known when the step began
            bars["reward"] /= bars.move_usd.where(bars.starts_step).ffill()
        assert found.session_reward[index] == pytest.approx(list(summed(bars, "reward", "starts_session")))
        tables.append(bars)

    bars, activity = pd.concat(tables, ignore_index=True), found.activity
    steps = bars[bars.starts_step]
    assert activity.action.tolist() == steps.action.tolist()
    np.testing.assert_allclose(activity.q_values, np.stack(steps.q_values), rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(activity.reward, summed(bars, "reward", "starts_step"), atol=1e-9)
    net_worth_usd = pool.settings.initial_cash_usd + summed(bars, "profit_usd", "starts_session")
    np.testing.assert_allclose(activity.net_worth_usd, net_worth_usd, rtol=0, atol=1e-6)
    assert found.steps.tolist() == summed(bars, "starts_step", "starts_session").tolist()
    for start, before in zip(found.start.T.tolist(), bars.before[bars.starts_session], strict=True):
        watched = tuple(start[2 : 2 + len(before)])  # under a delay, the real account follows
        assert watched == before._replace(net_worth=pool.terms.initial_cash)[: len(watched)]


def summed(bars, column, starts):
    return bars.groupby(bars[starts].cumsum())[column].sum()


@pytest.mark.parametrize("name", ENVS)
def test_validation_equals_a_backtest_of_its_window(name):
    loop = restless_loop(name)
    pool = loop.tensors.rules
    policy = Policy.of(loop.network, pool.market, loop.job, 2)
    for index, daily in enumerate(loop.validate().session_profit_usd):
        portfolio = trade(Agent(policy.fold(index)), pool, [loop.job.folds[index].validation])
        assert daily == pytest.approx(portfolio.session_profit_usd(), abs=1e-6)
        assert portfolio.contracts.sum() > 2
        exits = any(part.holdings.exit.any() for part in portfolio.statements)
        assert exits or not pool.settings.has_stops


def test_later_validations_run_no_spread_head_until_it_is_replaced(monkeypatch):
    loop = trained(forecast_job(FOLDS, env=ACCOUNT, train={"epochs": 1, "fast": False}))
    first, forward, bars = loop.validate(), SpreadHead.forward, []
    monkeypatch.setattr(SpreadHead, "forward", lambda *given: bars.append(len(given[1])) or forward(*given))
    assert loop.validate().calibration.deviation_ratio == pytest.approx(first.calibration.deviation_ratio)
    assert not bars
    loop.network.spread_weights.mul_(0.5)
    replaced, fresh = loop.validate(), type(loop.validator)(loop.network, loop.tensors, loop.job)()
    assert bars and torch.equal(replaced.activity.q_values, fresh.activity.q_values)
    assert replaced.calibration.deviation_ratio == fresh.calibration.deviation_ratio
    assert replaced.calibration.deviation_ratio != pytest.approx(first.calibration.deviation_ratio)


def test_a_step_is_free_only_in_the_trading_hours_and_before_a_daily_halt():
    def validated(**env):
        loop = trained(forecast_job([Fold(sessions(1, 2), sessions(2, 4))], env=env, train={"epochs": 1}))
        with torch.no_grad():  # always long
            loop.network.linear_prior.copy_(torch.eye(1 + loop.network.features))
            loop.network.linear_weight[:, 0] = 1000
        return loop.validate().activity.is_free

    assert validated() is None
    assert validated(trading_hours=("08:30", "15:00")).sum() == 2 * 390
    assert validated(fee_usd=5000, daily_loss_limit_usd=100).sum() == 2  # the first order costs more
