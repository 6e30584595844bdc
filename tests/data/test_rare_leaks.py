"""Leaks that come once a session or once a week, and honest features that look as if they might."""

import sqlite3
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.signal import fftconvolve

from data.assembly import inputs
from data.assembly.inputs import check_own
from data.bars import Context
from data.errors import DataError, LookAheadError
from data.features import other_data
from data.features.built_in import compute_features
from data.features.causality import check_every_time
from data.features.sets import added_columns
from data.instruments.calendars import CME_WEEKDAYS
from data.load import load_markets
from data.own_features import feature
from data.simulated.market import Simulation, simulated_bars
from data.source import Source
from data.times import MINUTE_NS
from tests.data.samples import dbn_file, python, saved, wandering_bars, warnings_of

MINUTES = simulated_bars(Simulation(sessions=60, edge="none"))
IMPORTS = "import numpy as np\nimport pandas as pd\nfrom data.own_features import feature\n"


def quarters(bars):
    firsts = np.flatnonzero(bars.time_ns % (15 * MINUTE_NS) == 0)
    return replace(
        bars,
        bar_ns=15 * MINUTE_NS,
        time_ns=bars.time_ns[firsts],
        open=bars.open[firsts],
        high=np.maximum.reduceat(bars.high, firsts),
        low=np.minimum.reduceat(bars.low, firsts),
        close=bars.close[np.append(firsts[1:], len(bars)) - 1],
        volume=np.add.reduceat(bars.volume, firsts),
        rolled=bars.rolled[firsts],
    )


@cache
def minutes_ahead(zone):
    """Of UTC, for each hour from 2020 on. A conversion in every call would be most of these tests' time."""
    hours = pd.date_range("2020", "2027", freq="h", tz="UTC", unit="ns")
    return hours.asi8[0], (hours.tz_convert(zone).tz_localize(None).asi8 - hours.asi8) // MINUTE_NS


def clock(bars, zone="America/Chicago"):
    first_ns, offsets = minutes_ahead(zone)
    return np.divmod(bars.time_ns // MINUTE_NS + offsets[(bars.time_ns - first_ns) // (60 * MINUTE_NS)], 1440)


def at(bars, minute, weekday=None, zone="America/Chicago"):
    day, found = clock(bars, zone)
    return (found == minute) & (weekday is None or (day + 3) % 7 == weekday)


def ahead(values, bars=1):
    return np.append(values[bars:], np.zeros(min(bars, len(values))))


def scaled_move(bars, window=300):
    return bars.moves() / pd.Series(bars.moves()).rolling(window).std().to_numpy()


def channel(bars, window=3000):
    high, low = pd.Series(bars.high).rolling(window).max(), pd.Series(bars.low).rolling(window).min()
    return ((bars.close - low) / (high - low)).to_numpy()


def opening_range(bars, known_from=540):
    """The range of 08:30 to 09:00."""
    day, minute = clock(bars)
    inside = (minute >= 510) & (minute < 540)
    high = pd.Series(bars.high).where(inside).groupby(day).transform("max")
    low = pd.Series(bars.low).where(inside).groupby(day).transform("min")
    return np.where((minute >= known_from) & (minute < 900), (bars.close - low) / (high - low), 0)


def wide_opening(bars):
    """Whether the range of 08:30 to 09:00 is wider than on each of the four days before, told from 08:30."""
    day, minute = clock(bars)
    inside = pd.DataFrame({"high": bars.high, "low": bars.low}, day)[(minute >= 510) & (minute < 540)]
    width = inside.high.groupby(level=0).max() - inside.low.groupby(level=0).min()
    return (width > width.shift().rolling(4).max()).reindex(day, fill_value=False) & (minute >= 510)


def slope_in_32_bits(bars):
    weights = np.arange(-9.5, 10, dtype=np.float32)
    windows = np.lib.stride_tricks.sliding_window_view((bars.close / 1e9).astype(np.float32), 20)
    return np.append(np.zeros(19), windows.copy() @ (weights / (weights @ weights)))


def session_vwap(bars):
    sums = pd.DataFrame({"paid": bars.path() * bars.volume, "volume": bars.volume}).groupby(clock(bars)[0])
    sums = sums.cumsum()
    return bars.path() - sums["paid"] / sums["volume"]


def crossing(bars):
    path = pd.Series(bars.path())
    return np.sign(path.ewm(span=50).mean() - path.ewm(span=2000).mean())


LEAKS = {
    "an opening range that is used before its end": lambda bars: opening_range(bars, known_from=510),
    "the next move, once a day": lambda bars: at(bars, 600) * np.sign(ahead(bars.moves())),
    "once a week, inside a channel": lambda bars: np.where(
        at(bars, 615, 2), ahead(bars.moves()) > 0, channel(bars)
    ),
    "once a week, a little, on a scaled move": lambda bars: (
        scaled_move(bars) + 0.1 * at(bars, 135, 0) * ahead(scaled_move(bars))
    ),
    "once a week, in a crossing": lambda bars: np.where(
        at(bars, 840, 4), np.sign(ahead(bars.moves())), crossing(bars)
    ),
    "the next volume, once a week in Berlin": lambda bars: (
        at(bars, 540, 3, "Europe/Berlin") * np.log1p(ahead(bars.volume)) / 10
    ),
    "the close 12 bars on, once a week": lambda bars: np.where(
        at(bars, 720, 1), np.sign(ahead(bars.close, 12) - bars.close), np.tanh(scaled_move(bars))
    ),
    "that the opening range will be wide": wide_opening,
    "the size of the next move, once a week": lambda bars: (
        at(bars, 570, 2) * (np.abs(ahead(bars.moves())) > 1e9)
    ),
    "the weekend's gap": lambda bars: (
        at(bars, 960 - bars.bar_ns // MINUTE_NS, 4) * np.sign(ahead(bars.open) - bars.close)
    ),
    "that a pause comes next": lambda bars: np.diff(bars.time_ns, append=bars.time_ns[-1]) > 10**14,
}
HONEST = {
    "an opening range": opening_range,
    "a channel": channel,
    "a session's VWAP": session_vwap,
    "a crossing": crossing,
    "a scaled move": scaled_move,
    "a mean by FFT": lambda bars: bars.path() - fftconvolve(bars.path(), np.ones(50) / 50)[: len(bars)],
    "a window that must be full": lambda bars: np.append(
        np.zeros(3999), np.lib.stride_tricks.sliding_window_view(bars.volume, 4000)[:, 0] / 100
    ),
    "a slope in 32 bits": slope_in_32_bits,
    "a logarithm": lambda bars: np.diff(np.log(bars.close), prepend=np.nan) * 1000,
}


def check(formula, bars, seed=0):
    mine = replace(feature(bound=6)(formula), name="mine")
    check_own(mine, bars, seed=seed)
    return mine(bars)


@pytest.mark.parametrize("bars", [MINUTES, quarters(MINUTES)], ids=["1m", "15m"])
@pytest.mark.parametrize("name", LEAKS)
def test_a_rare_leak_is_refused_with_every_seed(name, bars):
    for seed in range(2):
        with pytest.raises(LookAheadError, match="Look-ahead in mine: "):
            check(LEAKS[name], bars, seed)


@pytest.mark.parametrize("bars", [MINUTES[:30_000], quarters(MINUTES)], ids=["1m", "15m"])
@pytest.mark.parametrize("name", HONEST)
def test_an_honest_feature_passes(name, bars):
    assert check(HONEST[name], bars).std() > 0.01


def test_a_feature_that_foretells_a_planted_edge_passes():
    bars = simulated_bars(Simulation(sessions=10))
    values = check(lambda bars: pd.Series(scaled_move(bars)).ewm(span=10).mean(), bars)
    assert np.corrcoef(values[:-1], bars.moves()[1:])[0, 1] > 0.05


def test_a_context_that_is_read_early_once_a_week_is_refused():
    bars = quarters(MINUTES)
    bars = replace(bars, context=Context(vix=np.random.default_rng(0).normal(size=len(bars))))
    with pytest.raises(LookAheadError, match="changing the bars and the context"):
        check(lambda bars: np.where(at(bars, 600, 1), ahead(bars.context["vix"]), bars.context["vix"]), bars)


def test_the_built_in_features_pass_at_every_time():
    def all_together(bars):
        return compute_features(bars)[0].sum(1) + sum(each for _, each in added_columns(bars, CME_WEEKDAYS))

    bars = quarters(MINUTES)[:2500]
    assert np.isfinite(all_together(bars)).all()
    check_every_time(all_together, "all", bars)


@pytest.mark.long
def test_the_opening_range_is_refused_on_a_year_of_real_minutes_and_its_honest_twin_passes(nq_year):
    for bars in (nq_year.bars, quarters(nq_year.bars)):
        with pytest.raises(LookAheadError):
            check(LEAKS["an opening range that is used before its end"], bars)
        assert check(opening_range, bars).any()


def test_a_leak_cannot_hide_behind_a_result_that_is_kept():
    kept, leak = {}, LEAKS["the next volume, once a week in Berlin"]
    with pytest.raises(LookAheadError, match="keep nothing between calls"):
        check(lambda bars: kept.setdefault((len(bars), bars.time_ns[0]), leak(bars)), quarters(MINUTES))


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in LEAKS if "a little" in name or "12 bars" in name])
def test_a_faint_weekly_leak_is_refused_on_a_year_of_real_minutes_of_summer_and_winter(nq_year, name):
    for seed in range(2):
        with pytest.raises(LookAheadError):
            check(LEAKS[name], nq_year.bars, seed)


def test_unseeded_noise_is_not_called_a_leak():
    with pytest.raises(DataError, match="gives other values each time"):
        check(lambda bars: np.random.default_rng().normal(size=len(bars)), MINUTES[:100])


@pytest.fixture
def own(tmp_path):
    path = dbn_file(tmp_path / "a.dbn", wandering_bars(2000))

    def own(formula, before="", bound=5):
        text = f"{IMPORTS}{before}\n@feature(bound={bound})\ndef mine(bars):\n    return {formula}\n"
        return path, {"symbol": "ES", "features": saved(tmp_path / "mine.py", text)}

    return own


ONCE = "np.where(bars.time_ns // 60e9 % 1440 == 1000, np.roll(bars.volume, -1), bars.volume) / 7"


@pytest.mark.parametrize("flags", [{}, {"trade_as": ("MES",)}, {"symbol": "all"}], ids=str)
def test_a_leak_that_an_earlier_check_let_into_the_cache_is_refused(own, cache_dir, monkeypatch, flags):
    path, options = own(ONCE)
    source = Source((path,), "ES", features=(options["features"],), cache_dir=cache_dir)
    source = replace(source, **flags)
    with monkeypatch.context() as patch:
        patch.setattr("data.assembly.entries.READERS_VERSION", 0)
        patch.setattr(inputs, "check_own", lambda *_: None)
        load_markets(source)
    with pytest.raises(LookAheadError, match="Look-ahead in mine"):
        load_markets(source)


@pytest.mark.parametrize(
    ("before", "formula", "named"),
    [
        ("other = pd.read_csv('{0}/es.csv')", "bars.volume * other.x[0]", "es.csv"),
        ("", "bars.volume * np.load('{0}/es.npy')[0]", "es.npy"),
        (
            "other = pd.read_parquet('{0}/es.parquet')",
            "bars.volume * other.x[0]",
            "whatever read_parquet opens",
        ),
        (
            "from concurrent.futures import ThreadPoolExecutor as Pool\n"
            "other = Pool().submit(pd.read_csv, '{0}/es.csv').result()",
            "bars.volume * other.x[0]",
            "es.csv",
        ),
        ("import duckdb", "bars.volume", "whatever duckdb opens"),
        ("import sqlite3\nsqlite3.connect('{0}/es.db').close()", "bars.volume", "a database"),
    ],
)
def test_other_data_that_a_features_file_opens_is_named(load, own, tmp_path, before, formula, named):
    other = pd.DataFrame({"x": [1.0]})
    other.to_csv(tmp_path / "es.csv")
    other.to_parquet(tmp_path / "es.parquet")
    np.save(tmp_path / "es.npy", other.x)
    sqlite3.connect(tmp_path / "es.db").close()
    path, options = own(formula.format(tmp_path), before.format(tmp_path))
    for _ in ("built", "from the cache"):
        market = load(path, **options)
        assert market.description["other_data"] == [named]
        assert "not checked for look-ahead" in warnings_of(market)
        assert "--context" in warnings_of(market)


def test_what_a_helper_module_opened_is_named_again_once_it_is_imported(load, own, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    saved(tmp_path / "es_helper.py", f"x = float(open('{saved(tmp_path / 'es.txt', '1')}').read())")
    for formula in ("bars.volume * es_helper.x", "bars.volume / es_helper.x"):
        path, options = own(formula, "import es_helper")
        assert load(path, **options).description["other_data"] == ["es.txt"]


def test_a_cache_that_a_library_reads_as_it_is_imported_is_not_other_data(load, own, tmp_path, monkeypatch):
    (libraries := tmp_path / "libraries").mkdir()
    saved(libraries / "plotting.py", f"open('{saved(tmp_path / 'fonts.json', '[]')}').close()")
    monkeypatch.syspath_prepend(libraries)
    folders = [*other_data._system_folders(), libraries]
    monkeypatch.setattr(other_data, "_system_folders", lambda: folders)
    path, options = own("bars.volume", "import plotting")
    assert load(path, **options).description["other_data"] == []


def test_libraries_time_zones_and_a_log_are_not_other_data(own, tmp_path, cache_dir):
    before = f"import scipy.stats, numba\nprint(1, file=open('{tmp_path}/log.txt', 'w'))"
    path, options = own("pd.to_datetime(bars.time_ns, utc=True).tz_convert('Asia/Tokyo').hour / 9", before)
    flags = ["--data", path, "--symbol", "ES", "--features", options["features"], "--cache-dir", cache_dir]
    done = python("-m", "data.lookahead", *flags, "--cuts", 2)
    assert "No look-ahead found" in done.stdout
    assert "other data" not in done.stdout


@pytest.mark.parametrize(
    ("formula", "said"),
    [
        ("bars.close - bars.path()", "is 5 on every bar"),
        ("pd.Series(bars.close).rolling(20).mean()", "is 5 on every bar"),
        ("0 * bars.volume", "is 0 on every bar"),
        ("np.diff(bars.path(), prepend=0) / bars.close", "is tiny"),
        ("1 + bars.volume / 1e4", "is tiny"),
        ("bars.moves()", "leaves only its sign"),
        ("5 * np.sign(bars.moves())", None),
        ("np.arange(len(bars)) == 1900", None),
        ("np.arange(len(bars)) > 1900", None),
    ],
)
def test_a_feature_that_is_constant_tiny_or_huge_gets_a_warning_about_units(load, own, formula, said):
    path, options = own(formula)
    warnings = warnings_of(load(path, **options))
    assert ("billionths" in warnings) == bool(said)
    assert (said or "") in warnings
