"""The network as an RLModule."""

from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from algos.devices import find_gpus
from algos.forecast.network import ForecastNetwork
from algos.learners import learner_of
from algos.own.code import require_parts
from algos.rllib.markets import market_rules
from migrations.networks import upgraded_networks

EARLIER_OBS = "earlier_obs"  # [..., bars, observation] before each one, oldest first


class C51Module(TorchRLModule):
    """Observations are [members, batch, observation], or [batch, observation] for the last fold's ensemble.

    An inference-only copy starts without weights.
    """

    def setup(self) -> None:
        job = self.model_config["job"]
        require_parts(job.settings, job.code)  # in every process that acts or learns
        pool = market_rules(self.model_config["market_ref"], job.settings.env)
        learner = learner_of(job.settings)
        if self.inference_only:
            self.network = learner.empty_network(pool, job)
        else:  # a Learner's own process has the GPU, where the driver may have none
            use_gpu = self.model_config.get("use_gpu") and find_gpus().usable
            self.network = learner.new_network(pool, job, torch.device("cuda" if use_gpu else "cpu"))

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Copies: RLlib's own arrays would change as training goes on."""
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self.state_dict().items()}

    def set_state(self, state: dict[str, Any]) -> None:
        tensors = {name: torch.asarray(array, copy=True) for name, array in state.items()}
        self.load_state_dict(upgraded_networks(tensors))

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        observation, members = batch[Columns.OBS], self.model_config["job"].members
        seen = observation.expand(len(members), -1, -1)
        if EARLIER_OBS in batch and isinstance(self.network, ForecastNetwork):
            seen = self.network.with_readings(seen, batch[EARLIER_OBS].expand(len(members), -1, -1, -1))
        q_values = self.network(seen)
        if observation.dim() == 2:
            q_values = members.fold_means(q_values)[-1]
        return {"q_values": q_values, Columns.ACTIONS: q_values.argmax(-1)}
