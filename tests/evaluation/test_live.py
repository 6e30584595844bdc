from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from algos.forecast import fitting
from algos.forecast.descent import flat_weights
from algos.job import Fold
from algos.policy import Policy
from data.bars import BAR_COLUMNS, PRICE_SCALE
from data.errors import DataError
from data.load import load_market
from data.own_features import load_features
from data.series.build import build_market, with_features
from data.source import Source
from data.times import iso
from data.universe import as_universe
from envs.pool import Pool
from envs.rules import Rules, Window, observed
from evaluation.live import LivePolicy
from evaluation.replay import replay
from ops.errors import RunError
from tests.evaluation.made import restless_policy
from tests.training import SESSION, forecast_job, market

ROLL = 4 * SESSION
REAL = Path(__file__).parents[3] / "shared" / "data" / "bars" / "nq_batch_csv_2025-03"
OWN = (
    "from data.own_features import feature\n@feature(bound=9)\ndef body(b): return (b.close - b.open) / 1e9\n"
)


def feed(of):
    prices = (getattr(of, name) / PRICE_SCALE for name in ("open", "high", "low", "close"))
    contracts = [f"{of.symbol}{'HMUZ'[number]}5" for number in np.cumsum(of.rolled)]
    return list(zip(pd.to_datetime(of.time_ns, utc=True), *prices, of.volume, contracts, strict=True))


def assert_same_as_backtest(live, policy, on, start, end, tell_next_time=False, book=None):
    bars = feed(on)
    if book is not None:
        parts = np.split(book, np.searchsorted(book["ts_recv"].astype(np.int64), on.time_ns + on.bar_ns))
        bars = [bar if row < start - 62 else (*bar, parts[row]) for row, bar in enumerate(bars)]
    live.warm_up(bars[: start - 1], trading_since=bars[start - 1][0])
    wanted = [
        live.on_bar(*bars[row], next_time=bars[row + 1][0] if tell_next_time else None)
        for row in range(start - 1, end - 1)
    ]
    backtest = replay(policy, on, iso(on.time_ns[start]), iso(on.time_ns[end]))
    assert wanted == backtest.statement.position.tolist()
    assert np.count_nonzero(np.diff(wanted)) >= 4


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"decision_bars": 4, "action_mode": "order", "max_position": 3, "slippage_model": "volatility"},
        {"decision_bars": 7},
        {"flat_at_session_end": True, "daily_loss_limit_usd": 600},
        {"stop_loss_ticks": 6, "take_profit_volatility": 2, "account_inputs": ("position", "stopped")},
        {"daily_loss_limit_usd": 300, "daily_loss_check": "intrabar", "decision_bars": 3},
        {"trailing_drawdown_usd": 1500, "trailing_drawdown_peak": "intrabar"},
        {"reward": "goal", "goal_usd": 400, "trading_hours": ("15:00", "17:45")},
        {"target_volatility": 0.2, "initial_cash_usd": 5e6, "decision_bars": 2},
        {
            "target_volatility": 0.2,
            "initial_cash_usd": 5e6,
            "trading_hours": ("15:00", "17:45"),
            "sides": "long",
        },
    ],
)
def test_it_repeats_the_backtest_across_a_session_break_and_a_roll(saved, env):
    policy = restless_policy(market(), env=env, network={"ensemble": 2})
    assert_same_as_backtest(LivePolicy(saved(policy), "ES", "1m"), policy, market(), ROLL - 100, ROLL + 100)


@pytest.mark.parametrize("env", [{"feature_set": 3}, {"decision_bars": 3, "stop_loss_ticks": 6}])
def test_a_network_over_a_window_repeats_the_backtest_after_a_warm_up_and_a_restart(saved, env, tmp_path):
    on = observed(as_universe(market()), (job := forecast_job(env=env)).settings.env)
    network = fitting.new_network(Pool(on, job.settings.env), job).requires_grad_(False)
    network.forecaster_weights[:] = flat_weights(network.new_forecaster())
    network.gate[:, 1], network.signal_weight[..., -1] = 1, 20
    policy, bars = Policy.of(network, on, job, 0), feed(market())
    live = [LivePolicy(saved(policy), "ES", "1m") for _ in range(2)]
    live[0].warm_up(bars[: ROLL - 20], trading_since=bars[ROLL - 20][0])
    scores = {}
    for row in range(ROLL - 20, ROLL + 30):
        if row == ROLL + 10:
            live[0].save_state(tmp_path / "state")
            live.pop(0)
            live[0].load_state(tmp_path / "state")
        live[0].on_bar(*bars[row])
        scores[row] = live[0].scores, live[0].account.position
    rules, ensemble = Rules(on.markets[0], job.settings.env), policy.ensemble(0)
    closes = np.array([row for row in scores if rules.decides[row]])
    found, held = map(np.array, zip(*(scores[row] for row in closes), strict=True))
    accounts = rules.terms.new_account()._replace(position=held)
    assert ensemble.window == 64
    short = LivePolicy(saved(policy), "ES", "1m")
    short.warm_up(bars[:30])
    assert any("last 64 bars" in doubt for doubt in short._trader.doubts())
    np.testing.assert_allclose(
        found, ensemble.scores(ensemble.observations(rules, closes, accounts)), 1e-5, 1e-6
    )


def test_without_history_it_stays_out_and_starts_where_a_backtest_does(saved):
    policy = restless_policy(market())
    live = LivePolicy(saved(policy), "ES", "1m")
    wanted = [live.on_bar(*bar) for bar in feed(market())[:339]]
    assert wanted == [0] * 239 + replay(policy, market()).statement.position[:100].tolist()


def test_it_repeats_the_backtest_over_an_early_close_when_told_the_next_time(saved):
    bars = market().bars
    kept = np.r_[: ROLL - 200, ROLL : len(bars)]
    holed = replace(bars, **{name: getattr(bars, name)[kept] for name in BAR_COLUMNS})
    on = build_market(holed, market().contract, contracts=["ESH4", "ESM4"])
    policy = restless_policy(on, env={"trading_hours": ("17:10", "15:00")})
    live = LivePolicy(saved(policy), "ES", "1m")
    assert_same_as_backtest(live, policy, on, ROLL - 250, ROLL - 150, tell_next_time=True)


@pytest.mark.skipif(not REAL.exists(), reason="the real NQ bars in ../shared/data are absent")
def test_it_repeats_the_backtest_over_a_real_roll(saved, tmp_path):
    real = load_market(Source((REAL,), cache_dir=tmp_path))
    policy, (roll,) = (
        restless_policy(real, [Fold(Window(300, 2000), Window(2000, 3000))]),
        np.flatnonzero(real.rolled),
    )
    assert_same_as_backtest(LivePolicy(saved(policy), "NQ", "1m"), policy, real, roll - 150, roll + 150)


def test_it_repeats_the_backtest_with_the_book_and_its_spread(saved, with_book):
    on, records = with_book
    policy = restless_policy(on, env={"slippage_model": "spread", "slippage_ticks": 0})
    live = LivePolicy(saved(policy), "ES", "1m")
    assert_same_as_backtest(live, policy, on, ROLL - 100, ROLL + 50, book=records)


def test_a_policy_that_reads_the_book_is_refused_a_bar_without_one(saved, with_book):
    live, bar = LivePolicy(saved(restless_policy(with_book[0])), "ES", "1m"), feed(with_book[0])[0]
    with pytest.raises(RunError, match="trained with --book"):
        live.on_bar(*bar)
    assert live.on_bar(*bar, book=[]) == 0


def test_features_of_ones_own_are_needed_and_used(saved, tmp_path):
    file = tmp_path / "own.py"
    file.write_text(OWN)
    on = with_features(market(), {"body": load_features([file])[0](market().bars)}, {"body": 9})
    policy = restless_policy(on)
    with pytest.raises(RunError, match="the features body, which bars alone do not give"):
        LivePolicy(saved(policy), "ES", "1m")
    assert_same_as_backtest(LivePolicy(saved(policy), "ES", "1m", [file]), policy, on, 2000, 2100)


def test_it_repeats_the_backtest_with_context_whose_files_grow(saved, source, tmp_path):
    plain = load_market(source)
    closes = pd.to_datetime(plain.time_ns[: ROLL + 100] + plain.bar_ns, utc=True)
    index = pd.DataFrame(
        {"time": closes, "value": np.random.default_rng(0).normal(size=len(closes)).cumsum()}
    )
    index.to_csv(tmp_path / "index.csv", index=False)
    dates = np.unique(plain.session)[::2].astype("datetime64[D]")
    (tmp_path / "news.csv").write_text("\n".join(["date", *map(str, dates)]))
    own = tmp_path / "own.py"
    own.write_text(
        OWN.replace("(b.close - b.open) / 1e9", "b.context['index'] % 1 - b.context['news.today']")
    )
    context = [f"{name}={tmp_path / name}.csv" for name in ("index", "news")]
    source = replace(source, context=context, known_ahead=["news"], features=[own])
    on = load_market(source)
    policy = restless_policy(on, [Fold(Window(300, ROLL), Window(ROLL, ROLL + 100))])
    with pytest.raises(RunError, match=r"context\.index\.change_1.*--known-ahead as `context`"):
        LivePolicy(saved(policy), "ES", "1m", [own])
    with pytest.raises(RunError, match=r"lacks the features context\.index\.change_1"):
        replay(policy, plain)

    title, *lines = (tmp_path / "index.csv").read_text().splitlines(keepends=True)
    (tmp_path / "index.csv").write_text("".join([title, *lines[:100]]))
    live, bars, wanted = LivePolicy(saved(policy), "ES", "1m", [own], source), feed(on), []
    live.warm_up(bars[: ROLL - 31])
    for row in range(ROLL - 31, ROLL + 29):
        (tmp_path / "index.csv").write_text("".join([title, *lines[: row + 1]]))
        wanted.append(live.on_bar(*bars[row]))
    backtest = replay(policy, on, iso(on.time_ns[ROLL - 30]), iso(on.time_ns[ROLL + 30]))
    assert wanted == backtest.statement.position.tolist()
    assert np.count_nonzero(np.diff(wanted)) >= 4


@pytest.mark.parametrize(
    ("symbol", "bar", "message"),
    [("NQ", "1m", "contract is ES, not NQ"), ("ES", "5m", "bars of 60 s and the data has bars of 300 s")],
)
def test_another_contract_or_bar_size_is_refused_by_name(saved, symbol, bar, message):
    with pytest.raises(RunError, match=message):
        LivePolicy(saved(restless_policy(market())), symbol, bar)


def test_a_bad_bar_is_refused_and_changes_nothing(saved):
    policy, bars = restless_policy(market()), feed(market())
    live, wanted = LivePolicy(saved(policy), "ES", "1m"), []
    live.warm_up(bars[:239])
    for time, *rest in bars[239:279]:
        wanted.append(live.on_bar(time, *rest))
        later = time + pd.Timedelta(minutes=1)
        for bad, message in [
            ((time, *rest), "is not after the last one"),
            ((time + pd.Timedelta(seconds=5), *rest), "opens 5 s after the last"),
            ((later, 10, 11, 9, float("nan"), 1), "is impossible"),
            ((later, 10, 9, 11, 10, 1), "is impossible"),
            ((later, *rest[:-1], "MESH5"), "ES, not MESH5"),
            (("noon", *rest), "is not a time"),
        ]:
            with pytest.raises((DataError, RunError), match=message):
                live.on_bar(*bad)
    assert wanted == replay(policy, market()).statement.position[:40].tolist()
    with pytest.raises(RunError, match="already trading"):
        live.warm_up(bars[279:280])


def test_an_account_that_has_ended_stays_flat_after_a_restart(saved, tmp_path):
    path, bars = saved(restless_policy(market(), env={"trailing_drawdown_usd": 20})), feed(market())
    live, restarted = LivePolicy(path, "ES", "1m"), LivePolicy(path, "ES", "1m")
    live.warm_up(bars[: ROLL - 60])
    with pytest.warns(UserWarning, match="has ended"):
        wanted = [live.on_bar(*bar) for bar in bars[ROLL - 60 : ROLL - 20]]
    assert any(wanted)
    live.save_state(tmp_path / "state.bin")
    restarted.load_state(tmp_path / "state.bin")
    assert restarted.ended
    assert {restarted.on_bar(*bar) for bar in bars[ROLL - 20 : ROLL + 20]} == {0}  # into the next session
