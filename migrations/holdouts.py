"""A holdout as 0.1.0 and 0.2.0 stored it: the agent's positions, and the tables."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import safetensors.numpy

from data.rolling import Integers, lagged, starts_of_runs
from data.times import parse_time_ns
from envs.ledger import Bar
from envs.pool import Pool
from envs.rules import Window
from evaluation.accounts.portfolio import Portfolio
from evaluation.accounts.statement import Holdings
from evaluation.accounts.stored_tables import StoredTables
from evaluation.accounts.trading import book, on_every_bar
from evaluation.beliefs.tables import belief_tables
from evaluation.result import Result
from evaluation.result_text import result_lines
from evaluation.strategies.base import Strategy, spanning
from migrations.formats import require_released
from ops.errors import RunError
from ops.run_folder import HOLDOUT, RunFolder


def upgraded_holdout(folder: RunFolder, judged: Mapping[str, Any], agent: Strategy, pool: Pool) -> Result:
    """The baselines were not stored. They are traded now, and kept if they come to what the run reported."""
    path = folder.trial_folder(HOLDOUT) / "positions.bin"
    try:
        stored = safetensors.numpy.load_file(path)
        found, positions = stored["format"].item(), stored["position"].astype(np.int64)
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        cause = f"{path} is damaged ({error})" if path.exists() else f"{folder.accounts_file} is missing"
        raise RunError(f"{cause}. Copy the run's whole folder.") from error
    require_released(path, found, (1, 3))
    windows = [Window(*window) for window in stored["windows"].tolist()]
    # A portfolio of one market did not count its warm-up, and a universe of one does.
    warmup = (
        pool.market.row_at(parse_time_ns(judged["start"])) - windows[0].start
        if len(pool.market_rules) == 1
        else 0
    )
    windows = [Window(start + warmup, end + warmup) for start, end in windows]
    whole = spanning(windows)
    if found == 1:
        portfolio = Portfolio.of(pool, whole, [_holding_nights(pool, whole, positions)])
    else:
        if pool.terms.exits:  # no wick was doubted then, so each could fill a target
            bars = Bar(*pool.table.T)
            bars.sure_low[:], bars.sure_high[:] = bars.low, bars.high
        ends = np.cumsum([rows.bars for rows in pool.own_rows(whole)])
        orders = [*map(on_every_bar, np.split(positions, ends[:-1]))]
        portfolio = book(pool, whole, orders, sized=False, ends=False)  # no account stopped then
    result, reported = Result(agent, tuple(windows), portfolio), judged["baselines"]
    same = {
        name: baseline
        for name, baseline in result.baselines.items()
        if name in reported and abs(baseline.net_pnl_usd - reported[name]["net_pnl_usd"]) < 0.005
    }
    return result.knowing(baselines=same)


def _holding_nights(pool: Pool, window: Window, position: Integers) -> Holdings:
    """In 0.1.0, trading hours could carry a position over a night, which today's ledger would close."""
    market, rows = pool.market.markets[0], slice(*window)
    reopens = market.rolled[rows] | (starts_of_runs(market.session)[rows] & pool.settings.flat_at_session_end)
    return Holdings(position, -lagged(position, 1) * reopens, *np.zeros((4, window.bars), np.int64))


class HoldoutWithoutBars(StoredTables):
    """What a result has that the run stored. Asked for more, it says `why` it has none."""

    def __init__(self, folder: RunFolder, judged: Mapping[str, Any], why: str) -> None:
        self.summary, self.importance, self.why, self.path = (
            judged,
            judged.get("importance"),
            why,
            folder.path,
        )
        self.beliefs = belief_tables(judged)

    def __repr__(self) -> str:
        return "\n".join((f"warning: {self.why}", *result_lines(self.summary)))

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(Result, name) or name in Result.__annotations__:
            raise RunError(self.why)
        raise AttributeError(name)

    def _why_unread(self, error: OSError) -> str:
        return self.why
