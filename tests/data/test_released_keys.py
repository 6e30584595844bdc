"""What release 0.1.0 made of these files. The keys and fingerprints were printed by its code."""

import pytest

from data.load import load_markets
from data.source import Source
from tests.data.tables import daily_file
from tests.data.test_exchanges import BRENT, sessions


def beside_others(folder):
    daily_file(folder / "NG.csv", seed=1)
    daily_file(folder / "ES.csv")
    return {"symbol": "ES"}


def with_a_root_in_its_name(folder):
    daily_file(folder / "PA_bars.csv")
    return {"symbol": "NQ"}


def not_built_in_then(folder):
    daily_file(folder / "corn.csv")
    return {"symbol": "ZC", "tick_size": 0.25, "point_value": 50}


def held_into_delivery(folder):
    sessions(folder / "a.dbn", "2025-02-24", {"ZNH5": [9] * 7, "ZNM5": [5] * 7})
    return {}


def one_contract_of_ice(folder):
    sessions(folder / "a.dbn", "2024-02-05", {"BRN FMJ0024!": [9] * 7})
    return BRENT


RELEASED = {
    beside_others: ("61ae6e6d652312855f8f31b6e69e745f", "f5229f090477cf23377460ac8d38910e"),
    with_a_root_in_its_name: ("dd17edeceb452d75652deea44f281376", "2060252ea560badaf025e89339d17767"),
    not_built_in_then: ("230b3a230f457121bbbcf025885c47fb", "9df15d729740ed55d698f3a20b5ea02c"),
    held_into_delivery: ("940d6f180e67d7c07543303b286798ac", "3f9e0e92f2a2b84af386454905d958f6"),
    one_contract_of_ice: ("ef19a9ee2a2005af6b67d1c132fe1503", "1a2c842cc878189a131f2456e07815b3"),
}


@pytest.mark.parametrize("files", [beside_others, with_a_root_in_its_name])
def test_files_that_are_read_as_before_keep_their_fingerprint(load, tmp_path, files):
    assert load(tmp_path, **files(tmp_path)).description["fingerprint"] == RELEASED[files][1]


@pytest.mark.parametrize("files", [not_built_in_then, held_into_delivery, one_contract_of_ice])
@pytest.mark.parametrize("entry_is_there", [False, True])
def test_a_run_still_finds_data_that_is_now_read_otherwise(tmp_path, cache_dir, files, entry_is_there):
    source, (key, fingerprint) = Source(tmp_path, cache_dir=cache_dir, **files(tmp_path)), RELEASED[files]
    if not entry_is_there:
        load_markets(source)
    assert load_markets(source, fingerprint=fingerprint).description["fingerprint"] == fingerprint
    assert (cache_dir / "markets" / key).is_dir()
    today = load_markets(source).description["fingerprint"]
    assert today != fingerprint
    assert load_markets(source, fingerprint="of other data").description["fingerprint"] == today
