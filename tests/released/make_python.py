"""Stores what a user's own program saves: `python -m tests.released.make_python FOLDER RUNS`.

These are RLlib checkpoints and a `LivePolicy`'s state. RUNS is this release's folder from `make`.
"""

import json
import sys
from pathlib import Path

import pandas as pd

from algos.rllib import FuturesDQNConfig
from data.bars import PRICE_SCALE
from data.load import load_market
from data.source import Source
from evaluation.live import LivePolicy

LATER_BARS = 20  # the last ones, which the live policy has not had
SMALL = {"env": {"num_envs": 4}, "network": {"hidden": [8]}, "train": {"epochs": 4}}
LEARNERS = {"default": {}, "forecast": {"kind": "forecast"}}


def rows_of(market):
    prices = (getattr(market, name) / PRICE_SCALE for name in ("open", "high", "low", "close"))
    return list(zip(pd.to_datetime(market.time_ns, utc=True), *prices, market.volume, strict=True))


def make(folder, runs):
    folder.mkdir()
    then = {}
    for name, learner in LEARNERS.items():
        config = FuturesDQNConfig().environment("envs:Futures-v0", env_config={"data": runs / "market"})
        settings = SMALL | {"learner": {"replay_capacity": 200, "batch_size": 16, **learner}}
        algo = config.training(settings=settings).build_algo()
        algo.train()
        algo.save_to_path(folder / name)
        algo.train()
        then[name] = {key: float(abs(array).sum()) for key, array in algo.get_module().get_state().items()}
        algo.stop()

    rows = rows_of(load_market(Source(runs / "market")))
    live = LivePolicy(runs / "complete/policy.safetensors", "ES", "30m")
    live.warm_up(rows[:-LATER_BARS], trading_since=rows[-3 * LATER_BARS][0])
    live.save_state(folder / "live.bin")
    then["live"] = [[live.on_bar(*row), live.account.net_worth_usd] for row in rows[-LATER_BARS:]]
    (folder / "then.json").write_text(json.dumps(then, indent=1))


if __name__ == "__main__":
    make(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
