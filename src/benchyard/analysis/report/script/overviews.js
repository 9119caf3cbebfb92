// The charts of a sweep that has too many points to draw each. They are worked out from the table of medians, so that
// they are of the slice. `benchyard plot` has the same in charts/choice.py.

import { allRows, cellTexts } from "./cells.js";
import { counted, formatFigures } from "./numbers.js";
import { ignoredInWords, sliceOfTable } from "./slice.js";

const MOST_BINS = 40;
const LOG_FROM = { lines: 30, bars: 200 }; // the factor between the values from which an axis is logarithmic
const TICK_LABEL =
  "abs(datum.value) >= 1e6 && abs(datum.value) < 1e18 ? format(datum.value, '~s') : format(datum.value, ',~g')";

// Gives the specification, or null if there is nothing to draw, and a note.
export function overviewChart(request, tables) {
  const columns = tables[request.table];
  const metric = columns.find((column) => column.values && column.name === request.metric);
  const sliced = sliceOfTable(columns, allRows(columns));
  const rows = sliced.rows.filter((row) => metric.values[row] !== null);
  const labels = columns.filter((column) => column.label);
  const marks = request.extremes
    ? extremeMarks(request, metric, labels, rows)
    : spreadMarks(request, metric, labels, rows);
  const note = ignoredInWords("chart", sliced.ignored);
  if (marks.length < (request.extremes ? 1 : 2)) return { spec: null, note };
  return { spec: request.x ? lineSpec(request, metric, marks) : barSpec(metric, marks), note };
}

function levelOf(columns, row) {
  if (columns.length === 1) return `${columns[0].texts[row]} `; // the space keeps it from being a name that Vega uses
  return columns.map((column) => `${column.name}=${column.texts[row]}`).join(" ");
}

// As Python's statistics.quantiles does with the method "inclusive".
function quantile(ascending, share) {
  const position = share * (ascending.length - 1);
  const below = Math.floor(position);
  const above = Math.min(below + 1, ascending.length - 1);
  return ascending[below] + (position - below) * (ascending[above] - ascending[below]);
}

function boundOf(metric, rows) {
  const signs = new Set(rows.map((row) => metric.before?.[row]).filter(Boolean));
  return signs.size > 1 ? "≈ " : ([...signs][0] ?? "");
}

// For each value of a parameter, the median and the middle 80% of its points. Many numbers are put in bins.
function spreadMarks(request, metric, labels, rows) {
  const named = request.names.map((name) => labels.find((column) => column.name === name));
  const byLevel = new Map();
  for (const row of rows) {
    const level = levelOf(named, row);
    if (!byLevel.has(level)) byLevel.set(level, { level, x: Number(named[0].texts[row]), rows: [] });
    byLevel.get(level).rows.push(row);
  }
  const groups = [...byLevel.values()];
  if (request.x) groups.sort((a, b) => a.x - b.x);
  const perBin = request.x ? Math.ceil(groups.length / MOST_BINS) : 1;

  const marks = [];
  for (let start = 0; start < groups.length; start += perBin) {
    const bin = groups.slice(start, start + perBin);
    const members = bin.flatMap((group) => group.rows);
    const values = members.map((row) => metric.values[row]).sort((a, b) => a - b);
    const [value, low, high] = [0.5, 0.1, 0.9].map((share) => quantile(values, share));
    const [valueText, lowText, highText] = formatFigures(low < high ? [value, low, high] : [value]);
    const sign = boundOf(metric, members);
    const text = `${sign}${valueText} ${metric.unit}`.trim() + (low < high ? ` (${lowText} to ${highText})` : "");
    const { level, x } = bin[Math.floor(bin.length / 2)];
    const place = bin.length > 1 ? `${bin[0].level.trim()} to ${bin.at(-1).level.trim()}` : level.trim();
    const name = named.length === 1 ? `${named[0].name}=${place}` : place;
    marks.push({
      level,
      x,
      value,
      low,
      high,
      sign,
      text,
      tip: `${name}\n${metric.name}: ${text}, from ${counted(values.length, "point")}`,
    });
  }
  return marks;
}

// The best points, and then the worst. They are named by what differs within the slice.
function extremeMarks(request, metric, labels, rows) {
  const direction = request.better === "higher" ? -1 : 1;
  const ranked = [...rows].sort((a, b) => direction * (metric.values[a] - metric.values[b]));
  const chosen = [...ranked.slice(0, request.extremes), ...ranked.slice(request.extremes).slice(-request.extremes)];
  const visible = labels.filter((column) => !column.hidden);
  const varying = visible.filter((column) => rows.some((row) => column.texts[row] !== column.texts[rows[0]]));
  return chosen.map((row) => {
    const level = (varying.length ? varying : visible).map((column) => `${column.name}=${column.texts[row]}`).join(" ");
    const { main, small } = cellTexts(metric, row);
    const text = `${main} ${metric.unit}`.trim() + small;
    const figures = { value: metric.values[row], low: metric.lows?.[row] ?? null, high: metric.highs?.[row] ?? null };
    return { level, ...figures, text, tip: `${level}\n${metric.name}: ${text}` };
  });
}

function valueChannel(metric, marks, form) {
  const values = marks.map((mark) => mark.value);
  const least = Math.min(...values);
  const most = Math.max(...values);
  const isLog = least > 0 && most >= LOG_FROM[form] * least && marks.every((mark) => (mark.low ?? 1) > 0);
  const notes = [metric.unit, isLog ? "log scale" : ""].filter(Boolean).join(", ");
  const zero = form === "bars" || least < most / 2 || least === most;
  return {
    type: "quantitative",
    title: notes ? `${metric.name} (${notes})` : metric.name,
    scale: isLog ? { type: "log", nice: false, padding: 10 } : { zero },
    axis: { labelExpr: TICK_LABEL, ...(isLog ? { values: logTicks(least, most) } : { tickCount: 5 }) },
  };
}

function logTicks(least, most) {
  const first = Math.floor(Math.log10(least)) - 1;
  const last = Math.ceil(Math.log10(most)) + 1;
  const mantissas = last - first <= 5 ? [1, 2, 5] : [1];
  const ticks = [];
  for (let power = first; power <= last; power++)
    ticks.push(...mantissas.map((mantissa) => Number(`${mantissa}e${power}`)));
  return ticks;
}

function overviewSpec(marks, height, encoding, layer) {
  return { datasets: { marks }, data: { name: "marks" }, height, encoding, layer };
}

function lineSpec(request, metric, marks) {
  const channel = valueChannel(metric, marks, "lines");
  const y = { field: "value", ...channel };
  const isDense = marks.length > 30;
  const signs = { type: "text", align: "right", dx: -3, dy: -11, fontSize: 14, fontWeight: "bold" };
  return overviewSpec(marks, 240, { x: { field: "x", ...structuredClone(request.x) } }, [
    {
      mark: isDense ? { type: "area", opacity: 0.18 } : { type: "rule", strokeWidth: 1.5, color: "#0072b2" },
      encoding: { y: { field: "low", ...channel }, y2: { field: "high" } },
    },
    { mark: { type: "line", strokeWidth: 1.8 }, encoding: { y } },
    { mark: { type: "circle", size: isDense ? 14 : 45, opacity: 1 }, encoding: { y, tooltip: { field: "tip" } } },
    { mark: signs, encoding: { y, text: { field: "sign" } } },
  ]);
}

// A bar has no length on a logarithmic axis, so there it is a dot.
function barSpec(metric, marks) {
  const channel = valueChannel(metric, marks, "bars");
  for (const mark of marks) mark.end = Math.max(mark.high ?? mark.value, mark.value, 0); // where the text begins
  const axis = { ticks: false, domain: false, labelPadding: 6, labelColor: "#1c2430" };
  const y = { field: "level", type: "nominal", title: null, scale: { domain: marks.map((mark) => mark.level) }, axis };
  const bar =
    channel.scale.type === "log" ? { type: "circle", size: 70, opacity: 1 } : { type: "bar", height: { band: 0.7 } };
  return overviewSpec(marks, marks.length * (marks.length < 10 ? 32 : 22), { y, tooltip: { field: "tip" } }, [
    { mark: bar, encoding: { x: { field: "value", stack: null, ...channel } } },
    {
      mark: { type: "rule", color: "#1c2430", strokeWidth: 1.5 },
      encoding: { x: { field: "low", ...channel }, x2: { field: "high" } },
    },
    {
      mark: { type: "text", align: "left", dx: 8, color: "#5b6675" },
      encoding: { x: { field: "end", ...channel }, text: { field: "text" } },
    },
  ]);
}
