import re

import databento_dbn as dbn
import pytest

from data.assembly.gathering import traded_by_product
from data.errors import DataError
from data.instruments.contracts import CONTRACTS, Contract
from data.readers.contracts_file import Listing, read_contracts
from tests.data.samples import ROOT, dbn_file, fixed, saved, warnings_of
from tests.data.tables import daily_file

TITLES = "symbol,tick_size,point_value"
FULL = f"{TITLES},fee_usd,margin_usd,calendar,usd_rate"


@pytest.fixture
def table(tmp_path):
    return lambda text: saved(tmp_path / "terms.csv", text)


def test_a_row_gives_the_terms_in_dollars_and_the_calendar(load, table, tmp_path):
    path = daily_file(tmp_path / "fdax_daily.csv")
    market = load(path, contracts=table(f"{FULL}\nFDAX,1,25,1.5,30000,EUREX,1.25"), adjusted=True)
    assert market.contract == Contract("FDAX", 1, 25 * 1.25, 1.5, 30_000)
    assert market.calendar.name == "EUREX"


def test_the_table_in_the_docs_is_read(table):
    (text,) = re.findall(r"```csv\n(.*?)```", (ROOT / "docs" / "data.md").read_text("utf-8"), re.DOTALL)
    assert read_contracts(table(text))["BRN"] == Listing(
        0.01, 1000, 2.25, 6500, None, "01:00-23:00 Europe/London"
    )


def test_flags_beat_a_row_which_beats_the_built_in_table(load, table, tmp_path):
    path, terms = daily_file(tmp_path / "ES.csv"), table(f"{FULL}\nES,0.5,10,0,,,")
    margin = CONTRACTS["ES"].margin_usd
    assert load(path, contracts=terms).contract == Contract("ES", 0.5, 10, 0, margin, asset_class="Equity")
    assert load(path, contracts=terms, point_value=7).contract.point_value_usd == 7


def test_what_a_row_leaves_out_is_said(load, table, tmp_path):
    path = daily_file(tmp_path / "CRUDE_W.csv")
    market = load(path, contracts=table(f"{TITLES}\nCRUDE_W,1,10"))
    assert market.contract == Contract("CRUDE_W", 1, 10, 2.5, 0)
    assert "the fee is $2.50 a side and no margin" in warnings_of(market)
    assert "No margin" in warnings_of(load(path, contracts=table(f"{TITLES},fee_usd\nCRUDE_W,1,10,1")))


def test_a_listed_product_can_be_traded_as_another_listed_one(load, table, tmp_path):
    terms = table(f"{TITLES}\nFDAX,1,25\nFDXM,1,5")
    market = load(daily_file(tmp_path / "FDAX.csv"), contracts=terms, trade_as="FDXM")
    assert (market.symbol, market.contract.root, market.contract.point_value_usd) == ("FDAX", "FDXM", 5)


def test_among_several_markets_a_listed_size_is_refused_with_the_way_to_trade_it():
    with pytest.raises(DataError, match="put its terms in its market's row of --contracts"):
        traded_by_product(["FDXM"], ["ES", "FDAX"])


@pytest.mark.parametrize("empty", ["", " ", ",", ["MES", ""]])
def test_an_empty_trade_as_does_not_trade_the_full_size(refusal, tmp_path, empty):
    assert "--trade-as" in refusal(daily_file(tmp_path / "ES.csv"), trade_as=empty)


def test_a_wrong_calendar_in_a_row_is_traced_to_the_table(refusal, table, tmp_path):
    terms = table(f"{TITLES},calendar\nFDAX,1,25,Frankfurt")
    message = refusal(daily_file(tmp_path / "FDAX.csv"), contracts=terms)
    assert "--contracts gives FDAX the calendar 'Frankfurt'" in message


@pytest.mark.parametrize(
    "text",
    [
        f"{TITLES}\nZN,0.015625,1000\n",
        f"\ufeff{TITLES}\r\nzn,1/64,1e3\r\n\r\n,,\r\n",
        'My contracts\n\nName,Symbol,Tick Size,Point Value\nNotes,ZN,.015625,"$1,000.00"\nAs of June',
        "symbol;tick_size;point_value\nZN;0,015625;1.000",
        "point_value\tsymbol\ttick_size\n1 000\t/ZN\t0.015625\n",
        f"{TITLES}\n# rates\nZN,1/64,1000\n{TITLES}\nZN,1/64,1000",
    ],
)
def test_a_table_is_read_as_people_save_it(table, text):
    assert read_contracts(table(text)) == {"ZN": Listing(1 / 64, 1000)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ZN,0.5,1000", "has no header"),
        (TITLES, "lists no product"),
        ("symbol,tick_size,multiplier\nZN,1,1", "no point_value column, only 'symbol', 'tick_size', 'multi"),
        (f"{TITLES},commission\nZN,1,1,2", "'commission' would not be read. Name it fee_usd"),
        (f"{TITLES},broker_fee\nZN,1,1,2", "'broker_fee' would not be read. Name it fee_usd"),
        (f"{TITLES},Exchange rate\nZN,1,1,2", "'Exchange rate' would not be read. Name it usd_rate"),
        (f"{TITLES}\nZN,,1000", "row 2 has no tick_size"),
        (f"{TITLES}\nZN,0,1000", "row 2: the tick_size '0' is not a number from 1e-09"),
        (f"{TITLES},fee_usd\nZN,1,1,-2", "the fee_usd '-2' is not a number"),
        (f"{TITLES}\nZN,nan,1", "the tick_size 'nan'"),
        (f"{TITLES}\nZN,0.5,1,000", "more cells than the header"),
        ("symbol;tick_size;point_value\nZN;1;1.000", "may stand for thousands or decimals"),
        (f"{FULL}\nCL,0.01,1,000,2.4", "split a number"),
        (f"{TITLES},fee_usd,margin_usd\nFESX,1,10,1.5,3,500", "split a number"),
        (f"{TITLES},margin_usd,name\nFEU3,0.005,2,500,900,", "split a number"),
        (f"{FULL}\nFEU3,0.005,2,500,1.2", "fee_usd of 500"),
        ("symbol;tick_size;point_value\nFGBL;0.01;1.000", "thousands or decimals"),
        ("symbol;tick_size;point_value\nFGBL;0,01;1,000", "thousands or decimals"),
        (f"{TITLES}\nFGBL,0.01,1.000", "thousands or decimals"),
        (f"{TITLES},usd_rate\nNIY,5,500,150", "0.006667"),
        (f"{TITLES},ccy,usd_rate\nZ,0.5,10,GBP,0.8", "1.25"),
        (f"{TITLES},ccy,usd_rate\nNIY,5,500,JPY,1", "one JPY"),
        (f"{TITLES},ccy\nNIY,5,500,JPY", "usd_rate"),
        (f"{TITLES},Quote Currency\nNIY,5,500,Japanese yen", "usd_rate"),
        (f"{TITLES},paid in\nNG,0.001,10000,$\nNIY,5,500,¥", "row 3.*usd_rate"),
        (f"{TITLES},fee_usd,exchange_fee\nZN,1,1,1,1", "into fee_usd"),
        (f"{TITLES},Slippage\nZN,1,1,2", "slippage_ticks"),
        (f"{TITLES},max_contracts\nZN,1,1,2", "max_position"),
        (f"{TITLES},rolls_per_year\nZN,1,1,2.5", "whole number"),
        (f"{TITLES}\nZN,1,1\nZN,1,2", "row 3 gives ZN other terms than row 2"),
        (f"{TITLES}\nZNH5-ZNM5,1,1", "is not a future"),
        (f"{TITLES}\nZN,1,1".encode("utf-16"), "Save it as CSV in UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_the_place_and_the_fix(table, text, message):
    with pytest.raises(DataError, match=message):
        read_contracts(table(text))


@pytest.mark.parametrize(
    ("text", "listing"),
    [
        (f"{TITLES},CCY,usd_rate\nNIY,5,500,yen,0.0067", Listing(5, 500, usd_rate=0.0067, currency="JPY")),
        (
            f"{TITLES},asset_class,rolls_per_year\nZC,0.0025,5000,Ags,0",
            Listing(0.0025, 5000, rolls_per_year=0, asset_class="Ags"),
        ),
        (f"{TITLES},margin_usd\nMYM,1,1,500", Listing(1, 1, margin_usd=500)),
        (f"{TITLES},name\n6E,0.0001,125000,Euro", Listing(0.0001, 125_000)),
        (f"{TITLES}\nFDAX,0.500,25.000", Listing(0.5, 25)),
    ],
)
def test_what_only_looks_like_a_slip_is_read(table, text, listing):
    assert [*read_contracts(table(text)).values()] == [listing]


@pytest.mark.parametrize("row", ["ES,0.25,1", "ES,0.25,5000"])
def test_terms_far_from_the_exchanges_are_refused(refusal, table, tmp_path, row):
    assert "0.25 and 50" in refusal(daily_file(tmp_path / "ES.csv"), contracts=table(f"{TITLES}\n{row}"))


def test_a_definition_in_yen_gives_no_dollars(load, refusal, table, tmp_path):
    ids = {"publisher_id": 1, "instrument_id": 1, "ts_event": 1, "ts_recv": 1}
    definition = dbn.InstrumentDefMsg(
        **ids,
        raw_symbol="NIYM0",
        asset="NIY",
        security_type="FUT",
        instrument_class=dbn.InstrumentClass.FUTURE,
        security_update_action=dbn.SecurityUpdateAction.ADD,
        min_price_increment=fixed(1),
        display_factor=fixed(1),
        unit_of_measure="IPNT",
        unit_of_measure_qty=fixed(500),
        currency="JPY",
    )
    dbn_file(tmp_path / "definition.dbn", [definition], "definition")
    path = daily_file(tmp_path / "NIY.csv", count=9)
    assert "500 JPY" in refusal(path, symbol="NIY")
    assert load(path, symbol="NIY", point_value=3.3).contract.point_value_usd == 3.3


def test_another_currency_is_not_counted_as_dollars(table):
    text = f"{TITLES},Currency,usd_rate\nNG,0.001,10000,usd,\nFDAX,1,25,EUR,"
    assert read_contracts(table(text + "1.25"))["FDAX"].usd_rate == 1.25
    with pytest.raises(DataError, match=r"row 3: FDAX is in EUR.*usd_rate"):
        read_contracts(table(text))
