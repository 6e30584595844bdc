"""The manual's pages, against the code."""

import re

from tests.board import scalars
from tests.tune_configs import settings_page
from tests.tune_configs.runs import ROOT


def named_in_tables(text):
    """What the first column of the tables names in backticks."""
    cells = re.findall(r"^\| (`.*?) \|", text, re.MULTILINE)
    return {name for cell in cells for name in re.findall("`(.*?)`", cell)}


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
