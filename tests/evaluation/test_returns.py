import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from algos.job import Fold
from data.universe import Universe
from envs.ledger import MICRO
from envs.pool import Pool
from envs.rules import Window
from envs.settings import EnvSettings
from evaluation import plots
from evaluation.accounts.tables import equity_table
from evaluation.accounts.trading import book, on_every_bar
from evaluation.changes import with_changes
from evaluation.comparison.backtested import Backtested
from evaluation.paper.expectation import expectation
from evaluation.paper.money import Money, beyond_ledger
from evaluation.report.assumptions import assumptions
from evaluation.report.page import write_backtest_report
from evaluation.result import Result
from evaluation.result_text import result_lines
from evaluation.statistics.markets import held_at_end, market_metrics
from evaluation.statistics.metrics import measure, summed_at_first_cash_usd
from evaluation.statistics.returns import account_returns
from evaluation.statistics.verdict import judge
from evaluation.strategies.baselines import Flat
from tests.evaluation.made import FREE, restless_policy
from tests.markets import on_dates, zigzag

CASH, DAYS = 100_000, 900
SIZED = {"target_volatility": 0.2}
COMPOUNDING = SIZED | {"compounding": True}
SIGNS = np.where(np.random.default_rng(0).random((4, DAYS)) < 0.56, 1, -1)


def market(root, asset_class, signs):
    found = zigzag(root, signs=signs)
    return replace(found, contract=replace(found.contract, asset_class=asset_class))


@pytest.fixture(scope="module")
def universe():
    """A contract moves $500 a day. D ends a hundred days early."""
    classes, signs = ("Bond", "Bond", "Ags", ""), (*SIGNS[:3], SIGNS[3, :-100])
    return Universe.of([*map(market, "ABCD", classes, signs)])


def traded(universe, held=(2, 1, -1, 1), **env):
    """Each market is `held` in so many contracts, whatever the sizing would say."""
    pool, window = Pool(universe, EnvSettings(**FREE | {"margin_usd": 1000} | env)), on_dates(universe, 300)
    orders = [
        on_every_bar(np.full(rows.bars, own)) for rows, own in zip(pool.own_rows(window), held, strict=True)
    ]
    return book(pool, window, orders, sized=False)


def result_with(portfolio):
    return Result(Flat(portfolio.settings), (portfolio.window,), portfolio).knowing(
        baselines={"buy_and_hold": portfolio}
    )


@pytest.fixture(scope="module")
def profits():
    """Of `traded`, by date and market."""
    table = pd.DataFrame(
        500.0 * SIGNS.T * (2, 1, -1, 1), pd.bdate_range("2020-01-06", periods=DAYS), [*"ABCD"]
    )
    table.iloc[-100:, 3] = 0
    return table


@pytest.fixture(scope="module")
def daily(universe, profits):
    return profits.sum(axis=1)[str(universe.dates[300].astype("datetime64[D]")) :]


@pytest.fixture(scope="module")
def returns(daily):
    return daily / (CASH + daily.cumsum() - daily)


def years_in(daily):
    return ((daily.index[-1] - daily.index[0]).days + 1) / 365


def test_returns_on_fixed_capital_add_up(universe, daily):
    found = account_returns(traded(universe, **SIZED))
    assert found["yearly_return"] == pytest.approx(daily.sum() / CASH / years_in(daily))
    expected = {str(year): part.sum() / CASH for year, part in daily.groupby(daily.index.year)}
    assert {year: part["total_return"] for year, part in found["by_year"].items()} == pytest.approx(expected)


def test_compounded_years_multiply_to_the_final_net_worth_and_their_money_adds_up(universe, daily):
    found = account_returns(traded(universe, **COMPOUNDING, interest_rate=0.04))
    years = pd.DataFrame(found["by_year"].values())
    growth = found["final_net_worth_usd"] / CASH
    assert (1 + years["total_return"]).prod() == pytest.approx(growth)
    assert (1 + found["yearly_return"]) ** years_in(daily) == pytest.approx(growth)
    assert years["net_pnl_usd"].sum() == daily.sum()
    assert years["interest_usd"].sum() == pytest.approx(found["interest_usd"], abs=1e-6)
    assert found["final_net_worth_usd"] == pytest.approx(CASH + daily.sum() + found["interest_usd"])


def test_an_account_that_never_trades_earns_its_interest_and_shows_no_edge(universe, daily):
    idle = traded(universe, (0, 0, 0, 0), **COMPOUNDING, interest_rate=0.04)
    final = CASH * 1.04 ** ((daily.index[-1] - daily.index[0]).days / 365)
    assert account_returns(idle)["yearly_return"] == pytest.approx(0.04, abs=1e-4)
    assert account_returns(idle)["final_net_worth_usd"] == pytest.approx(final, abs=0.01)
    assert equity_table(idle)["net_worth_usd"].iloc[-1] == account_returns(idle)["final_net_worth_usd"]
    assert (measure(idle)["net_pnl_usd"], measure(idle)["sharpe"], judge(idle).profit_p_value) == (0, 0, 1)


def test_interest_on_fixed_capital_changes_no_metric_and_no_verdict(universe):
    plain, paid = traded(universe, **SIZED), traded(universe, **SIZED, interest_rate=0.2)
    assert (measure(paid), judge(paid)) == (measure(plain), judge(plain))


def test_under_compounding_ratios_and_the_profit_test_read_returns(universe, returns):
    account = traded(universe, **COMPOUNDING)
    found, a_year, grown = measure(account), account.sessions_a_year, (1 + returns).cumprod()
    assert found["sharpe"] == pytest.approx(returns.mean() / returns.std() * a_year**0.5)
    assert found["volatility"] == pytest.approx(returns.std() * a_year**0.5)
    assert found["max_drawdown_share"] == pytest.approx((1 - grown / grown.cummax().clip(lower=1)).max())
    p_value = stats.ttest_1samp(returns, 0, alternative="greater").pvalue
    assert judge(account).profit_p_value == pytest.approx(p_value)
    assert summed_at_first_cash_usd(found, account.settings, a_year) == pytest.approx(returns.sum() * CASH)


def test_a_stored_backtest_that_compounds_is_compared_by_its_returns(tmp_path, daily, returns):
    stored = {"format": 1, "traded": ["A"], "simulated": False, "sessions_a_year": 261}
    stored["settings"] = {f"env.{name}": value for name, value in COMPOUNDING.items()}
    stored["daily_pnl_usd"] = {f"{date:%F}": usd for date, usd in daily.items()}
    (tmp_path / "backtest.json").write_text(json.dumps(stored))
    assert Backtested(tmp_path).daily_profits_usd().tolist() == pytest.approx((returns * CASH).tolist())


def test_a_class_has_its_markets_profits_and_their_covariance_with_the_account(universe, profits, returns):
    account = traded(universe, **COMPOUNDING)
    classes, bonds = market_metrics(account)["by_class"], (profits["A"] + profits["B"])[returns.index]
    total = profits.sum(axis=1)[returns.index]
    own = bonds / (CASH + total.cumsum() - total)
    assert {name: part["markets"] for name, part in classes.items()} == {
        "Ags": ["C"],
        "Bond": ["A", "B"],
        "no class": ["D"],
    }
    assert classes["Bond"]["by_year_usd"] == bonds.groupby(bonds.index.year.astype(str)).sum().to_dict()
    assert classes["Bond"]["risk_share"] == pytest.approx(own.cov(returns) / returns.var())
    assert classes["Bond"]["volatility"] == pytest.approx(own.std() * account.sessions_a_year**0.5)
    assert sum(part["net_pnl_usd"] for part in classes.values()) == total.sum()


def test_a_market_that_ended_early_is_not_held_at_the_end(universe):
    held = {
        position["symbol"]: position for position in held_at_end(traded(universe, (2, 0, -1, 1), **SIZED))
    }
    price = 20_000 + 10 * SIGNS[2].sum()
    assert {symbol: position["contracts"] for symbol, position in held.items()} == {"A": 2, "C": -1}
    assert [held["C"][name] for name in ("price", "value_usd", "margin_usd")] == [price, -50 * price, 1000]


def test_the_plot_has_the_last_years_volatility_and_the_target(universe, returns):
    result = result_with(traded(universe, **COMPOUNDING))
    lines = {trace.name: trace.y for trace in plots.volatility(result).data}
    expected = returns[-252:].std() * result.portfolio.sessions_a_year**0.5
    assert (lines["last 252 sessions"][-1], *lines["target"]) == pytest.approx((expected, 0.2, 0.2))


def test_the_terminal_and_the_page_give_the_same_figures_and_a_summary_without_them_opens(universe, tmp_path):
    result = result_with(traded(universe, **COMPOUNDING, interest_rate=0.04))
    write_backtest_report(result, tmp_path / "report.html")
    page, summary = (tmp_path / "report.html").read_text(), result.summary
    for figure in (f"{summary['yearly_return']:.1%}", f"${summary['interest_usd']:,.2f}", "Bond", "+2"):
        assert figure in page and figure in result.text
    earlier = summary | dict.fromkeys(("by_year", "by_class", "held_at_end")) | {"compounding": False}
    assert "Return" not in "".join(result_lines(earlier))
    write_backtest_report(result.knowing(summary=earlier), tmp_path / "report.html")
    assert "env.cost_aversion)" in page and "env.cost_aversion)" not in (tmp_path / "report.html").read_text()


def test_the_assumptions_name_the_settings_that_are_in_force(universe):
    def named(**env):
        return " ".join(assumptions(universe.description, EnvSettings(**env)))

    assert "35%" in named(**SIZED, max_class_share=0.35) and "max_class_share" not in named(**SIZED)
    assert "4.5%" in named(interest_rate=0.045) and "cost_aversion" not in named(interest_rate=0.045)
    assert "compounding" in named(**COMPOUNDING) and "compounding" not in named(**SIZED)


def test_a_sized_policy_on_other_cash_expects_profits_in_proportion(universe, daily):
    policy = restless_policy(universe.markets[0], [Fold(Window(300, 400), Window(400, 450))], env=SIZED)
    policy = policy.expecting(expectation(result_with(traded(universe, **SIZED))))
    changed = with_changes(policy, {"initial_cash_usd": 6 * CASH, "target_volatility": 0.1})
    assert changed.info.expected.daily_pnl_usd == pytest.approx((3 * daily).tolist())


def test_a_deposit_on_paper_earns_interest_and_is_no_return():
    days = {"2021-01-01": 10_000 * MICRO, "2022-01-01": 22_000 * MICRO}
    accounts = SimpleNamespace(
        settings=EnvSettings(**COMPOUNDING, interest_rate=0.05),
        tally=SimpleNamespace(days=days),
        deposits={"2021-01-01": 110_000, "2022-01-01": -500},
    )
    money = Money.of(accounts)
    assert money.at_first_cash_usd() == pytest.approx([10_000, 10_000])
    assert money.metrics()["total_return"] == pytest.approx(1.1 * 1.15 - 1)
    assert beyond_ledger(accounts) == (110_000 - 500 + 11_000) * MICRO
