"""Trains a run's winning settings on newer bars, as its holdout did. The data flags default to the run's."""

import argparse
from pathlib import Path

from data.commands import add_data_flags, note, run
from evaluation.arguments import add_code_flag, with_path_after_symbols
from ops.errors import RunError
from ops.run_folder import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m tune_configs.retrain", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("run", nargs="?", metavar="RUN", help="the folder of a complete run")
    add("--out", required=True, metavar="DIR", help="for policy.safetensors and retrain.json")
    add("--device", type=str.lower, choices=("auto", "cpu", "cuda"), help="(default: the run's)")
    meaning = "where a rule of the run lies now, if its file has moved; repeatable"
    add("--rule", action="append", default=[], dest="rules", metavar="FILE.py", help=meaning)
    add_code_flag(parser)
    add_data_flags(parser)
    args = with_path_after_symbols(parser, "run")
    if "://" in args.run:
        raise RunError(f"{args.run} is not a folder on this machine. Copy the run here, and name the copy.")
    if "://" in args.out or not args.out.strip():
        raise RunError(f"--out {args.out!r} is not a folder on this machine. Name one.")
    folder = RunFolder(args.run)
    folder.read_plan()  # a wrong folder is refused before the slow imports

    from tune_configs.run.newer_bars import source_for
    from tune_configs.run.recipe import Recipe
    from tune_configs.run.retraining import outcome_lines, retrain

    recipe, out = Recipe.of(folder, args.code), Path(args.out).expanduser().resolve()
    source = source_for(recipe, args)
    print("\n".join(outcome_lines(retrain(recipe, source, out, args.device, note), out)))


if __name__ == "__main__":
    run(main, RunError)
