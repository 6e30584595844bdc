"""ES has ticks of 0.25 points and $12.50. A side costs $15, of which $2.50 is the fee."""

import numpy as np
import pytest

from algos.policy import Policy
from data.series.build import market_from_bars
from data.times import HOUR_NS
from envs.pool import Pool
from envs.rules import Window
from envs.settings import EnvSettings
from envs.single import FuturesEnv
from evaluation.accounts.limits import exit_metrics
from evaluation.accounts.tables import fill_table, trade_table
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import trade
from tests.evaluation.made import COSTS, account_of
from tests.markets import on_the_clock
from tests.training import TWO_FOLDS, forecast_job, trained

BRACKET = {"stop_loss_ticks": 8, "take_profit_ticks": 12}  # a long from 5000 has them at 4998 and 5003
QUIET = (5000, 5001, 4999, 5000)


def bars(*rows, **options):
    """Each is (open, high, low, close), after a first bar at 5000."""
    open_, high, low, close = np.array([(5000,) * 4, *rows], np.float64).T
    return market_from_bars(close, open=open_, high=high, low=low, **options)


def positions(account):
    return account.statements[0].position.tolist()


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("second", "net_usd", "reason", "ambiguous"),
    [
        ((5000, 5001, 4998.25, 5001), 50 - 30, "order", 0),
        ((5000, 5001, 4998, 5001), -100 - 30, "stop", 0),  # a touch is enough
        ((4995, 5001, 4994, 5001), -250 - 30, "stop", 0),  # at the open that gapped past it
        ((5000, 5003, 4999, 5001), 50 - 30, "order", 0),  # a touch is not
        ((5000, 5003.25, 4999, 5001), 150 - 17.5, "target", 0),
        ((5000, 5009, 4990, 5008), -100 - 30, "stop", 1),
        ((5005, 5009, 4990, 5008), 150 - 17.5, "target", 0),  # the open has passed it already
        ((4995, 5009, 4990, 5008), -250 - 30, "stop", 0),
    ],
)
def test_stops_and_targets_have_their_worked_values(side, second, net_usd, reason, ambiguous):
    rows = 5000 + side * (np.array([QUIET, second]) - 5000)
    account = account_of(bars(*rows[:, [0, 1, 2, 3] if side > 0 else [0, 2, 1, 3]]), side, **BRACKET)
    assert account.net_pnl_usd == net_usd
    assert trade_table(account)[["net_pnl_usd", "exit_reason"]].values.tolist() == [[net_usd, reason]]
    assert exit_metrics(account)["ambiguous_bars"] == ambiguous
    assert positions(account) == [side, side]


def test_a_stop_acts_in_the_bar_of_its_entry_and_counts_from_that_open_before_slippage():
    account = account_of(bars((5010, 5011, 5008, 5011)), 1, **BRACKET)
    assert fill_table(account)["price"].tolist() == [5010.25, 5007.75]
    assert trade_table(account)["bars"].tolist() == [1]


@pytest.mark.parametrize("decision_bars", [1, 2])
def test_a_side_stays_shut_until_something_else_is_asked_for(decision_bars):
    on = on_the_clock(bars((5000, 5000, 4990, 5000), *[QUIET] * 9), decision_bars)
    wanted = [1, 1, 1, 1, 1, 1, 0, 0, 1, 1]
    account = account_of(on, wanted, **BRACKET, decision_bars=decision_bars)
    assert positions(account) == [1, 0, 0, 0, 0, 0, 0, 0, 1, 1]
    assert positions(account_of(on, [1, -1, 1, *[0] * 7], **BRACKET))[:3] == [1, -1, 1]


def test_a_trade_keeps_its_stop_through_a_roll_and_an_added_contract():
    on = bars(
        (5000, 5001, 4999, 4999), (5049, 5050, 5048.25, 5049), (5049, 5049, 5040, 5040), rolled=[0, 0, 1, 0]
    )
    fills = fill_table(account_of(on, [1, 1, 2], **BRACKET, max_position=2))
    assert fills[["contracts", "price", "reason"]].values.tolist()[-1] == [-2, 5047.75, "stop"]


def test_a_stop_in_typical_moves_is_fixed_at_the_entry_in_whole_ticks():
    swings = [(5000 + 2 * (n % 2), 5002, 5000, 5002 - 2 * (n % 2)) for n in range(200)]  # a move is 2 points
    on = bars(*swings, (5000, 5030, 5000, 5030), (5030, 5030, 4900, 4900))
    account = account_of(on, [0] * 200 + [1, 1], stop_loss_volatility=1.3)
    assert fill_table(account)["price"].tolist() == [5000.25, 5000 - 2.5 - 0.25]


@pytest.mark.parametrize(
    ("check", "second", "day_usd"),
    [
        ("close", (5000, 5000, 4950, 4953), -2365 - 15),
        ("intrabar", (5000, 5000, 4950, 4953), -15 - 79 * 12.5 - 15),  # the first tick with a loss of $1,000
        ("intrabar", (5000, 5000, 4950, 5000), -15 - 79 * 12.5 - 15),
        ("intrabar", (4960, 5000, 4950, 4953), -2000 - 30),
    ],
)
def test_the_daily_loss_limit_acts_at_the_close_or_as_a_stop(check, second, day_usd):
    on = bars(QUIET, second, *[(second[3],) * 4] * 2)
    account = account_of(on, 1, daily_loss_limit_usd=1000, daily_loss_check=check)
    assert (account.net_pnl_usd, positions(account)) == (day_usd, [1, 1, 0, 0])


def test_a_stop_has_one_unit():
    with pytest.raises(ValueError, match="stop_loss_ticks and stop_loss_volatility are both set"):
        EnvSettings(stop_loss_ticks=4, stop_loss_volatility=2)


def walked(on, wanted, stop, target, limit):
    """Net worth after each bar, by walking the price a tick at a time: first against the position."""
    prices = np.column_stack((on.open, on.high, on.low, on.close)) // 250_000_000
    cash = held = entry = shut = day_start = 0
    halted, found = False, [0]

    def fill(contracts, price, cost=15):
        nonlocal cash, held
        cash, held = cash - contracts * price * 12.5 - abs(contracts) * cost, held + contracts

    for (open_, high, low, close), asked, session, before in zip(
        prices[1:], wanted, on.session[1:], on.session, strict=False
    ):
        if session != before:
            halted, day_start = False, found[-1]
        shut *= asked * shut > 0
        asked *= not (halted or shut)
        entry = open_ if asked * held <= 0 else entry
        fill(asked - held, open_)
        side, (worst, best) = np.sign(held), (low, high) if held > 0 else (high, low)
        for price in [*range(open_, worst, -side), *range(worst, best + side, side)] if held else ():
            gain = side * (price - entry)
            if gain <= -stop or gain > target:
                shut = side
                fill(-held, *((price, 15) if gain < 0 else (entry + side * target, 2.5)))
            elif cash + held * price * 12.5 - day_start <= -limit:
                fill(-held, price)
            if not held:
                break
        found.append(cash + held * close * 12.5)
        halted |= found[-1] - day_start <= -limit
    return found[1:]


@pytest.mark.parametrize("seed", range(5))
def test_the_ledger_equals_a_walk_of_every_tick_in_a_backtest_and_in_the_env(seed):
    random = np.random.default_rng(seed)
    gap, body = random.integers(-6, 7, (2, 600)) / 4
    close = 5000 + np.cumsum(gap + body)
    above, below = random.integers(0, 9, (2, 600)) / 4
    high, low = np.maximum(close - body, close) + above, np.minimum(close - body, close) - below
    on = market_from_bars(close, open=close - body, high=high, low=low, bar_ns=HOUR_NS)
    wanted = random.integers(-2, 3, 200).repeat(3)[1:]
    env = BRACKET | {"daily_loss_limit_usd": 610, "daily_loss_check": "intrabar", "max_position": 2}
    account, expected = account_of(on, wanted, **env), walked(on, wanted, 8, 12, 610)
    assert (np.cumsum(account.profit)[:-1] / 1e6).tolist() == expected[:-1]
    assert min(list(exit_metrics(account).values())[:3]) > 0
    assert sum(account.statements[0].on_side(side).net_pnl_usd for side in (1, -1)) == account.net_pnl_usd

    stepped = FuturesEnv(Pool(on, EnvSettings(**COSTS, **env, episode_bars=600)), Window(0, 600))
    stepped.reset(options={"start": "2025-03-12T14:30:00Z"})
    assert [stepped.step(each + 2)[4]["net_worth"] - 100_000 for each in wanted] == expected


@pytest.mark.parametrize("env", [{}, {"decision_bars": 7, "action_mode": "order", "max_position": 2}])
def test_validation_carries_a_trade_and_its_stop_from_session_to_session(env):
    job = forecast_job(TWO_FOLDS, env=env | {"stop_loss_ticks": 30, "take_profit_volatility": 9})
    loop = trained(job)
    pool = loop.tensors.rules
    policy = Policy.of(loop.network, pool.market, job, 4)
    for index, daily in enumerate(loop.validate().session_profit_usd):
        account = trade(Agent(policy.fold(index)), pool, [TWO_FOLDS[index].validation])
        assert daily == pytest.approx(account.session_profit_usd())
        assert exit_metrics(account)["stops"] > 0
