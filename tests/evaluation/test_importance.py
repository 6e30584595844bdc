"""What inputs are worth, and the warnings that follow from it."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from algos.forecast.spread import SpreadHead
from algos.job import Fold
from algos.policy import Policy
from benchmarks.correlated_markets import universe_from
from data.load import load_market
from data.series.build import with_features
from data.universe import as_universe
from envs.ledger import Account
from envs.pool import Pool
from evaluation import plots
from evaluation.diagnostics import importance
from evaluation.diagnostics.reasons import reasons
from evaluation.diagnostics.suggestions import suggestions
from tests.evaluation.made import restless_policy, result_of
from tests.evaluation.test_portfolio import CUT, policy_of
from tests.evaluation.test_suggestions import SETTINGS
from tests.markets import on_dates, staggered
from tests.training import forecast_job, market, sessions, small_job, trained

FOLDS = [Fold(sessions(1, end), sessions(end, end + 1)) for end in (9, 19)]
WINDOWS = [sessions(10, 20), sessions(20, 30)]


@cache
def planted(seed, strength=0.25):
    """Noise, with one input that foretells a part of the next move, and one that only looks like it."""
    noise, random = market(30, "none", seed), np.random.default_rng(seed)
    ahead = np.append(noise.bars.moves()[1:], 0)
    hint = pd.Series(ahead[::-1] / ahead.std()).ewm(span=10).mean().to_numpy()[::-1]
    slow = pd.DataFrame(random.normal(size=(len(ahead), 2))).ewm(span=10).mean().to_numpy().T
    return with_features(
        noise, {"decoy": slow[0], "hint": strength * hint + slow[1]}, {"decoy": 3, "hint": 3}
    )


@cache
def result_on(on, job, seed):
    job = job(FOLDS, seed, env={"fee_usd": 0.5, "slippage_ticks": 0})
    return result_of(on, Policy.of(trained(job, on).network, as_universe(on), job, 4), WINDOWS)


@pytest.mark.parametrize(("job", "seed"), [(forecast_job, 0), (forecast_job, 1), (small_job, 0)])
def test_the_planted_input_comes_first_in_every_window_and_a_decoy_is_worth_nothing(job, seed):
    result = result_on(planted(seed), job, seed)
    found = result.importance
    (first, hint), decoy = next(iter(found["features"].items())), found["features"]["decoy"]
    assert (first, next(iter(found["groups"]))) == ("hint", "own")
    assert hint["worth_usd"] > 2 * hint["error_usd"]
    assert abs(decoy["worth_usd"]) < hint["worth_usd"] / 10
    # With it shuffled, about nothing is left before costs.
    assert hint["worth_usd"] == pytest.approx(result.summary["gross_pnl_usd"], abs=1.5 * hint["error_usd"])
    assert sum(hint["by_window_usd"]) == pytest.approx(hint["worth_usd"], abs=0.05)
    for window, worth in enumerate(hint["by_window_usd"]):
        assert worth == max(each["by_window_usd"][window] for each in found["features"].values())

    figure = plots.positions(result)
    overall = next(each for each in figure.data if each.name == "all")
    assert figure.layout.xaxis.title.text == "hint"
    assert overall.y[0] < -0.5 < 0.5 < overall.y[-1] and np.diff(overall.y).min() > -0.1


def shuffler_of(result):
    return importance.Shuffler(result.strategy, result.windows, result.portfolio, 1)


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"max_position": 2, "action_mode": "order", "decision_bars": 5},
        {"trading_hours": ("08:30", "15:00"), "stop_loss_ticks": 8, "daily_loss_limit_usd": 500},
        {"target_volatility": 0.5},
    ],
)
@pytest.mark.parametrize("kind", ["forecast", "classic"])
def test_with_nothing_shuffled_the_answers_give_the_real_accounts_days(kind, env):
    if kind == "classic":
        policy = restless_policy(market(), env=env)
    else:
        job = forecast_job(env=env)
        policy = Policy.of(trained(job).network, as_universe(market()), job, 4)
    result = result_of(market(), policy, [sessions(4, 8)])
    assert len(result.trades) > 5
    assert shuffler_of(result).made_usd == pytest.approx(result.portfolio.session_profit_usd())


@pytest.mark.parametrize("job", [forecast_job, small_job])
def test_so_they_do_in_a_portfolio_whose_markets_start_and_end_apart(job):
    universe = universe_from(staggered())
    result = result_of(universe, policy_of(universe, job), [on_dates(universe, CUT + 20)])
    assert shuffler_of(result).made_usd == pytest.approx(result.portfolio.session_profit_usd())


def test_an_inputs_worth_is_what_a_backtest_on_its_shuffled_values_loses():
    result = result_on(on := planted(0), forecast_job, 0)
    shuffler, column = shuffler_of(result), on.feature_names.index("hint")
    same_time, any_time = importance._sources(
        shuffler.markets, shuffler.dates, shuffler.block, 1, np.random.default_rng(0)
    )
    closes = shuffler.closes
    assert (on.session[same_time + 1] != on.session[closes + 1]).all()
    assert (on.session_minute[same_time + 1] == on.session_minute[closes + 1]).all()
    assert np.mean(on.session_minute[any_time] == on.session_minute[closes]) < 0.1
    assert sorted(same_time) == sorted(closes)

    features = on.features.copy()
    features[closes, column] = on.features[same_time, column]
    other = result_of(replace(on, features=features), result.strategy.policy, WINDOWS).portfolio
    lost, turned = shuffler.changes({("features", "hint"): [column]})["features", "hint"]
    agent, accounts = result.strategy, shuffler.accounts
    actions = [
        np.concatenate(
            [
                ensemble.scores(
                    ensemble.observations(
                        account.pool, closes[own], Account(*(field[own] for field in accounts))
                    )
                ).argmax(1)
                for ensemble, own in zip(
                    agent.ensembles, np.split(np.arange(len(closes)), [WINDOWS[0].bars]), strict=True
                )
            ]
        )
        for account in (result.portfolio, other)
    ]
    assert turned == pytest.approx(np.mean(actions[0] != actions[1]), abs=1e-3)
    assert lost == pytest.approx(result.portfolio.session_profit_usd() - other.session_profit_usd())


@pytest.mark.parametrize("env", [{}, {"max_position": 2, "action_mode": "order"}, {"sides": "long"}])
def test_the_compiled_shuffles_answer_as_torch_does(env):
    job = forecast_job(env=env)
    ensemble = Policy.of(trained(job).network, as_universe(market()), job, 4).ensemble(0).quick()
    assert_shuffles_as_torch(ensemble, Pool(market(), job.settings.env))


def assert_shuffles_as_torch(ensemble, pool):
    assert ensemble._compiles_shuffles(pool)
    closes = np.sort(np.random.default_rng(0).choice(len(pool.market) - 1, 500, replace=False))
    sources, inputs = np.roll(closes, 100), importance._inputs(pool.market.feature_names)
    answers, forecasts = ensemble.answers_if(pool, closes, None, sources, [[], *inputs.values()])
    seen = ensemble.observations(pool, closes)
    for columns, answer, forecast in zip([[], *inputs.values()], answers, forecasts, strict=True):
        mixed = ensemble.shuffled(seen, pool, closes, sources, columns)
        assert np.mean(answer != ensemble.answers(mixed, pool.terms)) < 0.002, (
            columns
        )  # rounding may turn a tie
        assert forecast == pytest.approx(ensemble.forecast(mixed), abs=1e-3), columns
    assert (answers != answers[0]).any() and np.abs(forecasts - forecasts[0]).max() > 0.1


def test_an_edit_to_the_spread_head_still_reaches_the_shuffles(monkeypatch):
    result = result_on(planted(0), forecast_job, 0)
    forward = SpreadHead.forward
    monkeypatch.setattr(SpreadHead, "forward", lambda head, inputs, slot: forward(head, -inputs, slot * 0))
    assert not result.strategy.ensembles[0].quick()._compiles_shuffles(result.portfolio.pool)


@pytest.mark.parametrize("cores", [1, 3])
def test_the_number_of_workers_changes_nothing(cores, monkeypatch):
    result = result_on(planted(0), forecast_job, 0)
    expected = result.importance
    monkeypatch.setattr("evaluation.workers.usable_cores", lambda: cores)
    assert json.dumps(replace(result).importance) == json.dumps(expected)


def test_no_two_threads_share_a_network():
    shuffler = shuffler_of(result_on(planted(0), forecast_job, 0))
    with ThreadPoolExecutor(1) as other:
        theirs = other.submit(lambda: shuffler.ensembles).result()
    assert shuffler.ensembles is shuffler.ensembles
    assert theirs[0]._reader.head is not shuffler.ensembles[0]._reader.head


def test_a_long_holdout_is_sampled_and_scaled_up(monkeypatch):
    result = result_on(planted(0), forecast_job, 0)
    whole = result.importance["features"]["hint"]
    monkeypatch.setattr(importance, "WORK", 1)
    monkeypatch.setattr(importance, "LEAST_BLOCKS", 2)
    part = replace(result).importance
    assert part["sessions"] == 8
    assert part["features"]["hint"]["error_usd"] > whole["error_usd"]
    assert part["features"]["hint"]["worth_usd"] == pytest.approx(whole["worth_usd"], rel=0.4)


def test_an_agent_that_holds_nothing_has_no_worth_to_show():
    policy = restless_policy(market(30))
    policy.weights["advantage.weight"].zero_()
    policy.weights["advantage.bias"].copy_(
        torch.zeros(3, 11).index_fill(1, torch.tensor([0]), 9).index_fill(0, torch.tensor([1]), 0).flatten()
    )
    result = result_of(market(30), policy, [sessions(10, 30)])
    assert (len(result.trades), result.importance) == (0, None)
    assert [plot(result) for plot in (plots.importance, plots.positions, plots.time_of_day)] == [None] * 3


def test_on_real_data_a_result_that_is_too_good_or_rests_on_one_feature_names_it():
    simulated = result_on(planted(0), forecast_job, 0)
    assert (simulated.summary["verdict"], simulated.summary["doubts"]) == ("edge", [])
    policy = simulated.strategy.policy
    policy = replace(policy, info=policy.info.model_copy(update={"simulated": False}))
    real = result_of(replace(planted(0), simulated=False), policy, WINDOWS)
    too_good, rests = real.summary["doubts"]
    assert too_good.startswith("This is too good") and "first in hint" in too_good
    assert rests.startswith("The result may rest on one feature, hint:")
    assert real.summary["notices"][:2] == [too_good, rests] and rests in real.text
    assert reasons(real.importance, {}).startswith("The agent looks mainly at hint")
    assert real.inputs.loc[["hint", "decoy"], "stands_out"].tolist() == [True, False]
    told = {"holdout": real.summary | {"importance": real.importance}, "data": real.universe.description}
    assert "env.drop_features=hint" in suggestions(told, SETTINGS)[0]


def test_a_feature_that_reads_another_files_same_day_gets_its_edge_only_with_a_warning(
    source, run_market, tmp_path
):
    days = pd.Series(run_market.bars.moves()).groupby(run_market.time_ns // 86_400e9).sum()
    days.rename("move").rename_axis("day").to_csv(tmp_path / "other.csv")
    (tmp_path / "mine.py").write_text(
        "import numpy as np, pandas as pd\nfrom data.own_features import feature\n"
        f"other = pd.read_csv(r'{tmp_path / 'other.csv'}', index_col='day')['move']\n"
        "@feature(bound=1)\ndef today(bars):\n    return np.sign(other.reindex(bars.time_ns // 86_400e9))\n"
    )
    on = load_market(replace(source, features=(tmp_path / "mine.py",)), feature_set=1)
    job = forecast_job([Fold(sessions(1, 5), sessions(5, 7))])
    summary = result_of(
        on, Policy.of(trained(job, on).network, as_universe(on), job, 4), [sessions(7, 27)]
    ).summary
    assert summary["verdict"] == "edge"
    assert "read other data (other.csv), which was not checked for look-ahead" in summary["reason"]
    assert "--context" in summary["reason"]
    assert suggestions({"holdout": summary, "data": on.description}, SETTINGS)[0].startswith(
        "Give other.csv with --context"
    )
