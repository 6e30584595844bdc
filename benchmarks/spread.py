"""The C51 head's distribution of NQ's next move, beside rival forecasts of its size. See docs/edges.md."""

import argparse
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from algos.calibration import LEVELS
from algos.forecast.distribution import Distribution
from algos.forecast.expected_size import expected_size
from algos.forecast.fitting import new_network
from algos.forecast.outcomes import outcomes_of, units
from algos.formulas import two_hot
from benchmarks.in_process import settings_of
from benchmarks.league.real import NQ, WINDOWS
from data.commands import run
from data.rolling import Integers
from data.universe import Universe
from envs.pool import Pool
from envs.rules import observed
from envs.sizing import Floats
from ops.errors import RunError
from ops.run_folder import HOLDOUT
from tune_configs.run.folds import split
from tune_configs.run.jobs import job_for

HEAD = "The C51 head"
HAR_BARS = [1, 12, 276, 1380]  # a bar, an hour, a session and a week


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.spread", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER", help="as for the league")
    data = parser.parse_args().data
    if not find_spec("arch"):
        parser.error("arch is not installed. Run `make peers`.")
    if not NQ.is_in(data):
        parser.error(f"--data must be a folder with {' and '.join(NQ.paths)}.")
    scores, chances, session = scored(NQ.load(data))
    print("| Forecast | Log score, behind the head | t | Under its 1% quantile | Over its 99% |")
    print("| --- " * 5 + "|")
    for name, score in scores.items():
        daily = np.add.reduceat(lead := scores[HEAD] - score, np.unique(session, return_index=True)[1])
        gap = (
            f"{lead.mean():.4f} | {daily.mean() / daily.std() * len(daily) ** 0.5:.1f}"
            if lead.any()
            else " | "
        )
        below, above = np.mean(chances[name] < LEVELS[0]), np.mean(chances[name] > 1 - LEVELS[0])
        print(f"| {name} | {gap} | {below:.2%} | {above:.2%} |")


def scored(universe: Universe) -> tuple[dict[str, Floats], dict[str, Floats], Integers]:
    """Each one's log density of every move of the holdout, its chance of a lower one, and their sessions."""
    flags = (WINDOWS, *NQ.settings, "network.forecaster=none", "learner.signals=0")
    settings = settings_of([f"--set={flag}" for flag in flags])
    windows = split(universe, settings.folds, settings.holdout, settings.train.keep)
    pool, job = Pool(observed(universe, settings.env), settings.env), job_for(HOLDOUT, settings, windows)
    network, outcomes = new_network(pool, job), outcomes_of(pool)
    move, features = torch.from_numpy(outcomes.move), torch.tensor(pool.market.features)
    moves, unit = outcomes.move.astype(np.float64), units(pool).astype(np.float64)
    slot, sessions, found = network.slot(features), [], dict[str, list[torch.Tensor]]()
    for index, (fold, window) in enumerate(zip(job.folds, windows.holdout_windows, strict=True)):
        train, test = (outcomes.known_in(pool, pool.pieces(part)) for part in (fold.train, window))
        reader = network.reader(job.members.rows(fold=index)[0])
        forecasts = {HEAD: reader.distribution(features[test], slot[test])}
        sizes = {"The expected size": expected_size(pool.market_rules[0]).astype(np.float64)}
        for name, size in (sizes | _from_arch(moves, unit, slot.numpy(), train)).items():
            scale = torch.from_numpy(size).float()
            scale *= (move / scale)[train].clamp(-4, 4).std()
            mass = two_hot((move / scale)[train], network.support).mean(0)  # each has its own histogram
            forecasts[name] = Distribution(scale[test], mass.expand(len(test), -1))
        for name, forecast in forecasts.items():
            own = forecast.log_density(move[test]), forecast.below(move[test])
            found.setdefault(name, []).append(torch.stack(own))
        sessions.append(pool.market.session[test])
    scores, chances = (
        {name: torch.cat(own, 1)[row].numpy() for name, own in found.items()} for row in (0, 1)
    )
    return scores, chances, np.concatenate(sessions)


def _from_arch(move: Floats, unit: Floats, slot: Integers, train: Integers) -> dict[str, Floats]:
    """Both are fitted to moves in dollars, without the rhythm of the day (Andersen and Bollerslev 1997)."""
    from arch.univariate import HARX, arch_model

    dollars = move * unit / unit[train].mean()
    by_slot = np.bincount(slot[train], np.abs(dollars[train]), slot.max() + 1)
    rhythm = (by_slot / np.bincount(slot[train], minlength=len(by_slot)).clip(min=1)).clip(min=1e-3)[slot]
    even, end, back = dollars / rhythm, int(train[-1]), rhythm * unit[train].mean() / unit
    garch = arch_model(even, mean="zero", dist="t", rescale=False)
    deviation = garch.fix(garch.fit(last_obs=end, disp="off").params).conditional_volatility
    har = HARX(np.abs(even), lags=HAR_BARS, rescale=False)
    size = np.abs(even) - har.fix(har.fit(last_obs=end, disp="off").params).resid
    return {"GARCH(1, 1)": np.asarray(deviation) * back, "HAR": np.nan_to_num(size, nan=1.0) * back}


if __name__ == "__main__":
    run(main, RunError)
