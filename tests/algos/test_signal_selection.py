"""Signal selection, on made-up samples whose one real term is known."""

import pytest
import torch

from algos.forecast.signal_selection import SLOTS, Sample, select_signals

ROWS, FEATURES = 46_000, 12


def sample_of(drift, seed=0, tails=False):
    random = torch.Generator().manual_seed(seed)
    raw, noise = torch.randn(ROWS, 1 + FEATURES, generator=random), torch.randn(ROWS, generator=random)
    if tails:  # a feature that is large just when the move is
        size = (0.7 * torch.randn(ROWS, generator=random)).exp()
        raw, noise = raw * size[:, None] / 1.63, noise * size / 1.63
    raw[:, 0], slot = 0, torch.arange(ROWS) * SLOTS // ROWS
    mean, ones = torch.cat((-torch.ones(1), torch.zeros(FEATURES))), torch.ones(1 + FEATURES)
    return Sample(raw, mean, ones, slot, torch.ones(ROWS), drift(raw, slot) + noise, years=4.0)


@pytest.mark.parametrize(
    ("drift", "term", "slots"),
    [
        (lambda x, slot: 0.04 * x[:, 3], (3, 0, 0), range(SLOTS)),
        (lambda x, slot: -0.15 * (slot // 4 == 4), (0, 0, 0), range(16, 20)),
        (lambda x, slot: 0.25 * x[:, 7].sign() * (slot // 2 == 21), (7, 0, 1), range(42, 44)),
        (lambda x, slot: 0.05 * x[:, 2] * x[:, 9], (2, 9, 0), range(SLOTS)),
    ],
)
def test_it_finds_the_planted_term_its_shape_and_its_hours(drift, term, slots):
    (signal, *others), _ = select_signals(sample_of(drift), 4, 1.0)
    terms = signal.terms
    assert (terms.first[0], terms.second[0], terms.shape[0]) == term
    weight = terms.weight[:, 0].abs()
    assert (weight > weight.max() / 2).nonzero()[:, 0].tolist() == list(slots)
    assert signal.chance > 0.99
    assert all(other.chance < 0.5 for other in others)


def test_two_edges_give_two_signals():
    signals, _ = select_signals(sample_of(lambda x, slot: 0.06 * x[:, 1] - 0.04 * x[:, 5]), 4, 1.0)
    assert [signal.terms.first[0] for signal in signals[:2]] == [1, 5]


@pytest.mark.parametrize("tails", [False, True])
def test_noise_seldom_passes_however_fat_its_tails(tails):
    found = [select_signals(sample_of(lambda x, slot: 0, seed, tails), 1, 1.0)[0] for seed in range(12)]
    assert sum(signals[0].chance > 0.8 for signals in found if signals) <= 1


def test_the_linear_paths_prior_follows_an_edge_that_is_spread_over_many_features():
    slopes = 0.02 * (-1.0) ** torch.arange(FEATURES)
    _, spread = select_signals(sample_of(lambda x, slot: x[:, 1:] @ slopes), 0, 1.0)
    _, nothing = select_signals(sample_of(lambda x, slot: 0), 0, 1.0)
    assert spread == pytest.approx(0.02, rel=0.3)
    assert nothing < spread / 5
