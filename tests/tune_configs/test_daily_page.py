"""docs/daily.md, followed from its first command to its last on invented files."""

import json
import re
from pathlib import Path

import pandas as pd

from tests.data.system_folders import multiple_prices, write_folder, write_prices, write_rates
from tests.evaluation.made import command
from tests.tune_configs.runs import ROOT, run_here
from tests.tune_configs.test_manual import commands_on
from tune_configs import cli

PAGE = ROOT / "docs" / "daily.md"
START, DAYS = "2008-01-01", 900  # three years to explore, and half a year that is kept back


def write_files():
    terms = {"CORN": "Corn,50,USD,Ags,2.97,0,0,US", "BUND": "Bund,1000,EUR,Bond,2,0,0,EMEA"}
    folder = write_folder(Path("daily"), terms)
    for seed, name in enumerate(terms):
        write_prices(folder, name, multiple_prices(DAYS, seed, START))
    write_rates(folder, start=START, count=DAYS)
    [rule] = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    Path("mine.py").write_text(rule)
    Path("positions.csv").write_text("symbol,contract,position\n")


def read(path):
    return json.loads(Path(path).read_text())


def test_each_command_works_on_what_the_earlier_ones_left(tmp_path, monkeypatch, capsys, embedded_ray):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    write_files()
    for name, *flags in commands_on(PAGE):
        if name == "train":
            run_here(name, flags).succeeded()
        else:
            command(cli.COMMANDS[name][0], *flags)
    printed = capsys.readouterr().out

    published, mine, small, final = (
        read(f"{name}/backtest.json") for name in ("ideas/published", "ideas/mine", "small", "final")
    )
    assert (mine["rule"]["name"], "mine against published" in printed) == ("crossover", True)
    assert max(published["daily_pnl_usd"]) < "2011" < min(final["daily_pnl_usd"])
    assert 0 < small["max_drawdown_usd"] < published["max_drawdown_usd"]

    holdout = read("runs/agent/summary.json")["holdout"]
    assert holdout["baselines"]["trend_carry"]["net_pnl_usd"] == final["net_pnl_usd"]
    assert "A new policy" in printed and read("accounts/agent/orders.json")["retrain_on"] > final["end"]

    orders = pd.read_csv("accounts/trend/orders.csv")
    assert orders["wanted"].any() and orders["trade"].equals(orders["wanted"])
