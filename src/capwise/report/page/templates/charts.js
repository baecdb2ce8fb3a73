"use strict";

const config = { displayModeBar: false, responsive: true, doubleClick: false, showAxisDragHandles: false };

function draw(figure, chosen) {
  const plot = figure.querySelector(".plot");
  const { data, layout, views } = JSON.parse(figure.querySelector("script").textContent);
  if (views.length) {
    plot.style.height = `${views[chosen].height_px}px`;
    for (const [axis, changes] of Object.entries(views[chosen].axes)) Object.assign(layout[axis], changes);
  }
  figure.querySelectorAll("button").forEach((button, at) => {
    button.setAttribute("aria-pressed", at === chosen);
    button.onclick = () => draw(figure, at);
  });
  return Plotly.newPlot(plot, data, layout, { ...config });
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
    await draw(figure, 0);
  }
  const keys = [...document.querySelectorAll(".key button")];
  keys.forEach((key) => key.addEventListener("click", () => pickOut(keys, key)));
  document.body.dataset.drawn = "";
})();
