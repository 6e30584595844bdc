"""What a user should know when the account is too small for its contracts, or a cap holds them back."""

from collections.abc import Iterator, Sequence

import numpy as np

from data.instruments.contracts import Contract
from data.report import listed
from envs.ledger import MICRO, SIZE_STEPS
from envs.pool import Pool
from envs.record import Orders
from envs.risk import sizes
from envs.rules import Window, margin_for
from envs.settings import MOST_CONTRACTS, EnvSettings
from envs.sizing import most_contracts

LEAST_ROOM = 2  # deviations of a session's profit, between the first cash and the account's end


def size_notices(pool: Pool, window: Window) -> Iterator[str]:
    """By each market's median size over `window`, when all are held long."""
    settings, own = pool.settings, pool.own_rows(window)
    contracts = [market.contract for market in pool.market.markets]
    yield from _overruled(contracts, settings)
    if not settings.target_volatility:
        yield from _lack_of_room(pool, window, [most_contracts(contract, settings) for contract in contracts])
        return
    found = sizes(
        pool, window, [Orders(np.ones(rows.bars, np.int64), np.ones(rows.bars, np.bool_)) for rows in own]
    )
    yield from _lack_of_room(
        pool, window, [round(np.median(size) / SIZE_STEPS) if len(size) else 0 for size in found]
    )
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


def _overruled(contracts: Sequence[Contract], settings: EnvSettings) -> Iterator[str]:
    """The markets' own terms that a setting replaces."""
    with_own = [own.root for own in contracts if (own.slippage_ticks, own.slippage_points) != (None, None)]
    if with_own and settings.slippage_ticks is not None:
        yield (
            f"env.slippage_ticks = {settings.slippage_ticks:g} replaces the own slippage of "
            f"{listed(with_own)}. Unset it to pay that."
        )
    most = settings.max_position or MOST_CONTRACTS
    if larger := [own.root for own in contracts if (own.max_position or 0) > most]:
        yield f"env.max_position = {most} is under the max_position of {listed(larger)}, and the lower holds."


def _lack_of_room(pool: Pool, window: Window, contracts: Sequence[int]) -> Iterator[str]:
    """If a session or two with so many `contracts` of each market, taken as unrelated, can end it."""
    settings, markets = pool.settings, zip(pool.market_rules, pool.own_rows(window), contracts, strict=True)
    held = [(rules, rows, count) for rules, rows, count in markets if rows.bars and count]
    margin = sum(count * margin_for(rules.market.contract, settings) for rules, _, count in held) / MICRO
    move = np.linalg.norm(
        [count * np.median(rules.deviation_usd[slice(*rows)]) for rules, rows, count in held]
    )
    room, trailing = settings.initial_cash_usd - margin, settings.trailing_drawdown_usd or np.inf
    if min(room, trailing) >= LEAST_ROOM * move:
        return
    end, setting = (
        f"a margin of ${margin:,.0f} ends it after a loss of ${max(room, 0):,.0f}",
        "initial_cash_usd",
    )
    if trailing < room:
        end, setting = (
            f"the trailing drawdown ends it after a loss of ${trailing:,.0f}",
            "trailing_drawdown_usd",
        )
    fix = "Lower env.target_volatility" if settings.target_volatility else f"Raise env.{setting}"
    names = listed(f"{count:,} {rules.market.contract.root}" for rules, _, count in held)
    yield (
        f"The account is too small to hold {names} for long: a session moves that by ${move:,.0f}, and "
        f"{end}. {fix}, or trade a micro with --trade-as."
    )
