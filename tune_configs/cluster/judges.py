"""A result's slow parts as Ray tasks. Each worker first trades the agent again, once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import ray
import torch

from algos.own.code import code_of
from data.features.beside import Script
from evaluation.result import Result
from evaluation.strategies.agent import Agent
from evaluation.workers import Workers

MOST_JUDGES = 16  # each pays for its imports and its own copy of the tables


@contextmanager
def on_nodes(market_ref: ray.ObjectRef, code: Script | None, slots: int, result: Result) -> Iterator[Workers]:
    """`result` is an agent's, on the market of `market_ref`."""
    policy = replace(cast(Agent, result.strategy).policy, file=None)
    recipe, tasks = (market_ref, ray.put((policy, result.windows, code))), []
    judge = ray.remote(_judge).options(scheduling_strategy="SPREAD")

    def submit(work: Callable[[Result], Any]) -> Any:
        tasks.append(task := judge.remote(recipe, work))
        return task.future()

    try:
        yield Workers(min(slots, MOST_JUDGES), submit)
    finally:
        for task in tasks:
            ray.cancel(task)


def _judge(recipe: tuple[ray.ObjectRef, ray.ObjectRef], work: Callable[[Result], Any]) -> Any:
    torch.set_num_threads(1)
    return work(_result_of(*recipe))


@lru_cache(maxsize=1)
def _result_of(market_ref: ray.ObjectRef, traded_ref: ray.ObjectRef) -> Result:
    policy, windows, code = ray.get(traded_ref)
    if code:
        code_of(code)
    return Result.of(ray.get(market_ref), Agent(policy), windows)
