"""A planted edge as a task: the best possible policy, and an agent's share of its profit on unseen bars."""

import tomllib
from collections import ChainMap
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from algos.job import Fold, Job
from algos.loop import Loop
from algos.members import Members
from algos.memory_plan import fit_to_device, this_device
from algos.model_selection import ModelSelection
from algos.network import Network
from algos.scoring import scorer
from algos.settings import AgentSettings
from algos.validation import session_edges
from data.simulated.market import CONTRACT, NOISE_TICKS, SIGNAL_WEIGHT, TICK, Simulation, simulated_market
from data.times import SESSION_MINUTES
from data.universe import as_universe
from envs.ledger import MICRO
from envs.pool import Pool
from envs.rules import Window, observed
from envs.settings import EnvSettings
from envs.tensors import Episodes, TensorRules
from envs.vector import place

Chooser = Callable[[Tensor], Tensor]  # the env's state -> actions

POSITIONS = np.array([-1, 0, 1])
PROFILES = Path(__file__).parents[1] / "tune_configs" / "profiles"
SECTIONS = ("env", "network", "learner", "train")
# The classic learner is measured on the first set of features, with all that it can read of its account.
INPUTS: dict[str, Any] = {
    "feature_set": 1,
    "account_inputs": ("position", "open_profit", "time_in_trade", "drawdown"),
}
CLASSIC: dict[str, Any] = {"env": INPUTS, "train": {"keep": "best"}}


def profile_settings(
    profile: str, seed: int = 0, kind: str = "classic", **changes: dict[str, Any]
) -> AgentSettings:
    """A profile's fixed settings for one learner, with `changes` to its sections."""
    tables = tomllib.loads((PROFILES / f"{profile}.toml").read_text())
    chosen = {"learner": {"kind": kind}} | (CLASSIC if kind == "classic" else {})
    layers: list[dict[str, Any]] = [changes, chosen, tables[kind], tables]
    sections = {name: dict(ChainMap(*(layer.get(name, {}) for layer in layers))) for name in SECTIONS}
    return AgentSettings(seed=seed, **sections)


def best_actions(feedback: float, cost_ticks: float) -> tuple[NDArray, NDArray, float]:
    """Relative value iteration (Puterman 1994, section 8.5) on the simulation's own equations.

    Returns a grid of signals, the best action [position held, signal], and its profit in ticks a bar.
    """
    kept, shock = 1 - SIGNAL_WEIGHT + SIGNAL_WEIGHT * feedback, SIGNAL_WEIGHT * NOISE_TICKS
    signals = np.linspace(-6, 6, 801) * shock / np.sqrt(1 - kept**2)
    chance = np.exp(-0.5 * ((signals - kept * signals[:, None]) / shock) ** 2)  # [signal, next signal]
    chance /= chance.sum(1, keepdims=True)
    costs = cost_ticks * np.abs(POSITIONS - POSITIONS[:, None])[..., None]
    rewards = POSITIONS[:, None] * feedback * signals - costs  # [held, wanted, signal]
    values = np.zeros((3, len(signals)))
    for _ in range(500):
        q_values = rewards + values @ chance.T
        gain = q_values.max(1)[1, len(signals) // 2]
        values = q_values.max(1) - gain
    return signals, q_values.argmax(1), float(gain)


class PlantedEdge:
    """Sessions to train on, then to choose the checkpoint on, then unseen ones."""

    def __init__(
        self,
        edge: Any,
        strength: float = 1.0,
        seed: int = 0,
        sessions: tuple[int, int, int] = (104, 20, 100),
        device: str = "cpu",
    ) -> None:
        self.simulation = Simulation(sum(sessions), edge, strength, seed=seed)
        self.market = simulated_market(self.simulation)
        trained, validated, end = (count * SESSION_MINUTES for count in accumulate(sessions))
        self.fold = Fold(Window(self.market.warmup_bars, trained), Window(trained, validated))
        self.unseen = Window(validated, end)
        self.tensors = place(Pool(self.market, EnvSettings(**INPUTS)), device)

    def run(self, choose: Chooser, tensors: TensorRules | None = None) -> tuple[float, float]:
        """Net profit in dollars and contracts traded, for each unseen session. It starts and ends flat."""
        tensors = tensors or self.tensors
        edges = torch.from_numpy(session_edges(self.market, self.unseen) - 1).to(tensors.device)
        state, traded = tensors.new_state(edges[:-1], edges[1:]), torch.zeros_like(edges[1:])
        for _ in range(0, SESSION_MINUTES, tensors.rules.settings.decision_bars):
            held = Episodes.of(state).account.position
            state = tensors.step(state, choose(state))[0]
            traded += (Episodes.of(state).account.position - held).abs()
        _, last_bar, account = Episodes.of(state)
        left = account.position.abs()
        profit = account.net_worth - left * tensors.order_cost[last_bar] - tensors.terms.initial_cash
        return profit.double().mean().item() / MICRO, (traded + left).double().mean().item()

    @cached_property
    def best_profit_usd(self) -> float:
        market, tick_usd = self.market, CONTRACT.tick_size * CONTRACT.point_value_usd
        cost_ticks = self.tensors.rules.order_cost[0] / MICRO / tick_usd
        signals, actions, _ = best_actions(self.simulation.feedback, cost_ticks)
        moves = ((market.close - market.open) / TICK).tolist()
        signal = list(accumulate(moves, lambda last, move: last + SIGNAL_WEIGHT * (move - last)))
        nearest = np.searchsorted((signals[1:] + signals[:-1]) / 2, signal)
        table = torch.from_numpy(actions[:, nearest]).to(self.tensors.device)
        return self.run(lambda state: table[Episodes.of(state).account.position + 1, state[0]])[0]

    @cached_property
    def random_profit_usd(self) -> float:
        generator = torch.Generator(self.tensors.device).manual_seed(0)
        return self.run(lambda state: torch.empty_like(state[0]).random_(3, generator=generator))[0]

    def greedy(self, network: Network, tensors: TensorRules | None = None) -> tuple[float, float]:
        rules, score = tensors or self.tensors, scorer(network, Members(1, len(network.mean)))
        with torch.no_grad():
            return self.run(lambda state: score(rules.observe(state)[None])[0].argmax(-1), rules)

    def train(self, settings: AgentSettings) -> tuple[float, float]:
        """`greedy` of the checkpoint that the settings keep."""
        market = observed(as_universe(self.market), settings.env)
        job = fit_to_device(
            Job(settings, (self.fold,)), market, this_device(self.tensors.device.type == "cuda")
        )
        loop = Loop(place(Pool(market, settings.env), self.tensors.device), job)
        selection = ModelSelection(market, job, loop.network, None)
        for epoch in range(1, settings.train.epochs + 1):
            loop.epoch()
            selection.end_epoch(epoch, loop.validate() if job.validates(epoch) else None)
        loop.network.load_state_dict(selection.best_weights)
        return self.greedy(loop.network, loop.tensors)
