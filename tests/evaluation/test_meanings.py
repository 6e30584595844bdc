"""What features and rules are said to be: built in, in the manual, and of the user's own."""

import re
from dataclasses import replace
from functools import partial

import pytest
from scipy import stats

from data.book.features import BOOK_BOUNDS
from data.context.features import CHANGE_STEPS
from data.features.sets import BUILT_IN_BOUNDS, GROUPS
from data.library.rules import BOUNDS, RULES
from data.load import load_market
from data.own_features import feature, rule
from envs.ledger import ACCOUNT_INPUTS
from envs.settings import EnvSettings
from evaluation import meanings
from evaluation.diagnostics.reasons import reasons, standing_out
from evaluation.meanings import feature_meaning
from evaluation.replay import backtest
from evaluation.report.page import write_backtest_report, write_report
from evaluation.result_text import result_lines
from evaluation.runs import Run
from evaluation.strategies.rules import rule_on
from tests.data.test_docs import page
from tests.evaluation.conftest import FOLDS
from tests.evaluation.made import make_run
from tests.evaluation.test_report import MARKUP, visible
from tests.training import market, sessions

OF_A_CONTEXT = (*(f"change_{n}" for n in CHANGE_STEPS), "level", "since", "until", "today", "next_session")


def without_numbers(text):
    return re.sub(r"\b(\d[\d,]*\b|4?n\b)", "#", text)


def row_of(name, file):
    rows = (row for row in page(file).splitlines() if row.startswith("| `"))
    return without_numbers(" ".join(row for row in rows if f"`{name}`" in row.split("|")[1]))


def test_every_built_in_feature_has_a_meaning_of_its_own_with_a_unit():
    names = (*BUILT_IN_BOUNDS, *BOOK_BOUNDS, "class.bond", *(f"context.vix.{end}" for end in OF_A_CONTEXT))
    said = {name: feature_meaning(name, {}) for name in names}
    unit = r"standard deviations|from -?[012]\b|^1 if"
    assert [name for name, text in said.items() if not re.search(unit, text) or "{" in text] == []
    assert len({*said.values()}) == len(names)
    assert (tuple(sorted(meanings.ACCOUNT)), {*meanings.GROUPS}) == (tuple(sorted(ACCOUNT_INPUTS)), {*GROUPS})


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("return_20", "last 20 bars"),
        ("view_15_range", "15 times"),
        ("context.cot.net_2.change_5", "cot.net_2 over its last 5"),
        ("class.soft+goods", "soft goods"),
        ("return_7", "no docstring"),  # the user's, though it is named like ours
    ],
)
def test_a_meaning_takes_its_numbers_and_words_from_the_name(name, said):
    assert said in feature_meaning(name, {})


def test_the_manual_gives_the_same_meanings():
    said = {name: feature_meaning(name, {}) for name in (BUILT_IN_BOUNDS | BOOK_BOUNDS).keys() - BOUNDS}
    said |= {f"context.NAME.{end}": feature_meaning(f"context.NAME.{end}", {}) for end in OF_A_CONTEXT}
    pairs = [*said.items(), *meanings.ACCOUNT.items(), *meanings.GROUPS.items()]
    wrong = [name for name, text in pairs if without_numbers(text[1:]) not in row_of(name, "features.md")]
    sentences = {name: re.sub(r"( \([^(]*\d\))?\.$", "", own.meaning) for name, own in RULES.items()}
    wrong += [
        name for name, text in sentences.items() if without_numbers(text) not in row_of(name, "library.md")
    ]
    assert wrong == []


def test_a_docstring_is_its_first_paragraph_on_one_line_that_cannot_steer_a_terminal():
    def lagged(bars, lag):
        """The move some bars
        ago.\x1b[2J

        More.
        """

    assert feature(bound=1)(partial(lagged, lag=2)).docstring == "The move some bars ago. [2J"
    assert rule(lambda bars: 0).docstring == ""


def test_a_users_docstring_shows_as_text_when_the_run_is_opened_without_their_file(source, tmp_path):
    (mine := tmp_path / "mine.py").write_text(
        "import numpy as np\nfrom data.own_features import feature\n"
        f"@feature(bound=1)\ndef side(bars):\n    {MARKUP!r}\n    return np.sign(bars.moves())\n"
    )
    source = replace(source, features=(mine,))
    on, quick = load_market(source, feature_set=1), {"train": {"epochs": 1}}
    folder = make_run(tmp_path / "run", on, source, FOLDS[:1], FOLDS[:1], [sessions(7, 13)], (1e-3,), **quick)
    mine.unlink()
    run = Run(folder.path)
    body = write_report(run).read_text("utf-8").partition("<script>")[0]
    assert f'side your own: "{MARKUP}"' in visible(body) and "<img" not in body
    assert feature_meaning("session_vwap", {}) in visible(body)
    holdout = run.summary["holdout"]
    assert f"Inputs: {reasons(holdout['importance'], {'side': MARKUP})}" in result_lines(holdout)
    assert holdout["docstrings"] == {"side": MARKUP}


def test_a_rules_backtest_says_what_the_rule_does(tmp_path):
    def fade(bars):
        """Bets against the <b>last</b> move."""
        return -1.0 * (bars.close > bars.open)

    for given, said in ((fade, fade.__doc__), ("noise_area", RULES["noise_area"].meaning)):
        result = backtest(*rule_on(given, market(), EnvSettings()))
        write_backtest_report(result, tmp_path / "report.html")
        assert said in result.text and said in visible((tmp_path / "report.html").read_text("utf-8"))


def importance_with(t_value, others, kind="features"):
    """Of 200 blocks. One input has that t-value, and so many others have none."""
    error = 1000 * stats.t.ppf(0.975, 199)
    found = {"features": {}, "groups": {}, "sessions": 400, "block_sessions": 2}
    found[kind]["cash.last_close" if kind == "features" else "cash"] = {
        "worth_usd": 1000 * t_value,
        "error_usd": error,
        "turned_share": 0.4,
    }
    found["features"] |= {f"idle_{n}": {"worth_usd": 0, "error_usd": 0} for n in range(50)}
    found["features"] |= {f"other_{n}": {"worth_usd": 0, "error_usd": error} for n in range(others)}
    return found


@pytest.mark.parametrize("inputs", [1, 100])
def test_an_input_stands_out_only_beyond_the_luck_of_as_many_as_turned_a_decision(inputs):
    least = stats.t.ppf(1 - 0.05 / inputs, 199)  # 1.65 and 3.34
    found = [standing_out(importance_with(least + step, inputs - 1))["features"] for step in (-0.01, 0.01)]
    assert found == [[], ["cash.last_close"]]


def test_the_sentence_says_what_the_agent_looks_at_or_that_nothing_stands_out():
    clear, lucky = (reasons(importance_with(t_value, 99), {}) for t_value in (5, 2.4))
    assert clear.startswith("The agent looks mainly at cash.last_close") and "100 inputs" in clear
    assert lucky.startswith("Nothing stands out from luck among the 100 inputs") and "40%" in lucky
    assert all("since the previous cash session closed" in text for text in (clear, lucky))
    assert meanings.GROUPS["cash"] in reasons(importance_with(5, 99, "groups"), {})
