"""What a user should know when positions cannot have the size that the target volatility asks for."""

from collections.abc import Iterator

import numpy as np

from data.report import listed
from envs.ledger import SIZE_STEPS
from envs.pool import Pool
from envs.risk import sizes
from envs.rules import Window
from evaluation.accounts.trading import on_every_bar


def size_notices(pool: Pool, window: Window) -> Iterator[str]:
    """By each market's median size over `window`, when all are held long."""
    settings, own = pool.settings, pool.own_rows(window)
    if not settings.target_volatility:
        return
    found = sizes(pool, window, [on_every_bar(np.ones(rows.bars, np.int64)) for rows in own])
    usual = {
        rules.market.contract.root: (
            float(np.median(size)) / SIZE_STEPS,
            np.median(rules.deviation_usd[slice(*rows)]),
        )
        for rules, rows, size in zip(pool.market_rules, own, found, strict=True)
        if rows.bars
    }
    if small := sorted(
        (name for name, (size, usd) in usual.items() if size < 0.5 and usd), key=usual.__getitem__
    ):
        size, usd = usual[small[0]]
        needed = settings.initial_cash_usd / max(size, 1 / SIZE_STEPS)
        yield (
            f"The account is too small to hold {listed(small)}: at {100 * settings.target_volatility:g}% "
            f"volatility the size is mostly under half a contract, which is rounded to none. One {small[0]} "
            f"moves ${usd:,.0f} a session, and takes an account of {'about' if size else 'over'} "
            f"${float(f'{needed:.2g}'):,.0f}. Raise env.initial_cash_usd, or trade a micro with --trade-as."
        )
    if capped := [name for name, (size, _) in usual.items() if size == settings.max_position]:
        yield (
            f"env.max_position = {settings.max_position} caps {listed(capped)} on most bars, so the account "
            "has less risk than env.target_volatility asks for."
        )
