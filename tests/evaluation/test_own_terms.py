"""A market's own slippage, limit and currency, and rolls among closes alone, in the accounts."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from data.bars import PRICE_SCALE
from data.instruments.contracts import Contract
from data.series.build import market_from_bars
from data.times import DAY_NS
from data.universe import universe_with
from envs.compiled import CompiledRules
from envs.ledger import MICRO, SIZE_STEPS, Bar
from envs.notices import size_notices
from envs.pool import Pool
from envs.record import followed
from envs.rules import Rules, Window
from envs.settings import EnvSettings
from envs.tensors import TensorRules
from evaluation.accounts.tables import fill_table, trade_table
from evaluation.accounts.trading import on_every_bar
from tests.evaluation.made import account_of

DOLLARS = Contract("CORN", 0.25, 50, 2, 0)
EUROS = Contract("BUND", 0.25, 55, 0, 0, currency="EUR", point_value=50, fee_in_currency=2)
OWN = {"fee_usd": None, "slippage_ticks": None}


def closes(close, contract=DOLLARS, roll_move=None, usd_rate=None):
    """Daily bars of closes alone. A bar with a `roll_move` is a contract's first."""
    time_ns = np.busday_offset("2024-01-02", np.arange(len(close))).astype(np.int64) * DAY_NS
    moves = np.zeros(len(close)) if roll_move is None else np.array(roll_move)
    market = market_from_bars(
        close, open=close, rolled=moves != 0, time_ns=time_ns, bar_ns=DAY_NS, contract=contract
    )
    rates = None if usd_rate is None else np.array(usd_rate, np.float64)
    return replace(market, roll_move=np.rint(moves * PRICE_SCALE).astype(np.int64), usd_rate=rates)


def test_a_roll_among_closes_is_made_by_the_old_position_before_the_order_fills():
    market = closes([400, 402, 403, 430, 428], roll_move=[0, 0, 0, 7, 0])
    account = account_of(market, [1, 1, -1, -1], slippage_ticks=0, fee_usd=2)
    # Long from 402. It earns the roll's 7 points, and turns short only at 430.
    assert (account.profit / MICRO).tolist() == [-2, 50, -4 + 350 - 4, 100 - 2]
    fills = fill_table(account)
    assert [*zip(fills["contracts"], fills["price"], strict=True)] == [
        *((1, 402), (-1, 403), (1, 423), (-1, 430), (-1, 430), (1, 428))
    ]
    assert trade_table(account)["gross_pnl_usd"].tolist() == [400, 100]


def test_an_order_of_the_close_before_a_roll_misses_its_move():
    market = closes([400, 402, 430, 430], roll_move=[0, 0, 7, 0])
    assert account_of(market, [0, 1, 1], slippage_ticks=0, fee_usd=0).net_pnl_usd == 0


def test_a_stop_counts_the_move_over_a_roll_and_not_its_gap():
    market = closes([400, 402, 380, 431, 420], roll_move=[0, 0, -1, -3, 0])
    fills = fill_table(account_of(market, [1] * 4, slippage_ticks=0, stop_loss_ticks=12))
    assert fills[["price", "reason"]].iloc[-1].tolist() == [431, "stop"]


def test_a_move_is_converted_at_its_own_rate_and_a_position_is_not_revalued():
    market = closes([400, 402, 402, 406, 405], EUROS, usd_rate=[1, 1.1, 1.5, 1.2, 1.3])
    account = account_of(market, [1, 1, 1, 0], **OWN)
    side = 2 + 12.5  # euros, at the rate of the order's bar
    assert account.profit / MICRO == pytest.approx([-side, 0, 200 * 1.2, -50 * 1.3 - side * 1.2])
    assert fill_table(account)["price"].tolist() == [402.25, 404.75]
    assert fill_table(account)["fees_usd"].tolist() == [2, 2.4]


def test_nothing_is_held_before_the_first_rate():
    market = closes([400, 402, 407, 406, 405], EUROS, usd_rate=[np.nan, np.nan, np.nan, 1.2, 1.2])
    assert account_of(market, [1] * 4).statements[0].position.tolist() == [0, 0, 1, 1]


def test_risk_is_in_dollars_at_each_bars_rate():
    close, rates = 400 + np.arange(30) % 2 * 2, 1 + np.arange(30) / 100
    rules = Rules(closes(close, EUROS, usd_rate=rates), EnvSettings())
    assert rules.deviation_usd[5:] == pytest.approx(2 * 50 * rates[5:])


@pytest.mark.parametrize("env", [{}, {"stop_loss_ticks": 8, "take_profit_ticks": 12}])
def test_the_ledger_the_bars_and_the_trades_agree_to_the_micro_dollar(env):
    random = np.random.default_rng(0)
    close = 400 + np.cumsum(random.integers(-8, 9, 300)) / 4
    rolls = (random.random(300) < 0.1) * random.integers(1, 9, 300) / 4
    contract = replace(EUROS, fee_share=1e-4, slippage_points=0.07)
    market = closes(close, contract, rolls, random.uniform(0.9, 1.4, 300))
    wanted = np.repeat(random.integers(-2, 3, 60), 5)[1:]
    account = account_of(market, wanted, max_position=2, **OWN, **env)
    rules = account.statements[0].rules
    ledger = followed(rules.table[1:], rules.terms, on_every_bar(wanted)).profit
    assert np.array_equal(account.profit[:-1], ledger[:-1])
    assert trade_table(account)["net_pnl_usd"].sum() == pytest.approx(account.net_pnl_usd, abs=1e-6)
    assert fill_table(account)["fees_usd"].sum() == pytest.approx(account.fees.sum() / MICRO, abs=1e-6)


@pytest.mark.parametrize(
    ("own", "setting", "usd"),
    [
        ({}, None, 2 + 12.5),
        ({"slippage_ticks": 2}, None, 2 + 25),
        ({"slippage_ticks": 0}, None, 2),
        ({"slippage_points": 0.1}, None, 2 + 5),
        ({"slippage_ticks": 2}, 0, 2),
        ({"slippage_points": 0.1}, 3, 2 + 37.5),
        ({"fee_share": 0.001}, 0, 20),
    ],
)
def test_a_market_pays_its_own_costs_unless_a_setting_gives_them(own, setting, usd):
    pool = Pool(closes([400] * 9, replace(DOLLARS, **own)), EnvSettings(slippage_ticks=setting))
    assert pool.order_cost[-1] == usd * MICRO
    is_replaced = setting is not None and "fee_share" not in own
    assert any("env.slippage_ticks" in text for text in size_notices(pool, Window(1, 9))) == is_replaced


@pytest.mark.parametrize("rules_of", [CompiledRules, TensorRules])
def test_each_market_of_an_episode_has_its_own_limit(rules_of):
    limits = {"A": None, "B": 2, "C": 9}
    markets = [
        closes([400] * 9, replace(DOLLARS, root=root, max_position=most)) for root, most in limits.items()
    ]
    rules = rules_of(Pool(universe_with(markets, markets[0].description), EnvSettings(max_position=3)))
    state = rules.new_state(torch.tensor([1, 10, 19]), torch.tensor([8, 17, 26]))
    assert rules.step(state, torch.zeros(3, dtype=torch.int64))[0][2].tolist() == [-3, -2, -3]


@pytest.mark.parametrize("env", [{"max_position": 5}, {"target_volatility": 0.5}])
def test_no_account_holds_more_than_the_markets_limit(env):
    market = closes(400 + np.arange(30) % 2 * 2, replace(DOLLARS, max_position=2))
    statement = account_of(market, [env.get("max_position", 1)] * 29, **env).statements[0]
    assert statement.position.max() == 2
    assert Bar(*statement.rules.table.T).size.max() == 2 * SIZE_STEPS
