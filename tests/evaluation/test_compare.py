import json
import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

from evaluation.comparison import comparison, paired_test
from evaluation.comparison.backtested import Backtested
from evaluation.comparison.text import lines
from evaluation.runs import Run
from evaluation.statistics.lead import Lead
from ops.run_folder import RunFolder
from tests.evaluation.made import command

DAYS = np.random.default_rng(0).normal(0, 1000, 120)  # what the market did to every run
DATES = np.busday_offset("2024-02-05", np.arange(120)).astype(str).tolist()
RULES = """
import numpy as np
import pandas as pd
from data.own_features import rule

def side(bars):
    return np.sign(pd.Series(bars.moves()).rolling(30).sum())

@rule
def follow(bars):
    return side(bars)

@rule
def fade(bars):
    return -side(bars)
"""


@pytest.fixture
def made(finished_run, tmp_path):
    """A copy of a real run, whose winner made this much more on each of 120 days, with this much noise."""

    def make(name, gain=0.0, noise=100.0, days=slice(None), size=1, **settings):
        folder = RunFolder(shutil.copytree(finished_run.path, tmp_path / name))
        plan, summary = folder.read_plan(), folder.read_summary()
        settings = {name.replace("__", "."): value for name, value in settings.items()}
        folds = [{"train": plan["folds"][0]["train"], "validation": [DATES[days][0], DATES[days][-1]]}]
        folder.write_plan(plan | {"settings": plan["settings"] | settings, "folds": folds})
        folder.write_summary(summary | {"validation_dates": DATES[days]})
        own = np.random.default_rng(list(name.encode())).normal(0, 1, 120)
        winner = Run(folder.path).winner
        winner.best["session_profit_usd"] = [
            (size * (DAYS + gain + noise * (own - own.mean())))[days].tolist()
        ]
        winner.save()
        (winner.folder / "dqn_best.safetensors").unlink()
        return Run(folder.path)

    return make


def daily(run):
    return run.winner.best["session_profit_usd"][0]


def test_the_test_is_students_on_pairs():
    difference = np.random.default_rng(1).normal(0.2, 1, 50)
    expected = stats.ttest_rel(difference, np.zeros(50))
    error, p_value = paired_test(difference)
    assert p_value == pytest.approx(expected.pvalue)
    assert difference.sum() + error == pytest.approx(50 * expected.confidence_interval().high)
    assert paired_test(np.zeros(5)) == (0, 1)


@pytest.mark.parametrize(("gain", "verdict"), [(60, "better"), (5, "no difference shown"), (-60, "worse")])
def test_pairs_show_a_gain_that_the_markets_noise_would_hide(made, gain, verdict):
    base, idea = made("base"), made("idea", gain, learner__gamma=0.5)
    found = comparison([base, idea])
    (pair,) = found["pairs"]
    assert stats.ttest_ind(daily(idea), daily(base)).pvalue > 0.5
    assert (pair["verdict"], pair["difference_usd"]) == (verdict, 120 * gain)
    assert pair["p_value"] == pytest.approx(stats.ttest_rel(daily(idea), daily(base)).pvalue)
    assert found["differences"] == {"learner.gamma": {"base": 0.9, "idea": 0.5}}


def test_the_chance_is_students_with_the_error_of_the_slowest_cosines():
    wave = np.cos(np.pi * np.outer((1, 17), np.arange(64) + 0.5) / 64)  # 16 of them count, so the first alone
    lead = Lead.of(0.25 + wave.sum(0))
    error = (32 / 16 / 64) ** 0.5
    assert lead.chance() == pytest.approx(stats.t.cdf(0.25 / error, 16))
    assert Lead.of(-0.25 + wave[0], seeds_error=error).chance() == pytest.approx(stats.t.cdf(-1, 16))
    assert lead.days_to_settle(1) == np.ceil(64 * (1.96 * error / 0.25) ** 2) - 64
    assert (Lead.of(np.zeros(64)).chance(), lead._replace(seeds_error=0.2).days_to_settle(1)) == (0.5, None)


@pytest.mark.parametrize("autocorrelation", [0, 0.3])
def test_of_the_runs_that_are_given_some_chance_that_share_is_better(autocorrelation):
    draw = np.random.default_rng(0)
    noise = signal.lfilter([1], [1, -autocorrelation], draw.standard_t(4, (4000, 250)))
    true = draw.uniform(-1, 1, 4000)  # wide against the error, as a flat prior is
    chance = np.array([Lead.of(days).chance() for days in noise + true[:, None]])
    for low, high in ((0.02, 0.2), (0.2, 0.8), (0.8, 0.98)):
        given = (low < chance) & (chance < high)
        assert (true[given] > 0).mean() == pytest.approx(chance[given].mean(), abs=0.05)
    by_luck = np.array([Lead.of(days).chance() for days in noise])
    assert [(by_luck >= 0.8).mean(), (by_luck >= 0.95).mean()] == pytest.approx([0.2, 0.05], abs=0.015)


def with_sharpe(run, ratio, seed):
    own = stats.zscore(np.random.default_rng(seed).normal(size=120) + DAYS / 1000, ddof=1)
    run.winner.best["session_profit_usd"] = [(1000 * (own + ratio / 252**0.5)).tolist()]
    run.summary["data"]["sessions_a_year"] = 252
    return run


def test_a_lead_that_the_test_cannot_show_is_kept_with_the_sessions_that_would_settle_it(made):
    base, idea = with_sharpe(made("base"), -0.33, 1), with_sharpe(made("idea", learner__gamma=0.5), 1.49, 2)
    found = comparison([base, idea])
    (pair,), (reverse,) = found["pairs"], comparison([idea, base])["pairs"]
    assert (pair["verdict"], pair["finding"]) == ("no difference shown", "likely better")
    assert pair["chance_better"] == pytest.approx(
        stats.norm.cdf(1.82 * 1.96 / pair["sharpe_error"]), abs=0.05
    )
    assert "Keep idea" in pair["advice"] and f"{pair['sessions_to_settle']:,} more" in pair["advice"]
    assert f"{pair['chance_better']:.0%}" in (text := " ".join(lines(found))) and pair["advice"] in text
    assert reverse["chance_better"] == pytest.approx(1 - pair["chance_better"])
    assert reverse["finding"] == "likely worse" and "Keep idea" in reverse["advice"]


def test_a_run_that_never_traded_lends_its_seeds_spread_at_the_others_risk(made):
    runs = [made("base", size=0), made("idea", 300, learner__gamma=0.5)]
    made("base-1", size=0.1, seed=1)
    profits = np.array(daily(runs[1]))
    chance = comparison(runs)["pairs"][0]["chance_better"]
    assert chance == pytest.approx(1 - stats.ttest_1samp(profits, 0).pvalue / 2, abs=0.02) and chance > 0.99


def test_a_gain_within_the_spread_between_seeds_is_not_shown(made):
    runs = [made("base"), made("idea", 60, learner__gamma=0.5)]
    assert comparison(runs)["runs"][0]["seed_deviation_usd"] is None
    seeds = [made("base-1", 80, seed=1), made("base-2", -80, seed=2)]
    beside, named = comparison(runs), comparison([*runs, *seeds])
    for found in (beside, named):
        assert found["runs"][0]["seed_deviation_usd"] == pytest.approx(120 * 80)
        assert found["pairs"][0]["p_value"] < 0.001
        assert [pair["verdict"] for pair in found["pairs"]] == ["no difference shown"]
        assert found["pairs"][0]["chance_better"] < 0.9 and "more seeds" in found["pairs"][0]["advice"]
        assert (found["runs_tried"], found["ideas_tried"]) == (4, 1)
    assert named["runs"][0]["names"] == ["base", "base-1", "base-2"]


def test_a_run_that_never_traded_lends_no_spread_between_seeds(made):
    made("base-1", size=0, seed=1)
    found = comparison([made("base", size=0), made("idea", 500, learner__gamma=0.5)])
    assert (found["runs"][0]["seed_deviation_usd"], found["pairs"][0]["seed_error_usd"]) == (0, None)
    assert "The seeds' luck is not allowed for" in " ".join(lines(found))


def test_a_larger_contract_is_not_a_better_idea(made):
    found = comparison([made("micro", 500, 300), made("full", 510, 100, size=10, learner__gamma=0.5)])
    (pair,) = found["pairs"]
    assert pair["difference_usd"] > 0 and pair["p_value"] < 0.001
    assert (pair["verdict"], pair["size_ratio"]) == ("no difference shown", pytest.approx(10, rel=0.1))
    assert 0 < pair["sharpe_difference"] < pair["sharpe_error"]
    assert "times as much, so the Sharpe ratio must show it too" in " ".join(lines(found))


def test_a_run_that_may_leak_or_did_not_finish_is_marked(made):
    base, idea = made("base"), made("idea", 900, learner__gamma=0.5)
    idea.summary["data"] |= {"simulated": False, "other_data": ["es.csv"]}
    idea.summary["status"] = "stopped"
    other, too_good, stopped = (
        line for line in lines(comparison([base, idea])) if line.startswith("warning")
    )
    assert "idea: " in other and "es.csv" in other and "too good" in too_good and "did not finish" in stopped
    assert "Keep" not in comparison([base, idea])["pairs"][0]["advice"]


def test_every_idea_tried_beside_them_counts(made):
    runs = [made("base"), made("idea", 30, learner__gamma=0.5)]
    alone = comparison(runs)["pairs"][0]
    for number in range(5):
        made(f"other-{number}", learner__gamma=number / 20)
    found = comparison(runs)
    assert (found["runs_tried"], found["trials_tried"], found["ideas_tried"]) == (7, 28, 6)
    assert found["pairs"][0]["adjusted_p_value"] == pytest.approx(6 * alone["p_value"])
    assert (alone["verdict"], found["pairs"][0]["verdict"]) == ("better", "no difference shown")


def test_the_winner_of_a_larger_search_must_lead_by_more(made):
    fixed, search = made("base"), made("idea", 30, learner__gamma=0.5)
    (even,) = comparison([fixed, search])["pairs"]
    fixed.records = [fixed.winner]
    (pair,) = comparison([fixed, search])["pairs"]
    assert pair["chance_better"] == pytest.approx(even["chance_better"] ** 4)
    assert pair["adjusted_p_value"] == pytest.approx(4 * pair["p_value"])  # four trials against one
    assert (pair["p_value"] < 0.05, pair["verdict"]) == (True, "no difference shown")


def test_runs_on_other_folds_are_paired_on_the_dates_that_they_share(made):
    found = comparison([made("base", noise=0, days=slice(0, 80)), made("late", 10, 0, days=slice(50, 120))])
    assert (found["sessions"], found["start"], found["pairs"][0]["difference_usd"]) == (30, DATES[50], 300)


def test_the_command_shows_no_holdout_unless_told(made, capsys):
    base, idea = made("base"), made("idea", 60, learner__gamma=0.5)
    holdout = base.summary["holdout"]
    command("evaluation.compare", base.folder.path, idea.folder.path)
    text = capsys.readouterr().out
    assert (
        "idea against base: better" in text
        and "It made $7,200 more" in text
        and "2 runs, with 8 trials" in text
    )
    assert "holdout" not in text and f"{holdout['net_pnl_usd']:,.0f}" not in text
    command("evaluation.compare", base.folder.path, idea.folder.path, "--holdout", "--json")
    found = json.loads(capsys.readouterr().out)
    assert (found["on"], found["sessions"], found["pairs"][0]["difference_usd"]) == ("holdout", 20, 0)
    assert found["runs"][0]["net_pnl_usd"] == pytest.approx(holdout["net_pnl_usd"])
    spread = np.std([seed["net_pnl_usd"] for seed in holdout["seeds"]], ddof=1)
    assert found["runs"][0]["seed_deviation_usd"] == pytest.approx(spread)


@pytest.mark.parametrize("holdout", [False, True])
def test_runs_that_stored_no_dates_get_them_from_their_data(finished_run, run_copy, holdout):
    summary = run_copy.read_summary()
    del summary["validation_dates"]
    summary["holdout"]["daily_pnl_usd"] = None  # as a run of 0.1.0 is opened
    run_copy.write_summary(summary)
    twin = shutil.copytree(run_copy.path, run_copy.path.with_name("twin"))
    found, expected = (
        comparison([Run(run_copy.path), Run(other)], holdout) for other in (twin, finished_run.path)
    )
    assert (found["start"], found["end"], found["differences"]) == (expected["start"], expected["end"], {})
    assert found["sessions"] == (20 if holdout else 4)
    assert found["runs"][0]["seeds"] == 2  # its ensemble's members


@pytest.fixture(scope="module")
def backtests(source, tmp_path_factory):
    """Of a rule that follows the planted trend, the same two bars late, and its opposite."""
    folder = tmp_path_factory.mktemp("backtests")
    (folder / "mine.py").write_text(RULES)
    data = "--data", *source.paths, "--cache-dir", source.cache_dir
    with mock.patch("evaluation.report.page.write_backtest_report"):
        for name, rule, *more in (
            ("follow", "follow"),
            ("late", "follow", "--set", "env.delay_bars=2"),
            ("fade", "fade", "--tries", 3),
        ):
            command(
                "evaluation.backtest",
                "--rule",
                f"{folder}/mine.py:{rule}",
                *data,
                *more,
                "--out",
                folder / name,
            )
    return folder


def session_profits(folder):
    return pd.Series(json.loads((folder / "backtest.json").read_text())["daily_pnl_usd"])


def test_backtests_of_rules_are_compared_and_those_beside_them_count_as_tries(backtests, capsys):
    follow, late, fade = (backtests / name for name in ("follow", "late", "fade"))
    capsys.readouterr()
    command("evaluation.compare", follow, late, "--json")
    found = json.loads(capsys.readouterr().out)
    (pair,), expected = found["pairs"], stats.ttest_rel(session_profits(late), session_profits(follow))
    assert found["differences"] == {"env.delay_bars": {"follow": 0, "late": 2}}
    assert (found["on"], found["ideas_tried"], found["trials_tried"]) == ("backtest", 2, 5)
    assert (pair["p_value"], pair["seed_error_usd"]) == (pytest.approx(expected.pvalue), 0)
    assert pair["adjusted_p_value"] == pytest.approx(min(2 * expected.pvalue, 1))
    command("evaluation.compare", follow, fade)
    text = capsys.readouterr().out
    assert "fade against follow: worse" in text and "drop fade" in text and "seed=1" not in text
    with pytest.raises(SystemExit, match="Leave out --holdout"):
        command("evaluation.compare", follow, fade, "--holdout")


def test_a_run_is_set_against_a_backtest_on_its_own_sessions(backtests, finished_run):
    run, rule = Run(finished_run.path), session_profits(backtests / "follow")
    own = pd.Series(run.summary["holdout"]["daily_pnl_usd"])
    found = comparison([Backtested(backtests / "follow"), run], holdout=True)
    assert found["pairs"][0]["difference_usd"] == pytest.approx((own - rule[own.index]).sum())
    assert found["differences"]["strategy"] == {"follow": "follow", "first": "agent"}
    assert not any(name.startswith("learner.") for name in found["differences"])
    assert comparison([Backtested(backtests / "follow"), run])["end"] < own.index[0]


def test_a_backtest_that_is_no_test_is_marked_and_one_that_lacks_its_days_is_refused(backtests, tmp_path):
    metrics = json.loads((backtests / "follow" / "backtest.json").read_text())
    (tmp_path / "backtest.json").write_text(json.dumps(metrics | {"verdict": None, "reason": "Fitted."}))
    found = comparison([Backtested(backtests / "fade"), Backtested(tmp_path)])
    assert found["runs"][1]["doubts"] == ["Fitted."] and "warnings" in found["pairs"][0]["advice"]
    (tmp_path / "backtest.json").write_text(json.dumps(metrics | {"account_ended": {"date": "2023-05-02"}}))
    assert "ended on 2023-05-02" in next(Backtested(tmp_path).doubts(0))
    del metrics["daily_pnl_usd"]
    (tmp_path / "backtest.json").write_text(json.dumps(metrics))
    with pytest.raises(SystemExit, match="lacks 'daily_pnl_usd'"):
        command("evaluation.compare", backtests / "fade", tmp_path)


def test_what_cannot_be_compared_is_refused(made, tmp_path):
    early, late, bare = made("early", days=slice(0, 40)), made("late", days=slice(60, 120)), made("bare")
    bare.folder.write_summary(bare.summary | {"holdout": None})
    for arguments, said in (
        ([early.folder.path], "two different runs"),
        ([early.folder.path, early.folder.path], "two different runs"),
        ([early.folder.path, tmp_path], "holds no run"),
        ([early.folder.path, late.folder.path], "share 0 sessions"),
        ([early.folder.path, bare.folder.path, "--holdout"], "has no holdout that was judged"),
    ):
        with pytest.raises(SystemExit, match=f"error: .*{said}"):
            command("evaluation.compare", *arguments)
