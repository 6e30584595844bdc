"""Evenings through `orders` are the backtest, whatever the files do meanwhile."""

import csv
import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from algos.job import Fold
from algos.policy import Policy, Size
from data.load import load_markets
from data.source import Source
from envs.rules import Window, observed
from envs.settings import EnvSettings
from evaluation.orders.book import Order
from evaluation.orders.text import as_csv
from evaluation.replay import backtest_rule, replay
from tests.data.system_folders import (
    TERMS,
    multiple_prices,
    walk,
    write_folder,
    write_prices,
    write_rates,
    write_terms,
)
from tests.evaluation.made import command, restless_policy
from tests.training import forecast_job, trained

MARKETS = {name: TERMS[name] for name in ("BUND", "CORN", "CRUDE_W")}
PRICES = {name: multiple_prices(400, seed) for seed, name in enumerate(MARKETS)}
DATES = [str(time.date()) for time in PRICES["CORN"].index]
ROLL = DATES.index("2022-07-01")  # from September to December
RATES = 1.2 + np.sin(np.arange(450) / 3) / 10
SIZED = {"target_volatility": 0.2, "initial_cash_usd": 1e6}
RULES = """
import numpy as np
from data.own_features import rule

@rule
def long(bars):
    print("This is no part of the JSON.")
    return np.ones(len(bars))
"""


@pytest.fixture
def ask(tmp_path, capsys):
    """Gives the command, and returns what it printed as JSON, or as text."""
    (tmp_path / "rules.py").write_text(RULES)

    def ask(rule, *flags, as_json=True, **env):
        named = ["--rule", rule if rule == "trend_carry" else f"{tmp_path}/rules.py:{rule}"] if rule else []
        settings = [f"--set=env.{name}={value}" for name, value in env.items()]
        words = *named, "--data", tmp_path / "daily", "--out", tmp_path / "out", *settings, *flags
        capsys.readouterr()
        try:
            command("evaluation.orders", *words, *(["--json"] if as_json else []))
            status = 0
        except SystemExit as ended:
            if (status := ended.code) not in (3, 4):
                raise
        printed = capsys.readouterr().out
        assert json.loads((tmp_path / "out" / "orders.json").read_text())["status"] == status
        return json.loads(printed) if as_json else printed

    return ask


@pytest.fixture
def publish(tmp_path):
    """Writes an end-of-day folder up to a row. A market that is named ends at its own."""
    folder = write_folder(tmp_path / "daily", MARKETS)

    def publish(row, prices=PRICES, rates=None, **ends):
        for name, own in prices.items():
            write_prices(folder, name, own[: DATES[ends.get(name, row)]])
        write_rates(folder, start=DATES[0], count=(rates or row) + 1, rate=RATES[: (rates or row) + 1])
        return Source(folder, "all", cache_dir=tmp_path / "cache")

    return publish


def whole_bars(count=330):
    close = 400 + walk(count, 5).cumsum()
    open_ = np.append(400, close[:-1] + 0.25)
    prices = {"open": open_, "high": np.maximum(open_, close) + 0.5, "low": np.minimum(open_, close) - 0.5}
    return pd.DataFrame(
        prices | {"close": close, "volume": 1000 + np.arange(count)}, pd.Index(DATES[:count], name="date")
    )


def write_bars(tmp_path, bars, name="XYZ"):
    (tmp_path / "daily").mkdir(exist_ok=True)
    bars.to_csv(tmp_path / "daily" / f"{name}.csv")


UNNAMED = "--symbol", "XYZ", "--tick-size", 0.25, "--point-value", 100, "--adjusted"


def rows(evening, symbol=None):
    return [
        tuple(order[name] for name in ("contract", "held", "wanted", "trade"))
        for order in evening["orders"]
        if symbol in (None, order["symbol"])
    ]


def rules(evening):
    return {alarm["rule"] for alarm in evening["alarms"] if alarm["must_look"]}


def test_evenings_with_a_roll_a_holiday_late_files_and_a_kill_equal_the_backtest(ask, publish):
    first, holiday, late = ROLL - 3, ROLL - 2, ROLL + 2
    prices = PRICES | {"BUND": PRICES["BUND"].drop(PRICES["BUND"].index[holiday])}
    evenings, broker = {}, {}
    for row in (first, holiday, ROLL - 1, ROLL, late, late + 1, late + 2):  # one is skipped
        is_late = row in (late, late + 1)
        publish(row, prices, **{"CRUDE_W": late - 1, "rates": late - 2} if is_late else {})
        if row == ROLL:
            with (
                mock.patch("evaluation.orders.evening.write_json", side_effect=KeyboardInterrupt),
                pytest.raises((KeyboardInterrupt, SystemExit)),
            ):
                ask("trend_carry", "--symbol", "all", **SIZED)
        evenings[row] = evening = ask("trend_carry", "--symbol", "all", **SIZED)
        for contract, held, wanted, trade in rows(evening):
            assert held == broker.get(contract, 0) == wanted - trade
            broker[contract] = wanted
    assert ask("trend_carry", "--symbol", "all", **SIZED) == evening

    for row, symbol in ((holiday, "BUND"), (late, "CRUDE_W")):
        named = evenings[row]["orders"][0]
        assert (evenings[row]["status"], evenings[row]["behind"]) == (4, [symbol])
        assert (named["symbol"], named["trade"]) == (symbol, 0)
    old, new = rows(evenings[ROLL], "CRUDE_W")
    assert (old[0], old[2], new[0], new[1]) == ("CRUDE_WU2", 0, "CRUDE_WZ2", 0) and old[1] and new[2]

    result = backtest_rule("trend_carry", publish(late + 5, prices), DATES[first + 1], **SIZED)
    profit = pd.Series(result.summary["daily_pnl_usd"]).cumsum()
    positions = result.equity.set_index(result.equity.index.strftime("%Y-%m-%d"))
    for row in (first, holiday, ROLL - 1, ROLL, late + 2):
        assert evenings[row]["net_pnl_usd"] == pytest.approx(profit.get(DATES[row], 0), abs=0.001)
        for symbol in MARKETS.keys() - ({"BUND"} if row in (first, holiday) else set()):
            wanted = sum(order[2] for order in rows(evenings[row], symbol))
            assert wanted == positions.loc[DATES[row + 1], f"position_{symbol}"]
    assert evening["status"] == 0 and evening["net_pnl_usd"]


def test_a_kill_while_the_cache_is_deleted_does_not_stop_the_next_call(ask, publish, tmp_path, monkeypatch):
    publish(300)
    with monkeypatch.context() as patched:
        patched.setattr("shutil.rmtree", lambda *_, **__: None)
        first = ask("long", **SIZED)
    next((tmp_path / "out" / ".cache").rglob("time_ns.npy")).unlink()
    assert rows(ask("long", **SIZED)) == rows(first)


def test_a_late_file_that_comes_that_evening_gives_its_orders_anew(ask, publish):
    publish(300, CORN=299)
    assert rows(ask("long", "--symbol", "CORN", "CRUDE_W")) == [("CORNM2", 0, 0, 0), ("CRUDE_WM2", 0, 1, 1)]
    assert "CORN" in ask("long", "--symbol", "CORN", "CRUDE_W", as_json=False).splitlines()[0]
    publish(300)
    evening = ask("long", "--symbol", "CORN", "CRUDE_W")
    assert (rows(evening), evening["status"]) == ([("CORNM2", 0, 1, 1), ("CRUDE_WM2", 0, 1, 1)], 0)


def test_a_silent_market_is_not_waited_for_and_its_roll_meanwhile_is_no_profit(ask, publish):
    first, both = ROLL - 5, ("--symbol", "CORN", "CRUDE_W")
    for row, end in (
        (first, first),
        (first + 1, first + 1),
        (first + 12, first + 1),
        (first + 13, first + 1),
        (first + 14, first + 14),
    ):
        publish(row, CORN=end)
        evening = ask("long", *both, fee_usd=0, slippage_ticks=0)
        assert ("silent_market" in rules(evening)) == (end < row)
    corn, crude = (walk(400, seed)[first + 2 : first + 15].sum() for seed in (1, 2))
    assert evening["net_pnl_usd"] == pytest.approx(50 * corn + 1000 * crude)


def test_rates_that_are_cut_short_and_a_file_that_is_late_after_an_absence_are_waited_for(ask, publish):
    for row, ends in ((300, {}), (303, {"rates": 200}), (320, {"CORN": 303}), (320, {})):
        publish(row, **ends)
        evening = ask("trend_carry", **SIZED)
    result = backtest_rule("trend_carry", publish(322), DATES[301], **SIZED)
    profit = pd.Series(result.summary["daily_pnl_usd"])[: DATES[320]].sum()
    assert evening["net_pnl_usd"] == pytest.approx(profit, abs=0.001)


def test_a_file_that_is_cut_short_orders_nothing_and_changes_nothing(ask, publish):
    both, free = ("--symbol", "CORN", "CRUDE_W"), {"fee_usd": 0, "slippage_ticks": 0}
    evenings = []
    for row, end in ((300, 300), (301, 260), (302, 260), (303, 303)):
        publish(row, CORN=end)
        evenings.append(ask("long", *both, **free))
    assert [(evening["status"], *rows(evening, "CORN")) for evening in evenings] == [
        (0, ("CORNM2", 0, 1, 1)),
        *[(4, ("CORNM2", 1, 1, 0))] * 2,
        (0, ("CORNM2", 1, 1, 0)),
    ]
    corn, crude = (walk(400, seed)[302:304].sum() for seed in (1, 2))
    assert evenings[-1]["net_pnl_usd"] == pytest.approx(50 * corn + 1000 * crude)


def test_an_exchanges_holiday_is_no_alarm_and_the_day_after_it_is(ask, publish):
    holiday = DATES.index("2022-02-21")  # in America
    for row, status, behind in ((holiday, 0, []), (holiday + 1, 4, ["CORN"])):
        publish(row, CORN=holiday - 1)
        evening = ask("long", "--symbol", "BUND", "CORN")
        assert (evening["status"], evening["behind"], rows(evening, "CORN")[0][2]) == (status, behind, 1)


def test_a_contract_that_the_files_hold_into_first_notice_is_rolled_once_on_its_eve(ask, publish, tmp_path):
    notice, corn = DATES.index("2022-02-28"), PRICES["CORN"].copy()
    corn.loc[corn.index[notice - 9 : notice + 1], ["PRICE_CONTRACT", "FORWARD_CONTRACT"]] = 20220300, 20220500
    corn.loc[corn.index[notice + 1 :], "PRICE_CONTRACT"] = 20220500
    (tmp_path / "held.csv").write_text("symbol,position\nCORN,1\n")
    evenings = []
    for row in range(notice - 2, notice + 2):
        publish(row, {"CORN": corn})
        evenings.append(
            ask("long", "--symbol", "CORN", *["--positions", tmp_path / "held.csv"] * bool(evenings))
        )
    assert [rows(evening) for evening in evenings] == [
        [("CORNH2", 0, 1, 1)],
        [("CORNH2", 1, 0, -1), ("CORNK2", 0, 1, 1)],
        *[[("CORNK2", 1, 1, 0)]] * 2,
    ]
    assert not any(evening["status"] for evening in evenings)


def test_a_position_without_its_month_is_still_rolled(ask, publish, tmp_path):
    publish(ROLL - 1)
    ask("long", "--symbol", "CORN")
    publish(ROLL)
    (tmp_path / "held.csv").write_text("symbol,position\nCORN,1\n")
    evening = ask("long", "--symbol", "CORN", "--positions", tmp_path / "held.csv")
    assert (rows(evening), evening["status"]) == ([("CORNU2", 1, 0, -1), ("CORNZ2", 0, 1, 1)], 0)


def test_cash_earns_interest_only_from_the_next_date(ask, publish):
    words, paid = ("long", "--symbol", "CORN"), SIZED | {"interest_rate": 0.05}
    publish(300)
    ask(*words, **paid)
    publish(303)
    alone, less = (ask(*words, "--cash", usd, **paid) for usd in ("0", "-250,000"))
    assert alone["net_worth_usd"] - less["net_worth_usd"] == pytest.approx(250_000, abs=0.001)
    assert alone["net_worth_usd"] > 1e6 + alone["net_pnl_usd"] + 100


def test_the_brokers_positions_are_shown_and_the_orders_close_the_difference(ask, publish, tmp_path):
    publish(ROLL)
    ask("long", "--symbol", "CORN")
    publish(ROLL + 1)
    (tmp_path / "held.csv").write_text("contract,quantity\nZCU2,3\n")
    evening = ask("long", "--symbol", "CORN", "--positions", tmp_path / "held.csv")
    assert rows(evening) == [("CORNU2", 3, 0, -3), ("CORNZ2", 0, 1, 1)]
    assert [[*found.values()] for found in evening["differences"]] == [
        ["CORN", "CORNU2", 0, 3],
        ["CORN", "CORNZ2", 1, 0],
    ]
    assert evening["status"] == 3 and ask("long", "--symbol", "CORN") == evening
    with (tmp_path / "out" / "orders.csv").open() as file:
        assert [(row["contract"], row["trade"]) for row in csv.DictReader(file)] == [
            ("CORNU2", "-3"),
            ("CORNZ2", "1"),
        ]
    publish(ROLL + 2)
    assert rows(ask("long", "--symbol", "CORN")) == [("CORNZ2", 1, 1, 0)]


def test_cash_changes_the_size_once_and_is_no_profit(ask, publish):
    publish(300)
    alone = ask("long", "--symbol", "CRUDE_W", **SIZED)
    for _ in range(2):
        doubled = ask("long", "--symbol", "CRUDE_W", "--cash", 1e6, **SIZED)
    assert rows(doubled)[0][2] == pytest.approx(2 * rows(alone)[0][2], abs=2) and rows(alone)[0][2] > 5
    assert (doubled["net_worth_usd"], doubled["net_pnl_usd"]) == (2e6, 0)
    publish(303)
    with pytest.raises(SystemExit, match="--cash"):
        ask("long", "--symbol", "CRUDE_W", "--cash", -3e6, **SIZED)
    later = ask("long", "--symbol", "CRUDE_W", **SIZED)
    assert later["net_worth_usd"] == pytest.approx(2e6 + later["net_pnl_usd"])


def test_a_holiday_on_the_first_evening_leaves_the_paper_account_the_backtest(ask, publish):
    prices = PRICES | {"CORN": PRICES["CORN"].drop(PRICES["CORN"].index[300])}
    for row in (300, 303):
        publish(row, prices)
        evening = ask("long", "--symbol", "all", **SIZED)
    result = backtest_rule(lambda bars: np.ones(len(bars)), publish(305, prices), DATES[301], **SIZED)
    profit = pd.Series(result.summary["daily_pnl_usd"])[: DATES[303]].sum()
    assert evening["net_pnl_usd"] == pytest.approx(profit, abs=0.001)
    assert rows(evening, "CORN")[0][1:3] == (0, result.equity["position_CORN"].iloc[3])


def test_the_orders_after_a_bar_of_sunday_evening_count_as_filled_on_monday(ask, tmp_path):
    bars = whole_bars(302).rename({DATES[300]: "2022-02-27", DATES[301]: DATES[300]})
    evenings = []
    for end in (301, 302):
        write_bars(tmp_path, bars[:end], "6EM22")
        evenings.append(ask("long", "--symbol", "6E", "--tick-size", 0.25, "--point-value", 10))
    assert [(evening["date"], *rows(evening)) for evening in evenings] == [
        ("2022-02-27", ("6EM2", 0, 1, 1)),
        ("2022-02-28", ("6EM2", 1, 1, 0)),
    ]


def test_a_small_account_keeps_the_micro_that_it_began_with(ask, tmp_path):
    bars, small = whole_bars(), {"target_volatility": 0.1, "initial_cash_usd": 20_000, "micros": True}
    bars[["open", "high", "low", "close"]] *= 10
    for end, flags in ((301, ()), (303, ("--cash", 5e6))):
        write_bars(tmp_path, bars[:end], "ESM22")
        [order] = ask("long", "--symbol", "ES", *flags, **small)["orders"]
        assert (order["market"], order["contract"]) == ("ES", "MESM2") and order["trade"] > 0


@pytest.mark.parametrize(("ratio", "shift"), [(1, 30), (1.25, 0)])
def test_a_series_that_is_adjusted_again_is_noticed_and_is_no_profit(ask, tmp_path, ratio, shift):
    bars, free = whole_bars(), {"fee_usd": 0, "slippage_ticks": 0}
    for end in (301, 304):
        write_bars(tmp_path, bars[:end])
        ask("long", *UNNAMED, **free)
    prices = ["open", "high", "low", "close"]
    write_bars(tmp_path, bars.assign(**bars[prices] * ratio + shift)[:306])
    evening = ask("long", *UNNAMED, **free)
    settled, since = (
        bars["close"].iloc[302] - bars["open"].iloc[301],
        bars["close"].iloc[305] - bars["close"].iloc[302],
    )
    assert evening["net_pnl_usd"] == pytest.approx(100 * (settled + ratio * since))
    [position] = json.loads((tmp_path / "out" / "paper.json").read_text())["open_positions"]
    assert position["open_profit_usd"] == pytest.approx(evening["net_pnl_usd"])
    assert rules(evening) == {"adjusted_again"} and ask("long", *UNNAMED, **free) == evening


def test_a_series_that_is_joined_anew_at_every_roll_is_no_profit_either(ask, tmp_path):
    bars, free = whole_bars(), {"fee_usd": 0, "slippage_ticks": 0}
    anew = bars.copy()
    anew.iloc[:, :4] += 40 - 5 * (np.arange(len(bars))[:, None] // 63)
    for given in (bars[:301], bars[:304], anew[:306]):
        write_bars(tmp_path, given)
        evening = ask("long", *UNNAMED, **free)
    assert evening["net_pnl_usd"] == pytest.approx(100 * (bars["close"].iloc[305] - bars["open"].iloc[301]))
    assert rules(evening) == {"changed_bars"}


def test_a_corrected_close_is_noticed_once_and_leaves_no_profit(ask, tmp_path):
    bars, free = whole_bars(), {"fee_usd": 0, "slippage_ticks": 0}
    wrong = bars.copy()
    wrong.loc[DATES[302], ["high", "close"]] += 3
    for given in (bars[:301], wrong[:304], bars[:305]):
        write_bars(tmp_path, given)
        evening = ask("long", *UNNAMED, **free)
    assert rules(evening) == {"changed_bars"} and DATES[302] in str(evening["alarms"])
    assert evening["net_pnl_usd"] == pytest.approx(100 * (bars["close"].iloc[304] - bars["open"].iloc[301]))
    write_bars(tmp_path, bars[20:306])  # without its oldest bars
    assert ask("long", *UNNAMED, **free)["status"] == 0


def test_a_stop_is_shown_and_once_reached_is_taken_as_filled(ask, tmp_path):
    bars, orders = whole_bars(), []
    stop = bars["open"].iloc[301] - 10
    bars.loc[DATES[302], "low"] = stop - 1
    for end in (301, 302, 303):
        write_bars(tmp_path, bars[:end])
        orders += ask("long", *UNNAMED, stop_loss_ticks=40)["orders"]
    shown = [[order[name] for name in ("held", "trade", "stop_ticks", "stop_price")] for order in orders]
    assert shown == [[0, 1, 40, None], [1, 0, None, stop], [0, 0, None, None]]


def test_files_of_each_month_roll_on_the_eve_of_first_notice(ask, tmp_path):
    bars = whole_bars()
    for last in ("2022-02-24", "2022-02-25"):
        write_bars(tmp_path, bars[:last], "ZCH22")
        write_bars(tmp_path, (bars[:last] + 5).assign(volume=500), "ZCK22")
        evening = ask("long", "--symbol", "ZC")
        assert evening["orders"][0]["first_notice"] == "2022-02-28" and evening["status"] == 0
    assert rows(evening) == [("ZCH2", 1, 0, -1), ("ZCK2", 0, 1, 1)]
    write_bars(tmp_path, (bars[:"2022-02-28"] + 5).assign(volume=500), "ZCK22")
    paid = bars.loc["2022-02-28", "open"] + 5.25
    (tmp_path / "fills.csv").write_text(f"contract,quantity,price\nZCH2,-1,400\nZCK2,1,{paid}\n")
    found = ask("long", "--symbol", "ZC", "--fills", tmp_path / "fills.csv")["slippage"]
    assert (found["true_usd"], found["left_out"][0]["reason"]) == (12.5, "unpriced")


def test_a_front_month_whose_file_is_late_is_not_rolled(ask, tmp_path):
    write_bars(tmp_path, whole_bars()[:"2022-01-11"], "ZCH22")
    write_bars(tmp_path, (whole_bars()[:"2022-01-13"] + 5).assign(volume=500), "ZCK22")
    evening = ask("long")
    assert (evening["date"], rows(evening)) == ("2022-01-11", [("ZCH2", 0, 1, 1)])


def test_new_costs_and_new_files_do_not_stop_an_account_and_other_terms_do(ask, publish, tmp_path):
    write_terms(tmp_path / "daily", TERMS)
    publish(300)
    ask("long", "--symbol", "all")
    publish(301, PRICES | {"BRENT-LAST": multiple_prices(400, 9)})
    write_terms(tmp_path / "daily", TERMS, half_spread=0.5)
    evening = ask("long", "--symbol", "all")
    assert evening["status"] == 0 and [order["symbol"] for order in evening["orders"]] == [*MARKETS]
    with pytest.raises(SystemExit, match=r"env\.max_position"):
        ask("long", "--symbol", "all", max_position=3)
    write_terms(tmp_path / "daily", TERMS | {"CORN": "Corn,10,USD,Ags,2.97,0,0,US"})
    with pytest.raises(SystemExit, match="point values"):
        ask("long", "--symbol", "all")
    publish(299)
    with pytest.raises(SystemExit, match=DATES[301]):
        ask("long", "--symbol", "all")


def test_a_policy_is_due_for_retraining_after_a_year_and_its_successor_is_taken_up(ask, publish, tmp_path):
    source = publish(380)
    market = observed(load_markets(Source(source.paths, "CORN", cache_dir=source.cache_dir)), EnvSettings())
    for name, end in (("old", 100), ("new", 370)):
        fold = Fold(Window(end - 30, end - 10), Window(end - 10, end))
        restless_policy(market, (fold,)).save(tmp_path / f"{name}.safetensors")
    evening = ask(None, tmp_path / "old.safetensors")
    assert evening["retrain_on"] == "2022-05-22" and evening["status"] == 0
    assert "retrain" in {alarm["rule"] for alarm in evening["alarms"]}
    (tmp_path / "new.safetensors").rename(tmp_path / "out" / "policy.safetensors")
    for row in (381, 384):
        publish(row)
        assert ask(None, tmp_path / "old.safetensors")["retrain_on"] == "2023-06-04"


def test_a_smaller_policy_orders_what_its_backtest_holds(ask, publish, tmp_path):
    def corn(row):
        source = publish(row)
        return load_markets(Source(source.paths, "CORN", cache_dir=source.cache_dir))

    env = SIZED | {"initial_cash_usd": 1e8, "episode_bars": 20, "fee_usd": 0, "slippage_ticks": 0}
    job = forecast_job([Fold(Window(100, 300), Window(300, 320))], env=env, learner={"risk_price": 0})
    market = observed(corn(390), job.settings.env)
    full = Policy.of(trained(job, market).network, market, job, 4)
    (smaller := full.sized([Size(0.5, "it lost")])).save(tmp_path / "smaller.safetensors")
    held, at_full = (replay(own, market, DATES[381]).statement.position[:3] for own in (smaller, full))
    ordered = []
    for row in (380, 381, 382):
        publish(row)
        ordered.append(sum(order[2] for order in rows(ask(None, tmp_path / "smaller.safetensors"))))
    assert ordered == held.tolist()
    assert held[0] and held[0] == pytest.approx(at_full[0] / 2, abs=1)


def test_shorter_bars_and_a_folder_that_has_other_uses_are_refused(source, tmp_path):
    words = (
        "evaluation.orders",
        "--rule",
        "trend_carry",
        "--data",
        *source.paths,
        "--cache-dir",
        source.cache_dir,
    )
    with pytest.raises(SystemExit, match="--bar 1d"):
        command(*words, "--out", tmp_path / "new")
    with pytest.raises(SystemExit, match="outside"):
        command(*words, "--data", tmp_path, "--out", tmp_path / "inside")
    (tmp_path / "orders.csv").write_text("mine")
    with pytest.raises(SystemExit, match="--out"):
        command(*words, "--out", tmp_path)
    assert (tmp_path / "orders.csv").read_text() == "mine"


def test_a_name_is_no_formula_in_the_table():
    order = Order("=1+1", "@X", 0, -2, -2, *[""] * 12)
    assert as_csv([order]).splitlines()[1].startswith("'=1+1,'@X,0,-2,-2,")


def test_real_fills_are_set_against_the_paper_accounts_price_at_any_later_level(ask, tmp_path):
    bars, real = whole_bars(), tmp_path / "fills.csv"
    write_bars(tmp_path, bars[:301])
    assert ask("long", *UNNAMED)["slippage"] is None
    real.write_text(f"date,contract,quantity,price\n{DATES[301]},ABCM2,1,{bars['open'].iloc[301] + 0.5}\n")
    evening = ask("long", *UNNAMED, "--fills", real)
    assert rules(evening) == {"fills"}
    evening = ask("long", *UNNAMED, "--fills", real, "--broker-symbols", "ABC=XYZ")
    assert [fill["reason"] for fill in evening["slippage"]["left_out"]] == ["waiting"]
    write_bars(tmp_path, bars[:302])
    assert "$50.00" in ask("long", *UNNAMED, "--fills", real, real, as_json=False)
    write_bars(tmp_path, bars.assign(**bars[["open", "high", "low", "close"]] + 0.25)[:304])
    found = ask("long", *UNNAMED)["slippage"]
    figures = {"contracts": 1, "true_ticks": 2, "true_usd": 50, "assumed_ticks": 1, "assumed_usd": 25}
    assert found == figures | {"markets": [{"symbol": "XYZ"} | figures], "left_out": []}
