"""`frontmonth retrain`, on real runs of a few seconds and on those of release 0.1.0."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import torch

from algos.policy import FULL_SIZE, Policy
from benchmarks.correlated_markets import write_markets
from data.series.build import market_from_bars
from data.source import Source
from envs.pool import Pool
from evaluation.replay import replay
from evaluation.runs import Run
from evaluation.statistics.skill import size_after
from ops.errors import RunError
from ops.run_folder import RunFolder
from tests.evaluation.made import command
from tests.markets import staggered
from tests.tune_configs.runs import ROOT, contents, run_here, sets, tiny
from tests.tune_configs.test_manual import named_in_tables
from tune_configs.command import parser_for
from tune_configs.run.newer_bars import newer_markets, source_for
from tune_configs.run.ranking import validation_usd
from tune_configs.run.recipe import Recipe
from tune_configs.run.retrain_folder import RetrainFolder, checksum
from tune_configs.run.retraining import train
from tune_configs.run.same_market import require_same_market

RELEASED = Path(__file__).parents[1] / "released"
DAY_BARS = RELEASED / "0.1.0-day-bars"
NIGHTS = DAY_BARS / "nights"
SMALL = sets(train__epochs=2, train__fast=False, holdout__seeds=2, env__num_envs=8, learner__batch_size=256)
SIZED = sets(
    env__initial_cash_usd=5e7, env__target_volatility=0.1, learner__doubt=1e-6, learner__risk_price=0.01
)


def cut(source, target, start="1970", end="2100"):
    """The bars of a file, or of each in a folder, that open in [start, end)."""
    if source.is_dir():
        target.mkdir()
        for file in source.iterdir():
            cut(file, target / file.name, start, end)
        return target
    table = pd.read_csv(source)
    times = pd.to_datetime(table[next(n for n in table if n in ("time", "ts_event"))], utc=True)
    table[(times >= pd.to_datetime(start, utc=True)) & (times < pd.to_datetime(end, utc=True))].to_csv(
        target, index=False
    )
    return target


def retrain(run, data, out, *flags):
    command("tune_configs.retrain", run, "--data", data, "--out", out, *flags)
    return json.loads((out / "retrain.json").read_text())


def refused(run, data, out, *flags):
    before = contents(out) if out.exists() else None
    with pytest.raises(SystemExit, match=r"^error: [^\n]*$") as exit_:
        retrain(run, data, out, *flags)
    assert (contents(out) if out.exists() else None) == before
    return str(exit_.value)


def prepared(run, data):
    recipe = Recipe.of(RunFolder(run))
    flags = parser_for("train", None).parse_args([f"--data={data}"])
    market = newer_markets(recipe, source_for(recipe, flags), print)
    return market, recipe.job(market, print)


@pytest.fixture(scope="module")
def universe(embedded_ray, tmp_path_factory):
    """The forecast learner on three markets up to mid-2003, of which the bars are gone; and all the bars."""
    folder = tmp_path_factory.mktemp("universe")
    _, *flags = write_markets(staggered(), folder)
    for file in (folder / "bars").iterdir():  # a holiday in the holdout changes the sessions a year
        file.write_text(re.sub(r"2003-05-26.*\n", "", file.read_text()))
    old = cut(folder / "bars", folder / "old", end="2003-07-01")
    flags += ["--data", old, "--symbol", "SAA", "SAC", "SAD", "--out", folder / "run", *SMALL, *SIZED]
    run = Run(run_here("train", flags).succeeded().folder.path)
    shutil.rmtree(old)
    return run, folder / "bars"


@pytest.fixture(scope="module")
def rolling(embedded_ray, bars, tmp_path_factory):
    """The classic learner, which keeps its best epoch. Its fees are so high that it stays out."""
    flags = sets(folds__mode="rolling", train__keep="best", train__validate_every_epochs=1, env__fee_usd=500)
    flags += sets(learner__kind="classic", holdout__windows=1, env__episode_bars=20)
    out = tmp_path_factory.mktemp("rolling")
    return Run(run_here("train", tiny(bars, out, "--bar=15m", *SMALL, *flags)).succeeded().folder.path), bars


@pytest.fixture(params=["universe", "rolling"])
def made(request):
    return request.getfixturevalue(request.param)


def test_on_the_bars_before_a_holdout_of_one_window_it_gives_the_runs_own_policy(
    embedded_ray, made, tmp_path
):
    """Several windows train as one job, whose members share their random numbers."""
    run, data = made
    market, job = prepared(run.folder.path, cut(data, tmp_path / data.name, end=run.plan["holdout"]["start"]))
    ours = train(Pool(market, job.settings.env), job, "cpu", print)
    theirs = Policy.load(run.folder.policy_file).sized([FULL_SIZE]).expecting(None)
    assert ours.info == theirs.info
    torch.testing.assert_close(ours.weights, theirs.weights, rtol=0, atol=0)


def test_the_holdouts_evidence_comes_from_the_folder_alone(embedded_ray, made):
    run, recipe = made[0], Recipe.of(made[0].folder)
    exact = np.append(validation_usd(recipe.winner), run.holdout.without_staying_out.session_profit_usd())
    assert recipe.evidence_usd() == pytest.approx(exact, abs=0.01)
    assert run.holdout.without_staying_out.held.any()


def test_each_policy_is_tested_on_the_bars_after_it_and_kept(embedded_ray, universe, tmp_path, capsys):
    (run, data), out = universe, tmp_path / "paper"
    (out / "policies").mkdir(parents=True)
    for name in ("signals.jsonl", "report.html", "status.json", "policies/0.safetensors"):
        (out / name).write_text("the account's")
    theirs, early = contents(out), cut(data, tmp_path / "early", end="2004-01-01")
    retrain(run.folder.path, early, out)
    first = (out / "policy.safetensors").read_bytes()
    assert "nothing new" in refused(run.folder.path, early, out)
    record = retrain(run.folder.path, data, out, "--symbol=all")
    assert theirs.items() <= contents(out).items()
    assert Path(record["earlier"][1]["policy"]).read_bytes() == first

    market, since = prepared(run.folder.path, data)[0], run.plan["holdout"]["end"]
    for entry, end in zip(record["earlier"], ("2004-01-01", None), strict=True):
        free = replay(Policy.load(entry["policy"]).sized([FULL_SIZE]), market, since, end).portfolio
        assert [*entry["session_profit_usd"].values()] == free.session_profit_usd().tolist()
        since = entry["test"][1]
    printed = capsys.readouterr().out
    assert f"${abs(free.net_pnl_usd):,.2f}" in printed and "UNTESTED" in printed

    old, new = (Policy.load(path / "policy.safetensors").info for path in (run.folder.path, out))
    assert new.model_copy(update={"folds": old.folds}) == old
    later = [usd for entry in record["earlier"] for usd in entry["session_profit_usd"].values()]
    promised = Policy.load(out / "policy.safetensors").ensemble(0).promised_sharpe
    size = size_after([*Recipe.of(run.folder).evidence_usd(), *later], promised, market.sessions_a_year)
    assert new.folds[0].size == record["size"] == size.share
    assert new.folds[0].train == (old.folds[0].train[0], since)
    page = (ROOT / "docs" / "retraining.md").read_text().partition("## retrain.json")[2]
    assert named_in_tables(page) == {*record, *record["earlier"][0]}


def test_the_stay_out_rule_counts_the_newer_bars_too(embedded_ray, rolling, tmp_path, capsys):
    run, bars = rolling
    table = pd.read_csv(bars)
    in_chicago = pd.to_datetime(table["ts_event"]).dt.tz_convert("America/Chicago") + pd.DateOffset(weeks=4)
    later = in_chicago.dt.tz_convert("UTC").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    pd.concat([table, table.assign(ts_event=later, symbol="ESU4")]).to_csv(tmp_path / "a.csv", index=False)
    record = retrain(run.folder.path, tmp_path / "a.csv", tmp_path / "out")
    newer = [*record["earlier"][0]["session_profit_usd"].values()]
    shown = validation_usd(run.records[0]), run.holdout.without_staying_out.session_profit_usd(), newer
    reason = size_after(np.concatenate(shown), None, 252).reason
    assert any(newer) and reason in capsys.readouterr().out
    assert Policy.load(tmp_path / "out" / "policy.safetensors").info.folds[0].stays_out == reason

    def sessions(data):
        market, job = prepared(run.folder.path, data)
        return [len(np.unique(market.session[slice(*window)])) for window in job.folds[0]]

    late = cut(tmp_path / "a.csv", tmp_path / "late.csv", start=run.plan["holdout"]["start"])
    assert sessions(late) == sessions(tmp_path / "a.csv") == sessions(bars)
    short = cut(late, tmp_path / "short.csv", start=later.iloc[len(later) // 2])
    assert "rolling window needs" in refused(run.folder.path, short, tmp_path / "other")


@pytest.fixture
def nights(tmp_path):
    """A run of release 0.1.0 that trains without compiling."""
    run = RunFolder(shutil.copytree(NIGHTS, tmp_path / "nights"))
    policy = Policy.load(run.policy_file)
    plain = {"settings": policy.info.settings.updated("train", fast=False, epochs=1)}
    replace(policy, info=policy.info.model_copy(update=plain)).save(run.policy_file)
    return run.path


@pytest.mark.parametrize(
    ("run", "data", "held_back"),
    [("0.1.0/complete", "0.1.0/market", 2 + 1), (NIGHTS, DAY_BARS / "ES.csv", 12 + 1)],
)
def test_a_run_of_the_first_release_is_retrained_as_it_was_trained(run, data, held_back, tmp_path):
    """It holds back its validation and a gap, in the calendar's sessions. A weekend's bars make none."""
    record = retrain(RELEASED / run, RELEASED / data, tmp_path)
    old, new = (Policy.load(path / "policy.safetensors").info for path in (RELEASED / run, tmp_path))
    assert (new.settings, new.feature_names, new.contract) == (old.settings, old.feature_names, old.contract)
    assert record["train"][0] == old.folds[0].train[0]
    assert np.busday_count(record["train"][1][:10], record["validation"][1][:10]) == held_back
    assert old.folds[0].validation[1] < record["validation"][1]
    assert record["validation"][1] == RunFolder(RELEASED / run).read_plan()["holdout"]["end"]
    assert record["stays_out"] is None


def test_a_folder_that_0_2_0_retrained_into_is_still_known_for_its_runs(tmp_path):
    run = RunFolder(RELEASED / "0.2.0/complete")
    with safetensors.safe_open(run.policy_file, "numpy") as file:
        [header] = map(json.loads, file.metadata().values())
    entry = {"sha256": header["sha256"], "stays_out": "it lost"}
    (later := Policy.load(run.policy_file)).save(tmp_path / "policy.safetensors")
    record = {"format": 1, "sha256": checksum(later), "earlier": [entry]}
    (tmp_path / "retrain.json").write_text(json.dumps(record))
    [before] = RetrainFolder(tmp_path).earlier(run, later).before
    assert before == entry | {"size": 0, "size_reason": "it lost"}


def test_data_that_begins_later_is_warned_of_and_drops_the_rolls_before_it(nights, tmp_path, capsys):
    plan = json.loads((nights / "run.json").read_text())
    plan["source"]["rolls"] = ["2025-03-14", "2025-05-01"]
    (nights / "run.json").write_text(json.dumps(plan))
    market, _ = prepared(nights, cut(DAY_BARS / "ES.csv", tmp_path / "ES.csv", start="2025-03-20"))
    assert market.markets[0].rolled.sum() == 1
    assert "The run trained from 2025-03-28" in capsys.readouterr().out


def test_a_kill_before_the_policy_is_written_loses_nothing(nights, tmp_path):
    out, early = tmp_path / "out", cut(DAY_BARS / "ES.csv", tmp_path / "ES.csv", end="2025-05-26")
    retrain(nights, early, out)
    first = (out / "policy.safetensors").read_bytes()
    unbroken = retrain(nights, DAY_BARS / "ES.csv", out)
    (out / "policy.safetensors").write_bytes(first)
    assert retrain(nights, DAY_BARS / "ES.csv", out) | {"written": 0} == unbroken | {"written": 0}
    assert "another run" in refused(RELEASED / "0.1.0/complete", RELEASED / "0.1.0/market", out)


@pytest.mark.parametrize(
    ("run", "flags", "message"),
    [
        (DAY_BARS / "ppo", [], "PPO run"),
        (DAY_BARS / "stopped", [], "it is stopped.*--resume"),
        (DAY_BARS, [], "holds no run"),
        (RELEASED / "0.1.0/complete", [], "simulated ES, and the data is real"),
        (NIGHTS, ["--bar=2h"], "bars of 1h, and the data has bars of 2h"),
        (NIGHTS, ["--trade-as=MES"], "ES, and the data's MES"),
        (NIGHTS, ["--point-value=7"], "point_value_usd 50.0"),
        (NIGHTS, ["--cash-session=09:00-11:00 UTC"], "--cash-session"),
    ],
)
def test_what_cannot_be_retrained_is_refused_and_leaves_nothing(run, flags, message, tmp_path):
    assert re.search(message, refused(run, DAY_BARS / "ES.csv", tmp_path / "out", *flags))


def test_another_market_and_old_bars_are_refused(tmp_path):
    other = pd.read_csv(DAY_BARS / "ES.csv").assign(symbol="NQM5")
    other.to_csv(tmp_path / "NQ.csv", index=False)
    assert "lacks ES and has NQ" in refused(NIGHTS, tmp_path / "NQ.csv", tmp_path / "out")
    old = cut(DAY_BARS / "ES.csv", tmp_path / "ES.csv", end="2025-05-20")
    assert "nothing new" in refused(NIGHTS, old, tmp_path / "out")


@pytest.fixture
def kept(nights):
    """With its own copy of its bars, and those bars as a table that names no market."""
    [market] = Run(nights, Source(DAY_BARS / "ES.csv")).universe.markets
    prices = {name: getattr(market, name) / 1e9 for name in ("open", "high", "low", "close")}
    return nights, pd.DataFrame({"time": pd.to_datetime(market.time_ns, utc=True), **prices, "volume": 100})


@pytest.mark.parametrize("weeks_later", [0, 20])
def test_an_unnamed_file_of_another_market_is_refused(kept, tmp_path, weeks_later):
    run, table = kept
    table[["open", "high", "low", "close"]] *= 4
    table.assign(time=table["time"] + pd.Timedelta(weeks=weeks_later)).to_csv(tmp_path / "a.csv", index=False)
    assert "run's own bars" in refused(run, tmp_path / "a.csv", tmp_path / "out", "--symbol=ES")


def test_the_same_moves_at_another_level_are_the_same_market_and_other_moves_at_that_level_are_not():
    moves = np.random.default_rng(0).integers(-9, 10, (2, 300))
    ours, other = (market_from_bars(5000 + each.cumsum()) for each in moves)
    require_same_market(ours, market_from_bars(5200 + moves[0].cumsum() + 60 * (np.arange(300) > 150)))
    with pytest.raises(RunError, match="run's own bars"):
        require_same_market(ours, other)


def test_a_fee_in_the_contracts_file_is_the_new_policys(nights, tmp_path):
    (tmp_path / "terms.csv").write_text("symbol,tick_size,point_value,fee_usd\nES,0.25,50,9")
    retrain(nights, DAY_BARS / "ES.csv", tmp_path / "out", "--contracts", tmp_path / "terms.csv")
    info = Policy.load(tmp_path / "out" / "policy.safetensors").info
    assert (info.contract.fee_usd, info.settings.env.fee_usd) == (9, None)


@pytest.mark.parametrize("name", ["run.json", "policy.safetensors", "retrain.json"])
def test_what_retrain_did_not_write_is_never_written_over(name, tmp_path):
    shutil.copy(NIGHTS / ("run.json" if name == "retrain.json" else name), tmp_path / name)
    assert "another --out" in refused(NIGHTS, DAY_BARS / "ES.csv", tmp_path)


def test_two_retrainings_never_share_a_folder(tmp_path):
    with RetrainFolder(tmp_path).claimed():
        assert "Another retraining" in refused(NIGHTS, DAY_BARS / "ES.csv", tmp_path)
