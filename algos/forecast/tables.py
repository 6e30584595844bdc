"""What no update changes, worked out once for each member and each bar that it may learn from."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from algos.devices import chunk_rows, without_tf32
from algos.forecast.expected_size import expected_size
from algos.forecast.network import CROSS_FOLDS, ForecastNetwork
from algos.forecast.sample import moments_of
from algos.job import Job
from envs.tensors import TensorRules, rows

# The columns of a state. From SCALE up to SIGNALS they are the readings', whose last is the last signal.
SLOT, COST, REMEMBERED, SCALE, RISK, SURVIVAL, SIGNALS = 0, 1, 2, 3, 4, 6, 8
STATE_COLUMNS = (
    SLOT,
    COST,
    REMEMBERED,
    SCALE,
    slice(RISK, SURVIVAL),
    slice(SURVIVAL, SIGNALS),
    slice(SIGNALS, None),
)
_READ_FROM = (
    *("mean", "deviation", "factors", "shapes", "hours", "first_ns", "memory"),
    *("is_read", "spread_weights", "forecaster_weights", "usual_variance", "trade_decisions"),
)
_LAST: WeakKeyDictionary[TensorRules, tuple[tuple, Tensor]] = WeakKeyDictionary()


def fitted_part(network: ForecastNetwork) -> list[tuple[bytes, ...]]:
    """For each member, the buffers from which its signals and readings follow."""
    fitted = [getattr(network, name).cpu().numpy() for name in _READ_FROM]
    return [tuple(table[member].tobytes() for table in fitted) for member in range(len(network.mean))]


def states_of(network: ForecastNetwork, tensors: TensorRules, job: Job) -> Tensor:  # [members, bars, state]
    """The trials of a search often have the same, so the last is kept. Do not write to it."""
    bars = max(tensors.rules.pieces(fold.train)[-1].end for fold in job.folds)
    members = fitted_part(network)
    asked = type(network), bars, network.shape, members
    if _LAST.get(tensors, (None,))[0] != asked:
        _LAST.pop(tensors, None)  # before the new one takes its memory
        columns = SIGNALS + network.signals + 1
        states = torch.empty(len(members), bars, columns, device=tensors.device)
        for member, own in enumerate(members):
            if (first := members.index(own)) < member:
                states[member] = states[first]
            else:
                _write_states(network, member, tensors, states[member])
        _LAST[tensors] = asked, states
    return _LAST[tensors][1]


def states_at(states: Tensor, bar: Tensor) -> Tensor:  # [members, batch] -> [members, batch, state]
    members, bars, _ = states.shape
    return rows(states.flatten(0, 1), bar + bars * torch.arange(members, device=bar.device)[:, None])


def with_readings(states: Tensor, observation: Tensor, bar: Tensor) -> Tensor:
    state = states_at(states, bar)
    return torch.cat((observation, state[..., SCALE:SIGNALS], state[..., -1:]), -1)


@torch.no_grad()
@without_tf32()
def _write_states(network: ForecastNetwork, member: int, tensors: TensorRules, out: Tensor) -> None:
    """Each bar is read by the forecaster that did not learn from it, or the gate would open too wide."""
    pool, network, size = tensors.rules, network.of_members([member]), 2 * chunk_rows(tensors.device)
    moments_ns, reader = torch.tensor(moments_of(pool), device=tensors.device), network.reader(0)
    for rules, first in zip(pool.market_rules, pool.starts, strict=True):
        sizes = None if reader.head else torch.from_numpy(expected_size(rules))
        for start in range(first, end := min(first + len(rules.market), len(out)), size):
            closes = np.arange(start, min(start + size, end))
            bar = torch.from_numpy(closes).to(tensors.device)
            seen, period = tensors.observe(tensors.new_state(bar, bar)), network.period(moments_ns[bar])[0]
            readings = reader.at(rules, closes - first, network.slot(seen), period % CROSS_FOLDS)
            if sizes is not None:
                readings[:, 0] = sizes[closes - first]
            state = network.state(torch.cat((seen, readings), -1)[None])
            known = state.slot[0], state.cost[0], network.memory[0, period]
            out[start : start + len(closes)] = torch.column_stack(
                (*known, readings[:, :-1], state.signals[0])
            )
