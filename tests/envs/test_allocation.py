import math
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls

from benchmarks.correlated_markets import universe_from
from benchmarks.positions import trade_positions
from data.errors import DataError
from data.instruments.calendars import Calendar
from data.instruments.contracts import CONTRACTS
from data.times import DAY_NS, HOUR_NS
from data.universe import Universe
from envs.allocation.rounds import allocate
from envs.allocation.state import HALF_LIFE, Closes, Mandate, Memory
from envs.notices import size_notices
from envs.pool import Pool
from envs.record import Orders
from envs.rules import Window
from envs.settings import SIZING_SETTINGS, EnvSettings
from evaluation.statistics.verdict import _p_values
from evaluation.strategies.base import trade
from evaluation.strategies.ridge import smoothed_bets
from evaluation.strategies.rules import Rule
from tests.markets import on_dates, staggered, zigzag

CAPITAL = 1e7 * math.sqrt(252)  # at 10%, a target of $1,000,000 a session
WARM_UP = 300


def shocks(markets, dates=500, together=0.0, seed=0):
    random = np.random.default_rng(seed)
    shared, own = random.normal(size=(dates, 1)), random.normal(size=(dates, markets))
    return np.sqrt(together) * shared + np.sqrt(1 - together) * own


def slow(markets, dates=500, seed=1):
    """Forecasts with a deviation of 1 and a memory of about 50 dates."""
    means = pd.DataFrame(shocks(markets, dates + 200, seed=seed)).ewm(alpha=0.02).mean().to_numpy()
    return (10 * means[200:]).clip(-2, 2)


def step(moves, forecast, deviation=100.0, cost=0.0, classes="", margin=0, most=None, **env):
    """[dates, markets] the contracts and the ideal after the warm-up, and the memory at the end."""
    dates, markets = moves.shape
    terms = {"margin_usd": margin, "max_position": most}
    named = [
        (f"M{i}", replace(CONTRACTS["ES"], asset_class=classes[i : i + 1], **terms)) for i in range(markets)
    ]
    mandate, memory = Mandate.of(named, EnvSettings(target_volatility=0.1, **env)), Memory.new(markets)
    date, market = np.indices(moves.shape)
    forecast = np.where(date < WARM_UP, np.nan, forecast)
    columns = np.broadcast_arrays(market, date, date, moves, deviation, cost, forecast)
    found = allocate(memory, mandate, Closes.of([column.flatten() for column in columns]), CAPITAL)
    return *found.reshape(2, dates, markets)[:, WARM_UP:], memory


@pytest.mark.parametrize("forecast", [0.25, -0.5, 1, 2])
def test_one_markets_bet_is_its_forecast_times_the_target(forecast):
    assert (step(shocks(1), forecast, cost=1)[0] == forecast * 10_000).all()


def test_the_correlations_are_those_of_pandas_up_to_the_date_before_the_last():
    moves = shocks(3, together=0.5).clip(-4, 4)
    products = [
        [pd.Series(first * second).ewm(halflife=HALF_LIFE).mean().iloc[-1] for first in moves[:-2].T]
        for second in moves[:-2].T
    ]
    deviation = np.sqrt(np.diag(products))
    assert step(moves, 1)[2].correlation == pytest.approx(products / np.outer(deviation, deviation))


@pytest.mark.parametrize("strength", [0, 0.2, 0.8])
def test_the_ideal_has_the_best_sharpe_ratio_that_is_against_no_forecast(strength):
    forecast = np.array([2, 0.1, 1, -0.5, 0, 1.5])
    _, ideal, memory = step(shocks(6, together=0.6), forecast, correlation_strength=strength)
    side = np.sign(forecast)[forecast != 0]
    shrunk = (strength * memory.correlation + (1 - strength) * np.eye(6))[forecast != 0][:, forecast != 0]
    root = np.linalg.cholesky(shrunk * np.outer(side, side))
    best = np.insert(side * nnls(root.T, np.linalg.solve(root, abs(forecast[forecast != 0])))[0], 4, 0)
    assert ideal[-1] / ideal[-1, 0] == pytest.approx(best / best[0], abs=0.01)
    assert (ideal[-1, 1] == 0) == (strength > 0)


def test_an_asset_classs_bets_are_cut_by_the_root_of_its_number_of_markets():
    ideal = step(shocks(5), 1, classes="aaaab", correlation_strength=0)[1][-1]
    assert ideal / ideal[-1] == pytest.approx([0.5] * 4 + [1])


@pytest.mark.parametrize(("size", "share"), [(0.5, 0.5), (1, 1), (2, 1)])
@pytest.mark.parametrize("together", [0, 0.5])
def test_a_portfolio_has_its_target_unless_its_forecasts_are_weak(together, size, share):
    moves = shocks(20, 1500, together)
    profit = 100 * (step(moves, size)[0][:-1] * moves[WARM_UP + 1 :]).sum(1)
    assert profit.std() / 1e6 == pytest.approx(share, rel=0.08)


def test_moves_that_stay_larger_than_foretold_cut_the_bets():
    moves = 1.5 * shocks(10, 1500)
    profit = 100 * (step(moves, 1)[0][:-1] * moves[WARM_UP + 1 :]).sum(1)
    assert profit[-500:].std() / 1e6 == pytest.approx(1, rel=0.2)


def test_stronger_forecasts_than_usual_take_more_risk_up_to_twice_the_target():
    forecast = np.where(np.arange(500) < 490, 1, 1.5)[:, None]
    ideal = step(shocks(4), forecast)[1]
    assert ideal[190] / ideal[189] == pytest.approx([1.5] * 4, rel=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_no_single_contract_more_or_less_would_track_better(seed):
    forecast, size = slow(6, seed=seed), np.random.default_rng(seed).uniform(0.1, 1.5, 6)
    held, ideal, memory = step(shocks(6, together=0.5), forecast, 1e6 * size)
    tracking = (memory.correlation + np.eye(6)) / 2

    def variance(contracts):
        error = (contracts - ideal[-1]) * size
        return error @ tracking @ error

    others = [held[-1] + sign * one for sign, one in product((1, -1), np.eye(6))]
    assert variance(held[-1]) <= min(variance(own) for own in others if (own * forecast[-1] >= 0).all())


def test_a_small_account_lets_one_market_stand_in_for_those_that_it_cannot_hold():
    held, ideal, _ = step(shocks(8, together=0.9), 1, deviation=5e5)
    assert not np.rint(ideal).any()
    assert {*held.sum(1)} <= {1, 2}


def test_a_trade_waits_until_the_ideal_has_left_a_band_and_goes_only_to_its_edge():
    forecast = np.r_[np.ones(WARM_UP + 1), 1.02, 1.3][:, None]
    held = step(shocks(1, len(forecast)), forecast, cost=2.0)[0][:, 0]
    variance = (0.02**2 + 0.25**2 + 5 * 0.05**2) / (2 + 5)
    band = (1.5 * 0.02 * variance / 0.025) ** (1 / 3)
    assert held.tolist() == [10_000, 10_000, pytest.approx(10_000 * (1.3 - band), abs=10)]


def test_dearer_markets_and_a_greater_aversion_trade_less():
    def turnover(**terms):
        return np.abs(np.diff(step(shocks(5), slow(5), **terms)[0], axis=0)).sum()

    assert turnover(cost=1, cost_aversion=0) == turnover() > turnover(cost=1) > turnover(cost=10)
    assert turnover(cost=1, cost_aversion=10) == pytest.approx(turnover(cost=10), rel=0.05)


@pytest.mark.parametrize("deviation", [100, 1e5], ids=["large account", "small account"])
@pytest.mark.parametrize("limit", ["contracts", "margin", "class", "stress"])
@pytest.mark.parametrize("seed", range(3))
def test_each_limit_is_kept_and_used_and_no_position_is_against_its_forecast(deviation, limit, seed):
    forecast, moves = slow(12, seed=seed), shocks(12, together=0.3, seed=seed)
    most, margin = round(2e5 / deviation), 20 * deviation
    terms = {
        "contracts": {"most": most},
        "margin": {"margin": margin, "max_margin_share": 0.2},
        "class": {"max_class_share": 0.3},
        "stress": {"max_stressed_risk": 1},
    }[limit]
    used = []
    for dates in range(WARM_UP + 1, 500, 9):
        held, _, memory = step(
            moves[:dates], forecast[:dates], deviation, deviation / 50, "aaaaaabbbccd", **terms
        )
        risk, correlation = held[-1] * deviation / 1e6, memory.correlation
        parts, both = risk * (correlation @ risk), np.outer(risk, risk)
        shares = {
            "contracts": abs(held).max() / most,
            "margin": abs(held).sum(1).max() * margin / (0.2 * CAPITAL),
            "class": np.add.reduceat(parts, [0, 6, 9, 11]).max() / max(parts.sum(), 1) / 0.3,
            "stress": np.sqrt((2 * correlation * both).clip(0, abs(both)).sum()),
        }
        used.append(shares[limit])
    assert 0.9 < max(used) <= 1 + 1e-9
    assert (held * forecast[WARM_UP:dates] >= 0).all()


def test_a_market_that_has_fallen_silent_gives_up_its_share():
    gone, whole = zigzag("A", days=330), zigzag("B")
    pool = Pool(Universe.of([gone, whole]), EnvSettings(target_volatility=0.1, initial_cash_usd=CAPITAL))
    held = trade_positions(pool, on_dates(pool.market, 300), [1, 1]).statements[1].position
    assert held[:35] == pytest.approx(1000, rel=0.05) and held[45:].min() > 1400


def test_a_backtest_that_ends_sooner_has_the_same_contracts():
    settings = EnvSettings(target_volatility=0.2, initial_cash_usd=2e6)
    rule = Rule(settings, "rule.trend_carry")
    pool = Pool(rule.reading(universe_from(staggered())), settings)
    start = pool.whole_window().start
    whole = {own.rules: own for own in trade(rule, pool, [Window(start, len(pool.market))]).statements}
    for share in (0.4, 0.7, 0.9):
        end = int(pool.market.session.searchsorted(pool.market.session[int(share * len(pool.market))]))
        for early in trade(rule, pool, [Window(start, end)]).statements:
            assert early.position.tolist() == whole[early.rules].position[: early.window.bars].tolist()
            assert early.position.any()


@pytest.mark.parametrize(("compounding", "rate"), [(False, 0.1), (True, 0), (True, 0.1)])
def test_compounding_sizes_by_the_net_worth_of_two_dates_before(compounding, rate):
    rising = zigzag(signs=np.resize((1, 1, -1), 60))
    env = {"compounding": compounding, "interest_rate": rate, "cost_aversion": 0, "fee_usd": 0}
    settings = EnvSettings(
        target_volatility=0.4, initial_cash_usd=CAPITAL, margin_usd=0, slippage_ticks=0, **env
    )
    statement = trade_positions(Pool(rising, settings), Window(10, 60), [1]).statements[0]
    capital, net_worth, expected = CAPITAL, CAPITAL, [8000] * 3
    days = np.diff(statement.date, prepend=statement.date[0])
    for profit, passed in zip(statement.profit[:-3] / 1e6, days, strict=False):
        net_worth = net_worth * (1 + rate) ** (passed / 365) + profit
        if compounding and abs(net_worth / capital - 1) > 0.05:
            capital = net_worth
        expected.append(round(8000 * capital / CAPITAL))
    assert statement.position.tolist() == expected
    assert (expected[-1] > 10_000) == compounding


def test_a_portfolio_that_compounds_takes_no_fixed_daily_limit():
    settings = EnvSettings(target_volatility=0.1, compounding=True, daily_loss_limit_usd=1000)
    with pytest.raises(DataError, match="Unset one of them"):
        Pool(Universe.of([zigzag("A"), zigzag("B")]), settings)


def test_a_limit_that_holds_the_account_back_is_named():
    settings = EnvSettings(target_volatility=0.1, initial_cash_usd=CAPITAL, max_margin_share=0.075)
    # The target takes 2,000 contracts, at $11,880 each: 15% of the capital.
    [notice] = size_notices(Pool(zigzag(), settings), Window(10, 400))
    assert notice.startswith("env.max_margin_share = 0.075 cuts average bets by 51%")


@pytest.mark.parametrize(
    ("env", "own", "start"),
    [
        ({"max_class_share": 0.25}, None, "env.max_class_share = 0.25 cuts average bets by 51%"),
        ({"max_position": 9}, 20, "env.max_position = 9 caps ES"),
        ({"max_position": 20}, 9, "The max_position of its terms caps ES"),
        ({"initial_cash_usd": 1e11, "margin_usd": 0}, None, "The ledger's limit of 1,000,000 contracts"),
        ({"margin_usd": 0.8 * CAPITAL}, None, "The starting cash can hold no ES"),
    ],
)
def test_every_other_limit_that_holds_it_back_is_named_too(env, own, start):
    market = replace(zigzag(), contract=replace(CONTRACTS["ES"], max_position=own))
    settings = EnvSettings(**{"target_volatility": 0.1, "initial_cash_usd": CAPITAL} | env)
    assert any(text.startswith(start) for text in size_notices(Pool(market, settings), Window(10, 400)))


@pytest.mark.parametrize("name", SIZING_SETTINGS)
def test_a_setting_of_the_step_is_refused_without_sizing(name):
    with pytest.raises(ValueError, match=rf"env\.{name} .* env\.target_volatility"):
        EnvSettings(**{name: name in ("compounding", "micros") or 0.5})


def test_reinvested_interest_does_not_take_the_margin_past_what_ends_the_account():
    env = {"compounding": True, "interest_rate": 0.5, "margin_usd": 1e5, "fee_usd": 0, "slippage_ticks": 0}
    settings = EnvSettings(target_volatility=0.1, initial_cash_usd=CAPITAL, **env)
    traded = trade_positions(Pool(zigzag(), settings), Window(10, 400), [1])
    assert traded.balances.interest_usd.sum() > 0.8 * CAPITAL
    assert (
        0.65 < (traded.margin / traded.net_worth)[:-1].min() < (traded.margin / traded.net_worth).max() < 0.76
    )


@pytest.mark.parametrize("env", [{}, {"delay_bars": 2}, {"compounding": True}])
@pytest.mark.parametrize(("between", "opens_again"), [(1e-9, False), (0, True), (-1e-9, True)])
def test_a_stopped_side_waits_for_its_forecast_to_leave_it_and_not_for_its_contracts(
    env, between, opens_again
):
    settings = EnvSettings(
        target_volatility=0.1, initial_cash_usd=1e6, cost_aversion=0, stop_loss_ticks=4, **env
    )
    forecast, falling = np.repeat([1, between, 1], 10), zigzag(signs=np.full(40, -1))
    position = trade_positions(Pool(falling, settings), Window(10, 40), [forecast]).statements[0].position
    assert position[:10].any() and position[10:].any() == opens_again


def test_a_market_that_repeats_anothers_day_before_is_sized_without_its_forecast():
    signs = np.sign(shocks(2, 401)).astype(int)
    own = {"EARLY": signs[:-1, 0], "LATE": signs[1:, 0], "OTHER": signs[1:, 1]}
    universe = Universe.of([zigzag(name, signs=moves) for name, moves in own.items()])
    pool = Pool(universe, EnvSettings(target_volatility=0.1, initial_cash_usd=CAPITAL, cost_aversion=0))
    window = on_dates(universe, 100)
    stronger = np.where(np.arange(pool.own_rows(window)[1].bars) < 50, 1, 2)
    before, after = (trade_positions(pool, window, [1, bets, 1]).statements for bets in (1, stronger))
    changed = [np.argmax(one.position != two.position) for one, two in zip(before, after, strict=True)]
    assert changed == [51, 50, 50]


def test_large_longs_and_small_shorts_at_random_are_no_timing_in_a_rising_market():
    random = np.random.default_rng(0)
    rising = zigzag(signs=np.where(random.random(1500) < 0.6, 1, -1))
    pool = Pool(
        rising, EnvSettings(target_volatility=0.1, initial_cash_usd=CAPITAL, fee_usd=0, slippage_ticks=0)
    )
    traded = trade_positions(pool, Window(10, 1500), [random.choice((2, -0.1), 1490)])
    profit, timing = _p_values(traded, without_gaps=False)
    assert profit < 0.001 and timing > 0.05


@pytest.mark.parametrize(("bar_ns", "last"), [(HOUR_NS, 2), (DAY_NS, 1.5)])
def test_ridge_bets_its_forecast_and_on_daily_bars_the_mean_of_the_last_week(bar_ns, last):
    sides = Orders(np.array([-1, 0, 1, 1, 1, 1, 1, 1]), np.arange(8) != 4)
    bets = smoothed_bets(sides, np.array([1, 1, 2, 2, -2, 2, 2, 2]), bar_ns).wanted
    assert bets[[0, 1, -1]] == pytest.approx([-0.5, 0, last])  # five decisions close half of the gap


def test_a_market_that_is_sized_first_on_an_accounts_first_day_leaves_the_others_their_shares():
    markets = [
        zigzag(name, signs=np.sign(shocks(1, 400, seed=seed)[:, 0]).astype(int))
        for seed, name in enumerate("ABCD")
    ]
    markets[0] = replace(markets[0], calendar=Calendar("08:00-12:00 UTC"))
    pool = Pool(Universe.of(markets), EnvSettings(target_volatility=0.1, initial_cash_usd=CAPITAL))
    first = trade_positions(pool, on_dates(pool.market, 330), [1] * 4).statements[0].position[0]
    assert first == pytest.approx(2000 / 4**0.5, rel=0.05)
