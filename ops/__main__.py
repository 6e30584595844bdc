"""Follows a run, fetches its checkpoints, and controls RunPod pods."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ops import fetching
from ops.bucket import add_s3_flags
from ops.errors import RunError
from ops.heartbeat import DEAD_AFTER_SECONDS
from ops.location import located
from ops.text import note, plain
from ops.watch import EXIT_STATUS, Watch

IMAGE = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404"
EVERY = "--every SECONDS", 5.0, (0.01, 1e5), "between looks"
POD_ACTIONS = {
    "list": "list the pods",
    "status": "show a pod, and its cost since it started",
    "logs": "stream a pod's log until the pod is down",
    "stop": "release a pod's GPU; its volume stays",
    "start": "start a stopped pod",
    "restart": "restart a pod's container",
    "terminate": "delete a pod for good, after asking",
}


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        return args.function(args)
    except RunError as error:
        note(f"error: {error}")
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        note(f"error: {error}. Check the path, its permissions and the free space.")
    except KeyboardInterrupt:
        return 130
    return 1


def _watch(args: argparse.Namespace) -> int:
    with located(args.run, args) as run:
        watch = Watch(run, args.json, args.lines, args.every, args.dead_after)
        return watch.once() if args.once else watch.follow()


def _checkpoints(args: argparse.Namespace) -> int:
    with located(args.run, args) as run:
        found = fetching.saved(run, args.trial)
        if args.choose is None:
            listed = {"format": fetching.FORMAT, "checkpoints": [weights._asdict() for weights in found]}
            print(json.dumps(listed) if args.json else plain(fetching.as_table(found)))
        else:
            chosen = args.choose(run, found)
            path = fetching.fetch(run, chosen, args.to.expanduser())
            note(f"Fetched and verified: {chosen.path} (epoch {chosen.epoch}).")
            fetched = {"format": fetching.FORMAT, **chosen._asdict(), "copy": str(path)}
            print(json.dumps(fetched) if args.json else path)
    return 0


def _pods(args: argparse.Namespace) -> int:
    from ops import pod_launch, pods  # requests would slow down --help

    return pod_launch.launch(args) if args.action == "launch" else pods.control(args)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m ops", description=__doc__, allow_abbrev=False)
    commands = parser.add_subparsers(required=True, dest="command")

    statuses = ", ".join(f"{number} {state}" for state, number in EXIT_STATUS.items())
    meaning = f"follow a run until it ends. Exit status: {statuses}, 1 error"
    add = _on_a_run(commands, "watch", _watch, meaning).add_argument
    add("--once", action="store_true", help="show the run once")
    _add_number(add, "--lines N", 8, (0, 500), "of the log")
    _add_number(add, *EVERY)
    _add_number(add, "--dead-after SECONDS", DEAD_AFTER_SECONDS, (0.1, 1e9), "of silence: the run is dead")

    saved = _on_a_run(
        commands, "checkpoints", _checkpoints, "list a run's checkpoints, or fetch one, verified"
    )
    add = saved.add_mutually_exclusive_group().add_argument
    add("--best", dest="choose", action="store_const", const=fetching.best, help="fetch the winner's")
    add("--latest", dest="choose", action="store_const", const=fetching.latest, help="fetch the newest")
    add = saved.add_argument
    add(
        "--trial",
        metavar="ID",
        help="only this trial's: a number, holdout, holdout_N for one window, or refit",
    )
    add("--to", type=Path, default=Path(), metavar="DIR", help="where to put it (default: here)")

    pods = _command(commands, "pods", "control RunPod pods, with the key in RUNPOD_API_KEY")
    pods.set_defaults(function=_pods)
    actions = pods.add_subparsers(required=True, dest="action")
    _add_launch(_command(actions, "launch", "stage a training on a network volume, and rent a pod for it"))
    for action, meaning in POD_ACTIONS.items():
        add = _command(actions, action, meaning).add_argument
        if action != "list":
            add("pod", metavar="POD", help="the pod's id")
        if action == "logs":
            _add_number(add, "--tail N", 100, (0, 5000), "earlier lines")
        elif action == "terminate":
            add("--yes", action="store_true", help="do not ask")
        else:
            add("--json", action="store_true", help="print JSON")
    return parser


def _add_launch(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--gpu", required=True, metavar="TYPE", help='as RunPod names it: "NVIDIA GeForce RTX 4090"')
    add("--out", required=True, metavar="s3://VOLUME/PREFIX", help="the run's folder on a network volume")
    _add_number(add, "--gpu-count N", 1, (1, 64), "")
    _add_number(add, "--disk-gb N", 40, (1, 10_000), "container disk")
    add("--image", default=IMAGE, help="with Python 3.11 or later, bash and curl (default: %(default)s)")
    add("--name", help="the pod's name (default: after the run)")
    add("--wheel", type=Path, metavar="FILE", help="the frontmonth to install (default: built from this one)")
    add("--at-end", choices=("stop", "terminate", "keep"), default="stop", help="(default: stop the pod)")
    add("--resume", action="store_true", help="go on with the run in --out; repeat its training command")
    add("--monitor", action="store_true", help="then follow the run, as `watch` does")
    add("--dry-run", action="store_true", help="print the request; send nothing")
    _add_number(add, *EVERY)
    meaning = "hyperopt, walk_forward or train, with its flags"
    add("training", nargs="*", metavar="-- COMMAND FLAG", help=meaning)
    add_s3_flags(parser)


def _command(commands: Any, name: str, meaning: str) -> argparse.ArgumentParser:
    return commands.add_parser(name, help=meaning.partition(".")[0], description=meaning, allow_abbrev=False)


def _on_a_run(
    commands: Any, name: str, function: Callable[..., int], meaning: str
) -> argparse.ArgumentParser:
    parser = _command(commands, name, meaning)
    parser.set_defaults(function=function)
    parser.add_argument("run", metavar="RUN", help="a run's folder, or s3://bucket/prefix")
    parser.add_argument("--json", action="store_true", help="print JSON, one object a line")
    add_s3_flags(parser)
    return parser


def _add_number(add: Any, usage: str, default: float, limits: tuple[float, float], meaning: str) -> None:
    """A flag that takes numbers of its default's type."""

    def number(text: str) -> float:
        if not limits[0] <= (value := type(default)(text)) <= limits[1]:
            raise argparse.ArgumentTypeError("give a number from {:g} to {:g}".format(*limits))
        return value

    flag, metavar = usage.split()
    add(flag, type=number, default=default, metavar=metavar, help=f"{meaning} (default: {default:g})")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts are removed
    sys.exit(main())
