from pathlib import Path

import pytest

from data.instruments.contracts import CONTRACTS
from envs.notices import TOO_SMALL
from evaluation.diagnostics.doubts import too_good
from evaluation.diagnostics.suggestions import suggestions
from ops.run_folder import RunFolder
from tune_configs.settings.dotted import build, flatten

HOLDOUT = {
    **{"verdict": "no edge", "doubts": [], "account_ended": None, "baselines": {}, "profit_p_value": 0.3},
    **{
        "timing_p_value": 0.3,
        "tries": 1,
        "sessions": 252,
        "trades": 300,
        "gross_pnl_usd": 10_000,
        "net_pnl_usd": 9_000,
        "max_drawdown_usd": 5_000,
    },
    **{"sharpe": 0.825, "detectable_sharpe": 1.65, "sharpe_interval": [0.5, 3.0]},
    **{"typical_move_usd": 100, "round_trip_usd": 10, "tradable_share": 1},
    "cost_sensitivity": {"one_bar_later": {"net_pnl_usd": 8_000}, "break_even_multiple": 10},
    "by_side": {"long": {"exposure": 0.45}, "short": {"exposure": 0.05}},
}
LOSS = {"gross_pnl_usd": -2_000, "net_pnl_usd": -3_000, "sharpe": -0.5}
DATA = {"symbol": "ES", "simulated": False, "bar": "1d", "sessions": 40, "sessions_a_year": 252}
DATA["contract"] = {"root": "ES", "point_value_usd": 50}
ENDED = {"date": "2025-01-02", "rule": "margin"}
SETTINGS = {"train.algo": "dqn", "learner.kind": "forecast", "learner.signals": 4}
OVERFIT = {"trials": 16, "scored": 16, "overfitting_probability": 0.7, "best_sharpe": 1, "hurdle_sharpe": 1.2}


def told(search=None, data=DATA, settings=SETTINGS, **changes):
    return suggestions({"holdout": HOLDOUT | changes, "data": data, "search": search}, settings)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, "about 4 years to tell from luck, and the holdout has 1. Add history"),  # (1.645 / 0.825) ** 2
        ({"sharpe": 0.135}, "about 148 years to tell from luck, and the holdout has 1. Add another market"),
        ({"tries": 20, "detectable_sharpe": 2.8}, "about 12 years"),  # (2.807 / 0.825) ** 2
        ({"net_pnl_usd": 100, "gross_pnl_usd": 300, "sharpe": 0.02}, "lower costs are no cure"),
        (LOSS, "It lost $2,000 before costs"),
        ({"net_pnl_usd": -500}, "It made $10,000 before costs of $10,500. Make it trade less"),
        ({"profit_p_value": 0.01}, "may have come from the side that it held"),
        ({"profit_p_value": 0.023, "timing_p_value": 0.01, "tries": 20}, "20 tries"),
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
    ended = {"account_ended": ENDED, "baselines": {"ridge": {"sharpe": 2}}}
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


def test_failed_timing_is_blamed_on_a_side_only_if_one_was_held_and_asks_nothing_of_the_market():
    both = {"long": {"exposure": 0.3}, "short": {"exposure": 0.2}}
    [leaning], [even] = told(profit_p_value=0.01), told(profit_p_value=0.01, by_side=both)
    assert "long on 90%" in leaning and "both sides" in even and "side that it held" not in even
    assert "rose" not in leaning + even
    [confined] = told(profit_p_value=0.01, settings=SETTINGS | {"env.sides": "long"})
    assert "env.sides=both" in confined and "env.sides" not in leaning


@pytest.mark.parametrize("delay", [0, 2])
def test_an_edge_that_is_gone_one_bar_later_is_told_of_a_delay_and_not_of_slippage(delay):
    costs = {"one_bar_later": {"net_pnl_usd": 650}, "break_even_multiple": 1.5, "delay_bars": delay}
    [said] = told(verdict="edge", cost_sensitivity=costs)
    assert f"env.delay_bars={delay + 1}" in said and "slippage" not in said


@pytest.mark.parametrize(
    ("root", "settings", "rule", "fix", "not_said"),
    [
        ("ES", {}, "margin", "--trade-as", "trailing"),
        ("MES", {}, "margin", "env.initial_cash_usd", "--trade-as"),
        ("MES", {}, "trailing_drawdown", "env.trailing_drawdown_usd", "env.initial_cash_usd"),
        ("ES", {"env.max_position": 3}, "margin", "env.max_position", "--trade-as"),
        ("ES", {"env.target_volatility": 0.5}, "margin", "env.target_volatility", "env.initial_cash_usd"),
    ],
)
def test_an_account_that_ended_is_told_only_what_would_have_saved_it(root, settings, rule, fix, not_said):
    data = DATA | {"contract": vars(CONTRACTS[root])}
    passed = {"profit_p_value": 0.01, "timing_p_value": 0.01}  # so neither tries nor luck are to blame
    [said] = told(None, data, SETTINGS | settings, account_ended=ENDED | {"rule": rule}, **passed)
    assert fix in said and not_said not in said


@pytest.mark.parametrize(
    ("feature", "is_doubted"),
    [("rule.noise_area", False), ("cash.gap", False), ("mine", True), ("context.vix.level", True)],
)
def test_only_a_feature_whose_timing_rests_on_the_user_is_suspected_of_a_leak(feature, is_doubted):
    importance = {"net_pnl_usd": 9_000, "features": {feature: {"worth_usd": 8_000, "error_usd": 1_000}}}
    assert bool([*too_good(1.3, importance, {})]) == is_doubted
    doubts = [*too_good(5, importance, {})]
    [said] = told(verdict="edge", doubts=doubts, importance=importance)
    assert ("leak" in doubts[0], f"when {feature} is known" in said) == (is_doubted, is_doubted)
    assert "warnings" not in said  # the data has none


def test_a_published_rule_that_did_better_is_named_beside_paper_trading():
    rivals = {"noise_area": {"sharpe": 1.6}, "library": {"sharpe": 0.4}, "buy_and_hold": {"sharpe": 2}}
    assert "--rule noise_area" in told(verdict="edge", sharpe=1.3, baselines=rivals)[1]
    assert len(told(verdict="edge", sharpe=1.7, baselines=rivals)) == 1


def test_the_cure_named_is_one_that_the_run_has():
    sized = SETTINGS | {"env.target_volatility": 0.1}
    assert "env.cost_aversion" in told(settings=sized, net_pnl_usd=-500)[0]
    assert "env.initial_cash_usd" in told(settings=sized, trades=0, notices=[f"{TOO_SMALL} to hold ES"])[0]
    assert "holdout.share" in told(data=DATA | {"sessions": 500}, verdict="too little data", sessions=5)[0]
    assert "trade less" not in " ".join(told(assumed_gaps_usd=9_000, net_pnl_usd=-500))


@pytest.mark.parametrize("file", sorted((Path(__file__).parents[1] / "released").glob("*/*/summary.json")))
def test_a_summary_that_a_release_stored_gets_advice_whatever_figures_it_lacks(file):
    folder = RunFolder(file.parent)
    summary = folder.read_summary()
    found = suggestions(summary, flatten(build(folder.read_plan()["settings"])))
    assert found or not summary["holdout"]
