// Zooms equity, drawdown and price together, and redraws the stretch and the chosen market from `detail`.

const LINKED = ["equity", "drawdown", "trades"];
const whole = structuredClone(Object.fromEntries(LINKED.map((name) => [name, figures[name]])));
const element = (id) => document.getElementById(id);
const asText = (ms) => new Date(Math.round(ms)).toISOString().slice(0, 19);
const asTime = (text) => Date.parse(text.length > 10 ? `${text.replace(" ", "T")}Z` : text);
const EXTENT = whole.equity.layout.xaxis.range.map(asTime);
const unpacked = new Map();
const DAY_MS = 86_400_000;
const pickers = [...document.querySelectorAll("select.market")];
const chosenMarket = () => pickers[0]?.value ?? Object.keys(detail.markets)[0];
let stretch = EXTENT;

function inflated(text) {
  const deflated = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate")));
}

// The reverse of `_packed` in detail.py.
async function column({first, unit, scale, inSteps, data}) {
  const bytes = new Uint8Array(await inflated(data).arrayBuffer());
  const count = bytes.length / 4;
  const values = new Float64Array(count);
  for (let row = 0, sum = 0; row < count; row++) {
    const bits = bytes[row] | (bytes[count + row] << 8) | (bytes[2 * count + row] << 16) | (bytes[3 * count + row] << 24);
    sum = (inSteps ? sum : 0) + ((bits >>> 1) ^ -(bits & 1));
    values[row] = (first + sum * unit) / scale;
  }
  return values;
}

function table(packed) {
  if (!unpacked.has(packed)) {
    const columns = Object.entries(packed).map(async ([name, each]) => [name, await column(each)]);
    unpacked.set(packed, Promise.all(columns).then(Object.fromEntries));
  }
  return unpacked.get(packed);
}

function firstFrom(rising, value) {
  let [low, high] = [0, rising.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (rising[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

const rowsFrom = (first, end) => Array.from({length: Math.max(end - first, 0)}, (_, offset) => first + offset);

// As `thinned` in style.py: the lowest and the highest of each part. It runs on to the next row either side.
function line(time, valueAt, laterMs = 0) {
  const first = Math.max(firstFrom(time, stretch[0] - laterMs) - 1, 0);
  const end = Math.min(firstFrom(time, stretch[1] - laterMs) + 1, time.length);
  const width = end - first <= detail.most.points ? 1 : Math.ceil((2 * (end - first)) / detail.most.points);
  const rows = new Set([first]);
  for (let start = first; start < end; start += width) {
    let [low, high] = [start, start];
    for (let row = start; row < Math.min(start + width, end); row++) {
      if (valueAt(row) < valueAt(low)) low = row;
      if (valueAt(row) > valueAt(high)) high = row;
    }
    rows.add(Math.min(low, high)).add(Math.max(low, high));
  }
  const kept = [...rows.add(end - 1)];
  return {x: kept.map((row) => asText(time[row] + laterMs)), y: kept.map(valueAt)};
}

const traceOf = (name, role) => figures[name].data.find((trace) => trace.meta === role);
const number = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const dollars = (amount) => amount.toLocaleString("en-US", {style: "currency", currency: "USD"});

function fillAccount(account) {
  Object.assign(traceOf("equity", "agent"), line(account.time, (row) => account.profit[row]));
  Object.assign(figures.drawdown.data[0], line(account.time, (row) => account.profit[row] - account.peak[row]));
  const {layout} = figures.drawdown;
  layout.annotations = layout.annotations?.filter(({x}) => stretch[0] <= asTime(x) && asTime(x) <= stretch[1]);
  // The baselines are thinned for the whole holdout, so a close look would show them wrongly.
  if (stretch[1] - stretch[0] < (EXTENT[1] - EXTENT[0]) / 4) figures.equity.data = [traceOf("equity", "agent")];
}

function fillPrice(bars) {
  const [first, end] = [firstFrom(bars.time, stretch[0]), firstFrom(bars.time, stretch[1] + 1)];
  const hasRange = bars.high.some((high, row) => high > bars.low[row]);
  const asCandles = hasRange && end - first <= detail.most.candles;
  const rows = asCandles ? rowsFrom(first, end) : [];
  const candles = Object.assign(traceOf("trades", "bars"), {x: rows.map((row) => asText(bars.time[row]))});
  for (const name of ["open", "high", "low"]) {
    candles[name] = rows.map((row) => Number((bars.close[row] + bars[name][row]).toFixed(9)));
  }
  candles.close = rows.map((row) => bars.close[row]);
  const closes = asCandles ? {x: [], y: []} : line(bars.time, (row) => bars.close[row], hasRange ? detail.barMs : 0);
  Object.assign(traceOf("trades", "close"), closes);
  const each = detail.merged > 1 ? `, each of ${detail.merged}` : "";
  return `${counted(end - first, "bar")}${each}${asCandles ? "" : ", as a line"}`;
}

function fillTrades(trades, most) {
  const all = rowsFrom(firstFrom(trades.exitTime, stretch[0]), firstFrom(trades.entryTime, stretch[1] + 1));
  const byProfit = [...all].sort((one, other) => trades.net[one] - trades.net[other]);
  const rows = all.length <= most ? all : [...byProfit.slice(0, detail.most.marked), ...byProfit.slice(-detail.most.marked)];
  const marks = (chosen, end) => {
    const inView = chosen.filter((row) => stretch[0] <= trades[`${end}Time`][row] && trades[`${end}Time`][row] <= stretch[1]);
    return {
      x: inView.map((row) => asText(trades[`${end}Time`][row])),
      y: inView.map((row) => trades[`${end}Price`][row]),
      text: inView.map((row) => `${dollars(trades.net[row])} in ${counted(trades.bars[row], "bar")}`),
    };
  };
  const kindOf = (row) => `${trades.long[row] ? "long" : "short"}, ${trades.net[row] > 0 ? "won" : "lost"}`;
  for (const kind of ["long, won", "long, lost", "short, won", "short, lost"]) {
    Object.assign(traceOf("trades", kind), marks(rows.filter((row) => kindOf(row) === kind), "entry"));
  }
  Object.assign(traceOf("trades", "exit"), marks(rows, "exit"));
  Object.assign(traceOf("trades", "held"), {
    x: rows.flatMap((row) => [asText(trades.entryTime[row]), asText(trades.exitTime[row]), null]),
    y: rows.flatMap((row) => [trades.entryPrice[row], trades.exitPrice[row], null]),
  });
  const count = detail.allTrades ? counted(all.length, "trade") : `${number(all.length)} of the larger trades`;
  const marked = rows === all ? "all marked" : `of which the ${detail.most.marked} best and worst are marked`;
  return `${count}, ${marked}`;
}

// A stretch that reaches past either end is moved back inside.
function fitted(start, end) {
  const length = Math.min(Math.max(end - start, 5 * detail.barMs), EXTENT[1] - EXTENT[0]);
  const from = Math.min(Math.max((start + end - length) / 2, EXTENT[0]), EXTENT[1] - length);
  return [from, from + length];
}

async function redraw() {
  const symbol = chosenMarket();
  const market = detail.markets[symbol];
  const [account, bars, trades] = await Promise.all([detail.account, market.bars, market.trades].map(table));
  if (symbol !== chosenMarket()) return; // another was picked while this one was unpacked
  const isWhole = stretch[1] - stretch[0] >= EXTENT[1] - EXTENT[0];
  Object.assign(figures, structuredClone(whole));
  if (!isWhole) fillAccount(account);
  const most = isWhole ? whole.trades.layout.meta.mostMarks : detail.most.marks;
  element("in-view").textContent = `In view: ${fillPrice(bars)}; ${fillTrades(trades, most)}.`;
  for (const name of LINKED) {
    figures[name].layout.xaxis.range = stretch.map(asText);
    figures[name].layout.yaxis.fixedrange = true; // it fits whatever is in view, so a drag chooses only the dates
    draw(name);
  }
}

function writeDates() {
  [element("from").value, element("to").value] = stretch.map((ms) => asText(ms).slice(0, 10));
  element("date-fault").textContent = "";
}

function show(start, end) {
  stretch = fitted(start, end);
  writeDates();
  redraw();
}

// It runs at every key, so it leaves the boxes as they are: a half-typed date is not yet what the reader means.
function showTyped() {
  element("date-fault").textContent = "";
  if (!["from", "to"].every((id) => element(id).value && element(id).validity.valid)) return;
  const [first, last] = [asTime(element("from").value), asTime(element("to").value) + DAY_MS - 1000];
  const [start, end] = [Math.max(first, EXTENT[0]), Math.min(last, EXTENT[1])];
  if (start < end) {
    stretch = fitted(start, end);
    redraw();
  } else {
    const [from, to] = EXTENT.map((ms) => asText(ms).slice(0, 10));
    element("date-fault").textContent = first > last ? "The first date is after the last." : `Choose dates from ${from} to ${to}.`;
  }
}

// The reverse of `_plots_of` in detail.py.
async function showThoughts() {
  const symbol = chosenMarket();
  const own = await inflated(detail.thoughts[symbol]).json();
  if (symbol !== chosenMarket()) return;
  if (element("returns")) [element("returns").hidden, element("no-returns").hidden] = [!own.calibration, !!own.calibration];
  for (const [name, figure] of Object.entries(own)) {
    if (!figure || !(name in figures)) continue;
    figure.data.forEach((points, trace) => Object.assign(figures[name].data[trace], points));
    for (const [axis, look] of Object.entries(figure.layout ?? {})) Object.assign(figures[name].layout[axis], look);
    draw(name);
  }
}

function pick(symbol) {
  for (const picker of pickers) picker.value = symbol;
  redraw();
  if (symbol in detail.thoughts) showThoughts();
}

function follow(change) {
  if (change.dragmode) {
    for (const name of LINKED) dragModes[name] = change.dragmode;
    redraw();
  }
  const range = change["xaxis.range"] ?? [change["xaxis.range[0]"], change["xaxis.range[1]"]];
  if (change["xaxis.autorange"]) show(...EXTENT);
  else if (range[0] !== undefined) show(...range.map((end) => (typeof end === "string" ? asTime(end) : end)));
}

const moved = (before, after) => {
  const length = stretch[1] - stretch[0];
  return [stretch[0] + before * length, stretch[1] + after * length];
};
const buttons = {
  all: () => EXTENT,
  "largest-drawdown": () => detail.drawdown,
  closer: () => moved(1 / 3, -1 / 3),
  wider: () => moved(-1, 1),
  earlier: () => moved(-0.8, -0.8),
  later: () => moved(0.8, 0.8),
};
for (const [id, chosen] of Object.entries(buttons)) element(id)?.addEventListener("click", () => show(...chosen()));
for (const id of ["from", "to"]) element(id).addEventListener("change", showTyped);
for (const picker of pickers) picker.addEventListener("change", () => pick(picker.value));
for (const name of LINKED) element(name).on("plotly_relayout", follow).on("plotly_doubleclick", () => show(...EXTENT));
show(...EXTENT);
