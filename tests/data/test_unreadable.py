"""A file that is not read is named, with the true cause."""

import bz2
import io
import signal
import threading
import zipfile

import duckdb
import pytest

from data.load import load_markets
from data.readers import rows, text
from data.source import Source
from tests.data.samples import saved, warnings_of
from tests.data.tables import HEADER, daily_file

ROW = "2025-03-12T14:30:00Z,1,1,1,1,1\n"


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, ROW)
    return content.getvalue()


def with_line(number, line):
    return f"{HEADER}\r\n{ROW * (number - 2)}{line}\n{ROW * 9}"


CAUSES = {
    "is a zip archive: unpack it": zipped("ES.csv"),
    "is a workbook. Save its sheet": zipped("[Content_Types].xml", "xl/workbook.xml"),
    "is an archive: unpack it": bz2.compress(ROW.encode()),
    "is JSON": '[{"time": 1, "open": 2}]',
    "is a web page": "<!DOCTYPE html>\n<html>",
    "line 15,001 has more cells than the 6": with_line(15_001, ROW.strip() + ",7"),
    "'7' stands beyond the header's last column": with_line(9, ROW.strip() + ",7"),
    "line 9 has a quote": with_line(9, '"' + ROW.strip()),
    "line 30,000 has a quote": with_line(30_000, '"' + ROW.strip()),
    "UTF-8 text (line 7,000)": with_line(7000, "März").encode("latin-1"),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_message_blames_the_right_thing(refusal, tmp_path, cause):
    message = refusal(saved(tmp_path / "ES.csv", CAUSES[cause]))
    assert cause in message
    assert ("UTF-8" in message) == ("UTF-8" in cause)


class Database:
    def __init__(self, read):
        self.read_csv, self.interrupted = lambda *_, **__: read(), threading.Event()
        self.interrupt = self.interrupted.set


def test_running_out_of_memory_is_called_that(refusal, tmp_path, monkeypatch):
    small = duckdb.connect(config={"memory_limit": "1MB"})
    monkeypatch.setattr(text, "_database", lambda: small)
    assert "too little memory to read" in refusal(saved(tmp_path / "ES.csv", ROW * 1000))


def test_too_many_rows_are_refused_before_any_is_parsed(refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 10)
    monkeypatch.setattr(text, "_database", None)
    assert "past the limit of 10 bars" in refusal(saved(tmp_path / "ES.csv", ROW * 12))


def test_ctrl_c_stops_the_parser_and_is_not_lost(load, tmp_path, monkeypatch):
    def read():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert database.interrupted.wait(60)
        raise duckdb.InterruptException

    database = Database(read)
    monkeypatch.setattr(text, "_database", lambda: database)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            load(saved(tmp_path / "ES.csv", ROW))
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("symbol", ["ES", "all"])
def test_every_file_that_is_not_read_is_named_from_the_cache_too(tmp_path, cache_dir, symbol):
    source = Source(daily_file(tmp_path / "ES.csv").parent, symbol, adjusted=True, cache_dir=cache_dir)
    assert load_markets(source).description["unread_files"] == []
    for name in ("ES_2019.zip", "deeper/ES.xlsx", "README.md"):
        saved(tmp_path / name, zipped("ES.csv"))
    about = load_markets(source).description
    assert (about["cache"], about["unread_files"]) == ("hit", ["ES_2019.zip", "README.md", "ES.xlsx"])
    assert "Not read: ES_2019.zip, ES.xlsx. " in " ".join(about["warnings"])


def test_so_is_one_with_a_header_alone_and_a_folders_only_file(load, refusal, tmp_path):
    saved(tmp_path / "ES.zip", zipped("ES.csv"))
    assert "Not read: ES.zip" in refusal(tmp_path)
    daily_file(tmp_path / "ES.csv")
    saved(tmp_path / "ES_new.csv", HEADER)
    assert "No records in ES_new.csv" in warnings_of(load(tmp_path))
