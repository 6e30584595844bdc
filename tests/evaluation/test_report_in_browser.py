"""The report as its readers meet it: zoomed, printed and on a phone, for one market and for a portfolio."""

import json
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pypdfium2
import pytest

from algos.job import Fold
from benchmarks.correlated_markets import ACCOUNT, universe_from
from data.bars import PRICE_SCALE
from data.source import Source
from evaluation.plots.account import drawdown_span
from evaluation.report import detail
from evaluation.report.page import write_report
from evaluation.runs import Run
from evaluation.wording import dollars
from tests.browser import browser, needs_chromium
from tests.evaluation.conftest import FOLDS, HOLDOUT_FOLDS, WINDOWS
from tests.evaluation.made import make_run
from tests.markets import on_dates, staggered

pytestmark = needs_chromium
LINKED = ["equity", "drawdown", "trades"]
IN_VIEW = 'document.getElementById("in-view").textContent'
FORECAST = {"kind": "forecast"}


def reported(folder):
    write_report(run := Run(folder.path))
    return run


@pytest.fixture(scope="module")
def day_trader(tmp_path_factory, source, run_market):
    path, env = tmp_path_factory.mktemp("hours"), {"trading_hours": ("08:30", "15:00")}
    folder = make_run(path, run_market, source, FOLDS, HOLDOUT_FOLDS, WINDOWS, env=env, learner=FORECAST)
    return reported(folder)


@pytest.fixture(scope="module")
def portfolio(tmp_path_factory):
    universe = universe_from(staggered())
    universe.description.setdefault("fingerprint", "")
    universe.description["simulated"] = True
    folds = [Fold(on_dates(universe, 1, end), on_dates(universe, end, end + 20)) for end in (600, 800)]
    windows = on_dates(universe, 620, 820), on_dates(universe, 820)
    sections = {"env": ACCOUNT | {"episode_bars": 20}, "learner": FORECAST}
    path = tmp_path_factory.mktemp("portfolio")
    return reported(make_run(path, universe, Source(), folds[:1], folds, windows, **sections))


@pytest.fixture(params=["day_trader", "portfolio"])
def run(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with browser(tmp_path_factory.mktemp("browser")) as tab:
        yield tab


def show(tab, run, **screen):
    tab.open(run.folder.report_file.as_uri(), **screen)
    tab.until(IN_VIEW)


def changing_the_view(tab, act):
    tab.value(f'{IN_VIEW} = ""')
    act()
    return tab.until(IN_VIEW)


def stretch(tab):
    """Which all three charts must share."""
    ranges = tab.value(f"{json.dumps(LINKED)}.map((id) => document.getElementById(id).layout.xaxis.range)")
    assert ranges == [ranges[0]] * 3
    return [pd.Timestamp(end, tz="UTC") for end in ranges[0]]


def traces(tab, name):
    return {each.get("meta"): each for each in tab.value(f'document.getElementById("{name}").data')}


def points(*marks):
    return sorted(
        (pd.Timestamp(x, tz="UTC"), round(y, 4))
        for each in marks
        for x, y in zip(each["x"], each["y"], strict=True)
    )


def assert_shows_all_of_the_stretch(tab, run, symbol=None):
    (start, end), result, drawn = stretch(tab), run.holdout.of_market(symbol), traces(tab, "trades")
    bars = result.statement.rules.market.bars[result.statement.rows]
    bars = bars[bars.time_ns.searchsorted(start.value) : bars.time_ns.searchsorted(end.value, "right")]
    assert len(bars) > 3
    for name in ("open", "high", "low", "close"):
        assert drawn["bars"][name] == pytest.approx(getattr(bars, name) / PRICE_SCALE, abs=1e-6)
    entries = [each for role, each in drawn.items() if "," in role]
    for marks, which in ((entries, "entry"), ([drawn["exit"]], "exit")):
        inside = result.trades[result.trades[f"{which}_time"].between(start, end)]
        assert points(*marks) == sorted(
            zip(inside[f"{which}_time"], inside[f"{which}_price"].round(4), strict=True)
        )
    equity = run.holdout.equity
    equity = equity[(start <= equity.index) & (equity.index <= end)]
    cash = run.settings["env.initial_cash_usd"]
    for trace, expected in (
        (traces(tab, "equity")["agent"], equity["net_worth_usd"] - cash),
        (traces(tab, "drawdown")[None], -equity["drawdown_usd"]),
    ):
        shown = [y for x, y in points(trace) if start <= x <= end]
        assert (min(shown), max(shown)) == pytest.approx((expected.min(), expected.max()), abs=0.02)
    return len(points(*entries))


def test_the_largest_drawdown_is_dated_and_a_click_shows_its_every_bar_entry_and_exit(tab, run):
    show(tab, run)
    dates, equity = run.summary["holdout"]["max_drawdown_dates"], run.holdout.equity
    assert f"from {dates['start']}\nto {dates['trough']}" in tab.value("document.body.innerText")
    assert dates["trough"] in tab.value('document.querySelector("#drawdown .annotation").textContent')
    changing_the_view(tab, lambda: tab.click("#largest-drawdown"))
    start, end = stretch(tab)
    assert start < equity["drawdown_usd"].idxmax() < end
    assert end.value - start.value <= max(np.ptp(drawdown_span(run.holdout)), 5 * run.market.bar_ns)
    entries = assert_shows_all_of_the_stretch(tab, run)
    assert entries > 0 or len(run.market.markets) > 1  # the portfolio's slow trades may all outlast it


@pytest.mark.parametrize("name", LINKED)
def test_dragging_over_any_of_the_three_charts_zooms_them_all(tab, day_trader, name):
    show(tab, day_trader)
    whole, box = stretch(tab), tab.box(f"#{name} .nsewdrag")
    x, y = box["x"] + 0.56 * box["width"], box["y"] + box["height"] / 2
    said = changing_the_view(tab, lambda: tab.drag((x, y), (x + 30, y), (x + 60, y)))
    start, end = stretch(tab)
    assert (end - start) / (whole[1] - whole[0]) == pytest.approx(60 / box["width"], rel=0.05)
    assert "all marked" in said
    assert assert_shows_all_of_the_stretch(tab, day_trader) > 10
    changing_the_view(tab, lambda: tab.click("#all"))
    assert stretch(tab) == whole


def test_any_market_of_a_portfolio_can_be_shown(tab, portfolio):
    show(tab, portfolio)
    changing_the_view(tab, lambda: tab.click("#closer"))
    choose = "market.selectedIndex = {}; market.dispatchEvent(new Event('change'))"
    entries = []
    for index, symbol in enumerate(portfolio.summary["holdout"]["by_market"]):
        changing_the_view(tab, lambda index=index: tab.value(choose.format(index)))
        entries.append(assert_shows_all_of_the_stretch(tab, portfolio, symbol))
    assert np.count_nonzero(entries) >= 2


def test_past_its_size_the_file_merges_bars_and_says_so(tab, day_trader, monkeypatch, tmp_path):
    whole = len(json.dumps(detail.detail(day_trader.holdout)))
    monkeypatch.setattr(detail, "MOST_BYTES", whole // 2)
    monkeypatch.setattr(day_trader.folder, "report_file", tmp_path / "small.html")
    write_report(day_trader)
    show(tab, day_trader)
    merged = tab.value("detail.merged")
    assert merged > 1 and f"each of {merged}" in tab.value(IN_VIEW)
    changing_the_view(tab, lambda: tab.click("#closer"))
    said = changing_the_view(tab, lambda: tab.click("#closer"))
    candles, market = traces(tab, "trades")["bars"], day_trader.market
    first = market.time_ns.searchsorted(pd.Timestamp(candles["x"][0], tz="UTC").value)
    assert "as a line" not in said
    assert candles["high"][0] == market.high[first : first + merged].max() / PRICE_SCALE


def test_on_a4_no_chart_or_table_is_cut_and_the_badge_is_black(tab, run):
    show(tab, run)
    rows = tab.value('[...document.querySelectorAll("tr:last-child")].map((row) => row.cells[0].textContent)')
    pages = list(pypdfium2.PdfDocument(tab.printed_on_a4()))
    text = "".join("".join(page.get_textpage().get_text_range().split()) for page in pages)
    assert [row for row in rows if "".join(row.split()) not in text] == []
    assert "learner.priority_epsilon" in text  # of a list that is closed on the screen
    assert text.count("Exposure") >= tab.value('document.querySelectorAll("th:last-child[title]").length')

    lines = []
    for page in pages:
        for each in page.get_objects(max_depth=1):
            left, _, right, _ = each.get_bounds()
            assert right < page.get_width() - 25 or right - left > 500, (
                "past the margin, and not a background"
            )
            lines += [right - left] * (each.type == pypdfium2.raw.FPDF_PAGEOBJ_PATH)
    assert sum(400 < width < 480 for width in lines) > 10  # the charts' lines and grids, across the page

    words = pages[0].get_textpage()
    left, bottom, right, top = words.get_charbox(words.search("SIMULATED").get_next()[0])
    crop = left, bottom, pages[0].get_width() - right, pages[0].get_height() - top
    shades = pages[0].render(scale=4, crop=crop, grayscale=True).to_numpy()
    assert shades.min() < 40 and shades.max() > 200
    assert tab.value('document.querySelector("#equity svg").clientWidth') > 1000
    assert not tab.value('document.querySelector("details:not(#beliefs *)").open')


LABELS = """[...document.querySelectorAll(".plot")].map((plot) => [
    plot.id,
    plot.getBoundingClientRect().toJSON(),
    [...plot.querySelectorAll("text")]
        .filter((each) => each.getBoundingClientRect().width && !each.closest(".heatmap-label"))
        .map((each) => [
            each.textContent, each.getBoundingClientRect().toJSON(), /rotate\\((30|45)/.test(each.outerHTML),
        ]),
])"""


def test_on_a_phone_nothing_overlaps_or_sticks_out_and_a_swipe_scrolls(tab, run):
    show(tab, run, width=390, height=844, phone=True)
    assert tab.value("document.documentElement.scrollWidth") == 390
    for name, frame, labels in tab.value(LABELS):
        for text, box, _ in labels:
            assert frame["left"] - 1 <= box["left"] and box["right"] <= frame["right"] + 1, (name, text)
        upright = [(text, box) for text, box, is_slanted in labels if not is_slanted]
        for (text, one), (other_text, other) in combinations(upright, 2):
            across = min(one["right"], other["right"]) - max(one["left"], other["left"])
            down = min(one["bottom"], other["bottom"]) - max(one["top"], other["top"])
            assert min(across, down) < 3, (name, text, other_text)

    whole, box = stretch(tab), tab.box("#trades .nsewdrag")
    before, y = tab.value("scrollY"), box["y"] + box["height"] - 20
    tab.swipe(*((200 + step, y - 20 * step) for step in range(10)))
    tab.until(f"scrollY > {before} + 100")
    assert stretch(tab) == whole
    changing_the_view(tab, lambda: tab.value('document.getElementById("closer").click()'))
    assert stretch(tab)[0] > whole[0]


def test_with_trading_hours_holding_is_real_and_shares_count_where_it_may_trade(tab, day_trader):
    show(tab, day_trader)
    text, holdout, statement = (
        tab.value("document.body.textContent"),
        day_trader.summary["holdout"],
        day_trader.holdout.statement,
    )
    market, first, last = day_trader.market, WINDOWS[0].start, WINDOWS[-1].end - 1
    (roll,) = first + np.flatnonzero(market.rolled[first : last + 1])
    points = market.close[last] - market.open[roll] + market.close[roll - 1] - market.open[first]
    held = 50 * points / PRICE_SCALE - 2 * 29.30  # a round trip in each contract
    assert holdout["baselines"]["holding"]["net_pnl_usd"] == pytest.approx(held)
    assert (holdout["baselines"]["holding"]["trades"], holdout["baselines"]["buy_and_hold"]["trades"]) == (
        1,
        20,
    )
    assert f"buy and hold {dollars(held)}" in text
    assert f"long when allowed {dollars(holdout['baselines']['buy_and_hold']['net_pnl_usd'])}" in " ".join(
        text.split()
    )

    position = statement.position[statement.bars.may_hold == 1]
    shares = tab.value('[...document.getElementById("actions").calcdata[0]].map((bar) => bar.s)')
    assert shares == pytest.approx([np.mean(position == side) for side in (-1, 0, 1)], abs=0.001)
    hours = tab.value('document.getElementById("hours").data[0].x')
    assert hours == [f"{hour:02}:00" for hour in range(8, 16)]
    rows = tab.value('[...document.querySelectorAll("tr")].map((row) => row.cells[0].textContent.trim())')
    assert [row for row in rows if re.fullmatch(r"\d\d:00", row)] == hours


def test_the_first_screen_has_the_size_its_terms_explained_and_what_to_try(tab, run):
    show(tab, run, width=1366, height=768)
    assert tab.value('document.getElementById("next").getBoundingClientRect().bottom') < 768
    assert 1 <= tab.value('document.querySelectorAll("#next li").length') <= 3
    header = " ".join(tab.value('document.querySelector("header").innerText').split())
    assert "holdout, the last" in header
    assert ("ES at $50.00 a point" in header) == (run.plan["symbol"] == "ES")
    text = tab.value("document.body.innerText")
    start, end = run.summary["holdout"]["windows"][1]["test"]
    assert f"2: {start[:10]} to {end[:10]}" in text
    assert "These trials are too few" in text
