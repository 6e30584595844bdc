"""The part of the C51 head that learns each move's spread and tails. The forecast then tilts it."""

import math

import torch
from torch import Tensor, nn

from algos.forecast.descent import descend
from algos.forecast.distribution import Distribution, support_of
from algos.formulas import two_hot

SLOTS = 46  # half hours of a session
DEGREES = 6  # of the Student's t by which the scale is learned, so that no single move sways it
SCALES = 0.05, 16.0  # the least and the most, in recent volatilities
PRIOR_MOVES = 30  # of the usual size, that each half hour starts with
BATCH, LR, WEIGHT_DECAY = 1024, 0.02, 1.0
PASSES, MOST_UPDATES = 8, 150
TILT_GAIN = 0.5
SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)


class SpreadHead(nn.Module):
    """A scale for each half hour and a histogram, both of which a network on the features adjusts."""

    by_slot: Tensor  # [SLOTS] the logarithm of the scale
    log_histogram: Tensor  # [atoms]
    share: Tensor  # [] of the network's outputs that counts
    tilts: Tensor  # [3, atoms] how it can lean: to the shoulders, to both tails, or to one

    def __init__(self, inputs: int, hidden: int, atoms: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, 4))
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)
        support = support_of(atoms)
        one_tail = nn.functional.softshrink(support, 1.5)
        tilts = torch.stack((support.abs() - support**2 / 3, support**2 / 4, one_tail))
        self.register_buffer("by_slot", torch.zeros(SLOTS))
        self.register_buffer("log_histogram", -student_loss(support))
        self.register_buffer("share", torch.ones(()))
        self.register_buffer("tilts", TILT_GAIN * tilts)

    def forward(self, inputs: Tensor, slot: Tensor) -> Distribution:
        outputs = self.share * self.layers(inputs)
        scale = (self.by_slot[slot] + outputs[:, 0]).clamp(*map(math.log, SCALES)).exp()
        tilts = outputs[:, 1:].clamp(-5, 5) @ self.tilts
        return Distribution(scale, (self.log_histogram + tilts).softmax(-1))


def student_loss(standard: Tensor) -> Tensor:
    """Minus the log density, but for a constant, of a t with a variance of 1."""
    return (DEGREES + 1) / 2 * (standard**2 / (DEGREES - 2)).log1p()


def fit_spread(head: SpreadHead, inputs: Tensor, slot: Tensor, move: Tensor, is_held_out: Tensor) -> None:
    """The rows that are held out say how much of what the network has learned from the others counts."""
    size = move.abs().clamp(max=SCALES[1]) * 4 / 3  # such a t's deviation, over its mean size
    sums = torch.bincount(slot, size, SLOTS) + PRIOR_MOVES * size.mean()
    head.by_slot.copy_(
        (sums / (torch.bincount(slot, minlength=SLOTS) + PRIOR_MOVES)).clamp(min=SCALES[0]).log()
    )
    support, learned = support_of(len(head.log_histogram)), (~is_held_out).nonzero()[:, 0]

    def loss_at(rows: Tensor) -> Tensor:
        scale, mass = head(inputs[rows], slot[rows])
        standard = move[rows] / scale
        of_atoms = -(two_hot(standard.detach(), support) * mass.log()).sum(-1)
        return (scale.log() + student_loss(standard) + of_atoms / 2).mean()

    @torch.no_grad()
    def match_histogram() -> None:
        """A step of iterative scaling, after which the mean mass is that of the moves."""
        scale, mass = head(inputs, slot)
        expected, found = mass.sum(0), two_hot(move / scale, support).sum(0)
        head.log_histogram += ((found + 1) / (expected + 1)).log()

    @torch.no_grad()
    def score_with(share: float) -> float:
        head.share.fill_(share)
        return float(head(inputs[is_held_out], slot[is_held_out]).log_density(move[is_held_out]).sum())

    match_histogram()
    updates = min(math.ceil(PASSES * len(learned) / BATCH), MOST_UPDATES)
    descend(
        head, lambda _: loss_at(learned[torch.randint(len(learned), (BATCH,))]), updates, LR, WEIGHT_DECAY
    )
    head.share.fill_(max(SHARES, key=score_with))
    match_histogram()
