"""Restarts, clocks, contracts and inputs: where a live policy could differ from its backtest unseen."""

import warnings
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from algos.inputs import Inputs
from algos.job import Fold
from data.errors import DataError
from data.features.memory import bars_needed
from data.feeds.spelling import contract_named, time_given
from data.load import load_market
from data.own_features import feature
from data.times import MINUTE_NS, iso, parse_time_ns
from evaluation.live import LivePolicy
from evaluation.replay import replay
from ops.errors import RunError
from tests.evaluation.made import restless_policy
from tests.evaluation.test_live import ROLL, assert_same_as_backtest, feed
from tests.training import market, sessions

START = ROLL - 90
SLOW = """
import numpy as np
from data.own_features import feature
@feature(bound=9)
def slow(bars):
    path = bars.path()
    return (path - np.r_[np.full(3000, np.nan), path][: len(path)]) / 30
"""


def started(path, bars, **options):
    live = LivePolicy(path, "ES", "1m", **options)
    live.warm_up(bars[:START], trading_since=bars[-1][0] + pd.Timedelta(days=1))
    return live


@pytest.mark.parametrize(
    "env",
    [
        {"daily_loss_limit_usd": 150},
        {"decision_bars": 5, "stop_loss_ticks": 9},
        {"target_volatility": 0.2, "initial_cash_usd": 5e6},
    ],
)
@pytest.mark.filterwarnings("ignore:Positions are sized")
def test_a_restart_from_a_state_or_from_the_bars_changes_no_position(saved, tmp_path, env):
    path, bars, cut = saved(restless_policy(market(), env=env)), feed(market()), START + 43
    unbroken = started(path, bars)
    for bar in bars[START:cut]:
        unbroken.on_bar(*bar)
    assert unbroken.account.halted == ("daily_loss_limit_usd" in env)
    unbroken.save_state(tmp_path / "state")
    loaded, rebuilt = (LivePolicy(path, "ES", "1m") for _ in range(2))
    loaded.load_state(tmp_path / "state")
    rebuilt.warm_up(bars[:cut], trading_since=bars[START][0])
    expected, *found = (
        [(live.on_bar(*bar), live.account, live.scores) for bar in bars[cut : ROLL + 20]]
        for live in (unbroken, loaded, rebuilt)
    )
    assert found == [expected, expected]
    assert len({wanted for wanted, _, _ in expected}) > 1


def test_a_state_of_another_recipe_or_a_damaged_one_is_refused(saved, tmp_path):
    LivePolicy(saved(restless_policy(market())), "ES", "1m").save_state(tmp_path / "state")
    live = LivePolicy(saved(restless_policy(market(), env={"max_position": 2})), "ES", "1m")
    with pytest.raises(RunError, match=r"differs in env\.max_position"):
        live.load_state(tmp_path / "state")
    with pytest.raises(RunError, match=r"policy\.safetensors is missing or damaged"):
        live.load_state(tmp_path / "policy.safetensors")


def test_it_shows_the_backtests_account_and_can_be_told_the_real_position(saved):
    policy, bars = restless_policy(market(), env={"stop_loss_ticks": 400}), feed(market())
    live = started(saved(policy), bars)
    wanted = [live.on_bar(*bar) for bar in bars[START : START + 30]]
    equity = replay(policy, market(), iso(market().time_ns[START + 1])).equity.iloc[28]
    assert live.account[:2] == (equity["position"], equity["net_worth_usd"])
    assert np.argmax(live.scores) - 1 == wanted[-1]

    real = -wanted[-1] or 1
    live.on_bar(*bars[START + 30], position=real)
    assert (live.account.position, live.account.stop_price) == (real, bars[START + 30][4] - 100 * real)
    with pytest.raises(DataError, match="knows only up to 1 contracts"):
        live.on_bar(*bars[START + 31], position=3)


@pytest.mark.parametrize("zone", ["America/New_York", ZoneInfo("America/New_York")])
def test_a_time_without_a_zone_is_refused_unless_the_zone_is_given(saved, zone):
    policy, bars = restless_policy(market()), feed(market())
    local = [(time.tz_convert("America/New_York").tz_localize(None), *rest) for time, *rest in bars]
    with pytest.raises(DataError, match="timezone="):
        LivePolicy(saved(policy), "ES", "1m").on_bar(*local[0])
    with warnings.catch_warnings(action="error"):
        live = started(saved(policy), local, timezone=zone)
        wanted = [live.on_bar(*bar) for bar in local[START : START + 30]]
    assert (
        wanted == replay(policy, market(), iso(market().time_ns[START + 1])).statement.position[:30].tolist()
    )


@pytest.mark.parametrize("given", [1741789800, 1741789800.0, "1741789800000", np.int64(1741789800 * 10**9)])
def test_a_number_is_a_time_since_1970(given):
    assert time_given(given, None, MINUTE_NS) == parse_time_ns("2025-03-12T14:30:00Z")


def test_a_short_warm_up_is_named(saved):
    live, bars = LivePolicy(saved(restless_policy(market())), "ES", "1m"), feed(market())
    live.warm_up(bars[:299])
    with pytest.warns(UserWarning, match="up to 1,441 bars, and it has seen fewer"):
        live.on_bar(*bars[299])


def test_longer_bars_are_refused_and_a_thin_market_is_not(saved):
    path, bars = saved(restless_policy(market())), feed(market())
    live = LivePolicy(path, "ES", "1m")
    with pytest.raises(DataError, match=r"trades bars of 1m, .* come every 5m"):
        live.warm_up(bars[:60:5])
    with pytest.raises(DataError, match="come every 5m"):  # it does not give in
        live.on_bar(*bars[100])
    for share in (0.2, 0.5):
        thin, live = np.random.default_rng(0).random(len(bars)) < share, LivePolicy(path, "ES", "1m")
        live.warm_up(bar for bar, traded in zip(bars, thin, strict=True) if traded)


SPELLINGS = [
    *("NQH5", "nqh25", "NQH2025", "NQ 03-25", "NQ MAR25", "NQ Mar 2025", "NQ Mar'25", "/NQH5", "@NQH25"),
    *("CME_MINI:NQH2025", "NQH5.XCME", "NQH5.GLBX", "/NQH25:XCME", "NQH25.CME", "NQH25-CME", "NQH25_FUT_CME"),
    *("F.US.ENQH25", "CON.F.US.ENQ.H25", "NQH5 Index", "NQ202503", "NQ 20250321"),
]


@pytest.mark.parametrize(
    ("given", "named"),
    [
        *((each, ("NQ", "2025-03")) for each in SPELLINGS),
        *((each, ("NQ", "")) for each in ("NQ", "NQ1!", "NQ.v.0", "NQ=F")),
        *((each, ("", "")) for each in (None, "", float("nan"), pd.NA)),
        ("202503", ("", "2025-03")),
        (42288528, ("", "#42288528")),
        ("6EM5", ("6E", "2025-06")),
        ("M2K 06-25", ("M2K", "2025-06")),
        ("SR3 DEC25", ("SR3", "2025-12")),
    ],
)
def test_contracts_are_taken_as_feeds_and_brokers_spell_them(given, named):
    assert contract_named(given, parse_time_ns("2025-03-01")) == named


def test_another_spelling_or_none_is_no_roll(saved):
    policy, bars = restless_policy(market()), feed(market())
    live, spellings = started(saved(policy), bars), ("ES{}25.CME", None, "/es{}5", "ES")
    for row in range(START, ROLL + 20):
        live.on_bar(*bars[row][:6], (each := spellings[row % 4]) and each.format(bars[row][6][2]))
    equity = replay(policy, market(), iso(market().time_ns[START + 1])).equity
    assert live.account.net_worth_usd == equity["net_worth_usd"].iloc[108]


def test_a_feature_that_reads_3000_bars_equals_the_backtest_and_its_file_may_not_change(
    saved, source, tmp_path
):
    (file := tmp_path / "own.py").write_text(SLOW)
    on = load_market(replace(source, features=[file]))
    policy = restless_policy(on, [Fold(sessions(3, 7), sessions(7, 8))], seed=1)
    assert policy.info.inputs.own_history_bars == round(1.5 * 3001)
    assert_same_as_backtest(live := LivePolicy(saved(policy), "ES", "1m", [file]), policy, on, 9000, 9060)
    assert live._trader.rules.market.features[-1, -1] == on.features[9058, -1] != 0
    with pytest.warns(UserWarning, match="look back up to 4,502 bars"):
        started(saved(policy), feed(on)[3000:5000], features=[file]).on_bar(*feed(on)[5000])

    file.write_text(SLOW.replace("/ 30", "/ -30"))
    edited = load_market(replace(source, features=[file]))
    with pytest.raises(RunError, match="has been edited"):
        LivePolicy(saved(policy), "ES", "1m", [file])
    with pytest.raises(RunError, match="has been edited"):
        replay(policy, edited)
    # A policy that records no features file is given a note as it is opened.
    noted = policy.info.model_copy(update={"inputs": Inputs(), "notes": ("An edit would go unnoticed.",)})
    unchecked = replace(policy, info=noted)
    assert replay(unchecked, edited).warnings[-1] == noted.notes[0]
    with pytest.warns(UserWarning, match="would go unnoticed"):
        started(saved(unchecked), feed(edited), features=[file]).on_bar(*feed(edited)[START])


@pytest.mark.parametrize(
    ("formula", "needed"),
    [(lambda bars: bars.moves() / 1e9, 1441), (lambda bars: bars.path(), None)],
)
def test_a_features_memory_is_measured(formula, needed):
    own = feature(bound=1e4)(formula)
    assert bars_needed(own, market().bars, own(market().bars)) == needed


def test_another_book_schema_is_refused(saved, with_book):
    (on, records), other = with_book, {"book_schema": "mbp-1"}
    assert on.description["book_schema"] == "mbp-10"
    policy = restless_policy(replace(on, description=on.description | other))
    with pytest.raises(RunError, match="trained on a book of mbp-1, and this is mbp-10"):
        replay(policy, on)
    with pytest.raises(DataError, match="is not mbp-1, which the policy was trained on"):
        LivePolicy(saved(policy), "ES", "1m").on_bar(*feed(on)[0], book=records[:1])


def test_a_restart_with_nothing_but_bars_is_flat_until_the_next_session(saved):
    path, bars = saved(restless_policy(market(), env={"daily_loss_limit_usd": 1e5})), feed(market())
    restarted, at_open = (LivePolicy(path, "ES", "1m") for _ in range(2))
    restarted.warm_up(bars[: ROLL - 20])
    with pytest.warns(UserWarning, match="trading_since"):
        wanted = [restarted.on_bar(*bar) for bar in bars[ROLL - 20 : ROLL + 20]]
    assert not any(wanted[:19]) and any(wanted[19:])
    at_open.warm_up(bars[:ROLL])
    assert any(at_open.on_bar(*bar) for bar in bars[ROLL : ROLL + 20])
