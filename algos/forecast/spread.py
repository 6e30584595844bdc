"""The part of the C51 head that learns each move's spread and tails. The forecast then tilts it."""

import math

import torch
from torch import Tensor, nn

from algos.devices import chunk_rows
from algos.forecast.descent import descend
from algos.forecast.distribution import Distribution, support_of
from algos.formulas import two_hot

SLOTS = 46  # half hours of a session
DEGREES = 6  # of the Student's t by which the scale is learned, so that no single move sways it
SCALES = 0.05, 16.0  # the least and the most, in recent volatilities
PRIOR_MOVES = 30  # of the usual size, that each half hour starts with
BATCH, LR, WEIGHT_DECAY = 1024, 0.02, 1.0
PASSES, MOST_UPDATES = 8, 150
TILT_GAIN, MOST_TILT = 0.5, 5.0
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
        return self.distribution(self.share * self.layers(inputs), slot)

    def distribution(self, outputs: Tensor, slot: Tensor) -> Distribution:
        log_scale, logits = self.logarithms(outputs, slot)
        return Distribution(log_scale.exp(), logits.softmax(-1))

    def logarithms(self, outputs: Tensor, slot: Tensor) -> tuple[Tensor, Tensor]:
        """Of the scale, and but for a constant of each atom's mass, given the network's `outputs`."""
        to_scale, to_tilts = outputs.split((1, 3), 1)
        log_scale = (self.by_slot.index_select(0, slot) + to_scale.squeeze(1)).clamp(*map(math.log, SCALES))
        return log_scale, self.log_histogram + to_tilts.clamp(-MOST_TILT, MOST_TILT) @ self.tilts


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
    support, learned = support_of(len(head.log_histogram)).to(move), (~is_held_out).nonzero()[:, 0]
    updates, chunk = min(math.ceil(PASSES * len(learned) / BATCH), MOST_UPDATES), chunk_rows(move.device)
    # Drawn on the CPU, so that every device learns from the same batches.
    batches = iter(learned[torch.randint(max(len(learned), 1), (updates, BATCH)).to(move.device)])

    def loss(done: float) -> Tensor:
        rows = next(batches)
        log_scale, logits = head.logarithms(head.layers(inputs.index_select(0, rows)), slot.take(rows))
        standard = move.take(rows) / log_scale.exp()
        of_atoms = nn.functional.cross_entropy(logits, two_hot(standard.detach(), support))
        return (log_scale + student_loss(standard)).mean() + of_atoms / 2

    @torch.no_grad()
    def match_histogram(outputs: Tensor) -> None:
        """A step of iterative scaling, after which the mean mass is that of the moves."""
        expected, found = support.new_ones(2, len(support))
        for *given, moves in zip(outputs.split(chunk), slot.split(chunk), move.split(chunk), strict=True):
            scale, mass = head.distribution(*given)
            expected += mass.sum(0)
            found += two_hot(moves / scale, support).sum(0)
        head.log_histogram += (found / expected).log()

    match_histogram(move.new_zeros(len(move), 4))  # a new network's last layer is 0
    descend(head, loss, updates, LR, WEIGHT_DECAY)
    outputs = torch.cat([head.layers(part) for part in inputs.split(chunk)])
    tried, its_slot, its_move = (values[is_held_out] for values in (outputs, slot, move))
    scores = [head.distribution(share * tried, its_slot).log_density(its_move).sum() for share in SHARES]
    head.share.fill_(SHARES[int(torch.stack(scores).argmax())])
    match_histogram(head.share * outputs)
