"""What the agent is held to."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from benchmarks.league.planted import MIRRORED
from benchmarks.league.standing import NO_PRIORS, OWN_RULE, SHARPE, Standing

# The shares of the learner without priors, horizons or forgetting, on mirrored NQ, by seed from 0.
EARLIER_SHARES = {
    "trend": (0.97, 1.02, 0.95),
    "reversion": (0.92, 0.97, 0.98),
    "clock": (0.9, 0.87, 1.0),
    "late": (1.0, 0.95, 0.68),
    "volume": (0.79, 0.84, 0.6),
    "conditions": (0.76, 0.73, 0.42),
    "breakout": (0.75, 0.65, 0.7),
    "echo": (0.99, 0.91, 1.01),
    "begins": (0.0, 0.0, 0.0),
    "fading": (1.14, 1.01, 1.16),
    "thin": (0.75, 0.84, 0.85),
}
FIRST_EDGES = ("trend", "reversion", "clock", "late")
WITHIN_THE_ERROR = {"curves": ("library",), "futures": ("trend_12_months", "library")}
LEAST_LEADS = {"curves": ("trend_carry", 0.15), "nq_rth": ("ridge", 0.0)}
LEAST_KEPT = {"nq_rth": ("noise_area", 0.7), "nq_rule": ("noise_area", 0.9), "good_rule": (OWN_RULE, 0.9)}
LEAST_SHARES = {"turned": 0.4, "echo": 0.4}
LOUD_SHARPE, MODELS, MOST_BEHIND = 10, ("ridge", "LightGBM", "MLP"), 0.03
MOST_USELESS_TRADES = 0.1  # as a share of the rule's
MOST_LOSS_USD = 15
MOST_FALSE_EDGES = 0.1


class Target(NamedTuple):
    row: str
    wanted: str
    measured: str
    met: bool


def targets_of(standing: Standing, sharpe: float) -> list[Target]:
    """Those that its entrants cover. `sharpe` is that of the best policy on a planted edge."""
    found = [*_beside_rivals(standing), *_without_an_edge(standing)]
    if sharpe == SHARPE:
        found += _shares(standing)
    if sharpe == LOUD_SHARPE and standing.row in EARLIER_SHARES | LEAST_SHARES:
        found += _beside_models(standing)
    return [Target(standing.row, wanted, measured, bool(met)) for wanted, measured, met in found]


Checks = Iterator[tuple[str, str, bool]]


def _beside_rivals(standing: Standing) -> Checks:
    row, gaps = standing.row, standing.gaps
    rival, least = LEAST_LEADS.get(row, ("", 0))
    if rival in gaps:
        wanted = f"{least} ahead of {rival}" if least else f"Not behind {rival}"
        yield wanted, f"{gaps[rival].lead:+.2f}", gaps[rival].lead >= least
    for rival in WITHIN_THE_ERROR.get(row, ()):
        if rival in gaps:
            lead, error = gaps[rival]
            wanted = f"Not behind {rival} by more than the error"
            yield wanted, f"{lead:+.2f} ± {error:.2f}", lead >= -(error or 0)
    if row == "curves" and {NO_PRIORS, "ridge"} <= gaps.keys():
        lead = standing.mean(NO_PRIORS) - standing.mean("ridge")
        yield "With no priors, not behind ridge", f"{lead:+.2f}", lead >= 0
    rival, least = LEAST_KEPT.get(row, ("", 0))
    if rival in gaps:
        share = standing.share_of(rival)
        yield f"{least:.0%} of the Sharpe ratio of {rival}", f"{share:.0%}", share >= least


def _beside_models(standing: Standing) -> Checks:
    if leads := [(standing.gaps[rival].lead, rival) for rival in MODELS if rival in standing.gaps]:
        lead, rival = min(leads)
        wanted = f"At most {100 * MOST_BEHIND:.0f} points behind any model"
        yield wanted, f"{100 * lead:+.0f}, to {rival}", lead >= -MOST_BEHIND


def _without_an_edge(standing: Standing) -> Checks:
    if standing.row == "useless_rule":
        share = standing.share_of(OWN_RULE)
        yield f"At most {MOST_USELESS_TRADES:.0%} of its trades", f"{share:.0%}", share <= MOST_USELESS_TRADES
    if standing.row == "none":
        loss_usd, edges, runs = 0 - standing.mean(), standing.verdicts.count("edge"), len(standing.seeds)
        yield f"A loss under ${MOST_LOSS_USD} a session", f"${loss_usd:.2f}", loss_usd < MOST_LOSS_USD
        yield (
            f'"Edge" in at most {MOST_FALSE_EDGES:.0%}',
            f"{edges} of {runs}",
            edges / runs <= MOST_FALSE_EDGES,
        )


def _shares(standing: Standing) -> Checks:
    row, share = standing.row, standing.mean()
    earlier = EARLIER_SHARES.get(row, ())
    if row in LEAST_SHARES:
        yield f"{LEAST_SHARES[row]:.0%} of the best", f"{share:.0%}", share >= LEAST_SHARES[row]
    if standing.about == MIRRORED and max(standing.seeds) < len(earlier):
        before, fall = fmean(earlier[seed] for seed in standing.seeds), 5 if row in FIRST_EDGES else 10
        yield f"At most {fall} points under {before:.0%}", f"{share:.0%}", share >= before - fall / 100
