"""`--rule` in the commands that train."""

import pytest

from benchmarks.in_process import request_of, train_in_process
from data.load import load_markets
from data.rule_names import with_moved_rules
from data.source import Source
from evaluation.replay import backtest_rule, replay
from tests.data.system_folders import TERMS, write_folder
from tests.evaluation.test_rules import FOLLOW, written
from tests.tune_configs.runs import sets


def test_a_runs_rules_are_features_and_rivals_and_its_policy_backtests(tmp_path):
    data, file = write_folder(tmp_path / "closes", {"CORN": TERMS["CORN"]}), tmp_path / "mine.py"
    flags = [f"--data={data}", "--symbol=CORN", f"--cache-dir={tmp_path / 'cache'}"]
    flags += [f"--rule={written(file, follow=FOLLOW)}", "--rule=trend_8"]
    flags += sets(train__epochs=1, env__num_envs=8, env__feature_set=1, holdout__seeds=1)
    markets = load_markets(request_of(flags).source)
    result = train_in_process(markets, flags)
    assert result.strategy.feature_names[-2:] == ("follow", "rule.trend_8")
    start = result.summary["start"]
    again = replay(result.strategy.policy, markets, start)
    assert again.portfolio.net_pnl_usd == result.portfolio.net_pnl_usd
    for name, rule in (("follow", file), ("trend_8", "trend_8")):
        alone = backtest_rule(rule, markets, start).portfolio.net_pnl_usd
        assert result.baselines[name].net_pnl_usd == again.baselines[name].net_pnl_usd == alone != 0


@pytest.mark.parametrize("is_gone", [True, False])
def test_a_moved_file_takes_the_place_of_the_runs(tmp_path, is_gone):
    old, new = (written(tmp_path / name, follow=FOLLOW) for name in ("old.py", "new.py"))
    other = written(tmp_path / "other.py", other=FOLLOW)
    if is_gone:
        old.unlink()
    features, source = with_moved_rules([str(new)], Source(features=(old, other)))
    assert (features, source.features) == (["follow"], (new, other))
