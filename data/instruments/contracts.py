"""Contract terms. Fees are all-in retail rates and margins are of about 2021-22: both are starting points."""

from dataclasses import dataclass, replace
from typing import Any

from data.instruments.asset_classes import BUILT_IN


@dataclass(frozen=True)
class Contract:
    root: str
    tick_size: float  # points
    point_value_usd: float  # with daily rates, at the last bar's. Amounts come from `Market.point_usd`
    fee_usd: float  # one contract, one side
    margin_usd: float  # one contract
    has_old_ticks: bool = False  # its tick is the built-in one, and earlier dates have those of OLD_TICKS
    asset_class: str = ""  # markets that share one are peers; with none, a market is alone
    currency: str = "USD"
    point_value: float | None = None  # in that currency, only if it is converted at daily rates
    # A side pays the largest of `fee_usd` and these two.
    fee_in_currency: float = 0.0  # only with daily rates
    fee_share: float = 0.0  # of the contract's value
    # The market's own slippage, in one of two units. With neither it is one tick.
    slippage_ticks: float | None = None
    slippage_points: float | None = None
    max_position: int | None = None  # contracts

    @property
    def size(self) -> float | str:
        """What a point is worth, which does not change with the latest rate."""
        return (
            self.point_value_usd if self.point_value is None else f"{self.point_value:.10g} {self.currency}"
        )

    def with_costs(self, **costs: Any) -> "Contract":
        """With some of `COSTS`. A fee or a slippage replaces the one that it had, whatever its unit."""
        cleared: dict[str, Any] = {"fee_in_currency": 0.0, "fee_share": 0.0} if "fee_usd" in costs else {}
        cleared |= {"slippage_ticks": None} if "slippage_points" in costs else {}
        cleared |= {"slippage_points": None} if "slippage_ticks" in costs else {}
        return replace(self, **cleared | costs)


# The terms that a table may change for a policy that is trained already.
COSTS = ("fee_usd", "margin_usd", "slippage_ticks", "slippage_points", "max_position")

# Each tick, by the first session that no longer had it.
OLD_TICKS = {
    "NQ": {"2006-04-03": 0.5},
    "ZT": {"2019-01-14": 1 / 128},
    "ZF": {"2008-03-03": 1 / 64},
    "ZN": {"1999-06-28": 1 / 32},
    "ZB": {"2008-03-03": 1 / 32, "2009-08-31": 1 / 64},
    "6A": {"2020-11-23": 0.0001},
    "6B": {"2003-10-06": 0.0002},
    "6C": {"2016-07-11": 0.0001},
    "6E": {"2016-01-11": 0.0001},
    "6J": {"2015-06-22": 0.000001},
    "6M": {"2014-07-14": 0.000025},
    "6N": {"2021-08-16": 0.0001},
    "6S": {"2022-05-02": 0.0001},
    "PA": {"2016-01-01": 0.05},  # as far as it was checked; from then on today's cannot flatter
}


# Today's ticks, in the exchange's own quotation. docs/contracts.md says what each was checked against.
CONTRACTS = {
    contract.root: replace(
        contract, has_old_ticks=contract.root in OLD_TICKS, asset_class=BUILT_IN[contract.root]
    )
    for contract in (
        Contract("ES", 0.25, 50.0, 2.15, 11_880.0),
        Contract("MES", 0.25, 5.0, 0.57, 1_188.0),
        Contract("NQ", 0.25, 20.0, 2.15, 16_500.0),
        Contract("MNQ", 0.25, 2.0, 0.57, 1_650.0),
        Contract("YM", 1.0, 5.0, 2.15, 8_800.0),
        Contract("MYM", 1.0, 0.5, 0.57, 880.0),
        Contract("RTY", 0.1, 50.0, 2.15, 6_050.0),
        Contract("M2K", 0.1, 5.0, 0.57, 605.0),
        Contract("ZN", 1 / 64, 1_000.0, 1.70, 1_650.0),
        Contract("ZB", 1 / 32, 1_000.0, 1.75, 3_850.0),
        Contract("6E", 0.00005, 125_000.0, 2.50, 2_420.0),
        Contract("M6E", 0.0001, 12_500.0, 1.00, 242.0),
        Contract("CL", 0.01, 1_000.0, 2.40, 7_480.0),
        Contract("MCL", 0.01, 100.0, 1.00, 748.0),
        Contract("GC", 0.1, 100.0, 2.50, 6_600.0),
        Contract("MGC", 0.1, 10.0, 1.00, 660.0),
        Contract("EMD", 0.1, 100.0, 2.15, 14_850.0),
        Contract("NKD", 5.0, 5.0, 3.00, 7_700.0),
        # Treasuries in percent of face value, and short rates as 100 less the rate.
        Contract("ZT", 1 / 256, 2_000.0, 1.55, 1_155.0),
        Contract("ZF", 1 / 128, 1_000.0, 1.55, 1_540.0),
        Contract("TN", 1 / 64, 1_000.0, 1.70, 3_520.0),
        Contract("UB", 1 / 32, 1_000.0, 1.85, 7_150.0),
        Contract("ZQ", 0.0025, 4_167.0, 1.85, 660.0),
        Contract("SR3", 0.0025, 2_500.0, 2.15, 825.0),
        # Dollars for one unit of the currency: a yen is about 0.007.
        Contract("E7", 0.0001, 62_500.0, 1.40, 1_210.0),
        Contract("6A", 0.00005, 100_000.0, 2.50, 1_980.0),
        Contract("M6A", 0.0001, 10_000.0, 1.00, 198.0),
        Contract("6B", 0.0001, 62_500.0, 2.50, 2_475.0),
        Contract("M6B", 0.0001, 6_250.0, 1.00, 248.0),
        Contract("6C", 0.00005, 100_000.0, 2.50, 1_320.0),
        Contract("6J", 0.0000005, 12_500_000.0, 2.50, 3_025.0),
        Contract("6M", 0.00001, 500_000.0, 2.50, 1_430.0),
        Contract("6N", 0.00005, 100_000.0, 2.50, 1_540.0),
        Contract("6S", 0.00005, 125_000.0, 2.50, 4_015.0),
        # Energy and metals in dollars, even by the gallon or the pound.
        Contract("QM", 0.025, 500.0, 2.10, 3_740.0),
        Contract("BZ", 0.01, 1_000.0, 2.40, 7_480.0),
        Contract("HO", 0.0001, 42_000.0, 2.40, 9_900.0),
        Contract("RB", 0.0001, 42_000.0, 2.40, 8_800.0),
        Contract("NG", 0.001, 10_000.0, 2.50, 7_700.0),
        Contract("QG", 0.005, 2_500.0, 1.40, 1_925.0),
        Contract("MNG", 0.001, 1_000.0, 1.00, 770.0),
        Contract("SI", 0.005, 5_000.0, 2.50, 8_250.0),
        Contract("SIL", 0.005, 1_000.0, 1.30, 1_650.0),
        Contract("HG", 0.0005, 25_000.0, 2.50, 6_050.0),
        Contract("MHG", 0.0005, 2_500.0, 1.00, 605.0),
        Contract("PL", 0.1, 50.0, 2.50, 3_080.0),
        Contract("PA", 0.5, 100.0, 2.50, 29_700.0),
        # Grains and livestock in cents, but for meal, in dollars a ton.
        Contract("ZC", 0.25, 50.0, 3.00, 2_970.0),
        Contract("ZS", 0.25, 50.0, 3.00, 4_840.0),
        Contract("ZW", 0.25, 50.0, 3.00, 3_630.0),
        Contract("KE", 0.25, 50.0, 3.00, 3_630.0),
        Contract("ZO", 0.25, 50.0, 3.00, 2_640.0),
        Contract("ZL", 0.01, 600.0, 3.00, 3_740.0),
        Contract("ZM", 0.1, 100.0, 3.00, 3_080.0),
        Contract("LE", 0.025, 400.0, 3.00, 1_760.0),
        Contract("HE", 0.025, 400.0, 3.00, 1_925.0),
        Contract("GF", 0.025, 500.0, 3.00, 3_135.0),
        # Dollars a coin.
        Contract("BTC", 5.0, 5.0, 11.00, 55_000.0),
        Contract("MBT", 5.0, 0.1, 4.75, 1_100.0),
        Contract("ETH", 0.5, 50.0, 7.00, 55_000.0),
        Contract("MET", 0.5, 0.1, 0.40, 110.0),
    )
}

# Sizes of one product that quote the same price, the full size first.
_FAMILIES = {
    root: tuple(sizes.split())
    for sizes in (
        *("ES MES", "NQ MNQ", "YM MYM", "RTY M2K", "6E M6E E7", "6A M6A", "6B M6B"),
        *("CL MCL QM", "NG MNG QG", "GC MGC", "SI SIL", "HG MHG", "BTC MBT", "ETH MET"),
    )
    for root in sizes.split()
}


def sizes_of(root: str) -> tuple[str, ...]:
    return _FAMILIES.get(root, (root,))


def family_of(root: str) -> str:
    """The full size of a product, such as NQ for MNQ. A product of one size is its own family."""
    return sizes_of(root)[0]
