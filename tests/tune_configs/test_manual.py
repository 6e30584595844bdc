"""The manual's pages, against the code."""

import argparse
import json
import re
import shlex
import sys

import pytest

from tests.board import scalars
from tests.pages import examples
from tests.tune_configs import settings_page
from tests.tune_configs.runs import ROOT
from tune_configs import cli
from tune_configs.settings.dotted import FIELDS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


class Parsed(BaseException):
    """Ends a command once it has read its flags."""


def shell_examples(page):
    return re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands_on(page):
    """The words after `frontmonth`, in each line of the page's shell examples."""
    text = "".join(shell_examples(page)).replace("\\\n", " ")
    for name, (module, _) in cli.COMMANDS.items():
        text = text.replace(f"python -m {module} ", f"frontmonth {name} ")
    return [shlex.split(words, comments=True) for words in re.findall(r"\bfrontmonth (.*)", text)]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def named_in_tables(text):
    """What the first column of the tables names in backticks."""
    cells = re.findall(r"^\| (`.*?) \|", text, re.MULTILINE)
    return {name for cell in cells for name in re.findall("`(.*?)`", cell)}


@pytest.mark.filterwarnings("ignore:.* found in sys.modules:RuntimeWarning")  # other tests import commands
def test_every_command_in_the_manual_parses(monkeypatch):
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, args=None):
        parsed = parse_args(parser, args)
        if parser.prog == "frontmonth":
            return parsed
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `ops` would keep this process's SIGTERM
    steps = {words[0] for words in commands_on(ROOT / "docs" / "study.md")}
    assert steps == {"download", "precompute", "screen", "hyperopt", "walk-forward", "compare", "paper"}
    for words in (words for page in PAGES for words in commands_on(page)):
        monkeypatch.setattr(sys, "argv", ["frontmonth", *words])
        with pytest.raises(Parsed):
            cli.main()


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_settings_page_is_current():
    page = settings_page.PAGE.read_text()
    assert page.endswith(settings_page.tables()), "Run python -m tests.tune_configs.settings_page"


def test_the_metrics_page_names_every_tag_of_a_trial_and_no_other(search):
    of_trials, _, of_holdout = (ROOT / "docs" / "metrics.md").read_text().partition("## The holdout")
    tags = {
        name.replace("*", group) for name in named_in_tables(of_trials) for group in ("train", "evaluation")
    }
    assert tags == set(scalars(search.folder.trial_folder("000")))
    results = {tag for tag in scalars(search.folder.trial_folder("holdout")) if tag.startswith("holdout/")}
    assert named_in_tables(of_holdout) == results | {"holdout/verdict", "validation_before_holdout/*"}


def test_the_runs_page_names_every_field_of_the_summary(search):
    section = (ROOT / "docs" / "runs.md").read_text().partition("### summary.json")[2].partition("\n## ")[0]
    assert named_in_tables(section) == set(search.summary)


def test_the_readme_lists_every_page():
    manual = (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2]
    assert set(re.findall(r"]\(docs/(.*?\.md)\)", manual)) == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_make_target_and_setting_in_a_command_exists():
    text = "".join(example for page in PAGES for example in shell_examples(page))
    targets = set(re.findall(r"^make (\w+)", text, re.MULTILINE))
    assert {"run", "check", "test"} <= targets
    assert targets <= set(re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    settings = {name.removeprefix("search.space.") for name in re.findall(r"--set '?([a-z_.]+)=", text)}
    assert "env.target_volatility" in settings
    assert settings <= set(FIELDS)


def test_the_studys_feed_gives_the_last_bars_with_their_carry(nq_file, tmp_path, monkeypatch, capsys):
    (tmp_path / "nq").mkdir()
    (tmp_path / "nq" / nq_file.name).symlink_to(nq_file)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    exec(examples("study.md")[-1], {})
    bars = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert (len(bars), bars[-1]["close"], bars[-1]["contract"]) == (2000, 21766.25, "NQM5")
    carries = [bar["carry"] for bar in bars if "carry" in bar]
    assert carries  # without any, a paper account raises an alarm
    assert max(carries) < 0  # interest exceeds the index's dividends
