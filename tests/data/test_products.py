"""The built-in products. Expected values are published ones, from the sources in docs/contracts.md."""

import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from data.instruments.calendars import PRODUCTS
from data.instruments.contracts import CONTRACTS, family_of, sizes_of
from data.instruments.delivery import DELIVERIES, leave_dates
from tests.data.samples import ROOT, bar, dbn_file, saved, warnings_of

TICK_USD = {
    root: usd
    for usd, roots in {
        0.05: "MET",
        0.5: "MNQ MYM M2K MBT",
        0.625: "M6B",
        1: "M6A MCL MNG MGC",
        1.25: "MES M6E MHG",
        4.2: "HO RB",
        5: "NQ YM RTY 6A 6C 6M 6N SIL PL",
        6: "ZL",
        6.25: "SR3 6E E7 6B 6J 6S",
        7.8125: "ZT ZF",
        10: "EMD CL BZ NG GC ZM LE HE",
        10.4175: "ZQ",
        12.5: "ES QM QG HG ZC ZS ZW KE ZO GF",
        15.625: "ZN TN",
        25: "NKD SI BTC ETH",
        31.25: "ZB UB",
        50: "PA",
    }.items()
    for root in roots.split()
}
CASH_SETTLED = "ES MES NQ MNQ YM MYM RTY M2K EMD NKD ZQ SR3 QM MCL BZ QG MNG MHG HE GF BTC MBT ETH MET"


def rows_of(name, heading):
    """The cells of the table on a page whose first line starts so."""
    text = (ROOT / "docs" / name).read_text(encoding="utf-8")
    lines = text[text.index(heading) :].split("\n\n")[0].splitlines()[2:]
    return [line.strip("| ").split(" | ") for line in lines]


def left_on(root, *months):
    return leave_dates(root, np.array(months, "datetime64[M]").view(np.int64)).view("datetime64[D]")


def test_a_tick_is_worth_what_the_exchange_says():
    worth = {root: each.tick_size * each.point_value_usd for root, each in CONTRACTS.items()}
    assert worth == pytest.approx(TICK_USD)


def test_a_smaller_size_has_its_share_of_the_margin_and_the_same_calendar():
    shares = {
        **dict.fromkeys(("MES", "MNQ", "MYM", "M2K", "M6E", "M6A", "M6B", "MCL", "MNG", "MGC", "MHG"), 10),
        **{"E7": 2, "QM": 2, "QG": 4, "SIL": 5, "MBT": 50, "MET": 500},
    }
    assert {root for root in CONTRACTS if family_of(root) != root} == set(shares)
    for root, share in shares.items():
        small, full = CONTRACTS[root], CONTRACTS[family_of(root)]
        assert share * small.point_value_usd == pytest.approx(full.point_value_usd)
        assert share * small.margin_usd == pytest.approx(full.margin_usd, rel=0.01)
        assert (PRODUCTS[root], sizes_of(root)) == (PRODUCTS[full.root], sizes_of(full.root))


def test_every_product_loads_by_its_symbol_with_no_flag_and_no_warning(load, tmp_path):
    for root, contract in CONTRACTS.items():
        bars = [bar(minute, (20_000 + minute) * contract.tick_size) for minute in range(3)]
        market = load(dbn_file(tmp_path / "bars.dbn", bars, ids={f"{root}M5": 1}))
        assert (market.contract, market.calendar, warnings_of(market)) == (contract, PRODUCTS[root], "")


@pytest.mark.parametrize("root", ["HE", "LE"])
def test_databentos_real_livestock_is_in_cents_on_the_tick_and_inside_its_hours(load, shared, root):
    market = load(shared / "bars" / "HE_LE_v0_v1_20240118-20240124.ohlcv-1m.dbn", symbol=root)
    dollars_a_pound = market.close / 1e9 * market.contract.point_value_usd / 40_000
    assert 0.5 < dollars_a_pound.min() < dollars_a_pound.max() < 2
    assert warnings_of(market) == ""


@pytest.mark.parametrize(
    ("root", "month", "day"),
    [
        ("ZN", "2009-03", "2009-02-27"),
        ("ZF", "2025-09", "2025-08-29"),
        ("ZC", "2026-03", "2026-02-27"),
        ("ZO", "2026-12", "2026-11-30"),
        ("GC", "2026-02", "2026-01-30"),
        ("GC", "2026-06", "2026-05-29"),
        ("SI", "2026-01", "2025-12-31"),
        ("HG", "2026-09", "2026-08-31"),
        ("PL", "2026-04", "2026-03-31"),
        ("PA", "2026-06", "2026-05-29"),
        ("LE", "2013-04", "2013-04-08"),
        ("FGBL", "2008-03", "2008-03-06"),
        ("FGBL", "2008-06", "2008-06-06"),
        ("FGBL", "2008-09", "2008-09-08"),
        # Worked from the rules.
        ("ZB", "2021-06", "2021-05-28"),  # the 31st is Memorial Day
        ("LE", "2023-04", "2023-04-10"),  # the first Friday is Good Friday
        ("6E", "2025-03", "2025-03-17"),
        ("6C", "2025-03", "2025-03-18"),
        ("6J", "2023-06", "2023-06-16"),  # Monday is Juneteenth
        ("FGBM", "2022-09", "2022-09-08"),  # the 10th is a Saturday
    ],
)
def test_a_contract_is_not_held_from_its_first_notice_or_last_trade(root, month, day):
    assert left_on(root, month) == np.datetime64(day)


@pytest.mark.parametrize(
    ("root", "days_after_last_trade", "notices"),
    [
        ("CL", 2, "01-22 02-24 03-24 04-23 05-21 06-24 07-23 08-24 09-24 10-22 11-24"),
        ("NG", 1, "01-29 02-26 03-30 04-29 05-28 06-29 07-30 08-28 09-29 10-29 11-27"),
        ("HO", 2, "02-03 03-03 04-02 05-04 06-02 07-02 08-04 09-02 10-02 11-03 12-02"),
    ],
)
def test_energy_is_left_at_its_last_trade_just_before_each_notice_of_2026(
    root, days_after_last_trade, notices
):
    left = left_on(root, *(f"2026-{month:02}" for month in range(2, 13)))
    found = np.busday_offset(left, days_after_last_trade, holidays=["2026-11-26"])
    assert found.astype(str).tolist() == [f"2026-{day}" for day in notices.split()]


def test_every_product_is_settled_in_cash_or_has_a_day_to_leave():
    assert CONTRACTS.keys() - DELIVERIES.keys() == set(CASH_SETTLED.split())


def test_corn_is_left_on_the_evening_before_first_notice_though_it_leads_in_volume(load, tmp_path):
    evenings = pd.date_range("2026-02-23 19:00", periods=4, freq="D", tz="America/Chicago")
    lines = [
        f"{time.isoformat()},{price},{price},{price},{price},{volume},{symbol}\n"
        for evening in evenings
        for time in (evening, evening + pd.Timedelta("1h"), evening + pd.Timedelta("15h"))
        for symbol, price, volume in (("ZCH6", 430, 900), ("ZCK6", 440, 100))
    ]
    market = load(saved(tmp_path / "a.csv", "time,open,high,low,close,volume,symbol\n" + "".join(lines)))
    assert (market.close / 1e9).tolist() == [430] * 9 + [440] * 3
    assert market.session[market.rolled].astype("datetime64[D]").astype(str).tolist() == ["2026-02-27"]


def test_the_page_gives_each_products_terms():
    documented = {
        root: [float(Fraction(cell.replace(",", ""))) for cell in numbers]
        for root, _, *numbers in rows_of("contracts.md", "| Symbol |")
    }
    assert documented == {
        root: [each.tick_size, each.point_value_usd, each.fee_usd, each.margin_usd]
        for root, each in CONTRACTS.items()
    }


def test_the_page_gives_each_delivered_products_day():
    rows = rows_of("contracts.md", "| Products | Not held from |")
    documented = {root: day for roots, _, day in rows for root in roots.split(", ")}
    assert documented == {root: str(left_on(root, "2026-03")[0]) for root in DELIVERIES}


def test_the_page_gives_each_products_calendar():
    documented, name = {}, ""
    for roots, calendar, _ in rows_of("calendars.md", "| Products | Calendar |"):
        name = name if calendar == "The same" else calendar
        documented |= dict.fromkeys(re.split("[,;] ", roots), name)
    assert documented == {root: calendar.name for root, calendar in PRODUCTS.items()}
