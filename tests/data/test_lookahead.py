import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.errors import DataError
from data.features.built_in import FEATURE_NAMES, compute_features
from data.features.causality import altered_after, check_no_lookahead
from data.simulated.market import Simulation, simulated_bars
from tests.data.samples import (
    START,
    bar,
    dbn_file,
    feature,
    python,
    quote,
    saved,
    wandering_bars,
    warnings_of,
)

BARS = simulated_bars(Simulation(sessions=3))
FEATURES = compute_features(BARS)[0]
IMPORTS = "import numpy as np\nfrom data.own_features import feature\n"


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(cut=st.integers(1, len(BARS) - 1), seed=st.integers(0, 2**32))
def test_altering_everything_after_a_time_leaves_earlier_features_identical(cut, seed):
    features = compute_features(altered_after(BARS, cut, np.random.default_rng(seed)))[0]
    np.testing.assert_array_equal(features[:cut], FEATURES[:cut])
    assert (features[cut:] != FEATURES[cut:]).any()


def test_real_bars_pass_the_check(nq_year):
    calls = []

    def compute(bars):
        calls.append(len(bars))
        return compute_features(bars)[0]

    check_no_lookahead(compute, FEATURE_NAMES, nq_year.bars[:20_000], cuts=10)
    assert len(calls) > 20


@pytest.mark.parametrize("seed", range(6))
def test_altering_the_files_after_a_time_leaves_the_front_month_and_the_book_before_it(load, tmp_path, seed):
    """Four sessions of two contracts, whose volumes decide the roll. The first picks its own leader."""
    minutes = [day * 1440 + minute for day in (0, 1, 2, 5) for minute in range(12)]
    cut = np.random.default_rng(seed).choice(minutes[12:])

    def market(name, future_seed):
        bars, book = [], []
        for minute in minutes:
            random = np.random.default_rng([minute, seed if minute < cut else future_seed])
            for symbol in ("ESH5", "ESM5"):
                price, sizes = 5000 + int(random.integers(20)) / 4, random.integers(1, 99, 3).tolist()
                bars.append(bar(minute, price, sizes[2] ** (1 if minute < cut else 3), symbol))
                level = (price, sizes[0], price + 0.25, sizes[1])
                book.append(quote(60 * minute, level, symbol=symbol, traded=(price, 1, "A")))
        book_file = dbn_file(tmp_path / name / "book.dbn", book, "mbp-10")
        return load(dbn_file(tmp_path / name / "bars.dbn", bars), symbol="ES", book=book_file)

    first, second = market("first", 100), market("second", 101)
    before = first.time_ns < START + cut * 60 * 10**9
    assert first.features.shape == (48, 50)
    np.testing.assert_array_equal(first.features[before], second.features[before])
    assert (first.features[~before] != second.features[~before]).any()


@pytest.mark.parametrize(
    "leak",
    [
        lambda bars: np.append(bars.close[1:], 0),
        lambda bars: bars.close - bars.close.mean(),
        lambda bars: np.convolve(bars.volume, np.ones(3), "same"),
        lambda bars: np.diff(bars.time_ns, append=bars.time_ns[-1]),
        lambda bars: np.append(bars.rolled[1:], False),
        lambda bars: np.arange(len(bars)) / len(bars),
    ],
    ids=["next close", "whole mean", "centred window", "next time", "next roll", "share of the series"],
)
def test_the_check_names_the_feature_that_reads_the_future(leak):
    def compute(bars):
        return np.column_stack([bars.close, leak(bars)])

    with pytest.raises(DataError, match="Look-ahead in leaky:"):
        check_no_lookahead(compute, ["sound", "leaky"], BARS)


@pytest.fixture
def own(tmp_path):
    """The arguments that load some bars with one feature of the user's own."""
    path = dbn_file(tmp_path / "a.dbn", wandering_bars(2000))

    def own(formula, name="mine"):
        text = f"{IMPORTS}@feature(bound=5)\ndef {name}(bars):\n    return {formula}\n"
        return path, {"symbol": "ES", "features": saved(tmp_path / "mine.py", text)}

    return own


def test_a_feature_of_ones_own_follows_the_others_clipped_and_an_edit_is_noticed(load, own):
    path, options = own("bars.volume")
    market = load(path, **options)
    assert market.feature_names == (*FEATURE_NAMES, "mine")
    assert feature(market, "mine")[:8].tolist() == [1, 2, 3, 4, 5, 5, 5, 1]
    own("np.cumsum(bars.volume) / 1e4")
    assert "depends on more than the last 1,441 bars" in warnings_of(load(path, **options))


@pytest.mark.parametrize(
    ("formula", "name", "cause"),
    [
        ("np.roll(bars.volume, -1)", "mine", "Look-ahead in mine"),
        ("bars.volume[1:]", "mine", "Return one value a bar"),
        ("bars.vol", "mine", "mine failed at line 5: AttributeError"),
        ("(", "mine", "SyntaxError"),
        ("bars.volume", "return_1", "the name return_1 is taken"),
    ],
)
def test_a_faulty_feature_is_refused_before_any_training(refusal, own, formula, name, cause):
    path, options = own(formula, name)
    assert cause in refusal(path, **options)


def test_the_command_checks_ones_own_features(own, cache_dir):
    def check(formula):
        path, options = own(formula)
        flags = [
            "--data",
            path,
            "--symbol",
            "ES",
            "--features",
            options["features"],
            "--cache-dir",
            cache_dir,
        ]
        return python("-m", "data.lookahead", *flags, "--cuts", 5)

    assert "No look-ahead found in 83 bar features" in check("bars.volume").stdout
    leaky = check("np.roll(bars.volume, -1) / 7")
    assert (leaky.returncode, "error: Look-ahead in mine" in leaky.stderr) == (1, True)
