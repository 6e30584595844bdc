"""The networks that may add to the linear forecast. Each is plain torch, and knows nothing of members."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

FORECASTERS: dict[str, type["Forecaster"]] = {}
WIDTH = 16
LASSO = 0.4  # the length of an input's weights that costs as much as one standard error of the fit


class Forecaster(nn.Module):
    """Forecasts the next move from the standardised features of the last `window` bars.

    A subclass gives itself a `name`, which `network.forecaster` selects and a policy stores.
    """

    window: ClassVar[int] = 1

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            FORECASTERS[name] = cls

    def __init__(self, inputs: int) -> None:
        super().__init__()

    def forward(self, bars: Tensor) -> Tensor:
        """[batch, window, inputs], oldest first -> [batch], in tenths of a recent move."""
        raise NotImplementedError

    def along(self, stretches: Tensor) -> Tensor:
        """At each bar that has its window: [stretches, window - 1 + bars, inputs] -> [stretches, bars]."""
        windows = stretches.unfold(1, self.window, 1).mT
        return self(windows.flatten(0, 1)).view(windows.shape[:2])

    def prepare(self, stretches: Tensor) -> None:
        """Called before it learns, with some of its training bars."""

    def penalty(self) -> Tensor | float:
        """Added to the loss, over the root of the number of training bars."""
        return 0.0


class SelectingMlp(Forecaster, name="mlp"):
    """A group lasso (Yuan and Lin 2006) drives the weights of most inputs to 0.

    Half of the first layer gates the other half, so that one unit can be a trend on heavy volume.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs)
        self.first = nn.Linear(inputs, WIDTH)
        self.rest = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 1))
        nn.init.uniform_(self.first.weight, -0.5 / inputs**0.5, 0.5 / inputs**0.5)

    def forward(self, bars: Tensor) -> Tensor:
        return self.along(bars)[:, -1]

    def along(self, stretches: Tensor) -> Tensor:
        hidden, activation, last = self.rest
        value, gate = self._first_layer(stretches).chunk(2, 1)
        gate = gate.tanh()
        return _across(last, activation(_across(hidden, torch.cat((value * gate, gate), 1))))[:, 0]

    def penalty(self) -> Tensor:
        return LASSO * self.first.weight.norm(dim=0).sum()

    def _first_layer(self, stretches: Tensor) -> Tensor:  # [stretches, WIDTH, bars]
        return _across(self.first, stretches.mT)


class WindowNetwork(SelectingMlp, name="window"):
    """Each unit of the first layer also averages its own mix of the inputs over the window.

    The average is exponential, at a rate that the unit learns: a diagonal state space (Gu et al. 2022).
    """

    window = 64
    lag: Tensor  # [window]
    spread: Tensor  # [inputs] the deviation of each one's average

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs)
        self.earlier = nn.Linear(inputs, WIDTH, bias=False)
        nn.init.uniform_(self.earlier.weight, -0.5 / inputs**0.5, 0.5 / inputs**0.5)
        self.log_rate = nn.Parameter(torch.full((WIDTH, 1), -3.0))
        self.register_buffer("lag", torch.arange(self.window - 1.0, -1, -1))
        self.register_buffer("spread", torch.ones(inputs))

    def prepare(self, stretches: Tensor) -> None:
        averages = self._kernels().mean(0) @ stretches[:, : self.window]
        self.spread.copy_(averages.square().mean(0).sqrt().clamp(min=0.05))

    def penalty(self) -> Tensor:
        return super().penalty() + LASSO * self.earlier.weight.norm(dim=0).sum()

    def _kernels(self) -> Tensor:  # [WIDTH, window]
        return (-self.log_rate.exp() * self.lag).softmax(-1)

    def _first_layer(self, stretches: Tensor) -> Tensor:
        mixed = torch.bmm((self.earlier.weight / self.spread).expand(len(stretches), -1, -1), stretches.mT)
        return super()._first_layer(stretches[:, self.window - 1 :]) + self._averages(mixed)

    def _averages(self, mixed: Tensor) -> Tensor:
        """Fourier transforms learn faster. It trades without them: later bars would sway their rounding."""
        if not self.training:
            return nn.functional.conv1d(mixed, self._kernels()[:, None], groups=WIDTH)
        bars = mixed.shape[-1]
        size = bars + -bars % self.window
        spectrum = torch.fft.rfft(mixed, size) * torch.fft.rfft(self._kernels().flip(-1), size)
        return torch.fft.irfft(spectrum, size)[..., self.window - 1 : bars]


def _across(layer: Any, units: Tensor) -> Tensor:
    """A linear layer on [stretches, units, bars]. With so few units, it is quicker to have the bars last."""
    return torch.baddbmm(layer.bias[:, None], layer.weight.expand(len(units), -1, -1), units)
