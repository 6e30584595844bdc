"""A policy that learns from ES's bars and trades MES."""

import json
import re

import pytest

from algos.job import Fold
from data.load import load_market
from data.source import Source
from envs.rules import Window
from evaluation.live import LivePolicy
from evaluation.replay import replay
from ops.errors import RunError
from tests.evaluation.made import command, restless_policy
from tests.evaluation.test_live import feed
from tests.evaluation.test_paper import lines_of, paper, read_lines  # noqa: F401
from tests.tune_configs.runs import write_bars

FOLDS = [Fold(Window(300, 2000), Window(2000, 3000))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sizes")
    full = write_bars(folder / "full.csv")
    full.write_text("".join(full.read_text().splitlines(keepends=True)[:4000]))
    (folder / "micro.csv").write_text(full.read_text().replace("ESM4", "MESM4"))
    return folder


def load(folder, name, **flags):
    return load_market(Source(folder / f"{name}.csv", cache_dir=folder / "cache", **flags), feature_set=1)


@pytest.mark.parametrize(("flags", "traded"), [({"trade_as": "MES"}, "MES"), ({"point_value": 5}, "ES")])
def test_it_takes_the_bars_of_either_size(folder, tmp_path, capsys, flags, traded):
    learned = load(folder, "full", **flags)
    policy, path = restless_policy(learned, FOLDS), tmp_path / "policy.safetensors"
    policy.save(path)
    expected = replay(policy, learned)
    for name in ("micro", "full")[: 2 if traded == "MES" else 1]:
        command(
            "evaluation.backtest", path, f"--data={folder}/{name}.csv", f"--cache-dir={tmp_path}", "--json"
        )
        printed = json.loads(capsys.readouterr().out)
        assert (printed["traded"], printed["unseen_markets"]) == ([traded], [])
        assert printed["net_pnl_usd"] == expected.summary["net_pnl_usd"] != 0
    for name, symbol in (("full", "ES"), ("micro", "MES")):
        live = LivePolicy(path, symbol, "1m")
        wanted = [live.on_bar(*bar) for bar in feed(load(folder, name))[:289]]
        assert wanted[239:] == expected.statement.position[:50].tolist()


def test_a_policy_of_the_micro_alone_is_not_fed_as_if_it_traded_the_full_size(folder, tmp_path):
    restless_policy(load(folder, "micro"), FOLDS).save(path := tmp_path / "policy.safetensors")
    with pytest.raises(RunError, match="contract is MES, not ES"):
        LivePolicy(path, "ES", "1m")


@pytest.mark.parametrize(
    ("fed", "named"), [("ESM4", "MESM4"), ("/ESM24:XCME", "MESM4"), ("MES JUN24", "MES JUN24"), (5602, "MES")]
)
def test_paper_names_the_contract_to_be_traded(folder, tmp_path, paper, fed, named):  # noqa: F811
    learned = load(folder, "full", trade_as="MES")
    restless_policy(learned, FOLDS).save(path := tmp_path / "policy.safetensors")
    lines = [line | {"contract": fed} for line in lines_of(learned, len(learned) - 30)]
    printed = paper([path, "--data", folder / "full.csv", "--cache-dir", folder / "cache"], lines).out
    signals = read_lines(tmp_path / "out/signals.jsonl")
    assert {(each["symbol"], each["contract"], each["market"]) for each in signals} == {("MES", named, "ES")}
    for name in ("account.json", "paper.json"):
        [(symbol, held)] = json.loads((tmp_path / "out" / name).read_text())["markets"].items()
        assert (symbol, held["market"], held["position"]) == ("MES", "ES", signals[-1]["position"])
    assert re.search(r" MES [+-]1", printed) and not re.search(r" ES [+-]1", printed)


def test_fills_and_trades_name_the_contract_that_was_traded(folder):
    learned = load(folder, "full", trade_as="MES")
    result = replay(restless_policy(learned, FOLDS), learned)
    assert {*result.fills["symbol"]} == {*result.trades["symbol"]} == {"MES"}
