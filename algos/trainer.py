"""The update of all members at once: sample, gradients, step, target, priorities."""

import copy
import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from algos import graphs
from algos.acting import Rollout
from algos.cpu import forecast_gradients, gradients
from algos.cpu.optimizer import CompiledOptimizer
from algos.cpu.replay_buffer import CompiledReplayBuffer
from algos.devices import restore_generator
from algos.experience import bars_visited, experience
from algos.job import Job
from algos.learners import learner_of
from algos.loss import Loss
from algos.network import Network
from algos.optimizer import Optimizer
from algos.own.reward import payer_for
from algos.priorities import PriorityTree
from algos.replay_buffer import ReplayBuffer
from envs.tensors import TensorRules


class DivergedError(ArithmeticError):
    """Training met a number that is not finite. The weights in memory are lost; saved ones are whole."""


class Trainer:
    """`stream` sets several trainers of one job apart. `loss` makes another than the learner's own."""

    def __init__(
        self,
        network: Network,
        tensors: TensorRules,
        job: Job,
        stream: int = 0,
        loss: Callable[..., Loss] | None = None,
    ) -> None:
        self.network, self.tensors, self.job = network, tensors, job
        self.settings = settings = job.settings.learner
        device = tensors.device
        if device.type == "cuda":  # "high" is TF32 products; sums and the loss stay float32
            torch.set_float32_matmul_precision("high" if job.settings.train.fast else "highest")
        self.target = copy.deepcopy(network).requires_grad_(False)
        self.parameters: list[Tensor] = list(network.parameters())
        self.loss = (loss or learner_of(job.settings).loss)(network, self.target, tensors, job)
        self.optimizer, self.gradients, buffer_class = _parts(self.loss)
        self.payer = payer_for(tensors, job, network.reward_unit_usd)
        self.metrics = (*self.loss.metrics, "gradient_norm")
        self.beta = torch.tensor(settings.priority_beta, device=device)  # a captured update follows it
        tree = PriorityTree(len(job.members), job.replay_capacity, device)
        columns = self.loss.replay_columns(job)
        self.buffer = buffer_class(tree, columns, settings.priority_alpha, settings.priority_epsilon)
        self.generator = torch.Generator(device).manual_seed(job.seed("replay", stream))
        self.totals = torch.zeros(len(self.metrics), len(job.members), device=device)
        self._loss_totals, self._norm_totals = self.totals[:-1], self.totals[-1]

        changed = [*self.parameters, *self.target.parameters(), *self.optimizer.moments().values()]
        changed += [self.totals, *tree.levels, self.buffer.highest_priority]
        capture = graphs.capture_for(device, job.settings.train.fast)
        self.graphed_updates = {
            warming_up: graphs.Graphed(partial(self.update, warming_up), changed, [self.generator], capture)
            for warming_up in (True, False)
        }

    def learn(self, rollout: Rollout, epochs_done: int) -> dict[str, float]:
        """Store the rollout and run an epoch's updates. Returns the mean of each metric."""
        job, updates = self.job, self.job.updates_per_epoch
        if self.loss.reads_bars_alone:
            packed = bars_visited(rollout, job)
        else:
            unit_usd = self.network.reward_unit_usd
            packed = experience(rollout, self.tensors, job, unit_usd, self.generator, self.payer)
        # A rollout larger than the replay goes in piece by piece, so that none of it is lost unseen.
        pieces = packed.tensor_split(math.ceil(packed.shape[1] / self.buffer.capacity), 1)
        update = self.graphed_updates[epochs_done < self.settings.c51_warmup_epochs]
        self.totals.zero_()
        for index, piece in enumerate(pieces):
            self.buffer.add(piece)
            for done in range(*(math.ceil(updates * edge / len(pieces)) for edge in (index, index + 1))):
                self.optimizer.lr.fill_(job.lr(epochs_done + done / updates))
                self.beta.fill_(job.beta(epochs_done + (done + 1) / updates))
                update()
        return self._read_metrics(epochs_done + 1)

    def update(self, warming_up: bool) -> None:
        """One gradient step. Its shapes are fixed and it reads nothing back from the device."""
        packed, slot, weight = self.buffer.sample(self.job.batch_size, self.beta, self.generator)
        losses, error = self.gradients(packed, weight, warming_up)
        self._loss_totals += losses
        self._norm_totals += self.optimizer.step()
        self.buffer.set_errors(slot, error)

    def state(self) -> dict[str, Tensor]:
        return {
            "generator": self.generator.get_state(),
            **prefixed("network", self.network.state_dict()),
            **prefixed("target", self.target.state_dict()),
            **prefixed("replay", self.buffer.state()),
            **self.optimizer.moments(),
            **({"reward_memory": self.payer.memory} if self.payer else {}),
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        restore_generator(self.generator, state["generator"])
        self.network.load_state_dict(under("network", state))
        self.target.load_state_dict(under("target", state))
        self.loss.network_replaced()
        self.buffer.load_state(under("replay", state))
        for name, moment in self.optimizer.moments().items():
            moment.copy_(state[name])
        if self.payer:
            self.payer.memory.copy_(state["reward_memory"])

    def _read_metrics(self, epoch: int) -> dict[str, float]:
        """The epoch's one read from the device. It comes before any saving, and stops what is not finite."""
        weights = torch.cat([parameter.detach().flatten() for parameter in self.parameters])
        totals = self.totals.mean(1) / self.job.updates_per_epoch
        *means, largest = torch.cat((totals, weights.abs().max()[None])).tolist()
        metrics = dict(zip(self.metrics, means, strict=True))
        for name, value in (*metrics.items(), ("largest weight", largest)):
            if not math.isfinite(value):
                raise DivergedError(f"diverged in epoch {epoch}: the {name} was {value}. Lower learner.lr")
        return metrics


def _parts(plain: Loss) -> tuple[Optimizer, Callable[..., tuple[Tensor, Tensor]], type[ReplayBuffer]]:
    arguments = plain.network, plain.target, plain.job
    if plain.tensors.device.type != "cpu" or not plain.job.settings.train.fast:
        return Optimizer(*arguments), plain, ReplayBuffer
    optimizer = CompiledOptimizer(*arguments)
    twin = gradients.twin_of(plain, optimizer.flat) or forecast_gradients.twin_of(plain, optimizer.flat)
    return optimizer, twin or plain, CompiledReplayBuffer


def prefixed(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in state.items()}


def under(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name[len(prefix) + 1 :]: value for name, value in state.items() if name.startswith(f"{prefix}.")}
