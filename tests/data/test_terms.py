import shutil

from data.instruments.contracts import CONTRACTS
from tests.data.samples import bar, dbn_file, saved, warnings_of


def terms(market):
    return market.contract.tick_size, market.contract.point_value_usd


def test_an_unknown_product_needs_its_terms(load, refusal, tmp_path):
    path = dbn_file(tmp_path / "a.dbn", [bar(0, 450)], ids={"ZRH5": 1})
    assert "Give --tick-size and --point-value" in refusal(path)
    assert "Give --point-value" in refusal(path, tick_size=0.25)
    assert "--tick-size must be a positive number" in refusal(path, tick_size=0, point_value=50)
    market = load(path, tick_size=0.25, point_value=50)
    assert terms(market) == (0.25, 50)
    assert "fee and margin of ZR are not built in" in warnings_of(market)


def test_a_definition_beside_the_data_gives_the_terms_and_flags_beat_it(
    load, refusal, shared, tmp_path, monkeypatch
):
    monkeypatch.delitem(CONTRACTS, "ES")
    path = saved(tmp_path / "bars.csv", "2025-03-12T14:30:00Z,1,1,1,1,1\n")
    for other in ("futspread", "opt"):
        shutil.copy(shared / "book" / "definitions" / f"definition-glbx-es-{other}.dbn.zst", tmp_path)
    assert "not built in" in refusal(path, symbol="ES")
    shutil.copy(shared / "book" / "definitions" / "definition-glbx-es-fut.dbn.zst", tmp_path)
    assert terms(load(path, symbol="ES")) == terms(load(tmp_path, symbol="ES")) == (0.25, 50)
    assert terms(load(path, symbol="ES", point_value=5)) == (0.25, 5)
