"""What a network thinks of each action. Acting, validation, backtests and the live policy all ask here."""

from collections.abc import Callable

from torch import Tensor

from algos.members import Members
from algos.network import Network

Scorer = Callable[[Tensor], Tensor]  # [folds, batch, observation] -> [folds, batch, actions]


def scorer(network: Network, members: Members | None = None, fast: bool = True) -> Scorer:
    """The mean score of each fold's `members`; without them, each member's own. Ask anew after an update."""
    score: Scorer = network
    if fast and network.mean.is_cpu:
        from algos.cpu.inference import twin_of  # so that a GPU machine needs no Numba

        score = twin_of(network) or network
    if members is None:
        return score
    return lambda observation: members.fold_means(score(members.from_folds(observation)))


def scorer_from_every_position(network: Network, members: Members) -> Scorer | None:
    """-> [folds, batch, positions, actions], if `network` is one that the CPU's forecast loops cover."""
    from algos.cpu.forecast import CompiledForecast, is_covered
    from algos.cpu.inference import twin_of

    if not (is_covered(network) and isinstance(twin := twin_of(network), CompiledForecast)):
        return None
    return lambda observation: members.fold_means(twin.from_every_position(members.from_folds(observation)))
