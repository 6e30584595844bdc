"""One seed of what `python -m benchmarks.learning` measures over five."""

import numpy as np
import pytest

from benchmarks.planted import PlantedEdge, best_actions, profile_settings

SESSIONS = (104, 20, 40)  # 171,000 bars to train and choose on


def test_without_costs_the_best_policy_follows_the_signals_sign_and_earns_its_mean_size():
    signals, actions, ticks = best_actions(feedback=0.6, cost_ticks=0)
    away = np.abs(signals) > 1e-6
    assert (actions[:, away] == 1 + np.sign(signals[away])).all()
    deviation = 0.2 * 8 / np.sqrt(1 - 0.92**2)
    assert ticks == pytest.approx(0.6 * deviation * np.sqrt(2 / np.pi), rel=1e-3)


@pytest.mark.parametrize("edge", ["trend", "reversion"])
@pytest.mark.parametrize("kind", ["classic", "forecast"])
def test_the_smoke_profile_earns_nine_tenths_of_the_best_possible_profit(edge, kind):
    task = PlantedEdge(edge, sessions=SESSIONS)
    ticks = best_actions(task.simulation.feedback, cost_ticks=1 + 2.15 / 12.5)[2]
    assert task.best_profit_usd == pytest.approx(ticks * 12.5 * 1380, rel=0.1)
    assert 0.9 < task.train(profile_settings("smoke", kind=kind))[0] / task.best_profit_usd < 1.05


def test_on_noise_it_trades_little_and_loses_little():
    task = PlantedEdge("none", sessions=SESSIONS)
    profit_usd, contracts = task.train(profile_settings("smoke"))
    assert profit_usd > 0.05 * task.random_profit_usd
    assert contracts < 0.05 * 1380 * 8 / 9  # what random positions trade


@pytest.mark.parametrize(("hindsight", "reaches"), [("off", False), ("final", True), ("future", True)])
def test_only_with_hindsight_is_a_distant_goal_reached(hindsight, reaches):
    settings = profile_settings(
        "smoke",
        env={"reward": "goal", "goal_usd": 10_000},
        learner={"hindsight": hindsight},
        train={"epochs": 4, "validate_every_epochs": 4},
    )
    assert (PlantedEdge("trend", sessions=(40, 4, 20)).train(settings)[0] > 7500) == reaches
