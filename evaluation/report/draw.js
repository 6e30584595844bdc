// Draws the figures at the width that they have: on a desk, on a phone and on paper.

const NARROW = 600;
const PAPER = 700; // pixels that fit between the margins of A4 and of Letter

// What the reader has chosen outlasts a redrawing: the lines hidden through each legend, and whether a drag zooms or pans.
const hidden = Object.fromEntries(Object.keys(figures).map((name) => [name, new Set()]));
const dragModes = {};

function remember(name) {
  const plot = document.getElementById(name);
  plot.on("plotly_restyle", () => {
    for (const trace of plot.data) {
      if (trace.visible === "legendonly") hidden[name].add(lineName(trace));
      else hidden[name].delete(lineName(trace));
    }
  });
  plot.on("plotly_relayout", ({dragmode}) => {
    if (dragmode) dragModes[name] = dragmode;
  });
}

const lineName = (trace) => `${trace.name} ${trace.meta} ${trace.xaxis}`;

function draw(name, width) {
  const plot = document.getElementById(name);
  const {data, layout} = structuredClone(figures[name]);
  if (plot.closest("[hidden]")) return; // it has no width
  const isPrinted = width !== undefined;
  const isTouched = innerWidth < NARROW || matchMedia("(pointer: coarse)").matches;
  layout.width = width ?? plot.clientWidth;
  if (layout.width < NARROW) narrow(layout);
  for (const trace of data) if (hidden[name].has(lineName(trace))) trace.visible = "legendonly";
  layout.dragmode = isTouched ? false : (dragModes[name] ?? "zoom"); // on a touch screen, a swipe scrolls the page
  const buttons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]];
  const config = {displaylogo: false, modeBarButtons: buttons};
  if (isTouched || isPrinted) config.displayModeBar = false;
  Plotly.react(plot, data, layout, config);
}

// Panels that stand side by side go one below the other, and the legend gets room for its rows.
function narrow(layout) {
  const panels = layout.meta?.panels ?? 1;
  const height = layout.meta?.panelHeight ?? layout.height;
  layout.margin = {l: 76, r: 8, t: 16, b: 36};
  layout.font = {size: 11};
  layout.legend = {...layout.legend, x: -68 / (layout.width - 84)}; // from the page's edge, so that more fits in a row
  layout.height = height * panels + 10 * (layout.meta?.legendEntries ?? 0);
  for (let panel = 0; panels > 1 && panel < panels; panel++) {
    const [x, y] = ["xaxis", "yaxis"].map((axis) => layout[axis + (panel ? panel + 1 : "")]);
    const gap = 70 / height / panels;
    const share = (1 + gap) / panels;
    x.domain = [0, 1];
    y.domain = [Math.max(1 - (panel + 1) * share + gap, 0), 1 - panel * share];
    y.showticklabels = true;
  }
}

function drawAll(width) {
  for (const name in figures) draw(name, width);
}

let drawnFor = document.body.clientWidth;
let isPrinting = false;
let closed = [];
drawAll();
Object.keys(figures).forEach(remember);

addEventListener("resize", () => {
  if (isPrinting || drawnFor === document.body.clientWidth) return;
  drawnFor = document.body.clientWidth;
  drawAll();
});
addEventListener("beforeprint", () => {
  isPrinting = true;
  closed = [...document.querySelectorAll("details:not([open])")];
  for (const each of closed) each.open = true;
  drawAll(PAPER);
});
addEventListener("afterprint", () => {
  isPrinting = false;
  for (const each of closed) each.open = false;
  drawAll();
});
