import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from callbacks.board import Board, Histogram, log_result
from callbacks.distributions import BINS, histogram
from ops.alarms import alarm
from tests.board import hparams_rows, scalars, tensorboard
from tests.waiting import eventually


def board_with_row(folder, hparams):
    folder.mkdir()
    board = Board(folder)
    board.add_row(folder.name, hparams)
    return board


def test_each_trial_has_a_row_from_its_start_with_nested_list_valued_and_derived_settings(tmp_path):
    hparams = {"learner.lr": 0.001, "network.hidden": [64, 64], "learner.batch_size": 512, "env.goal": None}
    first, _ = (board_with_row(tmp_path / name, hparams) for name in ("000", "001"))
    cells = hparams | {"network.hidden": "[64, 64]", "env.goal": "null", "sessions": 1}
    with tensorboard(tmp_path) as address:
        assert eventually(lambda: len(hparams_rows(address)) == 2)
        assert hparams_rows(address) == {"000": cells, "001": cells}  # equal settings do not merge

        best = {"best/score": 5.0, "best/reward": 0.5, "best/epoch": 1.0}
        first.add_scalars(1, best | {"evaluation/score": 5.0})
        first.add_scalars(2, best | {"evaluation/score": 2.0})
        assert eventually(lambda: hparams_rows(address)["000"] == cells | best)


def test_a_trial_written_again_has_no_step_twice(tmp_path):
    for steps in ((1, 2, 3), (1, 2)):
        board = Board(tmp_path)
        for step in steps:
            board.add_scalars(step, {"train/loss": step / 2})
    assert scalars(tmp_path) == {"train/loss": [(1, 0.5), (2, 1.0)]}


def test_the_holdout_shows_its_own_result_and_no_score_of_a_validation(tmp_path):
    Board(tmp_path, is_candidate=False).add_scalars(1, {"best/score": 1.25, "train/loss": 0.5})
    figures = {"sessions": 2, "sharpe": -0.5, "max_drawdown_usd": 30, "trades": 4}
    days = {
        "daily_pnl_usd": {"2025-01-02": 10, "2025-01-03": -30},
        "verdict": "no edge",
        "reason": "It lost.",
    }
    for _ in range(2):  # as when a finished run is resumed for its refit
        log_result(tmp_path, figures | days)
    assert scalars(tmp_path) == {
        "validation_before_holdout/best/score": [(1, 1.25)],
        "train/loss": [(1, 0.5)],
        "holdout/net_pnl_usd": [(1, 10), (2, -20)],
        "holdout/sharpe": [(2, -0.5)],
        "holdout/max_drawdown_usd": [(2, 30)],
        "holdout/trades": [(2, 4)],
    }


def test_histograms_and_alarms_outlive_a_rewrite_up_to_its_epoch(tmp_path):
    board = Board(tmp_path)
    for step in (2, 4):
        board.add_histograms(step, {"priority": Histogram(0.0, 2.0, [3, 1])})
    board.add_alarm(4, alarm("crash", "warn", "It <b>died</b>."))
    Board(tmp_path, epoch=3)
    events = EventAccumulator(str(tmp_path)).Reload()
    [kept] = events.Histograms("distribution/priority")
    assert (kept.step, kept.histogram_value.bucket_limit, kept.histogram_value.bucket) == (2, [1, 2], [3, 1])
    assert events.Tensors("alarms/crash")[0].tensor_proto.string_val == [b"    warn: It <b>died</b>."]


def test_a_histogram_equals_numpys():
    values = np.random.default_rng(0).standard_t(3, (500, 2)).astype(np.float32)
    counts, edges = np.histogram(values.astype(np.float64), BINS)
    assert histogram(values) == (edges[0], edges[-1], counts.tolist())
    assert sum(histogram(np.array([1, 1, np.nan, np.inf])).counts) == 2
    assert sum(histogram(np.array([np.nan])).counts) == 0
