"""What the simulation assumed, in a run's own numbers."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

from data.instruments.contracts import Contract
from data.report import counted, listed
from data.universe import by_market
from envs.capital import DRIFT
from envs.ledger import MICRO
from envs.rules import fee_for, least_slippage, margin_for
from envs.settings import EnvSettings
from evaluation.report.templates import hours_clock
from evaluation.wording import dollars


def assumptions(data: Mapping[str, Any], env: EnvSettings, has_step: bool = True) -> Iterator[str]:
    """`data` is the description of the universe. A result of an earlier release had no portfolio step."""
    markets = by_market(data).values()
    contracts, is_one = [Contract(**about["contract"]) for about in markets], len(markets) == 1
    fee = _range([*map(_last_fee_usd, contracts, markets, repeat(env))])
    margin = _range([margin_for(contract, env) / MICRO for contract in contracts])
    ticks = _range(
        [float(least_slippage(own, env, own.tick_size)) * own.point_value_usd for own in contracts]
    )
    slippage = {
        "fixed": "",
        "spread": ", or half the book's spread if that is more",
        "volatility": f", or {env.slippage_volatility_share:.0%} of a typical bar's move if that is more",
    }[env.slippage_model]
    late = f"the open {counted(env.delay_bars, 'bar')} after the next (env.delay_bars)"
    when = late if env.delay_bars else "the next bar's open"
    closes = (
        " Where a file has closes alone, that bar's close stands for its open." if data["bar"] == "1d" else ""
    )
    yield f"A bar is seen once it has closed, and an order fills in full at {when}.{closes}"
    yield (
        f"A contract pays, each side, a fee of {fee} and slippage of {ticks} "
        f"({_slippage_source(contracts, env)}){slippage}."
        + (" Dates that had another tick pay that." if any(own.has_old_ticks for own in contracts) else "")
    )
    yield (
        "Stops, limits, hours and rolls act without that delay. Orders move no price and meet no halt or "
        "price limit, which flatters size."
        if env.delay_bars
        else "Orders move no price and meet no delay, halt or price limit, which flatters speed and size."
    )
    held = contracts[0].root if is_one else "contracts of each market"
    most = f", and holds up to {env.max_position} {held}" if env.max_position else ""
    needs = (
        f"Each contract needs a margin of {margin}. If the net worth falls under the margin, the account "
        "closes its positions and stops."
        if any(margin_for(contract, env) for contract in contracts)
        else "No margin is required."
    )
    yield f"The account starts with {dollars(env.initial_cash_usd)}{most}. {needs}"
    yield _interest(env)
    if limits := [f"{own.max_position:,} {own.root}" for own in contracts if own.max_position]:
        yield f"The markets' own limits hold too: {listed(limits)}."
    if abroad := sorted({own.currency for own in contracts if own.point_value is not None}):
        yield (
            f"Moves and costs in {listed(abroad, 20)} are turned into dollars on each bar, at the last rate "
            "of an earlier date and at no cost. The costs above are at the latest rate."
        )
    if env.target_volatility:
        yield _sizing(env)
        if has_step:
            yield from _portfolio_step(env, is_one)
    if not is_one:
        yield "The markets are those in the files. If they are today's survivors, that flatters the result."
    if env.sides != "both":
        yield f"Only {env.sides} positions are held. Buy and hold is long all the same."
    yield "A position held over a roll pays to close and reopen. The gap between contracts is never profit."
    if any(about.get("adjusted") for about in markets):
        yield "An adjusted series pays so for each roll of its product's cycle."
    if any(about.get("cycles_without_roll") for about in markets):
        yield "Where a cycle has no known roll, a position of either side is charged a plausible gap."
    if not all(about["rolls"] or "adjusted" in about for about in markets):  # as an earlier release read it
        yield "Where the data marks no roll, none is paid for."
    yield "It is one account, marked at each close. It pays to close at the end."
    if env.trading_hours:
        start, end = env.trading_hours
        yield f"Positions are held only from {start:%H:%M} to {end:%H:%M} {hours_clock(data)}."
    if env.flat_at_session_end:
        yield "No position is carried from one session to the next."
    yield from _stops_and_limits(env)
    if env.reward == "goal":
        yield f"Trading stops for the session at a close with a profit of {dollars(env.goal_usd)}."
    daily = "returns on the net worth before them" if env.compounding else "profits"
    yield f"Sharpe and Sortino ratios are of the sessions' {daily}, at {data['sessions_a_year']:.0f} a year."


def _interest(env: EnvSettings) -> str:
    if not env.interest_rate:
        return "Cash earns no interest."
    return (
        f"The whole net worth, margin included, earns {_percent(env.interest_rate)} a year for each calendar "
        "day (env.interest_rate). That is no profit, and the margin and the account's rules do not count it."
    )


def _sizing(env: EnvSettings) -> str:
    capital = (
        f"the capital. That is reset to the net worth whenever the two are over {_percent(DRIFT)} apart, so "
        "profits and interest are reinvested (env.compounding)."
        if env.compounding
        else "the starting cash. Profits are not reinvested."
    )
    return (
        "Positions are sized from past volatility, in whole contracts, for a yearly volatility of "
        f"{_percent(env.target_volatility or 0)} of {capital}"
    )


def _portfolio_step(env: EnvSettings, is_one: bool) -> Iterator[str]:
    yield "A bet grows with its forecast, and no position is held against one."
    if not is_one:
        strength = env.correlation_strength
        yield (
            f"Markets that have moved together share their risk, at a strength of {strength:g}"
            if strength
            else "The markets' shares of the risk ignore how they have moved together"
        ) + " (env.correlation_strength)."
    times = "" if env.cost_aversion == 1 else f"{env.cost_aversion:g} times "
    yield (
        f"A position changes only when the gain is worth {times}the cost"
        if env.cost_aversion
        else "Positions follow every change of the ideal, whatever it costs"
    ) + " (env.cost_aversion)."
    if env.micros:
        yield "A micro or mini is traded where the account is too small for the full size (env.micros)."
    if share := env.max_class_share:
        yield f"No asset class is given over {_percent(share)} of the risk (env.max_class_share)."
    yield (
        f"Positions are cut to keep the margin within {_percent(env.max_margin_share)} of the capital "
        f"(env.max_margin_share), and the volatility within {env.max_stressed_risk:g} times the target if "
        "correlations turned against them (env.max_stressed_risk)."
    )


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _last_fee_usd(contract: Contract, about: Mapping[str, Any], env: EnvSettings) -> float:
    usd_rate = contract.point_value_usd / (contract.point_value or contract.point_value_usd)
    return int(fee_for(contract, env, usd_rate, abs(about["last_close"]) * contract.point_value_usd)) / MICRO


def _slippage_source(contracts: Sequence[Contract], env: EnvSettings) -> str:
    own = [(contract.slippage_ticks, contract.slippage_points) != (None, None) for contract in contracts]
    if env.slippage_ticks is None and any(own):
        return "each market's own" if all(own) else "a market's own, or else one tick"
    return f"env.slippage_ticks = {1 if env.slippage_ticks is None else env.slippage_ticks:g}"


def _stops_and_limits(env: EnvSettings) -> Iterator[str]:
    def distance(ticks: int | None, moves: float | None) -> str:
        return f"{ticks:,} ticks" if ticks else f"{moves:.3g} typical moves of a bar" if moves else ""

    if stop := distance(env.stop_loss_ticks, env.stop_loss_volatility):
        yield f"A stop lies {stop} from each entry. It fills at its price or a worse open, with slippage."
    if target := distance(env.take_profit_ticks, env.take_profit_volatility):
        yield f"A target lies {target} from each entry. It fills at its price, once that has been passed."
    if limit := env.daily_loss_limit_usd:
        where = "at a close with" if env.daily_loss_check == "close" else "inside the bar, as by a stop, at"
        yield f"Trading stops for the session {where} a loss of {dollars(limit)}."
    if allowed := env.trailing_drawdown_usd:
        peak = "at a session's end" if env.trailing_drawdown_peak == "end_of_day" else "at any moment"
        yield (
            f"The account closes and stops on falling {dollars(allowed)} below its highest net worth {peak}"
            f"{', or to its starting cash once that floor has risen so far' * env.trailing_drawdown_locks}."
        )


def _range(amounts: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(dollars, (min(amounts), max(amounts)))))
