"""The two learners, as the one trainer sees them. Nothing else asks which it is."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from algos.classic import network as classic
from algos.classic.loss import ClassicLoss
from algos.classic.scoring import ClassicEnsemble
from algos.classic.validation import ClassicValidator
from algos.forecast import fitting as forecast
from algos.forecast.loss import ForecastLoss
from algos.forecast.scoring import ForecastEnsemble
from algos.forecast.tables import states_of, with_readings
from algos.forecast.validation import ForecastValidator
from algos.job import Job
from algos.loss import Loss
from algos.network import Network
from algos.own.loss import with_own_loss
from algos.scoring import Ensemble
from algos.settings import AgentSettings
from algos.validation import Validator
from envs.pool import Pool
from envs.tensors import TensorRules

Observer = Callable[[Tensor, Tensor], Tensor]  # from observations and their bars to what a network is shown


class Learner(NamedTuple):
    empty_network: Callable[[Pool, Job], Network]  # for weights to be loaded into
    new_network: Callable[[Pool, Job, torch.device], Network]  # on the CPU, though fitted on that device
    loss: type[Loss]
    observer: Callable[[Any, TensorRules, Job], Observer]  # of a network, in training
    validator: type[Validator]
    ensemble: type[Ensemble]
    batch_size: int  # unless one is set, or the windows are short
    bar_bytes: Callable[[Job, int], int]  # that it keeps of each bar, given the observation's size
    mostly_stays_out: bool  # at a Q of 0, so that neither is a sign of ill health


LEARNERS = {
    "classic": Learner(
        classic.empty_network,
        lambda pool, job, device: classic.new_network(pool, job),
        ClassicLoss,
        lambda *_: lambda observation, bar: observation,
        ClassicValidator,
        ClassicEnsemble,
        batch_size=512,
        bar_bytes=lambda job, observation: 0,
        mostly_stays_out=False,
    ),
    "forecast": Learner(
        forecast.empty_network,
        forecast.new_network,
        ForecastLoss,
        lambda *arguments: partial(with_readings, states_of(*arguments)),
        ForecastValidator,
        ForecastEnsemble,
        batch_size=2048,
        bar_bytes=forecast.bar_bytes,
        mostly_stays_out=True,
    ),
}


def learner_of(settings: AgentSettings) -> Learner:
    learner = LEARNERS[settings.learner.kind]
    return learner if settings.learner.loss == "none" else learner._replace(loss=with_own_loss(learner.loss))
