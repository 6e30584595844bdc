"""Profiles, files and flags, as people write them."""

import re
import shlex
from datetime import date

import pytest

from ops.errors import RunError
from tests.tune_configs.runs import ROOT
from tune_configs.command import PROFILES, parser_for
from tune_configs.run.request import read_request
from tune_configs.settings.dotted import FIELDS
from tune_configs.settings.overrides import as_toml
from tune_configs.settings.schema import Choices, Range


@pytest.fixture
def read(tmp_path):
    def settings(*flags, toml=None, command="hyperopt"):
        if toml is not None:
            (tmp_path / "own.toml").write_bytes(toml if isinstance(toml, bytes) else toml.encode())
            flags = (*flags, f"--config={tmp_path / 'own.toml'}")
        args = parser_for(command, None).parse_args([*flags, f"--out={tmp_path / 'run'}"])
        return read_request(command, args).settings

    return settings


def test_the_profiles_have_their_promised_sizes(read):
    smoke, _, production = (read(f"--profile={name}", "--set=learner.kind=classic") for name in PROFILES)
    assert smoke.network.hidden == (64, 64)
    assert 32 <= smoke.env.num_envs <= 256
    assert (production.network.hidden, production.env.num_envs) == ((256, 256), 4096)


def test_later_layers_win(read):
    settings = read("--set=train.epochs=3", "--folds=5", toml="train.epochs = 2\nfolds.count = 2\nseed = 7")
    assert (settings.train.epochs, settings.folds.count, settings.seed) == (3, 5, 7)


def test_a_files_space_replaces_the_profiles_and_a_setting_given_later_is_held_fixed(read):
    toml = "[search.space]\nlearner.gamma = {low = 0.5, high = 0.9}\nlearner.n_step = [1, 5]"
    space = {"learner.gamma": Range(low=0.5, high=0.9), "learner.n_step": Choices(choices=(1, 5))}
    assert read(toml=toml).search.space == space
    held = read("--set=learner.gamma=0.7", toml=toml)
    assert (held.learner.gamma, list(held.search.space)) == (0.7, ["learner.n_step"])


@pytest.mark.parametrize(
    "toml",
    [
        b"\xef\xbb\xbf[env]\r\nfee_usd = 3\r\n",
        "[ENV]\n  Fee-USD = 3.0  # a side\n\n",
        '"env.fee_usd" = "3"',
        "env = { fee_usd = 3 }",
    ],
)
def test_a_file_as_people_save_or_type_it_gives_the_same_setting(read, toml):
    assert read(toml=toml).env.fee_usd == 3


def test_a_word_whose_quotes_the_shell_ate_and_a_date_are_read(read):
    settings = read("--set", "folds.mode=rolling", "--set", "holdout.start = 2025-03-03")
    assert (settings.folds.mode, settings.holdout.start) == ("rolling", date(2025, 3, 3))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--set=learner.batchsize=64", "Did you mean learner.batch_size"),
        ("--set=epochs=3", "Did you mean train.epochs"),
        ("--set=train.epochs", "not key=value"),
        ("--set=train.epochs=0", "train.epochs = 0 cannot be used"),
        ("--set=train.epochs=true", "train.epochs = true cannot be used"),
        ("--set=learner.lr=nan", "learner.lr = NaN cannot be used"),
        ("--set=env.fee_usd=2,50", 'env.fee_usd = "2,50" cannot be used'),
        ("--set=network.hidden=64", "network.hidden = 64 cannot be used: it should be a list"),
        ("--set=holdout.start=20250303", "write a date"),
        ("--set=remote.learners=7", "must divide by remote.learners = 7"),
        ("--trials=0", "search.trials = 0"),
        ("--config=nowhere.toml", "Cannot read --config nowhere.toml"),
        ("--address=ray://127.0.0.1:10001", "HOST:PORT"),
    ],
)
def test_a_bad_flag_is_refused_by_name(read, flag, message):
    with pytest.raises(RunError, match=re.escape(message)):
        read(flag)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[train\nepochs = 3", "line 1"),
        ("[train]\nepochs = 3".encode("utf-16"), "Save it as UTF-8"),
        ("# nothing", "holds no settings"),
        ("format = 4\nseed = 1", "has format 4"),
        ("Seed = 1\nseed = 2", "seed is set twice"),
        ("#" * 1_000_001, "over 1 MB"),
        ("search.space.learner.lr = {low = 0.1, high = 0.01}", "low must be under high"),
        ("search.space.learner.gamma = {low = 0.5, high = 1.5}", "learner.gamma = 1.5 cannot be used"),
        ("search.space.learner.n_step = {low = 0.5, high = 3}", "learner.n_step = 0.5 cannot be used"),
        ("search.space.learner.lr = 0.1", "or a list of choices"),
        ("search.space.learner.gama = [0.5]", "Did you mean learner.gamma"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_with_its_cause(read, toml, message):
    with pytest.raises(RunError, match=re.escape(message)):
        read(toml=toml)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("env.fee_usd", "cost"),
        ("env.slippage_ticks", "cost"),
        ("env.slippage_model", "cost"),
        ("holdout.start", "dates"),
        ("folds.count", "dates"),
        ("env.margin_usd", "contract"),
        ("env.max_margin_share", "account"),
        ("env.max_stressed_risk", "account"),
        ("tick_size", "contract"),
        ("point_value", "contract"),
        ("seed", "luck"),
    ],
)
def test_the_tuner_may_not_pick_a_cost_a_date_or_a_contract_term(read, name, reason):
    for where in ({"toml": f"[search.space]\n{name} = [1, 2]"}, {}):
        with pytest.raises(RunError, match=f"{name} .* cannot be searched.*{reason}"):
            read(*(() if where else (f"--set=search.space.{name}=[1, 2]",)), **where)


def test_fixed_settings_have_one_trial_and_train_has_one_fold(read):
    train = read(command="train")
    assert (train.search.trials, train.search.space, train.folds.count) == (1, {}, 1)
    with pytest.raises(RunError, match=r"use tune_configs\.hyperopt"):
        read("--trials=3", command="walk_forward")


def test_settings_written_as_toml_come_back_the_same(read):
    flags = (
        '--set=env.trading_hours=["8:30", "15:00"]',
        "--set=holdout.start=2025-03-03",
        "--set=learner.lr=1e-7",
    )
    settings = read(*flags, command="walk_forward")
    assert read(toml=as_toml(settings), command="walk_forward") == settings


def test_a_resume_lets_go_of_a_pod_only_if_it_says_so_itself(tmp_path):
    def request(*flags):
        return read_request("train", parser_for("train", None).parse_args([f"--out={tmp_path}", *flags]))

    first = request("--set=cost.pod_at_end=terminate")
    first.folder.write_plan(first.recorded() | {"holdout": None})
    assert request("--resume").settings.cost.pod_at_end == "keep"
    assert request(*shlex.split(first.resume_command)[3:]).settings.cost.pod_at_end == "terminate"


def test_a_resume_insists_on_a_gpu_only_if_it_says_so_itself(tmp_path):
    def request(*flags):
        return read_request("train", parser_for("train", None).parse_args([f"--out={tmp_path}", *flags]))

    first = request("--set=resources.device=cuda")
    first.folder.write_plan(first.recorded() | {"holdout": None})
    assert request("--resume").settings.resources.device == "auto"
    assert request(*shlex.split(first.resume_command)[3:]).settings.resources.device == "cuda"


def test_no_setting_is_dead():
    packages = ("algos", "callbacks", "envs", "evaluation", "ops", "tune_configs")
    source = "".join(file.read_text() for package in packages for file in (ROOT / package).rglob("*.py"))
    assert [name for name in FIELDS if not re.search(rf"\.{name.rpartition('.')[2]}\b", source)] == []


def test_the_examples_in_the_manual_are_valid(tmp_path, read):
    pages = "".join((ROOT / "docs" / f"{name}.md").read_text() for name in ("settings", "runs", "cluster"))
    examples = re.findall(r"```toml\n(.*?)```", pages, re.DOTALL)
    assert examples
    for example in examples:
        assert read(toml=example) != read()
