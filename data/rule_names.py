"""What `--rule` names: a rule of the library, or a function in a file of the user's."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from data.errors import DataError
from data.library.rules import PREFIX, RULES
from data.own_features import defined_in
from data.report import listed
from data.source import Source


def rules_named(texts: Sequence[str], source: Source) -> tuple[list[str], Source]:
    """The features that several `--rule` mean, and the source with their files in its features."""
    features = []
    for text in texts:
        feature, source = rule_feature(text, source)
        features.append(feature)
    return features, source


def with_moved_rules(texts: Sequence[str], source: Source) -> tuple[list[str], Source]:
    """The features and the source for a stored run. A file replaces one that is gone, or has its rule."""
    files = list(source.features)
    found, given = rules_named(texts, replace(source, features=tuple(filter(Path.is_file, files))))
    for path in (path for path in given.features if path not in source.features):
        names = {*_rules_in(path)}
        if replaced := [old for old in files if not old.is_file() or names & {*_rules_in(old)}]:
            files[files.index(min(replaced, key=lambda old: old.name != path.name))] = path
        else:
            files.append(path)
    return found, replace(source, features=tuple(files))


def rule_feature(text: str, source: Source) -> tuple[str, Source]:
    """The feature that NAME, FILE.py or FILE.py:NAME means, and the source with that file in its features."""
    file, _, name = text.rpartition(":") if ".py:" in text.lower() else (text, "", "")
    if text in RULES or not (path := Path(file).expanduser()).is_file():
        return _named(text, source), source
    if not (names := _rules_in(path)):
        raise DataError(f"{path} defines no rule. Mark its function with @rule, from data.own_features.")
    if not name and len(names) > 1:
        raise DataError(f"{path} defines the rules {listed(names, 20)}. Choose one: --rule {file}:{names[0]}")
    if name and name not in names:
        raise DataError(f"{path} has no rule {name}, only {listed(names, 20)}. Give one of those.")
    if path.resolve() not in map(Path.resolve, source.features):
        source = replace(source, features=(*source.features, path))
    return name or names[0], source


def _named(text: str, source: Source) -> str:
    """A rule of the library, or of the files in --features."""
    name = text.strip().lower().replace("-", "_").removeprefix(PREFIX)
    if name not in RULES and ("." in name or "/" in name):
        raise DataError(f"--rule {text} is not a file. Check the path.")
    own = [name for path in source.features for name in _rules_in(path)]
    if text in own and name in RULES:
        raise DataError(f"--rule {text} may be yours or built in. Give FILE.py:{text} or {PREFIX}{name}.")
    if text in own or name in RULES:
        return text if text in own else PREFIX + name
    near = [f"{text}.py"] if Path(f"{text}.py").is_file() else get_close_matches(name, [*own, *RULES], 1)
    hint = f"Did you mean {near[0]}? " if near else ""
    raise DataError(
        f"--rule {text!r} is no built-in rule and no file. {hint}The built-in ones are {', '.join(RULES)}."
    )


def _rules_in(path: Path) -> list[str]:
    return [feature.name for feature in defined_in(path) if feature.is_rule]
