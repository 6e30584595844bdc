"""The settings that only the forecast learner reads. The fields that both read have its defaults."""

from typing import Literal

from pydantic import Field

from envs.settings import Section


class PriorSettings(Section):
    """Those in which the members of one ensemble may differ."""

    risk_price: float = Field(0.25, ge=0, le=1000)
    """The least Sharpe ratio, before costs, that a position must promise for the time that it is held."""
    doubt: float = Field(2.0, ge=1e-6, le=1e6)
    """The prior odds against a signal, or an edge over all features. Lower finds fainter ones, and noise."""
    rule_trust: float = Field(1.0, ge=0, le=10)
    """Multiplies the Sharpe ratio that each rule is expected to have before any bar is seen."""
    half_life_years: float = Field(0.0, ge=0, le=1000)
    """A training bar counts half for each such span of its age. With 0, the bars choose how they fade."""
    horizon: Literal[0, 1, 4, 16, 64] = 0
    """The decisions whose mean forecast sizes a bet. With 0, the fewest that pay for it."""


class ForecastSettings(PriorSettings):
    library: bool = True
    """Start from the library's rules at their published weights. Off: they are features like any other."""
    signals: int = Field(4, ge=0, le=32)
    """Most signals that may be selected for the network. With 0 there is only the linear path."""
    tail_aversion: float = Field(0.0, ge=0, le=1000)
    """In the price on risk, a loss of over two usual deviations counts this many times more."""
    blend: tuple[PriorSettings, ...] = Field((), max_length=64)
    """Tables of the five settings above `library`. The seeds of an ensemble take them in turn instead."""

    def priors_of(self, seed: int) -> PriorSettings:
        return self.blend[seed % len(self.blend)] if self.blend else self


class ForecastNetworkSettings(Section):
    forecaster: str = "window"
    """The network behind the gate: `mlp`, `window`, `none`, or the name of your own."""
    spread_hidden: int = Field(32, ge=0, le=1024)
    """Width of the layer from which C51 learns each move's spread and tails. With 0 it learns neither."""


READS = (
    *(f"learner.{name}" for name in ForecastSettings.model_fields),
    *(f"network.{name}" for name in ForecastNetworkSettings.model_fields),
)
