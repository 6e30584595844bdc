"""The rules that judge a trial by its scalars. They keep nothing that its history cannot rebuild."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from algos.learners import learner_of
from algos.settings import AgentSettings
from callbacks.settings import HealthSettings
from ops.alarms import Alarm, alarm

SIDES = ("SELL", "HOLD", "BUY")
IN_THE_MARKET = 0.01  # of the steps: so few of them still give a deviation of 0.1
Scalars = Mapping[str, float]


class Reading(NamedTuple):
    rule: str
    fault: str | None
    stop_epoch: int | None = None  # None: the rule only warns


class Health:
    """Of one trial. `may_stop` is false for the holdout: a stop there would let one window judge another."""

    def __init__(self, trial_id: str, limits: HealthSettings, agent: AgentSettings, may_stop: bool) -> None:
        self._trial_id, self._limits, self._agent = trial_id, limits, agent
        self._may_stop = may_stop and limits.stop_trials
        self._streaks = Counter[str]()
        self.epoch = 0  # the last one judged

    def judge(self, scalars: Scalars) -> list[Alarm]:
        """Call once for each epoch, in order. Returns the alarms that hold now."""
        epoch = self.epoch = self.epoch + 1
        alarms = []
        for rule, fault, stop_epoch in self._readings(epoch, scalars):
            self._streaks[rule] = self._streaks[rule] + 1 if fault else 0
            if fault and self._streaks[rule] >= self._limits.patience:
                stops = self._may_stop and stop_epoch and stop_epoch <= epoch < self._agent.train.epochs
                alarms.append(alarm(rule, "stop" if stops else "warn", fault, self._trial_id, epoch))
        return alarms

    def _readings(self, epoch: int, scalars: Scalars) -> Iterator[Reading]:
        limits, has_q = self._limits, self._agent.train.algo == "dqn"
        yield Reading("constant_reward", self._constant_reward(scalars), limits.reward_stop_epoch)
        if has_q and epoch > self._agent.learner.c51_warmup_epochs:  # the warm-up fits only the mean
            yield Reading("q_range", self._q_range(scalars), limits.q_stop_epoch)
            yield Reading("support", self._support(scalars["train/edge_mass"]))
        if "evaluation/net_pnl_usd" not in scalars:
            return
        # Validation is greedy; in training, exploration would hide a collapse.
        shares = _by_side(scalars, "evaluation/action_share")
        losing = scalars["evaluation/net_pnl_usd"] <= 0
        yield Reading("one_sided", self._one_sided(shares))
        if learner_of(self._agent).mostly_stays_out:
            return
        yield Reading(
            "action_share", self._action_share(shares) if losing else None, limits.action_stop_epoch
        )
        if has_q:
            yield Reading(
                "q_ratio", self._q_ratio(_by_side(scalars, "evaluation/q_mean")) if losing else None
            )

    def _constant_reward(self, scalars: Scalars) -> str | None:
        deviation, in_market = scalars["train/reward_std"], 1 - scalars["train/action_share_HOLD"]
        in_market *= scalars.get("train/tradable_share") or 1  # where it never may trade, wishes count
        if deviation >= self._limits.min_reward_std or in_market < IN_THE_MARKET:
            return None
        advice = (
            "The goal is probably out of reach: lower env.goal_usd."
            if self._agent.env.reward == "goal"
            else "Prices may be constant, or trading barred: check the data with data.precompute, "
            "--tick-size and env.trading_hours."
        )
        return (
            f"The reward's deviation is {deviation:.2g} while in the market: nothing to learn from. {advice}"
        )

    def _one_sided(self, shares: Scalars) -> str | None:
        for side, like in (("BUY", "buy-and-hold"), ("SELL", "a standing short")):
            barred = self._agent.env.sides == ("short" if side == "BUY" else "long")  # it then means flat
            if shares[side] >= self._limits.one_sided_share and not barred:
                return (
                    f"{side} is {shares[side]:.0%} of the actions on validation, so the result is that of "
                    f"{like}. It has probably learned the training window's drift: train on a longer one."
                )
        return None

    def _action_share(self, shares: Scalars) -> str | None:
        limits, allowed = self._limits, {"both": ("BUY", "SELL"), "long": ("BUY",), "short": ("SELL",)}
        if max(shares.values()) <= limits.max_action_share and (
            min(shares[side] for side in allowed[self._agent.env.sides]) >= limits.min_side_share
        ):
            return None
        advice = (
            "Probably no move that it can predict covers the costs: try a larger env.decision_bars, or "
            "other features."
            if max(shares, key=shares.__getitem__) == "HOLD"
            else "It has probably settled on one side too early: raise train.exploration, set "
            "learner.counterfactual, or lower learner.lr."
        )
        seen = ", ".join(f"{side} {share:.0%}" for side, share in shares.items())
        return f"The actions have collapsed ({seen}) and validation makes no profit. {advice}"

    def _q_ratio(self, q_means: Scalars) -> str | None:
        smallest, *_, largest = sorted(map(abs, q_means.values()))
        if largest < self._limits.q_near_zero or largest <= self._limits.max_q_ratio * smallest:
            return None
        return (
            f"One action's mean Q is over {self._limits.max_q_ratio:g} times another's ({_listed(q_means)}). "
            "Costs may dwarf a bar's move, or an action is seldom tried: try a larger env.decision_bars, or "
            "raise train.exploration."
        )

    def _q_range(self, scalars: Scalars) -> str | None:
        q_means, mass = _by_side(scalars, "train/q_mean"), scalars["train/edge_mass"]
        if max(q_means.values()) - min(q_means.values()) > self._limits.max_q_spread:
            return (
                f"Mean Q-values are far apart ({_listed(q_means)}). Costs dwarf a bar's move, or training is "
                "diverging: check env.fee_usd and --point-value, and lower learner.lr."
            )
        if self._piles_up(mass, self._limits.max_edge_mass):
            return (
                f"Q is pinned: {mass:.0%} of the probability lies on the support's edge. Training is "
                "probably diverging: lower learner.lr or learner.gamma."
            )
        return None

    def _support(self, mass: float) -> str | None:
        if not self._piles_up(mass, self._limits.warn_edge_mass) or mass > self._limits.max_edge_mass:
            return None  # beyond that, Q is pinned
        return (
            f"{mass:.0%} of the probability lies on the support's edge atoms, so Q-values are cut off. Costs "
            "may dwarf a bar's move: try a larger env.decision_bars, or a lower learner.lr."
        )

    def _piles_up(self, mass: float, limit: float) -> bool:
        """A goal is missed or reached, so its returns belong on the edges; and few atoms are mostly edge."""
        return mass > max(limit, 4 / self._agent.network.atoms) and self._agent.env.reward != "goal"


def _by_side(scalars: Scalars, tag: str) -> Scalars:
    return {side: scalars[f"{tag}_{side}"] for side in SIDES}


def _listed(q_means: Scalars) -> str:
    return ", ".join(f"{side} {value:.3g}" for side, value in q_means.items())
