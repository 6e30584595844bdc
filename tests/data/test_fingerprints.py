"""Stored runs and policies know their data by its fingerprint, so the same inputs must always keep it."""

import json
import shutil

import pytest

from data.load import load_markets
from data.source import Source
from ops.policy_file import read_policy_info
from tests.data.samples import ROOT
from tests.data.tables import daily_file

PORTFOLIO = ROOT / "tests" / "released" / "0.2.0-portfolio"


@pytest.mark.parametrize(
    ("seeds", "symbol", "fingerprint"),
    [
        ({"NG.csv": 1, "ES.csv": 0}, "ES", "f5229f090477cf23377460ac8d38910e"),
        ({"PA_bars.csv": 0}, "NQ", "2060252ea560badaf025e89339d17767"),
    ],
)
def test_bars_and_terms_keep_their_fingerprint(load, tmp_path, seeds, symbol, fingerprint):
    for name, seed in seeds.items():
        daily_file(tmp_path / name, seed=seed)
    assert load(tmp_path, symbol=symbol).description["fingerprint"] == fingerprint


def test_a_context_and_a_features_file_with_a_module_beside_it_keep_theirs(tmp_path, cache_dir):
    for name in ("mine.py", "shapes.py", "vix.csv"):
        shutil.copy(PORTFOLIO / name, tmp_path)
    inputs = {"context": f"vix={tmp_path / 'vix.csv'}", "features": tmp_path / "mine.py"}
    universe = load_markets(
        Source(PORTFOLIO / "bars", "ES,NQ", trade_as="MNQ", cache_dir=cache_dir, **inputs)
    )
    plan = json.loads((PORTFOLIO / "complete" / "run.json").read_text())
    policy = read_policy_info(PORTFOLIO / "complete" / "policy.safetensors")
    assert universe.description["fingerprint"] == plan["fingerprint"]
    for market in universe.markets:
        assert market.description["feature_files"] == policy["inputs"]["feature_files"]
