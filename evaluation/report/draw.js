// Draws the figures at the width that they have: on a desk, on a phone and on paper.

const NARROW = 600;
const PAPER = 700; // pixels that fit between the margins of A4 and of Letter

function draw(name, width) {
  const plot = document.getElementById(name);
  const {data, layout} = structuredClone(figures[name]);
  const isPrinted = width !== undefined;
  const isTouched = innerWidth < NARROW || matchMedia("(pointer: coarse)").matches;
  layout.width = width ?? plot.clientWidth;
  if (layout.width < NARROW) narrow(layout);
  if (isTouched) layout.dragmode = false; // so that a swipe scrolls the page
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
