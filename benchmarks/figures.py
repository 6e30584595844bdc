"""A measurement beside its reference from the same run, and how both are taken."""

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any


@dataclass(frozen=True)
class Figure:
    title: str
    unit: str
    ours: Sequence[float]  # one for each repeat
    against: str
    reference: Sequence[float]
    least: float | None = None  # the target for `ratio`
    most: float | None = None
    remark: str = ""

    @property
    def ratio(self) -> float:
        return median(self.ours) / median(self.reference)

    @property
    def met(self) -> bool:
        return (self.least is None or self.ratio >= self.least) and (
            self.most is None or self.ratio <= self.most
        )

    def as_json(self) -> dict[str, Any]:
        """JSON has no infinity, so a run that never finished is null."""
        fields = asdict(self) | {"ratio": self.ratio, "met": self.met}
        return json.loads(json.dumps(fields), parse_constant=lambda _: None)

    def row(self) -> tuple[str, ...]:
        bounds = [f"{sign} {bound:g}" for sign, bound in (("≥", self.least), ("≤", self.most)) if bound]
        target = f"{bounds[0]}: {'met' if self.met else 'MISSED'}" if bounds else ""
        reference = f"{self.against}: {_spread(self.reference)}" + (
            f" ({self.remark})" if self.remark else ""
        )
        ratio = _digits(self.ratio) if 0 < self.ratio < math.inf else ""
        return f"{self.title} ({self.unit})", _spread(self.ours), reference, ratio, target


HEADINGS = ("Measure", "Ours", "Reference", "Ratio", "Target")


def markdown(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    lines = [headings, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def in_turn(runs: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, list[float]]:
    """Each run once, then each again, so that a slow minute slows them all."""
    rounds = [{name: run() for name, run in runs.items()} for _ in range(repeats)]
    return {name: [results[name] for results in rounds] for name in runs}


def rate(work: Callable[[], float], seconds: float = 2.0) -> Callable[[], float]:
    """A run that repeats `work`, which returns how much it did, and gives the amount done in a second."""
    work()  # compiling and first allocations are not timed

    def run() -> float:
        started, done = time.perf_counter(), 0.0
        while (elapsed := time.perf_counter() - started) < seconds:
            done += work()
        return done / elapsed

    return run


def _spread(values: Sequence[float]) -> str:
    """The median, and half the range as a share of it. Infinity is a run that never finished."""
    if never := sum(map(math.isinf, values)):
        finished = ", ".join(_digits(value) for value in sorted(values)[:-never])
        return f"never in {never} of {len(values)}" + (f", else {finished}" if finished else "")
    middle = median(values)
    return _digits(middle) + (f" ±{(max(values) - min(values)) / 2 / middle:.0%}" if len(values) > 1 else "")


def _digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"
