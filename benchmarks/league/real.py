"""The rows of real markets, whose scores are net Sharpe ratios."""

from pathlib import Path
from typing import NamedTuple

from algos.validation import sharpe
from benchmarks.in_process import request_of, train_in_process
from benchmarks.league.rivals import all_rivals, rules_traded
from benchmarks.league.standing import AGENT, NO_PRIORS, SEEDS, Gap, Options, Standing
from data.load import load_markets
from data.universe import Universe
from envs.sizing import Floats
from evaluation.result import Result
from evaluation.statistics.metrics import dates_of
from evaluation.statistics.verdict import judge

WINDOWS = "holdout.windows=3"
NO_LIBRARY = "learner.library=false"


class Row(NamedTuple):
    paths: tuple[str, ...]  # in the folder of --data
    flags: tuple[str, ...]  # of the data, in which {} is that folder
    settings: tuple[str, ...]
    yardsticks: tuple[str, ...]  # the rules that are traded even without rivals
    is_trial: bool = False  # the agent is given its yardsticks by --rule, and has no other rival

    def is_in(self, data: Path | None) -> bool:
        return data is not None and all((data / path).exists() for path in self.paths)

    def load(self, data: Path) -> Universe:
        flags = [f"--data={data / path}" for path in self.paths] + [flag.format(data) for flag in self.flags]
        return load_markets(request_of(flags).source)


NQ = Row(
    ("bars/nq_parent_parquet", "bars/NQ.FUT.ohlcv-1m.dbn.zst"),
    ("--symbol=NQ", "--bar=5m"),
    ("holdout.start=2022-09-14",),
    ("noise_area", "library"),
)
_NQ_RTH = NQ._replace(settings=(*NQ.settings, 'env.trading_hours=["08:30","15:00"]'))
REAL = {
    "curves": Row(
        ("daily_curves",),
        ("--symbol=all",),
        ("holdout.start=2000-01-01", "env.initial_cash_usd=100e6", "env.target_volatility=0.1"),
        ("trend_carry", "library"),
    ),
    "futures": Row(
        ("daily_futures",),
        ("--symbol=all", "--contracts={}/daily_futures_contracts.csv", "--adjusted"),
        ("holdout.start=2003-01-01", "env.initial_cash_usd=50e6", "env.target_volatility=0.1"),
        ("trend_12_months", "library"),
    ),
    "nq": NQ,
    "nq_rth": _NQ_RTH,
    "nq_rule": _NQ_RTH._replace(yardsticks=("noise_area",), is_trial=True),
}


def real_standing(name: str, row: Row, universe: Universe, options: Options) -> Standing:
    """The rivals are traded once, since no seed changes them. No account ends at its margin."""
    given = [f"--rule={rule}" for rule in row.yardsticks] if row.is_trial else []

    def trained(seed: int, *last: str) -> Result:
        return train_in_process(universe, [*options.flags(seed, WINDOWS, *row.settings), *given, *last])

    seeds, ours, verdicts = list(options.seeds or SEEDS), [], list[str]()
    for seed in seeds:
        result = trained(seed)
        ours.append(_daily(result))
        verdicts.append(judge(result.portfolio).verdict)
    has_all = options.rivals and not row.is_trial
    rivals = all_rivals(result) if has_all else rules_traded(result, row.yardsticks)
    theirs = {rival: portfolio.at_first_cash_usd() for rival, portfolio in rivals}
    first, last = dates_of(result.portfolio.dates[[0, -1]])
    if has_all:
        theirs = {NO_PRIORS: _daily(trained(seeds[0], f"--set={NO_LIBRARY}"))} | theirs
    a_year = universe.sessions_a_year
    scores = {AGENT: [sharpe(daily, a_year) for daily in ours]}
    scores |= {rival: [sharpe(daily, a_year)] for rival, daily in theirs.items()}
    gaps = {rival: Gap.in_sharpe(ours, daily, a_year) for rival, daily in theirs.items()}
    return Standing(name, f"{universe.symbol}, {first} to {last}", seeds, scores, gaps, verdicts)


def _daily(result: Result) -> Floats:
    return (result.traded_on or result.portfolio).at_first_cash_usd()
