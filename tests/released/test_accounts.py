"""The folders of `make_accounts` give what they gave then. test_released opens and resumes their runs."""

import json
from pathlib import Path

import pandas as pd
import pytest

from evaluation.runs import Backtest, Run
from tests.evaluation.made import command
from tests.released import make_accounts
from tests.released.test_released import DATA, assert_same_trades, delete


@pytest.fixture(params=["0.3.0"])
def folder(request, stored):
    return stored(request.param)


def then(name):
    return json.loads(Path("then.json").read_text())[name]


def as_far_as_stored(now, then):
    """`now` without the fields that a later release has added."""
    if isinstance(then, dict):
        return {name: as_far_as_stored(now[name], then[name]) for name in then}
    if isinstance(then, list):
        return [as_far_as_stored(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_a_sized_policy_trades_its_runs_own_bars_as_it_did(folder):
    delete(*DATA)
    result = Run(folder / "complete").replay("policy.safetensors")
    assert_same_trades(result.trades, folder / "backtest")
    assert result.summary["net_pnl_usd"] == Backtest(folder / "backtest").summary["net_pnl_usd"]


def test_a_holdout_is_read_with_every_baseline_that_it_reported(folder):
    holdout = Run(folder / "complete").holdout
    reported = {name: metrics["net_pnl_usd"] for name, metrics in holdout.summary["baselines"].items()}
    assert {name: traded.net_pnl_usd for name, traded in holdout.baselines.items()} == reported
    assert {"library", "trend_carry"} <= reported.keys()


def test_a_rules_backtest_is_traded_again_to_the_same_fills(folder):
    stored = Backtest(folder / "rule", rule="rules.py")
    assert_same_trades(stored.result.trades, folder / "rule")
    pd.testing.assert_frame_equal(stored.result.fills[stored.fills.columns], stored.fills, check_dtype=False)


def test_a_rules_backtest_is_compared_with_a_new_one_on_its_stored_profits(folder, capsys):
    flags = "--data", "daily", "--symbol", "all", "--cache-dir", "cache", *make_accounts.ACCOUNT
    command("evaluation.backtest", "--rule", "trend_8", *flags, "--out", "new")
    capsys.readouterr()
    command("evaluation.compare", "rule", "new", "--json")
    ours = json.loads(capsys.readouterr().out)["runs"][0]
    assert ours["net_pnl_usd"] == pytest.approx(Backtest("rule").summary["net_pnl_usd"])
    assert ours["trials"] == 2


def test_a_paper_account_goes_on_to_the_signals_that_it_gave(folder):
    earlier = Path("paper/signals.jsonl").read_text().splitlines()
    signals, expected = make_accounts.later_signals(folder, folder / "paper"), then("paper")
    assert as_far_as_stored(signals, expected) == [pytest.approx(line, abs=1e-3) for line in expected]
    assert len(signals) == 2 * len(earlier) and any(line["position"] for line in signals[len(earlier) :])


def test_an_orders_account_goes_on_over_a_roll_with_its_deposit_and_its_fills(folder):
    evenings, expected = make_accounts.later_orders(folder, folder / "orders"), then("orders")
    for evening in expected:
        for alarm in evening["alarms"]:
            del alarm["message"]  # text for people may change
    assert as_far_as_stored(evenings, expected) == expected
    assert "roll" in {order["reason"] for evening in evenings for order in evening["orders"]}
    assert evenings[-1]["deposits_usd"] == 200_000 and evenings[-1]["slippage"]["contracts"] > 0
