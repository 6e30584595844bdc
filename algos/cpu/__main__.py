"""Compiles the CPU's fast path ahead of the first run, by training for a moment. It is kept on disk."""

from algos.job import Fold, Job
from algos.loop import Loop
from algos.settings import AgentSettings, LearnerSettings
from data.simulated import Simulation, simulated_market
from envs.rules import Rules
from envs.vector import place

if __name__ == "__main__":
    settings = AgentSettings(learner=LearnerSettings(batch_size=512))
    rules = Rules(simulated_market(Simulation(sessions=2)), settings.env)
    Loop(place(rules), Job(settings, (Fold(rules.whole_window(), rules.whole_window()),))).epoch()
