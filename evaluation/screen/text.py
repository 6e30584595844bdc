"""A screen in words: its table for the terminal, and the sentences that the page shares."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence

from data.report import counted, listed
from evaluation.screen.ideas import MOST_Q, Finding, Idea, Screen

MOST_BUILT_IN = 8  # rows in the terminal, beside those that were asked for
WIDTH = 110

COLUMNS = {
    "t": "how surely it foretold the move after the fill; luck often gives 2 or 3. Under 0 is reversed",
    "Bars": "the horizon at which that was strongest",
    "q": f"the share of flukes to expect if all this strong are kept; {MOST_Q} or less is a find",
    "By fold": "the t-value in each fold; a lasting edge keeps its sign",
    "Adds": "the t-value of what the built-in features and rules do not already hold",
    "Turnover": "contracts filled in a session",
    "Gross, Net": "Sharpe ratios before and after costs; earlier dates choose a feature's side and horizon",
}
FINDINGS: dict[Finding, str] = {
    "worth a run": "found, new, and profitable after costs",
    "found": "built in, found, and profitable after costs",
    "near copy": "nearly the same as a stronger idea that is worth a run",
    "nothing new": "found, but the built-in features and rules hold it already",
    "lost to costs": "found, but its costs took the whole profit",
    "no profit": "found, but trading it alone lost money even before costs",
    "never traded": "found, but its position always came to less than half a contract",
    "wrong way": "a rule that foretold the opposite of its forecast",
    "not shown": "no more than luck gives among so many",
    "constant": "it never changes, so it has no timing to test",
}


def headline(found: Screen) -> str:
    own = [idea for idea in found.ideas if not idea.built_in]
    if not own:
        count = sum(idea.q_value <= MOST_Q for idea in found.ideas)
        return f"{count or 'None'} of {len(found.ideas):,} built-in features and rules foretold the moves"
    count = len(_named(own, "worth a run"))
    if len(own) == 1:
        return f"Your idea is {'' if count else 'not '}worth a run"
    return f"{count or 'None'} of your {counted(len(own), 'idea')} {'are' if count > 1 else 'is'} worth a run"


def scope(found: Screen) -> str:
    about = found.universe.description
    return (
        f"{'SIMULATED ' if found.universe.simulated else ''}{found.universe.symbol}, {about['bar']} bars: "
        f"{len(found.ideas):,} features and rules on {counted(found.sessions, 'session')}, "
        f"{' to '.join(found.dates)}. The holdout, {' to '.join(found.holdout)}, has no part in any figure."
    )


def folds(found: Screen) -> str:
    return f"Folds: {', '.join(' to '.join(dates) for dates in found.folds)}."


def next_steps(found: Screen) -> Iterator[str]:
    own = [idea for idea in found.ideas if not idea.built_in]
    fixed = f"--set holdout.start={found.holdout[0]}"
    if worth := [idea for idea in own if idea.finding == "worth a run"]:
        others = [idea.name for idea in own if idea.finding != "worth a run"]
        keep = f" Take the other {counted(len(others), 'idea')} out first." if others else ""
        yield (
            f"Try {listed(idea.name for idea in worth)} in a run: `frontmonth walk-forward` with these data "
            f"flags and settings, and `--no-holdout {fixed}`.{keep}"
        )
    elif _named(own, "not shown"):
        yield (
            "Spend no run on your ideas as they are. More years or more markets would show a fainter edge. "
            "An idea that only says when another one works cannot show alone: screen the product of the two."
        )
    if known := _named(own, "nothing new"):
        yield f"A run would gain little from {listed(known)}: it sees the same in the built-in features."
    paying = ("worth a run", "nothing new")
    if rules := [idea.name for idea in own if idea.kind == "rule" and idea.finding in paying]:
        yield (
            f"A rule needs no run. For its own report, use `frontmonth backtest --rule "
            f"{shlex.quote(rules[0])} --end {found.holdout_opens}` with its file in --features. That too "
            "leaves the holdout unseen."
        )
    if costly := _named(own, "lost to costs"):
        yield (
            f"Costs took all that {listed(costly)} foretold. Try a longer --bar, or a slower form of the "
            "idea; or give your own costs, as in `--set env.fee_usd=1.5`."
        )
    if losing := _named(own, "no profit"):
        yield (
            f"Trading {listed(losing)} lost even before costs. See in the folds and the decay whether the "
            "edge is recent, has turned round, or lies at a horizon that a rule does not hold for."
        )
    if wrong := _named(own, "wrong way"):
        yield f"Turn {listed(wrong)} round if you can say why it should be so, and screen it again."
    if constant := _named(own, "constant"):
        yield f"Check the formula and the bound of {listed(constant)}: a constant foretells nothing."
    if built_in := _named(found.ideas, "found"):
        yield (
            f"Of the built-in ones, {listed(built_in, 5)} paid after costs. `frontmonth hyperopt "
            f"--no-holdout {fixed}` sees whether the agent can use that."
        )
    if published := [idea.name for idea in found.ideas if idea.finding == "found" and idea.kind == "rule"]:
        yield (
            f"`frontmonth backtest --rule {published[0]} --end {found.holdout_opens}` gives the strongest "
            "built-in rule's own report, and leaves the holdout unseen."
        )
    if own:
        yield "Keep the ideas that failed in the file when you screen more: q counts only what it is shown."
    else:
        yield "Write your own ideas in a file, as docs/screen.md shows, and add `--features FILE.py`."


def q_text(q: float) -> str:
    return "<0.001" if q < 0.001 else f"{q:.3f}"


def turnover_text(contracts: float) -> str:
    return f"{contracts:,.0f}" if contracts >= 100 else f"{contracts:.2f}"


def text(found: Screen, page: str) -> str:
    asked = [idea for idea in found.ideas if idea.name in found.asked]
    rest = [idea for idea in found.ideas if idea.name not in found.asked]
    parts = {"Your ideas": asked, "Strongest built in": rest[:MOST_BUILT_IN]}
    tables = [
        [
            (title, "t", "Bars", "q", "By fold", "Adds", "Turnover", "Gross", "Net", "Finding"),
            *map(_row, ideas),
        ]
        for title, ideas in parts.items()
        if ideas
    ]
    widths = [max(map(len, column)) for column in zip(*(row for rows in tables for row in rows), strict=True)]
    shown = {idea.finding for ideas in parts.values() for idea in ideas}
    meanings = COLUMNS | {finding: meaning for finding, meaning in FINDINGS.items() if finding in shown}
    steps = enumerate(next_steps(found), 1)
    return "\n\n".join(
        [
            textwrap.fill(f"{scope(found)} {folds(found)}", WIDTH, break_on_hyphens=False),
            *("\n".join(_line(row, widths) for row in rows) for rows in tables),
            "\n".join(_explained(idea) for ideas in parts.values() for idea in ideas),
            "\n".join(f"{name:14}{meaning}" for name, meaning in meanings.items()),
            f"Every row, with its curve and its decay: {page}",
            "\n".join([f"{headline(found)}. What to do next:", *(f"  {n}. {step}" for n, step in steps)]),
        ]
    )


def _explained(idea: Idea) -> str:
    return textwrap.fill(
        f"{idea.name} is {idea.meaning}.", WIDTH, subsequent_indent="  ", break_on_hyphens=False
    )


def _row(idea: Idea) -> tuple[str, ...]:
    return (
        idea.name,
        f"{idea.t_value:.1f}",
        str(idea.horizon_bars),
        q_text(idea.q_value),
        " ".join(f"{t_value:4.1f}" for t_value in idea.by_fold),
        f"{idea.added_t_value:.1f}",
        turnover_text(idea.turnover),
        f"{idea.gross_sharpe:.2f}",
        f"{idea.net_sharpe:.2f}",
        idea.finding,
    )


def _line(row: Sequence[str], widths: Sequence[int]) -> str:
    return "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:-1], widths[1:]), row[-1]])


def _named(ideas: Sequence[Idea], finding: Finding) -> list[str]:
    return [idea.name for idea in ideas if idea.finding == finding]
