"""What the simulation assumed in one run, in that run's own numbers."""

from collections.abc import Iterator
from typing import Any

from data.market import Market
from envs.ledger import MICRO
from envs.rules import fee_for, terms_for
from envs.settings import EnvSettings
from evaluation.wording import dollars


def assumptions(market: Market, settings: dict[str, Any]) -> Iterator[str]:
    """`settings` are by dotted name."""
    env = EnvSettings(**{name[4:]: value for name, value in settings.items() if name.startswith("env.")})
    contract = market.contract
    slippage = {
        "fixed": "",
        "spread": ", or half the book's spread if that is more",
        "volatility": f", or {env.slippage_volatility_share:.0%} of a typical bar's move if that is more",
    }[env.slippage_model]
    yield "The agent sees a bar once it has closed, and its order fills in full at the next bar's open."
    yield (
        f"A contract pays, each side, a fee of {dollars(fee_for(contract, env) / MICRO)} and slippage of "
        f"{dollars(env.slippage_ticks * contract.tick_size * contract.point_value_usd)} "
        f"(env.slippage_ticks = {env.slippage_ticks:g}){slippage}."
    )
    yield "Orders move no price and meet no delay, halt or price limit, which flatters speed and size."
    yield (
        f"The account starts with {dollars(env.initial_cash_usd)}, holds up to {env.max_position} "
        f"{contract.root} and needs a margin of {dollars(terms_for(contract, env).margin / MICRO)} for each. "
        "Cash earns no interest."
    )
    yield "A position held over a roll pays to close and reopen. The gap between contracts is never profit."
    yield "The holdout is one account, marked at each close. It pays to close at the end."
    if env.trading_hours:
        yield "Positions are held only from {:%H:%M} to {:%H:%M} in Chicago.".format(*env.trading_hours)
    if env.flat_at_session_end:
        yield "No position is carried from one session to the next."
    if env.daily_loss_limit_usd:
        yield f"Trading stops for the session at a close with a loss of {dollars(env.daily_loss_limit_usd)}."
    if env.reward == "goal":
        yield f"Trading stops for the session at a close with a profit of {dollars(env.goal_usd)}."
    yield f"Sharpe and Sortino ratios are of the sessions' profits, at {market.sessions_a_year:.0f} a year."
