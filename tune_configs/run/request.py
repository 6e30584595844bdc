"""What a command asks for: its settings, its data and its folder. Nothing here needs torch or Ray."""

import argparse
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from algos.classic.settings import asking_for_classic
from algos.own.stored import CodeInfo
from algos.settings import learner_defaults
from data.commands import source_from
from data.features.beside import Script
from data.own_features import read_script
from data.report import listed
from data.source import Source
from evaluation.arguments import with_flags
from migrations.records import profile_to_resume
from ops.bucket import Bucket, is_s3
from ops.errors import RunError
from ops.mirror import Mirror
from ops.run_folder import CODE, RunFolder
from ops.text import note
from tune_configs.settings import overrides
from tune_configs.settings.dotted import SPACE, build, changed, flatten
from tune_configs.settings.schema import RunSettings

# They do not change what an epoch learns.
FREE_ON_RESUME = ("resources.", "health.", "cost.", "monitor.", "train.checkpoint_minutes")
POD_AT_END = "cost.pod_at_end"  # never inherited: a resume may be on another pod
DEVICE = "resources.device"  # nor is "cuda": a resume may be on a laptop
RUNS = Path("runs")
_SOURCE = TypeAdapter(Source)


@dataclass(frozen=True)
class Request:
    command: str
    settings: RunSettings
    source: Source
    folder: RunFolder
    address: str | None
    judges_holdout: bool
    refits: bool
    plan: dict[str, Any] | None  # the run.json being resumed
    mirror: Mirror | None = None  # for --out s3://, when `folder` is its working copy
    remarks: Sequence[str] = ()  # on its settings
    code: Script | None = None

    @property
    def resume_command(self) -> str:
        out = [self.mirror.bucket.uri, *self.mirror.bucket.flags] if self.mirror else [str(self.folder.path)]
        address = ["--address", self.address] if self.address else []
        flags = ["--out", *out, "--resume", *address]
        if (at_end := self.settings.cost.pod_at_end) != "keep":
            flags += ["--set", f"{POD_AT_END}={at_end}"]
        if self.settings.resources.device == "cuda":
            flags += ["--set", f"{DEVICE}=cuda"]
        if self.code:
            flags += ["--code", str(self.folder.path / CODE / self.code.path.name)]
        return f"python -m tune_configs.{self.command} {shlex.join(flags)}"

    @property
    def nodes_see_folder(self) -> bool:
        """Whether trials write their files into the folder themselves."""
        return self.mirror is None or self.address is None

    @property
    def names_other_data(self) -> bool:
        """Whether a resume has data flags that the run did not begin with."""
        assert self.plan is not None
        then, now = _SOURCE.validate_python(self.plan["source"]).resolved(), self.source.resolved()
        given, auto = {*now.rolls}, {*self.plan["auto_rolls"]}
        same_rolls = given <= {*then.rolls, *auto} if given & auto else given == {*then.rolls}
        return not same_rolls or replace(now, rolls=then.rolls, cache_dir=then.cache_dir) != then

    def recorded(self) -> dict[str, Any]:
        """For run.json. Paths are made absolute, so that a resume finds the data from any folder."""
        return {
            "command": self.command,
            "settings": flatten(self.settings),
            "source": _SOURCE.dump_python(self.source.resolved(), mode="json"),
            "refit": self.refits,
            "code": self.code and CodeInfo.of(self.code).model_dump(),
        }


@contextmanager
def with_own_folder(command: str, args: argparse.Namespace) -> Iterator[argparse.Namespace]:
    """Without --out, a run takes the first name that it can create. If it writes nothing, that is removed."""
    if args.out is not None or args.resume:
        yield args
        return
    RUNS.mkdir(exist_ok=True)
    for path in _default_folders(command):
        with suppress(FileExistsError):
            path.mkdir()
            break
    try:
        yield argparse.Namespace(**vars(args) | {"out": str(path)})
    finally:
        with suppress(OSError):
            path.rmdir()


def read_request(command: str, args: argparse.Namespace) -> Request:
    if args.resume and args.out is None:
        raise RunError("--resume needs --out, the folder of the run to go on with.")
    if args.out is not None and not args.out.strip():
        raise RunError("--out is empty. Name a folder, or leave the flag out.")
    mirror = _mirror(args)
    folder = mirror.folder if mirror else RunFolder(args.out or next(_default_folders(command)))
    plan = folder.read_plan() if args.resume else None
    if plan is None:
        folder.require_unused()
        if args.code and (folder.path / CODE).exists():
            raise RunError(f"A run would write over {folder.path / CODE}. Choose another --out.")
    elif plan["command"] != command:
        raise RunError(f"{folder.path} was started by tune_configs.{plan['command']}. Resume it with that.")

    settings, remarks = read_settings(command, args, plan)
    source, address = source_from(args), _address(args.address)
    if plan:
        source = with_flags(_SOURCE.validate_python(plan["source"]), args)
    if args.rules:
        settings, source = _with_rules(args.rules, settings, source, is_resumed=bool(plan))
    if args.refit and (args.no_holdout or (plan and plan["holdout"] is None)):
        raise RunError("--refit trains on the holdout's bars, which --no-holdout leaves unseen. Choose one.")
    if plan is None:
        if not source.paths and settings.learner.kind == "forecast":  # the others need the loud market
            source = replace(source, demo=True)
        judges, code = not args.no_holdout, _read(args.code)
        return Request(
            command, settings, source, folder, address, judges, args.refit, None, mirror, remarks, code
        )

    _require_same(flatten(build(plan["settings"])), flatten(settings))
    judges_holdout = plan["holdout"] is not None
    if judges_holdout and args.no_holdout:
        raise RunError("Cannot resume with --no-holdout: the run began without it. Leave it out.")
    return Request(
        command,
        settings,
        source,
        folder,
        address,
        judges_holdout,
        args.refit or plan["refit"],
        plan,
        mirror,
        remarks,
        code_as_planned(args.code, plan, folder, "resume"),
    )


def code_as_planned(path: Path | None, plan: dict[str, Any], folder: RunFolder, verb: str) -> Script | None:
    """To train on with a run, the user names its code again: a folder from elsewhere must run none."""
    script = _read(path)
    if not plan.get("code"):
        if script:
            raise RunError(f"Cannot {verb} with --code: the run began without it. Leave it out.")
        return None
    planned = CodeInfo(**plan["code"])
    if script is None or script.digest != planned.digest:
        raise RunError(f"Cannot {verb}: the run trains with {planned.asked_for(path, folder.plan_file)}")
    return script


def _read(path: Path | None) -> Script | None:
    return read_script(path.expanduser().absolute(), "--code") if path else None


def _with_rules(
    texts: Sequence[str], settings: RunSettings, source: Source, is_resumed: bool
) -> tuple[RunSettings, Source]:
    """Each `--rule` joins env.rules, and its file the features."""
    from data.rule_names import rules_named, with_moved_rules  # the library is slow to import

    features, source = (with_moved_rules if is_resumed else rules_named)(texts, source)
    return changed(settings, {"env.rules": [*dict.fromkeys((*settings.env.rules, *features))]}), source


def _mirror(args: argparse.Namespace) -> Mirror | None:
    """With its keys and its right to write checked, and for a resume with the run in its working copy."""
    if not is_s3(args.out or ""):
        if "://" in (args.out or "") or args.s3_endpoint or args.s3_profile:
            raise RunError("--out is a folder, or s3://bucket/prefix; only the latter takes --s3- flags.")
        return None
    mirror = Mirror(Bucket(args.out, args.s3_endpoint, args.s3_profile))
    mirror.restore(note) if args.resume else mirror.begin()
    return mirror


def _address(given: str | None) -> str | None:
    """Under `ray job submit`, the job's own cluster. A stray RAY_ADDRESS alone joins nothing."""
    if given is None:
        return "auto" if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else None
    if not re.fullmatch(r"auto|[^/\s]+:\d{1,5}", given.strip()):
        raise RunError(
            f"--address {given!r} is neither auto nor the head's HOST:PORT, such as 10.0.0.1:6379. From "
            "outside the cluster, use `ray job submit`."
        )
    return given.strip()


def read_settings(
    command: str, args: argparse.Namespace, plan: dict[str, Any] | None
) -> tuple[RunSettings, list[str]]:
    """The settings that the flags ask for, and what is to be said of them."""
    file, remarks = overrides.from_file(args.config) if args.config else ({}, [])
    named = {
        "search.trials": args.trials,
        "folds.count": args.folds,
        "seed": args.seed,
        "train.algo": args.algo,
    }
    flags = overrides.from_flags(args.set) | {
        name: value for name, value in named.items() if value is not None
    }
    base = plan["settings"] if plan else learner_defaults(file | flags)
    remarks += plan.get("notes", []) if plan else _about_learner(file | flags)
    if plan is None or args.profile:
        is_sized = bool((base | file | flags).get("env.target_volatility"))
        profile = overrides.from_profile(args.profile or "smoke", base["learner.kind"], is_sized)
        base = base | (profile_to_resume(plan, profile) if plan else profile)
    base = base | {POD_AT_END: "keep"} | ({DEVICE: "auto"} if base.get(DEVICE) == "cuda" else {})
    if command == "hyperopt":
        return overrides.combine(base, file, flags), remarks

    fixed = {"search.trials": 1} | ({"folds.count": 1} if command == "train" else {})
    for name, value in fixed.items():
        if flags.get(name, value) != value:
            other = "hyperopt" if name == "search.trials" else "walk_forward"
            raise RunError(
                f"tune_configs.{command} always has {name} = 1. For more, use tune_configs.{other}."
            )
    if command == "train" and plan is None:
        base = base | {"holdout.windows": 1, "holdout.share": 0.2}
    base, file, flags = (
        {k: v for k, v in layer.items() if not k.startswith(SPACE)} for layer in (base, file, flags)
    )
    return overrides.combine(base, file, flags | fixed), remarks


def _about_learner(given: dict[str, Any]) -> list[str]:
    if learner_defaults(given)["learner.kind"] != "classic" or given.get("train.algo") == "ppo":
        return []
    cause = (
        "as asked" if "learner.kind" in given else f"since only it reads {listed(asking_for_classic(given))}"
    )
    return [f"Learner: classic, {cause}. It finds only loud edges; docs/edges.md compares the two."]


def _require_same(stored: dict[str, Any], given: dict[str, Any]) -> None:
    differences = [
        f"{name} was {stored.get(name, 'unset')} and is now {given.get(name, 'unset')}"
        for name in stored | given
        if stored.get(name) != given.get(name) and not name.startswith(FREE_ON_RESUME)
    ]
    if differences:
        raise RunError(
            f"Cannot resume with other settings: {'; '.join(differences)}. Give only --out and --resume, or "
            "start a new run in another --out."
        )


def _default_folders(command: str) -> Iterator[Path]:
    stem = f"{command}-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (RUNS / (f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return (path for path in paths if not path.exists())
