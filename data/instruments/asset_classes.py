"""Asset classes. Any name groups markets; these are pysystemtrade's, and Crypto."""

KNOWN = ("Equity", "Sector", "Bond", "FX", "Ags", "Metals", "OilGas", "Vol", "Crypto")
_OTHER_NUMBER = {"equities": "Equity", "sectors": "Sector", "bonds": "Bond", "metal": "Metals", "ag": "Ags"}

BUILT_IN = {
    root: name
    for name, roots in (
        ("Equity", "ES MES NQ MNQ YM MYM RTY M2K EMD NKD"),
        ("Bond", "ZN ZB ZT ZF TN UB ZQ SR3"),
        ("FX", "6E M6E E7 6A M6A 6B M6B 6C 6J 6M 6N 6S"),
        ("OilGas", "CL MCL QM BZ HO RB NG QG MNG"),
        ("Metals", "GC MGC SI SIL HG MHG PL PA"),
        ("Ags", "ZC ZS ZW KE ZO ZL ZM LE HE GF"),
        ("Crypto", "BTC MBT ETH MET"),
    )
    for root in roots.split()
}


class Spellings:
    """One spelling for each class: the known one, or else the first that is seen."""

    def __init__(self) -> None:
        self._first = {name.casefold(): name for name in KNOWN} | _OTHER_NUMBER

    def of(self, name: str) -> str:
        return self._first.setdefault("".join(name.casefold().split()), name.strip())
