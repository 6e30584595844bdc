"""Which weights are kept: every tenth epoch's, the last good ones, and the last or best validated."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel
from torch import Tensor

from algos.job import Job
from algos.network import Network
from algos.policy import Policy
from algos.validation import Validation, sharpe, sharpe_error
from data.universe import Universe


class Best(BaseModel):
    """What the best checkpoint earned on validation. Each list has an entry for each fold."""

    epochs: list[int]
    session_profit_usd: list[list[float]]
    session_reward: list[list[float]]


class ModelSelection:
    """Writes into `folder`, or nowhere if it is None."""

    def __init__(self, market: Universe, job: Job, network: Network, folder: Path | None) -> None:
        self._market, self._job, self._network, self._folder = market, job, network, folder
        self.best: Best | None = None
        self.best_weights: dict[str, Tensor] = {}
        self._latest: Policy | None = None
        self._validation: Validation | None = None

    def end_epoch(self, epoch: int, validation: Validation | None) -> None:
        """Call only with weights that are known to be finite."""
        latest = self._latest = Policy.of(self._network, self._market, self._job, epoch)
        self._validation = validation
        if epoch % self._job.settings.train.save_every_epochs == 0:
            self._save(latest, f"epoch_{epoch}")
        if validation is not None:
            self._consider(epoch, latest.weights, validation)

    def report(self, train_seconds: float) -> dict[str, Any]:
        """What an epoch's result says of the training so far. Counts are summed over the members."""
        assert self._latest is not None
        job, epoch = self._job, self._latest.info.folds[0].epoch
        calibration = self._validation and self._validation.calibration
        updates = epoch * job.updates_per_epoch * len(job.members)
        return {
            "epoch": epoch,
            "session_profit_usd": self._validation and self._validation.session_profit_usd,
            "validation_score": self._validation and self._score(self._validation.session_profit_usd),
            "calibration": calibration and calibration.scalars(),
            "best": self.best_figures(),
            "throughput": {
                "updates": updates,
                "samples": updates * job.batch_size,
                "env_steps": epoch * job.steps_per_epoch * job.settings.env.num_envs * len(job.members),
                "train_seconds": train_seconds,
            },
        }

    def best_figures(self) -> dict[str, Any] | None:
        if self.best is None:
            return None
        return {
            "score": self._score(self.best.session_profit_usd),
            "score_error": sharpe_error(
                np.concatenate(self.best.session_profit_usd), self._market.sessions_a_year
            ),
            "reward": float(np.concatenate(self.best.session_reward).mean()),
            "epoch": max(self.best.epochs),
            "session_profit_usd": self.best.session_profit_usd,
        }

    def finish(self) -> None:
        if self._latest is not None and self._folder is not None:
            earlier = set(self._folder.glob("*_final_epoch*.safetensors"))  # left by an interruption
            path = self._save(self._latest, f"final_epoch{self._latest.info.folds[0].epoch}")
            for stale in earlier - {path}:
                stale.unlink()

    def restore(self, epoch: int, best: Any, best_weights: dict[str, Tensor]) -> None:
        self._latest = Policy.of(self._network, self._market, self._job, epoch)
        self.best = Best(**best) if best else None
        self.best_weights = {name: tensor.clone() for name, tensor in best_weights.items()}
        self._save_best()

    def _consider(self, epoch: int, weights: dict[str, Tensor], validation: Validation) -> None:
        profits = validation.session_profit_usd
        better = folds = list(range(len(profits)))
        if self.best is None:
            self.best = Best(epochs=[epoch] * len(folds), session_profit_usd=profits, session_reward=profits)
            self.best_weights = {name: tensor.clone() for name, tensor in weights.items()}
        elif self._job.settings.train.keep == "best":
            kept = self.best.session_profit_usd
            if self._job.best_epoch_per_fold:
                better = [fold for fold in folds if self._score([profits[fold]]) > self._score([kept[fold]])]
            elif not self._score(profits) > self._score(kept):
                better = []

        for fold in better:
            self.best.epochs[fold] = epoch
            self.best.session_profit_usd[fold] = profits[fold]
            self.best.session_reward[fold] = validation.session_reward[fold]
            rows = self._job.members.rows(fold=fold)
            for name, tensor in weights.items():
                self.best_weights[name][rows] = tensor[rows]
        if better:
            self._save_best()

    def _score(self, profits: list[list[float]]) -> float:
        """Of the sessions of these folds together."""
        return sharpe(np.concatenate(profits), self._market.sessions_a_year)

    def best_policy(self) -> Policy | None:
        if self.best is None or self._latest is None:
            return None
        info, epochs = self._latest.info, self.best.epochs
        folds = tuple(fold.model_copy(update={"epoch": epochs[n]}) for n, fold in enumerate(info.folds))
        return Policy(self.best_weights, info.model_copy(update={"folds": folds}))

    def _save_best(self) -> None:
        if best := self.best_policy():
            self._save(best, "best")

    def _save(self, policy: Policy, name: str) -> Path | None:
        if self._folder is None:
            return None
        path = self._folder / f"{self._job.settings.train.algo}_{name}.safetensors"
        policy.save(path)
        return path
