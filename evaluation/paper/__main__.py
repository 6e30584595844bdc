"""Runs a policy or a rule on arriving bars, keeps a paper account, and appends each bar's signal to a file.

It places no real orders. The same command again goes on from its folder.
"""

import argparse
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from data.commands import add_data_flags, run, source_from
from data.source import Source
from evaluation.arguments import add_code_flag, add_rule_flag, add_set_flag, with_path_after_symbols
from ops.errors import RunError
from ops.run_folder import POLICY
from ops.text import note

if TYPE_CHECKING:
    from data.universe import Universe
    from evaluation.paper.policies import Policies, Unchanging


def main() -> None:
    parser = argparse.ArgumentParser("python -m evaluation.paper", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "policy",
        nargs="?",
        type=Path,
        metavar="POLICY",
        help="a .safetensors file; a newer one is taken up between sessions",
    )
    add_rule_flag(parser)
    add_code_flag(parser)
    add(
        "--feed",
        required=True,
        type=str.lower,
        choices=("-", "databento"),
        help="- is a line of JSON for each bar, on standard input",
    )
    add("--out", required=True, metavar="DIR", help="the account's folder")
    add(
        "--stale-after",
        type=float,
        metavar="SECONDS",
        help="of silence while the market is open, go flat (default: a bar and 300 s; for databento, 90)",
    )
    add("--dataset", default="GLBX.MDP3", help="Databento's (default: %(default)s)")
    add("--gateway", metavar="HOST:PORT", help="in place of that dataset's own")
    add_set_flag(parser)
    add_data_flags(parser)
    args = with_path_after_symbols(parser, "policy")
    if not args.out.strip():
        raise RunError("--out is empty. Name a folder.")
    if args.stale_after is not None and not args.stale_after > 0:
        raise RunError(f"--stale-after is {args.stale_after:g}. Give a number of seconds above 0.")
    warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
    warnings.filterwarnings("ignore", "The context ")  # these are alarms

    import torch

    from evaluation.paper import feeds
    from evaluation.paper.flags import with_kept_flags
    from evaluation.paper.folder import PaperFolder
    from evaluation.paper.trading import PaperTrading

    torch.set_num_threads(1)  # one bar is too little to share out
    folder = PaperFolder(Path(args.out))
    open_feed = partial(feeds.from_lines, stale_after_s=args.stale_after)
    if args.feed == "databento":
        open_feed = partial(
            feeds.from_databento, stale_after_s=args.stale_after, dataset=args.dataset, gateway=args.gateway
        )
    with folder.watched():
        source = with_kept_flags(source_from(args), folder.kept_flags(), has_stamp=bool(args.stamp))
        traded = _of_policy(args, source, folder.path) if args.rule is None else _of_rule(args, source)
        with folder.claimed():
            PaperTrading(folder, *traded).follow(open_feed)


def _of_policy(args: argparse.Namespace, source: Source, out: Path) -> tuple["Policies", "Universe", Source]:
    from algos.policy import Policy
    from evaluation.changes import read_changes
    from evaluation.paper.past import load_past
    from evaluation.paper.policies import Policies
    from evaluation.strategies.agent import Agent

    path = Path(args.policy).expanduser()
    path = path / POLICY if path.is_dir() else path
    changes, policy = read_changes(args.set), Policy.load(path, args.code)
    source = replace(source, demo=True) if policy.info.demo and not source.paths else source
    source, past = load_past(Agent(policy.fold(-1)), source)
    return Policies(path, out, changes, past), past, source


def _of_rule(args: argparse.Namespace, source: Source) -> tuple["Unchanging", "Universe", Source]:
    from evaluation.paper.past import load_past_of_rule
    from evaluation.paper.policies import Unchanging
    from evaluation.strategies.rules import rule_asked

    rule, source = rule_asked(args.rule, source, args.set)
    source, past = load_past_of_rule(rule, source)
    return Unchanging(rule), past, source


if __name__ == "__main__":
    run(main, RunError)
