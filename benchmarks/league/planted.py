"""The rows of planted edges, and the two trials of `--rule` on them. Luck drops out of their scores."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from algos.bets import latest
from benchmarks.faint import HOLDOUT, Traded
from benchmarks.faint_markets import EDGES, FaintMarket
from benchmarks.in_process import train_in_process
from benchmarks.league.rivals import all_rivals
from benchmarks.league.standing import AGENT, OWN_RULE, SEEDS, Gap, Options, Standing
from data.bars import Bars
from data.market import Market
from data.own_features import STRONGEST_FORECAST
from data.rolling import Integers, change, starts_of_runs
from data.times import HOUR_NS
from data.universe import Universe

PLANTED = (*EDGES, "good_rule", "useless_rule")
NO_EDGE_SEEDS = range(10)
GOOD_RULE_SHARPE = 1.5
MIRRORED, SIMULATED = "mirrored NQ", "simulated noise"


def planted_standing(name: str, real: Bars | None, options: Options) -> Standing:
    """Each seed has a market of its own."""
    seeds = list(options.seeds or (NO_EDGE_SEEDS if name == "none" else SEEDS))
    standing = Standing(name, SIMULATED if real is None else MIRRORED, seeds)
    for seed in seeds:
        on = _on_edge if name in EDGES else _given_a_rule
        for entrant, score, verdict in on(name, seed, real, options):
            standing.scores.setdefault(entrant, []).append(float(score))
            if verdict:
                standing.verdicts.append(verdict)
    # A rule that has a view in only some of the markets cannot be paired.
    standing.scores = {entrant: own for entrant, own in standing.scores.items() if len(own) == len(seeds)}
    ours, *_ = standing.scores.values()
    standing.gaps = {
        rival: Gap.over_markets(ours, theirs) for rival, theirs in standing.scores.items() if rival != AGENT
    }
    return standing


Scores = Iterator[tuple[str, float, str]]  # an entrant, its score, and the agent's verdict


def _on_edge(name: str, seed: int, real: Bars | None, options: Options) -> Scores:
    """Shares of the best Sharpe ratio, or with no edge the expected dollars a session."""
    task = FaintMarket.of(name, options.sharpe, seed, real)

    def score(position: Integers, size: int) -> float:
        return task.score(position, size)[1] if name == "none" else task.share(position, size)

    result = train_in_process(task.universe, options.flags(seed, HOLDOUT))
    ours = Traded.of(result)
    yield AGENT, score(ours.position, ours.size), ours.verdict
    for rival, portfolio in all_rivals(result) if options.rivals else ():
        yield rival, score(portfolio.statements[0].position, ours.size), ""


def _given_a_rule(name: str, seed: int, real: Bars | None, options: Options) -> Scores:
    """Expected Sharpe ratios with the good rule, and trades a session with the useless one."""
    is_good = name == "good_rule"
    task = FaintMarket.of("breakout" if is_good else "none", GOOD_RULE_SHARPE, seed, real)
    forecast = np.append(np.sign(task.drifts[0][1:]), 0).astype(np.int64) if is_good else useless(task.bars)
    flags = options.flags(seed, HOLDOUT, f'env.rules=["{OWN_RULE}"]')
    result = train_in_process(_with_rule(task.universe, forecast), flags)
    ours, sessions = Traded.of(result), len(result.portfolio.dates)

    def score(position: Integers, size: int = 1) -> float:
        return task.score(position, size)[0] if is_good else trades_in(position) / sessions

    yield AGENT, score(ours.position, ours.size), ours.verdict
    yield OWN_RULE, score(forecast[-1 - len(ours.position) : -1]), ""


def useless(bars: Bars) -> Integers:
    """Every two hours, it takes the side of the last four."""
    side = np.sign(change(np.cumsum(bars.moves()), 4 * HOUR_NS // bars.bar_ns))
    return side[latest(starts_of_runs(bars.time_ns // (2 * HOUR_NS)))]


def trades_in(position: Integers) -> int:
    side = np.sign(position)
    return int(np.count_nonzero(side[starts_of_runs(side)]))


def _with_rule(universe: Universe, forecast: Integers) -> Universe:
    """With the feature that a file of `--rule` would add."""

    def added(market: Market) -> Market:
        return replace(
            market,
            features=np.column_stack((market.features, forecast.astype(np.float32))),
            feature_names=(*market.feature_names, OWN_RULE),
            feature_bounds=(*market.feature_bounds, STRONGEST_FORECAST),
        )

    return universe.with_features(added)
