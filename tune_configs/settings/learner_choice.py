"""Which learner a new run has, and what comes with that."""

from typing import Any

from algos.settings import ONLY_READ_BY
from envs.settings import FIRST_ACCOUNT_INPUTS
from tune_configs.settings.dotted import SPACE

KIND = "learner.kind"
NEW_RUN = {"env.feature_set": 2, "train.keep": "last"}
# What a settings file of format 1 meant, if it is for the classic learner as every best.toml then was.
FIRST_RELEASE = {KIND: "classic", "env.feature_set": 1, "env.account_inputs": FIRST_ACCOUNT_INPUTS}


def asking_for_classic(given: dict[str, Any]) -> list[str]:
    """Those of the `given` settings, fixed or searched, that only the classic learner reads."""
    return [
        name
        for name, idle in ONLY_READ_BY["classic"].items()
        if f"{SPACE}.{name}" in given or (name in given and given[name] not in idle)
    ]


def new_run_defaults(given: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """They lie under the profile and the `given` settings. The text tells of an unusual choice."""
    asking = asking_for_classic(given)
    kind = given.get(KIND, "classic" if asking else "forecast")
    defaults: dict[str, Any] = NEW_RUN | {KIND: kind}
    if kind != "classic":
        return defaults, None
    # The drawdown grows with the account's age, and a training episode is young. Its reward does without it.
    defaults["env.account_inputs"] = [name for name in FIRST_ACCOUNT_INPUTS if name != "drawdown"]
    if any(value and ("stop_loss" in name or "take_profit" in name) for name, value in given.items()):
        defaults["env.account_inputs"] += ["stopped"]
    if given.get("train.algo") == "ppo":
        return defaults, None
    if given.get("env.feature_set") == 1 and asking:
        cause = "with the first set of features, as in release 0.1.0"
    else:
        cause = "as asked" if KIND in given else f"since only it reads {', '.join(asking)}"
    return defaults, f"Learner: classic, {cause}. It finds only loud edges; docs/edges.md compares the two."
