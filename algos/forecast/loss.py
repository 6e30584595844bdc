"""The forecast learner's loss: C51 on the next move, and a Bellman target for every position at once."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from algos.forecast.distribution import SUPPORT_EDGE
from algos.forecast.network import GAIN, ForecastNetwork, State, View
from algos.forecast.outcomes import outcomes_of
from algos.forecast.tables import STATE_COLUMNS, states_at, states_of, with_readings
from algos.formulas import kl_divergence, two_hot
from algos.job import Job
from algos.loss import Forward, Loss, Losses
from algos.replay_buffer import Transitions
from envs.tensors import TensorRules, rows


class ForecastLoss(Loss):
    """Of a transition it reads the bar alone: the action taken there changes nothing that is learned."""

    network: ForecastNetwork
    target: ForecastNetwork
    metrics = (*Loss.metrics, "loss_continuation", "loss_prior")
    reads_bars_alone = True
    continued: int | None = 512  # of a batch; the continuation's targets have no noise, so more add nothing

    def __init__(
        self, network: ForecastNetwork, target: ForecastNetwork, tensors: TensorRules, job: Job
    ) -> None:
        super().__init__(network, target, tensors, job)
        outcomes, device = outcomes_of(tensors.rules), tensors.device
        self.following = torch.from_numpy(outcomes.following).to(device)
        columns = outcomes.move, outcomes.holds, outcomes.carries
        self.outcomes = torch.from_numpy(np.stack(columns, 1)).to(device)
        self.states = states_of(network, tensors, job).clone()
        windows, step = job.member_windows, job.settings.env.decision_bars
        decisions = [window.bars / step for window in windows]
        self.decisions = torch.tensor(decisions, dtype=torch.float32, device=device)

    def network_replaced(self) -> None:
        self.states.copy_(states_of(self.network, self.tensors, self.job))

    def observe(self, observation: Tensor, bar: Tensor) -> Tensor:
        return with_readings(self.states, observation, bar)

    def losses(self, batch: Transitions, weight: Tensor, warming_up: bool) -> Losses:
        network, following = self.network, self.following.take(batch.bar)
        move, holds, carries = rows(self.outcomes, batch.bar).unbind(-1)
        # The prior is weighed against the mean of the samples, so their weights must have a mean of 1.
        last_bar = self.last_bar(batch.bar)
        known = holds * (following < last_bar)  # the window's last outcomes lie beyond it
        weight = weight / weight.mean(1, keepdim=True) * known
        few = slice(None), slice(self.continued)
        with torch.no_grad():
            ahead = self.target.view(*self._at(self.target, following.minimum(last_bar)[few])[:2])
            wanted = carries[few][..., None] * (1 + continuation(self.target, ahead)) / 2

        forecasts, state, remembered = self._at(network, batch.bar)
        forecast, evidence = forecasts[..., 0], weight * remembered
        scale = state.scale
        standard_return = (move / scale).clamp(-SUPPORT_EDGE, SUPPORT_EDGE)
        loss, divergence, logits = self.move_loss(forecast, scale, standard_return)
        view = network.view(forecasts[few], State(*(field[few] for field in state)))
        misses = binary_cross_entropy_with_logits(view.continuation_logits, wanted, reduction="none")
        squares = network.signal_weight.square().sum((1, 2)) + network.linear_weight.square().sum((1, 2))
        metrics = {
            "loss_c51": (evidence * loss).mean(1),
            "loss_continuation": (weight[few] * (misses * (network.positions != 0)).mean(-1)).mean(1),
            "loss_prior": GAIN**2 * squares / 2 / self.decisions,
        }
        metrics["loss"] = torch.stack(list(metrics.values())).sum(0)
        metrics["loss_mse"] = (evidence * (standard_return - forecast.detach() / scale).square()).mean(1)
        metrics["edge_mass"] = (evidence * (standard_return.abs() == SUPPORT_EDGE)).mean(1)
        priority = torch.where(known > 0, divergence.detach(), 1)
        return Losses(metrics, priority, Forward(batch, weight, view.embedding, logits))

    def move_loss(
        self, forecast: Tensor, scale: Tensor, standard_return: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each sample's loss and priority, and its logits."""
        logits = self.network.logits(forecast, scale)
        divergence = kl_divergence(two_hot(standard_return, self.network.support), logits.log_softmax(-1))
        return divergence, divergence, logits

    def _at(self, network: ForecastNetwork, bar: Tensor) -> tuple[Tensor, State, Tensor]:
        """The forecasts, the state, and how much each bar counts for its age."""
        table = states_at(self.states, bar)
        slot, cost, remembered, scale, risk, survival, signals = (table[..., at] for at in STATE_COLUMNS)
        state = State(signals, slot.long(), cost, scale, risk, survival)
        return network.forecasts(rows(self.tensors.features, bar), state), state, remembered


def continuation(network: ForecastNetwork, view: View) -> Tensor:  # [members, batch, positions]
    """What arriving with each position is worth beside arriving flat, over the cost of trading it."""
    held, cost, positions = network.position_values(view), view.state.cost[..., None], network.positions
    if network.takes_orders:
        padded = torch.nn.functional.pad(held, (1, 1), value=-torch.inf)
        value = held.maximum(padded[..., 2:].maximum(padded[..., :-2]) - cost / network.max_position)
    else:  # the best position below each one, and the best above
        slope = cost * positions
        above = (held - slope).flip(-1).cummax(-1).values.flip(-1) + slope
        value = above.maximum((held + slope).cummax(-1).values - slope)
    gain = value - value[..., network.max_position, None]
    return (gain / (cost * positions.abs().clamp(min=1 / network.max_position))).clamp(-1, 1)
