import numpy as np


def body(bars):
    return np.sign(bars.close - bars.open)
