"""The file of docs/research.md, as a user would save it."""

import pytest

from algos.forecast.forecasters import FORECASTERS
from algos.network import KINDS
from algos.own.code import NAMED
from tests.pages import examples

NETWORK, GATED, REWARDS, LOSS, WITH_RLLIB, _ = examples("research.md")
MINE = "\n\n".join((NETWORK, REWARDS, LOSS))
CLASSIC_PARTS = ("network.kind=gated_beside", "learner.reward=differential_sharpe", "learner.loss=sharpe")


def write_mine(folder, more=""):
    """With the page's Q-network in a package beside it."""
    (folder / "nets").mkdir(parents=True, exist_ok=True)
    (folder / "nets" / "gated.py").write_text(GATED.replace('"gated"', '"gated_beside"'))
    (path := folder / "mine.py").write_text(f"{MINE}\nimport nets.gated\n{more}")
    return path


def forget_code():
    """As in a new process."""
    for code in NAMED.values():
        for setting, registry in (("network.forecaster", FORECASTERS), ("network.kind", KINDS)):
            for name in code.parts[setting]:
                registry.pop(name, None)
    NAMED.clear()


@pytest.fixture(autouse=True)
def no_code_named():
    forget_code()
    yield
    forget_code()
