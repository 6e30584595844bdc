"""What a run's folder holds, or what a backtest found, through the template."""

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from plotly.offline import get_plotlyjs

from algos.own.stored import CodeNeededError
from algos.settings import dotted
from data.instruments.contracts import CONTRACTS
from data.universe import by_market
from evaluation import plots
from evaluation.plots.style import frame
from evaluation.report.assumptions import assumptions
from evaluation.report.detail import detail
from evaluation.report.templates import template
from evaluation.result import Result
from evaluation.runs import Run, env_settings
from evaluation.statistics.selection import LEAST_TRIALS, influence, search_statistics
from evaluation.wording import RULES
from ops.errors import RunError
from ops.files import write_atomically

MOST_ROWS = 200  # of trials, and of alarms
OF_METRICS = (plots.costs, plots.importance, plots.importance_by_window)
OF_BARS = (plots.equity, plots.drawdown, plots.trades, plots.volatility, plots.positions, plots.time_of_day)
OF_THOUGHTS = (plots.close_up, plots.actions, plots.return_distribution, plots.calibration)


def warm_up() -> None:
    """What a process's first report would spend on compiling templates and loading Plotly's parts."""
    environment = template("page.html.jinja").environment
    for name in environment.list_templates(["jinja"]):
        environment.get_template(name)
    frame(100).add_scatter(line={"width": 1}, marker={"size": 1}).add_bar().to_json()


def write_report(run: Run) -> Path:
    """However the run ended. Without its bars it has fewer charts, so a report that is there is then kept."""
    data = run.summary.get("data") or run.universe.description
    path, lack = run.folder.report_file, run.why_no_bars
    if lack and path.exists():
        warnings.warn(f"The report is left as it was. {lack}", stacklevel=2)
        return path
    if lack:
        warnings.warn(lack, stacklevel=2)
    result, span, notices = run.holdout, "holdout", [lack] if lack else []
    if not (result or lack) and run.summary["status"] == "complete":
        try:
            if result := run.validation:
                span, notices = "validation", [*result.strategy.notes]
        except CodeNeededError:
            raise  # or a whole report would be written over for want of a flag
        except RunError as error:
            notices = [f"The page lacks the winner's trades on validation. {error}"]
            warnings.warn(notices[0], stacklevel=2)
    scored = [trial for trial in run.records if trial.score is not None]
    searched = list(run.records[0].params) if run.records else []
    influences = {
        name: influence([trial.params[name] for trial in scored], [trial.score or 0.0 for trial in scored])
        for name in searched
    }
    of_run = [plots.time_line, *([plots.learning, plots.validation_equity, plots.settings] if scored else [])]
    page = _page(
        result,
        data,
        run.settings,
        {plot.__name__: plot(run) for plot in of_run},
        span=span,
        winner=run.winner,
        name=run.folder.path.name,
        files=run.plan["source"]["paths"],
        plan=run.plan,
        summary=run.summary,
        notices=notices,
        trials=sorted(run.records, key=lambda trial: (trial.score is None, -(trial.score or 0))),
        searched=searched,
        search=search_statistics(run.records, data["sessions_a_year"]),
        influences=sorted(
            ((name, *found) for name, found in influences.items() if found), key=lambda row: -row[1]
        ),
        least_trials=LEAST_TRIALS,
    )
    write_atomically(path, page)
    return path


def write_backtest_report(result: Result, path: Path, files: Sequence[Path] = ()) -> None:
    """`files` are those of its bars."""
    settings = dotted({"env": result.strategy.settings.model_dump(mode="json")})
    about = {
        "span": "backtest",
        "name": path.resolve().parent.name,
        "files": files,
        "notices": result.warnings,
    }
    write_atomically(
        path, _page(result, result.universe.description, settings, {}, plan=None, summary={}, **about)
    )


def _page(
    result: Any, data: Mapping[str, Any], settings: dict[str, Any], figures: dict[str, Any], **rest: Any
) -> bytes:
    markets, has_bars = by_market(data), isinstance(result, Result)
    if has_bars:  # a backtest trades the policy's contracts, which may not be the data's
        traded = {market.symbol: {"contract": asdict(market.contract)} for market in result.universe.markets}
        markets = {symbol: {**about, **traded.get(symbol, {})} for symbol, about in markets.items()}
    if result:
        drawn: list[Callable[[Result], Any]] = [*OF_METRICS, *((*OF_BARS, *OF_THOUGHTS) if has_bars else ())]
        drawn += [plots.hours] if data["bar"] != "1d" and result.summary["exposure"] else []
        drawn += [plots.markets, plots.correlation] if len(markets) > 1 else []
        figures |= {plot.__name__: plot(result) for plot in drawn}
    has_step = not result or bool(result.summary.get("by_year"))
    page = template("page.html.jinja").render(
        **rest,
        holdout=result and result.summary,
        importance=result and result.importance,
        beliefs=result and result.beliefs,
        data=data,
        markets=markets,
        usual_contracts=CONTRACTS,
        shown=has_bars and len(markets) > 1 and result.statement.rules.market.symbol,
        ensemble=has_bars and next(iter(result.strategy.ensembles), None),
        settings=settings,
        assumptions=list(assumptions({**data, "markets": markets}, env_settings(settings), has_step)),
        rule_names=RULES,
        figures={
            name: json.loads(figure.to_json()) for name, figure in figures.items() if figure is not None
        },
        detail=has_bars and detail(result),
        plotly=get_plotlyjs(),
        most_rows=MOST_ROWS,
        zip=zip,
        tuple=tuple,
    )
    return page.encode()
