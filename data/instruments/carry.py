"""What the slope of the futures curve earns a long position, if prices stay as they are."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def carry_of(
    price: ArrayLike, month: ArrayLike, other_price: ArrayLike, other_month: ArrayLike
) -> NDArray[np.float64]:
    """The nearer contract less the further, over the years between them. Either may be given first.

    Months count from any fixed one. The result is in the prices' unit, and NaN where the months are equal.
    """
    months = np.subtract(other_month, month, dtype=np.float64)
    return np.subtract(price, other_price) * 12.0 / np.where(months == 0, np.nan, months)
