"""The flags that the three training commands share. Heavy imports wait until the flags have been checked."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from data.commands import add_data_flags
from data.endings import Interrupted, interruptible, lack_of_memory
from data.errors import DataError
from data.garbage import collect_sparingly
from evaluation.arguments import add_code_flag
from ops.bucket import add_s3_flags
from ops.errors import RunError

PROFILES = ("smoke", "local", "production")


def add_settings_flags(add: Callable[..., object]) -> None:
    add("--profile", type=str.lower, choices=PROFILES, help="the settings to start from (default: smoke)")
    add("--config", type=Path, metavar="FILE.toml", help="settings that replace the profile's")
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="one setting, as TOML, held fixed in a search; repeatable",
    )
    add("--folds", type=int, metavar="N", help="walk-forward folds")


def parser_for(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m tune_configs.{command}", description=description, allow_abbrev=False
    )
    add = parser.add_argument_group("training").add_argument
    add_settings_flags(add)
    meaning = "a rule that the agent is given, and is set against: a built-in one, or FILE.py; repeatable"
    add("--rule", action="append", default=[], dest="rules", metavar="RULE", help=meaning)
    add("--trials", type=int, metavar="N", help="trials in the search")
    add("--seed", type=int, metavar="N", help="(default: 0)")
    add("--algo", type=str.lower, choices=("dqn", "ppo"), help="ppo trains stock RLlib PPO as a baseline")
    add("--address", help="a Ray cluster to run on (default: Ray starts here, on loopback only)")
    add("--out", metavar="DIR_OR_URI", help="a folder, or s3://bucket/prefix (default: a new one in runs/)")
    add("--resume", action="store_true", help="go on with the run in --out")
    add("--no-holdout", action="store_true", help="explore on the folds, and leave the holdout unseen")
    add("--refit", action="store_true", help="also train the winner through the last bar, untested")
    add_code_flag(parser)
    add_data_flags(parser)
    add_s3_flags(parser)
    return parser


def main(command: str, description: str | None, argv: Sequence[str] | None = None) -> int:
    args = parser_for(command, description).parse_args(argv)
    collect_sparingly()
    try:
        with interruptible():
            return _train(command, args)
    except (DataError, RunError, MemoryError) as error:
        print(f"error: {lack_of_memory(error) or error}", file=sys.stderr)
    except OSError as error:
        cause = f"{error}. Check the path, its permissions and the free space."
        print(f"error: {lack_of_memory(error) or cause}", file=sys.stderr)
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        return interruption.exit_status
    return 1


def _train(command: str, args: argparse.Namespace) -> int:
    from tune_configs.run.request import read_request, with_own_folder

    with with_own_folder(command, args) as args:
        request = read_request(command, args)

        from tune_configs.run.launch import launch

        return launch(request)
