"""A trained network with all that is needed to run it, as one safetensors file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import safetensors.torch
import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor

from algos.inputs import Inputs
from algos.job import Job
from algos.learners import learner_of
from algos.members import Members
from algos.network import KINDS, Network
from algos.own.code import NAMED, code_of, load_code, networks_in, unregistered
from algos.own.stored import CodeInfo, CodeNeededError
from algos.scoring import Ensemble
from algos.settings import AgentSettings
from data.features.built_in import BOUNDS, FEATURES_VERSION
from data.features.sets import extra_features, is_built_in, is_chosen
from data.instruments.calendars import Calendar
from data.instruments.contracts import Contract, family_of
from data.market import Market
from data.store.sizes import full_size
from data.universe import Universe, as_universe
from migrations.formats import require_released
from migrations.networks import upgraded_networks
from migrations.policies import upgraded_policy
from ops.errors import RunError
from ops.files import write_atomically
from ops.policy_file import METADATA_KEY, read_policy_info, weights_hash

FORMAT = 6


class Size(NamedTuple):
    """How much a fold trades, by the evidence before it."""

    share: float  # of full size. At 0 it stays out
    reason: str | None = None  # why that is under 1

    def as_fields(self) -> dict[str, Any]:
        """As a fold's description and the summary have it."""
        stays_out = None if self.share else self.reason
        return {"size": self.share, "size_reason": self.reason, "stays_out": stays_out}


FULL_SIZE = Size(1.0)


class FoldInfo(BaseModel, frozen=True):
    train: tuple[str, str]
    validation: tuple[str, str]
    epoch: int  # after which these weights were taken
    size: float = Field(default=1.0, ge=0, le=1)  # the share of full size that it trades at
    size_reason: str | None = None  # why that is under 1
    stays_out: str | None = None  # that reason, if the size is 0; it then holds no position

    @property
    def forecast_scale(self) -> float:
        """One that stays out keeps its whole forecast, which shows what it held back."""
        return self.size or 1.0


class MarketInfo(BaseModel, frozen=True):
    symbol: str  # of the bars; the contract may be another size
    contract: Contract
    calendar: Calendar
    rolls_per_year: int | None = None  # as --contracts gave it
    full_size: Contract | None = None  # only if env.micros chose the contract in its place

    @classmethod
    def of(cls, market: Market) -> Self:
        return cls(
            symbol=market.symbol,
            contract=market.contract,
            calendar=market.calendar,
            rolls_per_year=market.description.get("rolls_per_year"),
            full_size=full_size(market) if "full_size" in market.description else None,
        )


class Expected(BaseModel, frozen=True):
    """What the run's holdout was like at full size. Paper trading is held against it."""

    span: tuple[str, str]
    daily_pnl_usd: tuple[float, ...]
    daily_trades: tuple[int, ...]
    feature_low: tuple[float, ...]  # for each feature
    feature_high: tuple[float, ...]
    feature_step: tuple[float, ...]  # its mean change from bar to bar
    tries: int = 1  # that its verdict allowed for


class PolicyInfo(BaseModel, frozen=True):
    format: int = FORMAT
    symbol: str
    simulated: bool
    demo: bool = False
    markets: tuple[MarketInfo, ...]
    bar_ns: int
    feature_names: tuple[str, ...]
    features_version: int = FEATURES_VERSION
    settings: AgentSettings
    kind: str  # of the network
    network: dict[str, Any]  # its shape
    code: CodeInfo | None = None  # the user's file, if it defines the network
    folds: tuple[FoldInfo, ...]
    inputs: Inputs = Inputs()
    expected: Expected | None = None
    notes: tuple[str, ...] = ()  # that whoever trades it should be told

    @property
    def contract(self) -> Contract:
        """The first market's."""
        return self.markets[0].contract

    @property
    def calendar(self) -> Calendar:
        """The first market's."""
        return self.markets[0].calendar


@dataclass(frozen=True)
class Policy:
    """One ensemble for each fold that it was trained on. The weights are on the CPU."""

    weights: dict[str, Tensor]
    info: PolicyInfo
    file: Path | None = field(default=None, compare=False)  # that it was loaded from

    @classmethod
    def of(cls, network: Network, market: Universe, job: Job, epoch: int) -> Self:
        """A copy of the weights as they are now."""
        folds = [
            FoldInfo(train=market.span(*fold.train), validation=market.span(*fold.validation), epoch=epoch)
            for fold in job.folds
        ]
        is_own = job.code and code_of(job.code).defines_any(networks_in(network.kind, network.shape))
        info = PolicyInfo(
            symbol=market.symbol,
            simulated=market.simulated,
            demo=market.description.get("demo", False),
            markets=tuple(map(MarketInfo.of, market.markets)),
            bar_ns=market.bar_ns,
            feature_names=market.feature_names,
            settings=job.settings,  # of a run's, only the agent's are saved
            kind=network.kind,
            network=network.shape,
            code=CodeInfo.of(job.code) if job.code and is_own else None,
            folds=tuple(folds),
            inputs=Inputs.of(market.markets),
        )
        return cls(snapshot(network), info)

    @classmethod
    def load(cls, path: Path | str, code: Path | str | None = None) -> Self:
        """It runs no code but the file `code`, which a network of the user's own needs once in a process."""
        path = Path(path)
        described = read_policy_info(path)
        require_released(path, described["format"], (1, 5, FORMAT))
        weights = safetensors.torch.load(path.read_bytes())
        try:
            if described["format"] < FORMAT:
                described = upgraded_policy(described, weights)
                weights = upgraded_networks(weights)
            info = PolicyInfo.model_validate(described | {"format": FORMAT})
        except (ValidationError, KeyError) as error:
            raise RunError(f"The description in {path} is damaged ({error}). Fetch it again.") from error
        if code is not None:
            load_code(code)
        policy = cls(weights, info, path.resolve())
        policy._find_network()
        return policy

    @classmethod
    def joined(cls, policies: Sequence[Self]) -> Self:
        """The folds of all, which were trained apart with the same settings."""
        first, folds = policies[0], tuple(fold for policy in policies for fold in policy.info.folds)
        weights = {name: torch.cat([policy.weights[name] for policy in policies]) for name in first.weights}
        return cls(weights, first.info.model_copy(update={"folds": folds}))

    def save(self, path: Path) -> None:
        checksum = weights_hash(safetensors.torch.save(self.weights))
        described = json.dumps(self.info.model_dump(mode="json") | {"sha256": checksum})
        write_atomically(path, safetensors.torch.save(self.weights, {METADATA_KEY: described}))

    @property
    def members(self) -> Members:
        return Members(len(self.info.folds), self.info.settings.network.ensemble)

    def learned_on(self, symbol: str) -> MarketInfo | None:
        """The market of this product, or else of another size of it. None if it has seen neither."""
        markets = self.info.markets
        same = (market for market in markets if symbol in (market.symbol, market.contract.root))
        kin = (market for market in markets if family_of(symbol) == family_of(market.symbol))
        return next(same, None) or next(kin, None)

    def fold(self, index: int) -> Self:
        """The ensemble of one fold, as a policy of its own."""
        rows = self.members.rows(fold=range(self.members.folds)[index])
        return self._part(rows, folds=(self.info.folds[index],))

    def seed(self, index: int) -> Self:
        """One member of each fold's ensemble."""
        return self._part(self.members.rows(seed=index), settings=self.info.settings.of_seed(index))

    def sized(self, sizes: Sequence[Size]) -> Self:
        """With a size for each fold. The weights stay as they were trained."""
        folds = zip(self.info.folds, sizes, strict=True)
        marked = tuple(fold.model_copy(update=size.as_fields()) for fold, size in folds)
        return replace(self, info=self.info.model_copy(update={"folds": marked}))

    def expecting(self, expected: Expected | None) -> Self:
        return replace(self, info=self.info.model_copy(update={"expected": expected}))

    def network(self) -> Network:
        self._find_network()
        network = KINDS[self.info.kind](len(self.members), **self.info.network)
        network.load_state_dict(self.weights)
        return network.requires_grad_(False)

    def ensemble(self, index: int) -> Ensemble:
        """The networks of one fold, ready to trade at its size."""
        settings, is_pooled = self.info.settings, len(self.info.markets) > 1
        network = self.fold(index).network()
        network.scale_forecast(self.info.folds[index].forecast_scale, bool(settings.env.target_volatility))
        return learner_of(settings).ensemble(network, settings, is_pooled)

    def reading(self, markets: Market | Universe) -> Universe:
        """With the built-in features that this was trained on. Refuses markets that it cannot read."""
        ours, dropped = self.info.feature_names, self.info.settings.env.drop_features
        for market in (universe := as_universe(markets)).markets:
            extra = [name for name in extra_features(market) if name in ours or is_chosen(name, (), dropped)]
            later = (name for name in ours if is_built_in(name) and name not in BOUNDS)
            names = *(name for name in ours if name in BOUNDS), *extra, *later
            self.check(replace(market, feature_names=names))
        return universe.showing(ours)

    def _find_network(self) -> None:
        """Makes the names of its classes mean those that it was trained with, or refuses."""
        names, code = networks_in(self.info.kind, self.info.network), self.info.code
        if code is None:
            if lacking := unregistered(names):
                raise RunError(
                    f"{self.file or 'The policy'} has a network of an unknown kind, {lacking[0]}. Give the "
                    "file that defines it with --code (from Python, `code`), or use the release that made it."
                )
        elif code.digest in NAMED:
            NAMED[code.digest].register()
        else:
            others = [other.script.path for other in NAMED.values() if other.defines_any(names)]
            asked = code.asked_for(others[-1] if others else None, self.file)
            raise CodeNeededError(f"The policy has a network from {asked} From Python, pass it as `code`.")

    def _part(self, rows: list[int], **info: Any) -> Self:
        weights = {name: tensor[rows] for name, tensor in self.weights.items()}
        return replace(self, weights=weights, info=self.info.model_copy(update=info))

    def check(self, market: Market) -> None:
        """Refuse bars or features that this policy was not trained to read."""
        if self.info.features_version != FEATURES_VERSION:
            raise RunError(
                f"The policy reads version {self.info.features_version} of the features, and this release "
                f"computes version {FEATURES_VERSION}. Use the release that trained it."
            )
        ours, theirs = self.info.feature_names, market.feature_names
        self.info.inputs.require_same(Inputs.of([market]), ours)  # first, since an edit may rename a feature
        if ours != theirs:
            missing, extra = [n for n in ours if n not in theirs], [n for n in theirs if n not in ours]
            moved = [name for name, other in zip(ours, theirs, strict=False) if name != other]
            if rules := [name for name in missing if name in self.info.settings.env.rules]:
                raise RunError(
                    f"The policy reads the rule {', '.join(rules)}. Give its file with --features."
                )
            if missing:
                cause = f"lacks the features {', '.join(missing)}"
            elif extra:
                cause = f"has the extra features {', '.join(extra)}"
            else:
                cause = f"has the features {', '.join(moved)} in another order"
            raise RunError(f"The data {cause}. Load it with the data flags that the policy was trained with.")
        if market.bar_ns != self.info.bar_ns:
            raise RunError(
                f"The policy reads bars of {self.info.bar_ns / 1e9:g} s and the data has bars of "
                f"{market.bar_ns / 1e9:g} s. Pass --bar, or give other data."
            )


def snapshot(network: Network) -> dict[str, Tensor]:
    return {name: tensor.to(torch.device("cpu"), copy=True) for name, tensor in network.state_dict().items()}
