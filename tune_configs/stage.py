"""For `ops pods launch`: check a training command here, and write its settings and its built market.

Called with a folder, the command and its flags. Prints, as JSON, the words that the pod still needs.
"""

import json
import sys
from pathlib import Path

from algos.own.stored import keep_code
from data.commands import note, run
from data.load import load_markets
from data.store import cache
from envs.rules import observed
from ops.errors import RunError
from tune_configs.command import parser_for
from tune_configs.run.folds import split
from tune_configs.run.jobs import require_working_code
from tune_configs.run.request import read_request
from tune_configs.settings.dotted import changed
from tune_configs.settings.overrides import as_toml

COMMANDS = ("hyperopt", "walk_forward", "train")
NOT_ON_A_POD = ("out", "resume", "address", "s3_endpoint", "s3_profile")


def stage(folder: Path, command: str, flags: list[str]) -> list[str]:
    if (command := command.replace("-", "_")) not in COMMANDS:
        raise RunError(f"After `--`, name {', '.join(COMMANDS)} first, and then its flags.")
    args = parser_for(command, None).parse_args(flags)
    if given := [name for name in NOT_ON_A_POD if getattr(args, name)]:
        raise RunError(f"--{given[0].replace('_', '-')} has no place after `--`: `pods launch` decides it.")
    request = read_request(command, args)
    if request.settings.cost.pod_at_end != "keep":
        raise RunError("cost.pod_at_end has no place after `--`. Give `pods launch` --at-end instead.")
    market = load_markets(request.source, progress=note)
    settings = request.settings
    windows = split(market, settings.folds, settings.holdout)
    require_working_code(settings, windows, observed(market, settings.env), request.code)
    if settings.resources.device == "auto":  # it would train on the CPU, at a GPU's price, if CUDA failed
        settings = changed(settings, {"resources.device": "cuda"})

    cache.store_universe(market, folder / "market")
    (folder / "settings.toml").write_text(as_toml(settings, whole_run=True), encoding="utf-8")
    # TOML cannot unset a setting, so the pod starts from the same profile.
    words = [command, "--profile", args.profile or "smoke"]
    if request.code:
        words += ["--code", str(keep_code(request.code, folder).relative_to(folder))]
    return words + ["--no-holdout"] * args.no_holdout + ["--refit"] * args.refit


if __name__ == "__main__":
    run(lambda: print(json.dumps(stage(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]))), RunError)
