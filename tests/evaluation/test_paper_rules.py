"""Rules, carry, asset classes, daily rates and a delay are on paper what they are in a backtest."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from algos.job import Fold
from data.errors import DataError
from data.load import load_markets
from data.source import Source
from data.times import iso
from envs.rules import Window, observed
from envs.settings import EnvSettings
from evaluation.live import LivePolicy
from evaluation.paper.desk import contract_at
from evaluation.replay import backtest, replay
from evaluation.strategies.rules import rule_asked
from tests.data.system_folders import TERMS, multiple_prices, write_folder, write_prices, write_rates
from tests.evaluation.made import restless_policy
from tests.evaluation.test_paper import assert_entries_are_of_the_fills, paper, read_lines  # noqa: F401
from tests.evaluation.test_paper_faults import PRICES, hours

MARKETS = {name: TERMS[name] for name in ("CRUDE_W", "BRENT-LAST", "BUND")}
DATES, FIRST = 412, 376  # the feed has a roll on its 14th date
SIZED = ("env.target_volatility=0.2", "env.initial_cash_usd=1e6")
OWN_RULE = """
import numpy as np
from data.own_features import rule

@rule
def mine(bars):
    return np.sign(bars.moves()) + (bars.asset_class == "Bond") * bars.carry / 30
"""


@pytest.fixture(scope="module")
def curves(tmp_path_factory):
    """Two markets of one class and one in euros, whose carry and rate move. `past` ends before the feed."""
    folder = tmp_path_factory.mktemp("curves")
    for part, count in (("all", DATES), ("past", FIRST)):
        write_folder(folder / part, MARKETS)
        write_rates(folder / part, count=450, rate=1.2 + np.sin(np.arange(450) / 3) / 10)
        for seed, name in enumerate(MARKETS):
            prices = multiple_prices(DATES, seed)
            prices["CARRY"] += np.rint(20 * np.sin(seed + np.arange(DATES) / 9)) / 4
            write_prices(folder / part, name, prices[:count])
    (folder / "mine.py").write_text(OWN_RULE)
    source = Source(folder / "all", "all", cache_dir=folder / "cache")
    universe = load_markets(source)
    return SimpleNamespace(
        folder=folder,
        source=source,
        universe=universe,
        start=iso(universe.markets[0].time_ns[FIRST + 1]),
        flags=["--data", folder / "past", "--symbol", "all", "--cache-dir", folder / "cache"],
        lines=[line_at(market, row) for row in range(FIRST, DATES) for market in universe.markets],
    )


def line_at(market, row):
    return {
        **{"date": iso(market.time_ns[row])[:10], "contract": contract_at(market, row)},
        **{"close": market.close[row] / 1e9, "carry": market.carry[row]},
        "roll_move": market.roll_move[row] / 1e9 if market.rolled[row] else None,
    }


def with_restarts(paper, arguments, lines):  # noqa: F811
    """One at the feed's end, and one that has only the journal to go by."""
    paper(arguments, lines[:30])
    with pytest.raises(SystemExit, match="not a JSON object"):
        paper(arguments, [*lines[24:54], "{"])
    return paper(arguments, lines[48:])


def assert_like_backtest(out, result):
    """Under a delay, a signal gives its order at once."""
    signals, delay = pd.DataFrame(read_lines(out / "signals.jsonl")), result.strategy.settings.delay_bars
    net_worth = signals.groupby("time")["net_worth_usd"].last()
    assert net_worth[1:-1].tolist() == result.equity["net_worth_usd"][:-1].tolist()
    assert net_worth.nunique() > len(net_worth) / 2
    for statement in result.portfolio.statements:
        ordered = signals[signals["market"] == statement.rules.market.symbol]["position"]
        assert ordered[: -1 - delay].tolist() == statement.position[delay:].tolist()
    assert_entries_are_of_the_fills(out, result)
    return signals


def setting(assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("library", (*SIZED, "env.compounding=true", "env.interest_rate=0.04")),
        ("mine.py", (*SIZED, "env.delay_bars=2", "env.decision_bars=2")),
    ],
)
def test_a_rules_paper_account_equals_its_backtest_over_a_roll_and_restarts(
    curves,
    paper,  # noqa: F811
    tmp_path,
    monkeypatch,
    name,
    env,
):
    monkeypatch.chdir(curves.folder)
    with_restarts(paper, ["--rule", name, *curves.flags, *setting(env)], curves.lines)
    rule, source = rule_asked(name, curves.source, env)
    result = backtest(rule, load_markets(source), curves.start)
    signals = assert_like_backtest(tmp_path / "out", result)
    for market in result.universe.markets if name == "library" else ():
        forecast = signals[signals["market"] == market.symbol]["forecast"]
        assert forecast.to_numpy() == pytest.approx(rule.column(market)[FIRST:], abs=6e-5)
    assert signals["contract"].nunique() == 2 * len(MARKETS)
    assert {alarm["rule"] for alarm in read_lines(tmp_path / "out" / "alarms.jsonl")} <= {"stopped"}


def test_an_order_that_waits_out_a_holiday_fills_with_the_size_of_its_signal(curves, paper, tmp_path):  # noqa: F811
    write_folder(tmp_path / "all", MARKETS)
    write_rates(tmp_path / "all", count=450)
    for seed, name in enumerate(MARKETS):
        prices = multiple_prices(DATES, seed)
        closed = [FIRST + 3, FIRST + 4, *range(FIRST + 16, FIRST + 22)] if name == "CRUDE_W" else []
        write_prices(tmp_path / "all", name, prices.drop(prices.index[closed]))
    (file := tmp_path / "mine.py").write_text(
        OWN_RULE.partition("return")[0] + "return (-1.0) ** np.arange(len(bars))"
    )
    env = "env.target_volatility=0.2", "env.initial_cash_usd=1e8"
    rule, source = rule_asked(str(file), Source(tmp_path / "all", "all", cache_dir=tmp_path), env)
    universe = load_markets(source)
    lines = [line_at(market, row) for market in universe.markets for row in range(FIRST, len(market))]
    flags = ["--rule", file, "--data", tmp_path / "all", "--symbol", "all", "--cache-dir", tmp_path]
    paper([*flags, *setting(env)], sorted(lines, key=lambda line: line["date"]))
    assert_like_backtest(tmp_path / "out", backtest(rule, universe, curves.start))


def test_a_stopped_side_stays_shut_on_paper_while_its_bet_is_under_a_contract(curves, paper, tmp_path):  # noqa: F811
    (file := tmp_path / "mine.py").write_text(
        OWN_RULE.partition("return")[0] + "return np.where(bars.time_ns // 86400e9 % 8 < 6, 1, 1e-6)"
    )
    env = *SIZED, "env.stop_loss_ticks=1", "env.cost_aversion=0", "env.delay_bars=1", "env.compounding=true"
    paper(["--rule", file, *curves.flags, *setting(env)], curves.lines)
    rule, source = rule_asked(str(file), curves.source, env)
    result = backtest(rule, load_markets(source), curves.start)
    net_worth = pd.DataFrame(read_lines(tmp_path / "out" / "signals.jsonl")).groupby("time")["net_worth_usd"]
    assert net_worth.last()[1:-1].tolist() == result.equity["net_worth_usd"][:-1].tolist()
    assert result.summary["exits"]["stops"] == len(MARKETS)


def test_a_stop_in_another_currency_lies_on_a_tick(curves, paper, tmp_path):  # noqa: F811
    flags = [*curves.flags[:3], "BUND", *curves.flags[4:], *setting([*SIZED, "env.stop_loss_ticks=77"])]
    paper(["--rule", "premium", *flags], [line for line in curves.lines[:24] if "BUND" in line["contract"]])
    stops = pd.DataFrame(read_lines(tmp_path / "out" / "signals.jsonl"))["stop_price"].dropna()
    assert stops.nunique() > 1
    assert (stops % 0.25 == 0).all()


def test_a_delay_keeps_each_orders_stop_and_leaves_the_hours_as_they_are(paper, tmp_path):  # noqa: F811
    table, env = hours(), ["env.delay_bars=2", "env.stop_loss_volatility=1", "env.flat_at_session_end=true"]
    table.to_csv(tmp_path / "ES.csv", index=False)
    (file := tmp_path / "mine.py").write_text(OWN_RULE.replace(" + (", "  # ("))
    flags = ["--rule", file, "--data", tmp_path / "ES.csv", "--cache-dir", tmp_path, *setting(env)]
    with_restarts(paper, flags, table[400:].to_dict("records"))
    rule, source = rule_asked(str(file), Source(tmp_path / "ES.csv", cache_dir=tmp_path), env)
    result = backtest(rule, load_markets(source), table["time"][401])
    net_worth = [signal["net_worth_usd"] for signal in read_lines(tmp_path / "out" / "signals.jsonl")]
    assert net_worth[1:-1] == result.equity["net_worth_usd"][:-1].tolist()
    assert result.summary["exits"]["stops"] > 3


@pytest.mark.parametrize("form", ["two months", "two months of closes", "one month of closes"])
def test_a_feed_of_months_gives_the_carry_and_the_roll_of_their_file(paper, tmp_path, form):  # noqa: F811
    near = hours("ESH5", count=440)
    far = near.assign(contract="ESM5", volume=np.where(near.index >= 410, 2000, 100))
    near.loc[410:, "volume"] = 50
    far[PRICES] = far[PRICES].add(10 + np.rint(8 * np.sin(far.index / 3)) / 4, axis=0)
    table = pd.concat([near, far]).sort_index().rename(columns={"contract": "symbol"})
    if form.endswith("closes"):
        table = table.drop(columns=PRICES[:3])
    if form.startswith("one"):
        table = table[(table["symbol"] == "ESH5") == (table.index < 420)]
    table.to_csv(tmp_path / "all.csv", index=False)
    table.loc[:386].to_csv(tmp_path / "past.csv", index=False)
    view = "np.sign(bars.carry + 40)" if form.startswith("two") else "np.sign(bars.moves())"
    (file := tmp_path / "mine.py").write_text(OWN_RULE.partition("return")[0] + f"return {view}")
    flags = ["--rule", file, "--data", tmp_path / "past.csv", "--symbol", "ES", "--cache-dir", tmp_path]
    with_restarts(paper, flags, table.loc[387:].to_dict("records"))
    rule, source = rule_asked(str(file), Source(tmp_path / "all.csv", "ES", cache_dir=tmp_path))
    signals = assert_like_backtest(tmp_path / "out", backtest(rule, load_markets(source), near["time"][388]))
    assert (signals["contract"].nunique(), signals["position"].nunique() > 1) == (2, True)


def policy_of(universe, **env):
    shown = observed(universe, EnvSettings(**env))
    assert {"rule.carry_10", "rule.class_trend"} <= {*shown.feature_names}
    folds = [Fold(Window(130, 200), Window(200, 250))]
    return restless_policy(shown, folds, seed=1, env={"feature_set": 3} | env)


def test_a_policy_of_the_third_set_reads_the_same_features_on_paper(curves, paper, saved, tmp_path):  # noqa: F811
    policy = policy_of(curves.universe, target_volatility=0.2, initial_cash_usd=1e6)
    assert "rule.relative_carry" in policy.info.feature_names
    with_restarts(paper, [saved(policy), *curves.flags], curves.lines)
    assert_like_backtest(tmp_path / "out", replay(policy, curves.universe, curves.start))


def arguments_of(market):
    return [
        (line["date"], *[line["close"]] * 4, None, line["contract"], None, line["carry"], line["roll_move"])
        for line in (line_at(market, row) for row in range(len(market)))
    ]


@pytest.mark.filterwarnings("ignore:The policy's features look back")
@pytest.mark.parametrize("delay", [0, 2])
def test_a_live_policy_has_the_backtests_features_rates_and_delay(curves, saved, tmp_path, delay):
    bund = load_markets(Source(curves.folder / "all", "BUND", cache_dir=curves.folder / "cache"))
    policy = policy_of(bund, delay_bars=delay, max_position=2, initial_cash_usd=1e6)
    path, bars, wanted, net_worth = saved(policy), arguments_of(bund.markets[0]), [], []
    with pytest.raises(DataError, match=r"EURUSD\.csv"):
        LivePolicy(path, "BUND", "1d")
    live = LivePolicy(path, "BUND", "1d", fx=curves.folder / "all" / "fx_prices_csv")
    live.warm_up(bars[:FIRST])
    result = replay(policy, bund, curves.start)
    for row in range(FIRST, DATES - 1):
        if row == FIRST + 12:
            live.save_state(tmp_path / "state")
            live = LivePolicy(path, "BUND", "1d", fx=[curves.folder / "all" / "fx_prices_csv"])
            live.load_state(tmp_path / "state")
        wanted.append(live.on_bar(*bars[row]))
        net_worth.append(live.account.net_worth_usd)
        assert np.array_equal(
            live._trader.rules.market.features[-1], result.statement.rules.market.features[row]
        )
    assert wanted[: len(wanted) - delay] == result.statement.position[delay:].tolist()
    assert net_worth[1:] == result.equity["net_worth_usd"][:-1].tolist()
    assert len({*wanted}) > 1


@pytest.mark.filterwarnings("ignore:The policy's features look back")
@pytest.mark.parametrize("env", [{"max_position": 3}, {"target_volatility": 0.2}])
def test_a_live_policy_keeps_to_its_markets_own_limit(curves, saved, tmp_path, env):
    (tmp_path / "limits.csv").write_text("symbol,max_position\nCRUDE_W,2\n")
    source = Source(curves.folder / "all", "CRUDE_W", contracts=tmp_path / "limits.csv", cache_dir=tmp_path)
    crude = load_markets(source)
    policy, bars = policy_of(crude, initial_cash_usd=1e7, **env), arguments_of(crude.markets[0])
    live = LivePolicy(saved(policy), "CRUDE_W", "1d")
    live.warm_up(bars[:FIRST])
    wanted = [live.on_bar(*bar) for bar in bars[FIRST:-1]]
    assert max(map(abs, wanted)) == 2
    assert wanted == replay(policy, crude, curves.start).statement.position.tolist()


def test_a_backtest_says_when_the_policys_peers_or_its_carry_are_missing(curves):
    def lacks(markets):
        return [text for text in replay(policy, markets, curves.start).warnings if "policy reads" in text]

    policy = policy_of(curves.universe, initial_cash_usd=1e6)
    _, bund, crude = curves.universe.markets
    assert lacks(curves.universe) == lacks(bund) == []
    [peers, carry] = lacks(replace(crude, carry=None))
    assert "BRENT-LAST" in peers
    assert "carry" in carry


def test_a_live_policy_says_when_its_peers_or_its_carry_are_missing(curves, saved):
    path = saved(policy_of(curves.universe, target_volatility=0.2, initial_cash_usd=1e6))
    [crude] = (market for market in curves.universe.markets if market.symbol == "CRUDE_W")
    live, bars = LivePolicy(path, "CRUDE_W", "1d", share=0.3), arguments_of(crude)
    live.warm_up(bars[:FIRST])
    with pytest.warns(UserWarning) as said:
        for bar in bars[FIRST : FIRST + 6]:
            live.on_bar(*bar[:7])
    messages = [str(warning.message) for warning in said]
    assert [sum(word in text for text in messages) for word in ("BRENT-LAST", "no carry")] == [1, 1]


def test_a_feed_without_carry_a_roll_move_or_a_peer_raises_an_alarm_for_each(curves, paper, tmp_path):  # noqa: F811
    kept = [line for line in curves.lines[:45] if not line["contract"].startswith("BRENT")]
    paper(["--rule", "library", *curves.flags], [line | {"carry": None, "roll_move": None} for line in kept])
    alarms = {alarm["rule"]: alarm["message"] for alarm in read_lines(tmp_path / "out" / "alarms.jsonl")}
    assert alarms.keys() == {"carry", "silent_market", "roll_move"}
    assert all(symbol in alarms["silent_market"] for symbol in ("BRENT-LAST", "CRUDE_W"))


def test_an_account_goes_on_only_with_the_rule_and_the_settings_that_it_began_with(curves, paper, tmp_path):  # noqa: F811
    (file := tmp_path / "mine.py").write_text(OWN_RULE)
    flags = [*curves.flags[:3], "CRUDE_W", *curves.flags[4:]]
    lines = [line for line in curves.lines if line["contract"].startswith("CRUDE_W")]
    paper(["--rule", file, *flags], lines[:2])
    with pytest.raises(SystemExit, match="trades your own rule mine"):
        paper(["--rule", "trend_carry", *flags], lines[2:4])
    with pytest.raises(SystemExit, match=r"env\.sides \(both\)"):
        paper(["--rule", file, *flags, "--set", "env.sides=long"], lines[2:4])
    file.write_text(OWN_RULE.replace("30", "3"))
    with pytest.raises(SystemExit, match="has been edited"):
        paper(["--rule", file, *flags], lines[2:4])
    assert json.loads((tmp_path / "out" / "account.json").read_text())["bars"] == 2
