"""One more window of a run's holdout, after the last of some newer bars: trained here, without Ray."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from algos.devices import find_gpus
from algos.job import Job
from algos.loop import Loop
from algos.memory_plan import fit_to_device, this_device
from algos.model_selection import ModelSelection
from algos.own.code import blaming
from algos.policy import FULL_SIZE, Policy
from algos.trainer import DivergedError
from data.report import counted
from data.source import Source
from data.times import iso, parse_time_ns
from data.universe import Universe
from envs.pool import Pool
from envs.rules import Window
from envs.vector import place
from evaluation.accounts.limits import account_rules
from evaluation.asked import with_asked_costs
from evaluation.statistics import metrics
from evaluation.statistics.skill import size_after
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import trade
from evaluation.wording import dollars, size_sentence
from ops.errors import RunError
from ops.machine import usable_cores
from ops.run_folder import POLICY
from tune_configs.run.folds import usable_edges
from tune_configs.run.newer_bars import newer_markets
from tune_configs.run.recipe import Recipe
from tune_configs.run.retrain_folder import Earlier, RetrainFolder, checksum, seen_until

Say = Callable[[str], None]


def retrain(recipe: Recipe, source: Source, out: Path, device: str | None, say: Say) -> dict[str, Any]:
    """Returns what retrain.json holds. Whatever can be refused is refused before `out` is touched."""
    folder, device = RetrainFolder(out), _device(device or recipe.settings.resources.device, say)
    earlier = folder.earlier(recipe.folder, recipe.policy)
    market = newer_markets(recipe, source, say)
    _require_newer(market, earlier.policy)
    recipe = replace(recipe, policy=with_asked_costs(recipe.policy, market))
    job = fit_to_device(recipe.job(market, say), market, this_device(device == "cuda"))
    rules = Pool(market, job.settings.env)
    entries = [*earlier.before, _traded_freely(recipe, rules, earlier, say)]
    torch.set_num_threads(max(1, int(min(recipe.settings.resources.cpus_per_trial, usable_cores()))))
    with folder.claimed():
        policy = _following(recipe, train(rules, job, device, say), entries, market.sessions_a_year)
        if folder.earlier(recipe.folder, recipe.policy).file != earlier.file:
            raise RunError(f"{folder.policy_file} changed during the training. Run the same command again.")
        record = {
            "run": str(recipe.folder.path),
            "symbol": policy.info.symbol,
            "simulated": policy.info.simulated,
            "written": iso(time.time_ns()),
            "label": "untested",
            **policy.info.folds[0].model_dump(mode="json"),
            "sha256": checksum(policy),
            "earlier": entries,
        }
        folder.write(policy, record, earlier)
    return record


def train(rules: Pool, job: Job, device: str, say: Say) -> Policy:
    """The same steps as the holdout's Algorithm takes, and so the same weights."""
    market, epochs = rules.market, job.settings.train.epochs
    start, end = market.trade_dates(*job.folds[0].train)
    say(f"Training on {market.symbol}, {start} to {end}: {counted(epochs, 'epoch')} on {device}")
    with tempfile.TemporaryDirectory(prefix="frontmonth-") as scratch, blaming(job.code):
        try:
            loop = Loop(place(rules, device, job.settings.train.fast), job)
            selection = ModelSelection(market, job, loop.network, Path(scratch))
            for epoch in range(1, epochs + 1):
                loss = loop.epoch()["loss"]
                selection.end_epoch(epoch, loop.validate() if job.validates(epoch) else None)
                say(f"epoch {epoch}/{epochs}  loss {loss:.4f}")
        except DivergedError as error:
            raise RunError(f"Training {error} in a new run. No policy was written.") from error
        except (MemoryError, torch.OutOfMemoryError) as error:
            raise RunError(
                f"Training ran out of memory on {device}. Free some, or change --device."
            ) from error
        return Policy.load(Path(scratch, "dqn_best.safetensors"))


def outcome_lines(record: dict[str, Any], out: Path) -> list[str]:
    earlier, lines = record["earlier"][-1], []
    if made := earlier["figures"]:
        ended = earlier["account_ended"]
        breach = f"THE ACCOUNT ENDED on {ended['date']}: " if ended else ""
        lines.append(
            f"The earlier policy on bars that it never saw, {min(earlier['session_profit_usd'])} to "
            f"{max(earlier['session_profit_usd'])} ({counted(made['sessions'], 'session')}): {breach}net "
            f"{dollars(made['net_pnl_usd'])} in {counted(made['trades'], 'trade')}, Sharpe "
            f"{made['sharpe']:.2f}, largest drawdown {dollars(made['max_drawdown_usd'])}."
            + (" That is what it would have made at full size." if earlier["size"] < 1 else "")
        )
    else:
        lines.append("The earlier policy has no new result: the data has no later bars for it to trade.")
    if Path(earlier["policy"]).parent == out:
        lines.append(f"It is kept as {earlier['policy']}")
    lines.append(f"The new policy is UNTESTED, since no bars are left to test it: {out / POLICY}")
    if smaller := size_sentence(record["size"], record["size_reason"]):
        lines.append(smaller)
    return lines + ["This market is SIMULATED."] * record["simulated"]


def _following(
    recipe: Recipe, trained: Policy, entries: list[dict[str, Any]], sessions_a_year: float
) -> Policy:
    """`trained`, with all that it takes over from the run and from the policies before it."""
    trained = trained.expecting(recipe.policy.info.expected)
    if not recipe.settings.holdout.stay_out:
        return trained
    since: Counter[str] = Counter()
    for entry in entries:  # two policies share a session if the data once ended inside it
        since.update(entry["session_profit_usd"])
    evidence = np.append(recipe.evidence_usd(), [*since.values()])
    return trained.sized([size_after(evidence, trained.ensemble(0).promised_sharpe, sessions_a_year)])


def _device(asked: str, say: Say) -> str:
    usable, fault = (0, None) if asked == "cpu" else find_gpus()
    if asked == "cuda" and not usable:
        advice = f"{fault}. Or add --device cpu." if fault else "Add --device cpu."
        raise RunError(f"The device is cuda, but this machine has no GPU that torch can use. {advice}")
    if fault:
        say(f"warning: training on the CPU, since torch cannot use the GPU. {fault}.")
    return "cuda" if usable else "cpu"


def _require_newer(market: Universe, policy: Policy) -> None:
    if market.row_after(parse_time_ns(seen_until(policy))) >= len(market):
        raise RunError(
            f"The data has nothing new: its last bar is at {market.description['last_bar']}, and the policy "
            f"has seen up to {seen_until(policy)}. Give --data newer bars."
        )


def _traded_freely(recipe: Recipe, rules: Pool, earlier: Earlier, say: Say) -> dict[str, Any]:
    """The earlier policy's entry in the record: what it makes of the bars that no evidence has counted."""
    market, policy, holdout = rules.market, earlier.policy, recipe.plan["holdout"]
    since = max(seen_until(policy), holdout["end"] if holdout else "")
    after = market.row_after(parse_time_ns(since))
    window = Window(max(after, usable_edges(market)[0]), len(market))
    if not holdout:
        say("warning: The run left its holdout unseen, so these settings have no verdict.")
    else:
        judged = recipe.summary["holdout"]
        say(f"The run's verdict on these settings: {judged['verdict']}. {judged['reason']}")
    if holdout and market.description["last_bar"] < recipe.plan["last_bar"]:
        say(f"warning: The data ends inside the holdout, and the run has seen up to {holdout['end']}.")
    entry: dict[str, Any] = {
        "policy": str(earlier.file),
        "sha256": earlier.sha256,
        **policy.info.folds[0].model_dump(include={"size", "size_reason", "stays_out"}),
        **dict.fromkeys(("test", "figures", "account_ended")),
        "session_profit_usd": {},
    }
    if not window.bars:
        return entry
    if after < window.start:
        say(f"warning: The earlier policy's result leaves out the bars from {since} to the warm-up's end.")
    free = trade(Agent(with_asked_costs(policy, market).sized([FULL_SIZE])), rules, [window])
    return entry | {
        "test": market.span(*window),
        "figures": metrics.measure(free),
        "account_ended": account_rules(free)["account_ended"],
        "session_profit_usd": metrics.by_date(free),
    }
