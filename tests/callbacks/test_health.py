import pytest

from algos.settings import AgentSettings
from callbacks.health import SIDES, Health
from callbacks.settings import HealthSettings


def scalars(std=1.0, trained=(0.3, 0.4, 0.3), shares=(0.3, 0.4, 0.3), q=(1, 1, 1), pnl=-1.0, edge=0.0):
    by_side = {
        "train/action_share": trained,
        "evaluation/action_share": shares,
        "train/q_mean": q,
        "evaluation/q_mean": q,
    }
    sides = {
        f"{tag}_{side}": value
        for tag, values in by_side.items()
        for side, value in zip(SIDES, values, strict=True)
    }
    return sides | {"train/reward_std": std, "train/edge_mass": edge, "evaluation/net_pnl_usd": pnl}


def first_alarms(history, may_stop=True, limits=None, **agent):
    """The epoch at which each rule first reaches each level."""
    settings = AgentSettings(**{"train": {"epochs": 100}, "learner": {"kind": "classic"}} | agent)
    health, first = Health("000", limits or HealthSettings(), settings, may_stop), {}
    for each in history:
        for alarm in health.judge(each):
            first.setdefault(f"{alarm['rule']} {alarm['level']}", alarm["epoch"])
    return first


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ({}, {}),
        ({"std": 0.011}, {}),
        ({"edge": 0.09}, {}),
        ({"edge": 0.11}, {"support warn": 2}),
        ({"std": 0.009}, {"constant_reward warn": 2, "constant_reward stop": 20}),
        ({"std": 0.0, "trained": (0, 1, 0)}, {}),
        ({"shares": (0.1, 0.8, 0.1)}, {}),
        ({"shares": (0.1, 0.05, 0.85)}, {"action_share warn": 2, "action_share stop": 30}),
        ({"shares": (0.09, 0.5, 0.41)}, {"action_share warn": 2, "action_share stop": 30}),
        ({"shares": (0.5, 0.0, 0.5)}, {}),
        ({"shares": (0.02, 0.96, 0.02), "q": (0.1, 0.1, 5), "pnl": 1.0}, {}),
        ({"shares": (0, 1, 0), "pnl": 0.0}, {"action_share warn": 2, "action_share stop": 30}),
        ({"shares": (0, 0, 1), "pnl": 1.0}, {"one_sided warn": 2}),
        ({"q": (-2.1, 0.2, 1)}, {"q_ratio warn": 2}),
        ({"q": (-1.9, 0.2, 1)}, {}),
        ({"q": (-0.5, 0.0, 0.001)}, {}),
        ({"q": (-600, 500, 500), "pnl": 1.0}, {"q_range warn": 2, "q_range stop": 50}),
        ({"edge": 0.6}, {"q_range warn": 2, "q_range stop": 50}),
    ],
)
def test_each_rule_warns_and_stops_at_its_thresholds(seen, expected):
    assert first_alarms([scalars(**seen)] * 60) == expected


def test_a_fault_that_passes_stops_nothing():
    assert first_alarms([scalars(std=0)] * 19 + [scalars()] * 10) == {"constant_reward warn": 2}
    assert first_alarms([scalars(std=0), scalars()] * 30) == {}


def test_actions_are_judged_at_validations_alone():
    validated = scalars(shares=(0, 1, 0))
    between = {tag: value for tag, value in validated.items() if tag.startswith("train/")}
    assert first_alarms(([between] * 6 + [validated]) * 6) == {
        "action_share warn": 14,
        "action_share stop": 35,
    }


@pytest.mark.parametrize(
    "options", [{"may_stop": False}, {"limits": HealthSettings(stop_trials=False)}, {"train": {"epochs": 20}}]
)
def test_the_holdout_a_last_epoch_and_a_user_who_says_so_are_only_warned(options):
    assert first_alarms([scalars(std=0)] * 20, **options) == {"constant_reward warn": 2}


@pytest.mark.parametrize(
    "agent", [{"env": {"reward": "goal"}}, {"network": {"atoms": 2}}, {"learner": {"c51_warmup_epochs": 60}}]
)
def test_mass_on_the_edges_is_no_fault_where_it_belongs_there(agent):
    assert first_alarms([scalars(edge=1.0)] * 60, **agent) == {}


def test_the_forecast_learner_may_stay_out_without_an_alarm():
    flat = scalars(shares=(0, 1, 0), q=(-2, 0, -2), pnl=0.0)
    assert first_alarms([flat] * 60, learner={"kind": "forecast"}) == {}
