"""One evening: from the files and what the folder remembers, to the orders."""

import datetime
import json
from collections.abc import Iterator
from functools import reduce
from typing import Any

from data.report import listed
from data.times import DAY_NS, iso
from envs.ledger import MICRO
from envs.micros import about_choice
from evaluation.accounts.limits import date_name
from evaluation.orders import alarms, revisions, text
from evaluation.orders.account import FileAccount
from evaluation.orders.book import Book, Order
from evaluation.orders.fills import Fill, merged, read_fills
from evaluation.orders.folder import FORMAT, HISTORY, ORDERS_CSV, ORDERS_JSON, Kept, OrdersFolder
from evaluation.orders.given import Given, paper_fills, priced
from evaluation.orders.names import BrokerNames
from evaluation.orders.positions import read_positions
from evaluation.orders.request import Request, load
from evaluation.orders.slippage import Slippage, slippage
from evaluation.paper import report
from evaluation.paper.desk import COSTS, TERMS
from evaluation.paper.doubts import Doubt
from evaluation.paper.flags import kept_flags
from evaluation.paper.folder import ALARMS
from evaluation.paper.money import beyond_ledger
from evaluation.paper.policies import Policies, Succession, Unchanging, learned_until_ns
from evaluation.paper.resuming import require_same_recipe
from evaluation.strategies.base import Strategy
from evaluation.wording import dollars, ending, size_sentence
from ops.errors import RunError
from ops.files import write_atomically, write_json
from ops.text import note

SIZES = "the contracts' point values"  # a part of the recipe


def give_orders(request: Request) -> int:
    """Prints them, writes them, and returns the exit status."""
    folder = OrdersFolder(request.out)
    with folder.claimed() as kept:
        last_step = kept.book.get("step")
        evening = Evening(request, kept)
        with folder.keeping(kept):
            summary = evening.write()
            page = text.page(summary, evening.slippage.lines(in_full=evening.has_fills))
            print(json.dumps(summary, indent=1) if request.as_json else page, flush=True)
    if last_step and tuple(last_step) == tuple(kept.book["step"]):
        note(f"The files still end on {summary['date']}, which has had its orders. Send no order twice.")
    return summary["status"]


class Evening:
    """It brings `kept` up to date."""

    def __init__(self, request: Request, kept: Kept) -> None:
        self._request, self._kept = request, kept
        policies, past, source = load(request, kept)
        kept.policy, asked = policies.first(kept.policy or None)
        self._account = account = FileAccount(policies, past, source, kept)
        if not kept.began:
            kept.began, kept.traded = account.step, account.desk.traded
            if asked.settings.micros:
                self._remember("start", about_choice(account.past))
        self._book = self._book_of_today()
        kept.flags = kept_flags(source)
        has_new_terms = self._take_terms(asked)
        self._compare_bars()
        self._take_cash()
        self._take_policy(policies)
        self._contracts = {market.contract.root: market.contract for market in account.markets.values()}
        self.has_fills = self._take_brokers_files()
        account.catch_up(has_new_terms, self._book.last_evening)
        self._require_cash()
        for alarm in account.alarms:
            if message := alarms.FOR_FILES.get(alarm["rule"], alarm["message"]):
                self._remember(alarm["rule"], message, alarm["time"])
        self._orders = self._give()
        self.slippage = self._slippage()
        kept.book = vars(self._book)

    def write(self) -> dict[str, Any]:
        """The folder's public files. Returns what orders.json has."""
        out, account, kept = self._request.out, self._account, self._kept
        write_atomically(out / ALARMS, "".join(json.dumps(alarm) + "\n" for alarm in kept.alarms).encode())
        metrics = report.write_summary(account.desk, out)
        doubts, due = [*self._doubts(metrics)], alarms.retrain_date(account.desk.strategy)
        summary = {
            "format": FORMAT,
            "date": self._today,
            "strategy": account.desk.strategy.called(),
            "status": alarms.status_of(doubts),
            "behind": account.behind,
            "alarms": [
                {"rule": rule, "message": message, "must_look": rule not in alarms.NOTICES}
                for rule, message in doubts
            ],
            "orders": [order._asdict() for order in self._orders],
            "differences": [found._asdict() for found in self._book.differences(account)],
            "slippage": self.slippage.as_json() if kept.fills else None,
            "began": date_name(kept.began[0]),
            "net_worth_usd": metrics["net_worth_usd"],
            "net_pnl_usd": metrics["net_pnl_usd"],
            "day_pnl_usd": metrics["daily_pnl_usd"].get(date_name(account.date), 0.0),
            "deposits_usd": sum(kept.deposits_usd.values()),
            "retrain_on": due and date_name(due),
        }
        table = text.as_csv(self._orders).encode()
        write_atomically(out / HISTORY / f"{self._today}.csv", table)
        write_atomically(out / ORDERS_CSV, table)
        write_json(out / ORDERS_JSON, summary)
        report.write_page(account.desk, out, metrics, summary)
        return summary

    @property
    def _today(self) -> str:
        return self._account.last_bar()

    def _book_of_today(self) -> Book:
        book = Book(**self._kept.book)
        if self._account.step < tuple(book.step):
            raise RunError(
                f"The files end on {self._today}, and the account in {self._request.out} has given the "
                f"orders of {date_name(book.step[0])}. Give files that reach that date, or another --out."
            )
        return book.on(self._account.step)

    def _remember(self, rule: str, message: str, time: str | None = None) -> None:
        """An alarm that is raised once, and shown whenever this evening is asked for again."""
        alarm = {"time": time or iso(self._account.date * DAY_NS), "rule": rule, "message": message}
        if not any(alarm.items() <= earlier.items() for earlier in self._kept.alarms):
            self._kept.alarms.append(alarm | {"evening": self._today})

    def _take_terms(self, asked: Strategy) -> bool:
        """Whether fees, ticks or the like have changed. They do over the months, so that is no refusal."""
        desk, kept = self._account.desk, self._kept
        sizes = [market.contract.size for market in self._account.markets.values()]
        recipe = json.loads(json.dumps(desk.recipe(asked) | {SIZES: sizes}))
        began, kept.recipe = kept.recipe or recipe, recipe
        taken = {part: recipe[part] for part in (COSTS, TERMS)}
        require_same_recipe(self._request.out, began | taken, recipe, bool(asked.folds))
        terms = zip(desk.traded, began[COSTS], began[TERMS], *taken.values(), strict=True)
        if changed := [symbol for symbol, *parts in terms if parts[:2] != parts[2:]]:
            message = f"The costs, limits or terms of {listed(changed)} have changed, and hold from now on."
            self._remember("new_terms", message)
        return bool(changed)

    def _compare_bars(self) -> None:
        seen = self._kept.seen
        for symbol, market in self._account.markets.items():
            if symbol in seen:
                for doubt in revisions.about(revisions.revision(seen[symbol], market), symbol):
                    self._remember(*doubt)
            if symbol not in self._account.shrunk:
                seen[symbol] = revisions.prices_of(market)

    def _take_cash(self) -> None:
        """It replaces one of the same evening, so that asking twice pays in once."""
        if (usd := self._request.cash_usd) is not None:
            self._kept.deposits_usd[self._today] = usd

    def _require_cash(self) -> None:
        accounts = self._account.desk.accounts
        left_usd = (accounts.net_worth + beyond_ledger(accounts)) / MICRO
        if (usd := self._request.cash_usd or 0) < 0 and left_usd <= 0:
            raise RunError(
                f"--cash takes out {dollars(-usd)}, and the account has {dollars(left_usd - usd)}. Give less."
            )

    def _take_policy(self, policies: Policies | Unchanging) -> None:
        kept, desk = self._kept, self._account.desk
        succession = Succession(policies, kept.policy_files)
        self._unused_policies = [*succession.look(desk.strategy, desk.bar_ns)]
        close_ns = max(market.time_ns.item(-1) for market in self._account.markets.values()) + desk.bar_ns
        name = succession.due(close_ns)
        if name and name != [kept.policy, *kept.new_policies.values()][-1]:
            kept.new_policies[self._today], kept.policy_files = name, succession.known | succession.held
            policy = policies.load(name)
            until = iso(learned_until_ns(policy))[:10]
            message = f"A new policy, which learned up to {until}, trades from now."
            self._remember("policy_taken_up", f"{message} {size_sentence(*policy.size)}".rstrip())

    def _take_brokers_files(self) -> bool:
        """Whether they have any fill's price. Of two meanings for a symbol, the later counts."""
        request, kept, book = self._request, self._kept, self._book
        earlier = [pair for pair in kept.broker_symbols if pair not in request.broker_symbols]
        kept.broker_symbols = [*earlier, *request.broker_symbols]
        names, today = (
            BrokerNames(self._contracts, kept.broker_symbols),
            datetime.date.fromisoformat(self._today),
        )
        files = [read_fills(path, names, today, request.source.date_order) for path in request.fills]
        self._about_fills = [("fills", doubt) for file in files for doubt in file.doubts]
        new = [file.fills for file in files]
        if request.positions:
            found, markets = read_positions(request.positions, names, today), self._account.markets.values()
            book.reported = {market.symbol: found.held.get(market.contract.root, {}) for market in markets}
            book.doubts = [("positions", doubt) for doubt in found.doubts]
            if found.others:
                book.doubts.append(("other_positions", f"Not traded here: {listed(found.others)}."))
            new.append(found.fills)
        kept.fills = reduce(merged, new, [*map(Fill._make, kept.fills)])
        return any(new)

    def _slippage(self) -> Slippage:
        kept, markets, settings = self._kept, self._account.markets, self._account.desk.strategy.settings
        tonight = (
            Given(own.market, own.month, markets[own.market].time_ns.item(-1), own.close, own.held, own.trade)
            for own in self._orders
            if own.trade
        )
        kept.given = given = priced([*kept.given, *tonight], markets, settings.delay_bars)
        fills = [*map(Fill._make, kept.fills)]
        paper = [*paper_fills(given, markets, settings, {fill.symbol for fill in fills})]
        return slippage(fills, paper, self._contracts, datetime.date.fromisoformat(self._today))

    def _give(self) -> list[Order]:
        """Someone may have sent the orders that this evening gave before."""
        book, earlier = self._book, dict(self._book.wanted)
        orders = book.give(self._account)
        if earlier and (changed := [symbol for symbol in earlier if earlier[symbol] != book.wanted[symbol]]):
            self._remember(
                "asked_again",
                f"These orders replace those that were given before for this date, and differ in "
                f"{listed(changed, 20)}. If you have sent those, give --positions once they have filled.",
            )
        return orders

    def _doubts(self, metrics: dict[str, Any]) -> Iterator[Doubt]:
        account, book, orders = self._account, self._book, self._orders
        yield from alarms.about_files(account, orders, is_first=account.step == tuple(self._kept.began))
        if ended := ending(metrics):
            yield "account_ended", f"{ended} It stays flat."
        yield from alarms.about_differences([*book.differences(account)], orders)
        yield from ((rule, message) for rule, message in book.doubts)
        yield from self._about_fills
        yield from alarms.about_deadlines(account, orders)
        raised = (alarm for alarm in self._kept.alarms if alarm["evening"] == self._today)
        yield from dict.fromkeys((alarm["rule"], alarm["message"]) for alarm in raised)
        yield from (("policy", message) for message in self._unused_policies)
        expected = {symbol: sum(book.expected(symbol, account).values()) for symbol in account.markets}
        yield from alarms.about_catching_up(account, expected if book.reported is None else {})
        if usd := self._kept.deposits_usd.get(self._today):
            yield "cash", f"{dollars(abs(usd))} is {'paid in' if usd > 0 else 'taken out'} this evening."
        yield from alarms.about_retraining(account, self._request.out)
