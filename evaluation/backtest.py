"""Runs a saved policy or a rule on any data, as one account. A policy's costs hold, but for --set."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data.commands import add_data_flags, note, run, source_from
from data.source import Source
from evaluation.arguments import add_code_flag, add_rule_flag, add_set_flag, with_path_after_symbols
from evaluation.backtest_folder import FILES, FORMAT
from ops.errors import RunError
from ops.files import write_json

if TYPE_CHECKING:
    from algos.policy import Policy
    from evaluation.result import Result


def main() -> None:
    parser = argparse.ArgumentParser("python -m evaluation.backtest", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("policy", nargs="?", type=Path, metavar="POLICY", help="a .safetensors file from a run")
    add_rule_flag(parser)
    add_code_flag(parser)
    add("--start", metavar="TIME", help="the first bar to trade, in UTC (default: after the warm-up)")
    add("--end", metavar="TIME", help="stop before this bar, in UTC (default: trade through the last)")
    add("--fold", type=int, metavar="N", help="of a trial's checkpoint, from 0 (default: last)")
    add("--fitted", nargs=2, metavar=("START", "END"), help="the dates that a rule was fitted on, if any")
    add("--tries", type=int, metavar="N", help="how many variants of a rule you tried on these dates")
    add_set_flag(parser)
    add("--out", type=Path, metavar="DIR", help=f"write {', '.join(FILES)} there")
    add("--json", action="store_true", help="print only the metrics, as JSON")
    add_data_flags(parser)
    args = with_path_after_symbols(parser, "policy")
    if args.rule is None and (args.fitted or args.tries is not None):
        parser.error("--fitted and --tries are for --rule. A policy knows its own dates and tries")
    if args.rule is not None and args.fold is not None:
        parser.error("--fold is for a trial's checkpoint, and a rule has no folds")
    source, out = source_from(args), args.out and args.out.expanduser()
    if out:
        _require_free(out)

    from pydantic import TypeAdapter

    from evaluation.accounts.tables import write_tables
    from evaluation.changes import assigned

    result, source, about = (_of_policy if args.rule is None else _of_rule)(args, source)
    universe, warnings = result.universe, [*result.universe.description["warnings"], *result.warnings]
    settings, changed = result.strategy.settings.model_dump(mode="json"), dict(assigned(args.set))
    metrics = {
        "format": FORMAT,
        "symbol": universe.symbol,
        "simulated": universe.simulated,
        "warnings": warnings,
        "traded": [market.contract.root for market in universe.markets],
        "set": {f"env.{name}": value for name, value in settings.items() if name in changed},
        "settings": {f"env.{name}": value for name, value in settings.items()},
        "fingerprint": universe.description["fingerprint"],
        "source": TypeAdapter(Source).dump_python(source.resolved(), mode="json"),
        "sessions_a_year": universe.sessions_a_year,
        **about,
        **result.summary,
    }
    if out:
        from evaluation.report.page import write_backtest_report

        write_tables(result.portfolio, out)
        write_json(out / FILES[0], metrics)
        write_backtest_report(result, out / FILES[1], source.paths)
    for warning in warnings:
        note(f"warning: {warning}")
    print(json.dumps(metrics, indent=1) if args.json else result.text)


def _of_policy(args: argparse.Namespace, source: Source) -> tuple["Result", Source, dict[str, Any]]:
    """And the source of its bars, and what backtest.json says of a policy alone."""
    from algos.policy import Policy
    from evaluation.asked import with_asked_costs
    from evaluation.changes import read_changes, with_changes
    from evaluation.replay import agent_of, backtest, load_for

    changes, fold = read_changes(args.set), -1 if args.fold is None else args.fold
    stored = Policy.load(Path(args.policy).expanduser(), args.code)
    source = source if source.paths or source.demo else _own_market(stored, source)
    loaded = load_for(agent_of(with_changes(stored, changes), fold), source, note)
    agent = agent_of(with_changes(with_asked_costs(stored, loaded), changes), fold)
    result = backtest(agent, loaded, args.start, args.end)
    return result, source, {"unseen_markets": agent.unseen_markets(result.portfolio)}


def _of_rule(args: argparse.Namespace, source: Source) -> tuple["Result", Source, dict[str, Any]]:
    from evaluation.changes import env_settings
    from evaluation.replay import backtest
    from evaluation.strategies.rules import declared, rule_on

    settings, origin = env_settings(args.set), declared(args.fitted, 1 if args.tries is None else args.tries)
    if not (source.paths or source.demo):
        note("No --data was given, so the market is simulated, with a loud trend planted in it.")
    rule, universe = rule_on(args.rule, source, settings, note)
    rule.fitted, rule.variants = origin
    result = backtest(rule, universe, args.start, args.end)
    return result, source, {"rule": {"name": rule.name, "built_in": rule.is_built_in, "fitted": rule.fitted}}


def _own_market(policy: "Policy", source: Source) -> Source:
    """Without --data, the bars that it was trained on, and never a simulated market in their place."""
    from evaluation.tries import run_holding

    if policy.info.simulated:
        return replace(source, demo=policy.info.demo)
    if policy.file and (run := run_holding(policy.file)) and run.market_folder.is_dir():
        note(f"No --data was given, so these are the run's own bars: {run.market_folder}")
        return replace(source, paths=(run.market_folder,))
    raise RunError(f"The policy was trained on real {policy.info.symbol}. Give it bars to trade with --data.")


def _require_free(folder: Path) -> None:
    if folder.is_file():
        raise RunError(f"--out {folder} is a file. Name a folder.")
    for name in FILES:
        if (folder / name).exists():
            raise RunError(f"The backtest would write over {folder / name}. Choose another --out.")


if __name__ == "__main__":
    run(main, RunError)
