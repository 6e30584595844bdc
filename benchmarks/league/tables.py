"""The standings in Markdown."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from benchmarks.faint_markets import EDGES
from benchmarks.figures import markdown
from benchmarks.league.real import REAL
from benchmarks.league.standing import AGENT, LONG, OWN_RULE, Standing
from benchmarks.league.targets import Target
from data.library.rules import RULES

TRIALS = {  # what each measures, and the rule that the agent is given
    "nq_rule": ("Sharpe ratio", "noise_area"),
    "good_rule": ("Expected Sharpe ratio", OWN_RULE),
    "useless_rule": ("Trades a session", OWN_RULE),
}


def league(standings: Sequence[Standing], targets: Sequence[Target], sharpe: float) -> str:
    sections: list[str] = []
    if real := [own for own in standings if own.row in REAL and own.row not in TRIALS]:
        sections += _real(real)
    if planted := [own for own in standings if own.row in EDGES]:
        sections += _planted(planted, sharpe)
    if trials := [own for own in standings if own.row in TRIALS]:
        sections += _trials(trials)
    if targets:
        rows = [(*target[:3], "met" if target.met else "MISSED") for target in targets]
        sections += "## Targets", markdown(("Row", "Target", "Measured", "Result"), rows)
    return "\n\n".join(sections)


def line(standing: Standing) -> str:
    """All of a row's scores, for when it has just ended."""
    rivals = (f"{rival} {_score(standing, rival)}" for rival in standing.gaps)
    return f"{standing.row} ({standing.seconds:.0f} s): {'; '.join((f'agent {_score(standing)}', *rivals))}"


def _real(standings: Sequence[Standing]) -> Iterator[str]:
    entrants = dict.fromkeys(entrant for standing in standings for entrant in standing.scores)
    ordered = [name for name in entrants if name not in RULES] + [name for name in RULES if name in entrants]
    rows = [
        (name, str(RULES[name].year) if name in RULES else "", *(_score(own, name) for own in standings))
        for name in ordered
    ]
    yield "## Real markets"
    yield (
        "Net Sharpe ratios. In brackets are the agent's seeds, and its lead over a rival ± the paired error."
        "\nThe rules have hindsight, and so has an agent that sees them: compare their years with the rows'."
    )
    yield markdown(("Entrant", "Published", *(standing.row for standing in standings)), rows)
    yield "\n".join(f"- {standing.row}: {standing.about}" for standing in standings)


def _planted(standings: Sequence[Standing], sharpe: float) -> Iterator[str]:
    rivals = [
        name for name in ("ridge", "LightGBM", "MLP", LONG) if any(name in own.scores for own in standings)
    ]
    rows = []
    for own in standings:
        row = [own.row, _score(own), f"{own.verdicts.count('edge')} of {len(own.seeds)}"]
        if rivals:
            best = max((name for name in own.scores if name in RULES), key=own.mean)
            row += *(_score(own, name) for name in rivals), f"{best} {_score(own, best)}"
        rows.append(row)
    yield "## Planted edges"
    yield (
        f"Shares of the best Sharpe ratio, which is {sharpe:g}, on {standings[0].about}. With no edge, "
        "expected dollars a session."
    )
    yield markdown(("Edge", AGENT, 'Verdict "edge"', *rivals, *(["The best rule"] if rivals else [])), rows)


def _trials(standings: Sequence[Standing]) -> Iterator[str]:
    rows = []
    for own in standings:
        measure, rule = TRIALS[own.row]
        rows.append((own.row, measure, _score(own), _score(own, rule), f"{own.share_of(rule):.0%}"))
    yield "## Given a rule"
    yield markdown(("Trial", "Measure", AGENT, "The rule alone", "The agent's share"), rows)


def _score(standing: Standing, entrant: str = AGENT) -> str:
    """The mean, with the agent's seeds or with its lead over this rival."""
    if not (scores := standing.scores.get(entrant)):
        return ""
    form = ".1f" if standing.row == "none" else ".0%" if standing.row in EDGES else ".2f"
    if entrant == AGENT:
        detail = ", ".join(f"{score:z{form}}" for score in scores)
    else:
        lead, error = standing.gaps[entrant]
        detail = f"{lead:+z{form}}" + ("" if error is None else f" ± {error:{form}}")
    return f"{fmean(scores):z{form}} ({detail})"
