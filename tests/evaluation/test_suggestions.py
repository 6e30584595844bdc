import pytest

from evaluation.diagnostics.suggestions import suggestions

HOLDOUT = {
    **{"verdict": "no edge", "doubts": [], "account_ended": None, "baselines": {}, "profit_p_value": 0.3},
    **{
        "timing_p_value": 0.3,
        "tries": 20,
        "sessions": 252,
        "trades": 300,
        "gross_pnl_usd": 10_000,
        "net_pnl_usd": 9_000,
        "max_drawdown_usd": 5_000,
    },
    **{"sharpe": 0.825, "detectable_sharpe": 1.65, "sharpe_interval": [0.5, 3.0]},
    **{"typical_move_usd": 100, "round_trip_usd": 10, "tradable_share": 1},
    "cost_sensitivity": {"one_bar_later": {"net_pnl_usd": 8_000}, "break_even_multiple": 10},
}
LOSS = {"gross_pnl_usd": -2_000, "net_pnl_usd": -3_000, "sharpe": -0.5}
DATA = {"symbol": "ES", "simulated": False, "bar": "1d"}
SETTINGS = {"train.algo": "dqn", "learner.kind": "forecast", "learner.signals": 4}
OVERFIT = {"trials": 16, "scored": 16, "overfitting_probability": 0.7, "best_sharpe": 1, "hurdle_sharpe": 1.2}


def told(search=None, **changes):
    summary = {"holdout": HOLDOUT | changes, "data": DATA, "search": search}
    return suggestions(summary, SETTINGS)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, "takes about 1,010 sessions to show"),  # half the Sharpe ratio takes four times 252
        (LOSS, "It lost $2,000 before costs"),
        ({"net_pnl_usd": -500}, "It made $10,000 before costs of $10,500. Make it trade less"),
        ({"profit_p_value": 0.01}, "may have come from the side that it held"),
        ({"profit_p_value": 0.023, "timing_p_value": 0.01}, "20 tries"),
        (
            {"verdict": "edge", "cost_sensitivity": {"one_bar_later": {"net_pnl_usd": 650}}},
            "only if your orders fill at the very next open",
        ),
        ({"trades": 0}, "found nothing worth a trade"),
        ({"trades": 0, "round_trip_usd": 80}, "80% of a bar's typical move"),
        ({"trades": 0, "tradable_share": 0}, "env.trading_hours holds none"),
        (
            {"trades": 0, "without_staying_out": HOLDOUT | LOSS},
            "At full size it would have lost $2,000",
        ),
        ({"trades": 0, "without_staying_out": HOLDOUT}, "it would have reached a Sharpe ratio of 0.82"),
        ({"trades": 0, "without_staying_out": HOLDOUT | {"sharpe": 2}}, "the evidence before it kept it out"),
        ({"sharpe": 2}, "It made $9,000, but that failed the profit test"),
        ({"net_pnl_usd": -500}, "try env.decision_bars=3, with"),  # no bar is longer than a day
        ({"verdict": "too little data", "sessions": 5}, "Add data: 5 sessions"),
        ({"verdict": "edge"}, "Paper-trade it"),
    ],
)
def test_each_outcome_gets_the_one_suggestion_that_follows_from_it(changes, said):
    (suggestion,) = told(**changes)
    assert said in suggestion


def test_an_edge_that_needs_the_next_open_is_never_sent_to_paper_without_that_condition():
    late = {"one_bar_later": {"net_pnl_usd": 650}}
    assert all(
        "next open" in each for each in told(verdict="edge", doubts=["too good"], cost_sensitivity=late)
    )


def test_a_loss_before_costs_is_never_told_to_trade_less():
    assert not any(word in " ".join(told(**LOSS)) for word in ("trade less", "decision_bars", "--bar"))


def test_there_are_three_at_most_and_a_ruined_account_is_not_sent_to_paper():
    ended = {"account_ended": {"date": "2025-01-02"}, "baselines": {"ridge": {"sharpe": 2}}}
    found = told(OVERFIT, verdict="edge", doubts=["too good"], **ended)
    assert len(found) == 3
    assert "a live feed cannot leak" in found[0] and "ended on 2025-01-02" in found[1] and "ridge" in found[2]


def test_without_a_holdout_they_come_from_validation():
    found = suggestions({"status": "complete", "holdout": None, "data": DATA, "search": OVERFIT}, {})
    assert "no more than luck gives" in found[0] and "16 trials was no help" in found[1]
    assert suggestions({"status": "failed", "search": None}, {}) == []


def test_a_validation_that_is_too_good_or_unchecked_is_not_sent_to_the_holdout():
    search, data = OVERFIT | {"best_sharpe": 17, "scored": 1}, DATA | {"other_data": ["es.csv"]}
    other, too_good = suggestions({"status": "complete", "data": data, "search": search}, {})
    assert "es.csv" in other and "too good to take on trust: a Sharpe ratio of 17.00" in too_good


def test_ppo_is_told_of_settings_that_go_together():
    summary = {"holdout": HOLDOUT | {"baselines": {"ridge": {"sharpe": 2}}}, "data": DATA}
    settings = SETTINGS | {"train.algo": "ppo", "learner.kind": "classic"}
    assert "train.algo=dqn and learner.kind=forecast" in suggestions(summary, settings)[1]


def test_a_charge_for_unseen_rolls_is_named_before_other_costs():
    first, _ = told(assumed_gaps_usd=4200, net_pnl_usd=-500)
    assert ("$4,200" in first, "--adjusted" in first) == (True, True)
