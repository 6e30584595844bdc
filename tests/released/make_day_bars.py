"""Made tests/released/0.1.0-day-bars, run in a checkout of release 0.1.0 with a new folder as its argument.

The bars cover seven hours of every day, weekends too, so its sessions, hours and decisions all differ from
those of a calendar.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tests.released.make import LEFT_OUT, LONG, SMALL
from tests.tune_configs.runs import Driver, sets, tiny

EAGER = sets(env__decision_bars=3, env__episode_bars=20, env__fee_usd=0, env__slippage_ticks=0)
HOURS = sets(env__trading_hours=["08:00", "15:00"])


def make(folder):
    folder.mkdir()
    times = pd.date_range("2025-03-10", periods=80 * 24, freq="h", tz="America/Chicago")
    times = times[(times.hour >= 8) & (times.hour < 15)]
    moves = np.random.default_rng(0).integers(-8, 9, (len(times), 2))
    open_, close = (5000 + moves.cumsum() / 4).reshape(-1, 2).T
    prices = {
        "open": open_,
        "high": np.maximum(open_, close),
        "low": np.minimum(open_, close),
        "close": close,
    }
    pd.DataFrame({"time": times, **prices, "volume": 100}).to_csv(bars := folder / "ES.csv", index=False)

    for name, flags in {"nights": HOURS, "ppo": ["--algo=ppo", *sets(train__epochs=2)]}.items():
        with Driver(tiny(bars, folder / name, *SMALL, *EAGER, *flags), "train") as driver:
            driver.finish().succeeded()
    backtest = [folder / "ppo/policy.safetensors", "--data", bars, "--out", folder / "ppo-backtest"]
    subprocess.run([sys.executable, "-m", "evaluation.backtest", *backtest], check=True)
    with Driver(tiny(bars, folder / "stopped", *SMALL, *EAGER, *LONG), "walk_forward") as driver:
        driver.until(" epoch 2/")
        driver.process.terminate()
        assert driver.finish().summary["status"] == "stopped"

    for pattern in (*LEFT_OUT, "dqn_final*", "ppo_final*"):
        for path in folder.rglob(pattern):
            path.unlink()
    for path in folder.rglob("run.json"):
        plan = json.loads(path.read_text())
        plan["source"] |= {"paths": ["ES.csv"], "cache_dir": "cache"}
        path.write_text(json.dumps(plan, indent=1))


if __name__ == "__main__":
    make(Path(sys.argv[1]).resolve())
