"""Figures that a reader sets side by side."""

import numpy as np
import pytest

from data.series.build import market_from_bars
from data.times import MINUTE_NS, parse_time_ns
from data.universe import Universe, as_universe
from envs.notices import size_notices
from envs.pool import Pool
from envs.rules import Rules, Window
from envs.settings import EnvSettings
from evaluation.diagnostics.behaviour import cost_warning, scale_metrics
from evaluation.result_text import portfolio_lines
from evaluation.wording import lowest_sentence, trade_dates, window_dates
from tests.envs.test_sizing import SIZED
from tests.evaluation.made import COSTS, FREE, account_of
from tests.evaluation.test_returns import result_with
from tests.markets import on_dates, zigzag

HOURS = {"trading_hours": ("09:00", "15:00")}


def busy_by_day(points):
    """ES minutes of two sessions. A bar moves so many points from 09:00 to 15:00 in Chicago, and else one."""
    minutes = np.r_[0:1380, 1440:2820]  # from 17:00
    moves = np.where((minutes % 1440 >= 16 * 60) & (minutes % 1440 < 22 * 60), points, 1)
    close = 5000.0 + np.cumsum(moves * (-1) ** minutes)
    time_ns = parse_time_ns("2025-01-06T23:00:00Z") + minutes * MINUTE_NS
    return market_from_bars(close, open=np.append(5000, close[:-1]), time_ns=time_ns)


def warned(market, **env):
    return cost_warning(Rules(market, EnvSettings(**COSTS | env)), Window(1, len(market)))


def test_a_round_trip_is_set_against_the_moves_of_the_hours_traded_before_a_run_and_after_it():
    assert "30% of a bar's typical move of $100.00" in warned(busy_by_day(2), **HOURS)  # $30, and 2 points
    assert scale_metrics(account_of(busy_by_day(2), 0, **HOURS))["typical_move_usd"] == 100
    assert warned(busy_by_day(8), **HOURS) is None  # 7.5%
    assert "21%" in warned(busy_by_day(8))  # over all hours, (360 * 8 + 1020) / 1380 points


def test_no_bar_is_advised_that_the_hours_cannot_hold():
    assert "--bar 1d" in warned(busy_by_day(2), fee_usd=200)
    assert "--bar 1h" in warned(busy_by_day(2), fee_usd=200, **HOURS)


@pytest.mark.parametrize(
    ("share", "said"), [(0.02, "to hold LARGE on"), (0.49, "for an average bet in LARGE:"), (0.9, None)]
)
def test_a_market_is_called_too_large_to_hold_only_if_it_was_seldom_held(share, said):
    markets = Universe.of([zigzag("SMALL"), zigzag("LARGE", points=400)])
    pool, held = Pool(markets, EnvSettings(**SIZED)), {"SMALL": 1, "LARGE": share}
    notices = [said in notice for notice in size_notices(pool, on_dates(markets, 260), held)]
    assert notices == [True] * bool(said)


def test_a_market_that_was_held_for_long_is_not_listed_with_those_that_were_not():
    markets = Universe.of([zigzag("EARNER", points=300), zigzag("LARGE", points=400)])
    [notice] = size_notices(Pool(markets, EnvSettings(**SIZED)), on_dates(markets, 260), {"EARNER": 0.49})
    assert "hold LARGE on" in notice and "1 more" in notice and "EARNER" not in notice


def test_the_lowest_net_worth_comes_with_the_drawdown_at_the_same_prices():
    close, low = np.array([5000, 5004, 5002, 5003.0]), np.array([5000, 5000, 4980, 5002.0])
    market = market_from_bars(close, open=np.append(5000, close[:-1]), high=close + 2, low=low)
    summary = result_with(account_of(market, 1, **FREE)).summary
    assert (summary["lowest_net_worth_usd"], summary["max_drawdown_usd"]) == (100_000 - 20 * 50, 2 * 50)
    assert summary["max_intrabar_drawdown_usd"] == 24 * 50
    assert all(text in lowest_sentence(summary) for text in ("$99,000.00", "$1,200.00", "$100.00"))


def test_dates_are_those_of_the_sessions_and_not_of_the_evening_before():
    market = busy_by_day(2)
    summary = result_with(account_of(market, 1)).summary
    assert summary["start"].startswith("2025-01-06")
    assert [trade_dates(summary), *window_dates(summary)] == ["2025-01-07 to 2025-01-08"] * 2
    assert as_universe(market).trade_dates(1380, len(market)) == ("2025-01-08", "2025-01-08")

    days = dict.fromkeys(("2025-01-03", "2025-01-06", "2025-01-07"), 0)
    windows = window_dates({"daily_pnl_usd": days, "by_window": {"1": {"sessions": 2}, "2": {"sessions": 1}}})
    assert windows == ["2025-01-03 to 2025-01-06", "2025-01-07 to 2025-01-07"]


@pytest.mark.parametrize(
    ("first", "last", "said"),
    [
        ("2022-09-14", "2025-05-29", "1 of 2 whole years made a profit. The best, 2023,"),
        ("2022-01-03", "2025-12-31", "3 of 4 whole years made a profit. The best, 2025,"),
    ],
)
def test_a_part_of_a_year_is_not_counted_as_a_year(first, last, said):
    returns = {"2022": 0.01, "2023": 0.2, "2024": -0.1, "2025": 0.3}
    years = {year: {"net_pnl_usd": share * 1e5, "total_return": share} for year, share in returns.items()}
    result = {"by_year": years, "daily_pnl_usd": {first: 0, last: 0}, "by_class": {}, "by_market": {}}
    [line] = portfolio_lines(result | {"interest_usd": 0})
    assert said in line
