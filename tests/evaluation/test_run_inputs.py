"""A stored run names what has changed since it began."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pydantic import TypeAdapter

from algos.inputs import Inputs
from data.features.beside import features_digest
from data.load import load_market
from data.source import Source
from data.store.cache import file_digest
from evaluation.live import LivePolicy
from evaluation.replay import replay
from evaluation.run_inputs import input_files
from evaluation.runs import Run
from ops.errors import RunError
from ops.run_folder import RunFolder
from tests.data.samples import bar, dbn_file, quote
from tests.evaluation.made import command, restless_policy
from tests.own_modules import FEATURES, SIBLING
from tests.tune_configs.runs import run_here
from tune_configs.run.retraining import _require_same_features
from tune_configs.settings.dotted import flatten
from tune_configs.settings.schema import RunSettings

TEXTS = {
    "features.py": FEATURES,
    "sibling.py": SIBLING,
    "vix.csv": "date,close\n2025-03-10,20\n2025-03-11,21\n2025-03-12,22\n",
    "terms.csv": "symbol,tick_size,point_value\nES,0.25,50\n",
}


def write_records(folder, bars=5000, book=5000):
    dbn_file(folder / "bars.dbn", [bar(minute, bars + minute % 3) for minute in range(20)])
    quotes = [quote(60 * minute, (book, 1, book + 1, 2)) for minute in range(20)]
    dbn_file(folder / "book.dbn", quotes, "mbp-10")


@pytest.fixture
def run(tmp_path):
    """As much of a run as opening its data needs."""
    write_records(tmp_path)
    for name, text in TEXTS.items():
        (tmp_path / name).write_text(text)
    source = Source(
        tmp_path / "bars.dbn",
        "ES",
        book=tmp_path / "book.dbn",
        features=tmp_path / "features.py",
        context=f"vix={tmp_path / 'vix.csv'}",
        contracts=tmp_path / "terms.csv",
        cache_dir=tmp_path / "cache",
    )
    about, folder = load_market(source).description, RunFolder(tmp_path / "run")
    folder.write_plan(
        {name: about[name] for name in ("symbol", "bars", "first_bar", "last_bar", "fingerprint")}
        | {"command": "hyperopt", "settings": flatten(RunSettings()), "holdout": None, "refit": False}
        | {"calendar": None, "source": TypeAdapter(Source).dump_python(source, mode="json")}
        | {"files": input_files(source)}
    )
    folder.write_summary({"status": "stopped", "data": about})
    return folder


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def refusal(run, **changes):
    """What the notebook's `Run` says."""
    with pytest.raises(RunError) as refused:
        Run(run.path, replace(Run(run.path).source, **changes)).market  # noqa: B018
    return str(refused.value)


@pytest.mark.parametrize(
    ("flag", "name", "old", "new"),
    [
        ("features", "features.py", "bound=1", "bound=2"),
        ("features", "features.py", "bound=1", "bound=("),
        ("features", "sibling.py", "min=1", "min=2"),
        ("context", "vix.csv", ",21", ",19"),
        ("contracts", "terms.csv", ",50", ",5"),
    ],
)
def test_an_edited_file_is_named_by_the_notebook_the_report_and_a_resume(run, tmp_path, flag, name, old, new):
    edit(tmp_path / name, old, new)
    said = f"Since the run began, the --{flag} file {tmp_path / name} has been edited. "
    assert refusal(run).startswith(said)
    with pytest.raises(SystemExit, match=said):
        command("evaluation.report", run.path)
    assert f"error: Cannot resume. {said}" in run_here("hyperopt", ["--out", run.path, "--resume"]).output


def test_an_edited_book_is_named_and_so_are_edited_bars(run, tmp_path):
    write_records(tmp_path, book=5001)
    assert f"the --book file {tmp_path / 'book.dbn'} has been edited. " in refusal(run)
    write_records(tmp_path, bars=5001)
    assert refusal(run).startswith(f"This is not the run's data: {tmp_path / 'bars.dbn'} has changed. ")


@pytest.mark.parametrize("name", [*TEXTS, "book.dbn"])
def test_a_missing_file_is_named_and_the_data_is_not_blamed(run, tmp_path, name):
    (tmp_path / name).unlink()
    assert f"{tmp_path / name} is missing. " in refusal(run)
    assert "--data" not in refusal(run)


def test_a_flag_is_named_and_files_that_have_only_moved_are_not(run, tmp_path):
    (moved := tmp_path / "moved").mkdir()
    features, _ = (shutil.move(tmp_path / name, moved) for name in ("features.py", "sibling.py"))
    said = "Since the run began, --bar was not given and is now 5m. "
    assert refusal(run, features=features, bar="5m").startswith(said)
    resumed = run_here("hyperopt", ["--out", run.path, "--resume", "--features", features, "--bar=5m"])
    assert said in resumed.output
    assert f"--context was vix={tmp_path / 'vix.csv'} and is now not given" in refusal(run, context=())


def test_a_run_that_recorded_no_files_says_as_much_as_it_knows(run, tmp_path):
    run.write_plan({name: value for name, value in run.read_plan().items() if name != "files"})
    edit(tmp_path / "vix.csv", ",21", ",19")
    assert "The content of --data or --context or --book or --contracts is not" in refusal(run)
    edit(tmp_path / "features.py", "bound=1", "bound=2")
    assert f"{tmp_path / 'features.py'} has been edited" in refusal(run)


def test_a_policy_and_a_retraining_refuse_an_edited_module(run, tmp_path, source, saved):
    source = replace(source, features=tmp_path / "features.py")
    policy = restless_policy(load_market(source))
    recipe = SimpleNamespace(folder=run, policy=policy)
    _require_same_features(recipe, source)
    LivePolicy(saved(policy), "ES", "1m", source.features)
    edit(tmp_path / "sibling.py", "min=1", "min=2")
    with pytest.raises(RunError, match=r"sibling\.py has been edited"):
        _require_same_features(recipe, source)
    with pytest.raises(RunError, match="has been edited"):
        LivePolicy(saved(policy), "ES", "1m", source.features)
    with pytest.raises(RunError, match="has been edited"):
        replay(policy, load_market(source))


def test_a_policy_from_when_modules_were_not_seen_still_takes_its_features_file(run, tmp_path):
    file = tmp_path / "features.py"
    earlier = Inputs(feature_files=(file_digest(file),))
    earlier.require_same(Inputs(feature_files=(features_digest(file),)), ["own_body"])
    edit(file, "bound=1", "bound=2")
    with pytest.raises(RunError, match="has been edited"):
        earlier.require_same(Inputs(feature_files=(features_digest(file),)), ["own_body"])
