import numpy as np
import pytest

from algos.bets import banded
from benchmarks.positions import trade_positions
from data.features.causality import altered_after
from data.library.columns import forecasts
from data.series.build import build_market, market_from_bars
from data.times import MINUTE_NS
from envs.pool import Pool
from envs.rules import Rules, Window
from envs.settings import EnvSettings
from evaluation.diagnostics.behaviour import cost_warning
from evaluation.strategies.base import Contest, trade
from evaluation.strategies.ridge import Ridge
from tests.evaluation.made import baselines
from tests.markets import days, local, market_at
from tests.training import SESSION, market, sessions


def test_a_band_holds_a_side_from_its_entry_to_its_exit():
    forecast = np.array([0, 3, 1, -0.5, -1, 1, -3, 0, 3, -3])
    assert banded(forecast, 2, -1).tolist() == [0, 1, 1, 1, 0, 0, -1, -1, 1, -1]


def ridge_on(bars, trained):
    pool, window = Pool(bars, EnvSettings()), sessions(5, 8)
    ridge = Ridge.against(Contest(trade_positions(pool, window, [0]), [window], [trained]))
    return ridge and trade(ridge, pool, [window]).statements[0]


def test_ridge_earns_a_loud_edge_from_earlier_bars_alone():
    ours = ridge_on(market(), sessions(1, 5))
    assert ours.net_pnl_usd > 3 * 20_000  # the best makes $30,000 a session
    bars = altered_after(market().bars, 6 * SESSION, np.random.default_rng(0))
    other = build_market(bars, market().contract, contracts=["ES"] * (1 + bars.rolled.sum()), simulated=True)
    assert (ridge_on(other, sessions(1, 5)).position[: SESSION + 1] == ours.position[: SESSION + 1]).all()
    assert ridge_on(market(), Window(0, 50)) is None


@pytest.mark.parametrize("side", [1, -1])
def test_the_noise_area_rule_follows_a_breakout_from_half_hour_to_half_hour(side):
    """On earlier days the price lay 2 points from the open at every half hour."""
    time_ns = days("2025-03-03", "2025-03-06", "08:30", "15:15")
    close = np.tile([*[2] * 25, 2, 0], 4).astype(float)
    #                      08:30   09:00   09:30   10:00   10:30   11:00
    close[-27:] = [*[9, 1], *[1, 5], *[0, 6], *[30, 2.5], *[3, 12], *[12] * 17]
    bars = market_from_bars(
        5000 + side * close,
        open=5000 + side * np.append(0, close[:-1]),
        time_ns=time_ns,
        bar_ns=15 * MINUTE_NS,
    )
    held = forecasts([bars], ["noise_area"])[0]["noise_area"][Window(81, 108).closes]
    changes = np.flatnonzero(np.diff(held, prepend=0))
    # In at 5; out at 2.5, which is over the band but under the VWAP; in at 12; out at the cash close.
    assert local(time_ns[81 + changes]) == ["03-06 09:30", "03-06 10:30", "03-06 11:00", "03-06 15:00"]
    assert set(held) == {0, side}


@pytest.mark.parametrize(
    ("points", "env", "advice"),
    [(2, {}, "--bar 15m"), (4, {}, "--bar 5m"), (8, {}, None), (4, {"decision_bars": 5}, None)],
)
def test_costs_that_take_over_a_tenth_of_a_bars_move_name_the_bar_that_would_do(points, env, advice):
    # A round trip costs $30. That is a tenth of 6 points: nine bars of 2 points, or 2.25 bars of 4.
    bars = market_from_bars(5000 + points * (np.arange(400) % 2))
    warning = cost_warning(Rules(bars, EnvSettings(fee_usd=2.5, **env)), Window(0, 400))
    assert advice in warning if advice else warning is None


def test_daily_bars_have_no_noise_area():
    bars = market_at(
        days("2025-01-06", "2025-03-06", "00:00", "00:01", bar="24h", zone="UTC"), bar="24h", noise=5
    )
    assert "noise_area" not in baselines(
        trade_positions(Pool(bars, EnvSettings()), Window(1, len(bars)), [1])
    )


def test_a_slow_rival_is_not_shut_out_by_the_agents_stop():
    times = days("2023-01-02", "2025-03-06", "00:00", "00:01", bar="24h", zone="UTC")
    bars = market_at(times, bar="24h", noise=5)
    plain, stopped = (
        baselines(
            trade_positions(Pool(bars, EnvSettings(stop_loss_ticks=ticks)), Window(300, len(bars)), [1])
        )
        for ticks in (0, 4)
    )
    changed = {name for name in plain if plain[name].net_pnl_usd != stopped[name].net_pnl_usd}
    assert ("trend_12_months" in plain, changed) == (True, {"random", "momentum", "reversion"})
