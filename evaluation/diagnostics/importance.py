"""What each input is worth out of sample: the profit that goes when its values come from other dates.

This is permutation importance (Breiman 2001), with whole blocks of sessions shuffled at their times of day.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from algos.scoring import Ensemble, Observations
from data.features.sets import group_of
from data.rolling import Integers, starts_of_runs
from data.times import DAY_NS
from envs.ledger import Account
from envs.portfolio import session_profit_usd
from envs.record import NO_ORDERS, Orders, followed
from envs.rules import Rules, Window
from evaluation.accounts.portfolio import Portfolio
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import Strategy, cut, spanning, watched

BLOCK_BARS = 40  # at least: a slow input in shorter blocks would make trades, and their costs, out of nothing
LEAST_BLOCKS = 5
SHUFFLES, SHUFFLED_AGAIN = 6, 5  # times for so many inputs; the others are shuffled once
WORK = 100_000  # `microseconds` for one input, beyond which only some blocks are shuffled
CHUNK = 8192
CLOCK = "groups", "clock"
APART_US = 7 * DAY_NS // 1000  # longer than any session

Input = tuple[str, str]  # "features" or "groups", and its name


class _Decisions(NamedTuple):
    """One market's."""

    rules: Rules
    first_row: int  # among all markets' rows
    window: Window
    rows: Integers  # of the bars that they trade, counted from the window's start
    accounts: Account  # that the strategy watched
    last: tuple[float, float] | None  # under sizing, the side and forecast at the last close, never shuffled


def importance(strategy: Strategy, windows: Sequence[Window], traded: Portfolio) -> dict[str, Any] | None:
    """`traded` is what `strategy` made of `windows`. None unless a network held something for long."""
    sessions = len(np.unique(traded.date))
    length = math.ceil(BLOCK_BARS * sessions / max(statement.window.bars for statement in traded.statements))
    if sessions // length < LEAST_BLOCKS or not (strategy.ensembles and traded.held.any()):
        return None
    shuffler, inputs = _Shuffler(strategy, windows, traded, length), _inputs(traded.pool.market.feature_names)
    lost = shuffler.lost_usd(inputs)
    # One shuffle adds as much noise as the market has. That counts only where many decisions turn.
    noisy = {key: inputs[key] for key in sorted(lost, key=lambda key: -lost[key].std())[:SHUFFLED_AGAIN]}
    again = [shuffler.lost_usd(noisy) for _ in range(SHUFFLES - 1)]
    lost |= {key: np.mean([draw[key] for draw in (lost, *again)], 0) for key in noisy}
    ranked = sorted(lost, key=lambda key: -lost[key].sum())
    return {
        "net_pnl_usd": round(float(traded.at_first_cash_usd().sum()), 6),
        "sessions": int(shuffler.counted.sum()),
        "block_sessions": length,
        **{
            kind: {name: shuffler.worth(lost[kind, name]) for its_kind, name in ranked if its_kind == kind}
            for kind in ("features", "groups")
        },
    }


class _Shuffler:
    """Trades the same bars again, in blocks of `length` sessions that take some inputs from each other."""

    def __init__(self, strategy: Strategy, windows: Sequence[Window], traded: Portfolio, length: int) -> None:
        rules, dates = traded.pool, np.unique(traded.date)
        self.traded, self.dates, self.length, self.random = traded, dates, length, np.random.default_rng(0)
        self.markets = markets = list(_decisions(strategy, windows, traded))
        self.ensembles = [ensemble.quick() for ensemble in strategy.ensembles]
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

        # The answer from each position, and then the forecast, where that sizes the bet.
        self.usual = np.zeros((len(self.closes), 2 * rules.terms.max_position + 2), np.float32)
        for rows, ensemble, seen in self._chunks(np.arange(len(self.closes))):
            self.usual[rows] = self._answers(ensemble, seen)
        self.made_usd = self._profit_usd(self.usual)

    def lost_usd(self, inputs: dict[Input, list[int]]) -> dict[Input, NDArray[np.float64]]:
        """In each session, with one new shuffle of each input's columns."""
        sources = _sources(self.markets, self.dates, self.block, self.length, self.random)
        answers = {key: self.usual.copy() for key in inputs}
        pool = self.traded.pool
        for rows, ensemble, seen in self._chunks(self.shuffled):
            same_time, any_time = (closes[rows] for closes in sources)
            for key, columns in inputs.items():
                source = any_time if key == CLOCK else same_time
                mixed = ensemble.shuffled(seen, pool, self.closes[rows], source, columns)
                answers[key][rows] = self._answers(ensemble, mixed)
        return {
            key: np.zeros(len(self.dates))
            if np.array_equal(answer, self.usual)
            else (self.made_usd - self._profit_usd(answer)) * self.counted
            for key, answer in answers.items()
        }

    def worth(self, lost: NDArray[np.float64]) -> dict[str, Any]:
        """Scaled up to all sessions, with half the width of its 95% interval."""
        by_block, scale = np.bincount(self.block, lost)[self.used], 1 / self.counted.mean()
        error = special.stdtrit(len(by_block) - 1, 0.975) * by_block.std(ddof=1) * math.sqrt(len(by_block))
        sums, sessions, seen = (np.bincount(self.window, weights) for weights in (lost, None, self.counted))
        return {
            "worth_usd": round(float(lost.sum() * scale), 2),
            "error_usd": round(float(error * scale), 2),
            "by_window_usd": (sums * sessions / seen.clip(min=1)).round(2).tolist(),
        }

    def _answers(self, ensemble: Ensemble, seen: Observations) -> NDArray:
        answers, pool = ensemble.answers(seen, self.traded.pool.terms), self.traded.pool
        is_sized = ensemble.has_strength and pool.settings.target_volatility
        return np.column_stack((answers, ensemble.forecast(seen) if is_sized else np.zeros(len(answers))))

    def _profit_usd(self, answers: NDArray) -> NDArray[np.float64]:
        """Of each session, in the one real account. An end that one shuffle meets would drown the rest."""
        pool = self.traded.pool
        orders = dict.fromkeys(pool.market_rules, NO_ORDERS)
        parts = np.split(answers, np.cumsum([len(market.rows) for market in self.markets])[:-1])
        for (rules, _, window, rows, _, last), part in zip(self.markets, parts, strict=True):
            by_bar = np.zeros((window.bars, part.shape[1]), np.float32)
            by_bar[rows] = part
            table = Orders(by_bar[:, :-1].astype(np.int64), rules.decided(window))
            own = table.given(followed(rules.table[slice(*window)], rules.terms, table), rules.terms)
            if last:
                sides = Orders(np.append(own.wanted, last[0]), rules.decided(window.with_next))
                own = self.ensembles[0].bets(sides, cut(np.append(by_bar[:, -1], last[1])))
            orders[rules] = own
        return session_profit_usd(pool, self.traded.window, list(orders.values()), ends=False)

    def _chunks(self, decisions: Integers) -> Iterator[tuple[Integers, Ensemble, Observations]]:
        for index, ensemble in enumerate(self.ensembles):
            own = decisions[self.window[self.session[decisions]] == index]
            for rows in (own[start : start + CHUNK] for start in range(0, len(own), CHUNK)):
                accounts = Account(*(field[rows] for field in self.accounts))
                yield (
                    rows,
                    ensemble,
                    ensemble.seen_from_every_position(self.traded.pool, self.closes[rows], accounts),
                )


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
