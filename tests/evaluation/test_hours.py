"""The calendar decides what is held and when decisions fall, alike in the env, a backtest and live."""

import gymnasium
import numpy as np
import pandas as pd
import pytest

from algos.job import Fold
from data.errors import DataError
from data.times import iso
from envs.rules import Rules, Window
from envs.settings import EnvSettings
from evaluation import plots
from evaluation.accounts.tables import trade_table
from evaluation.live import LivePolicy
from evaluation.replay import replay
from tests.evaluation.made import FREE, account_of, restless_policy, statement_of
from tests.evaluation.test_live import feed
from tests.markets import days, local, market_at, times

HOURS, FLAT = {"trading_hours": ("08:30", "15:00")}, {"flat_at_session_end": True}
SUNDAYS_ON = pd.date_range("2024-11-10", "2024-11-26").astype(str)
# Three weeks of ES to Thanksgiving, which closes at 12:00, and the day after, which closes at 12:15.
THANKSGIVING = times(
    *(
        (f"{day} 17:00", f"{after} 16:00")
        for day, after in zip(SUNDAYS_ON, [*SUNDAYS_ON[1:], "2024-11-27"], strict=True)
        if day[-2:] not in ("15", "16", "22", "23")
    ),
    ("2024-11-27 17:00", "2024-11-28 12:00"),
    ("2024-11-28 17:00", "2024-11-29 12:15"),
    ("2024-12-01 17:00", "2024-12-02 16:00"),
)
DAY_BARS = days("2025-03-03", "2025-03-28", "08:30", "15:00")
DAY_BARS_OF_THANKSGIVING = np.intersect1d(THANKSGIVING, days("2024-11-11", "2024-12-02", "08:30", "15:00"))
CATTLE = days("2025-03-03", "2025-03-28", "08:30", "13:05")
WEEK = pd.bdate_range("2025-03-03", "2025-03-14")
CORN = times(
    *(
        span
        for day in WEEK
        for span in (
            (day - pd.Timedelta("5h"), day + pd.Timedelta("465min")),
            (day + pd.Timedelta("510min"), day + pd.Timedelta("800min")),
        )
    )
)
CASES = {
    "hours, day bars": (DAY_BARS, "ES", HOURS),
    "hours, early closes": (THANKSGIVING, "ES", HOURS),
    "hours, day bars with early closes": (DAY_BARS_OF_THANKSGIVING, "ES", HOURS),
    "hours to the close": (THANKSGIVING, "ES", {"trading_hours": ("08:30", "16:00")}),
    "hours past the close": (CATTLE, "LE", HOURS),
    "flat, early closes": (THANKSGIVING, "ES", FLAT),
    "flat, day bars": (DAY_BARS, "ES", FLAT),
    "flat, cattle": (CATTLE, "LE", FLAT),
    "flat, own hours": (
        days("2025-03-17", "2025-04-04", "09:00", "17:30", zone="Europe/Berlin"),
        "XYZ",
        FLAT,
    ),
}
each_case = pytest.mark.parametrize(("time_ns", "root", "env"), CASES.values(), ids=CASES)


def always_long(market, **env):
    policy = restless_policy(market, [Fold(Window(1, 50), Window(50, 60))], env=env)
    policy.weights["advantage.bias"].view(3, -1)[2, -1] = 1e4
    return policy


def live_and_backtest(policy, market, path, start=245):
    policy.save(path / "policy.safetensors")
    live, bars = LivePolicy(path / "policy.safetensors", market.symbol, "15m"), feed(market)
    live.warm_up(bar[:6] for bar in bars[: start - 1])
    wanted = [live.on_bar(*bar[:6]) for bar in bars[start - 1 : -1]]
    return wanted, replay(policy, market, iso(market.time_ns[start])).statement.position.tolist()


@each_case
def test_no_night_is_held_or_earned(time_ns, root, env):
    market = market_at(time_ns, root)
    account = account_of(market, 1, **FREE, **env)
    [statement], trades = account.statements, trade_table(account)
    assert not statement.profit.any()  # the price moves only between sessions
    assert len(trades) == market.description["sessions"]

    single = gymnasium.make("envs:Futures-v0", data=market, **FREE, **env, episode_bars=len(market))
    single.reset(options={"start": market.description["first_bar"]})
    steps = [single.step(2) for _ in statement.position]
    assert [step[4]["position"] for step in steps] == statement.position.tolist()
    assert not any(step[1] for step in steps)


@each_case
def test_the_live_policy_says_0_before_every_night_as_the_backtest_does(time_ns, root, env, tmp_path):
    market = market_at(time_ns, root, noise=3)
    start = np.flatnonzero(np.diff(market.session))[-3] - 8  # both early closes come after it
    wanted, backtest = live_and_backtest(always_long(market, **env), market, tmp_path, start)
    assert wanted == backtest
    firsts = np.flatnonzero(np.diff(market.session[start:])) + 1
    assert len(firsts) and all(0 in wanted[first - 1 : first + 1] for first in firsts)
    assert 1 in wanted


@pytest.mark.parametrize(
    ("time_ns", "root", "env", "exits"),
    [
        (THANKSGIVING, "ES", HOURS, ["11-27 15:00", "11-28 11:45", "11-29 12:00", "12-02 15:00"]),
        (THANKSGIVING, "ES", FLAT, ["11-27 15:45", "11-28 11:45", "11-29 12:00", "12-02 15:45"]),
        (DAY_BARS, "ES", HOURS, ["03-27 15:00", "03-28 15:00"]),
        (CATTLE, "LE", FLAT, ["03-27 13:00", "03-28 13:00"]),
        (CORN, "ZC", FLAT, ["03-13 13:15", "03-14 13:15"]),  # it is held through the morning's break
    ],
)
def test_the_exit_comes_at_the_hours_end_or_at_the_last_bars_open(time_ns, root, env, exits):
    trades = trade_table(account_of(market_at(time_ns, root), 1, **env))
    assert local(trades["exit_time"].to_numpy("datetime64[ns]"))[-len(exits) :] == exits


@pytest.mark.parametrize("env", [HOURS, FLAT])
def test_a_close_that_no_calendar_knew_still_earns_no_night(env):
    halted = np.setdiff1d(DAY_BARS, times(("2025-03-12 11:00", "2025-03-12 15:00")))
    account = account_of(market_at(halted), 1, **FREE, **env)
    assert not account.profit.any()
    assert len(trade_table(account)) == 20


def test_bars_on_a_day_that_the_calendar_has_closed_join_no_night_to_the_next_session():
    statement = statement_of(
        market_at(days("2025-04-16", "2025-04-22", "08:30", "13:05"), "LE"), 1, **FREE, **FLAT
    )
    assert not statement.profit.any()
    assert {time[:5] for time in local(statement.time_ns[statement.position > 0])} == {
        "04-16",
        "04-17",
        "04-21",
        "04-22",
    }


def test_hours_that_span_the_daily_break_are_held_through_it_but_not_over_the_weekend():
    statement = statement_of(market_at(THANKSGIVING[: 6 * 92]), 1, **FREE, trading_hours=("15:00", "18:00"))
    assert statement.net_pnl_usd == 4 * 10 * 50


@pytest.mark.parametrize(("bar", "hours"), [("1D", ("08:30", "15:00")), ("4h", ("08:30", "12:45"))])
def test_hours_that_hold_no_whole_bar_are_refused(bar, hours):
    market = market_at(times(("2025-01-05 17:00", "2025-02-05"), bar=bar), bar=bar)
    with pytest.raises(DataError, match=r"env\.trading_hours.*could never trade"):
        Rules(market, EnvSettings(trading_hours=hours))


def decided_at(market, start, **env):
    rules = Rules(market, EnvSettings(**env))
    return local(market.time_ns[start + rules.decisions(Window(start, len(market)))])


def test_decisions_fall_on_the_sessions_clock_wherever_trading_starts_and_whatever_bars_are_missing():
    market = market_at(np.delete(times(("2025-03-11 17:00", "2025-03-11 22:00")), [5, 11]))
    expected = ["03-11 18:00", "03-11 19:00", "03-11 20:15", "03-11 21:00"]  # 19:45 is missing
    assert [decided_at(market, start, decision_bars=4) for start in (1, 2, 3, 4)] == [expected] * 4


def test_the_clock_starts_again_with_each_session():
    assert decided_at(market_at(CATTLE[:38], "LE"), 1, decision_bars=8) == [
        "03-03 10:30",
        "03-03 12:30",
        "03-04 08:30",
        "03-04 10:30",
        "03-04 12:30",
    ]


def test_daily_bars_decide_every_so_many_weekdays_whatever_their_sundays():
    stamps = pd.date_range("2025-03-02", "2025-03-28", tz="UTC").as_unit("ns")
    market = market_at(stamps[stamps.day_of_week != 5].asi8, bar="1D")
    rules = Rules(market, EnvSettings(decision_bars=5))
    assert set(np.diff(market.session[1 + rules.decisions(Window(1, len(market)))])[1:]) == {7}
    assert rules.terms.step_bars == 6


@pytest.mark.parametrize("start", [245, 246, 247])
def test_a_live_policy_decides_on_the_clock_whenever_it_starts(start, tmp_path):
    market = market_at(THANKSGIVING[:400], noise=5)
    policy = restless_policy(market, [Fold(Window(1, 200), Window(200, 210))], env={"decision_bars": 4})
    wanted, backtest = live_and_backtest(policy, market, tmp_path, start)
    assert wanted == backtest
    changes = market.time_ns[start + np.flatnonzero(np.diff(wanted, prepend=0))]
    assert len(changes) > 3
    assert {time[-2:] for time in local(changes)} == {"00"}


def test_episodes_start_and_step_on_the_clock_and_a_short_step_ages_a_trade_by_its_own_bars():
    options = {"data": market_at(CATTLE, "LE"), "decision_bars": 8, "episode_bars": 1000}
    options["account_inputs"] = ["time_in_trade", "position"]
    single = gymnasium.make("envs:Futures-v0", **options)
    single.reset(options={"start": "2025-03-03T18:15:00Z"})  # it closes at 12:30, three bars before the end
    observation, *_, info = single.step(2)
    assert (info["time"], observation[-2]) == ("2025-03-03T19:00:00Z", pytest.approx(3 / 60))

    many = gymnasium.make_vec("envs:Futures-v0", num_envs=50, **options)
    bars = np.r_[many.reset(seed=0)[1]["bar"], many.step(np.ones(50))[4]["bar"]]
    assert {time[-5:] for time in local(CATTLE[bars[bars < len(CATTLE) - 3]])} == {"10:15", "12:15", "13:00"}


def test_a_backtest_goes_by_the_policys_calendar_as_the_live_policy_does(tmp_path):
    policy = always_long(market_at(DAY_BARS), **FLAT)
    wanted, backtest = live_and_backtest(policy, market_at(THANKSGIVING[:400], noise=3), tmp_path)
    assert wanted == backtest
    assert {time[-5:] for time in local(THANKSGIVING[245:400][np.flatnonzero(wanted)])} == {
        time[-5:] for time in local(DAY_BARS)
    }


def test_bars_between_two_decisions_are_flat_and_can_still_be_plotted():
    market = market_at(THANKSGIVING[:400], noise=3)
    result = replay(
        always_long(market, decision_bars=8), market, *(iso(market.time_ns[row]) for row in (277, 280))
    )
    assert not result.statement.position.any()
    assert plots.actions(result).data and plots.close_up(result).data
