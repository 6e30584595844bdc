"""Whatever the agent did in its holdout, the run ends with a report that says so."""

import numpy as np
import pandas as pd
import pytest

from tests.evaluation.test_report import figures_in, visible
from tests.tune_configs.runs import run_here, sets

pytestmark = pytest.mark.usefixtures("embedded_ray")
EAGER = sets(learner__risk_price=0, holdout__stay_out=False, holdout__share=0.4, env__num_envs=16)


def write_days(path, drift_ticks, days=700):
    moves = drift_ticks + np.random.default_rng(0).integers(-8, 9, days)
    close = 4000 + moves.cumsum() / 4
    open_ = close - moves / 4
    prices = {"open": open_, "high": np.maximum(open_, close), "low": np.minimum(open_, close)}
    dates = pd.bdate_range("2021-01-04", periods=days)
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame({"date": dates, **prices, "close": close, "volume": 100}).to_csv(path, index=False)


def ending(tmp_path, *flags, drift_ticks=20):
    write_days(tmp_path / "bars/ES.csv", drift_ticks)
    data = ["--data", tmp_path / "bars", "--adjusted", "--cache-dir", tmp_path / "cache"]
    outcome = run_here("walk_forward", [*data, "--out", tmp_path / "run", *EAGER, *flags]).succeeded()
    page = outcome.folder.report_file.read_text(encoding="utf-8")
    assert f"Verdict: {outcome.summary['holdout']['verdict']}" in visible(page)
    return outcome.summary["holdout"], visible(page), figures_in(page)


@pytest.mark.parametrize(("windows", "symbol"), [(1, "all"), (3, "ES")])
def test_an_agent_that_is_always_long_in_the_one_market_that_is_named_or_left(tmp_path, windows, symbol):
    write_days(tmp_path / "bars/NQ.csv", 0, days=30)
    holdout, text, figures = ending(tmp_path, "--symbol", symbol, *sets(holdout__windows=windows))
    assert list(holdout["by_market"]) == ["ES"] and ("Left out NQ" in text) == (symbol == "all")
    assert (holdout["exposure"], holdout["trades"], len(holdout["windows"])) == (1, 1, windows)
    assert holdout["net_pnl_usd"] == holdout["baselines"]["buy_and_hold"]["net_pnl_usd"]
    assert "No input turned a decision" in text
    assert {"importance", "importance_by_window", "positions"}.isdisjoint(figures)


def test_an_agent_that_never_traded(tmp_path):
    holdout, text, figures = ending(tmp_path, *sets(learner__risk_price=1000), drift_ticks=0)
    assert (holdout["trades"], holdout["net_pnl_usd"]) == (0, 0)
    assert "never traded" in text and "equity" in figures


def test_an_account_that_ended(tmp_path):
    holdout, text, _ = ending(tmp_path, *sets(env__trailing_drawdown_usd=1))
    assert holdout["account_ended"]["date"] == next(iter(holdout["daily_pnl_usd"]))  # the entry costs more
    assert f"account ended on {holdout['account_ended']['date']}" in text
