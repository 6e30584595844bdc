"""What a file for `--code` imports. See docs/research.md."""

from algos.classic.network import QNetwork
from algos.forecast.forecasters import Forecaster
from algos.network import Layer
from algos.own.loss import Batch
from algos.own.parts import loss, reward
from algos.own.reward import Step

__all__ = ["Batch", "Forecaster", "Layer", "QNetwork", "Step", "loss", "reward"]
