import gc
import json
import logging
import threading
import time
import tracemalloc
from contextlib import ExitStack

import databento_dbn as dbn
import numpy as np
import pandas as pd
import pytest

from data.errors import DataError
from data.feeds.databento import DatabentoFeed
from data.feeds.feed import FedBar, Followed
from data.feeds.front_bars import FrontBars, Record, open_minutes
from data.instruments.calendars import CME_WEEKDAYS, PRODUCTS
from data.instruments.symbols import parse_symbol
from data.readers.dbn import record_type
from data.simulated.files import write_dbn
from data.simulated.market import Simulation
from data.times import CME_DAY, DAY_NS, HOUR_NS, MINUTE_NS, SECOND_NS, iso, parse_bar_ns
from data.times import parse_time_ns as at
from tests.data.gateway import KEY, Gateway, read
from tests.waiting import eventually

PRICES = ("open", "high", "low", "close")
NAMES = dict(enumerate(["ESZ4", "ESH5", "ESZ4-ESH5", "ESM5", "ZNZ4", "ZNH5"], 1))
# Thanksgiving closes at noon in Chicago, and the day after at 12:15. ESH5 leads on Wednesday alone, and ZNZ4
# always, but it must be left on Friday.
TUESDAY, WEDNESDAY, THURSDAY = (at(f"2024-11-{day}T23:00") for day in (25, 26, 27))
MONDAY, END = at("2024-12-01T23:00"), at("2024-12-02T22:00")
MOMENT_NS = 5 * SECOND_NS


def made_records(step_ns=MINUTE_NS, end_ns=END, share=0.06):
    """Most minutes have no trade, but each session's first has."""
    random, parts = np.random.default_rng(0), []
    for number, name in NAMES.items():
        minutes = open_minutes(PRODUCTS[name[:2]], TUESDAY, end_ns)
        times = (minutes[:, None] + np.arange(0, MINUTE_NS, step_ns)).ravel()
        times = times[(random.random(len(times)) < share) | (times % DAY_NS == TUESDAY % DAY_NS)]
        volume = {"ESZ4": 100, "ESZ4-ESH5": 1000, "ESM5": 1, "ZNZ4": 100}.get(name, 10) + random.integers(
            0, 9, len(times)
        )
        volume += 200 * (name == "ESH5") * (times >= WEDNESDAY) * (times < THURSDAY)
        close = (400 * number + random.integers(-2, 3, len(times)).cumsum()) * 250_000_000
        opens = np.concatenate([close[:1], close[:-1]])
        high, low = np.maximum(opens, close) + 250_000_000, np.minimum(opens, close)
        parts.append(records_of(step_ns, number, times, opens, high, low, close, volume))
    return np.concatenate(parts)


def records_of(step_ns, *columns):
    records = np.zeros(len(columns[1]), record_type("ohlcv-1m"))
    records["length"], records["publisher_id"] = records.itemsize // 4, 1
    records["rtype"] = (dbn.RType.OHLCV_1M if step_ns == MINUTE_NS else dbn.RType.OHLCV_1S).value
    for name, column in zip(("instrument_id", "ts_event", *PRICES, "volume"), columns, strict=True):
        records[name] = column
    return records


RECORDS = made_records()


def bars_of(market):
    rolls = market.description["rolls"]
    names = [rolls[0]["from"] if rolls else "ESZ4", *(each["to"] for each in rolls)]
    prices = (getattr(market, name) / 1e9 for name in PRICES)
    rows = zip(market.time_ns.tolist(), *prices, market.volume, market.rolled.cumsum(), strict=True)
    carries = (None if np.isnan(carry) else carry for carry in market.bars.carry.tolist())
    return [
        FedBar(market.symbol, *row[:-1], names[row[-1]], carry=carry)
        for row, carry in zip(rows, carries, strict=True)
    ]


def following(*bars):
    return [Followed(bar.symbol, PRODUCTS[bar.symbol], bar.contract, bar.time_ns) for bar in bars]


def between(bars, after_ns, until_ns):
    return [bar for bar in bars if after_ns < bar.time_ns < until_ns]


def taken(feed, count):
    bars, deadline = [], time.monotonic() + 20
    while len(bars) < count and time.monotonic() < deadline:
        bars += feed.poll(0.05)
    return bars + feed.poll(0.05)


def caught_up(feed, gateway):
    bars, deadline = [], time.monotonic() + 20
    while feed.state()["clock_ns"] < gateway.now_ns - MOMENT_NS and time.monotonic() < deadline:
        bars += feed.poll(0.01)
    return bars


@pytest.fixture
def backtest(load, tmp_path):
    """The bars that a file of the same records gives."""

    def backtest(bar="1m", symbol="ES", records=RECORDS):
        table = pd.DataFrame(records).drop(columns="length").sort_values("ts_event", kind="stable")
        table[list(PRICES)] /= 1e9
        table["ts_event"], table["symbol"] = table["ts_event"].map(iso), table["instrument_id"].map(NAMES)
        table.to_csv(path := tmp_path / "bars.csv", index=False)
        return bars_of(load(path, symbol=symbol, bar=bar))

    return backtest


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setenv("DATABENTO_API_KEY", KEY)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    def serve(now_ns, records=RECORDS, names=NAMES, **options):
        return stack.enter_context(Gateway(records, names, now_ns, **options))

    return serve


@pytest.fixture
def connect(stack):
    def connect(gateway, followed, bar="1m", state=None, **options):
        state = json.loads(json.dumps(state))
        feed = DatabentoFeed(followed, parse_bar_ns(bar), state, gateway=gateway.address, **options)
        stack.callback(feed.close)
        return feed

    return connect


@pytest.mark.parametrize(
    ("bar", "interval_ends"), [("1m", True), ("1m", False), ("45m", False), ("1d", True)]
)
def test_the_bars_are_the_backtests_through_rolls_and_closures(backtest, serve, connect, bar, interval_ends):
    es, zn = backtest(bar), backtest(bar, "ZN")
    assert [{each.contract for each in bars} for bars in (es, zn)] == [{"ESZ4", "ESH5"}, {"ZNZ4", "ZNH5"}]
    gateway = serve(TUESDAY + HOUR_NS, interval_ends=interval_ends)
    feed = connect(gateway, following(es[0], zn[0]), bar)
    gateway.advance(END + MOMENT_NS)
    expected, polls = sorted(es[1:] + zn[1:], key=lambda each: each.time_ns), []
    for _ in range(400):
        if sum(map(len, polls)) < len(expected):
            polls.append(feed.poll(0.05))
    assert [each for bars in polls for each in bars] == expected
    assert sum(len({each.time_ns for each in bars}) for bars in polls) == len({b.time_ns for b in expected})
    assert feed.alarms() == feed.stale() == []


def test_bars_of_seconds_are_built_from_seconds(backtest, serve, connect):
    records = made_records(SECOND_NS, TUESDAY + HOUR_NS // 2, 0.6)
    bars, gateway = backtest("90s", records=records), serve(TUESDAY + HOUR_NS, records)
    assert taken(connect(gateway, following(bars[0]), "90s"), len(bars) - 1) == bars[1:]


def test_daily_bars_are_stamped_like_the_last_one(backtest, serve, connect):
    bars = [bar._replace(time_ns=bar.time_ns + HOUR_NS) for bar in backtest("1d")]
    gateway = serve(END + MOMENT_NS, replay_ns=7 * DAY_NS)
    assert bars[0].time_ns == at("2024-11-26")
    assert taken(connect(gateway, following(bars[0]), "1d"), len(bars) - 1) == bars[1:]


def test_a_simulated_markets_file_can_be_served(load, tmp_path, serve, connect):
    write_dbn(Simulation(sessions=3), path := tmp_path / "es.dbn.zst")
    bars = bars_of(load(path, bar="5m"))
    gateway = serve(bars[1].time_ns, *read(path))
    feed = connect(gateway, [following(bars[0])[0]._replace(calendar=CME_WEEKDAYS)], "5m")
    gateway.advance(bars[-1].time_ns + 5 * MINUTE_NS)
    assert taken(feed, len(bars) - 1) == bars[1:]


def test_a_heartbeat_closes_a_bar_that_ends_quietly_or_early(backtest, serve, connect):
    noon_ns, times = at("2024-11-28T18:00"), RECORDS["ts_event"]
    records = RECORDS[(times < noon_ns - 20 * MINUTE_NS) | (times >= noon_ns)]
    bars = between(backtest("4h", records=records), THURSDAY - 1, noon_ns)
    gateway = serve(noon_ns - MINUTE_NS, records, interval_ends=False)
    feed = connect(gateway, following(bars[0]), "4h")
    assert caught_up(feed, gateway) == bars[1:-1]
    gateway.advance(noon_ns + MOMENT_NS)
    assert taken(feed, 1) == bars[-1:]
    assert bars[-1].time_ns + 4 * HOUR_NS > gateway.now_ns


@pytest.mark.parametrize("stamp", ["start", "end"])
def test_the_end_of_an_interval_closes_its_bar_whichever_time_it_carries(backtest, serve, connect, stamp):
    bars = backtest()[:6]
    gateway = serve(bars[1].time_ns, interval_ends=stamp, heartbeat_s=1e9)
    feed = connect(gateway, following(bars[0]))
    gateway.advance(bars[-1].time_ns + MINUTE_NS)
    assert taken(feed, 5) == bars[1:]


def test_a_symbol_that_does_not_resolve_is_stale_while_the_others_go_on(backtest, serve, connect):
    es, zn = backtest(), backtest(symbol="ZN")
    gateway = serve(TUESDAY + HOUR_NS, names={key: name for key, name in NAMES.items() if "ES" in name})
    feed = connect(gateway, following(es[0], zn[0]))
    assert caught_up(feed, gateway) == between(es, es[0].time_ns, gateway.now_ns)
    assert (feed.stale(), ["ZN.FUT" in alarm for alarm in feed.alarms()]) == (["ZN"], [True])
    gateway.names = NAMES
    gateway.advance(TUESDAY + 6 * HOUR_NS)
    later = caught_up(feed, gateway)
    assert [bar for bar in later if bar.symbol == "ES"] == between(es, TUESDAY + HOUR_NS - 1, gateway.now_ns)
    assert between(zn, 0, gateway.now_ns)[-1] in later
    assert feed.stale() == []


def test_trades_after_the_calendars_close_are_reported(backtest, serve, connect):
    bars, gateway = backtest("1d"), serve(THURSDAY - HOUR_NS)
    short = Followed("ES", PRODUCTS["LE"], bars[0].contract, bars[0].time_ns)
    feed = connect(gateway, [short], "1d")
    assert [bar.time_ns for bar in caught_up(feed, gateway)] == [WEDNESDAY]
    assert ["check --calendar" in alarm for alarm in feed.alarms()] == [True]


def test_a_dropped_connection_loses_and_doubles_nothing(backtest, serve, connect):
    bars, gateway = backtest("5m"), serve(TUESDAY + HOUR_NS, replay_ns=7 * DAY_NS)
    feed = connect(gateway, following(bars[0]), "5m")
    gateway.drop(WEDNESDAY)
    gateway.drop(THURSDAY)
    gateway.advance(END + MOMENT_NS)
    assert taken(feed, len(bars) - 1) == bars[1:]
    assert WEDNESDAY - 3 * HOUR_NS < gateway.starts[-2] <= WEDNESDAY < gateway.starts[-1] <= THURSDAY
    assert feed.alarms() == []


def test_a_restart_from_any_state_goes_on_with_the_next_bar(backtest, serve, connect):
    bars, gateway = backtest("45m"), serve(TUESDAY + HOUR_NS, replay_ns=7 * DAY_NS, interval_ends=False)
    feed, given = connect(gateway, following(bars[0]), "45m"), bars[:1]
    states = [(None, 1), (feed.state(), 1)]
    for now_ns in (WEDNESDAY + 132 * MINUTE_NS, THURSDAY - MINUTE_NS, THURSDAY + MINUTE_NS, MONDAY - DAY_NS):
        gateway.advance(now_ns)
        given += caught_up(feed, gateway)
        states.append((feed.state(), len(given)))
    assert any(state["markets"]["ES"]["bar"] for state, _ in states[1:])
    assert max(len(json.dumps(state)) for state, _ in states) < 2000
    gateway.advance(END + MOMENT_NS)
    for state, count in states:
        for last in (count - 1, count + 20):  # the account may be ahead of the state
            feed = connect(gateway, following(bars[last]), "45m", state)
            assert caught_up(feed, gateway) == bars[last + 1 :]
            assert feed.alarms() == []
            feed.close()


@pytest.mark.parametrize("contract", ["ESZ4", "ESZ24", "", "ES.v.0 #12"])
def test_a_first_start_finds_the_roll_in_the_replay(backtest, serve, connect, contract):
    bars, gateway = backtest(), serve(THURSDAY + 2 * HOUR_NS)
    last = between(bars, 0, THURSDAY)[-1]._replace(contract=contract)
    feed = connect(gateway, following(last))
    given, expected = caught_up(feed, gateway), between(bars, last.time_ns, gateway.now_ns)
    assert [bar[:8] for bar in given] == [bar[:8] for bar in expected]
    assert given[10:] == expected[10:]  # carry, once the feed has spreads to hold it against
    assert gateway.starts[-1] == 0
    assert ["ESH5 is taken as the front month" in alarm for alarm in feed.alarms()] == [True]


def test_a_contract_from_long_ago_is_not_followed(backtest, serve, connect):
    gateway = serve(TUESDAY + HOUR_NS)
    feed = connect(gateway, [Followed("ES", PRODUCTS["ES"], "ESU4", at("2024-08-01T12:00"))])
    assert caught_up(feed, gateway) == between(backtest(), 0, gateway.now_ns)
    assert "from 2024-08-01T12:01:00Z" in feed.alarms()[0]


def test_what_the_replay_no_longer_holds_is_named_and_no_part_of_a_bar_is_given(backtest, serve, connect):
    bars, gateway = backtest("1h"), serve(TUESDAY + 150 * MINUTE_NS)
    feed = connect(gateway, following(bars[0]), "1h")
    assert caught_up(feed, gateway) == bars[1:2]
    gateway.advance(WEDNESDAY + 330 * MINUTE_NS)
    feed = connect(gateway, following(bars[1]), "1h", feed.state())
    assert caught_up(feed, gateway) == between(bars, bars[5].time_ns, WEDNESDAY + 5 * HOUR_NS)
    (alarm,) = feed.alarms()
    assert "ES: the bars from 2024-11-26T01:00:00Z to 2024-11-26T05:00:00Z are lost" in alarm


@pytest.mark.parametrize("has_state", [True, False])
def test_a_weekend_is_no_loss(backtest, serve, connect, has_state):
    close_ns, bars = at("2024-11-29T18:15"), backtest("15m")
    gateway, last = serve(close_ns + MOMENT_NS), between(bars, 0, close_ns)[-1]
    assert last.time_ns == close_ns - 15 * MINUTE_NS
    feed = connect(gateway, following(last), "15m")
    assert caught_up(feed, gateway) == []
    gateway.advance(MONDAY + HOUR_NS + MOMENT_NS)
    feed = connect(gateway, following(last), "15m", feed.state() if has_state else None)
    assert caught_up(feed, gateway) == between(bars, last.time_ns, MONDAY + HOUR_NS) != []
    assert (gateway.starts[-1], feed.alarms()) == (0, [])


def test_silence_makes_it_stale_and_the_bars_of_the_gap_late(backtest, serve, connect):
    bars, gateway = backtest(), serve(TUESDAY + HOUR_NS)
    feed = connect(gateway, following(bars[0]), stale_after_s=0.5)
    assert not any(bar.late for bar in caught_up(feed, gateway))
    assert feed.poll(0.7) == feed.stale() == []  # heartbeats are enough
    gateway.fall_silent()
    gateway.advance(TUESDAY + 3 * HOUR_NS)
    assert eventually(lambda: feed.poll(0) or feed.stale(), 10) == ["ES"]
    gateway.resume()
    gap = between(bars, TUESDAY + HOUR_NS - 1, gateway.now_ns)
    assert taken(feed, len(gap)) == [bar._replace(late=True) for bar in gap]
    assert eventually(lambda: feed.poll(0) == feed.state()["late"] == feed.stale() == [], 10)
    gateway.advance(TUESDAY + 4 * HOUR_NS)
    assert caught_up(feed, gateway) == between(bars, TUESDAY + 3 * HOUR_NS - 1, gateway.now_ns)


def test_silence_while_the_market_is_shut_is_not_stale(backtest, serve, connect):
    gateway = serve(WEDNESDAY - HOUR_NS // 2)
    feed = connect(gateway, following(backtest()[0]), stale_after_s=0.3)
    caught_up(feed, gateway)
    gateway.fall_silent()
    assert feed.poll(0.6) == feed.stale() == []


def test_a_gateway_that_is_gone_is_reported_once(backtest, stack, connect):
    with Gateway(RECORDS, NAMES, TUESDAY + HOUR_NS) as gateway:
        feed = connect(gateway, following(backtest()[0]), stale_after_s=0.2)
        caught_up(feed, gateway)
    assert feed.poll(1.2) == []
    assert feed.stale() == ["ES"]
    assert ["out of reach" in alarm for alarm in feed.alarms()] == [True]


@pytest.mark.parametrize(
    ("key", "symbol", "options", "message"),
    [
        ("", "ES", {}, "DATABENTO_API_KEY is not set"),
        ("db-another-key-3w5vy", "ES", {}, "Authentication failed.*Set DATABENTO_API_KEY"),
        (KEY, "ES", {"dataset": "IFEU.IMPACT"}, "license is required.*live licence for IFEU.IMPACT"),
        (KEY, "NQ", {}, "resolve symbol: NQ.FUT. Check that GLBX.MDP3 has ohlcv-1m"),
        (KEY, "ES", {"bar": "30s"}, "Unsupported schema. Check that GLBX.MDP3 has ohlcv-1s"),
    ],
)
def test_a_refusal_names_cause_and_fix(
    serve, connect, monkeypatch, caplog, capfd, key, symbol, options, message
):
    monkeypatch.setenv("DATABENTO_API_KEY", key)
    caplog.set_level(logging.INFO)
    gateway, threads = serve(WEDNESDAY), threading.active_count()
    with pytest.raises(DataError, match=message) as caught:
        connect(gateway, [Followed(symbol, CME_WEEKDAYS, "", TUESDAY)], **options)
    assert "3w5vy" not in str(caught.value) and KEY[-5:] not in str(caught.value)
    assert eventually(lambda: threading.active_count() <= threads, 10)
    gc.collect()
    assert (caplog.text, *capfd.readouterr()) == ("", "", "")


def test_a_first_connection_that_fails_is_refused(stack, connect):
    followed = [Followed("ES", CME_WEEKDAYS, "", TUESDAY)]
    with Gateway(RECORDS, NAMES, WEDNESDAY) as gateway:
        pass
    with pytest.raises(DataError, match=f"Connection to {gateway.address} failed.*Check the network"):
        connect(gateway, followed)
    gateway.address = "127.0.0.1"
    with pytest.raises(DataError, match="HOST:PORT"):
        connect(gateway, followed)


def test_a_key_that_is_withdrawn_ends_the_feed(serve, connect):
    gateway = serve(TUESDAY)
    feed = connect(gateway, [Followed("ES", CME_WEEKDAYS, "", TUESDAY)])
    gateway.key = "db-a-new-key"
    gateway.drop()
    with pytest.raises(DataError, match="Set DATABENTO_API_KEY"):
        feed.poll(20)
    assert feed.poll(0) is None


def test_a_year_of_sessions_takes_no_more_memory():
    bars = FrontBars([Followed("ES", CME_WEEKDAYS, "ESZ4", TUESDAY)], MINUTE_NS, None)
    times = open_minutes(CME_WEEKDAYS, TUESDAY, TUESDAY + 365 * DAY_NS)[::200]
    months = CME_DAY.dates(times).astype("datetime64[D]").astype("datetime64[M]").view(np.int64) // 3 * 3 + 2
    sizes = []
    tracemalloc.start()
    for half in np.array_split(np.column_stack([times, months]), 2):
        for time_ns, month in half.tolist():
            for each in (month, month + 3):
                symbol = parse_symbol(f"ES{'HMUZ'[each % 12 // 3]}{each // 12 % 10}")
                bars.add(symbol, time_ns, Record(1, 1, 1, 1, 1))
            bars.closed.clear()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20_000
    assert bars.state()["markets"]["ES"]["front"]["held"] == months[-1]


def test_the_real_roll_of_march_2025_comes_on_the_backtests_bar(shared, load, serve, connect):
    folder = shared / "bars" / "nq_batch_csv_2025-03"
    files = [folder / f"glbx-mdp3-202503{day}.ohlcv-1m.csv.zst" for day in (14, 16, 17, 18)]
    table = pd.concat(map(pd.read_csv, files))
    times = pd.to_datetime(table["ts_event"]).to_numpy("datetime64[ns]").view(np.int64)
    prices = ((table[name] * 1e9).round() for name in PRICES)
    records = records_of(MINUTE_NS, table["instrument_id"], times, *prices, table["volume"])
    bars = between(bars_of(load(folder, symbol="NQ", bar="5m")), times[0], times[-1])
    gateway = serve(
        times[0] + HOUR_NS, records, dict(zip(table["instrument_id"], table["symbol"], strict=True))
    )
    feed = connect(gateway, following(bars[0]), "5m")
    gateway.advance(times[-1] + MINUTE_NS)
    assert taken(feed, len(bars) - 1) == bars[1:]
    assert {bar.contract for bar in bars} == {"NQH5", "NQM5"}
    assert feed.alarms() == []
