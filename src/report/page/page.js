// Which charts there are, and the state that they share.

// [title, test of a name, options]. Validation joins the chart of the metric that it validates.
const MAIN_CHARTS = [
  ["Reward", /^reward$/, { wide: true }],
  ["Loss", /^loss$/, { wide: true }],
  ["Gradient norm", /^grad_norm$/],
  ["Learning rate", /^lr$/],
  ["Tokens per second", /^tokens_per_second$/, { fromZero: true }],
  ["Peak memory", /^peak_memory_bytes$/, { fromZero: true }],
  ["Expert load", /^expert_load/],
];

function planCharts(runs) {
  const left = new Set(runs.flatMap((run) => [...run.metrics.keys()]));
  const take = (title, belongs, options) => {
    const names = [...left].filter((name) => belongs(name) || belongs(name.replace(/^eval_/, "")));
    names.sort((a, b) => a.startsWith("eval_") - b.startsWith("eval_"));
    names.forEach((name) => left.delete(name));
    const isPair = names.length === 2 && names[1] === `eval_${names[0]}`;
    const metrics = names.map((name, i) => [name, isPair ? ["training", "validation"][i] : name]);
    const unit = names.every((name) => name.endsWith("_bytes")) ? BYTES : NUMBER;
    return names.length ? [{ title, metrics, unit, ...options }] : [];
  };
  const main = MAIN_CHARTS.flatMap(([title, pattern, options]) => take(title, (name) => pattern.test(name), options));
  const others = [...left].sort((a, b) => a.startsWith("eval_") - b.startsWith("eval_"))
    .flatMap((title) => take(title, (name) => name === title));
  return { main, others };
}

// Runs go by the ends of their paths, from the first folder that is not common to all.
function shortNames(names) {
  const paths = names.map((name) => name.split("/").filter(Boolean));
  let common = 0;
  while (paths.every((path) => common + 1 < path.length && path[common] === paths[0][common])) common++;
  return paths.map((path, i) => path.slice(common).join("/") || names[i]);
}

class View {
  constructor(runs) {
    const labels = shortNames(runs.map((run) => run.name));
    this.runs = runs.map((run, index) => ({ ...run, index, label: labels[index], shown: true,
      metrics: new Map(run.metrics.map(([name, series]) => [name, readSeries(series)])) }));
    this.zoom = null;
    this.charts = [];
  }

  addCharts(plans, container) {
    const charts = plans.map((plan) => new Chart(plan, this));
    container.append(...charts.map((chart) => chart.element));
    this.charts.push(...charts);
  }

  range() {
    return this.zoom ?? [0, Math.max(0, ...this.runs.filter((run) => run.shown).map((run) => run[this.axis])) || 1];
  }

  zoomTo(range) {
    if (range && range[1] - range[0] < (this.axis === "step" ? 2 : 1e-3)) return;
    this.zoom = range;
    this.draw();
  }

  draw() {
    if (this.axis !== byId("axis").value) this.zoom = null;
    this.axis = byId("axis").value;
    this.log = byId("log").checked;
    this.smoothing = Number(byId("smoothing").value);
    byId("unzoom").disabled = !this.zoom;
    byId("tip").hidden = true;
    document.documentElement.classList.toggle("dark", byId("dark").checked);
    for (const chart of this.charts) chart.draw();
  }

  // Moves every chart's cursor to `x`, or with null removes it, and shows `rows` by the pointer.
  point(x, rows = [], clientX = 0, clientY = 0) {
    for (const chart of this.charts) chart.showCursor(x);
    const tip = byId("tip"), room = document.documentElement;
    tip.hidden = !rows.length;
    tip.replaceChildren(html("table", {}, rows));
    const beside = (at, size, limit) => Math.max(0, at + 14 + size <= limit ? at + 14 : at - 14 - size);
    tip.style.left = "0";
    tip.style.top = `${beside(clientY, tip.offsetHeight, room.clientHeight)}px`;
    tip.style.left = `${beside(clientX, tip.offsetWidth, room.clientWidth)}px`;
  }
}

function start({ version, runs }) {
  const view = new View(runs), plans = planCharts(view.runs), draw = () => view.draw();
  document.title = `${view.runs.map((run) => run.label).join(", ")} - Weft report`;
  document.querySelector("footer").textContent =
    `Point at a chart for its values, and drag across it to zoom. Written by Weft ${version}.`;
  showRuns(view);
  showSettings(view.runs);
  view.addCharts(plans.main, byId("charts"));
  if (!plans.main.length && !plans.others.length) byId("charts").append("No step has finished yet.");

  const others = byId("others");
  others.hidden = !plans.others.length;
  others.addEventListener("toggle", () => {
    view.addCharts(plans.others.splice(0), others.querySelector(".charts"));
    draw();
  });

  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const followSystem = () => { byId("dark").checked = prefersDark.matches; draw(); };
  prefersDark.addEventListener("change", followSystem);
  byId("controls").addEventListener("input", draw);
  byId("unzoom").addEventListener("click", () => view.zoomTo(null));
  addEventListener("resize", draw);
  followSystem();
}

start(JSON.parse(byId("data").textContent));
