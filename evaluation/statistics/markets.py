"""What each market gave to a portfolio."""

from typing import Any

import numpy as np

from evaluation.accounts.portfolio import Portfolio
from evaluation.statistics.metrics import measure


def market_metrics(portfolio: Portfolio) -> dict[str, Any]:
    """summary.json's `by_market`, `correlation` and `without_best_market`."""
    markets = [statement.rules.market for statement in portfolio.statements]
    by_market = {market.symbol: measure(portfolio.of_market(market)) for market in markets}
    daily = portfolio.session_profits_usd()
    centred = daily - daily.mean(1, keepdims=True)
    risk, net = centred @ centred.sum(0), portfolio.net_pnl_usd  # covariances with the whole
    for part, own_risk in zip(by_market.values(), risk.tolist(), strict=True):
        part["profit_share"] = part["net_pnl_usd"] / net if net > 0 else None
        part["risk_share"] = own_risk / float(risk.sum()) if risk.sum() > 0 else None

    best, rest = max(portfolio.statements, key=lambda statement: statement.net_pnl_usd), None
    if len(portfolio.statements) > 1 and portfolio.held.any():
        rest = {"symbol": best.rules.market.symbol, **measure(portfolio.without(best))}
    return {"by_market": by_market, "correlation": _correlation(centred), "without_best_market": rest}


def _correlation(centred: np.ndarray) -> dict[str, Any]:
    """Of the markets' daily profits. It is None for a market that was not traded."""
    sizes = np.linalg.norm(centred, axis=1)
    unit = centred / np.where(sizes > 0, sizes, np.nan)[:, None]
    matrix = unit @ unit.T
    pairs = matrix[np.triu_indices(len(matrix), 1)]
    pairs = pairs[~np.isnan(pairs)]
    return {
        "mean": float(pairs.mean()) if len(pairs) else None,
        "matrix": [[None if np.isnan(value) else value for value in row] for row in matrix.round(3).tolist()],
    }
