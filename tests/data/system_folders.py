"""Invented folders in pysystemtrade's layout."""

import numpy as np
import pandas as pd

HEADER = "Instrument,Description,Pointsize,Currency,AssetClass,PerBlock,Percentage,PerTrade,Region"
TERMS = {
    "CORN": "Corn,50,USD,Ags,2.97,0,0,US",
    "CRUDE_W": "Light sweet crude,1000,USD,OilGas,2.37,0,0,US",
    "BRENT-LAST": '"Brent, last day",1000,USD,OilGas,1.5,0,0,US',
    "BUND": "German 10 year bond,1000,EUR,Bond,2,0,0,EMEA",
}
SPREAD = 3.0  # of each contract over the one before, three months earlier


def walk(count=300, seed=0):
    """The moves of every contract, in quarters of a point."""
    return np.append(0, np.random.default_rng(seed).choice([-1.5, -0.75, -0.25, 0.25, 0.5, 1.75], count - 1))


def multiple_prices(count=300, seed=0, start="2021-01-04"):
    """Each quarter holds the contract of the next quarter's last month, so that carry is -12 a year."""
    dates = pd.bdate_range(start, periods=count, name="DATETIME") + pd.Timedelta(hours=23)
    quarter = dates.to_period("Q") + 1
    price = 400 + walk(count, seed).cumsum() + SPREAD * (quarter.asi8 - quarter.asi8[0])
    held, later = ((quarter + ahead).asfreq("M").strftime("%Y%m00").astype(int) for ahead in (0, 1))
    legs = {"CARRY": (price + SPREAD, later), "PRICE": (price, held), "FORWARD": (price + SPREAD, later)}
    columns = {}
    for leg, (values, months) in legs.items():
        columns |= {leg: values, f"{leg}_CONTRACT": months}
    return pd.DataFrame(columns, dates)


def write_rates(folder, currency="EUR", start="2020-12-01", count=400, rate=1.25):
    rates = pd.Series(rate, pd.bdate_range(start, periods=count, name="DATETIME"), name="PRICE")
    rates.to_csv(folder / "fx_prices_csv" / f"{currency}USD.csv", date_format="%Y-%m-%d %H:%M:%S")


def write_prices(folder, name, prices):
    prices.to_csv(path := folder / "multiple_prices_csv" / f"{name}.csv")
    return path


def write_terms(folder, terms, half_spread=0.25):
    rows = [HEADER, *(f"{name},{row}" for name, row in terms.items())]
    (folder / "csvconfig" / "instrumentconfig.csv").write_text("\n".join(rows) + "\n")
    rows = ["Instrument,SpreadCost", *(f"{name},{half_spread}" for name in terms)]
    (folder / "csvconfig" / "spreadcosts.csv").write_text("\n".join(rows) + "\n")


def write_folder(folder, terms=TERMS):
    """Each market walks by the seed of its place in `terms`."""
    for name in ("multiple_prices_csv", "csvconfig", "fx_prices_csv"):
        (folder / name).mkdir(parents=True)
    for seed, name in enumerate(terms):
        write_prices(folder, name, multiple_prices(seed=seed))
    write_terms(folder, terms)
    write_rates(folder)
    return folder
