"""The forecast learner's Q-network. A move's distribution and a continuation are learned; the rest is known.

With `a` as a share of the largest position, and all in units of recent volatility:

    G(s, a)       = (1 + survival) / 2 * (a * forecast(s) - price * a**2 * risk(s, a))
                    + cost * |a| * (gamma * survival * continuation(s, a) - (1 - survival))
    Q(s, held, a) = G(s, a) - cost * |a - held|

`survival` is the chance that no stop or target ends the trade, which would on average be halfway.
So staying out is worth exactly 0. The continuation lies within ±1: a position that is already held can
save the cost of entering it at the next decision, or cost that of leaving it, and no more.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from algos.forecast.descent import flat_weights, load_flat, seeded
from algos.forecast.distribution import support_of
from algos.forecast.forecasters import FORECASTERS, Forecaster
from algos.forecast.memory import PERIODS
from algos.forecast.readings import INPUT_EDGE, LEARNED, READINGS, RISK, SCALE, SURVIVAL, Reader, Scaler
from algos.forecast.spread import SLOTS, SpreadHead
from algos.network import Layer, Network
from data.times import SESSION_MINUTES
from envs.tensors import rows

GAIN = 20.0  # Adam moves every weight at one rate, and a forecast's have this much further to go
LEAST_COST = 1e-6
STATE_INPUTS = 3  # that the trunk reads before the signals, the horizons and the risk
HORIZONS = (4, 16, 64)  # decisions, over which the forecast's mean is forecast too
SHAPES = 3  # see `shaped`
TERMS_A_SIGNAL = 6
RISK_POWER = 0.5  # about half of what sets one move's deviation apart lasts as long as a bet
NO_FORECASTER = "none"
CROSS_FOLDS = 3  # forecasters of a member. The kth did not learn from every third period, from the kth on


class State(NamedTuple):
    """What no weight has a say in. Each is [members, batch, ...]."""

    signals: Tensor  # [..., signals + 1] the last is the forecaster's output
    slot: Tensor  # the half hour of the next bar's open
    cost: Tensor  # of trading the largest position once
    scale: Tensor  # of the move
    risk: Tensor  # [..., 2] of a short position and of a long one, where 1 is usual
    survival: Tensor  # [..., 2] likewise


class View(NamedTuple):
    """What the network makes of a state. Each is [members, batch, ...]."""

    forecast: Tensor
    state: State
    embedding: Tensor
    continuation_logits: Tensor  # [..., positions] of (1 + continuation) / 2


class ForecastNetwork(Network, kind="forecast"):
    """`columns` are those of the position and the cost, then of the clock's sine and cosine, if any.

    The last of the features are flags for so many asset `classes`. An observation may end with its bar's
    readings. Without them it is read alone, with no earlier bars and no stops.
    """

    factors: Tensor  # [members, 1, 2 * terms] each term's first input, then each one's second
    shapes: Tensor  # [members, SHAPES, terms] 1 at each term's shape
    hours: Tensor  # [members, SLOTS, terms] each term's weight
    evidence: Tensor  # [members, signals, 5] each one's chance, two t-values, trust and size, as in `Signal`
    prior_mean: Tensor  # [members, inputs, 1] of the linear path's slopes
    linear_prior: Tensor  # [members, inputs, inputs] the slopes that each of its weights adds
    class_prior: Tensor  # [members, inputs, 1] the deviation of an asset class's slopes from those
    first_slopes: Tensor  # [members, inputs, 1] that were expected before any bar was seen
    sharpe_per_slope: Tensor  # [members, inputs, 1] that each input has alone, in one market before costs
    first_ns: Tensor  # [members, PERIODS] of its training window's periods
    memory: Tensor  # [members, PERIODS] how much the bars of each count
    lasting: Tensor  # [members, horizons, inputs, inputs] from the slopes of one step to each horizon's
    signals_lasting: Tensor  # [members, signals + 1, horizons] likewise
    bet_weight: Tensor  # [members, 1 + horizons] from the forecasts to a bet, where ±1 is an average one
    typical: Tensor  # [members, 1, 2] the size of a forecast and of a cost
    risk: Tensor  # [members, 1, 1]
    promise: Tensor  # [members, 1, 1] the net Sharpe ratio that its priors and its training lead it to expect
    log_histogram: Tensor  # [members, 1, atoms] of the moves over their scales
    is_read: Tensor  # [members, features] 1 if the spread head and the forecasters see it
    spread_weights: Tensor  # [members, weights] of the spread head, end to end
    forecaster_weights: Tensor  # [members, CROSS_FOLDS, weights] likewise
    gate: Tensor  # [members, 3] its t-value, weight and size, as in `Gate`
    usual_variance: Tensor  # [members] of the moves that it has a view on
    trade_decisions: Tensor  # [members] over which a stop may be touched

    def __init__(
        self,
        members: int,
        *,
        observation: int,
        features: int,
        columns: Sequence[int],
        hidden: Sequence[int],
        actions: int,
        max_position: int,
        signals: int,
        atoms: int,
        gamma: float,
        bar_minutes: int,
        decision_bars: int,
        only: int = 0,
        classes: int = 0,
        forecaster: str = NO_FORECASTER,
        spread_hidden: int = 0,
        tail_aversion: float = 0.0,
        forecaster_class: type[Forecaster] | None = None,
    ) -> None:
        shape = {
            name: value for name, value in locals().items() if name not in ("self", "members", "__class__")
        }
        del shape["forecaster_class"]
        trunk_inputs = STATE_INPUTS + (signals + 1) + len(HORIZONS) + 1
        super().__init__(members, observation, hidden, actions, trunk_inputs)
        self.trunk_inputs = trunk_inputs
        self.shape = shape | {"hidden": list(hidden), "columns": list(columns)}
        # It is kept, since another file, or an edit to this one, may take the name later.
        self.forecaster_class = forecaster_class or FORECASTERS.get(forecaster, Forecaster)
        self.features, self.signals, self.gamma, self.max_position = features, signals, gamma, max_position
        self.classes, self.takes_orders = classes, actions < 2 * max_position + 1
        terms, inputs = signals * TERMS_A_SIGNAL, 1 + features
        self.signal_weight = nn.Parameter(torch.zeros(members, 1, signals + 1))  # the last is the gate
        self.linear_weight = nn.Parameter(torch.zeros(members, inputs, 1 + classes))
        self.clock_bias = nn.Parameter(torch.zeros(members, SLOTS, hidden[0]))
        self.keeping = Layer(members, hidden[-1], 2 * max_position + 1)  # the continuation, as files name it
        for name, size in {
            "shapes": (SHAPES, terms),
            "hours": (SLOTS, terms),
            "evidence": (signals, 5),
            "prior_mean": (inputs, 1),
            "linear_prior": (inputs, inputs),
            "class_prior": (inputs, 1),
            "first_slopes": (inputs, 1),
            "sharpe_per_slope": (inputs, 1),
            "memory": (PERIODS,),
            "lasting": (len(HORIZONS), inputs, inputs),
            "signals_lasting": (signals + 1, len(HORIZONS)),
            "bet_weight": (1 + len(HORIZONS),),
            "typical": (1, 2),
            "risk": (1, 1),
            "promise": (1, 1),
            "log_histogram": (1, atoms),
            "is_read": (features,),
            "spread_weights": (len(flat_weights(self.new_head())) if spread_hidden else 0,),
            "forecaster_weights": (
                CROSS_FOLDS,
                len(flat_weights(self.new_forecaster())) if self.has_forecaster else 0,
            ),
            "gate": (3,),
            "usual_variance": (),
            "trade_decisions": (),
        }.items():
            self.register_buffer(name, torch.zeros(members, *size))
        self.register_buffer("factors", torch.zeros(members, 1, 2 * terms, dtype=torch.int64))
        self.register_buffer("first_ns", torch.zeros(members, PERIODS, dtype=torch.int64))
        self.horizons: Tensor
        self.register_buffer("horizons", torch.tensor(HORIZONS, dtype=torch.float32), persistent=False)
        self.of_signal: Tensor  # [terms, signals]
        self.register_buffer("of_signal", torch.eye(signals).repeat_interleave(TERMS_A_SIGNAL, 0), False)
        self.support: Tensor  # [atoms]
        self.positions: Tensor  # [positions] as shares of the largest
        self.register_buffer("support", support_of(atoms), persistent=False)
        self.register_buffer("positions", torch.arange(-max_position, max_position + 1) / max_position, False)

    @property
    def has_forecaster(self) -> bool:
        return self.shape["forecaster"] != NO_FORECASTER

    def new_head(self, seed: int = 0) -> SpreadHead:
        with seeded(seed):
            return SpreadHead(self.features, self.shape["spread_hidden"], self.shape["atoms"])

    def new_forecaster(self, seed: int = 0) -> Forecaster:
        with seeded(seed):
            return self.forecaster_class(self.features)

    def _like(self, members: int) -> Self:
        return type(self)(members, **self.shape, forecaster_class=self.forecaster_class)

    def scaler(self, member: int) -> Scaler:
        mean, deviation = (table[member, 0, : self.features] for table in (self.mean, self.deviation))
        return Scaler(mean, self.is_read[member] / deviation)

    def reader(self, member: int) -> Reader:
        """With copies of its weights."""
        head, by_fold = self.spread_weights[member], self.forecaster_weights[member]
        return Reader(
            self.scaler(member),
            load_flat(self.new_head(), head) if head.any() else None,
            [load_flat(self.new_forecaster(), weights) for weights in by_fold if self.gate[member, 1]],
            self.log_histogram[member, 0],
            self.usual_variance[member],
            self.shape["tail_aversion"],
            int(self.trade_decisions[member]),
        )

    def with_readings(self, observation: Tensor, earlier: Tensor | None = None) -> Tensor:
        """`earlier` [members, batch, bars, observation] are those before it, oldest first."""
        if observation.shape[-1] > self.shape["observation"]:
            return observation
        windows = (
            observation[:, :, None] if earlier is None else torch.cat((earlier, observation[:, :, None]), 2)
        )
        own = enumerate(zip(windows[..., : self.features], self.slot(observation), strict=True))
        readings = torch.stack([self.reader(member).of_windows(*bars) for member, bars in own])
        return torch.cat((observation, readings), -1)

    def forward(self, observation: Tensor) -> Tensor:
        held = observation[..., self.shape["columns"][0], None]
        return self.q_values(*self._values_and_cost(observation), held)

    def from_every_position(self, observation: Tensor) -> Tensor:  # [members, batch, positions, actions]
        """The Q-values, whichever position `observation` shows."""
        values, cost = self._values_and_cost(observation)
        shares = (held.expand(*cost.shape, 1) for held in self.positions)
        return torch.stack([self.q_values(values, cost, share) for share in shares], 2)

    def q_values(self, values: Tensor, cost: Tensor, held: Tensor) -> Tensor:
        q_values = values - cost[..., None] * (self.positions - held).abs()
        if self.takes_orders:
            index = ((held + 1) * self.max_position).round().long() + torch.arange(-1, 2, device=held.device)
            return q_values.gather(-1, index.clamp(0, 2 * self.max_position))
        return q_values

    def state(self, observation: Tensor) -> State:
        share, slot = observation[..., self.shape["columns"][1]], self.slot(observation)
        cost = share / (1 - share).clamp(min=LEAST_COST) / self.shape["decision_bars"] ** 0.5
        readings = self.with_readings(observation)[..., -READINGS:]
        signals = torch.cat((self._signals(observation, slot), readings[..., LEARNED:]), -1)
        of_move = (readings[..., columns] for columns in (SCALE, RISK, SURVIVAL))
        return State(signals, slot, cost.clamp(min=LEAST_COST), *of_move)

    def slopes(self) -> Tensor:  # [members, inputs, 1 + classes]
        """The linear path's, on the standardised inputs: those of all markets, then what each class adds."""
        shared, own = (GAIN * self.linear_weight).tensor_split([1], -1)
        return torch.cat((self.prior_mean + self.linear_prior @ shared, self.class_prior * own), -1)

    def forecasts(self, observation: Tensor, state: State) -> Tensor:  # [members, batch, 1 + horizons]
        """The next move, and then the mean move over each horizon. Of `observation` it reads the features."""
        (mean, deviation), slopes = self.input_scaling(), self.slopes()[:, None]
        slopes = torch.cat((slopes, self.lasting @ slopes), 1).movedim(1, -1).flatten(2) / deviation.mT
        # Centred first: a GPU rounds a product's factors to 10 bits, which a large mean would use up.
        parts = torch.baddbmm(slopes[:, :1], observation[..., : self.features] - mean[..., 1:], slopes[:, 1:])
        linear, of_classes = parts.tensor_split([1 + len(HORIZONS)], -1)
        if self.classes:
            flags = observation[..., self.features - self.classes : self.features, None] > 0.5
            linear = linear + (flags * of_classes.unflatten(-1, (self.classes, -1))).sum(-2)
        left = nn.functional.pad(self.signals_lasting, (1, 0), value=1.0)
        return linear.baddbmm(state.signals, GAIN * self.signal_weight.mT * left)

    def period(self, moment_ns: Tensor) -> Tensor:  # [bars] -> [members, bars]
        moments = moment_ns.expand(len(self.first_ns), -1).contiguous()
        return (torch.searchsorted(self.first_ns, moments, right=True) - 1).clamp(min=0)

    @torch.no_grad()
    def scale_forecast(self, size: float, with_risk: bool = False) -> None:
        self.signal_weight.mul_(size)
        self.linear_weight.mul_(size)
        self.prior_mean.mul_(size)
        self.risk.mul_(size if with_risk else 1)

    def view(self, forecasts: Tensor, state: State) -> View:
        """The trunk cannot move the forecasts that it sees: its targets have no noise, and would prevail."""
        (size, usual_cost), cost, forecast = self.typical.unbind(-1), state.cost, forecasts[..., 0]
        in_costs = forecasts[..., 1:] * self.horizons / cost[..., None]
        sizes = torch.stack((forecast / size, 4 * forecast / cost, (cost / usual_cost).log()), -1)
        signals = state.signals * (GAIN * self.signal_weight / size[..., None])
        risk = state.risk.mean(-1, keepdim=True).log()
        seen = torch.cat((sizes, signals, in_costs, risk), -1).detach().clamp(-INPUT_EDGE, INPUT_EDGE)
        embedding = (self.trunk[0](seen) + _of_slot(self.clock_bias, state.slot)).relu_()
        for layer in self.trunk[1:]:
            embedding = layer(embedding).relu_()
        return View(forecast, state, embedding, self.keeping(embedding))

    def position_values(self, view: View) -> Tensor:  # [members, batch, positions] G
        continuation = (view.continuation_logits / 2).tanh()
        state, positions = view.state, self.positions
        risk, survival = (
            torch.where(positions > 0, sides[..., 1:], sides[..., :1])
            for sides in (state.risk, state.survival)
        )
        gain = view.forecast[..., None] * positions - self.risk * positions**2 * risk
        ahead = (
            state.cost[..., None] * positions.abs() * (self.gamma * survival * continuation + survival - 1)
        )
        values = (1 + survival) / 2 * gain + ahead
        # A side that is not allowed is worth what staying out is, and has a cost on top.
        return values * (self.positions * self.shape["only"] >= 0) if self.shape["only"] else values

    def logits(self, forecast: Tensor, scale: Tensor) -> Tensor:  # [members, batch, atoms]
        """C51 on the move over its `scale`: the histogram, tilted so that its mean is the forecast.

        A free logit for each atom would spend the few bits that there are on the shape.
        """
        variance = self.log_histogram.exp() @ self.support**2
        return self.log_histogram + (forecast / scale / variance)[..., None] * self.support

    def input_scaling(self) -> tuple[Tensor, Tensor]:  # [members, 1, inputs]
        """The inputs are a constant, which is 0 standardised to 1, and then the features."""
        mean, deviation = self.mean[..., : self.features], self.deviation[..., : self.features]
        return nn.functional.pad(mean, (1, 0), value=-1.0), nn.functional.pad(deviation, (1, 0), value=1.0)

    def slot(self, observation: Tensor) -> Tensor:  # [members, batch]
        if len(self.shape["columns"]) == 2:
            return torch.zeros_like(observation[..., 0], dtype=torch.int64)
        sine, cosine = (observation[..., column].contiguous() for column in self.shape["columns"][2:])
        minute = (torch.atan2(sine, cosine) * (SESSION_MINUTES / 2 / math.pi)).round().long()
        return (minute + self.shape["bar_minutes"]) % SESSION_MINUTES // 30

    def _values_and_cost(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        state = self.state(observation)
        return self.position_values(self.view(self.forecasts(observation, state), state)), state.cost

    def _signals(self, observation: Tensor, slot: Tensor) -> Tensor:
        column = (self.factors - 1).clamp(min=0).expand(-1, slot.shape[1], -1)
        raw = observation.gather(-1, column) * (self.factors > 0)  # the constant is 0 until it is centred
        scaling = (table.gather(-1, self.factors) for table in self.input_scaling())
        first, second = standardised(raw, *scaling).tensor_split(2, -1)
        plain, sign, tail = shaped(first, raw[..., : first.shape[-1]])
        is_plain, is_sign, is_tail = self.shapes[:, :, None].unbind(1)
        value = (plain * is_plain).addcmul_(sign, is_sign).addcmul_(tail, is_tail).mul_(second)
        return value.mul_(_of_slot(self.hours, slot)) @ self.of_signal


def standardised(raw: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    return (raw - mean).div_(deviation).clamp_(-INPUT_EDGE, INPUT_EDGE)


def shaped(standard: Tensor, raw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """An input as it is, its sign, and how far it lies beyond one deviation."""
    return standard, raw.sign(), standard - standard.clamp(-1, 1)


def _of_slot(table: Tensor, slot: Tensor) -> Tensor:
    """[members, SLOTS, width] and [members, batch] -> [members, batch, width].

    On a GPU it is a product, since the gradient of an index is summed there in no fixed order.
    """
    if table.is_cpu:
        return rows(table.flatten(0, 1), slot + SLOTS * torch.arange(len(table))[:, None])
    return (slot[..., None] == torch.arange(SLOTS, device=slot.device)).to(table.dtype) @ table
