"""The holdout of a run: judged once, and read back for the report and the notebook."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike

from algos.policy import Policy
from data.instruments.contracts import family_of
from data.market import Market
from data.report import listed
from data.rolling import starts_of_runs
from data.universe import Markets, markets_of
from envs.hours import Hours, holding_hours
from envs.pool import rules_for
from envs.rules import Rules, Tables, Window
from evaluation.accounts.tables import write_tables
from evaluation.accounts.trading import hold
from evaluation.diagnostics.doubts import unchecked_inputs
from evaluation.result import Result, Span, overlaps
from evaluation.statistics.skill import reasons_to_stay_out
from ops.errors import RunError
from ops.files import check_format, write_atomically
from ops.run_folder import HOLDOUT, RunFolder

FORMAT = 3
POSITIONS = "positions.bin"  # safetensors, under a name that is not taken for a policy's


def trade_holdout(
    market: Markets, policy: Policy, windows: Sequence[Window], validation_usd: ArrayLike | None
) -> tuple[Result, str | None]:
    """`policy` has a fold for each window, trained on bars before it.

    With the search's daily `validation_usd`, the stay-out rule holds. The text is its reason, if it has one,
    for the time after the holdout.
    """
    result = Result.of(market, policy, windows)
    if validation_usd is None:
        return result, None
    *reasons, afterwards = reasons_to_stay_out(validation_usd, result.statement, windows)
    return Result.of(market, policy.staying_out(reasons), windows) if any(reasons) else result, afterwards


def judge_holdout(folder: RunFolder, result: Result) -> dict[str, Any]:
    """summary.json's `holdout`."""
    market, policy, windows, holdout = result.market, result.policy, result.windows, dict(result.summary)
    if holdout["verdict"] is None:
        raise RunError(f"The holdout cannot be judged. {holdout['reason']}")
    holdout["importance"] = result.importance
    if policy.members.seeds > 1:
        holdout["seeds"] = result.seeds()
    symbols, dates = [each.symbol for each in markets_of(market)], (holdout["start"], holdout["end"])
    others = runs_that_used(folder.path.parent, symbols, market.simulated, dates)
    used_by = holdout["used_by"] = [each.path.name for each in others if each.path != folder.path]
    if used_by:
        unchecked = "".join(f" {each}" for each in unchecked_inputs(market))
        finding = holdout["reason"].removesuffix(f".{unchecked}")
        holdout["reason"] = (
            f"{finding}; these dates of {market.symbol} were already used by "
            f"{len(used_by):,} other run{'s' * (len(used_by) > 1)} ({listed(used_by, 3)}), so they are no "
            f"longer a fresh test.{unchecked}"
        )
    stored = {
        "format": np.array([FORMAT]),
        "windows": np.array(windows),
        "position": np.concatenate([each.position for each in result.statement.statements]).astype(np.int32),
    }
    write_atomically(folder.trial_folder(HOLDOUT) / POSITIONS, safetensors.numpy.save(stored))
    write_tables(result.statement, folder.path)
    return holdout


def read_holdout(folder: RunFolder, market: Markets) -> Result:
    """The account that was judged, from its stored positions: another machine's rounding changes nothing."""
    path = folder.trial_folder(HOLDOUT) / POSITIONS
    try:
        stored = safetensors.numpy.load_file(path)
        check_format(path, stored["format"].item(), FORMAT)
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise RunError(f"{path} is missing or damaged ({error}). Copy the run's whole folder.") from error
    policy = Policy.load(path.with_name(f"{folder.read_plan()['settings']['train.algo']}_best.safetensors"))
    judged = folder.read_summary()["holdout"]
    policy = policy.staying_out([each.get("stays_out") for each in judged["windows"]])
    windows = tuple(Window(*each) for each in stored["windows"].tolist())
    whole = Window(windows[0].start, windows[-1].end)
    settings = policy.info.settings.env
    if stored["format"].item() == 1 and isinstance(
        market, Market
    ):  # its trading hours could carry a position over a night
        may_hold = holding_hours(market.time_ns, market.bar_ns, market.calendar, settings).may_hold
        may_hold[slice(*whole)] |= stored["position"] != 0
        hours = Hours(may_hold, starts_of_runs(market.session) & settings.flat_at_session_end)
        rules: Tables = Rules(market, settings, hours)
    else:
        rules = rules_for(market, settings)
    ends = np.cumsum([rows.bars for rows in rules.own_rows(whole)])
    result = Result(policy, windows, hold(rules, whole, np.split(stored["position"], ends[:-1])))
    if "importance" in judged:
        vars(result)["importance"] = judged["importance"]
    return result


def runs_that_used(parent: Path, symbols: Sequence[str], simulated: bool, dates: Span) -> list[RunFolder]:
    """Those in `parent` that validated or were judged on any of `dates` of these products."""
    found = []
    for other in (RunFolder(file.parent) for file in sorted(parent.glob("*/run.json"))):
        try:
            if overlaps(dates, _spans_used(other, symbols, simulated)):
                found.append(other)
        except (ValueError, KeyError, TypeError):  # a neighbour that is no run of ours must not end this one
            continue
    return found


def _spans_used(run: RunFolder, symbols: Sequence[str], simulated: bool) -> list[Span]:
    """Read from the plan and the records, which a killed run leaves too."""
    plan = run.read_plan()
    theirs = {family_of(symbol) for symbol in plan.get("symbols", [plan["symbol"]])}
    if plan["simulated"] != simulated or theirs.isdisjoint(map(family_of, symbols)):
        return []
    spans = [fold["validation"] for fold in plan["folds"]] if any(t.best for t in run.trials()) else []
    if plan["holdout"] and (record := run.holdout()) and record.epoch:
        spans.append((plan["holdout"]["start"], plan["holdout"]["end"]))
    return spans
