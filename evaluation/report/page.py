"""What a run's folder holds, through the template."""

import json
from collections.abc import Callable
from typing import Any

from plotly.offline import get_plotlyjs

from data.instruments.contracts import CONTRACTS
from data.times import DAY_NS
from data.universe import Markets, Universe
from evaluation import plots
from evaluation.diagnostics.doubts import unchecked_inputs
from evaluation.diagnostics.suggestions import suggestions
from evaluation.report.assumptions import assumptions
from evaluation.report.detail import detail
from evaluation.report.templates import template
from evaluation.result import Result
from evaluation.runs import Run, env_settings
from evaluation.statistics.selection import LEAST_TRIALS, influence, search_statistics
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
    holdout, is_universe = _holdout(run), isinstance(market, Universe)
    search = search_statistics(run.records, market.sessions_a_year)
    told = run.summary | {"holdout": holdout, "search": search, "data": market.description}
    return template("page.html.jinja").render(
        name=folder.path.name,
        plan=run.plan,
        summary=run.summary,
        holdout=holdout,
        suggestions=suggestions(told, run.settings),
        rule_names=RULES,
        data=market.description,
        usual_contract=CONTRACTS.get(market.description.get("contract", {}).get("root", "")),
        shown=is_universe and run.holdout and run.holdout.of_market().market.symbol,
        is_resized=is_universe or bool(run.settings.get("env.target_volatility")),
        trials=sorted(run.records, key=lambda trial: (trial.score is None, -(trial.score or 0))),
        searched=searched,
        search=search,
        influences=sorted(
            ((name, *each) for name, each in influences.items() if each), key=lambda row: -row[1]
        ),
        least_trials=LEAST_TRIALS,
        settings=run.settings,
        assumptions=list(assumptions(market, env_settings(run.settings))),
        figures=_figures(run),
        detail=run.holdout and detail(run.holdout),
        plotly=get_plotlyjs(),
        most_rows=MOST_ROWS,
        zip=zip,
        tuple=tuple,
    )


def _holdout(run: Run) -> dict[str, Any] | None:
    """What a summary of an earlier release lacks is worked out here. Its verdict and its figures stand."""
    holdout = run.summary.get("holdout")
    if not holdout or run.holdout is None:
        return holdout
    fresh, reason = run.holdout.summary, holdout["reason"]
    if "account_ended" not in holdout:
        reason = f"{ending(fresh)} {reason}".strip()
    reason = " ".join((reason, *(each for each in unchecked_inputs(run.market) if each not in reason)))
    if "doubts" not in holdout:
        baselines = holdout["baselines"] | {
            name: each for name, each in fresh["baselines"].items() if name == "holding"
        }
        holdout = fresh | holdout | {"notices": fresh["notices"], "baselines": baselines}
    holdout = {"roll_gaps": fresh["roll_gaps"]} | holdout
    return holdout | {"reason": reason, "doubts": fresh["doubts"], "importance": run.holdout.importance}


def _figures(run: Run) -> dict[str, Any]:
    figures = {"time_line": plots.time_line(run)}
    if any(trial.best for trial in run.records):
        figures |= {
            plot.__name__: plot(run) for plot in (plots.learning, plots.validation_equity, plots.settings)
        }
    if result := run.holdout:
        drawn: list[Callable[[Result], Any]] = [plots.equity, plots.drawdown, plots.trades, plots.costs]
        drawn += [plots.importance, plots.importance_by_window, plots.positions, plots.time_of_day]
        drawn += [plots.close_up, plots.actions, plots.return_distribution]
        drawn += [plots.hours] * bool(run.market.bar_ns < DAY_NS and result.statement.held.any())
        drawn += [plots.markets, plots.correlation] * isinstance(run.market, Universe)
        figures |= {plot.__name__: plot(result) for plot in drawn}
    return {name: json.loads(figure.to_json()) for name, figure in figures.items() if figure is not None}
