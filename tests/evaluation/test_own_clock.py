"""A policy of a market in Sydney, in a backtest and bar by bar."""

from dataclasses import asdict
from functools import cache

import numpy as np
import pytest

from algos.job import Fold
from data.features.sets import with_feature_set
from data.instruments.calendars import Calendar
from data.series.build import build_market
from data.series.sessions import calendar_for, with_calendar
from envs.rules import Window
from evaluation.live import LivePolicy
from evaluation.replay import replay
from evaluation.statistics import metrics
from migrations.policies import upgraded_policy
from tests.evaluation.made import account_of, restless_policy
from tests.evaluation.test_live import assert_same_as_backtest
from tests.markets import days, market_at

HOURS = "09:50-16:30 Australia/Sydney"


@cache
def sydney():
    time_ns = days("2024-03-04", "2024-04-12", "09:50", "16:30", bar="10min", zone="Australia/Sydney")
    own = market_at(time_ns, "SPI", bar="10min", noise=3)
    calendar = calendar_for("SPI", time_ns, own.bar_ns, HOURS)
    return with_feature_set(build_market(own.bars, own.contract, contracts=["SPI"], calendar=calendar), 2)


def test_profit_by_hour_goes_by_the_markets_own_clock():
    account = account_of(sydney(), np.ones(len(sydney()) - 1, np.int64))
    assert metrics.hour_zone(account) == "Australia/Sydney"
    by_hour = metrics.breakdowns(account, [Window(1, len(sydney()))])["by_hour"]
    assert list(by_hour) == [f"{hour:02}:00" for hour in range(9, 17)]


@pytest.mark.parametrize("is_of_a_release", [False, True])
def test_a_policy_reads_the_features_that_it_learned_in_a_backtest_and_bar_by_bar(saved, is_of_a_release):
    learned = with_calendar(sydney(), Calendar(HOURS, origin="flag")) if is_of_a_release else sydney()
    policy = restless_policy(learned, [Fold(Window(300, 600), Window(600, 800))])
    np.testing.assert_array_equal(replay(policy, sydney()).universe.features, learned.features)
    assert_same_as_backtest(LivePolicy(saved(policy), "SPI", "10m"), policy, sydney(), 900, 1100)


@pytest.mark.parametrize(("symbol", "notes"), [("SPI", 1), ("ES", 0)])
def test_a_released_policy_says_that_it_keeps_chicagos_clock(symbol, notes):
    calendar = {"name": HOURS, "cash": "", "origin": "flag", "day_hours": ""}
    stored = {"symbol": symbol, "contract": asdict(sydney().contract), "calendar": calendar, "markets": []}
    stored |= {"format": 5, "bar_ns": sydney().bar_ns, "settings": {}, "feature_names": [], "inputs": {}}
    stored["folds"] = []
    assert sum("Chicago" in note for note in upgraded_policy(stored, {})["notes"]) == notes
