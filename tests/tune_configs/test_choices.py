"""Which learner and which search space a run gets."""

import json
from dataclasses import replace

import pytest

from algos.forecast.scoring import ForecastEnsemble
from algos.policy import Policy
from algos.settings import AgentSettings, dotted
from data.universe import as_universe
from envs.rules import observed
from envs.settings import EnvSettings
from evaluation.runs import Run
from ops.errors import RunError
from tests.training import market
from tests.tune_configs.runs import ROOT, run_here, sets
from tune_configs.command import PROFILES, parser_for
from tune_configs.run.request import read_request
from tune_configs.search.proposals import propose
from tune_configs.settings.dotted import flatten
from tune_configs.settings.idle import idle_dimensions
from tune_configs.settings.overrides import as_toml

RELEASED_BEST = next((ROOT / "tests" / "released" / "0.1.0").rglob("best.toml"))


def request(*flags, command="hyperopt"):
    return read_request(command, parser_for(command, None).parse_args(list(map(str, flags))))


def test_a_new_run_has_the_forecast_learner_the_third_set_and_the_demo():
    asked = request()
    env = asked.settings.env
    assert (asked.settings.learner.kind, env.feature_set, env.account_inputs) == (
        "forecast",
        3,
        ("position", "cost"),
    )
    assert (asked.source.demo, asked.remarks, asked.settings.holdout.share) == (True, [], None)
    holdout = request(command="train").settings.holdout
    assert (holdout.share, holdout.windows) == (0.2, 1)


@pytest.mark.parametrize(
    "setting", ["env.reward=drawdown", "learner.n_step=3", "search.space.learner.cql_alpha=[0, 1]"]
)
def test_a_setting_that_only_the_classic_learner_reads_selects_it_and_the_run_says_so(setting):
    asked = request("--set", setting)
    assert (asked.settings.learner.kind, asked.settings.env.feature_set) == ("classic", 3)
    assert f"only it reads {setting.partition('=')[0].removeprefix('search.space.')}" in asked.remarks[0]
    assert "drawdown" not in asked.settings.env.account_inputs
    assert asked.settings.learner.gamma == 0.9


def test_a_value_that_asks_nothing_of_it_does_not():
    assert (
        request(*sets(env__reward="profit", learner__hindsight="off"), "--algo=dqn").settings.learner.kind
        == "forecast"
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"learner__kind": "forecast", "learner__n_step": 2}, '"classic" reads learner.n_step'),
        ({"learner__risk_price": 3, "learner__n_step": 2}, '"forecast" reads learner.risk_price'),
        ({"env__account_inputs": ["position"]}, 'needs "position" and "cost"'),
        ({"search__space__env__feature_set": [1, 2]}, "cannot be searched"),
    ],
)
def test_settings_that_no_learner_can_honour_together_are_refused(values, cause):
    with pytest.raises(RunError, match=cause):
        request(*sets(**values))


def test_a_best_toml_of_the_first_release_selects_its_learner_features_and_inputs():
    asked = request("--config", RELEASED_BEST, command="train")
    env = asked.settings.env
    assert (asked.settings.learner.kind, env.feature_set, len(env.account_inputs)) == ("classic", 1, 4)
    assert "Learner: classic" in asked.remarks[0]


def test_a_search_of_the_second_release_is_resumed_with_its_profile_and_keeps_its_ranges(tmp_path):
    earlier = {
        "learner.risk_price": 1.5,
        "learner.doubt": 0.3,
        "search.space.learner.risk_price": {"low": 0.5, "high": 4, "log": True},
        "search.space.learner.doubt": {"low": 0.05, "high": 2, "log": True},
    }
    plan = json.loads((ROOT / "tests" / "released" / "0.2.0" / "complete" / "run.json").read_text())
    plan |= {"command": "hyperopt", "settings": flatten(request("--profile=local").settings) | earlier}
    del plan["settings"]["learner.library"]
    (tmp_path / "run.json").write_text(json.dumps(plan))
    settings = request("--out", tmp_path, "--resume", "--profile=local").settings
    assert earlier.items() <= flatten(settings).items()
    with pytest.raises(RunError, match="other settings"):
        request("--out", tmp_path, "--resume", "--profile=production")


def test_a_settings_file_with_no_format_has_todays_defaults(tmp_path):
    (tmp_path / "mine.toml").write_text("[learner]\nn_step = 3")
    assert request("--config", tmp_path / "mine.toml").settings == request("--set=learner.n_step=3").settings


@pytest.mark.parametrize("given", [{}, {"env": {"stop_loss_ticks": 8}}, {"env": {"target_volatility": 0.1}}])
def test_python_and_the_commands_have_the_same_defaults(given):
    flags = [f"--set={name}={value}" for name, value in dotted(given).items()]
    ours = request(*flags).settings.model_dump(include=set(AgentSettings.model_fields))
    assert ours == AgentSettings(**given).model_dump()
    assert ours["env"] == EnvSettings(**given.get("env", {})).model_dump()


def test_python_too_gets_the_classic_learner_by_a_setting_that_only_it_reads():
    settings = AgentSettings(learner={"n_step": 3}, env={"stop_loss_ticks": 8})
    asked = request("--profile=local", *sets(learner__n_step=3, env__stop_loss_ticks=8)).settings
    assert (settings.learner, settings.env, settings.network) == (asked.learner, asked.env, asked.network)
    assert (settings.learner.kind, settings.env.account_inputs[-1]) == ("classic", "stopped")


@pytest.mark.parametrize("flags", [[], sets(learner__n_step=2)])
def test_a_new_best_toml_gives_its_settings_back(flags, tmp_path):
    settings = request(*flags, command="train").settings
    (tmp_path / "best.toml").write_text(as_toml(settings))
    assert request("--config", tmp_path / "best.toml", command="train").settings.model_dump(
        exclude="search"
    ) == settings.model_dump(exclude="search")


def test_the_portfolios_settings_are_searched_only_under_sizing():
    plain, sized = (
        request("--profile=local", *flags).settings for flags in ([], sets(env__target_volatility=0.1))
    )
    added = {"learner.horizon", "env.cost_aversion", "env.correlation_strength"}
    assert sized.search.space.keys() - plain.search.space.keys() == added


@pytest.mark.parametrize("profile", PROFILES)
def test_each_profile_starts_at_the_defaults(profile):
    settings = request(f"--profile={profile}", *sets(env__target_volatility=0.1)).settings
    assert propose(settings, []).items() <= flatten(settings).items()


def test_a_setting_that_cannot_matter_on_the_data_is_not_searched():
    def idle(*flags):
        settings = request("--profile=local", *flags).settings
        return {*idle_dimensions(settings, observed(as_universe(market()), settings.env))}

    assert idle(*sets(search__space__learner__horizon=[0, 4])) == {"learner.rule_trust", "learner.horizon"}
    assert idle("--rule=noise_area", *sets(env__target_volatility=0.1)) == {"env.correlation_strength"}


@pytest.mark.ray
def test_without_skill_a_run_stays_out_and_so_does_what_it_hands_over(bars, tmp_path, monkeypatch):
    monkeypatch.setattr(ForecastEnsemble, "promised_sharpe", 0.0)
    small = sets(
        env__fee_usd=500,
        env__num_envs=64,
        train__epochs=1,
        env__drop_features=["views"],
        resources__device="cpu",
    )
    run = run_here(
        "train", ["--data", str(bars), "--out", str(tmp_path / "run"), "--refit", *small]
    ).succeeded()
    [window] = run.summary["holdout"]["windows"]
    assert window["train"][1] <= window["test"][0] < run.summary["refit"]["train"][1]
    assert "nothing worth a trade" in window["stays_out"]
    for text in (run.output, run.folder.report_file.read_text()):
        assert "The agent stayed out" in text
        assert "With --bar" in text
    for file in (run.summary["policy"], run.summary["refit"]["policy"]):
        info = Policy.load(run.folder.path / file).info
        assert info.folds[0].stays_out and info.folds[0].size == 0
        assert not any(name.startswith("view_") for name in info.feature_names)
    again = replace(Run(run.folder.path).holdout)  # it keeps the account, and works out all else anew
    assert again.summary["notices"] == run.summary["holdout"]["notices"]
