"""CSV as people, Windows and spreadsheets save it."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from data.readers import text
from tests.data.samples import points, saved, times, warnings_of

HEADER = "time,open,high,low,close,volume\n"
ROWS = (
    "2025-03-13 09:30:00,5000.25,5002,4999.5,5001.75,1200\n2025-03-13 09:31:00,5001.75,5003,5001,5002.5,80\n"
)
CLEAN = HEADER + ROWS
NEW_YORK = {"symbol": "ES", "timezone": "America/New_York"}


def quoted(separator):
    return "".join('"' + line.replace(",", f'"{separator}"') + '"\r\n' for line in CLEAN.splitlines())


def stamped(first, second):
    return CLEAN.replace("2025-03-13 09:31:00", second).replace("2025-03-13 09:30:00", first)


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "no header": ROWS,
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark, no header": "\ufeff" + ROWS,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "quoted": quoted(","),
    "quoted with semicolons": quoted(";"),
    "spaces": CLEAN.replace(",", ", "),
    "thousands": CLEAN.replace("5000.25", '"5,000.25"').replace("1200", '"1,200"'),
    "title and footer": f"Export of März 2025\n\n{CLEAN}\nDownloaded from Barchart.com as of 03-14-2025\n",
    "header repeated": CLEAN + CLEAN,
    "newest first": HEADER + "".join(ROWS.splitlines(keepends=True)[::-1]),
    "other titles": "Date Time,<OPEN>,High ,LOW,Last,Vol\n" + ROWS,
    "other order": "Volume,Close,Low,High,Open,Time\n"
    + "".join(",".join(line.split(",")[::-1]) + "\n" for line in ROWS.splitlines()),
    "date and time apart": "Date,Time,Open,High,Low,Close,Volume\n" + ROWS.replace(" ", ","),
    "date and time apart, no header": ROWS.replace(" ", ","),
    "date beside a whole time": "Date,Time,Open,High,Low,Close,Volume\n"
    + ROWS.replace("2025-03-13", "3/13/2025,3/13/2025"),
    "zone by name": stamped("20250313  09:30:00 US/Eastern", "20250313  08:31:00 US/Central"),
    "month first": stamped("3/13/2025 9:30", "3/13/2025 9:31"),
    "day first": stamped("13.03.2025 09:30", "13.03.2025 09:31"),
    "month by name": stamped("13-Mar-2025 9:30 AM", "13-Mar-2025 9:31 AM"),
    "compact": stamped("20250313 093000", "20250313 093100"),
    "offset": stamped("2025-03-13T08:30:00-05:00", "2025-03-13T13:31:00Z"),
    "unix seconds": stamped("1741872600", "1741872660"),
    "unix milliseconds": stamped("1741872600000", "1741872660000"),
    "spreadsheet days": stamped("45729.3958333333", "45729.3965277778"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": zstandard.compress(CLEAN.encode()),
}


def assert_clean(market):
    assert times(market) == ["2025-03-13T13:30:00Z", "2025-03-13T13:31:00Z"]
    columns = [points(getattr(market, name)) for name in ("open", "high", "low", "close")]
    assert columns == [[5000.25, 5001.75], [5002, 5003], [4999.5, 5001], [5001.75, 5002.5]]
    assert market.volume.tolist() == [1200, 80]


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_file_as_users_save_it_reads_like_a_clean_one(load, tmp_path, form):
    assert_clean(load(saved(tmp_path / "bars.csv", SAME_AS_CLEAN[form]), **NEW_YORK))


def test_a_file_name_is_neither_a_pattern_nor_a_query(load, tmp_path):
    saved(tmp_path / "bars 1 é'); --.csv", "nothing")
    assert_clean(load(saved(tmp_path / "bars [1] é'); --.csv", CLEAN), **NEW_YORK))


def test_parquet_without_a_zone_needs_one(load, refusal, tmp_path):
    cells = list(zip(*(line.split(",") for line in ROWS.splitlines()), strict=True))
    kinds = [pa.timestamp("s"), *[pa.float32()] * 4, pa.int32()]
    columns = [pa.array(column).cast(kind) for column, kind in zip(cells, kinds, strict=True)]
    pq.write_table(pa.table(columns, HEADER.strip().split(",")), tmp_path / "bars.parquet")
    assert "--timezone" in refusal(tmp_path / "bars.parquet", symbol="ES")
    assert_clean(load(tmp_path / "bars.parquet", **NEW_YORK))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER, "holds no bars"),
        (CLEAN.replace("5003", "#DIV/0!"), "'#DIV/0!' in the high column is not a number"),
        (CLEAN.replace("1200", "1,200"), "'200' stands beyond the header's last column"),
        (CLEAN.replace("low", "mid"), "has no low column"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (f"Export März\n{CLEAN}".encode("latin-1"), "UTF-8"),
        (stamped("2025-03-13 09:30:00", "2025-02-30 09:31:00"), "'2025-02-30' is not a time"),
        (stamped("2025-03-09 02:30:00", "2025-03-09 02:31:00"), "when the clocks change"),
        ("time,close,low,high,open\n" + ROWS * 3, "high and low do not enclose"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_name_and_the_cause(refusal, tmp_path, content, cause):
    message = refusal(saved(tmp_path / "bars.csv", content), **NEW_YORK)
    assert "bars.csv" in message
    assert cause in message


def test_day_and_month_are_never_guessed(load, refusal, tmp_path):
    path = saved(tmp_path / "bars.csv", stamped("03/04/2025 09:30", "03/04/2025 09:31"))
    assert "--date-order mdy or --date-order dmy" in refusal(path, **NEW_YORK)
    assert times(load(path, **NEW_YORK, date_order="mdy"))[0] == "2025-03-04T14:30:00Z"
    assert times(load(path, **NEW_YORK, date_order="dmy"))[0] == "2025-04-03T13:30:00Z"


def test_times_without_a_zone_need_a_zone_that_knows_summer_time(refusal, tmp_path):
    path = saved(tmp_path / "bars.csv", CLEAN)
    assert "carry no time zone. Name it with --timezone" in refusal(path, symbol="ES")
    assert "America/New_York" in refusal(path, symbol="ES", timezone="EST")


def test_close_stamps_move_back_by_one_bar(load, tmp_path):
    path = saved(tmp_path / "bars.csv", stamped("2025-03-13 09:31:00", "2025-03-13 09:32:00"))
    assert_clean(load(path, **NEW_YORK, stamp="close"))


def test_an_empty_price_drops_its_row_with_a_warning(load, tmp_path):
    market = load(saved(tmp_path / "bars.csv", CLEAN.replace("5003", "n/a")), **NEW_YORK)
    assert market.description["dropped_by_file"] == {"bars.csv": {"undefined price": 1}}
    assert "Dropped 1 row of bars.csv: undefined price" in warnings_of(market)


def test_in_a_folder_without_symbol_columns_es_does_not_pick_up_mes(load, tmp_path):
    saved(tmp_path / "ES_1min.csv", CLEAN)
    saved(tmp_path / "MES_1min.csv", CLEAN.replace(" 09:3", " 09:4"))
    assert_clean(load(tmp_path, **NEW_YORK))


@pytest.mark.parametrize("title", ["symbol", "contract", "Contract"])
def test_a_column_names_the_contracts(load, tmp_path, title):
    rows = (f"2025-03-1{day},{'4030,' * 4}9,{name}\n" for day, name in enumerate(("ESH5", "ESH5", "ESM5")))
    market = load(saved(tmp_path / "bars.csv", HEADER.replace("\n", f",{title}\n") + "".join(rows)))
    assert (market.symbol, market.rolled.tolist()) == ("ES", [False, False, True])


def test_one_file_a_contract_makes_a_front_month_series(load, tmp_path):
    for name, price, volumes in (("ESH25", 4030, (9, 1, 1)), ("ESM25", 4063, (1, 9, 9))):
        days = (f"2025-03-1{day},{f'{price},' * 4}{volume}\n" for day, volume in enumerate(volumes))
        saved(tmp_path / f"{name}.csv", "".join(days))
    market = load(tmp_path)
    assert (points(market.close), market.rolled.tolist()) == ([4030, 4030, 4063], [False, False, True])


@pytest.mark.parametrize("step", [1, -1])
def test_trades_of_one_second_keep_their_order_in_a_file_that_runs_either_way(load, tmp_path, step):
    trades = [
        f"2025-03-13 09:30:0{second},{price},2\n" for second, price in ((1, 10), (1, 12), (3, 9), (3, 11))
    ]
    market = load(saved(tmp_path / "ticks.csv", "time,price,size\n" + "".join(trades[::step])), **NEW_YORK)
    assert (points(market.open), points(market.close), market.volume.tolist()) == ([10], [11], [8])


def test_text_past_the_limit_is_refused(refusal, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("w") as file:
        file.write(CLEAN)
        file.truncate(text.MAX_TEXT_BYTES + 1)  # sparse, so it takes no room
    assert "past the limit of 4 GiB" in refusal(tmp_path / "huge.csv", **NEW_YORK)
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 1000)
    packed = saved(tmp_path / "packed.csv.gz", gzip.compress(CLEAN.encode() * 100))
    assert "past the limit" in refusal(packed, **NEW_YORK)
