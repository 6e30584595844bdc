"""The networks that may add to the linear forecast. Each is plain torch, and knows nothing of members."""

from typing import ClassVar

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
        value, gate = self._first_layer(stretches).chunk(2, -1)
        gate = gate.tanh()
        return self.rest(torch.cat((value * gate, gate), -1))[..., 0]

    def penalty(self) -> Tensor:
        return LASSO * self.first.weight.norm(dim=0).sum()

    def _first_layer(self, stretches: Tensor) -> Tensor:
        return self.first(stretches)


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
        mixed = (self.earlier.weight / self.spread) @ stretches.mT
        averages = nn.functional.conv1d(mixed, self._kernels()[:, None], groups=WIDTH)
        return self.first(stretches[:, self.window - 1 :]) + averages.mT
