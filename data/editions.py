"""How files are read. A stored run goes on with the edition that made its bars, faults and all."""

from enum import IntEnum


class Edition(IntEnum):
    RELEASED = 1  # 0.1.0's: as the next, but held into delivery, with block trades and 16 built-in products
    TRUSTING = 2  # it believes each volume, the first header and the first title that fits
    TODAY = 3
