"""A feed is held to a file's rules, and a restart gives what an unbroken run gives."""

import json
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from algos.job import Fold
from algos.policy import Size
from data.feeds.feed import FedBar
from data.instruments.calendars import PRODUCTS
from data.load import load_markets
from data.source import Source
from data.times import HOUR_NS, iso, parse_time_ns
from envs.rules import Window
from envs.settings import EnvSettings
from evaluation.paper.folder import PaperFolder
from evaluation.paper.past import load_past
from evaluation.paper.policies import Unchanging
from evaluation.paper.trading import PaperTrading
from evaluation.replay import backtest
from evaluation.strategies.base import Strategy
from tests.evaluation.made import COSTS, FREE, restless_policy
from tests.evaluation.test_paper import paper, read_lines  # noqa: F401

START = 400  # the first bar that is fed, of 23 a session
PRICES = ["open", "high", "low", "close"]


class Long(Strategy):
    name, title = "long", "Long"

    def forecast(self, rules, window):
        return np.ones(len(rules.market))[window.closes]


class Follow(Strategy):
    name, title = "follow", "Follow"

    def forecast(self, rules, window):
        return np.sign(rules.market.bars.moves())[window.closes]


def hours(contract="ESH5", seed=0, count=START + 80):
    """Hourly bars from 2025-01-06, as a feed's lines."""
    time_ns = parse_time_ns("2025-01-05T23:00") + HOUR_NS * np.arange(2 * count)
    time_ns = time_ns[PRODUCTS["ES"].clock(time_ns, HOUR_NS).inside][:count]
    close = 5000 + np.random.default_rng(seed).normal(0, 12, count).round().cumsum() / 4
    table = pd.DataFrame({"time": [*map(iso, time_ns)], "open": np.r_[5000, close[:-1]], "close": close})
    ends = table[["open", "close"]]
    return table.assign(high=ends.max(axis=1) + 1, low=ends.min(axis=1) - 1, volume=900, contract=contract)


def moved(table, first, points):
    table = table.copy()
    table.loc[first:, PRICES] += points
    return table


def lines(*tables):
    return pd.concat(tables).to_dict("records")


def in_time(*tables):
    return sorted(lines(*tables), key=lambda line: line["time"])


class Given:
    """A feed that has its bars at once, and gives one at a time. An exception among them is raised."""

    def __init__(self, lines):
        self._lines = iter(lines)

    def poll(self, timeout_s):
        while callable(line := next(self._lines, None)):
            line()
        values = line and [line[name] for name in (*PRICES, "volume", "contract")]
        return line and [FedBar(line["contract"][:2] or "ES", parse_time_ns(line["time"]), *values)]

    alarms = stale = close = state = lambda self: []


class Slow(Given):
    """It is silent before each bar, and `is_stale` before the first."""

    is_silent = is_stale = False

    def poll(self, timeout_s):
        self.is_silent = not self.is_silent
        return [] if self.is_silent else super().poll(timeout_s)

    def stale(self):
        was_stale, self.is_stale = self.is_stale, False
        return ["ES"] * was_stale


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("evaluation.paper.trading.WAIT_S", 0)
    monkeypatch.setattr("evaluation.paper.trading.BACKLOG_WAIT_S", 0)


@pytest.fixture
def account(tmp_path):
    """Feeds lines to an account, and gives what its folder then holds."""

    def run(name, data, fed, env=(), kind=Long, feed=Given, **flags):
        strategy = kind(EnvSettings(**FREE | {"feature_set": 1} | dict(env)))
        (files := tmp_path / "data").mkdir(exist_ok=True)
        for symbol, table in data.items():
            table.to_csv(files / f"{symbol}.csv", index=False)
        source, past = load_past(
            strategy, Source(files, ",".join(data), cache_dir=tmp_path / "cache", **flags)
        )
        with (folder := PaperFolder(tmp_path / name)).watched(), folder.claimed():
            PaperTrading(folder, Unchanging(strategy), past, source).follow(lambda _: feed(fed))
        return kept_in(folder.path)

    return run


def kept_in(folder):
    alarms = read_lines(folder / "alarms.jsonl")
    return SimpleNamespace(
        account=json.loads((folder / "account.json").read_text()),
        signals=(signals := read_lines(folder / "signals.jsonl")),
        positions=[signal["position"] for signal in signals],
        alarms=alarms,
        rules=[alarm["rule"] for alarm in alarms if alarm["rule"] != "start"],
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The command's arguments for a policy, and a later one that stays out."""
    folder = tmp_path_factory.mktemp("saved")
    hours().to_csv(folder / "all.csv", index=False)
    hours()[:START].drop(columns="contract").to_csv(folder / "ES.csv", index=False)
    [market] = load_markets(Source(folder / "all.csv", cache_dir=folder / "cache")).markets
    first, later = (
        restless_policy(market, [Fold(Window(100, end - 30), Window(end - 30, end))]) for end in (300, 390)
    )
    first.save(folder / "first.safetensors")
    later.sized([Size(0, "it was told to")]).save(folder / "later.safetensors")
    flags = ["--data", folder / "ES.csv", "--cache-dir", folder / "cache"]
    return SimpleNamespace(folder=folder, flags=flags, arguments=[folder / "first.safetensors", *flags])


def test_a_restart_at_every_bar_of_a_faulty_feed_gives_the_unbroken_run_and_the_backtest(account, tmp_path):
    table = moved(hours()[: START + 26], START + 16, 60)
    table.loc[START + 16 :, "contract"] = "ESM5"
    for row in (3, 4, 16):  # the roll's first bar too
        table.loc[START + row, [*PRICES, "volume"]] = [table["open"][START + row]] * 4 + [0]
    table.loc[START + 7, ["open", "low"]] = 500
    table.loc[START + 10, ["close", "high"]] = 6000  # it waits, at a close with no decision
    table.loc[START + 20, "low"] = 1
    data, fed = {"ES": table[:START]}, lines(table[START:])
    env = COSTS | {"decision_bars": 2, "stop_loss_ticks": 16, "feature_set": 1}
    unbroken = account("unbroken", data, fed, env, Follow)
    for end in range(len(fed)):
        broken = account("broken", data, fed[0 if end % 2 else end : end + 1], env, Follow)
    assert broken == unbroken
    assert unbroken.rules == ["stale_bars", "wild_price", "wild_price", "bad_print", "wild_price"]

    table.to_csv(tmp_path / "ES.csv", index=False)
    universe = load_markets(Source(tmp_path / "ES.csv", cache_dir=tmp_path / "cache"))
    equity = backtest(Follow(EnvSettings(**env)), universe, fed[1]["time"]).equity
    assert unbroken.signals[-2]["net_worth_usd"] == equity["net_worth_usd"].iloc[-2]
    assert {*unbroken.positions} == {-1, 0, 1}


def test_a_wild_price_is_booked_once_it_is_confirmed_and_going_flat_meanwhile_does_not_escape_it(account):
    table = moved(hours(), START + 4, -500)
    table.loc[START + 3, ["close", "low"]] -= 500
    data, fed = {"ES": table[:START]}, lines(table[START:][:5])
    found = account("paper", data, fed[:4])
    assert (found.rules, found.positions[-1]) == (["wild_price"], 1)
    assert found.account["net_worth_usd"] == found.signals[-2]["net_worth_usd"]
    found = account("paper", data, [fed[2] | {"volume": 1}, fed[4]])
    assert found.account["net_worth_usd"] == 100_000 + 50 * (fed[4]["open"] - fed[1]["open"])


@pytest.mark.parametrize("times", [10, 0.01])
def test_a_first_bar_in_another_unit_is_refused_and_nothing_is_kept_of_that_try(account, times):
    table, other = hours(), hours()
    other[PRICES] *= times
    with pytest.raises(ValueError, match="another unit"):
        account("paper", {"ES": table[:START]}, lines(other[START:]))
    fed = lines(table[START - 5 :][:3])
    assert account("paper", {"ES": table[:START]}, fed) == account("new", {"ES": table[:START]}, fed)
    with pytest.raises(ValueError, match="another unit"):  # at a restart too
        account("paper", {"ES": table[:START]}, lines(other[START - 2 :][:1]))


def test_the_first_daily_bar_after_a_restart_is_no_wilder_than_in_an_unbroken_run(account):
    table = hours("")[: START + 4]
    table["time"] = pd.bdate_range("2022-01-03", periods=len(table)).strftime("%F")
    table[PRICES] = 5000 + 16 * (table[PRICES] - 5000)
    table = moved(table, START + 2, -350)  # 7%, and as much as seven usual days
    data, fed = {"ES": table[:START]}, lines(table[START:])
    for line in fed:
        broken = account("broken", data, [line], adjusted=True)
    assert broken == account("unbroken", data, fed, adjusted=True)
    assert broken.rules == []


@pytest.mark.parametrize("fed_again", [START + 20, START + 3, START + 30])
def test_a_stop_in_an_outage_is_booked_from_the_bars_that_were_downloaded(account, fed_again):
    """The last feed has no bar at all."""
    table, env = hours()[: START + 30], {"stop_loss_ticks": 100}
    table.loc[START + 9, "low"] = table["open"][START + 1] - 40
    unbroken = account("unbroken", {"ES": table[:START]}, lines(table[START:]), env)
    account("broken", {"ES": table[:START]}, lines(table[START : START + 5]), env)
    data = table[: max(fed_again, START + 20)]
    assert account("broken", {"ES": data}, lines(table[fed_again:]), env) == unbroken
    assert unbroken.account["net_worth_usd"] == 100_000 - 25 * 50


def test_a_portfolio_books_the_downloaded_bars_in_order_of_time(account):
    es, nq, env = hours(), moved(hours("NQH5", 1), START + 9, -30), {"daily_loss_limit_usd": 400}
    env |= {"target_volatility": 0.15}
    before = {"ES": es[:START], "NQ": nq[:START]}
    unbroken = account("unbroken", before, in_time(es[START:][:30], nq[START:][:30]), env)
    account("broken", before, in_time(es[START:][:4], nq[START:][:4]), env)
    later = {"ES": es[: START + 20], "NQ": nq[: START + 14]}
    assert account("broken", later, in_time(es[START:][20:30], nq[START:][14:30]), env) == unbroken
    assert "daily_loss_limit" in unbroken.rules


def test_a_market_with_a_longer_download_waits_for_the_bars_that_the_feed_has_of_another(account, impatient):
    es, nq, env = hours(), hours("NQH5", 1), {"daily_loss_limit_usd": 400, "target_volatility": 0.15}
    before = {"ES": es[:START], "NQ": nq[:START]}
    unbroken = account("unbroken", before, in_time(es[START:][:12], nq[START:][:12]), env)
    account("broken", before, in_time(es[START:][:3], nq[START:][:3]), env)
    later = {"ES": es[: START + 12], "NQ": nq[: START + 6]}
    assert account("broken", later, lines(nq[START:][6:12]), env, feed=Slow) == unbroken


def test_a_market_whose_next_date_has_begun_makes_no_other_late(account, impatient, tmp_path):
    terms = tmp_path / "terms.csv"
    terms.write_text("symbol,tick_size,point_value,fee_usd,calendar\nHK,0.25,50,2,17:00-16:00 Asia/Hong_Kong")
    es, hk, env = hours(), hours("HKH5", 1), {"target_volatility": 0.15}
    data, fed = {"ES": es[:START], "HK": hk[:START]}, in_time(es[START:][:14], hk[START:][:14])
    found = account("paper", data, fed, env, feed=Slow, contracts=terms)
    assert (len(found.signals), found.rules) == (28, [])


def test_an_outage_that_names_no_contract_is_booked_before_a_stale_feed_goes_flat(account, monkeypatch):
    table = hours()
    account("paper", {"ES": table[:START]}, lines(table[START:][:3]))
    monkeypatch.setattr(Slow, "is_stale", True)
    data, fed = {"ES": table[: START + 9].drop(columns="contract")}, lines(table[START + 9 :][:1])
    found = account("paper", data, fed, feed=Slow)
    assert found.account["net_worth_usd"] == 100_000 + 50 * (fed[0]["open"] - table["close"][START])


def test_a_restart_with_another_fee_in_the_table_of_terms_is_refused(saved, paper, tmp_path):  # noqa: F811
    fed, terms = lines(hours(None)[START:][:4]), tmp_path / "terms.csv"
    terms.write_text("symbol,tick_size,point_value,fee_usd\nES,0.25,50,9")
    paper(saved.arguments, fed[:2], "--contracts", terms)
    paper(saved.arguments, fed[:3])
    terms.write_text("symbol,tick_size,point_value,fee_usd\nES,0.25,50,0.5")
    with pytest.raises(SystemExit, match="fees"):
        paper(saved.arguments, fed, "--contracts", terms)


def test_a_roll_in_an_outage_whose_bars_name_no_contract_needs_its_time(account):
    table = moved(hours()[: START + 12], START + 6, 8)
    table.loc[START + 6 :, "contract"] = "ESM5"
    account("paper", {"ES": table[:START]}, lines(table[START:][:3]))
    data, fed = {"ES": table[: START + 10].drop(columns="contract")}, lines(table[START + 10 :])
    with pytest.raises(ValueError, match="--rolls"):
        account("paper", data, fed)
    found = account("paper", data, fed, rolls=table["time"][START + 6])
    assert found.account["net_worth_usd"] == 100_000 + 50 * (fed[-1]["close"] - table["close"][START] - 8)


def test_the_step_to_a_series_that_was_adjusted_anew_is_no_profit(account):
    table = hours("")[: START + 30]
    account("paper", {"ES": table[:START]}, lines(table[START:][:5]), adjusted=True)
    anew = moved(table, 0, 7)
    found = account("paper", {"ES": anew[: START + 20]}, lines(anew[START + 20 :]), adjusted=True)
    assert found.account["net_worth_usd"] == 100_000 + 50 * (table["close"].iloc[-1] - table["close"][START])


def test_a_feed_that_revises_a_bar_opens_no_more_positions_even_after_a_restart(account):
    table = hours()
    data, fed = {"ES": table[:START]}, lines(table[START:][:10])
    assert account("paper", data, [*fed[:3], *fed[1:4]]).rules == []
    found = account("paper", data, [fed[3] | {"low": 4000}, fed[4], fed[4] | {"volume": 901}])
    assert (found.rules, found.account["markets"]["ES"]["stale"]) == (["revised_bar"], True)
    found = account("paper", data, fed)
    assert (found.rules, found.positions) == (["revised_bar"], [1] * 4 + [0] * 6)


@pytest.mark.parametrize(("revised", "flat_until"), [([2], 27), (range(2, 30), 40)])
def test_it_trades_again_a_day_and_24_bars_after_the_last_revision(account, revised, flat_until):
    table = hours()
    data, fed = {"ES": table[:START]}, []
    for row, line in enumerate(lines(table[START:][:40])):
        fed += [line, line | {"volume": 901}] if row in revised else [line]
    account("paper", data, fed[:20])
    found = account("paper", data, fed[20:])
    assert found.rules == ["revised_bar"]
    assert found.positions == [1] * 3 + [0] * (flat_until - 3) + [1] * (40 - flat_until)


def test_a_feed_that_stops_naming_its_contracts_is_refused_after_a_restart_too(account):
    table = hours()
    account("paper", {"ES": table[:START]}, lines(table[START:][:3]))
    with pytest.raises(ValueError, match="--rolls"):
        account("paper", {"ES": table[:START]}, lines(table[START:][3:5].assign(contract="")))


def test_a_restart_remembers_the_flags_that_it_leaves_out(saved, paper, tmp_path):  # noqa: F811
    table, roll = hours(None)[START:][:12], START + 8
    local = pd.to_datetime(table["time"]).dt.tz_convert("America/New_York").dt.strftime("%F %T")
    fed, out = lines(moved(table, roll, 6).assign(time=local)), tmp_path / "out"
    flags = ["--rolls", table["time"][roll], "--timezone", "America/New_York"]
    paper(saved.arguments, lines(table), "--rolls", table["time"][roll])
    without_gap = kept_in(out.rename(tmp_path / "without_gap"))
    paper(saved.arguments, fed[:4], *flags)
    assert "--timezone" in paper(saved.arguments, fed[4:]).err
    assert kept_in(out).account == without_gap.account and without_gap.positions[7]
    with pytest.raises(SystemExit, match="--timezone America/New_York"):
        paper(saved.arguments, fed, "--timezone", "UTC")


def test_cash_hours_have_no_hole_at_night_or_on_a_holiday_but_do_when_days_are_missing(account):
    table = hours(count=1400)
    local = pd.to_datetime(table["time"]).dt.tz_convert("America/Chicago")
    table = table[local.dt.hour.between(8, 14) & ~table["time"].str.startswith("2025-02-17")]
    data, days = {"ES": table[table["time"] < "2025-02-14"]}, table.groupby(table["time"].str[:10])
    found = account("paper", data, lines(*map(days.get_group, ("2025-02-14", "2025-02-18"))))
    assert found.rules == []
    assert account("paper", data, lines(days.get_group("2025-03-03"))).rules == ["missing_bars"]


def test_markets_that_are_fed_one_after_another_are_booked_in_order_of_time_or_refused(account, tmp_path):
    es, nq, env = hours(), moved(hours("NQH5", 1), START + 3, -30), {"daily_loss_limit_usd": 400}
    env |= {"target_volatility": 0.15}
    data, es, nq = {"ES": es[:START], "NQ": nq[:START]}, es[START:], nq[START:]
    together = account("together", data, in_time(es[:20], nq[:20]), env)
    assert account("paper", data, lines(es[:20], nq[:20]), env) == together
    assert "daily_loss_limit" in together.rules
    account("paper", data, lines(es[20:25]), env)
    with pytest.raises(ValueError, match="in order of time"):
        account("paper", data, lines(nq[20:25]), env)


def test_a_touch_brings_no_older_policy_back_and_a_copy_into_the_folder_does(saved, paper, tmp_path):  # noqa: F811
    given, out = shutil.copy(saved.arguments[0], tmp_path), tmp_path / "out"
    fed, arguments = lines(hours(None)[START:]), [given, *saved.flags]
    paper(arguments, fed[:2])
    shutil.copy(saved.folder / "later.safetensors", out / "policy.safetensors")
    paper(arguments, fed[:25])
    os.utime(given, (2e9, 2e9))
    paper(arguments, fed[:50])
    assert (kept_in(out).rules, any(kept_in(out).positions[25:])) == (["policy"], False)
    shutil.copy(given, out / "policy.safetensors")
    paper(arguments, fed[:75])
    assert kept_in(out).rules == ["policy"] * 2


@pytest.mark.parametrize("left", [None, 0, 20, 400])
def test_it_is_flat_while_a_context_is_gone_emptied_or_cut(account, tmp_path, left):
    table, file = hours(), tmp_path / "x.csv"
    whole = pd.DataFrame({"time": table["time"], "level": np.arange(len(table)) % 7}).to_csv(index=False)
    file.write_text(whole)
    fed = lines(table[START:][:6])
    damage = file.unlink if left is None else lambda: file.write_text(whole[:left])
    fed = [*fed[:2], damage, *fed[2:4], lambda: file.write_text(whole), *fed[4:]]
    found = account("paper", {"ES": table[:START]}, fed, context=f"x={file}")
    assert (found.rules, found.positions) == (["context"], [1, 1, 0, 0, 1, 1])


@pytest.mark.parametrize(("more", "flags"), [(["{"], []), ([], ["--context", "x=gone.csv"])])
def test_an_error_leaves_no_account_that_looks_live(saved, paper, tmp_path, more, flags):  # noqa: F811
    fed, out = lines(hours(None)[START:][:10]), tmp_path / "out"
    paper(saved.arguments, fed[:8])
    live = kept_in(out).account["markets"]["ES"]
    with pytest.raises(SystemExit):
        paper(saved.arguments, more, *flags)
    found = kept_in(out)
    assert live["position"] and found.account["markets"]["ES"] == live | {"position": 0, "stale": True}
    assert (found.rules, found.alarms[-1]["position"]) == (["stopped"], 0)
    assert "Go flat in ES" in (out / "report.html").read_text().partition("<header")[0]
    paper(saved.arguments, fed)
    assert "Go flat" not in (out / "report.html").read_text().partition("<header")[0]
    assert (len(kept_in(out).signals), kept_in(out).account["markets"]["ES"]["stale"]) == (10, False)


def test_among_two_months_a_restart_or_an_outage_changes_nothing(saved, paper, tmp_path):  # noqa: F811
    """The far month takes the lead during the second session."""
    near = hours()[START:][:60]
    far = moved(near, 0, 60).assign(contract="ESM5", volume=np.where(near.index < START + 12, 90, 9000))
    fed, out = in_time(near, far), tmp_path / "out"
    paper(saved.arguments, fed)
    unbroken = kept_in(out.rename(tmp_path / "unbroken"))
    for part in (fed[:31], fed[31:75], fed[60:]):
        paper(saved.arguments, part)
    contracts = [signal["contract"] for signal in unbroken.signals]
    assert kept_in(out) == unbroken and unbroken.rules == []
    assert (contracts == sorted(contracts), {*contracts}, len(contracts)) == (True, {"ESH5", "ESM5"}, 60)

    pd.concat([hours()[:START], near[: contracts.index("ESM5")], far[contracts.index("ESM5") : 50]]).to_csv(
        later := tmp_path / "ES.csv", index=False
    )
    shutil.rmtree(out)
    paper(saved.arguments, fed[:20])
    paper([saved.arguments[0], "--data", later, *saved.flags[2:]], fed[100:])
    assert kept_in(out) == unbroken
