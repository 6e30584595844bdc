"""A contract's tick on each date."""

import numpy as np
from numpy.typing import NDArray

from data.instruments.contracts import OLD_TICKS, Contract

_DECIMAL_STEPS = [float(f"{digits}e{power}") for digits in (1, 2, 2.5, 5) for power in range(-9, 6)]
_STEPS = np.unique([*_DECIMAL_STEPS, *(2.0**-power for power in range(3, 9))])
_MOST_TICKS_A_MOVE = 500  # features count a move up to 262,144 ticks, and prices may grow a hundredfold
_ROUNDING = 0.17  # of a tick: old files have 32nds to two decimals


def tick_on(contract: Contract, dates: NDArray[np.integer]) -> NDArray[np.float64]:
    """`dates` are sessions, in days since 1970."""
    old = OLD_TICKS.get(contract.root, {}) if contract.has_old_ticks else {}
    changes = np.array(list(old), "datetime64[D]").view(np.int64)
    return np.array([*old.values(), contract.tick_size])[changes.searchsorted(dates, "right")]


def estimated_tick(closes: NDArray[np.float64]) -> float:
    """The coarsest round step that nearly all of these prices, in points, lie on. Else a fine one."""
    moves = np.abs(np.diff(closes))
    usual = float(np.median(moves[moves > 0])) if moves.any() else abs(closes.item(0)) / 100
    steps = _STEPS[(usual * 1.001 >= _STEPS) & (usual / _MOST_TICKS_A_MOVE <= _STEPS)]
    counts = closes[:, None] / steps
    fits = np.mean(np.abs(counts - np.rint(counts)) < _ROUNDING, axis=0) >= 0.9
    return float(steps[fits].max() if fits.any() else steps[0] if len(steps) else _STEPS[0])
