"""A run that left its holdout unseen is shown on its validation."""

import shutil
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest

from algos.job import Fold
from benchmarks.correlated_markets import universe_from
from data.source import Source
from data.universe import universe_with
from envs.ledger import MICRO
from envs.rules import Window
from evaluation.report.page import write_report
from evaluation.runs import Run
from evaluation.tries import Tries, tries_beside
from evaluation.validation import FLATTERED, keep_validation
from evaluation.wording import dollars, score_sentence
from tests.evaluation.made import command, make_run
from tests.evaluation.test_report import change_summary, figures_in, visible
from tests.markets import on_dates, staggered
from tests.training import market, sessions

SIZED = {"initial_cash_usd": 5e7, "target_volatility": 0.1, "compounding": True, "episode_bars": 20}


def one_market():
    folds = Fold(sessions(1, 3), sessions(3, 6)), Fold(sessions(1, 6), sessions(6, 9))
    return market(11), folds, {"train": {"epochs": 1}}


def portfolio():
    bars = universe_from(staggered())
    folds = [Fold(on_dates(bars, 300, end), on_dates(bars, end, end + 150)) for end in (620, 770)]
    return bars, folds, {"learner": {"kind": "forecast"}, "env": SIZED, "train": {"epochs": 4}}


@pytest.fixture(scope="module", params=[one_market, portfolio])
def explored(request, tmp_path_factory):
    """Shared, so leave it as it is."""
    bars, folds, sections = request.param()
    path = tmp_path_factory.mktemp("explored") / "run"
    folder = make_run(path, bars, Source(), folds, rates=(3e-3,), **sections)
    run = Run(path)
    change_summary(folder, validation=keep_validation(folder, run.universe, run.winner, "dqn"))
    write_report(Run(path))
    return Run(path)


@pytest.fixture
def copied(explored, tmp_path):
    return Run(shutil.copytree(explored.folder.path, tmp_path / "run")).folder


def holdout_of(run):
    return Window(run.validation.windows[-1].end, len(run.universe))


def test_the_page_has_all_that_a_holdouts_has_but_a_verdict(explored):
    page, stored = explored.folder.report_file.read_text(), explored.summary["validation"]
    text = visible(page)
    assert f"No verdict: trial 000 on validation {FLATTERED}" in text
    assert "Verdict" not in text and "never saw" not in text
    assert (stored["verdict"], stored["profit_p_value"], explored.holdout) == (None, None, None)
    assert {"equity", "trades", "costs", "importance", "learning"} <= figures_in(page).keys()
    for name, part in (*stored["by_side"].items(), ("ridge", stored["baselines"]["ridge"])):
        assert f"{name} {dollars(part['net_pnl_usd']).rpartition(',')[0]}" in text
    trades = pd.read_csv(explored.folder.validation_folder / "trades.csv")
    assert trades["net_pnl_usd"].sum() == pytest.approx(stored["net_pnl_usd"], abs=0.005)


def test_its_sessions_are_those_that_the_trial_was_scored_on(explored):
    """The score's account pays to close at the end of each fold, and this one trades on."""
    first, second = explored.winner.best["session_profit_usd"]
    result = explored.validation
    daily = result.portfolio.at_first_cash_usd()
    assert list(result.summary["daily_pnl_usd"]) == explored.summary["validation_dates"]
    assert np.count_nonzero(first) > len(first) / 2
    assert daily[: len(first) - 1] == pytest.approx(first[:-1])
    assert np.corrcoef(daily, first + second)[0, 1] > 0.99


def test_with_one_fold_its_sharpe_ratio_is_the_score(tmp_path):
    bars, folds, sections = one_market()
    run = Run(make_run(tmp_path, bars, Source(), folds[:1], rates=(3e-3,), **sections).path)
    [scored] = run.winner.best["session_profit_usd"]
    assert run.validation.statement.profit.sum() / MICRO == pytest.approx(sum(scored))
    assert run.validation.summary["sharpe"] == pytest.approx(run.winner.score) != 0


def test_a_sharpe_ratio_that_is_not_the_score_is_explained():
    assert score_sentence({"sharpe": 1.231}, 1.234) == ""
    assert all(figure in score_sentence({"sharpe": 1.2}, 1.234) for figure in ("1.20", "1.23"))


def test_other_bars_in_the_holdout_change_nothing_on_the_page(explored, copied):
    def scrambled(own, first):
        changed = {}
        for field in fields(own):
            column = getattr(own, field.name)
            if isinstance(column, np.ndarray) and not field.name.startswith(("time", "session")):
                start = first - own.target_bars if field.name == "targets" else first
                changed[field.name] = np.concatenate((column[:start], column[: len(column) - start]))
        assert changed["close"][first] != own.close[first] if first < len(own) else True
        return replace(own, **changed)

    shutil.rmtree(copied.validation_folder)
    run, bars = Run(copied.path), explored.universe
    firsts = [first for first, _ in bars.rows(*holdout_of(explored))]
    run.universe = universe_with([*map(scrambled, bars.markets, firsts)], bars.description)
    run.summary["validation"] = keep_validation(copied, run.universe, run.winner, "dqn")
    assert run.summary["validation"]["trades"]
    assert write_report(run).read_text() == explored.folder.report_file.read_text()


def test_it_is_no_try_of_the_holdouts_dates(explored):
    dates = explored.universe.span(*holdout_of(explored))
    assert tries_beside(explored.folder, explored.universe, dates) == Tries(1, ())


def test_the_command_draws_it_again_and_trades_nothing(explored, copied, monkeypatch):
    monkeypatch.setattr("evaluation.result.trade", lambda *_: pytest.fail("It was traded again"))
    copied.report_file.unlink()
    command("evaluation.report", copied.path)
    assert copied.report_file.read_text() == explored.folder.report_file.read_text()


def test_without_the_winners_weights_the_page_keeps_its_trials_and_names_the_file(copied):
    (copied.trial_folder("000") / "dqn_best.safetensors").unlink()
    with pytest.warns(UserWarning, match="dqn_best.safetensors"):
        page = write_report(Run(copied.path)).read_text()
    assert "dqn_best.safetensors" in visible(page)
    assert "learning" in figures_in(page) and "equity" not in figures_in(page)
