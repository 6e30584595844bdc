"""The networks that may add to the linear forecast. Each is plain torch, and knows nothing of members."""

from typing import ClassVar

from torch import Tensor, nn

FORECASTERS: dict[str, type["Forecaster"]] = {}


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
        """[batch, window, inputs], oldest first -> [batch], in usual deviations of a move."""
        raise NotImplementedError
