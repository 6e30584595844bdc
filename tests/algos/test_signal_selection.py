"""Signal selection and the memory, on made-up samples whose real terms are known."""

import math

import pytest
import torch

from algos.forecast.memory import PERIODS, Memory
from algos.forecast.network import SLOTS
from algos.forecast.priors import Known
from algos.forecast.settings import PriorSettings
from algos.forecast.signal_selection import TermSearch
from algos.forecast.weighing import weighed
from tests.algos.samples import made_up, nothing

BY_THE_CLOCK = {"rows": 13_800, "features": 9, "slots": SLOTS}


def signals_of(sample, most=2):
    return TermSearch(sample, 1.0).signals(sample.standard_return, Memory(), most)[0]


def by_period(slopes):
    return lambda s: torch.tensor(slopes)[s.period] * s.raw[:, 1]


@pytest.mark.parametrize(
    ("drift", "term", "slots"),
    [
        (lambda s: 0.08 * s.raw[:, 3], (3, 0, 0), range(SLOTS)),
        (lambda s: -0.35 * (s.slot // 4 == 4), (0, 0, 0), range(16, 20)),
        (lambda s: 0.5 * s.raw[:, 7].sign() * (s.slot // 2 == 21), (7, 0, 1), range(42, 44)),
        (lambda s: 0.09 * s.raw[:, 2] * s.raw[:, 9], (2, 9, 0), range(SLOTS)),
    ],
)
def test_it_finds_the_planted_term_its_shape_and_its_hours(drift, term, slots):
    signal, *others = signals_of(made_up(drift, **BY_THE_CLOCK))
    terms = signal.terms
    assert (terms.first[0], terms.second[0], terms.shape[0]) == term
    weight = terms.weight[:, 0].abs()
    assert (weight > weight.max() / 2).nonzero()[:, 0].tolist() == list(slots)
    assert signal.chance > 0.99
    assert all(other.chance < 0.5 for other in others)


def test_two_edges_give_two_signals_with_the_t_values_of_their_regressions():
    sample = made_up(lambda s: 0.15 * s.raw[:, 1] - 0.1 * s.raw[:, 4])
    first, second = signals_of(sample)
    assert (first.terms.first[0], second.terms.first[0]) == (1, 4)
    for signal, slope in ((first, 0.15), (second, 0.1)):
        assert signal.t_value == pytest.approx(slope * math.sqrt(6000), abs=2.5)


@pytest.mark.parametrize("tails", [False, True])
def test_noise_seldom_passes_however_fat_its_tails(tails):
    found = [signals_of(made_up(nothing, features=12, seed=seed, tails=tails), 1) for seed in range(12)]
    assert sum(signals[0].chance > 0.8 for signals in found if signals) <= 1


def test_markets_that_repeat_each_other_bring_the_evidence_of_one():
    alone = made_up(lambda s: 0.1 * s.raw[:, 1])
    rows = torch.arange(6000).repeat_interleave(4)
    fields = ("raw", "period", "slot", "noise", "standard_return")
    four = alone._replace(cluster=rows, **{name: getattr(alone, name)[rows] for name in fields})
    [of_one], [of_four] = signals_of(alone, 1), signals_of(four, 1)
    assert (of_four.t_value, of_four.later_t_value) == pytest.approx(
        (of_one.t_value, of_one.later_t_value), rel=0.05
    )


def test_a_term_that_was_real_in_one_early_period_is_trusted_less_than_a_steady_one():
    [early], [steady] = (
        signals_of(made_up(by_period(slopes)), 1) for slopes in ([1.2] + [0.0] * 11, [0.1] * PERIODS)
    )
    assert min(early.t_value, steady.t_value) > 5
    assert early.later_t_value < 2 < 4 < steady.later_t_value
    assert early.trust < 0.2 < 0.8 < steady.trust


@pytest.mark.parametrize("signals", [0, 1])
@pytest.mark.parametrize(
    ("slopes", "expected"),
    [
        ([0.0] * PERIODS, Memory()),
        ([0.15] * PERIODS, Memory()),
        ([0.4, -0.1] * 6, Memory()),
        ([0.2] * 7 + [-0.2] * 5, Memory(since=7)),
        ([0.0] * 8 + [0.3] * 4, Memory(since=8)),
    ],
    ids=["noise", "steady", "unsteady", "turned", "begun"],
)
def test_the_memory_keeps_every_bar_unless_the_edge_changed_for_good(slopes, expected, signals):
    assert (
        weighed(made_up(by_period(slopes)), Known(), signals, PriorSettings(doubt=1), 0.0).memory == expected
    )


@pytest.mark.parametrize("signals", [0, 1])
def test_old_bars_fade_where_the_edge_does(signals):
    slopes = torch.linspace(0.15, 0, PERIODS).tolist()
    memory = weighed(
        made_up(by_period(slopes), rows=12_000, seed=1), Known(), signals, PriorSettings(doubt=1), 0.0
    ).memory
    assert memory.since == 0 and memory.half_life < PERIODS


@pytest.mark.parametrize("signals", [0, 1])
def test_a_loud_and_unsteady_edge_is_forgotten_where_it_turns(signals):
    slopes = [1.3, 0.5, 1.0, 0.4, 1.4, 0.6, 1.1, 0.9, -0.5, -1.2, -0.6, -1.1]
    assert weighed(
        made_up(by_period(slopes)), Known(), signals, PriorSettings(doubt=1), 0.0
    ).memory == Memory(since=8)


def test_a_feature_that_only_tells_the_date_is_no_factor_and_hides_no_turn():
    sample = made_up(by_period([0.2] * 7 + [-0.2] * 5))
    sample.raw[:, 4] = torch.where(sample.period < 7, 1.0, -1.0)
    assert weighed(sample, Known(), 1, PriorSettings(doubt=1), 0.0).memory == Memory(since=7)


def test_a_bar_counts_half_for_each_half_life_and_nothing_before_a_break():
    assert Memory(half_life=3).weights()[2::3].tolist() == [1 / 8, 1 / 4, 1 / 2, 1]
    assert Memory(since=9).weights().tolist() == [0] * 9 + [1] * 3
    assert Memory(since=9).weights(now=4).tolist() == [1] * 4 + [0] * 8


@pytest.mark.parametrize("real", [1, 36])
def test_many_weak_features_count_as_well_as_one_strong_one(real):
    """The edge has a t-value of 15. Spread over 36 features, it leaves each one of 2.5."""
    size, shares = 15 / math.sqrt(6000), []
    slopes = (torch.arange(36) < real) * (-1.0) ** torch.arange(36) * size / math.sqrt(real)
    for seed in range(4):
        sample = made_up(lambda s: s.raw[:, 1:] @ slopes, features=36, seed=seed)
        shares.append(weighed(sample, Known(), 2, PriorSettings(doubt=2), 0.0).promise.sizes[0] / size)
    assert sum(shares) / 4 == pytest.approx(1, abs=0.12)


def test_a_thin_edge_is_shrunk_as_by_a_ridge_that_knows_its_size():
    slopes = 0.03 * (-1.0) ** torch.arange(36)
    sample = made_up(lambda s: s.raw[:, 1:] @ slopes, features=36, seed=1)
    inputs = sample.inputs(slice(None))
    ridge = torch.linalg.solve(inputs.T @ inputs + torch.eye(37) / 0.03**2, sample.standard_return @ inputs)
    found = weighed(sample, Known(), 2, PriorSettings(doubt=2), 0.0).linear.expected
    assert (found - ridge).norm() < 0.1 * ridge.norm()
