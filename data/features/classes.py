"""A market's asset class as features, so that weights shared among markets may differ by class."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from urllib.parse import quote_plus

import numpy as np
from numpy.typing import NDArray

from data.library.peers import class_of
from data.market import Market

CLASS_PREFIX = "class."
MOST_CLASSES = 12


def class_feature(asset_class: str) -> str:
    """Signs and spaces are written as in a URL, so that no two classes get one name."""
    name, _ = class_of("", asset_class)
    return CLASS_PREFIX + re.sub(r"\W", lambda sign: quote_plus(sign[0]), name)


def class_features(markets: Sequence[Market]) -> list[str]:
    """The features of the largest classes that have two markets or more, but not all. A tie goes by name."""
    classes = (market.contract.asset_class for market in markets)
    counts = Counter(sorted(map(class_feature, filter(None, classes))))
    return sorted(name for name, count in counts.most_common(MOST_CLASSES) if 1 < count < len(markets))


def class_flags(names: Iterable[str], asset_class: str) -> dict[str, NDArray[np.float32]]:
    """The values of the classes' features among `names`, for a market of this class."""
    own = class_feature(asset_class)
    return {name: np.array(name == own, np.float32) for name in names if is_class(name)}


def is_class(name: str) -> bool:
    return name.startswith(CLASS_PREFIX)
