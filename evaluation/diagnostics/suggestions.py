"""What to try next, from a run's own figures. The most pressing comes first."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from data.instruments.contracts import CONTRACTS, sizes_of
from data.library.rules import RULES
from data.report import counted, listed
from data.universe import by_market
from envs.notices import TOO_SMALL
from evaluation.accounts.limits import MARGIN
from evaluation.diagnostics.conditions import needs_next_open, open_assumed
from evaluation.diagnostics.doubts import (
    about_a_market,
    leading_feature,
    may_leak,
    of_a_summary,
    unmarked_rolls,
)
from evaluation.statistics.verdict import LEAST_SESSIONS, LEVEL, years_to_show
from evaluation.wording import capitalised, whole_dollars

MOST_SUGGESTIONS = 3
MOST_YEARS = 10  # of holdout, beyond which more history is no way to show an edge
LEANING_SHARE = 0.75  # of its bars in the market, on one side
LEAST_COST_SHARPE = 0.2  # that costs take, for trading less to be worth a run
NEW_INPUTS = "another market or a calendar with --context, or an idea of your own with --features"
EXPLORE = "with --no-holdout, and judge it by `frontmonth compare`"

Metrics = Mapping[str, Any]


def suggestions(summary: Metrics, settings: Metrics) -> list[str]:
    """`settings` are the winner's, by dotted name."""
    holdout = summary.get("holdout")
    found = _of_holdout(holdout, summary["data"], settings) if holdout else _of_validation(summary)
    return list(islice((*found, *_of_search(summary.get("search"))), MOST_SUGGESTIONS))


def _of_validation(summary: Metrics) -> Iterator[str]:
    if summary["status"] != "complete" or not (search := summary.get("search")):
        return
    best = f"The best validation score is {search['best_sharpe']:.2f}"
    is_luck = search["best_sharpe"] <= max(search["hurdle_sharpe"], 0)
    yield from unmarked_rolls(summary["data"])
    yield from (doubts := of_a_summary(summary["data"], 0 if is_luck else search["best_sharpe"]))
    if is_luck:
        yield f"{best}, no more than luck gives. Keep the holdout unseen, and add {NEW_INPUTS}."
    elif not doubts:
        yield (
            f"{best}. Set it against your other runs with `frontmonth compare`, and run only the one that "
            "you settle on without --no-holdout."
        )


def _of_holdout(holdout: Metrics, data: Metrics, settings: Metrics) -> Iterator[str]:
    if (gaps := holdout.get("roll_gaps")) and gaps["held"]:
        yield (
            "Start a new run on the files, which marks the rolls that it finds: their gaps "
            f"came to {whole_dollars(gaps['pnl_usd'])}, and the agent was trained and chosen on such gaps."
        )
    if holdout["doubts"]:
        yield _about_leaks(holdout, data, settings)
    if holdout["account_ended"]:
        yield _about_the_end(holdout, data, settings)
    if charged := holdout.get("assumed_gaps_usd"):
        yield (
            f"{whole_dollars(charged)} of its costs are the plausible gaps of rolls that the files do not "
            "show. Give their times to --rolls, or say --adjusted if the series is."
        )
    if holdout["verdict"] == "too little data":
        has_more = data["sessions"] >= 3 * LEAST_SESSIONS  # so that most are still left to train on
        fix = "Lengthen the holdout with holdout.share or holdout.start" if has_more else "Add data"
        yield f"{fix}: {counted(holdout['sessions'], 'session')} can show nothing, whatever they made."
        return
    free = holdout.get("without_staying_out")
    traded = free if free and not holdout["trades"] else holdout
    if not traded["trades"]:
        yield _about_no_trades(holdout, data, settings)
    elif holdout["verdict"] == "edge":
        yield from _about_an_edge(holdout, data)
    else:
        yield from _about_no_edge(holdout, traded, data, settings)
    ridge = holdout["baselines"].get("ridge")
    is_ahead = ridge and ridge["sharpe"] > max(traded["sharpe"] + 0.5, 1)
    if is_ahead and settings.get("learner.signals") != 0:
        own = {"learner.kind": "forecast", "learner.signals": 0}
        change = " and ".join(f"{name}={value}" for name, value in own.items() if settings[name] != value)
        change = f"train.algo=dqn and {change}" if settings["train.algo"] == "ppo" else change
        yield (
            f"A ridge regression reached a Sharpe ratio of {ridge['sharpe']:.2f} on the same features. Try "
            f"{change}, which is linear too, {EXPLORE}."
        )


def _about_the_end(holdout: Metrics, data: Metrics, settings: Metrics) -> str:
    free, ended = holdout.get("traded_on") or holdout, holdout["account_ended"]
    if ended["rule"] == MARGIN:
        room = "raise env.initial_cash_usd by more than that"
    else:
        room = "set env.trailing_drawdown_usd above that"
    if settings.get("env.target_volatility"):  # positions grow with the cash, so more of it is no room
        fix = "Lower env.target_volatility"
    elif (settings.get("env.max_position") or 1) > 1:
        fix = f"Lower env.max_position, or {room}"
    elif any(map(_has_smaller_size, by_market(data).values())):
        fix = f"Trade a smaller contract with --trade-as, or {room}"
    else:
        fix = capitalised(room)
    return (
        f"The account ended on {ended['date']}. Trading on had a largest drawdown of "
        f"{whole_dollars(free['max_drawdown_usd'])} at closes, and bars' worst prices go further. {fix}."
    )


def _has_smaller_size(about: Metrics) -> bool:
    root, point_usd = about["contract"]["root"], about["contract"]["point_value_usd"]
    built_in = (CONTRACTS[size].point_value_usd for size in sizes_of(root)) if root in CONTRACTS else ()
    listed_usd = (size["point_value_usd"] for size in about.get("smaller_sizes", ()))
    return any(usd < point_usd for usd in (*built_in, *listed_usd))


def _about_leaks(holdout: Metrics, data: Metrics, settings: Metrics) -> str:
    about = about_a_market(data)
    if about.get("other_data"):
        return f"Give {listed(about['other_data'], 3)} with --context, and run again. Trust only that result."
    condition = f", if your orders fill at {open_assumed(holdout)}" if needs_next_open(holdout) else ""
    on_paper = f"paper-trade before you believe it{condition}: a live feed cannot leak."
    name, _ = leading_feature(holdout.get("importance")) or ("", 0)
    if name and may_leak(name):
        is_rule = name in settings.get("env.rules", ())
        without = "without its --rule" if is_rule else f"with env.drop_features={name}"
        return f"Find out when {name} is known, and run again {without}. If the profit goes, {on_paper}"
    first = "Read the warnings about the data" if data.get("warnings") else "Try another source of these bars"
    return f"{first}, and {on_paper}"


def _about_no_trades(holdout: Metrics, data: Metrics, settings: Metrics) -> str:
    move, cost = holdout["typical_move_usd"], holdout["round_trip_usd"]
    bars = settings.get("env.decision_bars", 1)
    if not holdout["tradable_share"]:
        return "env.trading_hours holds none of these bars. Widen it, or unset it."
    if settings.get("env.target_volatility") and any(TOO_SMALL in notice for notice in holdout["notices"]):
        return "Raise env.initial_cash_usd: an average bet is under half a contract, which rounds to none."
    if move and cost > 0.5 * move * math.sqrt(bars):
        return (
            f"A round trip costs {cost / move:.0%} of a bar's typical move, so no forecast was worth it. "
            f"Try {_deciding_less(data, settings)}."
        )
    return f"The agent found nothing worth a trade in these features. Add {NEW_INPUTS}."


def _deciding_less(data: Metrics, settings: Metrics) -> str:
    fewer = f"env.decision_bars={3 * settings.get('env.decision_bars', 1)}"
    return fewer if data["bar"] == "1d" else f"{fewer} or a longer --bar"


def _about_an_edge(holdout: Metrics, data: Metrics) -> Iterator[str]:
    costs, is_hurried = holdout["cost_sensitivity"], needs_next_open(holdout)
    if is_hurried:
        yield (
            f"Filled one bar later, {whole_dollars(holdout['net_pnl_usd'])} becomes "
            f"{whole_dollars(costs['one_bar_later']['net_pnl_usd'])}. Go on only if your orders fill at "
            f"{open_assumed(holdout)}, which a paper account assumes too. Measure how soon they do, and if "
            f"it is later, run again with --set env.delay_bars={costs.get('delay_bars', 0) + 1} or more."
        )
    elif (multiple := costs["break_even_multiple"]) and multiple < 2:
        yield (
            f"The profit is gone at {multiple:.1f} times the costs assumed. Set env.fee_usd and "
            "env.slippage_ticks from your own fills."
        )
    if data["simulated"]:
        yield "This market is simulated. Give --data your own files, and --no-holdout while you explore."
    elif not (is_hurried or holdout["doubts"] or holdout["account_ended"]):
        low, high = holdout["sharpe_interval"]
        yield f"Paper-trade it with `frontmonth paper`: its true Sharpe ratio may be {low:.1f} to {high:.1f}."
        yield from _about_a_better_rule(holdout)


def _about_a_better_rule(holdout: Metrics) -> Iterator[str]:
    rules = {name: rival["sharpe"] for name, rival in holdout["baselines"].items() if name in RULES}
    if rules and round(rules[best := max(rules, key=rules.__getitem__)], 2) > round(holdout["sharpe"], 2):
        yield (
            f"{capitalised(RULES[best].title)} alone reached a Sharpe ratio of {rules[best]:.2f} against the "
            f"agent's {holdout['sharpe']:.2f}, and needs no training. Paper-trade it too, with "
            f"`--rule {best}`."
        )


def _about_no_edge(holdout: Metrics, traded: Metrics, data: Metrics, settings: Metrics) -> Iterator[str]:
    gross, net = traded["gross_pnl_usd"], traded["net_pnl_usd"]
    it = "It" if traded is holdout else "At full size it would have"
    if gross <= 0:
        yield (
            f"{it} lost {whole_dollars(-gross)} before costs, so neither lower costs nor a longer search is "
            f"the cure. Give it something new: {NEW_INPUTS}."
        )
        return
    if net < gross / 2:
        # Costs hardly change the deviation, so they take this much of the Sharpe ratio.
        if net and abs(traded["sharpe"] / net) * (gross - net) < LEAST_COST_SHARPE:
            yield (
                f"{it} made only {whole_dollars(gross)} before costs, so little beside its swings that lower "
                f"costs are no cure. Add {NEW_INPUTS}."
            )
            return
        if gross - net - (holdout.get("assumed_gaps_usd") or 0) > gross / 2:  # no pace of trading saves a gap
            fix = _deciding_less(data, settings)
            if settings.get("env.target_volatility"):
                fix = f"a higher env.cost_aversion, or {fix}"
            yield (
                f"{it} made {whole_dollars(gross)} before costs of {whole_dollars(gross - net)}. Make it "
                f"trade less: try {fix}, {EXPLORE}."
            )
    if net <= 0 or traded["sharpe"] <= 0:
        return
    p_value, tries = max(holdout["profit_p_value"], holdout["timing_p_value"]), holdout["tries"] or 1
    if traded is holdout and p_value <= LEVEL:
        if p_value * tries > LEVEL:  # or else it failed only because the account ended
            yield (
                f"These dates have had {tries:,} tries, so only newer bars can tell its "
                f"{whole_dollars(net)} from luck. Backtest it on those, and explore with --no-holdout."
            )
    elif traded is holdout and holdout["profit_p_value"] <= LEVEL:
        yield _about_timing(holdout, data, settings)
    elif traded["sharpe"] < holdout["detectable_sharpe"]:
        years, had = years_to_show(traded["sharpe"], tries), traded["sessions"] / data["sessions_a_year"]
        yield (
            f"{it} reached a Sharpe ratio of {traded['sharpe']:.2f}, which takes about "
            f"{_years(max(years, had))} years to tell from luck, and the holdout has {_years(had)}. "
            + (_more_evidence(data) if years <= MOST_YEARS else f"Add {NEW_INPUTS}.")
        )
    else:
        doubt = "that failed the profit test" if traded is holdout else "the evidence before it kept it out"
        yield (
            f"{it} made {whole_dollars(net)}, but {doubt}. Run again once there are newer bars, which can "
            "tell that from luck."
        )


def _about_timing(holdout: Metrics, data: Metrics, settings: Metrics) -> str:
    """Of a profit that passed its test, where the timing did not."""
    exposure = {side: own["exposure"] for side, own in holdout["by_side"].items()}
    side = max(exposure, key=exposure.__getitem__)
    made, share = whole_dollars(holdout["net_pnl_usd"]), exposure[side] / sum(exposure.values())
    if share < LEANING_SHARE:
        return (
            f"It held both sides, and its {made} passed the profit test, but its timing could still be luck. "
            f"{_more_evidence(data)}"
        )
    sides = "Try env.sides=both, or add" if settings.get("env.sides", "both") != "both" else "Add"
    return (
        f"It was {side} on {share:.0%} of its bars in the market, and its timing was no better than luck, so "
        f"its {made} may have come from the side that it held. {sides} something to time it by: {NEW_INPUTS}."
    )


def _more_evidence(data: Metrics) -> str:
    return f"Add history{'' if len(by_market(data)) > 1 else ', or more markets with --symbol'}."


def _years(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else f"{count:.2g}"


def _of_search(search: Metrics | None) -> Iterator[str]:
    if search and search["scored"] >= 8 and (search["overfitting_probability"] or 0) >= 0.5:
        yield (
            f"Choosing among {search['trials']:,} trials was no help: the probability of overfitting is "
            f"{search['overfitting_probability']:.2f}. `frontmonth walk-forward` tries an idea sooner."
        )
