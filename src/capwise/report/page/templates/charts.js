"use strict";

async function draw(figure) {
  const plot = figure.querySelector(".plot");
  const { data, layout, views } = JSON.parse(figure.querySelector("script").textContent);
  const buttons = [...figure.querySelectorAll("button")];
  async function show(chosen) {
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === chosen));
    plot.style.height = `${views[chosen].height_px}px`;
    // Plotly keeps and alters the arrays that it is given.
    await Plotly.relayout(plot, { ...structuredClone(views[chosen].layout), autosize: true });
  }
  const config = { displayModeBar: false, responsive: true, doubleClick: false, showAxisDragHandles: false };
  await Plotly.newPlot(plot, data, layout, config);
  if (views.length) await show(0);
  buttons.forEach((button, at) => button.addEventListener("click", () => show(at)));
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

(async () => {
  for (const figure of document.querySelectorAll("figure")) {
    await new Promise((resume) => setTimeout(resume)); // let the browser paint what is there so far
    await draw(figure);
  }
  const keys = [...document.querySelectorAll(".key button")];
  keys.forEach((key) => key.addEventListener("click", () => pickOut(keys, key)));
  document.body.dataset.drawn = "";
})();
