"""What a run's folder holds, through the template. Jinja escapes every text that passes."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from data.market import Market
from envs.ledger import MICRO
from envs.rules import fee_for, terms_for
from evaluation import plots
from evaluation.runs import Run, env_settings
from evaluation.selection import influence, search_statistics
from evaluation.wording import dollars, p_value
from ops.run_folder import RunFolder

MOST_ROWS = 200  # of trials, and of alarms


def render(folder: RunFolder, market: Market) -> str:
    run = Run(folder.path)
    run.market = market
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evaluation.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "dollars": _or_dash(dollars),
        "ratio": _or_dash("{:,.2f}".format),
        "sortino": lambda ratio: "no loss" if ratio is None else f"{ratio:,.2f}",
        "count": _or_dash("{:,.0f}".format),
        "share": _or_dash("{:.0%}".format),
        "setting": _setting,
        "p_value": p_value,
    }
    scored = [trial for trial in run.records if trial.score is not None]
    searched = list(run.records[0].params) if run.records else []
    influences = {
        name: influence([trial.params[name] for trial in scored], [trial.score or 0.0 for trial in scored])
        for name in searched
    }
    winner = next((trial.params for trial in scored if trial.id == run.summary.get("best_trial")), {})
    return environment.get_template("page.html.jinja").render(
        name=folder.path.name,
        plan=run.plan,
        summary=run.summary,
        holdout=run.summary.get("holdout"),
        data=market.description,
        trials=sorted(run.records, key=lambda trial: (trial.score is None, -(trial.score or 0))),
        searched=searched,
        search=search_statistics(run.records, market.sessions_a_year),
        influences=sorted(
            ((name, *each) for name, each in influences.items() if each), key=lambda row: -row[1]
        ),
        settings=run.plan["settings"] | winner,
        assumptions=list(assumptions(market, run.plan["settings"] | winner)),
        figures=_figures(run),
        plotly=get_plotlyjs(),
        most_rows=MOST_ROWS,
        zip=zip,
    )


def _figures(run: Run) -> dict[str, Any]:
    figures = {"time_line": plots.time_line(run)}
    if any(trial.best for trial in run.records):
        figures |= {
            plot.__name__: plot(run) for plot in (plots.learning, plots.validation_equity, plots.settings)
        }
    if result := run.holdout:
        of_account = (plots.equity, plots.drawdown, plots.trades, plots.hours, plots.costs)
        of_agent = (plots.close_up, plots.actions, plots.return_distribution)
        figures |= {plot.__name__: plot(result) for plot in (*of_account, *of_agent)}
    return {name: json.loads(figure.to_json()) for name, figure in figures.items() if figure is not None}


def _or_dash(show: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda value: "-" if value is None else show(value)


def _setting(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)


def assumptions(market: Market, settings: dict[str, Any]) -> Iterator[str]:
    """What the simulation assumed, in this run's own numbers. `settings` are by dotted name."""
    env, contract = env_settings(settings), market.contract
    slippage = {
        "fixed": "",
        "spread": ", or half the book's spread if that is more",
        "volatility": f", or {env.slippage_volatility_share:.0%} of a typical bar's move if that is more",
    }[env.slippage_model]
    yield "The agent sees a bar once it has closed, and its order fills in full at the next bar's open."
    yield (
        f"A contract pays, each side, a fee of {dollars(fee_for(contract, env) / MICRO)} and slippage of "
        f"{dollars(env.slippage_ticks * contract.tick_size * contract.point_value_usd)} "
        f"(env.slippage_ticks = {env.slippage_ticks:g}){slippage}."
    )
    yield "Orders move no price and meet no delay, halt or price limit, which flatters speed and size."
    yield (
        f"The account starts with {dollars(env.initial_cash_usd)}, holds up to {env.max_position} "
        f"{contract.root} and needs a margin of {dollars(terms_for(contract, env).margin / MICRO)} for each. "
        "Cash earns no interest."
    )
    yield "A position held over a roll pays to close and reopen. The gap between contracts is never profit."
    yield "The holdout is one account, marked at each close. It pays to close at the end."
    if env.trading_hours:
        yield "Positions are held only from {:%H:%M} to {:%H:%M} in Chicago.".format(*env.trading_hours)
    if env.flat_at_session_end:
        yield "No position is carried from one session to the next."
    if env.daily_loss_limit_usd:
        yield f"Trading stops for the session at a close with a loss of {dollars(env.daily_loss_limit_usd)}."
    if env.reward == "goal":
        yield f"Trading stops for the session at a close with a profit of {dollars(env.goal_usd)}."
    yield f"Sharpe and Sortino ratios are of the sessions' profits, at {market.sessions_a_year:.0f} a year."
