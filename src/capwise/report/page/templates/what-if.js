"use strict";

(() => {
  const element = (id) => document.getElementById(id);
  const { unit, points, baselines, models } = JSON.parse(element("what-if-data").textContent);
  const form = document.querySelector(".controls");
  const plot = document.querySelector("#chart-ladder .plot");
  const fittedAxis = JSON.parse(document.querySelector("#chart-ladder script").textContent).layout.xaxis;
  const [BAND, OPTIONS, BASELINE, PICKED, BUDGETS] = [0, 1, 2, 3, 4]; // the chart's traces
  const SCALES = { k: 1e3, thousand: 1e3, m: 1e6, million: 1e6, b: 1e9, billion: 1e9 };
  const percent = (share) => `${(100 * share).toFixed(1)}%`;

  // As `dollars` in terminal.py.
  function dollars(amount) {
    const small = amount > 0 && amount < 0.1;
    const digits = small ? Math.min(3 - Math.floor(Math.log10(amount)), 10) : amount < 1000 ? 2 : 0;
    return `$${amount.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
  }

  // NaN where it could mean two things, as 500.000 and 1,5m do.
  function readVolume(typed) {
    const whole = typed.match(/^(\d+|\d{1,3}([,\s]\d{3})+)$/);
    const [, number, scale] = typed.toLowerCase().match(/^(\d+(?:\.\d+)?)\s*([a-z]+)$/) ?? [];
    const volume = whole ? Number(typed.replace(/\D/g, "")) : Math.round(number * SCALES[scale]);
    return volume <= 1e15 ? volume : NaN;
  }

  function readChange(typed) {
    const change = Number(typed.replace("\u2212", "-").match(/^([+-]?\d{1,6}(?:\.\d+)?)\s*%?$/)?.[1]) / 100;
    return change >= -1 ? change : NaN;
  }

  function show(texts) {
    for (const [id, text] of Object.entries(texts)) element(id).textContent = text;
  }

  function answer() {
    const at = element("point").selectedIndex;
    const point = points[at];
    const base = baselines[element("baseline").selectedIndex];
    const model = models[element("model").selectedIndex];
    const volume = readVolume(element("volume").value.trim());
    const change = readChange(element("change").value.trim());
    const fitted = base === baselines[0];
    const paid = (one) => (Object.hasOwn(one.model_cost_usd, model) ? one.model_cost_usd[model] : 0);
    const costs = points.map((one) => Math.max(one.cost_usd + (change || 0) * paid(one), 0));
    const baseCost = base.cost_usd * (base.model === model ? 1 + (change || 0) : 1);
    const saved = volume * (baseCost - costs[at]);
    const newShare = baseCost ? percent(1 - costs[at] / baseCost) : "the baseline is free";
    const gain = 100 * (point.accuracy - base.accuracy);
    const difference = fitted ? point.difference : `${gain < 0 ? "" : "+"}${gain.toFixed(1)}`;
    show({
      spend: `${dollars(volume * costs[at])} for ${volume.toLocaleString("en-US")} ${unit}s, against ${dollars(volume * baseCost)}`,
      saving: `${dollars(Math.abs(saved))} ${saved < 0 ? "lost" : "saved"} a month: ${fitted && !change ? point.saving : newShare}`,
      quality: `${percent(point.accuracy)}, a change of ${difference} points.`,
      bound: fitted ? point.bound : `The limit counts from ${baselines[0].arm}. For this one, run the study again with --baseline.`,
      calls: point.calls,
      command: change ? "" : point.command,
      refit: change ? "Fit again first, with the new price. These plans were chosen at the old price." : "",
      problem: "",
    });
    if (Number.isNaN(volume)) show({ spend: "", saving: "", problem: "Write the volume as 500000, 500,000 or 500k." });
    if (Number.isNaN(change)) show({ spend: "", saving: "", problem: "Write the change as a percentage from -100 up, such as -20 or 12.5." });
    const items = point.plans.map((text) => Object.assign(document.createElement("li"), { textContent: text }));
    element("point-plans").replaceChildren(...items);
    if (plot.data) mark(at, costs, { ...base, cost_usd: baseCost }, Boolean(change) || !fitted);
  }

  // The fitted axis is logarithmic, with a tick for "free" under its lowest cost. Other figures may not fit it.
  function mark(at, costs, base, changed) {
    const free = fittedAxis.tickvals[fittedAxis.ticktext.indexOf("free")] ?? 0;
    const traces = [[costs, points], [[base.cost_usd], [base]], [[costs[at]], [points[at]]]];
    const label = (cost, one) => `<b>${dollars(1000 * cost).replace("$", "&#36;")} per 1,000</b><br>${percent(one.accuracy)}`;
    const marks = {
      x: traces.map(([usd]) => usd.map((cost) => 1000 * cost || (changed ? 0 : free))),
      y: traces.map(([, each]) => each.map((one) => one.accuracy)),
      hovertext: traces.map(([usd, each]) => usd.map((cost, index) => label(cost, each[index]))),
    };
    const linear = { title: { text: `Cost per 1,000 ${unit}s` }, type: "linear", rangemode: "tozero", tickprefix: "$" };
    Plotly.restyle(plot, { visible: !changed }, [BAND, BUDGETS]);
    Plotly.update(plot, marks, { xaxis: changed ? linear : structuredClone(fittedAxis) }, [OPTIONS, BASELINE, PICKED]);
  }

  form.addEventListener("input", answer);
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("pageshow", () => setTimeout(answer)); // on Back, the browser restores the fields in silence
  plot.addEventListener("drawn", () => {
    plot.on("plotly_click", ({ points: [pressed] }) => {
      if (pressed.curveNumber !== OPTIONS) return;
      element("point").selectedIndex = pressed.pointNumber;
      answer();
    });
    answer();
  });
  answer();
})();
