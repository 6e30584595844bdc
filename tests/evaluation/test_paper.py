import json
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from algos.job import Fold
from algos.policy import Policy, Size
from benchmarks.correlated_markets import ACCOUNT
from data.bars import BAR_COLUMNS
from data.feeds.front_bars import open_minutes
from data.instruments.calendars import PRODUCTS
from data.load import load_markets
from data.simulated.files import write_bars
from data.simulated.market import CONTRACT_GAP_TICKS, TICK, Simulation, simulated_bars
from data.source import Source
from data.times import DAY_NS, MINUTE_NS, iso
from data.times import parse_time_ns as at
from data.universe import as_universe
from envs.rules import Window, observed
from envs.settings import EnvSettings
from evaluation.paper.desk import contract_at
from evaluation.paper.expectation import expectation, result_checks
from evaluation.replay import replay
from tests.data.gateway import KEY, Gateway, read
from tests.evaluation.made import command, restless_policy, result_of
from tests.markets import on_dates
from tests.training import forecast_job, trained
from tests.waiting import eventually

CALENDAR = PRODUCTS["ES"].name
FIRST, HOLDOUT, START, ROLL, END = map(
    at, ("2024-09-22T22:00", "2024-10-27T22:00", "2024-11-19T23:00", "2024-12-16T23:00", "2024-12-20T22:00")
)
ENV = {
    **{"feature_set": 2, "stop_loss_ticks": 40, "take_profit_volatility": 2, "flat_at_session_end": True},
    **{"daily_loss_limit_usd": 600, "daily_loss_check": "intrabar", "fee_usd": 0.5, "slippage_ticks": 0},
}


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    """A policy trained on 15-minute bars, and a later month with Thanksgiving's early closes and a roll."""
    folder, time_ns = tmp_path_factory.mktemp("month"), open_minutes(PRODUCTS["ES"], FIRST, END)
    bars = simulated_bars(Simulation(sessions=70, strength=1.5))[: len(time_ns)]
    shift = CONTRACT_GAP_TICKS * TICK * ((time_ns >= ROLL) - np.cumsum(bars.rolled))
    prices = {name: getattr(bars, name) + shift for name in BAR_COLUMNS[1:5]}
    bars = replace(bars, time_ns=time_ns, rolled=time_ns == ROLL, **prices)
    for name, end_ns in (("all", END), ("past", START)):
        write_bars(bars[: time_ns.searchsorted(end_ns)], folder / f"{name}.dbn.zst", 1380, first_contract=3)
    source = Source(
        folder / "all.dbn.zst", bar="15m", calendar=CALENDAR, cash_session="NYSE", cache_dir=folder
    )
    [market] = observed(load_markets(source), EnvSettings(**ENV)).markets
    holdout, start = market.time_ns.searchsorted([HOLDOUT, START]).tolist()
    job = forecast_job([Fold(Window(300, holdout - 92), Window(holdout - 92, holdout))], env=ENV)
    policy = Policy.of(trained(job, market).network, as_universe(market), job, 4)
    policy = policy.expecting(expectation(result_of(market, policy, [Window(holdout, start)])))
    policy.save(folder / "policy.safetensors")
    flags = ["--data", folder / "past.dbn.zst", "--symbol", "ES", "--bar", "15m", "--cache-dir", folder]
    return SimpleNamespace(
        folder=folder,
        market=market,
        policy=policy,
        start=start,
        arguments=[folder / "policy.safetensors", *flags, "--calendar", CALENDAR, "--cash-session", "NYSE"],
        lines=lines_of(market, start),
        backtest=replay(policy, market, iso(market.time_ns[start + 1])),
    )


def lines_of(market, start):
    prices = (getattr(market, name) / 1e9 for name in ("open", "high", "low", "close"))
    return [
        {"time": iso(time_ns), "open": o, "high": h, "low": low, "close": c, "volume": int(volume)}
        | {"contract": contract_at(market, row)}
        for row, (time_ns, o, h, low, c, volume) in enumerate(
            zip(market.time_ns, *prices, market.volume, strict=True)
        )
        if row >= start
    ]


def as_text(lines):
    return "".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in lines)


def read_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def assert_like_backtest(out, month, count):
    signals, equity = pd.DataFrame(read_lines(out / "signals.jsonl")), month.backtest.equity
    assert signals["time"].tolist() == [each["time"] for each in month.lines[:count]]
    bars = min(count, len(equity))  # a backtest pays to close on its last bar
    assert signals["position"][:bars].tolist() == equity["position"][:bars].tolist()
    assert signals["net_worth_usd"][:bars].tolist() == [100_000, *equity["net_worth_usd"][: bars - 1]]


def assert_entries_are_of_the_fills(out, result):
    """A broker's average cost, from the backtest's fills but for those that end it."""
    expected = {}
    for statement in result.portfolio.statements:
        held, entry, market = 0, 0.0, statement.rules.market
        fills = result.fills[result.fills["symbol"] == market.contract.root]
        for contracts, price in fills[["contracts", "price"]].to_numpy()[
            : -1 if statement.left[-1] else None
        ]:
            if held * contracts >= 0:
                entry = (held * entry + contracts * price) / (held + contracts)
            held += contracts
        if held:
            open_profit = held * (market.close[-1] / 1e9 - entry) * statement.rules.point_usd[-1]
            expected[market.contract.root] = (
                held,
                pytest.approx(entry, abs=1e-5),
                pytest.approx(open_profit, rel=1e-6, abs=0.01),
            )
    positions = json.loads((out / "paper.json").read_text())["open_positions"]
    found = {row["symbol"]: (row["held"], row["entry_price"], row["open_profit_usd"]) for row in positions}
    assert found == expected


@pytest.fixture
def paper(tmp_path, capfd):
    """Runs the command in this process, on lines or on an open pipe, and gives what it printed."""

    def run(arguments, lines, *flags):
        if not isinstance(lines, int):
            (tmp_path / "feed").write_text(as_text(lines))
            lines = os.open(tmp_path / "feed", os.O_RDONLY)
        kept = os.dup(0)
        os.dup2(lines, 0)
        try:
            command("evaluation.paper", *arguments, "--feed", "-", "--out", tmp_path / "out", *flags)
        finally:
            os.dup2(kept, 0)
            os.close(kept)
            os.close(lines)
        return capfd.readouterr()

    return run


@pytest.fixture(scope="module")
def forked():
    from tests.evaluation import preloaded

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([preloaded.__name__])
    started = []

    def start(*arguments):
        started.append(context.Process(target=preloaded.paper, args=arguments))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()


def wait_for(out, count, process):
    deadline = time.monotonic() + 120
    while not (out / "signals.jsonl").exists() or (out / "signals.jsonl").read_bytes().count(b"\n") < count:
        assert process.is_alive() and time.monotonic() < deadline
        time.sleep(0.005)


def test_a_month_with_a_roll_early_closes_a_dropped_connection_and_20_kills_equals_the_backtest(
    month, forked, tmp_path
):
    out, random, times = tmp_path / "out", np.random.default_rng(0), month.market.time_ns[month.start :]
    with Gateway(*read(month.folder / "all.dbn.zst"), START + MINUTE_NS, replay_ns=40 * DAY_NS) as gateway:
        arguments = [*month.arguments, "--feed", "databento", "--gateway", gateway.address, "--out", out]
        for life, goal in enumerate(np.linspace(40, len(times), 21).astype(int).tolist()):
            process = forked(arguments, {"DATABENTO_API_KEY": KEY})
            if life % 4:  # it saves only once it has caught up, and the other lives leave a longer journal
                gateway.advance(times[goal - 61] + 16 * MINUTE_NS)
                wait_for(out, goal - 60, process)
            if life == 7:
                gateway.drop(times[goal - 50])
            gateway.advance(times[goal - 1] + 16 * MINUTE_NS)
            wait_for(out, goal - (life < 20) * random.integers(10, 30), process)
            time.sleep(random.random() * 0.01)
            process.kill()
            process.join()
        assert len(gateway.starts) == 22
    assert_like_backtest(out, month, len(times))
    assert {each["rule"] for each in read_lines(out / "alarms.jsonl")} <= {"start", "daily_loss_limit"}
    assert not any(KEY.encode() in file.read_bytes() for file in out.iterdir() if file.is_file())

    signals, exits = (
        pd.DataFrame(read_lines(out / "signals.jsonl")).set_index("time"),
        month.backtest.summary["exits"],
    )
    assert min(exits["stops"], exits["targets"], exits["loss_limits"]) > 0
    assert signals["contract"].drop_duplicates().to_dict() == {iso(START): "ESZ4", iso(ROLL): "ESH5"}
    thanksgiving = signals["position"]["2024-11-28T17:30:00Z":"2024-11-28T23:00:00Z"]
    assert ([each[11:16] for each in thanksgiving.index], thanksgiving.iloc[0]) == (
        ["17:30", "17:45", "23:00"],
        0,
    )


def test_bars_that_are_fed_again_after_kills_give_one_signal_each(month, forked, tmp_path):
    out, feed = tmp_path / "out", tmp_path / "feed"
    feed.write_text(as_text(month.lines[:300]))
    arguments = [*month.arguments, "--feed", "-", "--out", out]
    for goal in (1, 100, 170):
        wait_for(out, goal, process := forked(arguments, {}, feed))
        process.kill()
        process.join()
    ended = subprocess.run(
        [sys.executable, "-m", "evaluation.paper", *arguments],
        input=as_text([*month.lines[150:250], "", *month.lines[240:320]]).replace("\n", "\r\n"),
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, "The feed has ended after 320 bars" in ended.stdout) == (0, True), ended.stderr
    assert_like_backtest(out, month, 320)


@pytest.mark.parametrize(("journal", "signals"), [(-30, -1), (0, -1), (0, 40)])
def test_a_write_that_was_cut_short_is_completed(month, paper, tmp_path, journal, signals):
    """The last event is in the journal in part or whole, and has a part of its signal or none."""
    with pytest.raises(SystemExit, match="Line 21 of the feed"):
        paper(month.arguments, [*month.lines[:20], "{"])
    out = tmp_path / "out"
    os.truncate(out / "journal.jsonl", (out / "journal.jsonl").stat().st_size + journal)
    os.truncate(
        out / "signals.jsonl", (out / "signals.jsonl").read_bytes()[:-1].rindex(b"\n") + 1 + max(signals, 0)
    )
    paper(month.arguments, month.lines[19:30])
    assert_like_backtest(out, month, 30)


def test_a_silent_feed_goes_flat_with_an_alarm_and_trades_on_when_it_is_back(month, paper, tmp_path):
    position, out = month.backtest.statement.position, tmp_path / "out"
    count = 1 + int(np.flatnonzero(position)[0])
    reading, writing = os.pipe()
    seen = []

    def feed():
        with os.fdopen(writing, "w", buffering=1) as pipe:
            pipe.write(as_text(month.lines[:count]))
            eventually(lambda: any(each["rule"] == "stale_feed" for each in read_lines(out / "alarms.jsonl")))
            seen.append(
                eventually(
                    lambda: (
                        (now := json.loads((out / "account.json").read_text())["markets"]["ES"])["stale"]
                        and now
                    )
                )
            )
            eventually(lambda: "The feed of ES is stale" in (out / "report.html").read_text())  # with no bar
            pipe.write(as_text(month.lines[count : count + 20]))

    (feeder := threading.Thread(target=feed)).start()
    printed = paper(month.arguments, reading, "--stale-after", 0.5)
    feeder.join()
    signals = read_lines(out / "signals.jsonl")
    assert (seen[0]["position"], len(signals)) == (0, count + 20)
    assert "ALARM: The feed of ES is stale" in printed.err
    assert (signals[count - 1]["position"] != 0, signals[count]["net_worth_usd"]) == (True, 100_000)
    assert any(each["position"] for each in signals[count:])


def test_a_new_policy_is_taken_up_between_sessions(month, paper, tmp_path):
    paper(month.arguments, month.lines[:40])
    out = tmp_path / "out"
    month.policy.sized([Size(0, "it was told to")]).save(out / "policy.safetensors")
    printed = paper(month.arguments, month.lines[40:130])
    position = [each["position"] for each in read_lines(out / "signals.jsonl")]
    assert position[:91] == month.backtest.statement.position[:91].tolist()
    assert (any(position[40:91]), any(position[91:]), month.backtest.statement.position[91:130].any()) == (
        True,
        False,
        True,
    )
    assert "A new policy trades from here" in printed.err


def test_a_smaller_policy_equals_its_backtest_and_may_trade_less_than_the_holdout(month, paper, tmp_path):
    smaller = month.policy.sized([Size(0.4, "it lost")])
    smaller.save(tmp_path / "smaller.safetensors")
    printed = paper([tmp_path / "smaller.safetensors", *month.arguments[1:]], month.lines[:130])
    position = [signal["position"] for signal in read_lines(tmp_path / "out" / "signals.jsonl")]
    held = replay(smaller, month.market, month.lines[1]["time"]).statement.position[:130]
    assert position == held.tolist() != month.backtest.statement.position[:130].tolist()
    assert any(position) and "40% of full size" in printed.err

    steady = {"daily_pnl_usd": [90, 110] * 50, "daily_trades": [9] * 100}
    for is_smaller in (False, True):
        checks = result_checks(smaller.info.expected.model_copy(update=steady), [10] * 20, 5, is_smaller)
        assert [check["within"] for check in checks] == [is_smaller, True, is_smaller]


def test_a_policy_of_another_kind_is_left_in_the_folder_and_refused_in_the_command(month, paper, tmp_path):
    other = tmp_path / "out" / "policy.safetensors"
    restless_policy(month.market, [Fold(Window(300, 900), Window(900, 999))]).save(other)
    for end, size in ((10, other.stat().st_size), (20, other.stat().st_size), (30, 99)):
        os.truncate(other, size)
        assert "The new policy is not taken up" in paper(month.arguments, month.lines[:end]).err
    assert_like_backtest(tmp_path / "out", month, 30)
    restless_policy(month.market, [Fold(Window(300, 900), Window(900, 999))]).save(tmp_path / other.name)
    with pytest.raises(SystemExit, match=r"began with other values of env\."):
        paper([tmp_path / other.name, *month.arguments[1:]], month.lines[30:40])


def test_a_new_account_does_not_begin_with_a_policy_that_has_seen_its_bars(month, paper, tmp_path):
    later = Fold(Window(300, month.start + 50), Window(month.start + 50, month.start + 150))
    info = month.policy.info
    folds = restless_policy(month.market, [later]).info.folds
    retrained = replace(month.policy, info=info.model_copy(update={"folds": folds}))
    retrained.sized([Size(0, "it was told to")]).save(tmp_path / "out" / "policy.safetensors")
    paper(month.arguments, month.lines[:200])
    alarms = read_lines(tmp_path / "out" / "alarms.jsonl")
    assert [each["time"] for each in alarms if each["rule"] == "policy"] == [month.lines[182]["time"]]
    position = [each["position"] for each in read_lines(tmp_path / "out" / "signals.jsonl")]
    assert position[:183] == month.backtest.statement.position[:183].tolist()


def test_a_roll_of_a_feed_without_names_is_given_by_its_time(month, paper, tmp_path):
    roll = int(month.market.time_ns.searchsorted(ROLL))
    lines = [each | {"contract": None} for each in lines_of(month.market, 0)]
    pd.DataFrame(lines[: roll - 5]).iloc[:, :6].to_csv(tmp_path / "past.csv", index=False)
    arguments = [month.arguments[0], "--data", tmp_path / "past.csv", *month.arguments[3:]]
    printed = paper(arguments, lines[roll - 5 : roll + 60], "--rolls", iso(ROLL), "auto")
    backtest = replay(month.policy, month.market, lines[roll - 4]["time"])
    assert_like_backtest(tmp_path / "out", SimpleNamespace(lines=lines[roll - 5 :], backtest=backtest), 65)
    assert "names no contract" not in printed.err


def test_bars_out_of_order_wild_prices_and_a_context_that_has_stopped_raise_alarms(month, paper, tmp_path):
    closes = pd.to_datetime(month.market.time_ns[: month.start + 2], utc=True) + pd.Timedelta("15min")
    pd.DataFrame({"time": closes, "value": np.arange(len(closes)) % 7}).to_csv(
        tmp_path / "x.csv", index=False
    )
    lines = [month.lines[row] for row in (0, 1, 4, 2, 3, *range(5, 12))]
    paper(month.arguments, [*lines, month.lines[12] | {"low": 1}], "--context", f"x={tmp_path / 'x.csv'}")
    rules = [each["rule"] for each in read_lines(tmp_path / "out" / "alarms.jsonl")]
    assert [each for each in rules if each not in ("start", "daily_loss_limit")] == [
        "out_of_order",
        "context",
        "wild_price",
    ]


@pytest.mark.parametrize(("volume", "verdict"), [(1, "within"), (0, "outside")])
def test_the_report_says_whether_all_is_as_in_the_holdout(month, paper, tmp_path, volume, verdict):
    paper(month.arguments, [each | {"volume": each["volume"] * volume} for each in month.lines[:460]])
    found = json.loads((tmp_path / "out" / "paper.json").read_text())
    assert found["expectation"]["verdict"] == verdict
    assert all(check["meaning"] for check in found["expectation"]["unusual_inputs"])
    assert ("volume_1" in [each["feature"] for each in found["expectation"]["unusual_inputs"]]) == (
        not volume
    )
    assert (
        found["expectation"]["reason"].replace("'", "&#39;") in (tmp_path / "out" / "report.html").read_text()
    )
    if volume:
        whole = replay(month.policy, month.market, month.lines[1]["time"], month.lines[460]["time"]).summary
        assert [found[name] for name in ("trades", "worst_day", "breaches")] == [
            whole[name] for name in ("trades", "worst_day", "breaches")
        ]


def test_results_like_the_holdouts_are_seldom_called_unlike_it_and_a_collapse_is(month):
    random, expected, outside = np.random.default_rng(0), month.policy.info.expected, []
    for drift in (50, -600):
        days = [(random.normal(50, 500, 120), random.normal(drift, 500, 30)) for _ in range(60)]
        checks = (
            result_checks(expected.model_copy(update={"daily_pnl_usd": then}), now, 0)[:2]
            for then, now in days
        )
        outside.append(np.mean([not all(each["within"] for each in pair) for pair in checks]))
    assert outside[0] <= 0.05 and outside[1] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"close": None}, "Line 4 of the feed: it has no close"),
        ({"high": "many"}, "must be numbers"),
        ({"high": 1}, "is impossible"),
        ({"low": float("nan")}, "is impossible"),
        ({"open": 0, "high": 0, "low": 0, "close": 0}, "prices are all 0"),
        ({"time": "noon"}, "is not a time"),
        ({"time": "2094-11-19T23:45:00Z"}, "far in the future"),
        ({"contract": "NQZ4"}, "it is a bar of NQ, and this account trades ES"),
        ({"time": iso(START + 35 * MINUTE_NS)}, "Feed it bars of its own size"),
        ({"note": "x" * 200_000}, "over 65,536 bytes"),
    ],
)
def test_a_bad_line_ends_the_command_and_loses_nothing(month, paper, tmp_path, change, message):
    with pytest.raises(SystemExit, match=message):
        paper(month.arguments, [*month.lines[:3], month.lines[3] | change])
    assert_like_backtest(tmp_path / "out", month, 3)


def test_a_folder_that_is_no_paper_account_or_has_been_changed_is_left_alone(month, paper, tmp_path):
    paper(month.arguments, month.lines[:5])
    with pytest.raises(SystemExit, match=r"other values of env\.fee_usd"):
        paper(month.arguments, month.lines[5:9], "--set", "env.fee_usd=9")
    os.truncate(tmp_path / "out" / "signals.jsonl", 10)
    with pytest.raises(SystemExit, match="has been changed or cut"):
        paper(month.arguments, month.lines[5:9])
    (tmp_path / "out" / "state.bin").unlink()
    with pytest.raises(SystemExit, match="no paper account to go on with"):
        paper(month.arguments, month.lines[5:9])


@pytest.mark.parametrize(
    ("bar", "env"),
    [
        ("1h", {"daily_loss_limit_usd": 2e5, "daily_loss_check": "close", "decision_bars": 2}),
        ("1h", {"daily_loss_limit_usd": 2e5, "daily_loss_check": "intrabar", "stop_loss_volatility": 1.5}),
        ("1d", {}),
        ("1d", {"trailing_drawdown_usd": 2.5e6}),  # it ends before the restart
        ("sundays", {"daily_loss_limit_usd": 2e5, "daily_loss_check": "close"}),
        ("sundays", {"daily_loss_limit_usd": 2e5, "daily_loss_check": "intrabar"}),
    ],
)
def test_a_portfolio_equals_its_backtest_across_a_restart(paper, tmp_path, bar, env):
    """ES has every bar, and NQ lacks some. Daily bars by UTC have one for Sunday evening."""
    random, step = np.random.default_rng(0), {"1h": "h", "1d": "B", "sundays": "D"}[bar]
    bar = bar.replace("sundays", "1d")
    times = pd.date_range(
        "2023-01-02", periods={"h": 1500, "B": 420, "D": 490}[step], freq=step, tz="UTC"
    ).as_unit("ns")
    times, common = (
        times[PRODUCTS["ES"].clock(times.asi8, pd.Timedelta(bar.upper().replace("H", "h")).value).inside],
        random.normal(0, 5, 1500),
    )
    (tmp_path / "bars").mkdir()
    for symbol, share in (("ES", 1), ("NQ", 0.93)):
        close = (4 * (5000 + (common + random.normal(0, 5, 1500)).cumsum())).round()[: len(times)] / 4
        table = pd.DataFrame(
            {"time": times, "open": np.r_[close[0], close[:-1]], "close": close, "volume": 9}
        )
        table["high"], table["low"] = (
            table[["open", "close"]].max(axis=1) + 2,
            table[["open", "close"]].min(axis=1) - 2,
        )
        kept = (random.random(len(times)) < share) | (times.hour > 20) | (times.hour == 0) * (bar == "1d")
        table[kept].to_csv(tmp_path / "bars" / f"{symbol}.csv", index=False)
    source = Source(tmp_path / "bars", "ES,NQ", cache_dir=tmp_path / "cache", adjusted=True)
    universe, cut = load_markets(source), -9 if bar == "1h" else -140
    fold = Fold(on_dates(universe, 1, cut - 9), on_dates(universe, cut - 9, cut - 1))
    policy = restless_policy(universe, [fold], env=ACCOUNT | env)
    policy.save(tmp_path / "policy.safetensors")
    result = result_of(universe, policy, [on_dates(universe, cut)])

    own = [lines_of(each.rules.market, each.window.start - 1) for each in result.portfolio.statements]
    lines = sorted((line for each in own for line in each), key=lambda line: line["time"])
    arguments = [
        tmp_path / "policy.safetensors",
        "--data",
        tmp_path / "bars",
        "--adjusted",
        "--cache-dir",
        source.cache_dir,
    ]
    middle = next(
        row for row in range(len(lines) // 2, len(lines)) if lines[row]["time"] > lines[row - 1]["time"]
    )
    paper(arguments, lines[:middle])
    paper(arguments, lines)
    signals = pd.DataFrame(read_lines(tmp_path / "out" / "signals.jsonl"))
    assert len(signals) == len(lines)
    net_worth = signals.groupby("time")["net_worth_usd"].last()
    assert net_worth.tolist()[1:-1] == result.equity["net_worth_usd"].tolist()[:-1]
    es = result.portfolio.statements[0].position
    assert signals["position"][signals["symbol"] == "ES"].tolist()[:-1] == es.tolist()
    if "trailing_drawdown_usd" in env:
        assert es.any() and not signals["position"][middle:].any()
    else:
        assert len(np.unique(es)) > 5
    assert bool(result.summary["breaches"]) == bool(env)
    assert_entries_are_of_the_fills(tmp_path / "out", result)
