"""Currencies with daily rates, asset classes, and the columns of costs and limits."""

import numpy as np
import pytest

from data.context.rates import read_rates
from data.errors import DataError
from data.instruments.contracts import CONTRACTS
from data.load import load_market
from data.readers.contracts_file import read_contracts
from data.source import Source

DATES = np.busday_offset("2024-01-02", np.arange(60))
RATES = 1 + np.arange(60) / 1000
TITLES = "symbol,tick_size,point_value"


def write(path, header, *columns):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))]))
    return path


@pytest.fixture
def load(tmp_path):
    close = 5000 + np.cumsum(np.random.default_rng(0).choice([-20, -7, 3, 25], 60))
    bars = write(
        tmp_path / "FESX.csv", "date,open,high,low,close", DATES, close - 1, close + 3, close - 4, close
    )

    def loaded(rates=None, name="EURUSD.csv", row="EUR,"):
        (terms := tmp_path / "terms.csv").write_text(f"{TITLES},currency,usd_rate\nFESX,1,10,{row}")
        fx = write(tmp_path / name, "date,rate", *rates) if rates else ()
        return load_market(Source(bars, contracts=terms, fx=fx, adjusted=True, cache_dir=tmp_path / "cache"))

    return loaded


def test_a_bar_has_the_last_rate_of_an_earlier_date(load):
    market = load((DATES, RATES))
    assert np.array_equal(market.usd_rate, [np.nan, *RATES[:-1]], equal_nan=True)
    assert market.description["contract"]["point_value_usd"] == 10 * RATES[-2]
    assert load((DATES, RATES + 0.1)).description["fingerprint"] != market.description["fingerprint"]


def test_a_file_named_for_the_inverse_is_turned_over(load):
    assert load((DATES, 1 / RATES), "USDEUR.csv").usd_rate[1:] == pytest.approx(RATES[:-1])


@pytest.mark.parametrize(
    ("kept", "expected", "date"),
    [
        (np.s_[30:], [np.nan] * 31 + [*RATES[30:-1]], DATES[30]),
        (np.s_[:30], [np.nan, *RATES[:30], *[RATES[29]] * 29], DATES[29]),
        (np.r_[:10, 40:60], [np.nan, *RATES[:10], *[RATES[9]] * 30, *RATES[40:-1]], DATES[9]),
    ],
)
def test_no_later_rate_stands_in_for_a_missing_one(load, kept, expected, date):
    market = load((DATES[kept], RATES[kept]))
    assert np.array_equal(market.usd_rate, expected, equal_nan=True)
    assert any("EURUSD" in text and str(date) in text for text in market.description["warnings"])


def test_a_constant_rate_holds_where_there_are_no_daily_ones(load):
    for market in (load(row="EUR,1.25"), load((DATES, RATES), "GBPUSD.csv", "EUR,1.25")):
        assert market.usd_rate is None and market.point_usd == 12.5
    assert load((DATES, RATES), row="EUR,1.25").point_usd[5] == 10 * RATES[4]


@pytest.mark.parametrize(
    ("rates", "name", "row", "word"),
    [
        (None, "", "EUR,", "--fx"),
        ((DATES, RATES), "GBPUSD.csv", "EUR,", "EURUSD.csv"),
        ((DATES, RATES), "rates.csv", "EUR,", "EURUSD.csv"),
        ((DATES, 150 * RATES), "JPYUSD.csv", "JPY,", "USDJPY"),
        ((DATES + 400, RATES), "EURUSD.csv", "EUR,", "2025-02-05"),
        ((DATES, np.where(DATES[7] == DATES, 10.07, RATES)), "EURUSD.csv", "EUR,", "2024-01-11"),
    ],
)
def test_rates_that_cannot_be_used_are_refused(load, rates, name, row, word):
    with pytest.raises(DataError, match=word):
        load(rates, name, row)


@pytest.mark.parametrize(
    "text",
    [
        "DATETIME,PRICE\n2024-01-15 00:00:00,1.25\n2024-01-16 14:00:00,1.4\n2024-01-16 23:00:00,1.5\n",
        "Euro in dollars\n\nDate;Close\n16.01.2024;1,50\n15.01.2024;1,25\n;\n",
        "Date,Open,High,Low,Close,Adj Close,Volume\n2024-01-15,1,2,1,1.25,1.25,0\n2024-01-16,1,2,1,1.5,1.5,0",
        "observation_date,DEXUSEU\n2024-01-12,.\n2024-01-15,1.25\n2024-01-16,1.5\n2024-01-17,0\n",
        "date,close\n2024-01-15 00:00:00+09:00,1.25\n2024-01-16 00:00:00+09:00,1.5\n",
        "20240115,1.25\n20240116,1.5\n",
    ],
)
def test_rates_are_read_as_people_save_them(tmp_path, text):
    (path := tmp_path / "eurusd=x.csv").write_text(text)
    rates = read_rates(path, "EUR")
    assert rates.days.astype("datetime64[D]").astype(str).tolist() == ["2024-01-15", "2024-01-16"]
    assert rates.usd.tolist() == [1.25, 1.5]


def test_a_daily_bar_that_is_stamped_the_evening_before_has_its_own_date(tmp_path):
    seconds = DATES.astype("datetime64[s]").astype(np.int64) - 2 * 3600
    rates = read_rates(write(tmp_path / "EURUSD.csv", "time,close", seconds, RATES), "EUR")
    assert np.array_equal(rates.days, DATES.astype(np.int64))


def test_every_built_in_product_has_its_asset_class():
    classes = {root: contract.asset_class for root, contract in CONTRACTS.items()}
    assert all(classes.values())
    some = {"MNQ": "Equity", "ZN": "Bond", "6J": "FX", "LE": "Ags", "HG": "Metals", "NG": "OilGas"}
    assert some.items() <= classes.items()


def test_a_class_is_one_in_any_letter_case(tmp_path):
    names = ["oilgas", "fx", "Softs", "SOFTS", ""]
    path = write(tmp_path / "terms.csv", f"{TITLES},Asset Class", "ABCDE", [1] * 5, [1] * 5, names)
    assert [row.asset_class for row in read_contracts(path).values()] == [
        "OilGas",
        "FX",
        "Softs",
        "Softs",
        "",
    ]


@pytest.mark.parametrize(
    "title",
    [
        *(
            "slippage",
            "half_spread",
            "cost_bps",
            "fee_eur",
            "Clearing charge",
            "PerBlock",
            "maintenance_margin",
        ),
        *("position_limit", "max_lots", "Max Notional", "cap", "stop_loss", "long_only", "max_daily_loss"),
        *("Clearing", "Percentage", "Gebühr", "stamp_duty", "maint", "profit_target", "pos_size", "lots"),
        *("pos_lim", "brok", "ADV cap"),
    ],
)
def test_a_column_like_a_cost_or_a_limit_is_refused_by_name(tmp_path, title):
    (path := tmp_path / "terms.csv").write_text(f"{TITLES},margin_usd,{title}\nZN,1,1,100,2")
    with pytest.raises(DataError, match=title):
        read_contracts(path)


def test_the_users_own_columns_are_no_costs(tmp_path):
    (path := tmp_path / "terms.csv").write_text(f"{TITLES},comment,feed,clearing,tick_value\nZN,1,1,a,b,c,1")
    assert read_contracts(path)["ZN"].fee_usd is None
