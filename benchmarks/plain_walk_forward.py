"""The job of `benchmarks.time_to_report` as a quant would write it, in pandas and LightGBM alone.

From Databento's minute bars of NQ it builds a five-minute front month and about 100 features. It chooses a
band on one validation fold, trains three seeds for each of three windows, trades them in regular hours after
costs, and bootstraps a p-value. It has no rivals, no importance, no checks of the data and no report.
"""

import sys
from itertools import pairwise
from pathlib import Path

import databento
import lightgbm
import numpy as np
import pandas as pd

POINT_USD, COST_USD = 20.0, 2.15 + 5.0  # a fee and a tick
LOOKBACKS = (1, 2, 3, 6, 12, 24, 48, 96, 192, 276, 552, 1380, 2760, 5520)
WINDOWS, SEEDS, DRAWS = 3, 3, 2000
BANDS = (0.0, 0.5, 1.0, 2.0)  # deviations of the forecast


def front_month(files: list[Path]) -> pd.DataFrame:
    """The contract with the most volume on the day before, in five-minute bars, on Chicago's clock."""
    tables = [
        pd.read_parquet(file) if file.suffix == ".parquet" else databento.read_dbn(file).to_df().reset_index()
        for file in files
    ]
    rows = pd.concat(tables)
    rows = rows[~rows["symbol"].str.contains("-")].drop_duplicates(["ts_event", "symbol"])
    rows["time"] = rows["ts_event"].dt.tz_convert("America/Chicago").dt.tz_localize(None)
    rows["day"] = (rows["time"] + pd.Timedelta(hours=7)).dt.floor("D")
    leader = rows.groupby(["day", "symbol"])["volume"].sum().unstack(fill_value=0).idxmax(axis=1).shift()
    rows = rows[rows["symbol"] == rows["day"].map(leader)].sort_values("time")
    ways = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
    return rows.groupby(rows["time"].dt.floor("5min")).agg(ways | {"symbol": "last", "day": "last"})


def features(bars: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """And each bar's next move in points, from open to open, and its recent volatility."""
    is_roll = bars["symbol"] != bars["symbol"].shift()
    change = bars["close"].diff().mask(is_roll, bars["close"] - bars["open"])
    price, volatility = change.cumsum(), change.ewm(span=276).std()
    columns = {"minute": bars.index.hour * 60 + bars.index.minute, "weekday": bars.index.day_of_week}
    for bars_back in LOOKBACKS:
        window = price.rolling(bars_back + 1)
        columns |= {
            f"return_{bars_back}": price.diff(bars_back) / volatility,
            f"to_mean_{bars_back}": (price - window.mean()) / volatility,
            f"to_high_{bars_back}": (price - window.max()) / volatility,
            f"to_low_{bars_back}": (price - window.min()) / volatility,
            f"volatility_{bars_back}": change.rolling(bars_back + 1).std() / volatility,
            f"range_{bars_back}": (bars["high"] - bars["low"]).rolling(bars_back).mean() / volatility,
            f"volume_{bars_back}": bars["volume"] / bars["volume"].rolling(bars_back + 1).mean(),
        }
    opens = price - (bars["close"] - bars["open"])
    return pd.DataFrame(columns).astype("float32"), opens.diff().shift(-2), volatility


def daily_usd(forecast: pd.Series, band: float, move: pd.Series, day: pd.Series) -> pd.Series:
    """It takes a side beyond the band, keeps it until the other side, and is flat overnight."""
    day = day[forecast.index]
    position = np.sign(forecast).where(forecast.abs() > band).groupby(day).ffill().fillna(0)
    traded = position.groupby(day).diff().fillna(position).abs()
    profit = (position * move[forecast.index] * POINT_USD - traded * COST_USD).groupby(day).sum()
    return profit - position.groupby(day).last().abs() * COST_USD


def main(start: str, files: list[Path]) -> None:
    bars = front_month(files)
    inputs, move, volatility = features(bars)
    inputs = inputs[inputs["minute"].between(8 * 60 + 25, 14 * 60 + 50) & move.notna() & volatility.notna()]
    target, day = (move / volatility).clip(-4, 4)[inputs.index], bars["day"][inputs.index]
    print("Data:", len(bars), "bars", flush=True)

    def forecast(first: pd.Timestamp, end: pd.Timestamp, seeds: int) -> pd.Series:
        known, unseen = day < first, (day >= first) & (day < end)
        examples = lightgbm.Dataset(inputs[known], target[known], params={"verbosity": -1})
        settings = {"feature_fraction": 0.5, "min_data_in_leaf": 200, "verbosity": -1}
        models = [lightgbm.train(settings | {"seed": seed}, examples) for seed in range(seeds)]
        return pd.Series(np.mean([model.predict(inputs[unseen]) for model in models], 0), day.index[unseen])

    days = pd.DatetimeIndex([*day.unique(), day.iloc[-1] + pd.Timedelta(days=1)])
    held_out = days.searchsorted(pd.Timestamp(start))
    validated = forecast(days[held_out * 3 // 4], days[held_out], 1)
    bands = [share * validated.std() for share in BANDS]
    band = max(bands, key=lambda band: daily_usd(validated, band, move, day).mean())
    edges = days[np.linspace(held_out, len(days) - 1, WINDOWS + 1).astype(int)]
    found = pd.concat([forecast(first, end, SEEDS) for first, end in pairwise(edges)])
    print("Trained", flush=True)

    daily = daily_usd(found, band, move, day).to_numpy()
    means = np.random.default_rng(0).choice(daily - daily.mean(), (DRAWS, len(daily))).mean(1)
    sharpe = daily.mean() / daily.std() * 252**0.5
    print(f"Verdict: net ${daily.sum():,.0f}, Sharpe {sharpe:.2f}, p = {np.mean(means >= daily.mean()):.3f}")


if __name__ == "__main__":
    main(sys.argv[1], [*map(Path, sys.argv[2:])])
