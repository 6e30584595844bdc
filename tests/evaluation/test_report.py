import html
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from algos.network import ActorNetwork
from algos.policy import Policy, snapshot
from evaluation import plots
from evaluation.holdout import judge_holdout
from evaluation.plots.style import MOST_POINTS, thinned
from evaluation.report.page import write_report
from evaluation.runs import Run
from evaluation.wording import dollars
from ops.run_folder import RunFolder
from tests.browser import browser, needs_chromium
from tests.evaluation.conftest import WINDOWS
from tests.evaluation.made import command, result_of

MARKUP = "</script><img src=x onerror=console.error(1)><b>{{ 7 * 7 }}"


def visible(page):
    return " ".join(html.unescape(re.sub(r"(?s)<(script|style).*?</\1>|<.*?>", " ", page)).split())


def figures_in(page):
    return json.loads(re.search(r"\nconst figures = (.*);\n", page)[1])


def opened(report, scratch):
    """The page once a browser with no network has drawn it."""
    with browser(scratch) as tab:
        tab.open(report.as_uri())
        tab.until('document.getElementById("in-view").textContent')
        return re.sub(r"(?s)<script.*?</script>", "", tab.value("document.documentElement.outerHTML"))


def drawn_in(page):
    plot = r'(?s)<div class="plot js-plotly-plot" id="(\w+)">(.*?)class="modebar-container'
    return dict(re.findall(plot, page))


def change_summary(folder, **changes):
    folder.write_summary(folder.read_summary() | changes)


@needs_chromium
def test_a_browser_with_no_network_draws_every_plot_and_shows_users_text_as_text(run_copy, tmp_path):
    folder = RunFolder(run_copy.path.rename(tmp_path / "<i>run & more"))
    alarm = {"trial": "001", "rule": "one-sided", "level": "warn", "epoch": 2, "message": MARKUP}
    change_summary(folder, alarms=[alarm], cost={"usd_per_hour": 2, "max_usd": 10, "spent_usd": 1.5})
    for trial in folder.trials():
        trial.params["network.hidden"], trial.stop_reason = MARKUP, MARKUP
        trial.save()
    change_summary(folder, data=folder.read_summary()["data"] | {"warnings": [MARKUP]})
    report = write_report(Run(folder.path))

    page, holdout = opened(report, tmp_path), folder.read_summary()["holdout"]
    drawn = drawn_in(page)
    assert drawn.keys() == {*plots.__all__} - {"markets", "correlation"}
    assert "<image" in drawn.pop("importance_by_window")
    assert all(
        re.search(r'class="(js-line|point|box)"[^>]* d="M|<g class="point"><path d="M', each)
        for each in drawn.values()
    )
    text = visible(page.partition("<body")[2].partition(">")[2])
    assert text.startswith(f"Verdict: edge {holdout['reason']} SIMULATED")
    for expected in ("Run <i>run & more", dollars(holdout["max_drawdown_usd"]), f"one-sided (warn) {MARKUP}"):
        assert expected in text
    assert "$1.50 at $2.00 an hour, of a budget of $10.00" in text
    assert "<img" not in re.sub(r'="[^"]*"', "", page)
    assert report.stat().st_size < 6e6


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ({"status": "stopped", "stop_reason": "cost.max_usd"}, "No verdict The run stopped: cost.max_usd"),
        (None, "No verdict The run is unfinished"),
    ],
)
def test_a_run_that_did_not_finish_shows_its_trials_and_none_of_the_holdout(run_copy, ending, said):
    change_summary(run_copy, holdout=None, **ending) if ending else run_copy.summary_file.unlink()
    page = write_report(Run(run_copy.path)).read_text()
    assert said in visible(page)
    assert sorted(figures_in(page)) == ["learning", "settings", "time_line", "validation_equity"]


def test_a_run_that_failed_before_any_validation_says_why(run_copy):
    change_summary(run_copy, status="failed", stop_reason="out of memory", holdout=None, best_trial=None)
    for trial in run_copy.trials():
        replace(trial, best=None, epoch=0, status="failed").save()
    text = visible(write_report(Run(run_copy.path)).read_text())
    assert "The run failed: out of memory" in text
    assert "No trial reached a validation." in text


def test_it_says_when_no_trial_beat_staying_out(run_copy):
    said = "No trial beat staying out of the market on validation"
    assert said not in visible(write_report(Run(run_copy.path)).read_text())
    for trial in run_copy.trials():
        trial.best["session_profit_usd"] = [[-100.0, -300.0], [-100.0, -300.0]]
        trial.save()
    # -200 / 115.47 * sqrt(260.9)
    assert f"{said}: the best scored -27.98." in visible(write_report(Run(run_copy.path)).read_text())


def test_an_actor_that_never_trades_is_explained(run_copy, run_market):
    path = run_copy.path / "holdout" / "dqn_best.safetensors"
    policy = Policy.load(path)
    actor = ActorNetwork(len(policy.members), 46, [4], 3).requires_grad_(False)
    actor.action_logits.bias[..., 1] = 1
    policy = Policy(
        snapshot(actor), policy.info.model_copy(update={"kind": actor.kind, "network": actor.shape})
    )
    policy.save(path)
    change_summary(run_copy, holdout=judge_holdout(run_copy, result_of(run_market, policy, WINDOWS)))
    text = visible(write_report(Run(run_copy.path)).read_text())
    assert "Verdict: no edge The agent never traded" in text
    assert "and a round trip costs $29.30" in text
    assert "PPO predicts no distribution" in text


def test_the_command_rebuilds_the_same_report_without_the_data_or_from_where_it_has_moved(
    run_copy, source, tmp_path
):
    plan, moved = run_copy.read_plan(), shutil.copy(source.paths[0], tmp_path)
    gone = {"paths": [str(tmp_path / "gone.dbn.zst")], "cache_dir": str(tmp_path / "cache")}
    run_copy.write_plan(plan | {"source": plan["source"] | gone})
    before = write_report(Run(run_copy.path)).read_bytes()
    run_copy.report_file.unlink()
    command("evaluation.report", run_copy.path)
    assert run_copy.report_file.read_bytes() == before

    shutil.rmtree(run_copy.market_folder)
    for flags, cause in (((), "gone.dbn.zst"), (("--data", moved, "--bar", "5m"), "now give other bars")):
        run_copy.report_file.unlink()
        command("evaluation.report", run_copy.path, *flags, "--cache-dir", tmp_path / "cache")
        page = run_copy.report_file.read_text(encoding="utf-8")
        assert "Verdict: edge" in visible(page) and cause in visible(page)
        assert "equity" not in figures_in(page) and not run_copy.market_folder.exists()
    command("evaluation.report", run_copy.path, "--data", moved, "--cache-dir", tmp_path / "cache")
    assert run_copy.report_file.read_bytes() == before


def test_a_folder_without_a_run_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="holds no run"):
        command("evaluation.report", tmp_path)


def test_a_line_of_five_years_of_minutes_is_thinned_and_keeps_its_extremes():
    values = np.cumsum(np.random.default_rng(0).normal(size=1_750_001))
    rows = thinned(values)
    assert len(rows) <= MOST_POINTS + 2
    assert {0, values.argmin(), values.argmax(), len(values) - 1} <= set(rows)
