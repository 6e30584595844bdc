import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from algos.forecast.beliefs import beliefs_of
from algos.forecast.fitting import new_network
from algos.forecast.memory import Memory
from algos.forecast.network import GAIN, TERMS_A_SIGNAL, ForecastNetwork
from algos.job import Fold
from algos.policy import Policy, Size
from data.times import DAY_NS
from data.universe import as_universe
from envs.pool import Pool
from envs.rules import Window, observed
from evaluation.beliefs.added import gain_over
from evaluation.beliefs.tables import BeliefTables
from evaluation.beliefs.titles import signal_title
from evaluation.beliefs.words import words_for
from evaluation.report.page import write_backtest_report
from evaluation.report.templates import template
from evaluation.result import Result
from evaluation.strategies.agent import Agent
from evaluation.strategies.rules import Rule
from tests.evaluation.made import restless_policy, result_of
from tests.evaluation.test_report import MARKUP, visible
from tests.markets import zigzag
from tests.training import forecast_job, market, sessions

NAMES = ("rule.trend_16", "rule.breakout_80", "rule.overnight_drift", "mine", "rsi_14", "class.soft+fruit")
DOCSTRINGS = {"mine": "Fades a bar."}
CHICAGO, CME_OPEN = "America/Chicago", -7 * 60
FOLDS = (Fold(Window(50, 400), Window(400, 450)), Fold(Window(50, 550), Window(550, 600)))
WINDOWS = (Window(450, 600), Window(600, 780))


def empty(bar_minutes=5):
    shape = {"observation": 8, "features": 6, "columns": (6, 7, 0, 1), "hidden": (2,), "actions": 3}
    shape |= {"max_position": 1, "signals": 2, "atoms": 3, "gamma": 0.9, "decision_bars": 1, "classes": 1}
    return ForecastNetwork(2, bar_minutes=bar_minutes, **shape).requires_grad_(False)


def hand_set(bar_minutes=5):
    """A slope of 0.01 on the constant is a Sharpe ratio of 0.1. Its two members differ in two weights."""
    network = empty(bar_minutes)
    network.deviation[:] = 1
    network.mean[:, 0, 0] = 0.5
    network.sharpe_per_slope[:, :, 0] = torch.tensor([10, 20, 10, 1e-4, 10, 40, 5])
    network.first_slopes[:, 1:5, 0] = torch.tensor([0.005, 0.01, 0.3, 0.07])
    network.prior_mean[:, :6, 0] = torch.tensor([0.005, 0.005, 0.01, 0.3, 0.01, -0.003])
    network.linear_prior[:] = torch.eye(7)
    network.linear_weight[:, 1, 0] = torch.tensor([0.004, 0.006]) / GAIN
    network.class_prior[:, 2], network.linear_weight[:, 2, 1] = 0.5, -0.03 / GAIN
    network.memory[:], network.first_ns[:] = 1, DAY_NS * (18_262 + 365 * torch.arange(12))  # from 2020-01-01
    network.bet_weight[:, 2], network.risk[:], network.promise[:] = 3, 0.025, 0.8

    network.factors[:, 0, 0], network.shapes[:, 1, 0] = 5, 1
    network.hours[:, 31:36, 0] = torch.tensor([-0.1, -0.8, -1, -0.6, -0.4])
    network.evidence[:, 0] = torch.tensor([0.9, 5, 2.5, 0.75, 0.02])
    network.signal_weight[:, 0, 0] = torch.tensor([1.0, 3.0]) / GAIN
    network.signals_lasting[:, 0] = torch.tensor([0.5, 0.25, 0.125])
    return network


def believed(network):
    return beliefs_of(network, NAMES, ["mine"], CME_OPEN)


def words(*networks):
    return words_for(
        {str(number): believed(own) for number, own in enumerate(networks, 1)}, CHICAGO, "", DOCSTRINGS
    )


def test_weights_are_sharpe_ratios_and_the_mean_over_the_members():
    beliefs = believed(hand_set())
    rules = {name: [rule["before"], rule["after"]] for name, rule in beliefs["rules"].items()}
    assert [*rules] == ["rule.trend_16", "rule.breakout_80", "mine"]  # the overnight drift has no view
    assert np.array([*rules.values()]) == pytest.approx(np.array([[0.1, 0.2], [0.1, 0.1], [0.7, 0.1]]))
    assert [(rule["year"], rule["given"]) for rule in beliefs["rules"].values()] == [
        (2015, False),
        (2023, False),
        (None, True),
    ]
    assert beliefs["rules"]["rule.breakout_80"]["by_class"] == {"soft fruit": pytest.approx(-0.15)}
    assert beliefs["features"]["rsi_14"] == pytest.approx(-0.03)  # about its mean, however far that is from 0
    assert beliefs["drift"] == pytest.approx(0, abs=1e-7)  # the constant only makes up for the trend's mean
    assert beliefs["signals"][0]["weight"] == pytest.approx(2 * 0.02 * 10)
    assert [beliefs[name] for name in ("bet_decisions", "least_sharpe", "expected_sharpe")] == pytest.approx(
        [16, 0.25, 0.8]
    )


def test_members_of_a_blend_share_a_signal_by_its_term_and_not_by_its_place():
    network = hand_set()
    for table in (network.factors, network.shapes, network.hours):
        table[1, :, TERMS_A_SIGNAL] = table[1, :, 0]
    network.factors[1, 0, 0], network.evidence[1, 1] = 4, network.evidence[1, 0]
    network.signal_weight[1, 0, :2] = torch.tensor([5.0, 3.0]) / GAIN
    network.first_slopes[1], network.memory[1, :4] = 0, 0  # it trusts no rule, and has seen a break
    beliefs = believed(network)
    weights = {signal["features"][0]: signal["weight"] for signal in beliefs["signals"]}
    assert weights == pytest.approx({"rsi_14": (1 + 3) / 2 * 0.2, "mine": 5 / 2 * 0.2})
    assert (beliefs["rules"]["mine"]["before"], beliefs["break_date"]) == (pytest.approx(0.7 / 2), None)


def test_nothing_is_said_of_classes_that_were_not_allowed_to_differ():
    network = hand_set()
    network.linear_weight[..., 1] = 0
    assert words(network)["classes"].startswith("No asset class differs")
    network.class_prior[:] = 0
    assert words(network)["classes"] == ""


def test_a_network_that_has_weighed_no_evidence_has_no_beliefs():
    assert believed(empty()) is None


def test_a_signal_is_named_by_its_main_term_and_the_hours_that_have_half_its_weight():
    def titles(network, zone=CHICAGO, opens=CME_OPEN):
        return [signal_title(signal, zone) for signal in beliefs_of(network, NAMES, [], opens)["signals"]]

    network = hand_set()
    assert titles(network) == ["going against the sign of rsi_14 from 09:00 to 10:30 in Chicago"]
    assert titles(network, None, 0) == ["going against the sign of rsi_14 from 16:00 to 17:30 after the open"]
    assert titles(hand_set(bar_minutes=1440)) == ["going against the sign of rsi_14"]

    network.evidence[:, 1, 0], network.shapes[:, 0, TERMS_A_SIGNAL] = 0.3, 1
    assert titles(network)[1] == "a drift"  # with no trust its terms have no weight
    network.hours[:, [45, 0, 1], TERMS_A_SIGNAL] = 1
    assert titles(network)[1] == "a drift up from 15:30 to 18:00 in Chicago"
    network.hours[..., TERMS_A_SIGNAL] = 1
    network.factors[:, 0, [TERMS_A_SIGNAL, 3 * TERMS_A_SIGNAL]] = torch.tensor([4, 5])
    assert titles(network)[1] == "following mine times rsi_14"


@pytest.mark.parametrize(
    ("memory", "years", "date", "said"),
    [
        (Memory(), None, None, "as much"),
        (Memory(half_life=1.5), pytest.approx(1.5 * 365 / 365.25), None, "18 months"),
        (Memory(half_life=6), pytest.approx(6 * 365 / 365.25, rel=1e-5), None, "6.0 years"),
        (Memory(since=1), None, "2020-12-31", "2020-12-31"),
        (Memory(since=11), None, "2030-12-29", "2030-12-29"),
    ],
)
def test_a_memory_is_given_in_time(memory, years, date, said):
    network = hand_set()
    network.memory[:] = memory.weights()
    assert (believed(network)["half_life_years"], believed(network)["break_date"]) == (years, date)
    assert said in words(network)["memory"]


def test_the_words_sum_a_familys_weights_and_rank_them():
    said = words(hand_set())
    places = [said["relies_on"].index(text) for text in ("(0.40)", "2 trend rules (0.30)", "mine (0.10)")]
    assert places == sorted(places)
    assert "cut your rule mine from 0.70 to 0.10" in said["moved"]
    assert "raised the 2 trend rules from 0.20 to 0.30" in said["moved"]
    assert "0.15 on the 2 trend rules in soft fruit" in said["classes"]
    assert "rsi_14 (-0.03)" in said["features"]
    assert said["terms"].startswith("rsi_14 is the relative strength index")  # which its signal reads


@pytest.mark.parametrize(
    ("t_value", "said"), [(2.5, "held (t = 2.5)"), (1.5, "faintly"), (-1, "not hold"), (0, "no later bars")]
)
def test_a_signal_is_judged_by_later_bars_alone(t_value, said):
    network = hand_set()
    network.evidence[:, 0, 2] = t_value
    assert said in words(network)["found"]


def test_the_tables_have_a_column_for_each_window_and_a_gap_where_a_signal_was_not_found():
    later = hand_set()
    later.evidence[:], later.prior_mean[:, 4] = 0, 0.05
    record = {"windows": {"1": believed(hand_set()), "2": believed(later)}, "hour_zone": CHICAGO, "added": {}}
    tables = BeliefTables(record | {"words": words(hand_set(), later)}, DOCSTRINGS)
    assert tables.rules.iloc[0][["before", "1", "2"]].tolist() == pytest.approx([0.7, 0.1, 0.5])
    assert tables.signal_weights.iloc[0].tolist() == pytest.approx([0.4, math.nan], nan_ok=True)
    assert tables.rules.loc["mine", "meaning"] == "Fades a bar."
    assert "relative strength" in tables.signals["meaning"][0]
    assert tables.by_class.loc["rule.breakout_80", "soft fruit"] == pytest.approx(-0.05)
    assert "no signal" in repr(tables) and "in 1 of" in repr(tables) and tables.added.empty


def test_a_gain_has_the_error_of_its_pairs_and_a_larger_bet_adds_no_sharpe_ratio():
    rival, other = np.tile([3.0, -1, 3, -1], 25), np.tile([2.0, 2, -2, -2], 25)
    deviation = 2 * math.sqrt(100 / 99)
    gain = gain_over(rival, other + 2, 100)
    assert [gain["sharpe"], gain["sharpe_error"]] == pytest.approx([10 / deviation, math.sqrt(2)])
    assert [gain["net_pnl_usd"], gain["net_pnl_error_usd"]] == pytest.approx(
        [100, deviation * math.sqrt(200)]
    )
    shown = [gain_over(rival, other + mean, 100)["is_shown"] for mean in (0, 0.5, 1.5, 2)]
    assert shown == [True, False, False, True]  # 3.5 and 1.8 errors, either way

    larger = gain_over(rival, 3 * rival, 100)
    assert (larger["sharpe"], larger["net_pnl_usd"], larger["is_shown"]) == (pytest.approx(0), 200, False)
    assert gain_over(rival[:19], other[:19], 100)["sharpe_error"] is None


@pytest.fixture(scope="module")
def result():
    """Of a real-looking market, with a rule of the user's whose name is markup. It has its priors alone."""
    daily = zigzag(days=780, signs=np.random.default_rng(0).choice([-1, 1], 780))
    own = np.sign(daily.features[:, :1])
    daily = replace(
        daily,
        features=np.hstack((daily.features, own)),
        feature_names=(*daily.feature_names, MARKUP),
        feature_bounds=(*daily.feature_bounds, 2.0),
    )
    env = {"feature_set": 3, "feature_groups": ("rules",), "rules": (MARKUP,), "initial_cash_usd": 1e6}
    job = forecast_job(FOLDS, env=env, train={"fast": False})
    universe = observed(as_universe(daily), job.settings.env)
    policy = Policy.of(new_network(Pool(universe, job.settings.env), job), universe, job, 0)
    return result_of(universe, policy, WINDOWS).knowing(importance=None)


def test_what_it_added_is_its_own_figure_less_the_rivals(result):
    summary = json.loads(json.dumps(result.summary, allow_nan=False))
    assert [*summary["beliefs"]["added"]] == ["library", MARKUP]
    for name, added in summary["beliefs"]["added"].items():
        for figure in ("sharpe", "net_pnl_usd"):
            assert added[figure] == pytest.approx(summary[figure] - summary["baselines"][name][figure])
        parts = [gain["net_pnl_usd"] for gain in added["by_window"].values()]
        assert len(parts) == 2 and sum(parts) == pytest.approx(added["net_pnl_usd"])
    assert result.beliefs.rules.loc[MARKUP, "before"] == pytest.approx(0.7)


def test_weights_are_at_full_size_and_staying_out_adds_the_rivals_loss(result):
    agent = Agent(result.strategy.policy.sized([Size(0.0, "none"), Size(0.5, "half")]))
    smaller = Result.of(result.universe, agent, WINDOWS).knowing(baselines=result.baselines, importance=None)
    assert smaller.summary["beliefs"]["windows"] == result.summary["beliefs"]["windows"]
    library = result.baselines["library"]
    made_usd = library.profit[library.rows_of(WINDOWS[0])].sum() / 1e6
    assert smaller.beliefs.added.loc[("library", "1"), "net_pnl_usd"] == pytest.approx(-made_usd) != 0


def test_on_its_training_bars_no_gain_is_called_more_than_luck(result):
    seen = Result.of(result.universe, Agent(result.strategy.policy.fold(1)), [Window(300, 550)])
    said = seen.knowing(importance=None).beliefs.words["added"]
    assert "no test" in said and "luck" not in said and "no test" not in result.beliefs.words["added"]


def test_the_page_and_the_terminal_say_it_and_a_users_name_stays_text(result, tmp_path):
    write_backtest_report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    section = page.partition('<section id="beliefs">')[2].partition("</section>")[0]
    assert "<img" not in section and f"your rule {MARKUP} (given) - 0.70" in visible(section)
    assert "16-day trend 2015" in visible(section) and "nan" not in visible(section).split()
    for sentence in (result.beliefs.words["relies_on"], result.beliefs.words["added"], "the library (2024)"):
        assert sentence in visible(page) and sentence in result.text


def test_a_rule_and_the_classic_learner_have_hindsight_and_no_beliefs(result):
    settings = result.strategy.settings
    rule = Result.of(result.universe, Rule(settings, "rule.trend_16"), WINDOWS).knowing(baselines={})
    assert rule.beliefs is None and "the 16-day trend (2015)" in rule.summary["hindsight"]
    policy = restless_policy(result.universe, FOLDS, train={"fast": False})
    classic = result_of(result.universe, policy, WINDOWS).knowing(baselines={}, importance=None)
    assert classic.beliefs is None and "(2008 to 2024)" in classic.summary["hindsight"]


def test_with_no_rule_and_no_signal_the_section_says_so_and_compares_nothing():
    job = forecast_job(learner={"signals": 0}, train={"fast": False})
    universe = as_universe(market())
    policy = Policy.of(new_network(Pool(universe, job.settings.env), job), universe, job, 0)
    result = result_of(universe, policy, [sessions(4, 5)]).knowing(baselines={})
    section = template("beliefs.html.jinja").render(holdout=result.summary, beliefs=result.beliefs, zip=zip)
    assert "no rule" in section and "no signal" in section and "added" not in section.lower()
    assert result.summary["hindsight"] is None
