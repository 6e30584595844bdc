"""Net worth, rewards, actions and Q-values, for training and for evaluation apart."""

import math
from typing import Any

import numpy as np
import torch
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, EVALUATION_RESULTS, LEARNER_RESULTS

from algos.activity import Activity
from callbacks.health import SIDES

KEY = "trading"


class TradingMetrics(RLlibCallback):
    """Adds `result["scalars"]`: TensorBoard tags, with values of this epoch alone.

    Runners log sums and counts, which are divided once here. RLlib's own means are smoothed over a
    window, and unweighted between runners.
    """

    def on_sample_end(self, *, metrics_logger: Any, samples: list[Activity], **kwargs: Any) -> None:
        for activity in samples:
            for name, value in totals(activity).items():
                reduce = name[-3:] if name.endswith(("_min", "_max")) else "sum"
                metrics_logger.log_value((KEY, name), value, reduce=reduce)

    def on_train_result(self, *, result: dict[str, Any], **kwargs: Any) -> None:
        groups = {
            "train": averages(result[ENV_RUNNER_RESULTS][KEY]) | result[LEARNER_RESULTS][DEFAULT_MODULE_ID]
        }
        if "epsilon" in result:
            groups["train"]["epsilon"] = result["epsilon"]
        if profits := result["session_profit_usd"]:
            groups["evaluation"] = averages(result[EVALUATION_RESULTS][ENV_RUNNER_RESULTS][KEY]) | {
                "score": result["validation_score"],
                "net_pnl_usd": np.concatenate(profits).sum(),
            }
            groups["best"] = {
                name: result["best"][name] for name in ("score", "score_error", "reward", "epoch")
            }
            groups["calibration"] = result["calibration"] or {}
        scalars = result.setdefault("scalars", {})
        for group, metrics in groups.items():
            scalars.update({f"{group}/{name}": float(value) for name, value in metrics.items()})


def totals(activity: Activity) -> dict[str, float]:
    """With several position sizes, SELL stands for every short action and BUY for every long one.

    Actions and Q-values count where the agent may trade; or everywhere, if it never may.
    """
    action, reward, q_values, net_worth, is_free = activity
    free_steps = len(action) if is_free is None else int(is_free.sum())
    if is_free is not None and free_steps:
        action, q_values = action[is_free], q_values[is_free]
    middle = q_values.shape[-1] // 2
    reward, q_sums, taken = reward.double(), q_values.sum(0), action.bincount(minlength=q_values.shape[-1])
    on_device = {
        "net_worth_min": net_worth.min(),
        "net_worth_max": net_worth.max(),
        "net_worth": net_worth.sum(),
        "reward": reward.sum(),
        "reward_squared": reward @ reward,
        "SELL": taken[:middle].sum(),
        "HOLD": taken[middle],
        "BUY": taken[middle + 1 :].sum(),
        "q_SELL": q_sums[:middle].mean(),
        "q_HOLD": q_sums[middle],
        "q_BUY": q_sums[middle + 1 :].mean(),
    }
    values = torch.stack([value.double() for value in on_device.values()]).tolist()
    counts = {"steps": len(reward), "free_steps": free_steps, "actions": len(action)}
    return dict(zip(on_device, values, strict=True)) | counts | {"episodes": len(net_worth)}


def averages(total: dict[str, float]) -> dict[str, float]:
    steps = total["steps"]
    reward_mean = total["reward"] / steps
    return {
        "net_worth_min": total["net_worth_min"],
        "net_worth_mean": total["net_worth"] / total["episodes"],
        "net_worth_max": total["net_worth_max"],
        "reward_mean": reward_mean,
        "reward_std": math.sqrt(max(0.0, total["reward_squared"] / steps - reward_mean**2)),
        "tradable_share": total["free_steps"] / steps,
        **{f"action_share_{side}": total[side] / total["actions"] for side in SIDES},
        **{f"q_mean_{side}": total[f"q_{side}"] / total["actions"] for side in SIDES},
    }
