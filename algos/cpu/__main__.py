"""Compiles the CPU's fast path ahead of the first run, by training for a moment. It is kept on disk."""

import argparse

import numpy as np

from algos.job import Fold, Job
from algos.learners import LEARNERS, learner_of
from algos.loop import Loop
from algos.settings import AgentSettings
from data.simulated import Simulation, simulated_market
from envs.pool import Pool
from envs.vector import place


def compile_loops(kind: str) -> None:
    settings = AgentSettings.model_validate(
        {"learner": {"kind": kind, "batch_size": 512}, "env": {"feature_set": 1}}
    )
    pool = Pool(simulated_market(Simulation(sessions=2)), settings.env)
    loop = Loop(place(pool), Job(settings, (Fold(pool.whole_window(), pool.whole_window()),)))
    loop.epoch()
    loop.validate()
    if kind == "forecast":
        ensemble, closes = learner_of(settings).ensemble(loop.network, settings, False).quick(), np.arange(2)
        ensemble.answers_if(pool, closes, pool.terms.new_account(), closes, [[]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m algos.cpu", description=__doc__)
    parser.add_argument("--learner", choices=LEARNERS, help="only what this one needs (default: both)")
    only = parser.parse_args().learner
    for kind in [only] if only else LEARNERS:
        compile_loops(kind)
