import pandas as pd

from data.own_features import rule


@rule
def follow(bars):
    return pd.Series(bars.path()).diff(60) / 6
