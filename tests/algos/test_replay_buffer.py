import pytest
import torch
from torch.testing import assert_close

from algos.cpu.replay_buffer import CompiledReplayBuffer
from algos.priorities import PriorityTree
from algos.replay_buffer import ReplayBuffer, Transitions

CPU = torch.device("cpu")
either_kind = pytest.mark.parametrize("kind", [ReplayBuffer, CompiledReplayBuffer])


def replay_of(kind, capacity, priorities, alpha=1.0):
    """Row i holds the number i."""
    replay = kind(PriorityTree(1, capacity, CPU), 1, alpha, 1e-6)
    replay.add(numbered(0, len(priorities)))
    replay.set_errors(torch.arange(len(priorities))[None], torch.tensor([priorities], dtype=torch.float32))
    return replay


def numbered(start, end):
    return torch.arange(start, end, dtype=torch.int32).view(1, -1, 1)


def draw(replay, beta=1.0, count=200_000):
    packed, _, weight = replay.sample(count, beta, torch.Generator().manual_seed(0))
    return packed.flatten().long(), weight.flatten()


@either_kind
@pytest.mark.parametrize(
    ("alpha", "beta", "shares", "weights"),
    [
        (1, 1, [0.1, 0.2, 0.3, 0.4], [1, 1 / 2, 1 / 3, 1 / 4]),
        (0.6, 0.4, [0.148230, 0.224674, 0.286555, 0.340542], [1, 0.846745, 0.768229, 0.716978]),
    ],
)
def test_items_are_drawn_by_priority_and_an_empty_slot_never(kind, alpha, beta, shares, weights):
    replay = replay_of(kind, 5, [1, 2, 3, 4], alpha)
    replay.rows[0, 4] = 4
    items, weight = draw(replay, beta)
    assert (items.bincount() / len(items)).tolist() == pytest.approx(shares, abs=0.004)
    assert_close(weight, torch.tensor(weights)[items])


@either_kind
def test_past_its_capacity_only_the_newest_remain_at_the_highest_priority(kind):
    replay = replay_of(kind, 5, [1, 2, 3, 4])
    replay.add(numbered(5, 13))
    items, weight = draw(replay)
    assert items.unique().tolist() == [8, 9, 10, 11, 12]
    assert weight.unique().tolist() == [1]
    assert replay.tree.leaves[0, 0] == pytest.approx(4)


@either_kind
def test_the_highest_priority_wins_when_a_slot_is_named_twice(kind):
    replay = kind(PriorityTree(1, 100_000, CPU), 1, 1.0, 1e-12)
    replay.tree.fill(7, 8, torch.tensor([[100.0]]))
    replay.set_errors(torch.tensor([[7, 7, 7]]), torch.tensor([[1.0, 3, 2]]))
    assert [level.sum() for level in replay.tree.levels] == pytest.approx([3, 3, 3])


def test_the_compiled_replay_equals_the_plain_one():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(1000, (2, 70_000, 3), generator=generator, dtype=torch.int32)
    slot = torch.randint(70_000, (2, 5000), generator=generator)
    error = torch.rand(2, 5000, generator=generator) * 9
    error[0, :3] = torch.tensor([torch.nan, -1, 0])
    plain, compiled = (
        kind(PriorityTree(2, 70_000, CPU), 3, 0.6, 1e-6) for kind in (ReplayBuffer, CompiledReplayBuffer)
    )
    for replay in (plain, compiled):
        replay.add(rows)
        replay.set_errors(slot, error)
    assert_close(compiled.state(), plain.state(), rtol=1e-5, atol=0)
    found, expected = (
        replay.sample(999, 0.7, torch.Generator().manual_seed(1)) for replay in (compiled, plain)
    )
    assert_close(found, expected)


@either_kind
def test_25_million_slots_are_drawn_in_the_right_proportions(kind):
    capacity = 25_000_000
    replay = kind(PriorityTree(1, capacity, CPU), 1, 1.0, 1e-6)
    for fifth in range(5):
        replay.highest_priority.fill_(0.1 * (fifth + 1))
        replay.add(numbered(fifth * capacity // 5, (fifth + 1) * capacity // 5))
    slot, _ = draw(replay)
    assert ((slot * 5 // capacity).bincount() / len(slot)).tolist() == pytest.approx(
        [share / 15 for share in range(1, 6)], abs=0.004
    )
    # One float32 number for the whole tree could not tell neighbouring slots apart.
    assert ((slot[slot > 2**24] % 4).bincount() / (slot > 2**24).sum()).tolist() == pytest.approx(
        [0.25] * 4, abs=0.01
    )


def test_a_transition_survives_packing():
    whole = torch.tensor([[2**24 + 1], [2**24 + 4], [2]])
    original = Transitions(*whole, *torch.rand(2, 1), *torch.rand(2, 1, 4))
    assert_close(Transitions.unpack(original.pack()), original, rtol=0, atol=0)
