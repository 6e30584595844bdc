"""What a run's folder holds, through the template."""

import json
from collections.abc import Callable
from typing import Any

from plotly.offline import get_plotlyjs

from data.times import DAY_NS
from data.universe import Markets, Universe
from evaluation import plots
from evaluation.limits import account_rules
from evaluation.report.assumptions import assumptions
from evaluation.report.templates import template
from evaluation.result import Result
from evaluation.runs import Run, env_settings
from evaluation.selection import influence, search_statistics
from evaluation.wording import RULES, ending
from ops.run_folder import RunFolder

MOST_ROWS = 200  # of trials, and of alarms


def render(folder: RunFolder, market: Markets) -> str:
    run = Run(folder.path)
    run.market = market
    scored = [trial for trial in run.records if trial.score is not None]
    searched = list(run.records[0].params) if run.records else []
    influences = {
        name: influence([trial.params[name] for trial in scored], [trial.score or 0.0 for trial in scored])
        for name in searched
    }
    winner = next((trial.params for trial in scored if trial.id == run.summary.get("best_trial")), {})
    return template("page.html.jinja").render(
        name=folder.path.name,
        plan=run.plan,
        summary=run.summary,
        holdout=_holdout(run),
        rule_names=RULES,
        data=market.description,
        shown=isinstance(market, Universe) and run.holdout and run.holdout.of_market().market.symbol,
        trials=sorted(run.records, key=lambda trial: (trial.score is None, -(trial.score or 0))),
        searched=searched,
        search=search_statistics(run.records, market.sessions_a_year),
        influences=sorted(
            ((name, *each) for name, each in influences.items() if each), key=lambda row: -row[1]
        ),
        settings=run.plan["settings"] | winner,
        assumptions=list(assumptions(market, env_settings(run.plan["settings"] | winner))),
        figures=_figures(run),
        plotly=get_plotlyjs(),
        most_rows=MOST_ROWS,
        zip=zip,
    )


def _holdout(run: Run) -> dict[str, Any] | None:
    """A summary of an earlier release says nothing of the account's rules, so they are worked out here."""
    holdout = run.summary.get("holdout")
    if not holdout or "account_ended" in holdout or run.holdout is None:
        return holdout
    rules = account_rules(run.holdout.statement)
    return holdout | rules | {"reason": f"{ending(rules)} {holdout['reason']}".strip()}


def _figures(run: Run) -> dict[str, Any]:
    figures = {"time_line": plots.time_line(run)}
    if any(trial.best for trial in run.records):
        figures |= {
            plot.__name__: plot(run) for plot in (plots.learning, plots.validation_equity, plots.settings)
        }
    if result := run.holdout:
        drawn: list[Callable[[Result], Any]] = [plots.equity, plots.drawdown, plots.trades, plots.costs]
        drawn += [plots.close_up, plots.actions, plots.return_distribution]
        drawn += [plots.hours] * (run.market.bar_ns < DAY_NS)
        drawn += [plots.markets, plots.correlation] * isinstance(run.market, Universe)
        figures |= {plot.__name__: plot(result) for plot in drawn}
    return {name: json.loads(figure.to_json()) for name, figure in figures.items() if figure is not None}
