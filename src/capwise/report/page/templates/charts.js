"use strict";

const config = { displayModeBar: false, responsive: true, doubleClick: false, showAxisDragHandles: false };
const PAPER_PX = 660; // fits A4 and Letter inside a browser's own margins

// A width is given for paper, whose own is not known until the page has been laid out for it.
async function draw(figure, chosen, width) {
  const plot = figure.querySelector(".plot");
  figure.dataset.view = chosen;
  const { data, layout, views } = JSON.parse(figure.querySelector("script").textContent);
  if (views.length) {
    plot.style.height = `${views[chosen].height_px}px`;
    for (const [axis, changes] of Object.entries(views[chosen].axes)) Object.assign(layout[axis], changes);
  }
  figure.querySelectorAll("button").forEach((button, at) => {
    button.setAttribute("aria-pressed", at === chosen);
    button.onclick = () => draw(figure, at);
  });
  const size = width ? { width, height: parseInt(plot.style.height) } : {};
  const drawn = Plotly.newPlot(plot, data, { ...layout, ...size }, { ...config, responsive: !width });
  plot.dispatchEvent(new Event("drawn"));
  await drawn;
}

function pickOut(keys, key) {
  const chosen = key.getAttribute("aria-pressed") === "true" ? -1 : keys.indexOf(key);
  keys.forEach((other, at) => other.setAttribute("aria-pressed", at === chosen));
  for (const plot of document.querySelectorAll("#caps .plot")) {
    const lines = plot.data.filter((trace) => trace.meta);
    const picked = lines.map((trace) => trace.meta.model === chosen);
    const update = {
      opacity: picked.map((is) => (is || chosen < 0 ? 1 : 0.2)),
      "line.color": lines.map((trace, at) => (picked[at] ? "#000" : keys[trace.meta.model].dataset.colour)),
    };
    Plotly.restyle(plot, update, lines.map((trace) => plot.data.indexOf(trace)));
  }
}

const figures = [...document.querySelectorAll("figure")];
const redraw = (figure, width) => draw(figure, Number(figure.dataset.view ?? 0), width);

// A folded chart has no width, so it is drawn when it comes into view.
async function drawShown() {
  delete document.body.dataset.drawn;
  for (const figure of figures.filter((one) => !one.dataset.view && !one.closest("details:not([open])"))) {
    await redraw(figure);
  }
  document.body.dataset.drawn = "";
}

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll(":is(#evidence details, #cascade > details, .warnings):not([open])")];
  folded.forEach((part) => (part.open = true));
  figures.forEach((figure) => redraw(figure, PAPER_PX));
});
addEventListener("afterprint", () => {
  folded.forEach((part) => (part.open = false));
  for (const figure of figures) {
    if (figure.closest("details:not([open])")) delete figure.dataset.view;
    else redraw(figure);
  }
});
document.addEventListener("toggle", drawShown, true);
const keys = [...document.querySelectorAll(".key button")];
keys.forEach((key) => key.addEventListener("click", () => pickOut(keys, key)));
setTimeout(drawShown); // let the browser paint the text first
