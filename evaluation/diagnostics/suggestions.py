"""What to try next, from a run's own figures. The most pressing comes first."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from data.report import counted, listed
from data.universe import by_market
from evaluation.diagnostics.conditions import needs_next_open, open_assumed
from evaluation.diagnostics.doubts import about_a_market, leading_feature, of_a_summary, unmarked_rolls
from evaluation.statistics.verdict import LEVEL
from evaluation.wording import whole_dollars

MOST_SUGGESTIONS = 3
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
        yield _about_leaks(holdout, data)
    if ended := holdout["account_ended"]:
        free = holdout.get("traded_on") or holdout
        yield (
            f"The account ended on {ended['date']}, and trading on had a largest drawdown of "
            f"{whole_dollars(free['max_drawdown_usd'])}. Trade a smaller contract with --trade-as, or "
            "give the account that much room."
        )
    if charged := holdout.get("assumed_gaps_usd"):
        yield (
            f"{whole_dollars(charged)} of its costs are the plausible gaps of rolls that the files do not "
            "show. Give their times to --rolls, or say --adjusted if the series is."
        )
    if holdout["verdict"] == "too little data":
        yield f"Add data: {counted(holdout['sessions'], 'session')} can show nothing, whatever they made."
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


def _about_leaks(holdout: Metrics, data: Metrics) -> str:
    about = about_a_market(data)
    if about.get("other_data"):
        return f"Give {listed(about['other_data'], 3)} with --context, and run again. Trust only that result."
    condition = f", if your orders fill at {open_assumed(holdout)}" if needs_next_open(holdout) else ""
    on_paper = f"paper-trade before you believe it{condition}: a live feed cannot leak."
    if leading := leading_feature(holdout.get("importance")):
        return (
            f"Find out when {leading[0]} is known, and run again with env.drop_features={leading[0]}. If the "
            f"profit goes, {on_paper}"
        )
    return f"Read the data's warnings below, and {on_paper}"


def _about_no_trades(holdout: Metrics, data: Metrics, settings: Metrics) -> str:
    move, cost = holdout["typical_move_usd"], holdout["round_trip_usd"]
    bars = settings.get("env.decision_bars", 1)
    if not holdout["tradable_share"]:
        return "env.trading_hours holds none of these bars. Widen it, or unset it."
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
        yield (
            f"{it} made {whole_dollars(gross)} before costs of {whole_dollars(gross - net)}. Make it trade "
            f"less: try {_deciding_less(data, settings)}, {EXPLORE}."
        )
    if net <= 0:
        return
    if traded is holdout and max(holdout["profit_p_value"], holdout["timing_p_value"]) <= LEVEL:
        yield (
            f"These dates have had {holdout['tries']:,} tries, so only newer bars can tell its "
            f"{whole_dollars(net)} from luck. Backtest it on those, and explore with --no-holdout."
        )
    elif traded is holdout and holdout["profit_p_value"] <= LEVEL:
        yield (
            f"Its {whole_dollars(net)} may have come from the side that it held, since its timing was no "
            "better than luck can give. Add history in which the market both rose and fell."
        )
    elif traded["sharpe"] < 0.5:
        yield (
            f"{it} reached a Sharpe ratio of {traded['sharpe']:.2f}, which takes over ten years to show. "
            f"Add {NEW_INPUTS}."
        )
    elif traded["sharpe"] < holdout["detectable_sharpe"]:
        needed = traded["sessions"] * (holdout["detectable_sharpe"] / traded["sharpe"]) ** 2
        yield (
            f"{it} reached a Sharpe ratio of {traded['sharpe']:.2f}, which takes about "
            f"{round(needed, -1):,.0f} sessions to show, and the holdout has {traded['sessions']:,}. "
            f"Add history{'' if len(by_market(data)) > 1 else ', or more markets with --symbol'}."
        )
    else:
        doubt = "that failed the profit test" if traded is holdout else "the evidence before it kept it out"
        yield (
            f"{it} made {whole_dollars(net)}, but {doubt}. Run again once there are newer bars, which can "
            "tell that from luck."
        )


def _of_search(search: Metrics | None) -> Iterator[str]:
    if search and search["scored"] >= 8 and (search["overfitting_probability"] or 0) >= 0.5:
        yield (
            f"Choosing among {search['trials']:,} trials was no help: the probability of overfitting is "
            f"{search['overfitting_probability']:.2f}. `frontmonth walk-forward` tries an idea sooner."
        )
