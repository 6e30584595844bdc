from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.universe import as_universe
from ops.errors import RunError
from tests.markets import days, market_at
from tests.training import SESSION, market
from tune_configs.run.folds import split
from tune_configs.settings.schema import FoldSettings, HoldoutSettings

MARKET = as_universe(market(42))
FIRST = -(-MARKET.warmup_bars // SESSION)  # the first session after the warm-up


def in_sessions(*windows):
    return [(window.start / SESSION, window.end / SESSION) for window in windows]


def test_expanding_and_rolling_folds_end_where_the_holdout_starts():
    lengths = {"count": 2, "validation_sessions": 5, "gap_sessions": 1}
    expanding = split(MARKET, FoldSettings(**lengths), HoldoutSettings(windows=2))
    assert in_sessions(*expanding.holdout_windows) == [(34, 38), (38, 42)]
    assert [in_sessions(*fold) for fold in expanding.folds] == [
        [(FIRST, 23), (24, 29)],
        [(FIRST, 28), (29, 34)],
    ]
    rolling = split(MARKET, FoldSettings(mode="rolling", train_sessions=10, **lengths), HoldoutSettings())
    assert in_sessions(*(fold.train for fold in rolling.folds)) == [(13, 23), (18, 28)]


def test_a_date_pins_the_holdout():
    start = split(MARKET, FoldSettings(), HoldoutSettings(start=date(2024, 3, 11))).holdout.start
    assert MARKET.session[start - 1] < (date(2024, 3, 11) - date(1970, 1, 1)).days == MARKET.session[start]
    with pytest.raises(RunError, match="Move the date"):
        split(MARKET, FoldSettings(), HoldoutSettings(start=date(2030, 1, 1)))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.integers(1, 6),
    st.sampled_from(["expanding", "rolling"]),
    st.integers(0, 3),
    st.integers(1, 5),
    st.floats(0.05, 0.4),
)
def test_whatever_is_trained_or_chosen_lies_before_what_it_is_judged_on(count, mode, gap, windows, share):
    made = split(
        MARKET,
        FoldSettings(count=count, mode=mode, gap_sessions=gap),
        HoldoutSettings(windows=windows, share=share),
        keep="best",
    )
    judged_on = [made.holdout] * count + list(made.holdout_windows)
    for (train, validation), test in zip((*made.folds, *made.holdout_folds), judged_on, strict=True):
        assert MARKET.warmup_bars <= train.start < train.end == validation.start - gap * SESSION
        assert validation.start < validation.end <= test.start < test.end <= len(MARKET)
    assert made.holdout.end == made.refit_fold.train.end == len(MARKET)


@pytest.mark.parametrize("count", [1, 3, 7])
def test_too_little_data_says_exactly_how_much_is_needed(count):
    asked = FoldSettings(count=count), HoldoutSettings()
    with pytest.raises(RunError, match="Too little data") as refused:
        split(as_universe(market(4)), *asked)
    needed = int(str(refused.value).partition("at least ")[2].split()[0])
    assert len(split(as_universe(market(needed)), *asked).folds) == count
    with pytest.raises(RunError, match=f"at least {needed} are needed"):
        split(as_universe(market(needed - 1)), *asked)


@pytest.mark.parametrize(("mode", "starts"), [("expanding", [FIRST] * 3), ("rolling", [24, 28, 32])])
def test_each_window_and_the_refit_train_up_to_their_start_by_one_recipe(mode, starts):
    folds = FoldSettings(
        count=2, validation_sessions=5, mode=mode, train_sessions=10 if mode == "rolling" else None
    )
    made = split(MARKET, folds, HoldoutSettings(windows=2))
    trained = [fold.train for fold in (*made.holdout_folds, made.refit_fold)]
    assert in_sessions(*trained) == list(zip(starts, (34, 38, 42), strict=True))
    assert all(fold.validation.end == fold.train.end for fold in made.holdout_folds)


@pytest.mark.parametrize(("years", "held_out", "windows"), [(2, 0.4, 3), (6, 2.7, 3), (21, 4.2, 4)])
def test_with_many_years_the_holdout_can_show_a_sharpe_ratio_of_one_and_is_retrained_yearly(
    years, held_out, windows
):
    bars = market_at(days("2000-01-03", f"{1999 + years}-12-31", "09:00", "11:00", bar="1h"), bar="1h")
    made = split(as_universe(bars), FoldSettings(), HoldoutSettings())
    assert made.holdout.bars / len(bars) * years == pytest.approx(held_out, rel=0.15)
    assert len(made.holdout_windows) == windows
