"""In bars that an earlier release stored, the gaps of suspected rolls are shown, and never make an edge."""

from dataclasses import replace

import numpy as np
import pytest

from algos.job import Fold
from benchmarks.positions import trade_positions
from data.instruments.contracts import CONTRACTS
from data.load import load_market
from data.series.build import market_from_bars
from data.source import Source
from data.times import DAY_NS, iso
from data.universe import Universe
from envs.pool import Pool
from envs.rules import Window
from envs.settings import EnvSettings
from evaluation.diagnostics.doubts import unmarked_rolls
from evaluation.report.page import write_report
from evaluation.result_text import result_lines
from evaluation.runs import Run
from evaluation.statistics.roll_gaps import roll_gap_metrics
from evaluation.statistics.verdict import judge
from evaluation.wording import roll_gaps_line
from tests.data.joined import joined_file
from tests.evaluation.made import FREE, account_of, make_run
from tests.evaluation.test_report import visible

DAYS = 1200
ROLLS = np.arange(450, DAYS, 21)  # rows, all after a portfolio's warm-up
BODY = np.random.default_rng(0).choice([-2.0, 2.0], DAYS)
ONLY_ACROSS = np.isin(np.arange(DAYS), ROLLS - 1)  # from the open before a gap to the open after it


def daily(gap, suspected=True, inside=False, symbol="ES"):
    """Daily bars that move by BODY, and by `gap` points before the opens of ROLLS or inside those bars."""
    jumps = gap * np.isin(np.arange(DAYS), ROLLS)
    close = 5000 + np.cumsum(BODY + jumps)
    time_ns = np.busday_offset("2020-01-06", np.arange(DAYS)).astype(np.int64) * DAY_NS
    market = market_from_bars(
        close, open=close - BODY - jumps * inside, time_ns=time_ns, bar_ns=DAY_NS, contract=CONTRACTS[symbol]
    )
    times = [iso(each + inside * DAY_NS // 2) for each in time_ns[ROLLS]] * suspected
    about = {"likely_rolls": times, "likely_rolls_inside_bars": dict.fromkeys(times * inside, gap)}
    return replace(market, description=market.description | about)


@pytest.mark.parametrize("inside", [False, True])
def test_a_policy_whose_only_profit_is_the_gaps_has_no_edge(inside):
    wanted = np.roll(ONLY_ACROSS, inside)[1:].astype(int)
    assert judge(account_of(daily(40, False, inside), wanted, **FREE)).verdict == "edge"
    account = account_of(daily(40, True, inside), wanted, **FREE)
    verdict, gaps, without = (
        judge(account),
        roll_gap_metrics(account),
        account_of(daily(0), wanted, **FREE),
    )
    assert (verdict.verdict, "without the gaps of suspected rolls" in verdict.reason) == ("no edge", True)
    assert verdict[2:] == pytest.approx(judge(without)[2:])
    assert (gaps["suspected"], len(gaps["held"]), gaps["pnl_usd"]) == (36, 36, 36 * 40 * 50)
    assert gaps["net_pnl_without_usd"] == 50 * BODY[1:] @ wanted


def test_a_loss_on_the_gaps_is_not_forgiven_and_a_real_edge_stays_one():
    wanted = np.where(ONLY_ACROSS, 1, np.sign(BODY))[1:].astype(int)
    assert [judge(account_of(daily(gap), wanted, **FREE)).verdict for gap in (-60, 60)] == [
        "no edge",
        "edge",
    ]


def test_a_position_that_is_closed_before_the_gap_or_opened_after_it_has_none_of_it():
    at_night = account_of(daily(40), 1, **FREE, flat_at_session_end=True)
    after = account_of(daily(40), np.roll(ONLY_ACROSS, 1)[1:].astype(int), **FREE)
    for gaps in map(roll_gap_metrics, (at_night, after)):
        assert (gaps["held"], gaps["pnl_usd"]) == ([], 0)
        assert roll_gaps_line(gaps) == "Rolls: no position was held across the 36 suspected rolls."
    assert roll_gap_metrics(account_of(daily(40, suspected=False), 1)) is None


def test_a_target_inside_the_bar_takes_only_its_distance_of_the_gap():
    wanted = np.roll(ONLY_ACROSS, 1)[1:].astype(int)
    account = account_of(daily(40, inside=True), wanted, **FREE, take_profit_ticks=40)
    assert roll_gap_metrics(account)["pnl_usd"] == account.net_pnl_usd == 36 * 10 * 50


def test_a_portfolio_has_each_markets_gaps():
    universe = Universe.of([daily(40), daily(-30, symbol="NQ")])
    rules = Pool(universe, EnvSettings(**FREE, initial_cash_usd=1e6))
    window = rules.whole_window()
    own = zip((1, -1), rules.own_rows(window), strict=True)
    record = trade_positions(rules, window, [side * ONLY_ACROSS[slice(*rows)] for side, rows in own])
    gaps = roll_gap_metrics(record)
    assert [(each["symbol"], each["position"], each["pnl_usd"]) for each in gaps["held"][:2]] == [
        ("ES", 1, 40 * 50),
        ("NQ", -1, 30 * 20),
    ]
    assert (gaps["pnl_usd"], judge(record).verdict) == (36 * 2600, "no edge")
    assert "72 suspected rolls" in next(unmarked_rolls(universe.description))


def test_a_run_on_such_bars_shows_the_gaps_in_its_summary_its_text_and_its_report(tmp_path):
    rolls = [f"2024-{day}T00:00:00Z" for day in ("03-13", "06-18", "09-18", "12-17")]
    path = joined_file(tmp_path / "ES.csv", dict.fromkeys(rolls, 60))
    source = Source(path, adjusted=True, cache_dir=tmp_path / "cache")  # so that none is marked
    market = replace(load_market(source, feature_set=1), assumed_roll=None).described(likely_rolls=rolls)
    del market.description["adjusted"]
    folds = [Fold(Window(1500, 2000), Window(2000, 2400))]
    folder = make_run(tmp_path / "run", market, source, folds, folds, [Window(2400, len(market))], [1e-3])
    summary = folder.read_summary()
    gaps = summary["holdout"]["roll_gaps"]
    assert gaps["suspected"] == 3
    assert gaps["held"]
    assert all(each["pnl_usd"] == pytest.approx(each["position"] * 3000, abs=25) for each in gaps["held"])
    assert roll_gaps_line(gaps) in result_lines(summary["holdout"])
    write_report(Run(folder.path))
    assert roll_gaps_line(gaps).replace("`", "") in visible(folder.report_file.read_text())
