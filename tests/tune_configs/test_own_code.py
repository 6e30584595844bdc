"""`--code`, from a search to every command that takes its policy."""

import json
import os
import shutil

import pytest

from algos.policy import Policy
from data.market import PRICE_SCALE
from data.times import MINUTE_NS, iso
from evaluation.live import LivePolicy
from evaluation.runs import Run
from ops.errors import RunError
from ops.run_folder import RunFolder
from tests.evaluation.made import command
from tests.own_code import MINE, forget_code, no_code_named, write_mine  # noqa: F401
from tests.training import SESSION, market
from tests.tune_configs.runs import SESSIONS, run_here, sets, tiny
from tune_configs.stage import stage

pytestmark = pytest.mark.ray
SHORT = ["--bar=5m", "--folds=1", *sets(train__epochs=2, holdout__windows=1, holdout__stay_out=False)]


@pytest.fixture(scope="module")
def run(bars, tmp_path_factory):
    """On all but the last two sessions. The user's file is gone by its end."""
    desk = tmp_path_factory.mktemp("desk")
    (earlier := desk / "earlier.csv").write_text(
        "".join(bars.read_text().splitlines(True)[: 1 - 2 * SESSION])
    )
    parts = sets(network__kind="gated_beside", learner__loss="sharpe")
    parts += sets(search__space__learner__reward=["calm", "differential_sharpe"])
    flags = tiny(earlier, desk / "run", "--trials=2", "--code", write_mine(desk / "src"), *SHORT, *parts)
    outcome = run_here("hyperopt", flags).succeeded()
    shutil.rmtree(desk / "src")
    return outcome


def test_a_search_trains_with_the_files_parts_and_is_judged(run):
    assert "network.kind = gated_beside" in run.output
    assert run.summary["holdout"]["verdict"]
    for trial in run.folder.trials():
        assert trial.params["learner.reward"] in ("calm", "differential_sharpe")
        assert trial.history()[-1]["train/loss_own"] != 0
    assert "gate.weight" in Policy.load(run.folder.policy_file, run.folder.path / "code" / "mine.py").weights


@pytest.fixture
def feed(tmp_path_factory):
    """One more bar of five minutes, on standard input."""
    bars, path = market(SESSIONS), tmp_path_factory.mktemp("feed") / "lines"
    prices = dict.fromkeys(("open", "high", "low", "close"), bars.close[-1] / PRICE_SCALE)
    time = iso(bars.time_ns[-1] + 61 * MINUTE_NS)
    path.write_text(json.dumps({"time": time, **prices, "volume": 1, "contract": "ESM4"}) + "\n")
    kept = os.dup(0)
    with path.open() as lines:
        os.dup2(lines.fileno(), 0)
    yield
    os.dup2(kept, 0)
    os.close(kept)


@pytest.mark.parametrize("name", ["backtest", "report", "paper", "orders", "retrain"])
def test_each_command_asks_for_the_file_and_takes_the_runs_copy(run, bars, tmp_path, feed, name):
    folder, copy = run.folder, run.folder.path / "code" / "mine.py"
    data = ["--data", bars, "--bar=5m", "--out", tmp_path]
    words, written = {
        "backtest": (["evaluation.backtest", folder.policy_file, *data], tmp_path / "report.html"),
        "report": (["evaluation.report", folder.path], folder.report_file),
        "paper": (["evaluation.paper", folder.path, "--feed=-", *data], tmp_path / "account.json"),
        "orders": (["evaluation.orders", folder.path, *data], None),
        "retrain": (["tune_configs.retrain", folder.path, *data], tmp_path / "policy.safetensors"),
    }[name]
    with pytest.raises(SystemExit, match=f"--code {copy}"):
        command(*words)
    if written:
        written.unlink(missing_ok=True)
        command(*words, "--code", copy)
        assert written.exists()
    else:
        with pytest.raises(SystemExit, match="daily bars"):  # which it asks of a policy that has loaded
            command(*words, "--code", copy)


def test_the_report_of_a_run_without_a_holdout_asks_too(run, tmp_path):
    folder = RunFolder(shutil.copytree(run.folder.path, tmp_path / "run"))
    folder.write_summary(run.summary | {"holdout": None})
    with pytest.raises(SystemExit, match="--code"):
        command("evaluation.report", folder.path)
    assert folder.report_file.read_bytes() == run.folder.report_file.read_bytes()


def test_python_asks_for_the_file_too(run):
    folder, copy = run.folder, run.folder.path / "code" / "mine.py"
    assert len(Run(folder.path).trials) == 2
    with pytest.raises(RunError, match="`code`"):
        Run(folder.path).replay("policy.safetensors")
    with pytest.raises(RunError, match="`code`"):
        LivePolicy(folder.policy_file, "ES", "5m")
    assert LivePolicy(folder.policy_file, "ES", "5m", code=copy).account.position == 0
    forget_code()
    judged = run.summary["holdout"]
    again = Run(folder.path, code=copy).replay("policy.safetensors", judged["start"], judged["end"])
    assert again.summary["net_pnl_usd"] == pytest.approx(judged["net_pnl_usd"])


def test_a_resume_needs_the_same_file(run, refusal, tmp_path):
    resume, copy = ["--out", run.folder.path, "--resume"], run.folder.path / "code" / "mine.py"
    assert f"--code {copy}" in refusal(resume)
    assert "edited" in refusal([*resume, "--code", write_mine(tmp_path, "# more")])
    assert "already complete" in run_here("hyperopt", [*resume, "--code", copy]).succeeded().output


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (sets(learner__reward="calm"), "--code"),
        (["--code=lost.py"], "Check the --code path"),
        (
            ["--code=mine.py", *sets(search__space__learner__loss=["sharpe", "sharp"])],
            "'sharp' is not defined",
        ),
        (["--code=mine.py", *sets(learner__reward="broken")], "ZeroDivisionError"),
        (["--code=mine.py", *sets(env__reward="calm")], "learner.reward"),
        (["--code=mine.py", *sets(learner__reward="calm", env__reward="goal")], "leave one of them out"),
        (["--code=mine.py", "--algo=ppo", *sets(learner__loss="sharpe")], "PPO takes no"),
        (["--features=mine.py", *sets(network__kind="gated_beside")], "--code"),
        (sets(learner__lr_schedule=[[0, 1], [5000, 0.1]]), "from 0 to 1"),
    ],
)
def test_what_a_trial_could_not_use_is_refused_before_ray(refusal, bars, tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    more = "from data.own_features import rule\nup = rule(lambda bars: bars.close > bars.open)\n"
    write_mine(tmp_path, more + "@reward\ndef broken(step):\n    return 1 / 0")
    assert words in refusal(tiny(bars, tmp_path / "run", "--bar=5m", *flags))


def test_a_folder_of_the_users_named_code_is_not_written_over(refusal, bars, tmp_path):
    write_mine(tmp_path / "code", "# another")
    assert "write over" in refusal(tiny(bars, tmp_path, "--code", write_mine(tmp_path / "desk")))


def test_a_pod_is_sent_the_file_and_its_modules(bars, tmp_path):
    mine = write_mine(tmp_path / "desk")
    flags = ["--data", str(bars), "--code", str(mine), *sets(learner__reward="calm")]
    words = stage(staged := tmp_path / "staged", "train", flags)
    sent = staged / words[words.index("--code") + 1]
    for name in ("mine.py", "nets/gated.py"):
        assert (sent.parent / name).read_bytes() == (mine.parent / name).read_bytes()
