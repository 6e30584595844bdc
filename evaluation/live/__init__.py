"""A saved policy on bars that arrive one at a time. Public: `LivePolicy`."""

from evaluation.live.policy import LivePolicy

__all__ = ["LivePolicy"]
