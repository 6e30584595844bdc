"""A paper account in the terminal: a line for each order and each session, and in a tty one for now."""

import shutil
import sys
from pathlib import Path
from typing import Any

from data.report import counted, listed
from data.times import iso
from envs.ledger import MICRO
from evaluation.accounts.limits import date_name
from evaluation.paper.desk import Desk, Line
from evaluation.paper.folder import REPORT, SIGNALS
from evaluation.wording import dollars
from ops.text import note, plain


class Screen:
    def __init__(self) -> None:
        self._is_tty, self._shown = sys.stdout.isatty(), dict[str, int]()

    def begin(self, desk: Desk, folder: Path, goes_on: bool) -> None:
        traded = listed(desk.traded.values())
        self.say(f"Paper trading {traded}. No real order is placed. Signals: {folder / SIGNALS}")
        self.say(f"Going on after {_account(desk)}" if goes_on else "Waiting for the first bar.")
        self._shown = {symbol: ahead.wanted for symbol, ahead in desk.ahead.items()}

    def show(self, desk: Desk, signals: list[Line], alarms: list[Line]) -> None:
        self.clear()
        for alarm in alarms:
            note(f"{'warning' if alarm['rule'] in ('start', 'policy') else 'ALARM'}: {alarm['message']}")
        wanted = {symbol: ahead.wanted for symbol, ahead in desk.ahead.items()}
        has_order = any(position != self._shown.get(symbol, 0) for symbol, position in wanted.items())
        if has_order or (signals and not any(ahead.same_session for ahead in desk.ahead.values())):
            self.say(_account(desk))
        elif self._is_tty:
            print(plain(_account(desk))[: shutil.get_terminal_size().columns - 1], end="", flush=True)
        self._shown = wanted

    def end(self, metrics: dict[str, Any], folder: Path) -> None:
        kept = listed(
            f"{symbol} {market['position']:+d}"
            for symbol, market in metrics["markets"].items()
            if market["position"]
        )
        self.say(
            f"The feed has ended after {counted(metrics['bars'], 'bar')}. Position kept: {kept or 'none'}."
        )
        self.say(f"{metrics['result']}\n{metrics['expectation']['reason']}\nReport: {folder / REPORT}")

    def say(self, line: str) -> None:
        print(plain(line), flush=True)

    def clear(self) -> None:
        if self._is_tty:
            print("\r\x1b[K", end="", flush=True)


def _account(desk: Desk) -> str:
    held = (
        f"{desk.traded[symbol]} {ahead.wanted:+d}" for symbol, ahead in desk.ahead.items() if ahead.wanted
    )
    wanted = listed(held, 4)
    net_worth, today = desk.accounts.net_worth, desk.tally.days.get(date_name(desk.date), 0)
    line = (
        f"{iso(desk.latest_ns)}  {wanted or 'flat':8}  net worth {dollars(net_worth / MICRO)}, today "
        f"{dollars(today / MICRO)}"
    )
    if ended := desk.tally.ended:
        return f"{line}, ENDED on {ended.date}"
    return line + (f", floor {dollars(desk.tally.floor / MICRO)}" if desk.tally.floor is not None else "")
