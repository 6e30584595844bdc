import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from data.errors import DataError
from data.instruments.contracts import CONTRACTS
from data.load import load_market
from data.source import Source
from data.store import cache
from ops.files import sha256_of
from tests.data.samples import ROOT, assert_same_bars, bar, dbn_file, points, python, saved, wandering_bars


@pytest.fixture
def path(tmp_path):
    return dbn_file(tmp_path / "a.dbn", wandering_bars(20))


@pytest.fixture
def state(load):
    return lambda path, symbol="ES", **options: load(path, symbol=symbol, **options).description["cache"]


def entries(cache_dir):
    return sorted((cache_dir / "markets").iterdir())


def test_a_hit_is_the_same_market_mapped_read_only(load, path):
    built, hit = load(path, symbol="ES"), load(path, symbol="es")
    assert hit.description == built.description | {"cache": "hit"}
    assert built.description["cache"] == "built"
    np.testing.assert_array_equal(hit.features, built.features)
    assert isinstance(hit.features.base, np.memmap)
    assert not hit.features.flags.writeable


def test_a_hit_imports_no_decoder(load, path, cache_dir):
    load(path, symbol="ES")
    script = (
        "import sys; from data.load import load_market; from data.source import Source;"
        "market = load_market(Source(sys.argv[1], 'ES', cache_dir=sys.argv[2]), feature_set=1);"
        "print(len(market), {'databento_dbn', 'zstandard', 'duckdb', 'pyarrow', 'numba'} & set(sys.modules))"
    )
    assert python("-c", script, path, cache_dir).stdout == "20 set()\n"


def test_the_key_survives_a_new_time_a_copy_and_a_move(state, path, tmp_path):
    assert state(path) == "built"
    os.utime(path, (1, 1))
    assert state(path) == "hit"
    assert state(shutil.copy(path, tmp_path / "copy.dbn")) == "hit"
    (tmp_path / "elsewhere").mkdir()
    assert state(path.rename(tmp_path / "elsewhere" / "b.dbn").parent) == "hit"


def test_an_edit_that_keeps_size_and_time_is_noticed_and_the_old_entry_stays(load, tmp_path, cache_dir):
    path = dbn_file(tmp_path / "a.dbn", [bar(0, 5000)])
    load(path, symbol="ES")
    before = path.stat()
    dbn_file(path, [bar(0, 5001)])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert points(load(path, symbol="ES").close) == [5001]
    assert len(entries(cache_dir)) == 2


def test_the_key_follows_the_symbol_the_options_and_the_feature_version(state, path, monkeypatch):
    changes = [{}, {"symbol": "ESH5"}, {"bar": "5m"}, {"tick_size": 0.5}, {"point_value": 5}]
    assert {state(path, **change) for change in changes} == {"built"}
    monkeypatch.setattr("data.assembly.entries.FEATURES_VERSION", -1)
    assert state(path) == "built"


def test_the_key_follows_the_markets_own_terms_and_no_other_row_of_contracts(
    state, path, tmp_path, monkeypatch
):
    def with_values(es, ng):
        table = f"symbol,tick_size,point_value\nES,0.25,{es}\nNG,0.001,{ng}\n"
        return state(path, contracts=saved(tmp_path / "terms.csv", table))

    assert [with_values(50, 1), with_values(50, 2), with_values(5, 2)] == ["built", "hit", "built"]
    monkeypatch.setitem(CONTRACTS, "ES", replace(CONTRACTS["ES"], fee_usd=9))
    assert with_values(5, 2) == "built"


def test_a_runs_data_is_still_known_after_an_upgrade_has_changed_the_key(load, path, tmp_path, monkeypatch):
    before = load(path, symbol="ES").description["fingerprint"]
    monkeypatch.setattr("data.assembly.entries.READERS_VERSION", -1)
    monkeypatch.delitem(CONTRACTS, "GC")
    after = load(path, symbol="ES").description
    assert (after["cache"], after["fingerprint"]) == ("built", before)
    other = dbn_file(tmp_path / "b.dbn", wandering_bars(20, seed=1))
    for changed in (load(other, symbol="ES"), load(path, symbol="ES", point_value=5)):
        assert changed.description["fingerprint"] != before


def test_a_file_that_goes_by_its_name_is_read_again_under_another_products_name(load, tmp_path):
    path = saved(tmp_path / "ES.csv", "2025-03-12T14:30:00Z,1,1,1,1,1\n")
    assert load(path).symbol == "ES"
    assert load(shutil.copy(path, tmp_path / "ES copy.csv")).description["cache"] == "hit"
    assert load(shutil.copy(path, tmp_path / "MES.csv")).symbol == "MES"


def test_a_file_that_is_gone_is_not_answered_from_the_cache(load, refusal, path):
    load(path, symbol="ES")
    path.unlink()
    assert "does not exist" in refusal(path, symbol="ES")


def test_a_large_file_is_hashed_once_until_any_byte_of_it_changes(tmp_path, cache_dir, monkeypatch):
    large, hashed = tmp_path / "large", []
    with large.open("wb") as file:
        file.truncate(17 << 20)
    monkeypatch.setattr(cache, "sha256_of", lambda path: hashed.append(path) or sha256_of(path))
    monkeypatch.setattr(cache, "time", SimpleNamespace(time_ns=lambda: 2**62))  # long after each write
    first, before = cache.file_digest(large, cache_dir), large.stat()
    assert (cache.file_digest(large, cache_dir), len(hashed)) == (first, 1)
    while large.stat().st_ctime_ns == before.st_ctime_ns:
        with large.open("r+b") as file:
            file.seek(100_000)
            file.write(b"x")
        os.utime(large, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache.file_digest(large, cache_dir) == sha256_of(large) != first


def test_an_interrupted_write_leaves_no_entry(state, path, cache_dir, monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(np, "save", interrupt)
        state(path)
    assert entries(cache_dir) == []
    assert state(path) == "built"


def test_the_loser_of_a_race_to_store_leaves_the_winners_entry(load, path, cache_dir):
    market = load(path, symbol="ES")
    (entry,) = entries(cache_dir)
    cache.store(market, entry)
    assert entries(cache_dir) == [entry]
    assert_same_bars(cache.fetch_market(entry), market)


def test_two_processes_may_build_at_once(cache_dir):
    command = [sys.executable, "-m", "data.precompute", "--json", "--cache-dir", cache_dir]
    builders = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(builder.communicate()[0]) | {"cache": ""} for builder in builders)
    assert first == second
    assert len(entries(cache_dir)) == 1


def test_a_damaged_entry_is_named_and_left_alone(load, refusal, path, cache_dir):
    load(path, symbol="ES")
    (entry,) = entries(cache_dir)
    os.truncate(entry / "features.npy", 200)
    assert f"{entry} cannot be used" in refusal(path, symbol="ES")
    assert entry.is_dir()


def test_a_cache_that_cannot_be_written_names_the_flag(path):
    with pytest.raises(DataError, match="Choose another --cache-dir"):
        load_market(Source(path, "ES", cache_dir=path))


def test_an_entry_serves_as_data_where_the_files_are_not(load, refusal, path, tmp_path):
    market, entry = load(path, symbol="ES"), tmp_path / "staged"
    cache.store(market, entry)
    path.unlink()
    assert load(entry, symbol="es").description == market.description | {"cache": "hit"}
    assert "no other data flag" in refusal(entry, bar="5m")
    assert "a built market of ES" in refusal(entry, symbol="NQ")
    record = json.loads((entry / cache.RECORD).read_text())
    saved(entry / cache.RECORD, json.dumps(record | {"format": 99}))
    assert "it has format 99" in refusal(entry)
