"""`env.micros`: which size an account takes, and that every command then trades it."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from algos.job import Fold
from algos.policy import Policy
from data.instruments.contracts import CONTRACTS
from data.load import load_markets
from data.series.build import market_from_bars
from data.source import Source
from data.store.sizes import in_size, smaller_sizes
from data.times import DAY_NS, iso
from data.universe import Universe, as_universe
from envs.micros import lost_sharpe, with_micros
from envs.rules import Window, observed
from envs.settings import EnvSettings
from evaluation.changes import env_settings, with_changes
from evaluation.replay import backtest_rule, replay
from evaluation.wording import as_traded
from ops.errors import RunError
from tests.data.system_folders import TERMS, multiple_prices, write_folder, write_prices, write_terms
from tests.evaluation.made import restless_policy
from tests.evaluation.test_paper import lines_of, paper  # noqa: F401
from tests.evaluation.test_paper_rules import assert_like_backtest, line_at, setting
from tests.markets import zigzag

SMALL = {"target_volatility": 0.2, "initial_cash_usd": 50_000, "micros": True}  # $630 a session
MARKETS = {name: TERMS[name] for name in ("CRUDE_W", "BUND")}
SIZES = {
    "CRUDE_W_micro": "Micro crude,100,USD,OilGas,0.77,0,0,US",
    "BUND_mini": "Mini bund,200,EUR,Bond,0.5,0,0,EMEA",
}
FIRST, DATES = 290, 310


def sized(markets, start=300, **env):
    universe = Universe.of(markets) if isinstance(markets, list) else as_universe(markets)
    return with_micros(universe, EnvSettings(**SMALL | env), start)


def roots(universe):
    return [market.contract.root for market in universe.markets]


def moving(root, points, start="2020-01-06"):
    """Daily closes that go up and down in turn, by so many points each."""
    close = 20_000 + np.cumsum(points * np.resize((1, -1), len(points)))
    time_ns = np.busday_offset(start, np.arange(len(points))).astype(np.int64) * DAY_NS
    return market_from_bars(close, time_ns=time_ns, bar_ns=DAY_NS, contract=CONTRACTS[root])


def test_rounding_costs_a_bet_what_it_takes_from_its_correlation():
    ideal = 2 * np.random.default_rng(0).standard_normal(200_000)
    kept = np.corrcoef(ideal, np.rint(ideal))[0, 1]
    assert lost_sharpe(2, 0) == pytest.approx(0.3 * (1 - kept), rel=0.02)
    assert lost_sharpe(1e6, 0.01) == pytest.approx(10 * 0.01 / 252**0.5)


@pytest.mark.parametrize(
    ("env", "root"),
    [
        ({}, "MES"),  # ES moves $1,000 a session, so the usual bet is 0.63 of it
        ({"initial_cash_usd": 5000}, "MES"),  # which is under the margin of ES
        ({"initial_cash_usd": 310_000, "fee_usd": 0}, "MES"),  # 3.9 contracts
        ({"initial_cash_usd": 330_000, "fee_usd": 0}, "ES"),  # 4.2
        ({"initial_cash_usd": 310_000}, "ES"),  # ten micros pay $3.55 more a side
        ({"fee_usd": 5}, "ES"),
        ({"max_position": 6}, "ES"),  # it would cap 6.3 micros
        ({"micros": False}, "ES"),
    ],
)
def test_a_micro_is_taken_for_a_bet_of_few_contracts_if_it_repays_its_fees(env, root):
    assert roots(sized(zigzag(points=20), **env)) == [root]


def test_it_needs_sizing():
    with pytest.raises(RunError, match=r"env\.target_volatility"):
        env_settings(["env.micros=true"])


def test_the_choice_reads_no_bar_from_the_first_orders_on():
    """A move of 600 points makes a bet of 13 contracts one of under two."""
    points = np.where(np.arange(400) == 299, 600, 10)
    chosen = [roots(sized(moving("ES", points), start, initial_cash_usd=5e5)) for start in (299, 300, 301)]
    assert chosen == [["ES"], ["ES"], ["MES"]]


def test_a_later_market_goes_by_its_warm_up_and_has_no_say_before_it():
    """Alone, ES is bet 4.2 times, and beside another market 2.9. NQ is calm until its first order."""
    env = {"initial_cash_usd": 330_000, "fee_usd": 0}
    late = [moving("NQ", np.where(np.arange(300) < calm, 5, 500), "2021-01-04") for calm in (120, 119)]
    first = moving("ES", np.full(600, 20))
    assert roots(sized([first, late[0]], 50, **env)) == ["ES", "NQ"]
    assert roots(sized([first, late[1]], 50, **env)) == ["ES", "MNQ"]
    assert roots(sized([first, late[0]], 200, **env)) == ["MES", "NQ"]


def test_no_two_markets_trade_one_contract():
    both = [moving(root, np.full(400, 20)) for root in ("ES", "MES")]
    assert roots(sized(both)) == ["ES", "MES"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, days = tmp_path_factory.mktemp("files"), pd.bdate_range("2020-01-06", periods=300)
    for seed, (name, level, tick) in enumerate((("ES", 16_000, 0.25), ("6E", 22_000, 0.00005))):
        close = tick * (level + np.random.default_rng(seed).integers(-400, 401, len(days)).cumsum())
        bars = {"date": days, "open": close, "high": close + tick, "low": close - tick, "close": close}
        pd.DataFrame(bars).assign(volume=100).round(dict.fromkeys([*bars][1:], 5)).to_csv(
            folder / f"{name}.csv", index=False
        )
    return Source(folder, "all", cache_dir=tmp_path_factory.mktemp("cache"), adjusted=True)


def test_it_is_trade_as_to_the_cent_though_the_micro_has_another_tick(files):
    chosen = backtest_rule("trend_carry", files, "2020-10-01", **SMALL)
    given = backtest_rule(
        "trend_carry", replace(files, trade_as="M6E MES"), "2020-10-01", **SMALL | {"micros": False}
    )
    assert {*chosen.fills["symbol"]} == {"M6E", "MES"}
    assert chosen.fills.equals(given.fills) and chosen.equity.equals(given.equity)
    assert "6E as M6E (1/10 of it), ES as MES" in chosen.universe.description["warnings"][-1]
    for symbol, about in given.universe.description["markets"].items():
        assert chosen.universe.description["markets"][symbol]["contract"] == about["contract"]
    ours = in_size(load_markets(files).markets[0], "M6E")
    theirs = load_markets(replace(files, trade_as="M6E")).markets[0]
    for name in ("features", "volatility", "targets"):
        assert np.array_equal(getattr(ours, name), getattr(theirs, name), equal_nan=True)


@pytest.mark.parametrize("flags", [{"trade_as": "ES"}, {"point_value": 50}])
def test_a_size_that_the_user_gives_stays(files, flags):
    universe = load_markets(replace(files, paths=files.paths[0] / "ES.csv", symbol="ES", **flags))
    universe = with_micros(universe, EnvSettings(**SMALL), 200)
    assert roots(universe) == ["ES"] and "changes nothing" in universe.description["warnings"][-1]


def test_a_saved_policy_chooses_again_for_each_account(files, tmp_path, paper):  # noqa: F811
    loaded, env = load_markets(files), SMALL | {"feature_set": 1}
    learned = observed(with_micros(loaded, EnvSettings(**env), 100), EnvSettings(**env))
    restless_policy(learned, [Fold(Window(0, 100), Window(100, 160))], env=env).save(tmp_path / "policy")
    policy = Policy.load(tmp_path / "policy")
    assert [known.contract.root for known in policy.info.markets] == ["M6E", "MES"]
    assert replay(policy, loaded).fills.equals(replay(policy, learned).fills)
    for changes in ({"micros": False}, {"initial_cash_usd": 1e7}):
        fills = [replay(with_changes(policy, changes), data).fills for data in (loaded, learned)]
        assert fills[0].equals(fills[1]) and {*fills[0]["symbol"]} <= {"6E", "ES"}
    assert len(fills[0])

    feeds = zip(*(lines_of(market, 280) for market in loaded.markets), strict=True)
    lines = [
        line | {"contract": symbol} for pair in feeds for line, symbol in zip(pair, ("6E", "ES"), strict=True)
    ]
    flags = [tmp_path / "policy", "--data", *files.paths, "--adjusted", "--cache-dir", files.cache_dir]
    for part in (lines[:10], lines[10:]):
        paper(flags, part)
    signals = assert_like_backtest(tmp_path / "out", replay(policy, loaded, lines[2]["time"]))
    assert {*signals["symbol"]} == {"M6E", "MES"}


@pytest.fixture(scope="module")
def curves(tmp_path_factory):
    """After the account's first date, crude moves some fifteen times as far."""
    folder = tmp_path_factory.mktemp("curves")
    for part, count in (("all", DATES), ("past", FIRST)):
        write_terms(write_folder(folder / part, MARKETS), MARKETS | SIZES)
        prices = multiple_prices(DATES)
        prices[["CARRY", "PRICE", "FORWARD"]] /= 10
        prices.iloc[FIRST + 1 :, ::2] += np.arange(DATES - FIRST - 1)[:, None] * 1.5
        write_prices(folder / part, "CRUDE_W", prices[:count])
        write_prices(folder / part, "BUND", multiple_prices(DATES, 1)[:count])
    return Source(folder / "all", "all", cache_dir=folder / "cache")


def test_a_folders_sizes_are_its_rows_that_fit_their_names(curves, tmp_path):
    unfit = {
        "CRUDE_W_mini": "In cents,5,USD,OilGas,1,0,0,US",
        "CRUDE_W-mini": "Larger,5000,USD,OilGas,1,0,0,US",
        "BUND_micro": "In another currency,100,USD,Bond,1,0,0,US",
        "BUND-micro": "Damaged,,EUR,Bond,1,0,0,US",
    }
    write_terms(folder := write_folder(tmp_path / "data", MARKETS), MARKETS | SIZES | unfit)
    spreads = "Instrument,SpreadCost\nCRUDE_W,0.25\nCRUDE_W_micro,0.025\nBUND,0.25\nBUND_mini,0.5\n"
    (folder / "csvconfig/spreadcosts.csv").write_text(spreads)
    source = replace(curves, paths=folder)
    [bund], [crude] = map(smaller_sizes, load_markets(source).markets)
    assert (crude.point_value_usd, crude.fee_usd, crude.slippage_points) == (100, 0.77, 0.25)
    assert (bund.size, bund.point_value_usd, bund.fee_in_currency) == ("200 EUR", 250, 0.5)
    assert bund.slippage_points == 0.5

    table = "symbol,point_value,fee_usd,margin_usd,max_position\nBUND,1000,,,\nCRUDE_W,,,8000,3\n"
    (tmp_path / "terms.csv").write_text(f"{table}CRUDE_W_mini,500,1.2,,\n")
    universe = load_markets(replace(source, contracts=tmp_path / "terms.csv"))
    assert [
        [(size.root, size.fee_usd, size.margin_usd, size.max_position) for size in smaller_sizes(market)]
        for market in universe.markets
    ] == [[], [("CRUDE_W_MICRO", 0.77, 800, 30), ("CRUDE_W_MINI", 1.2, 4000, 6)]]


@pytest.mark.parametrize("warm_up", ["past", "all"])
def test_paper_chooses_as_a_backtest_from_its_date_and_keeps_that_as_its_files_grow(
    curves,
    paper,  # noqa: F811
    tmp_path,
    warm_up,
):
    env, markets = SMALL, load_markets(curves).markets
    lines = [line_at(market, row) for row in range(FIRST, DATES) for market in markets]
    flags = ["--rule", "trend_carry", "--symbol", "all", "--cache-dir", curves.cache_dir]
    flags += setting(f"env.{name}={value}" for name, value in env.items())
    printed = paper([*flags, "--data", curves.paths[0].parent / warm_up], lines[:10])
    assert "BUND as BUND_MINI" in printed.err and "CRUDE_W in full size" in printed.err
    paper([*flags, "--data", curves.paths[0]], lines[10:])

    times = markets[0].time_ns
    signals = assert_like_backtest(
        tmp_path / "out", backtest_rule("trend_carry", curves, iso(times[FIRST + 1]), **env)
    )
    assert {*signals["contract"]} == {"BUND_MINIM2", "CRUDE_WM2"}
    assert [*json.loads((tmp_path / "out/account.json").read_text())["markets"]] == ["BUND_MINI", "CRUDE_W"]
    later = backtest_rule("trend_carry", curves, iso(times[-3]), **env)
    assert roots(later.universe) == ["BUND_MINI", "CRUDE_W_MICRO"]


def test_a_title_says_which_markets_are_traded_in_another_size():
    es, nq = (
        SimpleNamespace(symbol=symbol, contract=CONTRACTS[root])
        for symbol, root in (("ES", "MES"), ("NQ", "NQ"))
    )
    titles = as_traded("NQ", [nq]), as_traded("ES", [es]), as_traded("2 markets", [es, nq])
    assert titles == ("NQ", "ES traded as MES", "2 markets, with ES as MES")
