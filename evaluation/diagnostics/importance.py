"""What each input is worth out of sample: the profit that goes when its values come from other dates.

This is permutation importance (Breiman 2001), with whole blocks of sessions shuffled at their times of day.
"""

import math
import threading
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from algos.scoring import Answers, Ensemble
from data.features.sets import group_of
from data.rolling import Integers, starts_of_runs
from data.times import DAY_NS
from envs.ledger import Account, asked_for
from envs.portfolio import is_watched, session_profit_usd
from envs.record import NO_ORDERS, Orders, followed
from envs.rules import Rules, Window
from evaluation.accounts.portfolio import Portfolio
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import Strategy, cut, spanning, watched
from evaluation.workers import Workers

BLOCK_BARS = 40  # at least: a slow input in shorter blocks would make trades, and their costs, out of nothing
LEAST_BLOCKS = 5
SHUFFLES, SHUFFLED_AGAIN = 6, 5  # times for so many inputs; the others are shuffled once
WORK = 100_000  # `microseconds` for one input, beyond which only some blocks are shuffled
CHUNK = 8192
CLOCK = "groups", "clock"
APART_US = 7 * DAY_NS // 1000  # longer than any session
_BUILDING = threading.Lock()  # a new network seeds torch's one generator

Input = tuple[str, str]  # "features" or "groups", and its name


class _Decisions(NamedTuple):
    """One market's."""

    rules: Rules
    first_row: int  # among all markets' rows
    window: Window
    rows: Integers  # of the bars that they trade, counted from the window's start
    accounts: Account  # that the strategy watched
    last: tuple[float, float] | None  # under sizing, the side and forecast at the last close, never shuffled


class Change(NamedTuple):
    """What one shuffle of an input does."""

    lost_usd: NDArray[np.float64]  # [sessions]
    turned_share: float  # of the decisions, each from the position that was really held


def shuffler_of(strategy: Strategy, windows: Sequence[Window], traded: Portfolio) -> "Shuffler | None":
    """`traded` is what `strategy` made of `windows`. None unless a network held something for long."""
    sessions = len(traded.dates)
    length = math.ceil(BLOCK_BARS * sessions / max(statement.window.bars for statement in traded.statements))
    if sessions // length < LEAST_BLOCKS or not (strategy.ensembles and traded.held.any()):
        return None
    return Shuffler(strategy, windows, traded, length)


def importance(shuffler: "Shuffler | None", workers: Workers) -> dict[str, Any] | None:
    """`shuffler` is that of the `workers`' result. How many they are changes nothing."""
    if shuffler is None:
        return None
    inputs, shares = _inputs(shuffler.traded.pool.market.feature_names), workers.slots
    parts = (dict([*inputs.items()][first::shares]) for first in range(min(shares, len(inputs))))
    tasks = [workers.submit(partial(_changes, part, 0)) for part in parts]
    found = ChainMap(*(task.result() for task in tasks))
    lost = {key: found[key].lost_usd for key in inputs}
    # One shuffle adds as much noise as the market has. That counts only where many decisions turn.
    noisy = {key: inputs[key] for key in sorted(lost, key=lambda key: -lost[key].std())[:SHUFFLED_AGAIN]}
    tasks = [workers.submit(partial(_changes, noisy, draw)) for draw in range(1, SHUFFLES)]
    lost |= {key: np.mean([lost[key], *(task.result()[key].lost_usd for task in tasks)], 0) for key in noisy}
    ranked = sorted(lost, key=lambda key: -lost[key].sum())
    return {
        "net_pnl_usd": round(float(shuffler.traded.at_first_cash_usd().sum()), 6),
        "sessions": int(shuffler.counted.sum()),
        "block_sessions": shuffler.length,
        **{
            kind: {
                key[1]: shuffler.worth(found[key]._replace(lost_usd=lost[key]))
                for key in ranked
                if key[0] == kind
            }
            for kind in ("features", "groups")
        },
    }


def _changes(inputs: dict[Input, list[int]], draw: int, result: Any) -> dict[Input, Change]:
    return result.shuffler.changes(inputs, draw)


class Shuffler:
    """Trades the same bars again, in blocks of `length` sessions that take some inputs from each other."""

    def __init__(self, strategy: Strategy, windows: Sequence[Window], traded: Portfolio, length: int) -> None:
        rules, dates = traded.pool, traded.dates
        self.traded, self.dates, self.length = traded, dates, length
        self.markets = markets = list(_decisions(strategy, windows, traded))
        self._strategy, self._own, self._is_watched = strategy, threading.local(), is_watched(rules)
        starts, blocks = [rules.market.session[window.start] for window in windows[1:]], len(dates) // length
        self.window = np.searchsorted(starts, dates, "right")  # [sessions]
        self.block = np.minimum(np.arange(len(dates)) // length, blocks - 1)  # [sessions]

        self.closes = np.concatenate(
            [choices.first_row + choices.window.start - 1 + choices.rows for choices in markets]
        )
        self.session = np.concatenate([_sessions(choices, dates)[choices.rows] for choices in markets])
        self.accounts = Account(
            *map(np.concatenate, zip(*(choices.accounts for choices in markets), strict=True))
        )
        work = np.count_nonzero(rules.may_trade[self.closes]) * max(
            own.microseconds for own in self.ensembles
        )
        count = min(max(int(blocks * WORK / work), 4 * LEAST_BLOCKS), blocks)
        self.used = np.linspace(0, blocks - 1, count).round().astype(int)  # blocks
        self.counted = np.isin(self.block, self.used)  # [sessions]
        self.shuffled = np.flatnonzero(self.counted[self.session] & rules.may_trade[self.closes])
        self._sources = cache(self._drawn)

        asked = np.flatnonzero(self.ensembles[0].heeded(rules, self.closes))
        self.answers = np.zeros((len(self.closes), 2 * rules.terms.max_position + 1), np.int8)
        held = rules.terms.max_position + asked_for(
            self.accounts.position[self.shuffled], markets[0].rules.terms
        )
        self._given = self.shuffled * self.answers.shape[1] + held  # the places of the answers that counted
        self.forecasts = np.zeros(len(self.closes), np.float32)
        (self.answers[asked],), (self.forecasts[asked],) = self._answers_if(asked, self.closes, [[]])
        self.made_usd = self._profit_usd(self.answers, self.forecasts)

    @property
    def ensembles(self) -> list[Ensemble]:
        """Each thread has its own, since a user's network may keep what it has just computed."""
        if not hasattr(self._own, "ensembles"):
            with _BUILDING:
                self._own.ensembles = [ensemble.quick() for ensemble in self._strategy.ensembles]
        return self._own.ensembles

    def changes(self, inputs: dict[Input, list[int]], draw: int = 0) -> dict[Input, Change]:
        """With this draw's shuffle of each input's columns."""
        (same_time, any_time), changes = self._sources(draw), dict[Input, Change]()
        others, clock = [key for key in inputs if key != CLOCK], [key for key in inputs if key == CLOCK]
        for keys, sources in ((others, same_time), (clock, any_time)):
            if keys:
                found = self._answers_if(self.shuffled, sources, [inputs[key] for key in keys])
                changes |= dict(zip(keys, map(self._change, *found), strict=True))
        return changes

    def worth(self, change: Change) -> dict[str, Any]:
        """Scaled up to all sessions, with half the width of its 95% interval."""
        lost = change.lost_usd
        by_block, scale = np.bincount(self.block, lost)[self.used], 1 / self.counted.mean()
        error = special.stdtrit(len(by_block) - 1, 0.975) * by_block.std(ddof=1) * math.sqrt(len(by_block))
        sums, sessions, seen = (np.bincount(self.window, weights) for weights in (lost, None, self.counted))
        return {
            "worth_usd": round(float(lost.sum() * scale), 2),
            "error_usd": round(float(error * scale), 2),
            "by_window_usd": (sums * sessions / seen.clip(min=1)).round(2).tolist(),
            "turned_share": round(change.turned_share, 4),
        }

    def _drawn(self, draw: int) -> tuple[Integers, Integers]:
        return _sources(self.markets, self.dates, self.block, self.length, np.random.default_rng(draw))

    def _answers_if(
        self, decisions: Integers, sources: Integers, shuffles: Sequence[list[int]]
    ) -> tuple[Answers, NDArray[np.float32]]:
        answers = np.empty((len(shuffles), len(decisions), self.answers.shape[1]), np.int8)
        forecasts, windows = np.empty(answers.shape[:2], np.float32), self.window[self.session[decisions]]
        for index, ensemble in enumerate(self.ensembles):
            own = np.flatnonzero(windows == index)
            for part in (own[start : start + CHUNK] for start in range(0, len(own), CHUNK)):
                rows = decisions[part]
                accounts = Account(*(field[rows] for field in self.accounts))
                answers[:, part], forecasts[:, part] = ensemble.answers_if(
                    self.traded.pool, self.closes[rows], accounts, sources[rows], shuffles
                )
        return answers, forecasts

    def _change(self, answers: Answers, forecasts: NDArray[np.float32]) -> Change:
        """These are of the decisions that are `shuffled`."""
        all_answers, all_forecasts = self.answers.copy(), self.forecasts.copy()
        all_answers[self.shuffled], all_forecasts[self.shuffled] = answers, forecasts
        lost = (self.made_usd - self._profit_usd(all_answers, all_forecasts)) * self.counted
        turned = np.count_nonzero(all_answers.take(self._given) != self.answers.take(self._given))
        return Change(lost, turned / max(len(self.shuffled), 1))

    def _profit_usd(self, answers: Answers, forecasts: NDArray[np.float32]) -> NDArray[np.float64]:
        """Of each session, in the one real account. An end that one shuffle meets would drown the rest."""
        pool, end = self.traded.pool, 0
        orders = dict.fromkeys(pool.market_rules, NO_ORDERS)
        for rules, _, window, rows, _, last in self.markets:
            own_rows = slice(end, end := end + len(rows))
            own = Orders(_by_bar(answers[own_rows], rows, window), rules.decided(window))
            if not self._is_watched:
                own = own.given(followed(rules.table[slice(*window)], rules.terms, own), rules.terms)
            if last:
                sides = Orders(np.append(own.wanted, last[0]), rules.decided(window.with_next))
                forecast = np.append(_by_bar(forecasts[own_rows], rows, window), last[1])
                own = self.ensembles[0].bets(sides, cut(forecast))
            orders[rules] = own
        return session_profit_usd(pool, self.traded.window, list(orders.values()), ends=False)


def _by_bar(values: NDArray, rows: Integers, window: Window) -> NDArray:
    """From a row for each decision to one for each bar."""
    if len(rows) == window.bars:
        return values
    by_bar = np.zeros((window.bars, *values.shape[1:]), values.dtype)
    by_bar[rows] = values
    return by_bar


def _inputs(names: Sequence[str]) -> dict[Input, list[int]]:
    """The columns of each feature and group. Those of the clock mean something only together.

    A market's class is the same on all its bars, so no shuffle can tell what it is worth.
    """
    inputs = defaultdict(list)
    for column, name in enumerate(names):
        group = "clock" if name == "cash.clock" else group_of(name)
        if group == "class":
            continue
        inputs["groups", group].append(column)
        if group != "clock":
            inputs["features", name].append(column)
    return inputs


def _decisions(strategy: Strategy, windows: Sequence[Window], traded: Portfolio) -> Iterator[_Decisions]:
    for (rules, own), first_row in zip(traded.pool.own_windows(windows), traded.pool.starts, strict=True):
        if (whole := spanning(own)).bars:
            rows = rules.decisions(whole)
            accounts = watched(strategy, rules, own).at(rows).before
            last = None
            if isinstance(strategy, Agent) and traded.settings.target_volatility:
                sides, forecast = strategy.views(rules, own)
                last = sides.wanted[-1], forecast[-1]
            yield _Decisions(rules, first_row, whole, rows, accounts, last)


def _sessions(market: _Decisions, dates: NDArray) -> Integers:
    return np.searchsorted(dates, market.rules.market.session[slice(*market.window)])


def _sources(
    markets: Sequence[_Decisions], dates: NDArray, block: Integers, length: int, random: np.random.Generator
) -> tuple[Integers, Integers]:
    """For each decision, a close in another block: at the same time of the session, and at any time."""
    order = random.permutation(block[-1] + 1)
    other = np.roll(order, 1)[order.argsort()]  # no block keeps its place
    source = other[block] * length + np.arange(len(dates)) % length  # [sessions]
    turn = random.random(len(dates))  # of the clock
    same_time, any_time = [], []
    for market in markets:
        session, time_ns = _sessions(market, dates), market.rules.market.time_ns[slice(*market.window)]
        since_ns = time_ns - time_ns[np.maximum.accumulate(np.arange(len(session)) * starts_of_runs(session))]
        own, key = session[market.rows], session * APART_US + since_ns // 1000
        wanted = session[0] + (source[own] - session[0]) % (np.ptp(session) + 1)  # its bars may end sooner
        rows = key.searchsorted(wanted * APART_US + since_ns[market.rows] // 1000, "right") - 1
        first, end = (session.searchsorted(session[rows], side) for side in ("left", "right"))
        turned = first + (rows - first + (turn[own] * (end - first)).astype(int)) % (end - first)
        same_time.append(market.first_row + market.window.start - 1 + rows)
        any_time.append(market.first_row + market.window.start - 1 + turned)
    return np.concatenate(same_time), np.concatenate(any_time)
