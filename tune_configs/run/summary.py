"""summary.json, and the table that ends a run."""

from collections import Counter
from typing import Any

from algos.validation import sharpe_error
from data.universe import Universe
from evaluation.result_text import result_lines
from evaluation.statistics.metrics import dates_in
from evaluation.statistics.selection import search_statistics
from evaluation.wording import score_sentence, search_line, size_sentence
from ops.run_folder import RunFolder
from ops.text import spending
from tune_configs.console.terminal import Terminal, describe
from tune_configs.run.choice import Choice
from tune_configs.run.folds import Split
from tune_configs.run.ranking import Ranking, validation_usd
from tune_configs.settings.dotted import changed
from tune_configs.settings.schema import RunSettings

TABLE_ROWS = 10


def summarise(folder: RunFolder, market: Universe, settings: RunSettings, split: Split) -> dict[str, Any]:
    """All but how the run ended and the holdout's result."""
    trials, records = folder.trials(), folder.records()
    choice = Choice.of(Ranking(settings, market.sessions_a_year), records)
    best, params = (choice.winner, choice.params) if choice else (None, {})
    chosen, trained = changed(settings, params), [record.throughput for record in records]
    counts = ("updates", "samples", "env_steps", "train_seconds")
    return {
        "symbol": market.symbol,
        "simulated": market.simulated,
        "data": market.description,
        "folds": split.fold_times(market),
        "validation_dates": dates_in(market, (fold.validation for fold in split.folds)),
        "trials": [
            {
                "id": trial.id,
                "params": trial.params,
                "score": trial.score,
                "score_error": trial.best and sharpe_error(validation_usd(trial), market.sessions_a_year),
                "status": trial.status,
                "stop_reason": trial.stop_reason,
                "epochs": trial.epoch,
                "best_epoch": trial.best_epoch,
            }
            for trial in trials
        ],
        "best_trial": best and best.id,
        "blend": [trial.id for trial in choice.traded] if choice and len(choice.traded) > 1 else [],
        "best_params": params,
        "choice": choice and choice.explanation(),
        "beats_staying_out": bool(best and (best.score or 0) > 0),
        "search": search_statistics(trials, market.sessions_a_year),
        "throughput": {
            **{name: sum(metrics.get(name, 0) for metrics in trained) for name in counts},
            "batch_size": chosen.learner.batch_size,
            "observation_size": len(market.feature_names) + len(chosen.env.account_features),
        },
    }


def show(summary: dict[str, Any], folder: RunFolder, terminal: Terminal) -> None:
    trials = sorted(summary["trials"], key=lambda trial: (trial["score"] is None, -(trial["score"] or 0)))
    marks = dict.fromkeys(summary["blend"], "+") | {summary["best_trial"]: "*"}
    rows = [
        (
            trial["id"] + marks.get(trial["id"], ""),
            *("-" if trial.get(name) is None else f"{trial[name]:.2f}" for name in ("score", "score_error")),
            f"{trial['best_epoch'] or '-'}/{trial['epochs']}",
            trial["status"],
            describe(trial["params"]),
        )
        for trial in trials[:TABLE_ROWS]
    ]
    if not trials:
        return
    terminal.say()
    terminal.table([("trial", "score", "error", "epoch kept", "status", "settings"), *rows])
    if len(trials) > TABLE_ROWS:
        terminal.say(f"and {len(trials) - TABLE_ROWS} more in summary.json")
    terminal.say("Score: daily Sharpe after costs on validation. The best of several is optimistic.")
    if summary.get("choice"):
        terminal.say(summary["choice"])
    if summary["search"] and len(trials) > 1:
        terminal.say(search_line(summary["search"]))
    if summary["best_trial"] is not None and not any((trial["score"] or 0) > 0 for trial in trials):
        terminal.say("No trial beat staying out of the market on validation.")
    terminal.say()
    if holdout := summary["holdout"]:
        terminal.say("\n".join(result_lines(holdout)))
    elif summary["status"] == "complete":
        if validation := summary.get("validation"):
            best = next(trial for trial in trials if trial["id"] == summary["best_trial"])
            terminal.say("\n".join(result_lines(validation, f"Trial {best['id']} on validation")))
            if difference := score_sentence(validation, best["score"]):
                terminal.say(difference)
        terminal.say("The holdout was left unseen. For a verdict, run it again without --no-holdout.")
    for suggestion in summary.get("suggestions", ()):
        terminal.say(f"Next: {suggestion}")
    if refit := summary["refit"]:
        terminal.say(f"Refit through the last bar, UNTESTED: {folder.path / refit['policy']}")
        if smaller := size_sentence(refit["size"], refit["size_reason"]):
            terminal.say(smaller)
    if summary["simulated"]:
        terminal.say("This market is SIMULATED. Pass --data to learn about a real one.")
    if alarms := Counter(alarm["rule"] for alarm in summary["alarms"]):
        terminal.say(f"Alarms: {', '.join(f'{rule} ({count})' for rule, count in alarms.items())}")
    if summary["cost"]:
        terminal.say(f"Cost: {spending(summary['cost'])}")
    for title, file in (("Results", folder.summary_file), ("Report", folder.report_file)):
        if file.exists():
            terminal.say(f"{title}: {file}")
