"""What a user should know when the account is too small for its contracts, or a cap holds them back."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from data.instruments.contracts import Contract
from data.market import Market
from data.report import listed
from data.store.sizes import smaller_sizes
from envs.allocation.window import allocated
from envs.ledger import MICRO
from envs.pool import Pool
from envs.record import Orders
from envs.rules import Window, margin_for
from envs.settings import MOST_CONTRACTS, EnvSettings
from envs.sizing import most_contracts

LEAST_LEFT = 0.85  # of the usual risk, under which a limit is named
LEAST_ROOM = 2  # deviations of a session's profit, between the first cash and the account's end
SELDOM, OFTEN = 0.1, 0.5  # of a market's bars, with a position
TOO_SMALL = "The account is too small"
_LESS_RISK = "so the account has less risk than env.target_volatility asks for."


def size_notices(pool: Pool, window: Window, held: Mapping[str, float] | None = None) -> Iterator[str]:
    """By each market's median ideal over `window`, when all are average bets on the long side.

    Once it has been traded, `held` is the share of each market's bars with a position.
    """
    settings, own = pool.settings, pool.own_rows(window)
    contracts = [market.contract for market in pool.market.markets]
    yield from _overruled(contracts, settings)
    if not settings.target_volatility:
        yield from _lack_of_room(pool, window, [most_contracts(contract, settings) for contract in contracts])
        return
    usual = _usual_contracts(pool, window)
    yield from _lack_of_room(pool, window, [round(size) for size in usual])
    traded = [
        (size, np.median(rules.deviation_usd[slice(*rows)]), rules.market)
        for size, rules, rows in zip(usual, pool.market_rules, own, strict=True)
        if rows.bars
    ]
    yield from _too_small([found for found in traded if 0 < found[0] < 0.5], settings, held or {})
    yield from _caps([(size, market.contract) for size, _, market in traded], settings)
    yield from _cuts(pool, window, usual)


def _too_small(
    small: Sequence[tuple[float, float, Market]], settings: EnvSettings, held: Mapping[str, float]
) -> Iterator[str]:
    """From the usual contracts of markets that have under half of one, and one contract's daily move.

    Such a market is still held while it is calm, its forecast is strong or few others have begun, and it may
    earn much then.
    """
    small = sorted(
        (found for found in small if held.get(found[2].symbol, 0) <= OFTEN), key=lambda found: found[0]
    )
    if not small:
        return
    (size, usd, least), markets = small[0], [market for _, _, market in small]
    seldom = [market.contract.root for market in markets if held.get(market.symbol, 0) < SELDOM]
    if not seldom:
        names = listed(market.contract.root for market in markets)
        lack = f"for an average bet in {names}: on most days that is under half a contract."
    else:
        lack = f"to hold {listed(seldom)} on most days: an average bet is under half a contract."
        if others := len(markets) - len(seldom):
            lack += f" For that reason it held {others:,} more only part of the time."
    has_micro = not settings.micros and any(map(smaller_sizes, markets))
    needed = settings.initial_cash_usd / size
    yield (
        f"{TOO_SMALL} {lack} On these dates, one {least.contract.root} typically moves ${usd:,.0f} a "
        f"session, and takes an account of about ${float(f'{needed:.2g}'):,.0f}. "
        f"Raise env.initial_cash_usd{', or allow micros with env.micros' if has_micro else ''}."
    )


def _caps(usual: Sequence[tuple[float, Contract]], settings: EnvSettings) -> Iterator[str]:
    """The markets that a limit of their own holds back, from each one's usual contracts."""
    capped = defaultdict[str, list[str]](list)
    for size, contract in usual:
        if size >= (most := most_contracts(contract, settings)) - 1e-6:
            names = {MOST_CONTRACTS: f"The ledger's limit of {most:,} contracts"}
            names |= {contract.max_position or 0: "The max_position of its terms"}
            names |= {settings.max_position or 0: f"env.max_position = {most}"}
            capped[names[most]].append(contract.root)
    for limit, roots in capped.items():
        yield f"{limit} caps {listed(roots)} on most bars, {_LESS_RISK}"
    most_margin = settings.max_margin_share * settings.initial_cash_usd * MICRO
    if barred := [own.root for _, own in usual if margin_for(own, settings) > most_margin]:
        yield (
            f"The starting cash can hold no {listed(barred)}: one contract's margin is over "
            f"env.max_margin_share = {settings.max_margin_share:g} of it. Raise env.initial_cash_usd."
        )


def _cuts(pool: Pool, window: Window, usual: Sequence[float]) -> Iterator[str]:
    """The limits on the whole account that hold it back."""
    for field in ("margin_share", "stressed_risk", "class_share"):
        if (limit := getattr(pool.settings, f"max_{field}")) is None:
            continue
        free = _usual_contracts(pool, window, **{field: np.inf})
        left = _risk_usd(pool, window, usual) / max(_risk_usd(pool, window, free), 1e-9)
        if any(free) and left < LEAST_LEFT:
            yield f"env.max_{field} = {limit:g} cuts average bets by {1 - left:.0%}, {_LESS_RISK}"


def _risk_usd(pool: Pool, window: Window, contracts: Sequence[float]) -> float:
    """The deviation of a usual session with so many of each market, taken as unrelated."""
    own = zip(pool.market_rules, pool.own_rows(window), contracts, strict=True)
    return math.hypot(
        *(count * np.median(rules.deviation_usd[slice(*rows)]) for rules, rows, count in own if rows.bars)
    )


def _usual_contracts(pool: Pool, window: Window, **limits: float) -> list[float]:
    bets = [Orders(np.ones(rows.bars), np.ones(rows.bars, np.bool_)) for rows in pool.own_rows(window)]
    ideal = allocated(pool, window, bets, correlation_strength=0.0, **limits)[1]  # none is crowded out
    return [float(np.median(size)) if len(size) else 0.0 for size in ideal]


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
    move = _risk_usd(pool, window, contracts)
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
    if any(smaller_sizes(rules.market) for rules, _, _ in held) and not settings.target_volatility:
        fix += ", or trade a micro with --trade-as"
    names = listed(f"{count:,} {rules.market.contract.root}" for rules, _, count in held)
    yield (f"{TOO_SMALL} to hold {names} for long: a session moves that by ${move:,.0f}, and {end}. {fix}.")
