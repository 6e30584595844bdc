"""System metrics from every node of a cluster that can train."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from callbacks.system import NodeMetrics, Sampler


class ClusterNodes:
    """An actor that reserves nothing samples each node. Answers are a call late, so no node is waited for."""

    def __init__(self, bundle: dict[str, float]) -> None:
        self._bundle = bundle
        self._asked: dict[str, tuple[Any, Any]] = {}  # by node: its actor, and the answer to come

    def sample(self) -> NodeMetrics:
        metrics, asked = {}, {}
        try:
            nodes = ray.nodes() if ray.is_initialized() else []
        except ray.exceptions.RayError:  # the head is busy or away
            return {}
        for node in nodes:
            if node["Alive"] and all(node["Resources"].get(k, 0) >= need for k, need in self._bundle.items()):
                name = f"{node['NodeManagerHostname']}-{node['NodeID'][:6]}"
                actor, answer = self._asked.get(name) or _start_on(node["NodeID"])
                if ray.wait([answer], timeout=0)[0]:
                    try:
                        metrics[name], answer = ray.get(answer), actor.sample.remote()
                    except ray.exceptions.RayError:
                        continue  # the next call starts another
                asked[name] = actor, answer
        self._asked = asked
        return metrics


def _start_on(node_id: str) -> tuple[Any, Any]:
    place = NodeAffinitySchedulingStrategy(node_id, soft=False)
    actor = ray.remote(Sampler).options(num_cpus=0, scheduling_strategy=place).remote()
    return actor, actor.sample.remote()
