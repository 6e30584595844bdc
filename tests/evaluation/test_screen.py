"""The screen finds what an order could have earned, and nothing else."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks import screen_calibration
from data.instruments.contracts import CONTRACTS
from data.series.build import market_from_bars, with_features
from data.times import DAY_NS
from data.universe import Universe, as_universe
from envs.rules import Window
from envs.settings import EnvSettings
from evaluation.screen.ideas import screen
from evaluation.screen.page import page
from evaluation.screen.text import text
from tests.browser import browser, needs_chromium
from tests.evaluation.made import FREE
from tests.markets import days

DAYS = 900
TIMES = np.busday_offset("2015-01-05", np.arange(DAYS)).astype(np.int64) * DAY_NS
SIDES, NOISE, OTHER = np.random.default_rng(0).choice([-1.0, 1.0], (3, DAYS))
MOVES = 4 * np.roll(SIDES, 1) + 8 * NOISE  # a close's side foretells the next bar
FEW = {"feature_groups": ["returns"]}


def market_of(ideas, body=MOVES, gap=0.0, root="ES", time_ns=TIMES, bar_ns=DAY_NS, rolled=False):
    close, contract = 5000 + np.cumsum(body + gap), replace(CONTRACTS["ES"], root=root)
    bars = {"open": close - body, "time_ns": time_ns, "bar_ns": bar_ns, "rolled": rolled}
    return with_features(market_from_bars(close, **bars, contract=contract), ideas, dict.fromkeys(ideas, 2))


def screened(markets, rules=(), **env):
    """In two folds, before a holdout of the last 100 bars."""
    universe = as_universe(markets)
    end = len(universe) - 100 * len(universe.markets)
    middle = int(universe.session.searchsorted(universe.session[(universe.warmup_bars + end) // 2]))
    folds = Window(universe.warmup_bars, middle), Window(middle, end)
    return screen(universe, EnvSettings(**FEW | env), folds, Window(end, len(universe)), rules)


def rows(markets, rules=(), **env):
    return {idea.name: idea for idea in screened(markets, rules, **env).ideas}


@cache
def of_every_kind():
    ideas = {
        "seer": SIDES,
        "twin": np.where(np.arange(DAYS) % 50, SIDES, OTHER),
        "<script>reversed</script>": -SIDES,
        "whisper": SIDES / 10,
        "noise": OTHER,
        "always": np.ones(DAYS),
    }
    return screened(market_of(ideas), ["<script>reversed</script>", "whisper", "always"])


def test_each_idea_gets_the_finding_that_fits_it():
    assert {idea.name: idea.finding for idea in of_every_kind().ideas if not idea.built_in} == {
        "seer": "worth a run",
        "twin": "near copy",
        "<script>reversed</script>": "wrong way",
        "whisper": "never traded",
        "noise": "not shown",
        "always": "constant",
    }
    assert any("whisper" in notice for notice in of_every_kind().notices)
    assert text(of_every_kind(), "page.html").count("1 of your 6 ideas") == 1


def test_a_planted_edge_has_its_t_value_at_its_horizon_and_in_each_fold():
    found = of_every_kind()
    seer = next(idea for idea in found.ideas if idea.name == "seer")
    held = (np.roll(SIDES, 1) * MOVES)[found.universe.warmup_bars : -100]
    assert seer.t_value == pytest.approx(stats.ttest_1samp(held, 0).statistic, rel=0.05)
    assert seer.by_fold == pytest.approx([seer.t_value / 2**0.5] * 2, rel=0.25)
    assert seer.horizon_bars == 1
    assert list(seer.by_horizon.values()) == sorted(seer.by_horizon.values(), reverse=True)
    assert seer.added_t_value == pytest.approx(seer.t_value, rel=0.1)


def test_a_rules_profit_turnover_and_sharpe_ratio_are_those_of_its_fills():
    market = market_of({"seer": SIDES})
    start, end = market.warmup_bars, DAYS - 100
    position = SIDES[start - 1 : end - 1]
    filled = np.abs(np.diff(position, prepend=0))
    filled[-1] += 1  # the account ends flat
    daily = pd.Series(50 * position * MOVES[start:end] - 15 * filled).groupby(market.session[start:end]).sum()
    seer = rows(market, ["seer"], fee_usd=2.5, slippage_ticks=1)["seer"]
    assert (seer.net_pnl_usd, seer.turnover) == pytest.approx((daily.sum(), filled.sum() / len(daily)))
    assert seer.net_sharpe == pytest.approx(
        daily.mean() / daily.std(ddof=1) * market.sessions_a_year**0.5, 0.01
    )
    assert rows(market, ["seer"], fee_usd=300)["seer"].finding == "lost to costs"


def test_a_loss_before_costs_is_not_blamed_on_them():
    """The rule times the moves, but is always short of a market that rises."""
    found = rows(market_of({"short": SIDES / 2 - 1}, MOVES + 5), ["short"], max_position=2, **FREE)
    assert found["short"].finding == "no profit"


def test_an_idea_that_is_built_in_already_adds_nothing():
    moves = np.zeros(DAYS)
    for day in range(1, DAYS):
        moves[day] = np.rint(0.4 * moves[day - 1] + 8 * NOISE[day])
    copy = rows(market_of({"copy": moves / 20}, moves))["copy"]
    assert (copy.finding, copy.most_like) == ("nothing new", "return_1")


def test_a_features_side_is_not_chosen_with_hindsight():
    """It foretells the moves for a third of the dates and then their opposite, so all dates say `short`."""
    found = screened(market_of({"turned": SIDES * np.where(np.arange(DAYS) < 330, 1, -1.0)}), **FREE)
    before_the_turn = 330 - found.universe.warmup_bars
    assert next(idea.t_value for idea in found.ideas if idea.name == "turned") < -2
    assert found.curves_usd["turned"][1, before_the_turn] > 0.5 * 200 * before_the_turn
    assert found.curves_usd["turned"][1, 2 * before_the_turn] < found.curves_usd["turned"][1, before_the_turn]


def test_a_delay_misses_the_next_bar_and_earns_the_one_after():
    found = rows(market_of({"next": SIDES, "after": np.roll(SIDES, -1)}), ["next", "after"], delay_bars=1)
    assert found["next"].q_value > 0.05 > found["after"].q_value
    assert (found["after"].horizon_bars, found["after"].finding) == (1, "worth a run")


def test_closes_alone_fill_at_the_next_close():
    found = rows(market_of({"next": SIDES, "after": np.roll(SIDES, -1)}, body=0 * MOVES, gap=MOVES))
    assert found["next"].q_value > 0.05 > found["after"].q_value


def test_nobody_earns_the_gap_of_a_roll():
    rolled = np.arange(DAYS) % 10 == 9
    gap, ideas = 40 * OTHER * rolled, {"knows": np.roll(OTHER * rolled, -2)}
    assert rows(market_of(ideas, 8 * NOISE, gap))["knows"].q_value < 0.001
    assert rows(market_of(ideas, 8 * NOISE, gap, rolled=rolled))["knows"].q_value > 0.05


def test_an_edge_outside_the_trading_hours_is_not_found():
    time_ns = days("2024-01-08", "2024-06-28", "03:00", "15:00", bar="1h")
    sides, noise = np.random.default_rng(1).choice([-1.0, 1.0], (2, len(time_ns)))
    moves = 6 * np.roll(sides, 1) * (np.arange(len(time_ns)) % 12 < 5) + 4 * noise
    market = market_of({"early": sides}, moves, time_ns=time_ns, bar_ns=DAY_NS // 24)
    assert rows(market)["early"].q_value < 0.001
    assert rows(market, trading_hours=("09:00", "15:00"))["early"].q_value > 0.05


def test_copies_of_a_market_are_no_more_evidence():
    def t_value(roots):
        return rows(Universe.of([market_of({"seer": SIDES}, root=root) for root in roots]))["seer"].t_value

    assert t_value(["AA", "BB", "CC", "DD"]) == pytest.approx(t_value(["AA", "BB"]))


def test_few_screens_of_noise_find_anything_and_most_find_a_planted_edge():
    """At a true rate of 5%, over 3 of 16 happens once in 140."""
    assert screen_calibration.false_finds("day", "A drift that grows with volatility", 16) <= 3
    assert screen_calibration.true_finds("hour", 6, 4) >= 3


@needs_chromium
def test_the_page_fits_a_phone_and_keeps_names_as_text(tmp_path):
    found, file = of_every_kind(), tmp_path / "screen.html"
    file.write_bytes(page(found))
    with browser(tmp_path) as tab:
        tab.open(file.as_uri(), width=360, phone=True)
        assert tab.value("document.documentElement.scrollWidth") <= 360
        assert tab.value("document.scripts.length") == 0
        assert "<script>reversed</script>" in tab.value("document.body.innerText")
        for part in (".curve", ".decay"):
            assert tab.value(f"document.querySelectorAll('{part}').length") == len(found.ideas)
