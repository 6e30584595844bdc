"""From a rollout to the transitions that replay stores: those lived, and those that could have been."""

from collections.abc import Iterator

import torch
from torch import Tensor

from algos.acting import Rollout
from algos.formulas import n_step_returns
from algos.job import Job
from algos.own.reward import Payer
from algos.replay_buffer import Transitions, row_columns
from envs.ledger import MICRO, Terms, goal_feature
from envs.tensors import Episodes, TensorRules

BLOCK_STEPS = 2**20  # of members that are packed together; the working copies take several times their size


def experience(
    rollout: Rollout,
    tensors: TensorRules,
    job: Job,
    reward_unit_usd: Tensor,
    generator: torch.Generator,
    payer: Payer | None = None,
) -> Tensor:
    """Packed transitions, oldest step first: [members, job.transitions_per_epoch, columns].

    A `payer`'s rewards stand in place of the env's.
    """
    paid = None
    if payer:
        mirror = [_mirror(rollout, tensors)] if job.settings.learner.counterfactual else []
        paid = payer(
            rollout.state, torch.stack((rollout.action, *mirror)), rollout.terminated | rollout.truncated
        )
        rollout = rollout._replace(reward=paid[0])
    (steps, envs), width = rollout.reward.shape, job.settings.env.num_envs  # of all members, and of one
    reach = torch.ones_like(rollout.reward[:1]).expand(steps, envs)
    if job.settings.learner.hindsight == "future":
        reach = torch.empty_like(rollout.reward).uniform_(generator=generator)
    columns = row_columns(len(job.settings.env.account_features))
    kinds = job.transitions_per_epoch // job.steps_per_epoch // width
    packed = rollout.action.new_empty((len(job.members), steps, width, kinds, columns), dtype=torch.int32)
    at_once = max(1, BLOCK_STEPS // (steps * width))
    for first in range(0, len(packed), at_once):
        members, block = slice(first, first + at_once), slice(first * width, (first + at_once) * width)
        part = Rollout(rollout.state[..., block], *(field[:, block] for field in rollout[1:]))
        unit = reward_unit_usd[members].repeat_interleave(width)
        for kind, found in enumerate(_kinds(part, tensors, job, unit, reach[:, block])):
            if kind and paid is not None:
                found = found._replace(reward=paid[kind, :, block])
            packed[members, :, :, kind] = found.pack().unflatten(1, (-1, width)).transpose(0, 1)
    return packed.flatten(1, 3)


def bars_visited(rollout: Rollout, job: Job) -> Tensor:
    """The first column of `experience`, where every transition was lived."""
    bars = rollout.state[:, 0].int().unflatten(1, (len(job.members), -1))
    return bars.transpose(0, 1).flatten(1).unsqueeze(-1)


def _kinds(
    rollout: Rollout, tensors: TensorRules, job: Job, reward_unit_usd: Tensor, reach: Tensor
) -> Iterator[Transitions]:
    learner = job.settings.learner
    yield lived(rollout, tensors, learner.gamma, learner.n_step)
    if learner.counterfactual:
        yield mirrored(rollout, tensors, learner.gamma, reward_unit_usd)
    if learner.hindsight != "off":
        yield relabelled(rollout, lived(rollout, tensors, learner.gamma, 1), tensors.terms, reach)


def lived(rollout: Rollout, tensors: TensorRules, gamma: float, n_step: int) -> Transitions:
    state = rollout.state.transpose(0, 1)
    reward, discount, last = n_step_returns(
        rollout.reward, rollout.terminated, rollout.truncated, gamma, n_step
    )
    return Transitions(
        bar=state[0],
        next_bar=rollout.next_bar.gather(0, last),
        action=rollout.action,
        reward=reward,
        discount=discount,
        account=tensors.account_features(state),
        next_account=rollout.next_account.gather(0, last.unsqueeze(-1).expand_as(rollout.next_account)),
    )


def mirrored(rollout: Rollout, tensors: TensorRules, gamma: float, reward_unit_usd: Tensor) -> Transitions:
    """One step of SELL for BUY and BUY for SELL, from the same account. HOLD is its own mirror."""
    state = rollout.state.transpose(0, 1)
    action = _mirror(rollout, tensors)
    after, reward, terminated = tensors.step(state, action)
    return Transitions(
        bar=state[0],
        next_bar=after[0],
        action=action,
        reward=(reward / MICRO / reward_unit_usd).float(),
        discount=gamma * ~terminated,
        account=tensors.account_features(state),
        next_account=tensors.account_features(after),
    )


def _mirror(rollout: Rollout, tensors: TensorRules) -> Tensor:
    return tensors.rules.settings.num_actions - 1 - rollout.action


def relabelled(rollout: Rollout, one_step: Transitions, terms: Terms, reach: Tensor) -> Transitions:
    """Hindsight experience (Andrychowicz et al. 2017): the goal becomes the profit made by a later step.

    `reach` [steps, envs] in [0, 1] picks that step, from this one to the episode's last in the rollout.
    Where there was no profit by then, the step keeps its real goal.
    """
    steps = len(rollout.reward)
    now = torch.arange(steps, device=reach.device).unsqueeze(1)
    ends = torch.where(rollout.terminated | rollout.truncated, now, steps - 1)
    last = ends.flip(0).cummin(0).values.flip(0)
    later = torch.minimum(now + (reach * (last - now + 1)).long(), last)

    before = Episodes.of(rollout.state.transpose(0, 1)).account.net_worth
    after = (rollout.net_worth_usd * MICRO).round().long()
    goal = after.gather(0, later)
    usable, reached = goal > before, after >= goal

    def aiming(account: Tensor, net_worth: Tensor) -> Tensor:
        goal_left = torch.where(usable, goal_feature(goal - net_worth, terms), account[..., -1])
        return torch.cat((account[..., :-1], goal_left.unsqueeze(-1)), -1)

    return one_step._replace(
        reward=torch.where(usable, reached, one_step.reward),
        discount=one_step.discount * ~(usable & reached),
        account=aiming(one_step.account, before),
        next_account=aiming(one_step.next_account, after),
    )
