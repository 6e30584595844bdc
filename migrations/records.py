"""The JSON that earlier releases stored: a run's plan, an RLlib checkpoint's job and a live account."""

from typing import Any

from migrations.settings import AGENT_OF_0_1_0, ENV_OF_0_2_0, upgraded_settings, upgraded_tables

Record = dict[str, Any]


def upgraded_plan(plan: Record) -> Record:
    """run.json, of format 1 or 4."""
    if plan["format"] == 1:
        settings = AGENT_OF_0_1_0 | {"holdout.stay_out": False} | plan["settings"]
        added = {"calendar": None, "symbols": [plan["symbol"]], "auto_rolls": []}
        plan = plan | added | {"settings": settings}
    settings, notes = upgraded_settings(plan["settings"])
    return plan | {"settings": settings, "notes": notes}


def upgraded_job(job: Record) -> Record:
    """algorithm_job.json, of format 1."""
    return job | {"settings": upgraded_tables(job["settings"], {})[0]}


def upgraded_live_state(state: Record) -> Record:
    """A `LivePolicy`'s saved state or a paper account's state.bin, of format 1."""
    account = state.get("desk", state)
    account["recipe"] = upgraded_settings(ENV_OF_0_2_0 | account["recipe"])[0]
    return state
