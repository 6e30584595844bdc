"""The metrics of an account: overall, by part, and under other costs. All of it is ready for JSON."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from algos.validation import sharpe
from data.rolling import starts_of_runs
from data.times import CHICAGO, HOUR_NS, utc_offsets_ns
from data.universe import Universe
from envs.ledger import MICRO
from envs.rules import Window
from envs.settings import EnvSettings
from evaluation.accounts.limits import date_name
from evaluation.accounts.portfolio import Portfolio
from evaluation.accounts.statement import Integers, drawdown, largest_drawdown
from evaluation.accounts.tables import trade_table
from evaluation.accounts.trading import one_bar_later

BEST_DAYS = 5
RESAMPLES = 2000
COST_MULTIPLES = (0, 0.5, 1, 1.5, 2, 2.5, 3)

Metrics = dict[str, Any]


def measure(portfolio: Portfolio) -> Metrics:
    return _measured(portfolio, trade_table(portfolio), slice(None))


def measure_by(portfolio: Portfolio, keys: NDArray) -> dict[Any, Metrics]:
    """Money counts on the step where it was made, and a trade on that where it was opened."""
    trades = trade_table(portfolio)
    return {key: _measured(portfolio, trades, np.flatnonzero(keys == key)) for key in np.unique(keys)}


def summed_at_first_cash_usd(measured: Metrics, env: EnvSettings, sessions_a_year: float) -> float:
    """The sum of `Portfolio.at_first_cash_usd`, from what was `measured` of it."""
    if not (env.compounding and measured["volatility"]):
        return measured["net_pnl_usd"]
    yearly_usd = measured["sharpe"] * measured["volatility"] * env.initial_cash_usd
    return yearly_usd * measured["sessions"] / sessions_a_year


def intervals(portfolio: Portfolio) -> Metrics:
    daily, a_year = portfolio.at_first_cash_usd(), portfolio.sessions_a_year
    return {
        f"{ratio.__name__}_interval": [
            _finite(end) for end in bootstrap_interval(daily, partial(ratio, sessions_a_year=a_year))
        ]
        for ratio in (sharpe, sortino)
    }


def dates_of(sessions: NDArray) -> list[str]:
    return np.unique(sessions).astype("datetime64[D]").astype(str).tolist()


def years_of(dates: NDArray) -> NDArray:
    return dates.astype("datetime64[D]").astype("datetime64[Y]")


def dates_in(market: Universe, windows: Iterable[Window]) -> list[str]:
    return [date for window in windows for date in dates_of(market.session[slice(*window)])]


def by_date(portfolio: Portfolio) -> dict[str, float]:
    """At the first cash, as tests read them."""
    return dict(zip(dates_of(portfolio.date), portfolio.at_first_cash_usd().tolist(), strict=True))


def drawdown_dates(portfolio: Portfolio) -> dict[str, str | None] | None:
    """The sessions in which the largest began, was deepest, and was made good."""
    if (rows := largest_drawdown(portfolio.profit)) is None:
        return None
    dates = (None if row is None else date_name(portfolio.date[row]) for row in rows)
    return dict(zip(("start", "trough", "recovered"), dates, strict=True))


def breakdowns(portfolio: Portfolio, windows: Sequence[Window]) -> dict[str, dict[str, Metrics]]:
    by = partial(measure_by, portfolio)
    window = np.repeat(
        np.arange(1, len(windows) + 1), [len(portfolio.date[portfolio.rows_of(window)]) for window in windows]
    )
    hour = (portfolio.time_ns + utc_offsets_ns(portfolio.time_ns, hour_zone(portfolio))) // HOUR_NS % 24
    month = portfolio.date.astype("datetime64[D]").astype("datetime64[M]")
    return {
        "by_window": {str(key): part for key, part in by(window).items()},
        "by_side": {
            "long": measure(portfolio.changed(lambda statement: statement.on_side(1))),
            "short": measure(portfolio.changed(lambda statement: statement.on_side(-1))),
        },
        "by_hour": {f"{key:02}:00": part for key, part in by(hour).items()},
        "by_month": {str(key): part for key, part in by(month).items()},
    }


def hour_zone(portfolio: Portfolio) -> str:
    """Of `by_hour`: the markets' own, or UTC if they have several."""
    zones = {statement.rules.market.calendar.day.zone for statement in portfolio.statements}
    return zones.pop() if len(zones) == 1 else "UTC"


def in_use(by_hour: dict[str, Metrics], zone: str) -> dict[str, Metrics]:
    """Without the hours in which nothing was held or filled. In Chicago they start as CME's session does."""
    order = sorted(by_hour, key=lambda hour: (zone == CHICAGO and hour < "17", hour))
    return {hour: by_hour[hour] for hour in order if by_hour[hour]["exposure"] or by_hour[hour]["turnover"]}


def without_best_days(portfolio: Portfolio) -> Metrics | None:
    kept = np.argsort(portfolio.at_first_cash_usd(), kind="stable")[:-BEST_DAYS]
    if not len(kept):
        return None
    return _measured(portfolio, trade_table(portfolio), np.flatnonzero(np.isin(portfolio.session, kept)))


def cost_sensitivity(portfolio: Portfolio) -> Metrics:
    """The same positions at other costs, and filled one bar later. The agent does not adapt to either."""
    daily_costs = np.bincount(portfolio.session, portfolio.costs) / MICRO
    daily_gross = portfolio.session_profit_usd() + daily_costs
    gross, costs = float(daily_gross.sum()), float(daily_costs.sum())
    return {
        "multiples": [
            {
                "multiple": multiple,
                "net_pnl_usd": round(gross - multiple * costs, 6),
                "sharpe": sharpe(
                    (daily_gross - multiple * daily_costs) * portfolio.to_first_cash,
                    portfolio.sessions_a_year,
                ),
            }
            for multiple in COST_MULTIPLES
        ],
        "break_even_multiple": gross / costs if gross > 0 and costs else None,
        "break_even_cost_usd": gross / int(portfolio.contracts.sum()) if gross > 0 else None,
        "one_bar_later": measure(portfolio.changed(one_bar_later)),
        "delay_bars": portfolio.settings.delay_bars,  # that they had already
    }


def _measured(portfolio: Portfolio, trades: pd.DataFrame, rows: Integers | slice) -> Metrics:
    profit, contracts = portfolio.profit[rows], int(portfolio.contracts[rows].sum())
    net, costs, fees = int(profit.sum()), int(portfolio.costs[rows].sum()), int(portfolio.fees[rows].sum())
    session = portfolio.session[rows]
    firsts = np.flatnonzero(starts_of_runs(session))
    daily = np.add.reduceat(profit, firsts) / MICRO * portfolio.to_first_cash[session[firsts]]
    is_counted = np.zeros(len(portfolio.profit), np.bool_)
    is_counted[rows] = True
    outcomes = trades["net_pnl_usd"].to_numpy()[is_counted[trades["entry_bar"].to_numpy()]]
    return {
        "sessions": len(daily),
        "net_pnl_usd": net / MICRO,
        "gross_pnl_usd": (net + costs) / MICRO,
        "fees_usd": fees / MICRO,
        "slippage_usd": (costs - fees) / MICRO,
        "sharpe": sharpe(daily, portfolio.sessions_a_year),
        "sortino": _finite(sortino(daily, portfolio.sessions_a_year)),
        "volatility": _volatility(daily, portfolio),
        "max_drawdown_usd": int(drawdown(profit).max()) / MICRO,
        "max_drawdown_share": _drawdown_share(portfolio, profit, session),
        "trades": len(outcomes),
        "win_rate": float(np.mean(outcomes > 0)) if len(outcomes) else None,
        "turnover": contracts / len(daily),  # contracts filled a session
        "exposure": float(portfolio.held[rows].sum() / portfolio.markets[rows].sum()),
    }


def _drawdown_share(portfolio: Portfolio, profit: Integers, session: Integers) -> float:
    """Of the first cash. Under compounding, of the peak that the returns had grown to, without interest."""
    returns = profit / MICRO * portfolio.to_first_cash[session] / portfolio.settings.initial_cash_usd
    if not portfolio.settings.compounding:
        return float(drawdown(returns).max())
    starts = starts_of_runs(session)
    firsts, number, summed = np.flatnonzero(starts), np.cumsum(starts) - 1, np.cumsum(returns)
    opening = np.cumprod(np.append(1, 1 + np.add.reduceat(returns, firsts)))
    grown = opening[number] * (1 + summed - (summed - returns)[firsts][number])
    return float((1 - grown / np.maximum.accumulate(grown).clip(min=1)).max())


def _volatility(daily: NDArray[np.float64], portfolio: Portfolio) -> float | None:
    """Over a year, as a share of the capital."""
    cash_usd = portfolio.settings.initial_cash_usd
    return (
        float(daily.std(ddof=1)) * math.sqrt(portfolio.sessions_a_year) / cash_usd if len(daily) > 1 else None
    )


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def sortino(daily: ArrayLike, sessions_a_year: float) -> float:
    """The annualised mean over the root mean square of the losses. Infinite with gains and no loss."""
    days = np.asarray(daily, np.float64)
    downside = math.sqrt(np.mean(days.clip(max=0) ** 2))
    if not downside:
        return math.inf if days.any() else 0.0
    return float(days.mean() / downside * math.sqrt(sessions_a_year))


def bootstrap_interval(daily: NDArray[np.float64], ratio: Callable[[NDArray], float]) -> tuple[float, float]:
    """The middle 95% of `ratio` under the circular block bootstrap (Politis and Romano 1992).

    A block is the cube root of the days long. The seed is fixed, so a rebuilt report shows the same figures.
    """
    days = len(daily)
    block = round(days ** (1 / 3))
    starts = np.random.default_rng(0).integers(days, size=(RESAMPLES, math.ceil(days / block), 1))
    resampled = daily[(starts + np.arange(block)).reshape(RESAMPLES, -1)[:, :days] % days]
    low, high = np.quantile([ratio(sample) for sample in resampled], (0.025, 0.975), method="nearest")
    return float(low), float(high)
