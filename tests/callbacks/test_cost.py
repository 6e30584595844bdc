import pytest

from callbacks.monitor import Budget
from ops.heartbeat import Heartbeat


def test_half_an_hour_at_two_dollars_is_one_and_a_quarter_done_projects_four():
    figures = Budget(2.0, None).figures(1800, Heartbeat(), 0.25)
    assert (figures["spent_usd"], figures["projected_usd"]) == (1.0, 4.0)
    assert Budget(2.0, None).figures(1800, Heartbeat(), 0)["projected_usd"] is None


def test_a_resume_on_a_dearer_pod_keeps_the_earlier_spend_at_its_price():
    figures = Budget(3.0, None).figures(3600, Heartbeat(seconds=3600, cost={"spent_usd": 1.0}), 0.5)
    assert (figures["spent_usd"], figures["projected_usd"]) == (1 + 3, 1 + 3 + 2 * 3)


@pytest.mark.parametrize(("spent", "level"), [(4.99, None), (5, "warn"), (9.99, "warn"), (10, "stop")])
def test_the_budget_warns_at_half_and_stops_at_the_limit(spent, level):
    assert (Budget(1.0, 10.0).judge(spent) or {}).get("level") == level
