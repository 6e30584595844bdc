"""The pages as their readers meet them: typed in, zoomed, printed and on a phone."""

import json
import re
from contextlib import suppress
from itertools import combinations

import numpy as np
import pandas as pd
import pypdfium2
import pytest

from algos.job import Fold
from benchmarks.correlated_markets import ACCOUNT, universe_from
from data.bars import PRICE_SCALE
from data.source import Source
from evaluation import plots
from evaluation.plots.account import drawdown_span
from evaluation.report import detail
from evaluation.report.page import write_report
from evaluation.runs import Run
from evaluation.screen.page import page as screen_page
from evaluation.wording import dollars
from tests.browser import browser, needs_chromium
from tests.evaluation.conftest import FOLDS, HOLDOUT_FOLDS, WINDOWS
from tests.evaluation.made import command, make_run
from tests.evaluation.test_orders import RULES, UNNAMED, whole_bars, write_bars
from tests.evaluation.test_screen import of_every_kind
from tests.markets import on_dates, staggered

pytestmark = needs_chromium
LINKED = ["equity", "drawdown", "trades"]
IN_VIEW = 'document.getElementById("in-view").textContent'
FORECAST = {"kind": "forecast"}
PHONE = {"width": 390, "height": 844, "phone": True}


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
def account(tmp_path_factory):
    """The page of `orders`, which is also that of `paper`: long 2 from row 301, with a bar revised."""
    folder, bars = tmp_path_factory.mktemp("account"), whole_bars()
    (folder / "rules.py").write_text(RULES)
    flags = "--rule", folder / "rules.py", "--data", folder / "daily", "--out", folder / "out", *UNNAMED
    for given in (bars[:301], bars.assign(high=bars["high"] + (np.arange(len(bars)) == 290))[:310]):
        write_bars(folder, given)
        with suppress(SystemExit):
            command("evaluation.orders", *flags, "--set=env.max_position=2", "--set=env.slippage_ticks=1")
    return folder / "out" / "report.html"


@pytest.fixture(scope="module")
def screen(tmp_path_factory):
    (file := tmp_path_factory.mktemp("screen") / "screen.html").write_bytes(screen_page(of_every_kind()))
    return file


@pytest.fixture(params=["portfolio", "account", "screen"])
def page(request):
    found = request.getfixturevalue(request.param)
    return (found.folder.report_file if isinstance(found, Run) else found).as_uri()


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


def type_date(tab, name, date):
    box = tab.box(f"#{name}")
    tab.drag((box["x"] + 10, box["y"] + box["height"] / 2))  # on its month
    tab.type(date.strftime("%m%d%Y"))


def test_dates_that_are_typed_key_by_key_are_the_dates_shown(tab, portfolio):
    show(tab, portfolio)
    (earliest, latest), day = stretch(tab), pd.Timedelta(days=1)
    first = pd.Timestamp(earliest.year + (earliest.month > 10), 11, 3, tz="UTC")
    last = first + 27 * day
    assert earliest < first and last < latest
    boxes = '["from", "to", "date-fault"].map((id) => document.getElementById(id).value)'
    for dates, shown, fault in (
        ((first, last), [first, last + day - pd.Timedelta(seconds=1)], ""),
        ((last + 5 * day, latest + 400 * day), [last + 5 * day, latest], ""),  # cut at the end, not moved
        ((last, first), None, "after"),
    ):
        for name, date in zip(("from", "to"), dates, strict=True):
            type_date(tab, name, date)
        assert shown is None or stretch(tab) == shown
        *typed, said = tab.value(boxes)
        assert typed == [str(date.date()) for date in dates] and fault in said and bool(said) == bool(fault)
    changing_the_view(tab, lambda: tab.click("#all"))
    assert tab.value(boxes) == [str(earliest.date()), str(latest.date()), ""]


def test_hidden_lines_and_panning_outlast_zooms(tab, day_trader):
    show(tab, day_trader)
    hidden = "[equity, trades].flatMap((plot) => plot.data.filter((line) => line.visible == 'legendonly'))"
    for count, name in enumerate(("equity", "trades"), 1):
        tab.click(f"#{name} .legend .traces:nth-child(2) .legendtoggle")
        tab.until(f"{hidden}.length == {count}")
    names = tab.value(f"{hidden}.map((line) => line.name)")
    tab.click("#equity [data-val=pan]")
    for _ in range(2):  # so close that the baselines are left out
        changing_the_view(tab, lambda: tab.click("#closer"))
    for name in ("equity", "equity", "trades"):
        (start, end), box = stretch(tab), tab.box(f"#{name} .nsewdrag")
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        changing_the_view(tab, lambda x=x, y=y: tab.drag((x, y), (x - 50, y), (x - 100, y)))
        moved = [(new - old) / (end - start) for new, old in zip(stretch(tab), (start, end), strict=True)]
        assert moved == pytest.approx([100 / box["width"]] * 2, rel=0.05)
    changing_the_view(tab, lambda: tab.click("#all"))
    assert tab.value(f"{hidden}.map((line) => line.name)") == names


def test_every_chart_of_one_market_follows_any_picker(tab, portfolio, monkeypatch):
    show(tab, portfolio)
    changing_the_view(tab, lambda: tab.click("#closer"))
    result, entries = portfolio.holdout, []
    for index, symbol in enumerate(result.summary["by_market"]):
        tab.value('calibration.data[0].name = "stale"')
        picker = f'document.querySelectorAll("select")[{index % 3}]'
        choose = f'{picker}.value = "{symbol}"; {picker}.dispatchEvent(new Event("change"))'
        changing_the_view(tab, lambda choose=choose: tab.value(choose))
        tab.until('calibration.data[0].name != "stale"')
        assert tab.value('[...document.querySelectorAll("select")].map((one) => one.value)') == [symbol] * 3
        entries.append(assert_shows_all_of_the_stretch(tab, portfolio, symbol))
        for plot in (plots.close_up, plots.actions, plots.return_distribution, plots.calibration):
            drawn = tab.value(f'document.getElementById("{plot.__name__}").data')
            for line, expected in zip(drawn, plot(result, symbol=symbol).data, strict=True):
                part = "median" if expected.type == "box" else "y"
                assert line[part] == pytest.approx(list(expected[part]), rel=1e-5, abs=1e-9)
                assert line["x"] == pytest.approx(list(expected["x"]))
    assert np.count_nonzero(entries) >= 2

    monkeypatch.setattr("evaluation.result.thoughts", None)  # the run has stored them for every market
    assert len(detail.detail(Run(portfolio.folder.path).holdout)["thoughts"]) == len(entries)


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
    show(tab, run, **PHONE)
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
    first, last = run.universe.trade_dates(*run.holdout.windows[1])
    assert f"2: {first} to {last}" in text
    assert "These trials are too few" in text


@pytest.mark.parametrize("size", [{"width": 1366, "height": 768}, PHONE])
def test_an_accounts_first_screen_has_its_position_entry_open_profit_and_alarms(tab, account, size):
    tab.open(account.as_uri(), **size)
    bars = whole_bars()
    entry, close = bars["open"].iloc[301] + 0.25, bars["close"].iloc[309]
    seen = tab.value("""[...document.querySelectorAll("p")]
        .filter((each) => each.getBoundingClientRect().bottom < innerHeight)
        .map((each) => each.innerText).join(" ")""")
    assert f"long 2 XYZ from {entry:g}" in seen
    assert f"{'profit' if close > entry else 'loss'} of {dollars(2 * 100 * abs(close - entry))}" in seen
    [alarm] = json.loads(account.with_name("orders.json").read_text())["alarms"]
    assert alarm["rule"] == "changed_bars" and alarm["message"] in seen


TABLES = 'document.querySelectorAll(".scrolls")'


def test_on_a_phone_a_table_shows_every_row_a_sign_of_more_and_its_names_after_a_swipe(tab, page):
    tab.open(page, **PHONE)
    tab.value('document.querySelectorAll("details").forEach((each) => (each.open = true))')
    assert tab.value("document.documentElement.scrollWidth") == PHONE["width"]
    assert tab.value(f"[...{TABLES}].filter((box) => box.scrollHeight > box.clientHeight + 1).length") == 0
    tab.value(f"""[...{TABLES}].filter((box) => box.scrollWidth > box.clientWidth + 40)
        .sort((one, other) => other.clientHeight - one.clientHeight)[0].id = "tallest\"""")

    def right_edge():
        """The mean shade of the table's last few pixels, beside its last row."""
        row = tab.box("#tallest tbody tr:last-child")
        tab.settle()
        return tab.shades(PHONE["width"] - 13, round(row["top"]) + 1, 3, round(row["height"]) - 3).mean()

    hint = 'getComputedStyle(tallest, "::before")'
    assert right_edge() < 215 and tab.value(f"{hint}.visibility + {hint}.content").startswith('visible"more')
    name = tab.box("#tallest tbody tr:last-child td")
    tab.swipe(*((360 - 30 * step, name["y"] + 5) for step in range(8)))
    tab.until("tallest.scrollLeft > 40")
    on_top = f"document.elementFromPoint({name['x'] + 5}, {name['y'] + 5}).closest('td').cellIndex"
    assert tab.value(on_top) == 0 and tab.box("#tallest tbody tr:last-child td")["x"] == name["x"]
    tab.until(
        "(tallest.scrollLeft = 9999) && tallest.scrollLeft + tallest.clientWidth > tallest.scrollWidth - 1"
    )
    assert right_edge() > 235 and tab.value(f"{hint}.visibility") == "hidden"

    tab.value('document.body.style.paddingBottom = "100vh"')
    tab.value('tallest.querySelector("tbody tr:last-child").scrollIntoView(); scrollBy(0, -20)')
    tab.settle()
    assert tab.value('tallest.querySelector("th").getBoundingClientRect().top') == pytest.approx(0, abs=10)


# Marks tell on which sheet each part is printed. Some tables are made long, and each caption is pushed to
# the foot of a sheet, where its chart cannot fit.
MARK_FOR_PRINT = """
const mark = (name) => `<span style="font-size: 4px; white-space: nowrap">[${name}]</span>`;
const filler = '<div style="break-before: page; height: 880px"></div>';
document.querySelectorAll("table").forEach((table, number) => {
    const last = [...table.rows].at(-1);
    if (number % 4 == 0) for (let more = 0; more < 70; more++) last.after(last.cloneNode(true));
    for (const row of table.rows) {
        const name = `${row.querySelector("th") ? "head" : "row"}${number}`;
        row.cells[0].insertAdjacentHTML("beforeend", mark(name));
    }
});
document.querySelectorAll("p + .plot, p + svg, p + .cards").forEach((chart, number) => {
    const caption = chart.previousElementSibling;
    const heading = caption.previousElementSibling?.matches("h2") && caption.previousElementSibling;
    (caption.closest("figure")?.parentNode ?? (heading || caption)).insertAdjacentHTML("beforebegin", filler);
    caption.insertAdjacentHTML("afterbegin", mark(`caption${number}`));
    const inside = chart.matches("svg") ? chart.nextElementSibling : chart.querySelector("h3") ?? chart;
    inside.insertAdjacentHTML("beforeend", mark(`chart${number}`));
});
"""


def test_in_print_headings_repeat_on_every_page_of_a_table_and_captions_stay_with_their_charts(tab, page):
    tab.open(page)
    tab.value(MARK_FOR_PRINT)
    sheets = [
        set(re.findall(r"\[([a-z]+\d+)\]", "".join(sheet.get_textpage().get_text_range().split())))
        for sheet in pypdfium2.PdfDocument(tab.printed_on_a4())
    ]
    assert sum("row0" in marks for marks in sheets) > 1 and any("chart0" in marks for marks in sheets)
    for marks in sheets:
        partners = {mark.replace("row", "head").replace("chart", "caption") for mark in marks}
        assert partners <= marks
