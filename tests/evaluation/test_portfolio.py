from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from algos.job import Fold
from algos.policy import Policy, Size
from benchmarks.correlated_markets import ACCOUNT, universe_from
from benchmarks.portfolio_calibration import false_edges
from benchmarks.positions import trade_positions
from data.bars import PRICE_SCALE
from data.errors import DataError
from data.library.columns import forecasts
from data.simulated import faint
from data.universe import Universe
from envs.allocation.window import allocated
from envs.pool import Pool
from envs.settings import EnvSettings
from evaluation.accounts.limits import account_rules
from evaluation.accounts.tables import equity_table
from evaluation.changes import with_changes
from evaluation.live import LivePolicy
from evaluation.replay import replay
from evaluation.statistics.markets import market_metrics
from evaluation.statistics.verdict import timing_p_value
from evaluation.strategies.agent import Agent
from ops.errors import RunError
from tests.evaluation.made import COSTS, FREE, hourly, result_of
from tests.evaluation.test_live import assert_same_as_backtest
from tests.markets import on_dates, staggered, trending, zigzag
from tests.training import forecast_job, small_job, trained

CUT = 800  # the first date that is not trained on
ENV = ACCOUNT | {"episode_bars": 20}


def policy_of(universe, job=forecast_job, **env):
    job = job([Fold(on_dates(universe, 1, CUT), on_dates(universe, CUT, CUT + 20))], env=ENV | env)
    return Policy.of(trained(job, universe).network, universe, job, 4)


@pytest.fixture(scope="module")
def universe():
    return universe_from(staggered())


@pytest.fixture(scope="module")
def policy(universe):
    return policy_of(universe)


@pytest.fixture(scope="module")
def result(universe, policy):
    return result_of(universe, policy, [on_dates(universe, CUT + 20)])


def with_other_bars_from(date, index):
    markets = staggered()
    contract, bars = list(markets.items())[index]
    first = int(bars.time_ns.searchsorted(trending().universe.markets[0].time_ns[date]))
    other = faint.mirrored(bars, 1)
    prices = {
        name: np.r_[getattr(bars, name)[:first], 3 * getattr(other, name)[first:]]
        for name in ("open", "high", "low", "close")
    }
    return universe_from(markets | {contract: replace(bars, **prices)})


@pytest.mark.parametrize("job", [forecast_job, small_job])
@pytest.mark.parametrize("index", [0, 1])
def test_one_markets_later_bars_change_no_weight(universe, job, index):
    def weights(on):
        return {name: each.tolist() for name, each in policy_of(on, job).weights.items()}

    assert weights(with_other_bars_from(CUT, index)) == weights(universe)
    assert weights(with_other_bars_from(CUT - 5, index)) != weights(universe)


def test_one_markets_later_bars_change_no_position_of_any_market(result, policy):
    altered = with_other_bars_from(950, 3)
    ours, theirs = (
        each.equity.filter(like="position_")
        for each in (result, result_of(altered, policy, [on_dates(altered, CUT + 20)]))
    )
    known = 950 - (CUT + 20) + 1
    pd.testing.assert_frame_equal(ours[:known], theirs[:known])
    assert (ours[known:] != theirs[known:]).any().sum() == 3  # the others' sizes follow; one has ended


def test_a_bar_that_closes_after_the_next_date_has_opened_elsewhere_is_not_learned_from():
    early, late = zigzag("A"), zigzag("B")
    late = replace(late, time_ns=late.time_ns + 14 * 3600 * 10**9)
    both = Universe.of([early, late])
    assert [end for _, end in both.rows_to_learn_from(*on_dates(both, 1, 301))] == [301, 300]


def test_the_markets_add_up_to_the_portfolio_to_the_cent(result):
    summary = result.summary
    for name in ("net_pnl_usd", "gross_pnl_usd", "fees_usd", "slippage_usd", "trades"):
        assert sum(each[name] for each in summary["by_market"].values()) == pytest.approx(
            summary[name], abs=0.005
        )
    assert result.trades["net_pnl_usd"].sum() == pytest.approx(summary["net_pnl_usd"], abs=0.005)
    assert result.equity["net_worth_usd"].iloc[-1] == pytest.approx(5e7 + summary["net_pnl_usd"], abs=0.005)
    for share in ("profit_share", "risk_share"):
        assert sum(each[share] for each in summary["by_market"].values()) == pytest.approx(1)
    best = max(summary["by_market"], key=lambda symbol: summary["by_market"][symbol]["net_pnl_usd"])
    rest = summary["without_best_market"]
    assert rest["symbol"] == best
    assert rest["net_pnl_usd"] == pytest.approx(
        summary["net_pnl_usd"] - summary["by_market"][best]["net_pnl_usd"]
    )


def test_each_markets_profit_follows_from_its_prices_and_its_own_terms(result):
    for market in result.universe.markets:
        contract, dates = market.contract, pd.to_datetime(market.time_ns, utc=True)
        held = result.equity[f"position_{market.symbol}"].reindex(dates, fill_value=0).to_numpy()
        points = held @ np.diff(market.open, append=market.close[-1]) / PRICE_SCALE
        cost = contract.fee_usd + contract.tick_size * contract.point_value_usd
        expected = points * contract.point_value_usd - cost * np.abs(np.diff(held, prepend=0, append=0)).sum()
        assert held.any()
        assert result.summary["by_market"][market.symbol]["net_pnl_usd"] == pytest.approx(expected, abs=0.01)


def test_validation_is_the_portfolios_own_profit_by_date(universe):
    window = on_dates(universe, CUT, 950)
    job = forecast_job([Fold(on_dates(universe, 1, CUT), window)], env=ENV)
    loop = trained(job, universe)
    account = result_of(universe, Policy.of(loop.network, universe, job, 4), [window]).portfolio
    assert account.net_pnl_usd > 0
    assert loop.validate().session_profit_usd[0] == pytest.approx(account.session_profit_usd())


def test_the_rivals_have_the_agents_risk(result):
    for name in ("buy_and_hold", "trend_12_months"):
        assert result.summary["baselines"][name]["volatility"] == pytest.approx(0.1, rel=0.3)


def test_the_12_month_trend_turns_when_the_years_move_does():
    [found] = forecasts([zigzag(signs=np.repeat((1, -1), 400))], ["trend_12_months"])
    side = found["trend_12_months"]
    assert not side[:255].any()
    assert side[[270, 520, 540]].tolist() == [1, 1, -1]  # half a year after the top, at bar 530


def two(signs=(None, None), **env):
    markets = Universe.of([zigzag("A", signs=signs[0]), zigzag("B", points=20, signs=signs[1])])
    return Pool(markets, EnvSettings(**COSTS | env)), on_dates(markets, 300, 304)


def test_profit_is_summed_by_date_and_margin_over_the_markets():
    pool, window = two(margin_usd=4000)
    record = trade_positions(pool, window, [1, -1])
    assert record.session_profit_usd().tolist() == [-500 - 30, 500, -500, 500 - 30]
    assert equity_table(record)["margin_usd"].tolist() == [8000] * 4
    assert market_metrics(record)["correlation"]["mean"] == pytest.approx(-1, abs=0.001)


def test_the_margin_is_breached_by_the_sum_alone():
    pool, window = two(margin_usd=4000, initial_cash_usd=8400)
    assert account_rules(trade_positions(pool, window, [1, -1]))["account_ended"]["rule"] == "margin"
    assert not account_rules(trade_positions(pool, window, [0, -1]))["breaches"]
    with pytest.raises(DataError, match=r"under the margin of \$8,000"):
        two(margin_usd=4000, initial_cash_usd=7000)[0].require_margin()


@pytest.mark.parametrize(("env", "lost"), [({}, 700), ({"daily_loss_check": "close"}, 800)])
def test_the_loss_limit_is_on_the_whole_account(env, lost):
    falling = hourly([[-4, -4, -4, -4], [1, 1, 1, 1]] * 40)
    markets = Universe.of([replace(falling, symbol=name) for name in "AB"])
    pool = Pool(markets, EnvSettings(**FREE, daily_loss_limit_usd=700, **env))
    record = trade_positions(pool, on_dates(markets, 71, 73), [1, 1])
    assert record.session_profit_usd().tolist() == [-lost, 400]  # either alone would have lost that much


def test_the_loss_limit_closes_no_market_before_the_loss_is_known():
    falling, still = hourly([[0, -20, 0, 0]] * 80), hourly([[0, 0, 0, 0]] * 80)
    later = replace(still, symbol="B", time_ns=still.time_ns + 1800 * 10**9)
    markets = Universe.of([replace(falling, symbol="A"), later])
    pool = Pool(markets, EnvSettings(**FREE, daily_loss_limit_usd=700))
    record = trade_positions(pool, on_dates(markets, 71, 72), [1, 1])
    # B's second bar opens half way through the one in which A loses.
    assert [each.position.tolist() for each in record.statements] == [[1, 1, 0, 0], [1, 1, 0, 0]]


def test_a_market_with_bars_on_few_of_the_dates_passes_the_timing_test_no_more_often():
    def passes(seed):
        chance = np.random.default_rng(seed)
        position, move = chance.integers(0, 2, 75), chance.standard_normal(75)
        return timing_p_value([(np.arange(75), position, move)], 750, position @ move) <= 0.05

    assert np.mean([passes(seed) for seed in range(400)]) < 0.05


def test_copies_of_one_market_are_no_more_evidence_than_it_is():
    position, move = np.random.default_rng(0).standard_normal((2, 500))
    move += 0.06 * position
    copies = [(np.arange(500), position, move)] * 30
    alone = timing_p_value(copies[:1], 500, position @ move)
    assert 0.01 < alone == timing_p_value(copies, 500, 30 * position @ move)


@pytest.mark.long
def test_no_skill_in_correlated_drifting_markets_is_seldom_an_edge():
    found = false_edges("drift, 0.8 correlated", 250, 25)
    assert found["always long"] == 0
    assert np.mean(list(found.values())) < 0.07


def test_a_market_that_it_has_never_seen_is_traded_and_named(policy):
    strangers = universe_from({replace(c, root=f"X{c.root}"): b for c, b in trending(seed=1).bars.items()})
    for on, named in ((strangers, "XSAA, XSAB, XSAC, XSAD"), (strangers.markets[1], "XSAB")):
        result = replay(policy, on, "2005-02-01")
        assert f"has never seen {named}:" in result.warnings[0]
        assert result.summary["trades"] > 0
    assert replay(policy, strangers).summary["verdict"] is None  # it has learned from those dates


def test_a_backtest_of_several_markets_trades_no_bar_outside_its_dates(policy, universe):
    first, last = (np.datetime64(int(universe.dates[n]), "D") for n in (850, 860))
    evening = Universe.of(
        [replace(m, time_ns=m.time_ns - 3600 * 10**9 * n) for n, m in enumerate(universe.markets)]
    )
    for markets, skipped in ((universe, 0), (evening, 1)):
        account = replay(policy, markets, str(first), str(last)).portfolio
        assert account.date.tolist() == universe.dates[850 + skipped : 860].tolist()


def test_one_markets_part_has_its_part_of_each_rival_though_it_ends_early(universe):
    folds = [Fold(on_dates(universe, 1, CUT), on_dates(universe, CUT, CUT + 20))] * 2
    job = forecast_job(folds, env=ENV)
    policy = Policy.of(trained(job, universe).network, universe, job, 4)
    whole = result_of(universe, policy, [on_dates(universe, CUT + 20, 950), on_dates(universe, 950)])
    parts = [whole.of_market(symbol).summary for symbol in whole.summary["by_market"]]
    assert [len(part["windows"]) for part in parts] == [2, 2, 1, 2]
    for name, rival in whole.summary["baselines"].items():
        assert sum(part["baselines"][name]["net_pnl_usd"] for part in parts) == pytest.approx(
            rival["net_pnl_usd"]
        )


def test_a_market_without_bars_on_the_dates_is_named(policy, universe):
    notices = result_of(universe, policy, [on_dates(universe, 950)]).summary["notices"]
    assert "These dates have no bars of SAC, beyond a warm-up." in notices


def test_half_the_size_takes_half_the_risk_however_strong_the_bets_and_live_too(policy, result, tmp_path):
    smaller, pool, window = policy.sized([Size(0.5, "it lost")]), result.portfolio.pool, result.windows[0]
    bets = [Agent(smaller).bets(*market) for market in pool.own_windows([window])]
    strong = [own._replace(wanted=2.0 * np.sign(own.wanted)) for own in bets]
    whole = [own._replace(size=np.zeros(0)) for own in strong]
    half, full = (np.concatenate(allocated(pool, window, given)[1]) for given in (strong, whole))
    assert full.any() and half == pytest.approx(full / 2)
    smaller.save(path := tmp_path / "policy.safetensors")
    with pytest.warns(UserWarning, match="50% of full size"):
        live = LivePolicy(path, "SAD", "1d", share=1)
        assert_same_as_backtest(live, smaller, result.universe.markets[3], 850, 1000)


def test_a_pooled_policy_trades_one_of_its_markets_live_as_in_a_backtest(policy, universe, tmp_path):
    policy.save(path := tmp_path / "policy.safetensors")
    assert_same_as_backtest(LivePolicy(path, "SAD", "1d", share=1), policy, universe.markets[3], 850, 1000)
    quarter = with_changes(policy, {"target_volatility": policy.info.settings.env.target_volatility / 4})
    with pytest.warns(UserWarning, match="1/4 of the account's risk.*paper"):
        assert_same_as_backtest(LivePolicy(path, "SAD", "1d"), quarter, universe.markets[3], 850, 1000)
    assert "SAD gets all of the account's risk" in replay(policy, universe.markets[3]).warnings[0]
    with pytest.raises(RunError, match="SAA, SAB, SAC, SAD, not ES"):
        LivePolicy(path, "ES", "1d")
