import gzip
import hashlib
import json

import numpy as np
import pytest
import zstandard

from data.readers import rows
from tests.data.samples import bar, dbn_file, encoded, points, quote, saved, wandering_bars, warnings_of


def test_a_compressed_file_cut_anywhere_is_refused_by_name(refusal, tmp_path):
    content = encoded(wandering_bars(6000))
    # Databento puts the header in a frame of its own.
    header = len(encoded([]))
    first = zstandard.compress(content[:header])
    packed = first + zstandard.compress(content[header:])
    cuts = [len(first) + 1, len(packed) - 1, *np.linspace(4, len(packed), 40, endpoint=False, dtype=int)]
    for cut in cuts:
        assert "cut.dbn.zst is cut short" in refusal(
            saved(tmp_path / "cut.dbn.zst", packed[:cut]), symbol="ES"
        )
    assert "no bars of ES" in refusal(saved(tmp_path / "cut.dbn.zst", first), symbol="ES")


CSV = b"ts_event,open,high,low,close,volume\n" + b"2025-03-12T14:30:00Z,1,1,1,1,1\n" * 50


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.dbn", b"", "is empty"),
        ("a.dbn", encoded([bar(0, 1), bar(1, 1)])[:-5], "is cut short"),
        ("a.dbn", encoded([])[:50], "is cut short"),
        ("a.dbn", encoded([bar(0, 1)]) + bytes(56), "is damaged"),
        ("a.dbn", encoded([quote(0, (1, 1, 2, 1))], "mbp-10"), "has the schema mbp-10"),
        ("a.dbn", encoded([], "statistics"), "has the schema statistics"),
        ("a.csv.gz", gzip.compress(CSV, mtime=0)[:-12], "is cut short"),
        ("a.csv.zst", zstandard.compress(CSV)[:-4], "is cut short"),
        ("a.parquet", b"PAR1" + bytes(100), "is damaged or cut short"),
    ],
)
def test_a_broken_file_is_refused_by_name(refusal, tmp_path, name, content, cause):
    assert f"{name} {cause}" in refusal(saved(tmp_path / name, content), symbol="ES")


def test_a_flipped_byte_is_refused(refusal, tmp_path):
    packed = bytearray(zstandard.ZstdCompressor(write_checksum=True).compress(encoded(wandering_bars(500))))
    packed[-100] ^= 1
    assert "a.dbn.zst is damaged" in refusal(saved(tmp_path / "a.dbn.zst", bytes(packed)), symbol="ES")


def test_one_broken_file_refuses_its_folder(refusal, tmp_path):
    whole = dbn_file(tmp_path / "a.dbn.zst", wandering_bars(50)).read_bytes()
    saved(tmp_path / "b.dbn.zst", whole[:-9])
    assert "b.dbn.zst is cut short" in refusal(tmp_path, symbol="ES")


def test_a_manifest_is_held_to(load, refusal, tmp_path):
    digest = hashlib.sha256(dbn_file(tmp_path / "a.dbn", [bar(0, 5000)]).read_bytes()).hexdigest()
    listed = [{"filename": name, "hash": f"sha256:{digest}"} for name in ("a.dbn", "b.dbn")]
    saved(tmp_path / "manifest.json", json.dumps({"files": listed}))
    assert "lists files that are not there: b.dbn" in warnings_of(load(tmp_path, symbol="ES"))
    dbn_file(tmp_path / "a.dbn", [bar(0, 5001)])
    assert "a.dbn does not match its hash" in refusal(tmp_path, symbol="ES")


def test_conflicting_duplicates_are_refused_with_both_files(refusal, tmp_path):
    dbn_file(tmp_path / "a.dbn", [bar(0, 5000), bar(1, 5000)])
    dbn_file(tmp_path / "b.dbn", [bar(1, 5000.25)])
    message = refusal(tmp_path, symbol="ES")
    assert "a.dbn and b.dbn: conflicting duplicates" in message
    assert "2025-03-12T14:31:00Z" in message


def test_impossible_bars_are_counted_by_file_and_reason_and_reach_no_feature(load, tmp_path):
    sound = [bar(0, 5000), bar(4, 5001)]
    dbn_file(tmp_path / "bad" / "a.dbn", [sound[0], bar(1, 5000, close=None), bar(2, 5000, high=4999)])
    dbn_file(tmp_path / "bad" / "b.dbn", [bar(3, 5000, close=5009), sound[1]])
    market = load(tmp_path / "bad", symbol="ES")
    assert market.description["dropped_by_file"] == {
        "a.dbn": {"undefined price": 1, "high below low": 1},
        "b.dbn": {"open or close outside the range": 1},
    }
    assert points(market.close) == [5000, 5001]
    clean = load(dbn_file(tmp_path / "clean.dbn", sound), symbol="ES")
    np.testing.assert_array_equal(market.features, clean.features)


def test_files_of_two_bar_lengths_are_refused(refusal, tmp_path):
    for name, step in (("one.csv", 60), ("five.csv", 300)):
        lines = (f"{1741872600 + 20 * step * step + step * row},1,1,1,1,1\n" for row in range(40))
        saved(tmp_path / name, "".join(lines))
    assert "one.csv has bars of 1m, and five.csv of 5m" in refusal(tmp_path, symbol="ES")


def test_more_bars_than_the_limit_are_refused(refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 10)
    assert "past the limit of 10 bars" in refusal(
        dbn_file(tmp_path / "a.dbn", wandering_bars(11)), symbol="ES"
    )
