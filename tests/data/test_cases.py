"""Small files with invented prices, each in the shape of one that a trader published."""

import shlex
from argparse import ArgumentParser
from pathlib import Path

import pytest

from data.commands import add_data_flags, source_from
from data.errors import DataError
from data.load import load_markets
from tests.data.samples import assert_same_bars, points, saved, warnings_of

CASES = Path(__file__).parent / "cases"
DAX = "--symbol FDAX --tick-size 1 --point-value 25"
FLAGS = {
    "roll-warning-misses-rolls": "--rolls 2025-03-20T00:00:00Z",
    "one-bad-volume-locks-far-contract": "--symbol ES",
    "cumulative-volume-read-as-volume": "--timezone UTC",
    "live-quote-row-kept-as-bar": "",
    "settlement-outside-range": "",
    "thin-far-contract-refused": "--symbol CL",
    "contract-files-by-year-month": "--symbol NQ",
    "expiry-column-ignored": "--tick-size .05 --point-value 50",
    "investing-com-refused": "--symbol GC",
    "sierra-study-columns-refused": f"{DAX} --timezone Europe/Berlin",
    "exchange-prefix-called-spread": DAX,
    "ticks-in-ohlc-columns-refused": "",
}


@pytest.fixture
def case(cache_dir):
    def case(name, root=CASES, **options):
        add_data_flags(parser := ArgumentParser())
        (path,) = (root / name).iterdir()
        flags = ["--data", str(path), "--cache-dir", str(cache_dir), *shlex.split(FLAGS.get(name, ""))]
        return load_markets(source_from(parser.parse_args(flags)), **options).markets[0]

    return case


def rolls(market):
    return [(roll["time"][:10], roll["to"]) for roll in market.description["rolls"]]


def test_a_roll_that_was_not_marked_is_named_beside_one_that_was(case):
    assert "+220 at 2025-06-18T00:00:00Z" in warnings_of(case("roll-warning-misses-rolls"))


def test_one_bad_volume_does_not_roll(case):
    assert rolls(case("one-bad-volume-locks-far-contract"))[2:4] == [
        ("2021-09-14", "ESZ1"),
        ("2021-12-14", "ESH2"),
    ]


def test_a_bars_own_volume_beats_a_running_total(case):
    assert case("cumulative-volume-read-as-volume").volume.tolist() == [50] * 10


def test_the_quote_of_the_moment_is_no_bar(case):
    market = case("live-quote-row-kept-as-bar")
    assert (len(market), market.description["dropped"]) == (10, {"a quote between bars": 1})


def test_a_settlement_may_lie_outside_the_range(case):
    market = case("settlement-outside-range")
    assert (len(market), points(market.close)[0], points(market.high)[0]) == (40, 2000.4, 2000.4)


def test_a_thin_contract_does_not_decide_the_length_of_the_bars(case):
    about = case("thin-far-contract-refused").description
    assert (about["bars"], about["bar"], about["first_contract"], about["rolls"]) == (229, "1h", "CLG5", [])


@pytest.mark.parametrize(
    ("name", "second"), [("contract-files-by-year-month", "NQM4"), ("expiry-column-ignored", "NIFTYJ4")]
)
def test_a_name_or_a_column_gives_the_expiry(case, name, second):
    market = case(name)
    assert (len(market), rolls(market)) == (10, [("2024-03-12", second)])


def test_price_is_the_close_beside_an_open_a_high_and_a_low(case):
    market = case("investing-com-refused")
    assert (len(market), points(market.close)[-1], market.volume[-1]) == (10, 2055, 192_250)


def test_the_bars_come_before_a_charts_studies(case):
    market = case("sierra-study-columns-refused")
    assert (len(market), points(market.open)[0], points(market.close)[-1]) == (10, 17_000, 16_978)
    assert "the first of each are read" in warnings_of(market)


def test_an_exchanges_prefix_makes_no_spread(case):
    assert len(case("exchange-prefix-called-spread")) == 10


def test_trades_in_the_columns_of_bars_become_bars(case):
    assert case("ticks-in-ohlc-columns-refused").volume.tolist() == [8, 8, 8]


def test_a_zip_is_called_one(case):
    with pytest.raises(DataError, match=r"ES\.zip is a zip archive: unpack it"):
        case("zip-not-named")


def european(text):
    cells = text.replace('","', '";"') if '"' in text else text.replace(",", ";")
    return cells.translate(str.maketrans(",.", ".,")).replace("Vol,", "Vol.")


RESPELLINGS = {
    "semicolons and decimal commas": european,
    "lower case, a title and empty rows": lambda text: f"My export\n\n{text.lower()}".replace(
        "\n", "\r\n\r\n"
    ),
    "newest first": lambda text: "\n".join([(lines := text.splitlines())[0], *lines[:0:-1]]),
}


@pytest.mark.parametrize("respelling", RESPELLINGS)
@pytest.mark.parametrize("name", FLAGS)
def test_a_respelled_copy_gives_the_same_bars(case, tmp_path, name, respelling):
    for path in (CASES / name).rglob("*.*"):
        saved(tmp_path / path.relative_to(CASES), RESPELLINGS[respelling](path.read_text("utf-8-sig")))
    assert_same_bars(case(name, tmp_path), case(name))
