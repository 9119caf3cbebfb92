// The charts of monitors' curves: of one run, or of several points over each other.

import { element } from "./dom.js";
import { clearChart, drawChart } from "./drawing.js";
import { formatFigures } from "./numbers.js";
import { sliceOfTable } from "./slice.js";

const OVERLAID_RUNS = 8;
const MOST_LEGEND_ENTRIES = 16;

export function pointName(labelColumns, row) {
  const filled = labelColumns.filter((column) => column.texts[row]);
  return filled.map((column) => `${column.name}=${column.texts[row]}`).join(" ");
}

// The first monitored run of each of the first points in the slice, with a name that has only what differs.
export function overlaidRuns(data) {
  const columns = data.tables[data.runs];
  const labels = columns.filter((column) => column.label && !column.hidden);
  const sliced = sliceOfTable(columns, Object.keys(data.monitors.runs).map(Number));
  const firstByPoint = new Map();
  for (const run of sliced.rows) {
    const point = pointName(labels, run);
    if (!firstByPoint.has(point)) firstByPoint.set(point, run);
    if (firstByPoint.size === OVERLAID_RUNS) break;
  }
  const runs = [...firstByPoint.values()];
  const varying = labels.filter((column) => runs.some((run) => column.texts[run] !== column.texts[runs[0]]));
  return new Map(runs.map((run) => [run, pointName(varying, run)]));
}

// The data of the curves with one name. `titles` maps runs to their names in the legend. A lone run has none, and its
// lines are named for their hosts and devices.
function curveData(monitors, name, titles) {
  const { unit, divisor } = monitors.kinds[name];
  const rows = [];
  for (const [run, title] of titles) {
    for (const [index, curve] of (monitors.runs[run] ?? []).entries()) {
      if (curve.name !== name) continue;
      for (const [at, time] of curve.times.entries()) {
        const value = curve.values[at] === null ? null : curve.values[at] / divisor;
        const text = value === null ? "" : formatFigures([value])[0];
        const tip = `${title} ${curve.line}\n${text} ${unit} at ${time} s`.trim();
        rows.push({ time, value, color: `${title || curve.line} `, line: `${run}.${index}`, tip });
      }
    }
  }
  return rows;
}

function curveSpec(monitors, rows) {
  const spec = { ...structuredClone(monitors.spec), datasets: { rows }, data: { name: "rows" } };
  delete spec.config; // the page has the theme
  const lines = new Set(rows.map((row) => row.color)).size;
  for (const layer of spec.layer) {
    delete layer.data;
    if (lines < 2 || lines > MOST_LEGEND_ENTRIES) layer.encoding.color.legend = null;
  }
  return spec;
}

// Replaces what is in the box.
export async function showCurves(box, data, titles, { onlyMain }) {
  const specsByBox = new Map();
  const figures = [];
  for (const [name, { unit, main }] of Object.entries(data.monitors.kinds)) {
    const rows = onlyMain && !main ? [] : curveData(data.monitors, name, titles);
    if (!rows.length) continue;
    const chart = element("div", { className: "chart" });
    specsByBox.set(chart, curveSpec(data.monitors, rows));
    figures.push(
      element("figure", {}, element("figcaption", {}, element("b", {}, name), unit ? ` (${unit})` : ""), chart),
    );
  }
  for (const chart of box.querySelectorAll(".chart")) clearChart(chart);
  box.replaceChildren(...figures);
  for (const [chart, spec] of specsByBox) await drawChart(chart, spec, data.theme);
}
