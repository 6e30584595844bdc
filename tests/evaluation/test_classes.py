"""A market's asset class is the same feature in training, in a backtest and bar by bar."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from algos.forecast.fitting import new_network
from algos.job import Fold
from algos.policy import Expected, Policy
from algos.scaling import fit_scaling
from benchmarks.correlated_markets import noise_markets, universe_from, write_markets
from data.errors import DataError
from data.features.classes import class_feature
from data.instruments.contracts import CONTRACTS
from data.load import load_markets
from data.series.sessions import with_calendar
from data.source import Source
from data.times import iso
from data.universe import Universe
from envs.pool import Pool
from envs.rules import Window, observed
from envs.settings import EnvSettings
from envs.single import pool_from
from evaluation.asked import contract_asked
from evaluation.live import LivePolicy
from evaluation.paper.expectation import InputTally
from evaluation.replay import replay
from evaluation.screen.ideas import screened
from tests.evaluation.made import command, restless_policy
from tests.evaluation.test_importance import assert_shuffles_as_torch
from tests.evaluation.test_paper import paper  # noqa: F401
from tests.evaluation.test_paper_rules import assert_like_backtest
from tests.markets import on_dates
from tests.training import forecast_job

CLASSES = "Softs", "Bond", "SOFTS", "Bond", "FX", ""
FLAGS = [[0, 1], [1, 0], [0, 1], [1, 0], [0, 0], [0, 0]]
DAYS, FIRST = 270, 250
ENV = {"feature_set": 3, "feature_groups": ["returns", "class"], "initial_cash_usd": 1e7}


@cache
def noise(count=29, days=DAYS):
    return universe_from(noise_markets(count, days, seed=0))


def of_classes(classes, universe=None):
    markets = zip((universe or noise()).markets, classes, strict=False)
    return Universe.of(
        [replace(market, contract=replace(market.contract, asset_class=name)) for market, name in markets]
    )


def shown(universe, **env):
    return observed(universe, EnvSettings(**ENV | env))


def class_names(universe):
    return [name for name in universe.feature_names if name.startswith("class.")]


def flags(universe):
    """Each market's last two features, which must be the same on all its bars."""
    return [np.unique(market.features[:, -2:], axis=0).squeeze(0).tolist() for market in universe.markets]


def policy_on(universe):
    folds = [Fold(on_dates(universe, 130, 150), on_dates(universe, 150, 170))]
    return restless_policy(shown(universe), folds, seed=1, env=ENV)


@pytest.fixture(scope="module")
def policy():
    return policy_on(of_classes(CLASSES))


def test_each_class_of_two_markets_or_more_is_a_flag_after_the_other_features():
    universe = observed(of_classes(CLASSES), EnvSettings(**ENV, rules=["trend_8"]))
    assert universe.feature_names[-3:] == ("rule.trend_8", "class.bond", "class.softs")
    assert (universe.feature_bounds[-2:], flags(universe)) == ((1, 1), FLAGS)
    assert flags(pool_from(of_classes(CLASSES), **ENV).market) == FLAGS


@pytest.mark.parametrize(
    ("classes", "env", "names"),
    [
        (["Bond"], {}, []),
        (["Bond", "bond", "BOND"], {}, []),
        (["", "", ""], {}, []),
        (["Bond", "FX", "Ags"], {}, []),
        (["Bond", "Bond", ""], {}, ["class.bond"]),
        (CLASSES, {"feature_set": 2}, []),
        (CLASSES, {"drop_features": ["class"]}, []),
        (CLASSES, {"drop_features": ["class.softs", "class.equity"]}, ["class.bond"]),
        (CLASSES, {"feature_groups": ["returns"]}, []),
        (CLASSES, {"feature_groups": ["class"]}, ["class.bond", "class.softs"]),
    ],
)
def test_a_class_is_shown_if_it_tells_markets_apart_and_is_not_dropped(classes, env, names):
    assert class_names(shown(of_classes(classes), **env)) == names
    assert class_names(shown(shown(of_classes(classes)), **env)) == names


def test_a_misspelt_class_cannot_be_dropped():
    with pytest.raises(DataError, match=r"class\.softs\?"):
        shown(of_classes(CLASSES), drop_features=["class.soft"])


def test_the_twelve_largest_classes_are_shown_in_any_order_of_the_markets():
    classes = [*"abcdefghijklmn" * 2, "n"]
    for order in (classes, classes[::-1]):
        assert class_names(shown(of_classes(order))) == [f"class.{name}" for name in "abcdefghijkn"]


def test_a_users_own_classes_have_safe_names_that_stay_apart():
    classes = "Soft goods", "soft_goods", "<2y", ">2y", "$A,B$", "Énergie"
    names = "soft+goods", "soft_goods", "%3C2y", "%3E2y", "%24a%2Cb%24", "énergie"
    assert [*map(class_feature, classes)] == [f"class.{name}" for name in names]


def test_another_calendar_leaves_the_flags_as_they_are():
    market = shown(of_classes(CLASSES)).markets[0]
    hours = "09:00-17:30 Europe/Berlin"
    moved = with_calendar(market, replace(market.calendar, name=hours, usual_hours=hours))
    assert moved.calendar.day != market.calendar.day
    assert (moved.feature_names, moved.features[-1, -2:].tolist()) == (market.feature_names, FLAGS[0])


def test_a_class_that_starts_after_the_training_window_is_not_magnified():
    parts = [slice(None), slice(170, None)] * 2
    markets = zip(noise_markets(4, 400, seed=0).items(), parts, strict=True)
    late = universe_from({contract: bars[part] for (contract, bars), part in markets})
    universe = shown(of_classes(CLASSES[:4], late))
    scaling = fit_scaling(Pool(universe, EnvSettings(**ENV)), on_dates(universe, 130, 160))
    scaled = (universe.markets[1].features[0, -2:] - scaling.mean[-4:-2]) / scaling.deviation[-4:-2]
    assert scaled.tolist() == [1, -1]


def test_a_backtest_gives_known_markets_their_trained_class_and_others_their_own(policy):
    given = of_classes([*["Bond"] * 5, "", "softs", "Vol", "Vol"])
    assert flags(replay(policy, given).universe) == [*FLAGS, [0, 1], [0, 0], [0, 0]]
    assert flags(replay(policy, given.markets[0]).universe) == FLAGS[:1]
    already_shown = policy.reading(of_classes(CLASSES[::-1]))
    assert flags(replay(policy, already_shown).universe)[:5] == FLAGS[:5]


def test_another_size_of_a_market_keeps_its_trained_class(policy):
    known = policy.info.markets[0].model_copy(
        update={"symbol": "ES", "contract": replace(CONTRACTS["ES"], asset_class="Softs")}
    )
    on_es = replace(policy, info=policy.info.model_copy(update={"markets": (known,)}))
    for symbol in ("ES", "MES"):
        micro = replace(noise().markets[0], symbol=symbol, contract=CONTRACTS["MES"])
        assert contract_asked(on_es, micro) == replace(CONTRACTS["MES"], asset_class="Softs")


def test_neither_the_screen_nor_the_shuffles_judge_a_class():
    universe = of_classes(CLASSES[:3], noise(3, 700))
    assert class_names(screened(universe, EnvSettings(**ENV), Window(0, len(universe)))) == []
    result = replay(policy_on(universe), universe)
    worth = result.importance
    assert [*worth["groups"]] == ["returns"]
    assert {*result.universe.feature_names} - {*worth["features"]} == {"class.softs"}


def test_the_compiled_shuffles_follow_each_classs_own_slopes():
    universe = shown(of_classes(CLASSES))
    job = forecast_job([Fold(on_dates(universe, 130, 150), on_dates(universe, 150, 170))], env=ENV)
    network = new_network(pool := Pool(universe, job.settings.env), job).requires_grad_(False)
    assert network.classes > 1
    network.class_prior.fill_(1e-3)
    network.linear_weight.normal_(std=0.1, generator=torch.Generator().manual_seed(0))
    network.bet_weight.fill_(10)
    assert_shuffles_as_torch(Policy.of(network, universe, job, 1).ensemble(0).quick(), pool)


def test_a_class_that_the_holdout_lacked_is_no_unusual_input():
    tally, nothing = InputTally.of(2), dict.fromkeys(("feature_low", "feature_high", "feature_step"), (0, 0))
    expected = Expected(span=("", ""), daily_pnl_usd=(), daily_trades=(), **nothing)
    tally.add(np.ones(2), np.ones(2), expected)
    assert [row["feature"] for row in tally.unusual(["mine", "class.vol"], expected)] == ["mine"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A policy that learned the markets' classes, and files that no longer say them."""
    folder, markets = tmp_path_factory.mktemp("classes"), noise_markets(3, DAYS, seed=0)
    past = write_markets({contract: bars[:FIRST] for contract, bars in markets.items()}, folder / "past")
    write_markets(markets, folder)
    terms = {"contracts": folder / "contracts.csv", "adjusted": True, "cache_dir": folder / "cache"}
    universe = load_markets(Source(folder / "bars", "all", **terms))
    policy = policy_on(of_classes(CLASSES[:3], universe))
    policy.save(folder / "policy.safetensors")
    tables = {
        market.symbol: pd.read_csv(folder / "bars" / f"{market.symbol}.csv") for market in universe.markets
    }
    result = replay(policy, universe, iso(universe.markets[0].time_ns[FIRST + 1]))
    assert [market.features[0, -1] for market in result.universe.markets] == [1, 0, 1]
    return folder / "policy.safetensors", [*past, "--symbol=all"], tables, result


def test_a_paper_account_equals_the_backtest(files, paper, tmp_path):  # noqa: F811
    path, past, tables, result = files
    bars = pd.concat(table[FIRST:].assign(symbol=symbol) for symbol, table in tables.items())
    paper([path, *past], bars.sort_index(kind="stable").to_dict("records"))
    assert_like_backtest(tmp_path / "out", result)


@pytest.mark.filterwarnings("ignore:The policy's features look back")
@pytest.mark.parametrize("number", [0, 1])
def test_a_live_policy_has_the_backtests_features(files, number):
    path, _, tables, result = files
    market = result.universe.markets[number]
    live, bars = (
        LivePolicy(path, market.symbol, "1d", adjusted=True),
        tables[market.symbol].to_numpy().tolist(),
    )
    live.warm_up(bars[:FIRST])
    live.on_bar(*bars[FIRST])
    assert live._trader.rules.market.features[-1].tolist() == market.features[FIRST].tolist()


def test_the_evenings_orders_are_the_backtests_positions(files, tmp_path):
    path, _, _, result = files
    markets = {contract: bars[: FIRST + 1] for contract, bars in noise_markets(3, DAYS, seed=0).items()}
    data = write_markets(markets, tmp_path / "evening")
    command("evaluation.orders", path, *data, "--symbol=all", "--out", tmp_path / "out")
    orders = json.loads((tmp_path / "out" / "orders.json").read_text())["orders"]
    wanted = {order["symbol"]: order["wanted"] for order in orders if order["wanted"]}
    held = {
        own.rules.market.symbol: own.position[0] for own in result.portfolio.statements if own.position[0]
    }
    assert wanted == held != {}
