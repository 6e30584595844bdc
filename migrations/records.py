"""What earlier releases stored of a run's plan and summary, an RLlib checkpoint's job and a live account."""

from typing import Any

from migrations.settings import (
    AGENT_OF_0_1_0,
    ENV_OF_0_2_0,
    upgraded_settings,
    upgraded_tables,
    with_its_networks,
)

Record = dict[str, Any]

_MEASURED_SINCE_0_2_0 = (
    *("volatility", "target_volatility", "peak_margin_usd", "daily_pnl_usd", "worst_day"),
    *("lowest_net_worth_usd", "account_ended", "exits", "roll_gaps", "typical_move_usd", "round_trip_usd"),
    *(
        "without_staying_out",
        "without_best_market",
        "best_possible",
        "max_drawdown_dates",
        "assumed_gaps_usd",
        "traded_on",
    ),
    *("tries", "adjusted_profit_p_value", "adjusted_timing_p_value", "needs_next_open", "beaten_by"),
    *("total_return", "yearly_return", "max_drawdown_share", "by_year", "by_class", "held_at_end"),
    *("beliefs", "hindsight", "max_intrabar_drawdown_usd", "rule_meaning"),
)


def upgraded_plan(plan: Record) -> Record:
    """run.json, of format 1 or 4."""
    if plan["format"] == 1:
        settings = AGENT_OF_0_1_0 | {"holdout.stay_out": False} | plan["settings"]
        added = {"calendar": None, "symbols": [plan["symbol"]], "auto_rolls": []}
        plan = plan | added | {"settings": settings}
    settings, notes = upgraded_settings({"env.delay_bars": 0} | with_its_networks(plan["settings"]))
    return plan | {"settings": settings, "notes": notes}


def profile_to_resume(plan: Record, profile: Record) -> Record:
    """An earlier run's own command resumes it, though its --profile now searches other settings."""
    if plan["format"] >= 5:
        return profile
    return {name: value for name, value in profile.items() if not name.startswith("search.space.")}


def with_size(fold: Record) -> Record:
    """A fold, a window, a refit or an entry of retrain.json. It stayed out, or else had its full size."""
    reason = fold.get("stays_out")
    return {"size": 0.0 if reason else 1.0, "size_reason": reason, "stays_out": reason} | fold


def upgraded_summary(summary: Record) -> Record:
    """summary.json, of format 1. What it has stays as it is, and what was not measured then is empty."""
    data = {"sessions_a_year": 252} | summary["data"]
    summary = {"choice": None, "blend": [], "suggestions": []} | summary | {"data": data}
    if holdout := summary["holdout"]:
        added: Record = {"strategy": "agent", "doubts": [], "breaches": [], "tradable_share": 1}
        added["docstrings"] = {}
        added["by_market"] = {summary["symbol"]: {name: holdout[name] for name in holdout["by_side"]["long"]}}
        added |= {"compounding": False, "interest_usd": 0.0, "final_net_worth_usd": None}
        added["hour_zone"] = "America/Chicago"
        added["correlation"] = {"mean": None, "matrix": [[None]]}
        summary["holdout"] = dict.fromkeys(_MEASURED_SINCE_0_2_0) | added | holdout
    if summary["refit"]:
        summary["refit"] = with_size(summary["refit"])
    return summary


def upgraded_job(job: Record) -> Record:
    """algorithm_job.json, of format 1."""
    return job | {"settings": upgraded_tables(job["settings"], {})[0]}


def upgraded_live_state(state: Record) -> Record:
    """A `LivePolicy`'s saved state or a paper account's state.bin, of format 1."""
    import numpy as np

    account = state.get("desk", state)
    account["recipe"] = {"the strategy": "agent"} | upgraded_settings(ENV_OF_0_2_0 | account["recipe"])[0]
    if "desk" in state:
        account["trades"] = sum(trades for _, trades in account["tally"]["days"].values())
        account["accounts"], account["tally"] = _paper_accounts(account["accounts"]), _tally(account["tally"])
        heard = dict.fromkeys(account["ahead"], account["date"])
        account["doubts"] = {
            "overdue": account.get("overdue", []),
            "first_dates": [],
            "heard": heard,
            "silent": [],
        }
    for trader in account["accounts"]["traders"].values() if "desk" in state else [state["trader"]]:
        _, net_worth, drawdown, *_ = trader["account"]  # its highest close is the nearest to a peak
        cash = round(account["recipe"]["env.initial_cash_usd"] * 1_000_000)
        trader["account"] = [*trader["account"], net_worth + drawdown - cash]
        wanted, is_new, scores, deviation_usd = trader["decision"]
        trader |= {"decision": [wanted, 0.0, scores], "is_new": is_new, "deviation_usd": deviation_usd}
        history = trader["history"]
        for kept in filter(None, (history, history.get("sessions"), trader["sizes"])):
            kept["rows"] = _without_carry(kept["rows"])
        features = np.zeros((0, len(account["recipe"]["the features"])), np.float32)
        history |= {"carry": {}, "has_roll_moves": False, "features": features}
        past = history["rows"][:, :9]
        flags = [bool(past[:, 5].any()), False, int((past[:, 0] * past[:, 6]).max(initial=0)), True]
        trader |= {
            "gate": {"past": past, "waiting": [], "flags": flags, "rolled_at": None},
            "said": [],
            "filled": trader["account"],
            "waiting": [],
            "point_usd": None,
        }
    if "desk" not in state:
        state["months"] = None
    account["library"] = {}
    return state


def _without_carry(rows: Any) -> Any:
    """With an unknown carry and no move over a roll, after each bar's seven columns."""
    import numpy as np

    return np.insert(rows, [7, 7], np.array([np.nan, 0]).view(np.int64), axis=1)


def _paper_accounts(stored: Record) -> Record:
    """One market had no account but its trader's."""
    import numpy as np  # `watch` reads runs, and starts without it

    none = np.zeros(0, np.int64)
    alone = np.zeros(1, np.int64), none, np.zeros((1, 4, 0)), (none, none)
    first_dates, dates, sums, (profits, halts) = stored.get("arrays", alone)
    return {
        "traders": stored["traders"],
        "accounts": stored.get(
            "accounts", {symbol: own["account"] for symbol, own in stored["traders"].items()}
        ),
        "waiting": {symbol: [] for symbol in stored["traders"]},
        "since_entry": {},  # which is not known until a position is opened again
        "risk": [first_dates, dates, sums],
        "days": [[*map(int, day)] for day in zip(dates, profits, halts, strict=True)],
    }


def _tally(stored: Record) -> Record:
    floor, lowest, date, _, peak = stored["rest"]
    return {
        **{"lowest": lowest, "peak": peak, "floor": floor, "date": date},
        "days": {day: profit for day, (profit, _) in stored["days"].items()},
        "breaches": stored["breaches"],
    }
