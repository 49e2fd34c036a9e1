// The table of runs, and those of their settings.

// [heading, metric, unit]: a column shows the metric's latest value, if any run has it.
const LATEST_COLUMNS = [
  ["Loss", "loss", NUMBER],
  ["Validation loss", "eval_loss", NUMBER],
  ["Reward", "reward", NUMBER],
  ["Validation reward", "eval_reward", NUMBER],
  ["Peak memory", "peak_memory_bytes", BYTES],
];

function fillTable(table, headings, rows) {
  table.replaceChildren(
    html("thead", {}, html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading)))),
    html("tbody", {}, rows.map(([name, ...cells]) => html("tr", {},
      html("th", { scope: "row" }, name), cells.map((cell) => html("td", {}, cell))))));
}

const runName = (run) => html("span", { class: "named", style: colourOf(run), title: run.name }, run.label);

function progressOf(run) {
  const planned = Number(run.settings["train.steps"]);
  return run.step < planned ? `${formatCount(run.step)} of ${formatCount(planned)}` : formatCount(run.step);
}

// The median, since validation and saving slow some steps down.
function throughputOf(run) {
  const rates = (run.metrics.get("tokens_per_second")?.points ?? [])
    .map((point) => point.value).filter((rate) => rate !== null).sort((a, b) => a - b);
  return rates.length ? NUMBER.format(rates[rates.length >> 1], 3) : "";
}

function showRuns(view) {
  const anyHas = (name) => view.runs.some((run) => run.metrics.has(name));
  const ifPresent = (heading, name, cell) => anyHas(name)
    ? [[heading, (run) => run.metrics.has(name) ? cell(run.metrics.get(name), run) : ""]] : [];
  const chooser = (run) => {
    const box = html("input", { type: "checkbox", checked: "", style: colourOf(run) });
    box.addEventListener("change", () => { run.shown = box.checked; view.draw(); });
    return html("label", {}, box, runName(run));
  };
  const columns = [
    ["Run", chooser],
    ["Steps", progressOf],
    ...ifPresent("Skipped", "skipped", ({ count }) => html("span", { class: "bad" }, formatCount(count))),
    ...ifPresent("Time", "step_seconds", (_, run) => TIME.format(run.seconds, 3)),
    ...ifPresent("Tokens/s", "tokens_per_second", (_, run) => throughputOf(run)),
    ...LATEST_COLUMNS.flatMap(([heading, name, unit]) =>
      ifPresent(heading, name, ({ latest }) => formatValue(unit, latest, 4))),
  ];
  fillTable(byId("runs"), columns.map(([heading]) => heading),
    view.runs.map((run) => columns.map(([, cell]) => cell(run))));
}

// A program's own loop records no settings, and is left out here.
function showSettings(allRuns) {
  const runs = allRuns.filter((run) => Object.keys(run.settings).length);
  const keys = [...new Set(runs.flatMap((run) => Object.keys(run.settings)))].filter((key) => key !== "run.dir");
  const rows = keys.map((key) => [key, ...runs.map((run) => String(run.settings[key] ?? "(not set)"))]);
  const differs = ([, first, ...others]) => others.some((value) => value !== first);
  const show = (section, headings, some) => {
    section.hidden = !some.length;
    fillTable(section.querySelector("table"), headings, some);
  };
  show(byId("differences"), ["Setting", ...runs.map(runName)], rows.filter(differs));
  show(byId("common"), ["Setting", "Value"], rows.filter((row) => !differs(row)).map((row) => row.slice(0, 2)));
  byId("common").querySelector("summary").textContent = runs.length > 1 ? "Settings in common" : "Settings";
}
