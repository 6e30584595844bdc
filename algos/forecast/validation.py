"""The forecast learner's validation, which scores all its decisions at once, on the trial's device."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from algos.forecast.network import ForecastNetwork
from algos.forecast.scoring import MOST_SCORES, ForecastEnsemble, Observed
from algos.forecast.tables import fitted_part
from algos.job import Job
from algos.validation import Validator
from data.rolling import Integers, starts_of_runs
from envs.ledger import Account, wanted_position
from envs.record import Orders
from envs.rules import Rules, Window
from envs.tensors import TensorRules, rows

MOST_GPU_SCORES = 2**22  # in one batch
Found = TypeVar("Found")


class ForecastValidator(Validator):
    """No update changes the spread head or the forecasters, so their readings serve every epoch."""

    def __init__(self, network: ForecastNetwork, tensors: TensorRules, job: Job) -> None:
        super().__init__(network, tensors, job)
        self._fitted: list[tuple[bytes, ...]] = []
        self._kept: dict[int, dict[tuple, Any]] = {}  # by fold

    def _ensemble(self, network: ForecastNetwork, fold: int) -> ForecastEnsemble:
        if not fold and (fitted := fitted_part(self.network)) != self._fitted:  # as after a checkpoint
            self._fitted, self._kept = fitted, {}
        return _ValidatedEnsemble(network, self.tensors, self.job, fold, self._kept.setdefault(fold, {}))


class _ValidatedEnsemble(ForecastEnsemble):
    """Its observations are tensors on the device. It knows only its fold's validation window."""

    def __init__(
        self, network: ForecastNetwork, tensors: TensorRules, job: Job, fold: int, kept: dict[tuple, Any]
    ) -> None:
        pool = tensors.rules
        super().__init__(network, job.settings, len(pool.market_rules) > 1, exact=False)
        self._tensors, self._kept = tensors, kept
        places = zip(pool.starts, pool.own_rows(job.folds[fold].validation), strict=True)
        self._places = dict(zip(pool.market_rules, places, strict=True))

    def observations(self, rules: Any, closes: Integers, accounts: Account | None = None) -> Any:
        read, readings = self._once(self._read, rules)
        inputs = rules.account_inputs_at(closes, accounts).astype(np.float32)
        place = rows(readings, self._placed(read.searchsorted(closes)))
        return torch.cat((self._features(rules, closes), self._placed(inputs), place), 1)

    def orders(self, rules: Rules, window: Window, account: Account) -> Orders:
        """The table of answers is read back once."""
        decisions, terms, device = rules.decisions(window), rules.terms, self._tensors.device
        decisions = decisions[self.heeded(rules, window.start - 1 + decisions)]
        held = torch.arange(-terms.max_position, terms.max_position + 1, device=device)
        most = MOST_SCORES if device.type == "cpu" else MOST_GPU_SCORES
        wanted, answers = np.zeros((window.bars, len(held)), np.int8), []
        for part in filter(len, np.array_split(decisions, 1 + len(decisions) * len(held) ** 2 // most)):
            seen = self._for_members(self.observations(rules, window.start - 1 + part))
            action = self.members.fold_means(self._score.from_every_position(seen))[0].argmax(-1)
            answers.append(wanted_position(action, held, terms).to(torch.int8))
        if answers:
            wanted[decisions] = torch.cat(answers).cpu().numpy()
        return Orders(wanted, rules.decided(window))

    def _observed(self, rules: Rules, window: Window, most: int) -> Observed | None:
        return self._once(super()._observed, rules, window, most)

    def _read(self, rules: Rules) -> tuple[Integers, Tensor]:
        """The closes of its decisions, those before its sessions, and its last; and their readings."""
        window = self._places[rules][1]
        is_step = rules.decided(window) | starts_of_runs(rules.market.session[slice(*window)])
        closes = window.start - 1 + np.flatnonzero(np.append(is_step, True))
        parts = np.array_split(closes, 1 + len(closes) // MOST_SCORES)
        slot = torch.cat([self.network.slot(self._features(rules, part)) for part in parts])
        return closes, self._reader.at(rules, closes, slot)

    def _once(self, work: Callable[..., Found], *arguments: Any) -> Found:
        if (key := (work.__name__, *arguments)) not in self._kept:
            self._kept[key] = work(*arguments)
        return self._kept[key]

    def _features(self, rules: Rules, closes: Integers) -> Tensor:
        return rows(self._tensors.features, self._placed(self._places[rules][0] + closes))

    def _placed(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._tensors.device)
