"""What the search's winner leaves: best.toml, a policy, the holdout's verdict, and a refit if asked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from algos.policy import FULL_SIZE, Expected, Policy
from data.universe import Universe
from envs.sizing import Floats
from evaluation.holdout import Groundwork, judge_holdout, trade_holdout
from evaluation.paper.expectation import expectation
from evaluation.result import Result
from evaluation.statistics.skill import size_after
from evaluation.stored import Judges
from ops.checkpoints import Checkpoints
from ops.errors import RunError
from ops.files import write_atomically
from ops.run_folder import HOLDOUT, POLICY, REFIT, REFIT_POLICY, WINDOW, RunFolder
from ops.trial_record import TrialRecord
from tune_configs.run.choice import Choice
from tune_configs.run.folds import Split
from tune_configs.run.ranking import Ranking
from tune_configs.settings.dotted import changed
from tune_configs.settings.overrides import as_toml
from tune_configs.settings.schema import RunSettings


def hand_over(
    folder: RunFolder,
    market: Universe,
    settings: RunSettings,
    split: Split,
    judges: Judges,
    ready: Groundwork | None,
) -> tuple[dict[str, Any], Result | None]:
    """Once all training has ended. Returns the summary's `policy`, `refit` and, if it is new, `holdout`.

    That one's result comes with them.
    """
    trials, records = folder.trials(), {record.id: record for record in folder.records()}
    choice = Choice.of(Ranking(settings, market.sessions_a_year), list(records.values()))
    if choice is None:
        raise RunError(
            f"No trial gave a result. Trial {trials[0].id} {trials[0].status}: {trials[0].stop_reason}"
        )
    chosen, is_judged = changed(settings, choice.params), bool(folder.judged())
    if not is_judged:
        write_atomically(folder.best_settings_file, as_toml(chosen).encode())

    results: dict[str, Any] = {"policy": POLICY}
    weights = f"{chosen.train.algo}_best.safetensors"
    if not (windows := folder.holdouts()):
        last_folds = [Policy.load(trial.folder / weights).fold(-1) for trial in choice.traded]
        _side_by_side(last_folds, chosen).save(folder.policy_file)
        return results, None
    for window in windows:  # trained together, one's divergence ends all, so later bars would shape the rest
        _require_trained(window, window.status == "complete")
    policy = Policy.joined([Policy.load(window.folder / weights) for window in windows])
    if windows[0].id != HOLDOUT and not is_judged:
        policy.save(folder.trial_folder(HOLDOUT) / weights)
    validated = choice.ranking.evidence_usd(trials) if settings.holdout.stay_out else None
    result, evidence = trade_holdout(market, policy, split.holdout_windows, validated, ready)
    expected = expectation(result).model_copy(update={"tries": result.tries.total})
    if not is_judged:
        policy.fold(-1).sized([result.strategy.size]).expecting(expected).save(folder.policy_file)
    if refit := records.get(REFIT):
        results[REFIT] = _keep_refit(folder, refit, market, evidence, expected, chosen.train.algo)
    if is_judged:
        return results, None
    return results | {HOLDOUT: judge_holdout(folder, result, judges)}, result


def _side_by_side(policies: Sequence[Policy], blend: RunSettings) -> Policy:
    """The `blend`'s ensemble, out of those that its trials have trained on one fold."""
    first = policies[0]
    if len(policies) == 1:
        return first
    seeds = [
        policies[seed % len(policies)].seed(seed % first.members.seeds)
        for seed in range(blend.network.ensemble)
    ]
    weights = {name: torch.cat([seed.weights[name] for seed in seeds]) for name in first.weights}
    return replace(first, weights=weights, info=first.info.model_copy(update={"settings": blend}))


def _require_trained(record: TrialRecord, usable: bool) -> None:
    if record.status == "failed" or not usable:
        purpose = record.id.replace(WINDOW, "holdout's window ")
        raise RunError(f"The winner could not be trained for the {purpose}: {record.stop_reason}")


def _keep_refit(
    folder: RunFolder,
    record: TrialRecord,
    market: Universe,
    evidence: Floats | None,
    expected: Expected,
    algo: str,
) -> dict[str, Any]:
    _require_trained(record, record.epoch > 0)
    (record.folder / f"{algo}_best.safetensors").unlink(missing_ok=True)  # chosen on its own training bars
    policy = Policy.load(record.folder / f"{algo}_final_epoch{record.epoch}.safetensors")
    size = FULL_SIZE
    if evidence is not None:
        size = size_after(evidence, policy.ensemble(0).promised_sharpe, market.sessions_a_year)
    policy.sized([size]).expecting(expected).save(folder.path / REFIT_POLICY)
    train = policy.info.folds[0].train
    return {
        "policy": REFIT_POLICY,
        "label": "untested",
        "train": train,
        "epoch": record.epoch,
        **size.as_fields(),
    }


def drop_weights(trial: TrialRecord) -> None:
    for file in trial.folder.glob("*.safetensors"):
        file.unlink()
    Checkpoints(trial.folder).clear()
