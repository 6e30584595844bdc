"""Plots of a run's folds and trials."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from data.times import parse_time_ns
from evaluation.plots.style import BLUE, DOLLARS, GREY, ORANGE, frame, panels, plain, thinned
from evaluation.runs import Run
from ops.trial_record import TrialRecord

MOST_TRIALS = 100  # drawn as lines; the best are kept
SETTINGS_A_ROW = 3


def time_line(run: Run) -> go.Figure:
    """The bars that each fold, and each window of the holdout, was trained, chosen and tested on."""
    lanes = {f"fold {number}": fold for number, fold in enumerate(run.plan["folds"], 1)}
    if holdout := run.summary.get("holdout"):
        for number, window in enumerate(holdout["windows"], 1):
            chosen_on_it = window["validation"][0] >= window["train"][1]
            lanes[f"holdout {number}"] = (
                window if chosen_on_it else {part: window[part] for part in ("train", "test")}
            )
    elif holdout := run.plan["holdout"]:
        lanes["holdout, not judged"] = {"test": (holdout["start"], holdout["end"])}
    if refit := run.summary.get("refit"):
        lanes["refit, untested"] = refit
    figure = frame(90 + 26 * len(lanes))
    for part, colour in (("train", GREY), ("validation", ORANGE), ("test", BLUE)):
        spans = {name: lane[part] for name, lane in lanes.items() if part in lane}
        figure.add_bar(
            y=list(spans),
            base=[start.removesuffix("Z") for start, _ in spans.values()],
            x=[(parse_time_ns(end) - parse_time_ns(start)) / 1e6 for start, end in spans.values()],
            hovertext=[" to ".join(span) for span in spans.values()],
            hoverinfo="text+name",
            name=part,
            orientation="h",
            marker_color=colour,
        )
    figure.update_yaxes(categoryarray=list(lanes)[::-1], ticksuffix=" ")
    return figure.update_xaxes(type="date", showgrid=True).update_layout(barmode="overlay")


def learning(run: Run) -> go.Figure:
    """Each trial's validation score, epoch by epoch."""
    figure = frame(300)
    for trial in _scored(run)[-MOST_TRIALS:]:
        scores = {
            epoch: line["evaluation/score"]
            for epoch, line in enumerate(trial.history(), 1)
            if "evaluation/score" in line
        }
        figure.add_trace(_curve(run, trial, list(scores), list(scores.values()), "lines+markers"))
    return figure.update_xaxes(title="Epoch").update_yaxes(title="Validation Sharpe")


def validation_equity(run: Run) -> go.Figure:
    """Each trial's profit over the folds' validation sessions, at the epoch that it kept."""
    figure = frame(300)
    for trial in _scored(run)[-MOST_TRIALS:]:
        assert trial.best
        profit = np.cumsum(np.concatenate([[0], *trial.best["session_profit_usd"]]))
        sessions = thinned(profit, 200)
        figure.add_trace(_curve(run, trial, sessions.tolist(), profit[sessions].round(2).tolist(), "lines"))
    return figure.update_xaxes(title="Validation session").update_yaxes(
        title="Net profit (optimistic)", **DOLLARS
    )


def settings(run: Run) -> go.Figure | None:
    """The score, with its standard error, against each searched setting. None if nothing was searched."""
    trials = _scored(run)
    names = list(trials[0].params) if trials else []
    if not names:
        return None
    errors = [(trial.best or {}).get("score_error", 0) for trial in trials]
    figure = panels(250, len(names), SETTINGS_A_ROW, shared_yaxes=True)
    for index, name in enumerate(names):
        row, column = (1 + place for place in divmod(index, SETTINGS_A_ROW))
        space, values = run.plan["settings"].get(f"search.space.{name}", {}), [t.params[name] for t in trials]
        axis = _axis(space, values)
        figure.add_scatter(
            x=list(map(plain, values)) if axis["type"] == "category" else values,
            y=[trial.score for trial in trials],
            error_y={"array": errors, "color": GREY, "thickness": 1, "width": 0},
            text=[f"trial {trial.id}" for trial in trials],
            name="",
            mode="markers",
            marker={"size": 9, "color": [_colour(run, trial) for trial in trials]},
            row=row,
            col=column,
        )
        figure.update_xaxes(title=plain(name), ticklabelstandoff=6, row=row, col=column, **axis)
    return figure.update_yaxes(title="Validation Sharpe", col=1).update_layout(showlegend=False)


def _axis(space: dict[str, Any], values: list[Any]) -> dict[str, Any]:
    if "low" not in space:
        return {"type": "category", "categoryarray": list(map(plain, space.get("choices", ())))}
    if not space["log"]:
        return {"type": "linear"}
    low, high = np.log10((min(space["low"], *values), max(space["high"], *values)))
    ticks = [float(f"{tick:.1g}") for tick in np.logspace(low, high, 4)]
    return {"type": "log", "range": [low - 0.05, high + 0.05], "tickvals": ticks, "tickformat": "~g"}


def _scored(run: Run) -> list[TrialRecord]:
    """The best comes last, and so is drawn on top."""
    return sorted((trial for trial in run.records if trial.best), key=lambda trial: trial.score or 0.0)


def _colour(run: Run, trial: TrialRecord) -> str:
    if trial.id == run.summary.get("best_trial"):
        return BLUE
    return ORANGE if trial.id in run.summary.get("blend", ()) else GREY


def _curve(run: Run, trial: TrialRecord, x: list[int], y: list[float], mode: str) -> go.Scatter:
    won = trial.id == run.summary.get("best_trial")
    role = ", the winner" if won else ", blended with it" if trial.id in run.summary.get("blend", ()) else ""
    look, name = {"color": _colour(run, trial), "width": 2.6 if won else 1}, f"trial {trial.id}{role}"
    return go.Scatter(x=x, y=y, name=name, mode=mode, line=look, marker_size=4, showlegend=bool(role))
