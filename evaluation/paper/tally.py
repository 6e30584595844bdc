"""What a paper account has done so far, with a row for each session and none for a bar."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from data.times import iso
from envs.ledger import MICRO
from envs.settings import EnvSettings
from evaluation.accounts.limits import DAILY_LOSS, MARGIN, TRAILING, Breach, TrailingDrawdown, date_name
from evaluation.accounts.statement import extremes
from evaluation.live.trader import Booked


class Tally:
    def __init__(self, settings: EnvSettings) -> None:
        self.settings, self.cash = settings, round(settings.initial_cash_usd * MICRO)
        self.days: dict[str, list[int]] = {}  # each session's profit and trades
        self.breaches: list[Breach] = []
        self.floor: int | None = None  # of the trailing drawdown
        self.lowest = self.cash
        self._trailing, self._date = TrailingDrawdown(settings, self.cash, self.cash), ""

    @property
    def trades(self) -> int:
        return sum(trades for _, trades in self.days.values())

    @property
    def ended(self) -> Breach | None:
        return next((each for each in self.breaches if each.rule != DAILY_LOSS), None)

    def add(
        self, booked: Mapping[str, Booked], date: int, time_ns: int, net_worth: int, margin: int
    ) -> Iterator[Breach]:
        """One step, at whose close the account has this `net_worth`. Yields the rules that it broke anew."""
        profit, lowest, highest, name = 0, net_worth, net_worth, date_name(date)
        day = self.days.setdefault(name, [0, 0])
        for each in booked.values():
            position = each.before.position + sum(each.filled[:2])
            below, above = extremes(position, each.filled, each.bar)
            lowest, highest = lowest + int(below), highest + int(above)
            profit += int(each.account.net_worth - each.before.net_worth)
            day[1] += bool(position and position * each.before.position <= 0)
        day[0], self.lowest = day[0] + profit, min(self.lowest, lowest)
        if name > self._date:
            self._trailing.end_session(net_worth - profit, self._has(TRAILING, self._date))
            self._date = name

        floors = {MARGIN: margin} if lowest < margin else {}
        if limit := self.settings.daily_loss_limit_usd:
            floors[DAILY_LOSS] = net_worth - day[0] - round(limit * MICRO)
        if self.settings.trailing_drawdown_usd:
            floors[TRAILING] = self.floor = self._trailing.floors(np.array([highest])).item()
        for rule, floor in floors.items():
            if lowest <= floor and not self._has(rule, name):
                self.breaches.append(
                    Breach(iso(time_ns), name, rule, lowest / MICRO, floor / MICRO, day[0] / MICRO)
                )
                yield self.breaches[-1]

    def figures(self) -> dict[str, Any]:
        """With the names that a holdout gives them."""
        daily = {date: profit / MICRO for date, (profit, _) in sorted(self.days.items())}
        worst = min(daily, key=daily.__getitem__, default=None)
        breaches = [each._replace(day_pnl_usd=daily[each.date])._asdict() for each in self.breaches]
        return {
            "sessions": len(daily),
            "net_pnl_usd": sum(profit for profit, _ in self.days.values()) / MICRO,
            "trades": self.trades,
            "worst_day": worst and {"date": worst, "net_pnl_usd": daily[worst]},
            "lowest_net_worth_usd": self.lowest / MICRO,
            "breaches": breaches,
            "account_ended": next((each for each in breaches if each["rule"] != DAILY_LOSS), None),
            "daily_pnl_usd": daily,
        }

    def state(self) -> dict[str, Any]:
        trailing = self._trailing.start, self._trailing.peak
        return {
            "days": self.days,
            "breaches": self.breaches,
            "rest": [self.floor, self.lowest, self._date, *trailing],
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.days, self.breaches = state["days"], [Breach(*each) for each in state["breaches"]]
        self.floor, self.lowest, self._date, self._trailing.start, self._trailing.peak = state["rest"]

    def _has(self, rule: str, date: str) -> bool:
        return any(each.rule == rule and each.date == date for each in self.breaches[-6:])
