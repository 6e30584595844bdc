"""`env.delay_bars`, from the envs to the verdict."""

from dataclasses import replace
from functools import cache

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch

from algos.forecast.outcomes import market_outcomes, units
from algos.job import Fold
from algos.policy import Policy
from data.errors import DataError
from data.series.build import market_from_bars
from data.universe import as_universe
from envs.ledger import MICRO
from envs.pool import Pool
from envs.rules import Rules, Window
from envs.settings import EnvSettings
from envs.tensors import Episodes
from envs.vector import FuturesVectorEnv, place
from evaluation.changes import read_changes, with_changes
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import Contest, Strategy, trade
from evaluation.strategies.baselines import Random
from evaluation.strategies.ridge import Ridge
from ops.errors import RunError
from tests.evaluation.made import COSTS, FREE, account_of, restless_policy
from tests.markets import days, market_at, on_dates, trending
from tests.training import forecast_job, small_job, trained
from tune_configs.settings.space import read_dimension

CHANCE = np.random.default_rng(0)
CLOSE = 5000 + np.cumsum(CHANCE.integers(-4, 5, 200)).astype(float)
OPEN = np.append(5000, CLOSE[:-1]) + CHANCE.integers(-2, 3, 200)
MARKET, WANTED = market_from_bars(CLOSE, open=OPEN), CHANCE.integers(-1, 2, 200)  # at each close
WEEKS = market_at(days("2024-01-22", "2024-02-02", "07:00", "16:00"), noise=3)
HARD = {"decision_bars": 2, "trading_hours": ["08:30", "15:00"], "stop_loss_volatility": 1.5}


class Sides(Strategy):
    name = "sides"

    def forecast(self, rules, window):
        return np.sign(rules.market.close - rules.market.open)[window.closes]


def in_pandas(wanted, delay):
    """The position on each bar and its profit: $50 a point, and $15 a side."""
    bars, held = pd.DataFrame({"open": OPEN, "close": CLOSE}), pd.Series(wanted).shift(1 + delay).fillna(0)
    points = held * (bars.close - bars.open) + held.shift() * (bars.open - bars.close.shift())
    return held[1:].to_numpy(), (50 * points - 15 * held.diff().abs())[1:].to_numpy()


@pytest.mark.parametrize(("delay", "every"), [(0, 1), (1, 1), (7, 1), (2, 5), (300, 1)])
def test_a_strategys_profit_is_that_of_a_shift_in_pandas(delay, every):
    settings = EnvSettings(**COSTS, delay_bars=delay, decision_bars=every)
    decided = pd.Series(np.sign(CLOSE - OPEN)).where((np.arange(200) + 1) % every == 0).ffill().fillna(0)
    held, profit = in_pandas(decided, delay)
    traded = trade(Sides(settings), Pool(MARKET, settings), [Window(1, 200)])
    assert traded.statements[0].position.tolist() == held.tolist()
    assert traded.net_pnl_usd == profit.sum() - 15 * abs(held[-1])


def test_gymnasium_fills_an_order_that_many_steps_later_and_shows_the_latest_at_once():
    options = {"data": MARKET, "delay_bars": 3, "feature_set": 1, **COSTS}
    env, start = gymnasium.make("envs:Futures-v0", **options), pd.Timestamp(MARKET.time_ns[0], tz="UTC")
    env.reset(options={"start": start.isoformat()})
    seen, rewards, _, _, infos = zip(*(env.step(wanted + 1) for wanted in WANTED[:-1]), strict=True)
    held, profit = in_pandas(WANTED, 3)
    assert ([info["position"] for info in infos], list(rewards)) == (held.tolist(), profit.tolist())
    assert np.array(seen)[:, -2].tolist() == WANTED[:-1].tolist()


@pytest.mark.parametrize("more", [HARD, HARD | {"target_volatility": 0.3, "action_mode": "order"}])
def test_every_env_and_the_backtest_come_to_one_account(more):
    options = more | {"delay_bars": 3, "feature_set": 1, "episode_bars": 1000, "num_envs": 1}
    start, pool = {"start": "2024-01-29T15:15:00Z"}, Pool(WEEKS, EnvSettings(**options))
    single = gymnasium.make("envs:Futures-v0", data=WEEKS, **options).unwrapped
    envs = [gymnasium.make_vec("envs:Futures-v0", data=WEEKS, **options)]
    envs += [FuturesVectorEnv(place(pool, fast=fast), [Window(0, len(WEEKS))], [1]) for fast in (False, True)]
    for env in (single, *envs):
        env.reset(options=start)
    first, orders, ahead = single._bar, np.zeros(len(WEEKS), np.int64), {}
    for action in np.random.default_rng(1).integers(0, 3, 40).tolist():
        bar = single._bar
        seen, reward, *_, info = single.step(action)
        orders[bar] = single._waiting[-1 - (single._bar - bar - 1)]
        queued, plain, compiled = (env.step([action]) for env in envs)
        assert queued[1].item() == pytest.approx(reward) and queued[4]["position"] == info["position"]
        assert plain[1] == compiled[1] and torch.equal(envs[1].state, envs[2].state)
        for theirs in (queued, plain, compiled):
            np.testing.assert_allclose(theirs[0][0, -2:], seen[-2:], 1e-6)
        ahead[single._bar + 3] = plain[4]["net_worth"].item()
        last = single._bar, info["net_worth"]

    class Same(Strategy):
        name = "same"

        def forecast(self, rules, window):
            return orders[window.closes]

    (statement,) = trade(Same(pool.settings), pool, [Window(first + 1, len(WEEKS))]).statements
    net_worth = dict(enumerate(100_000 + np.cumsum(statement.profit) / MICRO, first + 1))
    assert statement.position.any() and net_worth[last[0]] == pytest.approx(last[1])
    assert [net_worth[bar] for bar in ahead] == pytest.approx(list(ahead.values()))


def test_hours_end_on_time_and_a_stop_acts_in_its_bar():
    wanted = np.ones(len(WEEKS) - 1, np.int64)
    soon, late = (
        account_of(WEEKS, wanted, trading_hours=HARD["trading_hours"], delay_bars=n) for n in (0, 2)
    )
    assert late.statements[0].position.tolist() == soon.statements[0].position.tolist()
    falling = market_from_bars(5000 - 2.0 * np.arange(8), open=5002 - 2.0 * np.arange(8))
    assert account_of(falling, wanted[:7], stop_loss_ticks=4, delay_bars=2).net_pnl_usd == -50 - 30


def test_a_portfolios_contracts_are_those_that_it_would_have_ordered_without_the_delay():
    universe = trending().universe
    window, sized = on_dates(universe, 700, 800), {"target_volatility": 0.1, "initial_cash_usd": 1e7}
    soon, late = (
        trade(Sides(settings), Pool(universe, settings), [window]).statements
        for settings in (EnvSettings(**sized, delay_bars=n) for n in (0, 2))
    )
    for first, second in zip(soon, late, strict=True):
        assert abs(first.position).max() > 1 and second.position.tolist() == [0, 0, *first.position[:-2]]


def test_a_saved_policy_takes_a_delay_and_reads_no_price_that_came_after_its_decision():
    market = market_from_bars(np.tile(CLOSE, 4))
    policy, window = restless_policy(market, (Fold(Window(0, 300), Window(300, 400)),)), Window(400, 800)
    late = with_changes(policy, read_changes(["env.delay_bars=2"]))
    soon, later = (
        trade(agent := Agent(each), Pool(market, agent.settings), [window]) for each in (policy, late)
    )
    assert len({*soon.statements[0].position}) > 1  # by its open profit too
    assert later.statements[0].position.tolist() == [0, 0, *soon.statements[0].position[:-2]]


def test_the_random_rival_holds_as_much_within_the_hours():
    settings = EnvSettings(trading_hours=HARD["trading_hours"], delay_bars=4)
    traded = trade(Sides(settings), pool := Pool(WEEKS, settings), windows := [Window(9, len(WEEKS))])
    random = trade(Random.against(Contest(traded, windows, [])), pool, windows)
    assert sorted(random.statements[0].position) == sorted(traded.statements[0].position)


def test_the_move_that_is_learned_begins_at_the_delayed_fill_and_ends_inside_the_window():
    rules = Rules(MARKET, EnvSettings(delay_bars=2))
    outcomes = market_outcomes(rules)
    rows = outcomes.known_in(rules, [Window(0, 100)])
    assert rows[-1] + 4 == 99
    assert outcomes.move[rows] * units(rules)[rows] / MICRO == pytest.approx(
        50 * np.diff(OPEN)[rows + 3], 1e-5
    )


def test_no_episode_fills_an_order_beyond_its_window():
    tensors = place(Pool(MARKET, EnvSettings(delay_bars=5, num_envs=64)))
    assert Episodes.of(FuturesVectorEnv(tensors, [Window(0, 50)], [1]).state).last_bar.max() == 49 - 5
    assert tensors.last_bars([Window(0, 50)]).item() == 49 - 5
    with pytest.raises(DataError, match=r"env\.delay_bars is 5"):
        FuturesVectorEnv(tensors, [Window(0, 6)], [1])


@cache
def foretold(lasts):
    """Its one feature is the side of the next bar's drift, which is drawn anew every so many bars."""
    chance = np.random.default_rng(0)
    side = np.repeat(chance.choice([-1, 1], 6000), lasts)[:6000]
    close = 5000 + np.cumsum(np.append(0, side[:-1]) + chance.integers(-2, 3, 6000)).astype(float)
    hint = {"features": side[:, None].astype("f4"), "feature_names": ("hint",), "feature_bounds": (1.0,)}
    return as_universe(replace(market_from_bars(close, open=np.append(5000, close[:-1])), **hint))


@pytest.mark.parametrize("learner", ["forecast", "classic", "ridge"])
@pytest.mark.parametrize(("lasts", "delay", "is_learned"), [(1, 0, True), (1, 1, False), (40, 1, True)])
def test_an_edge_of_one_bar_is_gone_with_a_delay_and_a_slow_one_is_learned(learner, lasts, delay, is_learned):
    universe, fold = foretold(lasts), Fold(Window(0, 4000), Window(4000, 6000))
    sections = {"env": FREE | {"fee_usd": 2.5, "delay_bars": delay}, "learner": {"lr": 0.01, "gamma": 0.5}}
    job = (forecast_job if learner == "forecast" else small_job)((fold,), **sections)
    pool = Pool(universe, job.settings.env)
    if learner == "ridge":
        contest = Contest(
            trade(Sides(pool.settings), pool, [fold.validation]), [fold.validation], [fold.train]
        )
        traded = trade(Ridge.against(contest), pool, [fold.validation])
    else:
        loop = trained(job, universe)
        traded = trade(Agent(Policy.of(loop.network, universe, job, 4)), pool, [fold.validation])
        assert sum(loop.validate().session_profit_usd[0]) == pytest.approx(traded.net_pnl_usd)
    share = traded.net_pnl_usd / (50 * 2000)  # of what the drift pays. Luck has a deviation of 0.04
    assert share > 0.7 if is_learned else abs(share) < 0.15
    if learner == "forecast":  # the one that weighs its evidence before it trades
        assert traded.held.any() == is_learned


def test_a_search_may_not_search_it():
    with pytest.raises(RunError, match="is a cost"):
        read_dimension("env.delay_bars", [0, 1], "mine.toml")
