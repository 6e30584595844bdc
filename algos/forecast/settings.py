"""The settings that only the forecast learner reads. The fields that both read have its defaults."""

from pydantic import Field

from envs.settings import Section


class ForecastSettings(Section):
    risk_price: float = Field(0.25, ge=0, le=1000)
    """The least Sharpe ratio, before costs, that a position must promise for the time that it is held."""
    library: bool = True
    """Start from the library's rules at their published weights. Off: they are features like any other."""
    signals: int = Field(4, ge=0, le=32)
    """Most signals that may be selected for the network. With 0 there is only the linear path."""
    doubt: float = Field(2.0, ge=1e-6, le=1e6)
    """The prior odds against a signal, or an edge over all features. Lower finds fainter ones, and noise."""


READS = tuple(f"learner.{name}" for name in ForecastSettings.model_fields)
