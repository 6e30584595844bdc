"""How much of a loud edge the smoke profile earns, and what each of the classic learner's options adds."""

import argparse
import time
from collections.abc import Iterator
from functools import cache
from itertools import product
from statistics import median
from typing import Any

import torch

from benchmarks.figures import markdown
from benchmarks.planted import PlantedEdge, profile_settings

STRONG = (("trend", 1.0), ("reversion", 1.0))
WEAK = (("trend", 0.4), ("reversion", 0.4))
NOISE = ("none", 0.0)

OPTIONS: dict[str, dict[str, dict[str, Any]]] = {
    "the smoke profile": {},
    "no weight decay": {"learner": {"weight_decay": 0.0}},
    "`n_step = 3`": {"learner": {"n_step": 3}},
    "uniform replay": {"learner": {"priority_alpha": 0.0}},
    "no dueling": {"network": {"dueling": False}},
    "`c51_warmup_epochs = 2`": {"learner": {"c51_warmup_epochs": 2}},
    "`cql_alpha = 0.01`": {"learner": {"cql_alpha": 0.01}},
    "`counterfactual = true`": {"learner": {"counterfactual": True}},
    "`auxiliary_weight = 0.1`": {"learner": {"auxiliary_weight": 0.1}},
    "`ensemble = 3`": {"network": {"ensemble": 3}},
    '`reward = "drawdown"`': {"env": {"reward": "drawdown"}},
}
SPARSE = {"reward": "goal", "goal_usd": 10_000.0}

task = cache(PlantedEdge)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument(
        "--seeds", type=int, choices=range(1, 100), default=5, metavar="N", help="(default: 5)"
    )
    args = parser.parse_args()
    torch.set_num_threads(1)
    headings, *rows = TABLES[args.table](range(args.seeds))
    print(markdown(headings, rows))


def outcomes(
    market: tuple[str, float], seeds: range, kind: str = "classic", **changes: dict[str, Any]
) -> tuple[list[float], list[float]]:
    """Each seed's share of the best policy's profit, or on noise of a random one's loss; and its trades."""
    shares, traded = [], []
    for seed in seeds:
        planted = task(*market, seed)
        profit_usd, contracts = planted.train(profile_settings("smoke", seed, kind, **changes))
        shares.append(
            profit_usd / (-planted.random_profit_usd if market == NOISE else planted.best_profit_usd)
        )
        traded.append(contracts)
    return shares, traded


def proof(seeds: range) -> Iterator[list[str]]:
    yield [
        "Learner",
        "Market",
        "Best policy, a session",
        "Median share",
        "Worst share",
        "Contracts a session",
    ]
    for kind, market in product(("forecast", "classic"), (*STRONG, *WEAK, NOISE)):
        shares, traded = outcomes(market, seeds, kind)
        best_usd = median(task(*market, seed).best_profit_usd for seed in seeds)
        figures = f"${best_usd:,.0f}", f"{median(shares):.1%}", f"{min(shares):.1%}", f"{median(traded):.0f}"
        yield [kind, _name(market), *figures]


def options(seeds: range) -> Iterator[list[str]]:
    yield ["Option", *map(_name, (*WEAK, NOISE)), "Seconds a run"]
    for name, changes in OPTIONS.items():
        started = time.process_time()
        shares = [outcomes(market, seeds, "classic", **changes)[0] for market in (*WEAK, NOISE)]
        seconds = (time.process_time() - started) / len(seeds) / len(shares)
        yield [name, *(f"{median(share):.0%} ({min(share):.0%})" for share in shares), f"{seconds:.1f}"]


def hindsight(seeds: range) -> Iterator[list[str]]:
    yield ["`learner.hindsight`", "Median profit, a session", "Worst"]
    for kind in ("off", "final", "future"):
        settings = (
            profile_settings("smoke", seed, env=SPARSE, learner={"hindsight": kind}) for seed in seeds
        )
        profits = [task("trend", 1.0, agent.seed).train(agent)[0] for agent in settings]
        yield [kind, f"{median(profits):,.0f}", f"{min(profits):,.0f}"]


def _name(market: tuple[str, float]) -> str:
    return "noise" if market == NOISE else f"{market[0]}, strength {market[1]:g}"


TABLES = {"proof": proof, "options": options, "hindsight": hindsight}

if __name__ == "__main__":
    main()
