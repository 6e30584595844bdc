"""Each compiled part against the plain torch that it stands for. One that gains under 1.5 times goes."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from algos.job import Job
from algos.loop import Loop
from algos.scoring import scorer
from algos.settings import AgentSettings
from benchmarks.agents import Task
from benchmarks.figures import Figure, in_turn, rate
from benchmarks.training import FORECAST_BATCH, settings_of, task_for
from envs.pool import Pool
from envs.vector import place

LEAST_GAIN = 1.5


def gains(repeats: int) -> Iterator[Figure]:
    forecast = settings_of("forecast", learner={"batch_size": FORECAST_BATCH})
    for name, settings in (("forecast", forecast), ("classic", settings_of("classic"))):
        task = task_for(settings)
        compiled, plain = (_parts(task, settings.updated("train", fast=fast)) for fast in (True, False))
        for part in compiled:
            rates = in_turn({"ours": rate(compiled[part], 0.5), "torch": rate(plain[part], 0.5)}, repeats)
            title = f"Compiled {part}, {name}"
            yield Figure(title, "calls/s", rates["ours"], "plain torch", rates["torch"], LEAST_GAIN)


def _parts(task: Task, settings: AgentSettings) -> dict[str, Callable[[], int]]:
    job, fast = Job(settings, (task.fold,)), settings.train.fast
    loop = Loop(place(Pool(task.market, settings.env), fast=fast), job)
    loop.epoch()
    trainer, env, score = loop.trainer, loop.actor.env, torch.no_grad()(scorer(loop.network, fast=fast))
    packed, _, weight = trainer.buffer.sample(job.batch_size, 0.5, trainer.generator)
    error, actions = trainer.gradients(packed, weight, False)[1], torch.randint(3, (env.num_envs,))
    works: dict[str, Callable[[], Any]] = {
        "env": lambda: env.step(actions),
        "Q-values": lambda: score(loop.actor.observation[None]),
        "gradients": lambda: trainer.gradients(packed, weight, False),
        "replay": lambda: trainer.buffer.set_errors(
            trainer.buffer.sample(job.batch_size, 0.5, trainer.generator)[1], error
        ),
        "optimizer": trainer.optimizer.step,
        "validation": loop.validate,
    }
    return {name: _counted(work) for name, work in works.items()}


def _counted(work: Callable[[], Any]) -> Callable[[], int]:
    def once() -> int:
        work()
        return 1

    return once
