// Shows the report's tables and charts. Text from the data only ever becomes text nodes.

const PAGE_ROWS = 20;
const PRINTED_ROWS = 200;
const OVERLAID_RUNS = 8;
const ERRORS_ONLY = 1; // Vega warns of every layer that is empty, as one of intervals often is
const SMALLEST_PANEL_PX = 250;
const SMALLEST_PLOT_PX = 140;
const MOST_LEGEND_ENTRIES = 16;
const collator = new Intl.Collator("en", { numeric: true });
const formatsByPlaces = [];
const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The data is JSON, compressed with gzip and then written in base 64.
async function unpack(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Tables. tables.py says what a column holds.

function fixed(value, places) {
  const digits = Math.max(0, Math.min(places, 12));
  // A tie is rounded as Python rounds it in the charts' labels.
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven" };
  formatsByPlaces[digits] ??= new Intl.NumberFormat("en", options);
  return formatsByPlaces[digits].format(value);
}

// The decimal places at which a number of this size has so many digits.
function placesFor(size, digits) {
  return digits - 1 - Math.floor(Math.log10(size));
}

// A value alone, or with the ends of its interval. They have no more digits than the interval warrants, but the
// smallest keeps two, so that a time is not rounded to zero.
function formatFigures(numbers, whole) {
  const sizes = numbers.filter(Boolean).map(Math.abs);
  const largest = Math.max(0, ...sizes);
  if (largest && (largest < 1e-4 || largest >= 1e15)) return numbers.map((number) => number.toExponential(3));
  let places = largest ? placesFor(largest, 4) : 0;
  if (numbers.length > 1 && largest) {
    const [, low, high] = numbers;
    const wanted = Math.max(placesFor(high - low, 2), placesFor(Math.min(...sizes), 2));
    places = Math.min(wanted, placesFor(largest, 6));
  }
  if (whole && numbers.every(Number.isInteger)) places = 0;
  return numbers.map((number) => fixed(number, places));
}

// The nodes that show one cell.
function cellContent(column, row) {
  if (column.texts) {
    const text = column.texts[row];
    return [column.badge ? element("span", { className: `badge ${text}` }, text) : text];
  }
  if (column.values[row] === null) return [];
  column.whole ??= column.values.every((value) => value % 1 === 0);
  const hasInterval = column.lows !== undefined && column.lows[row] !== null;
  const ends = hasInterval ? [column.lows[row], column.highs[row]] : [];
  const [value, low, high] = formatFigures([column.values[row], ...ends], column.whole);
  const lead = column.ranges?.[row] ? "range " : "";
  const interval = hasInterval ? ` (${lead}${low} to ${high})` : "";
  const rest = interval + (column.after?.[row] ?? "");
  return [(column.before?.[row] ?? "") + value, element("small", {}, rest)];
}

function cellElement(column, row) {
  let className = "";
  if (column.values) className = "number";
  else if (column.wraps) className = "wraps";
  // A long text may be cut short, so it is a tooltip too.
  const title = column.texts?.[row].length > 30 ? column.texts[row] : "";
  return element("td", { className, title }, ...cellContent(column, row));
}

// Numbers, or ranks of texts. What is missing has none, and goes last in either direction.
function sortKeys(column) {
  if (column.values) return column.values;
  const distinct = [...new Set(column.texts)].filter(Boolean);
  const areNumbers = distinct.every((text) => NUMBER.test(text));
  distinct.sort(areNumbers ? (a, b) => a - b : collator.compare);
  const ranks = new Map(distinct.map((text, rank) => [text, rank]));
  return column.texts.map((text) => ranks.get(text) ?? null);
}

function compareKeys(a, b, sign) {
  if (a === null && b === null) return 0;
  if (a === null) return 1;
  if (b === null) return -1;
  return sign * (a - b);
}

// The test of rows for one word of the filter. `name=value`, `name>3` and the like test one column. Any other word is
// looked for in all the texts of a row.
function rowTest(columns, word) {
  const [, name, operator, wanted] = word.match(/^([^<>=!]+)(<=|>=|!=|==?|<|>)(.+)$/) ?? [];
  const column = columns.find((candidate) => candidate.name.toLowerCase() === name);
  if (!column) {
    const texts = columns.filter((other) => other.texts && other.name !== "command").map((other) => other.texts);
    const pattern = new RegExp(word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
    return (row) => texts.some((cells) => cells[row] && pattern.test(cells[row]));
  }
  return (row) => {
    const text = String((column.texts ?? column.values)[row] ?? "").toLowerCase();
    const difference = NUMBER.test(text) && NUMBER.test(wanted) ? text - wanted : NaN;
    const same = text === wanted || (!column.texts && difference === 0);
    const results = {
      "=": same,
      "==": same,
      "!=": !same,
      "<": difference < 0,
      "<=": difference <= 0,
      ">": difference > 0,
      ">=": difference >= 0,
    };
    return results[operator];
  };
}

// A table that can be sorted, filtered and paged. If `open` is given, a click on a row calls it.
function showTable(box, columns, open) {
  const shown = columns.filter((column) => !column.aside);
  const all = (columns[0].texts ?? columns[0].values).map((_, row) => row);
  let sortedRows = all;
  let rows = all; // those that the filter leaves
  let first = 0; // the position of the first that is shown

  const placeholder = "Filter: words, name=value, name>3";
  const search = element("input", { type: "search", placeholder, ariaLabel: "Filter", oninput: filter });
  const rowCount = element("span");
  const back = element("button", { onclick: () => draw(first - PAGE_ROWS) }, "Previous");
  const next = element("button", { onclick: () => draw(first + PAGE_ROWS) }, "Next");
  const tools = element("div", { className: "tools", hidden: all.length < 6 }, search, rowCount, back, next);
  const heads = shown.map((column, at) => {
    const unit = element("small", {}, column.unit ? ` (${column.unit})` : "");
    const button = element("button", { onclick: () => sort(at) }, column.name, unit);
    return element("th", { className: column.values ? "number" : "" }, button);
  });
  const body = element("tbody");
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...heads)), body);
  box.append(tools, element("div", { className: "scroll" }, table));

  function sort(at) {
    const sign = heads[at].ariaSort === "ascending" ? -1 : 1;
    for (const head of heads) head.ariaSort = null;
    heads[at].ariaSort = sign > 0 ? "ascending" : "descending";
    const keys = sortKeys(shown[at]);
    sortedRows = [...sortedRows].sort((a, b) => compareKeys(keys[a], keys[b], sign));
    filter();
  }

  function filter() {
    const words = search.value.toLowerCase().replace(/\s*(<=|>=|!=|==?|<|>)\s*/g, "$1").split(/\s+/).filter(Boolean);
    const tests = words.map((word) => rowTest(columns, word));
    rows = sortedRows.filter((row) => tests.every((test) => test(row)));
    draw(0);
  }

  function rowElement(row) {
    const tr = element("tr", {}, ...shown.map((column) => cellElement(column, row)));
    if (open) {
      tr.tabIndex = 0;
      tr.onclick = () => open(row);
      tr.onkeyup = (event) => {
        if (event.key === " ") open(row);
      };
    }
    return tr;
  }

  function draw(start, count = PAGE_ROWS) {
    first = start;
    const page = rows.slice(first, first + count);
    body.replaceChildren(...page.map(rowElement));
    const range = page.length < rows.length ? `${fixed(first + 1, 0)} to ${fixed(first + page.length, 0)} of ` : "";
    rowCount.textContent = `${range}${fixed(rows.length, 0)} ${rows.length === 1 ? "row" : "rows"}`;
    const fitsOnePage = rows.length <= PAGE_ROWS;
    back.hidden = fitsOnePage;
    next.hidden = fitsOnePage;
    back.disabled = first === 0;
    next.disabled = first + count >= rows.length;
  }

  draw(0);
  if (!open) {
    addEventListener("beforeprint", () => draw(0, PRINTED_ROWS));
    addEventListener("afterprint", () => draw(0));
  }
}

// Charts

// Labels take room that is known only once they are drawn, so the plotting area is then fitted to what is left.
async function showChart(box, original) {
  const room = box.clientWidth;
  const spec = structuredClone(original);
  const options = { renderer: "svg", actions: false, ast: true, logLevel: ERRORS_ONLY, tooltip: { theme: "custom" } };
  if (spec.facet) {
    const rows = spec.datasets ? Object.values(spec.datasets).flat() : spec.data.values;
    const panels = new Set(rows.map((row) => row.panel)).size;
    const mostAcross = Math.max(1, Math.floor(room / (SMALLEST_PANEL_PX + 80)));
    const panelRows = Math.ceil(panels / mostAcross);
    spec.columns = Math.ceil(panels / panelRows); // so that the rows are about equally full
  }
  const across = spec.columns ?? 1;
  const area = spec.facet ? spec.spec : spec;
  area.width = Math.max(SMALLEST_PLOT_PX, Math.floor(room / across) - 90);
  box.embedded?.finalize();
  box.embedded = await vegaEmbed(box, spec, options);
  const { view } = box.embedded;
  const spare = room - box.querySelector("svg").width.baseVal.value;
  const width = Math.max(SMALLEST_PLOT_PX, area.width + Math.floor(spare / across));
  await view.signal(spec.facet ? "child_width" : "width", width).resize().runAsync();
  box.shownAtWidth = room;
  return view;
}

function runTitle(columns, row) {
  const labels = columns.filter((column) => column.label && column.texts[row]);
  return labels.map((column) => `${column.name}=${column.texts[row]}`).join(" ");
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

async function showCurves(box, monitors, titles, onlyMain) {
  for (const [name, { unit, main }] of Object.entries(monitors.kinds)) {
    const values = curveData(monitors, name, titles);
    if (!values.length || (onlyMain && !main)) continue;
    const spec = { ...structuredClone(monitors.spec), data: { values } };
    const lines = new Set(values.map((row) => row.color)).size;
    for (const layer of spec.layer) {
      delete layer.data;
      if (lines < 2 || lines > MOST_LEGEND_ENTRIES) layer.encoding.color.legend = null;
    }
    const chart = element("div", { className: "chart" });
    chart.spec = spec;
    const caption = element("figcaption", {}, element("b", {}, name), unit ? ` (${unit})` : "");
    box.append(element("figure", {}, caption, chart));
  }
  for (const chart of box.querySelectorAll(".chart")) await showChart(chart, chart.spec);
}

async function openRun(data, row) {
  const columns = data.tables[data.runs];
  const facts = columns.flatMap((column) => {
    const parts = cellContent(column, row);
    if (!parts[0] || column.label || column.name === "repeat") return [];
    const value = column.name === "command" ? [element("code", {}, ...parts)] : parts;
    return [element("dt", {}, column.name), element("dd", {}, ...value, column.unit ? ` ${column.unit}` : "")];
  });
  const repeat = columns.find((column) => column.name === "repeat").values[row];
  const curves = element("div", { className: "figures" });
  const dialog = document.getElementById("run");
  const title = element("h2", {}, `${runTitle(columns, row) || "Run"} #${repeat}`);
  dialog.lastChild.replaceChildren(title, element("dl", {}, ...facts), curves);
  dialog.showModal();
  if (data.monitors) await showCurves(curves, data.monitors, new Map([[row, ""]]), false);
}

// The first monitored run of each of the first points, with its name.
function firstRuns(data) {
  const found = new Map();
  for (const run of Object.keys(data.monitors.runs)) {
    const title = runTitle(data.tables[data.runs], run);
    if (!found.has(title)) found.set(title, run);
    if (found.size === OVERLAID_RUNS) break;
  }
  return new Map([...found].map(([title, run]) => [run, title]));
}

function showError(error) {
  document.getElementById("broken").hidden = false;
  console.error(error);
}

// One at a time, with a pause between, so that the page answers while they are drawn.
async function showCharts(open) {
  for (const box of document.querySelectorAll("main .chart")) {
    if (box.shownAtWidth === box.clientWidth) continue;
    try {
      const view = await showChart(box, box.spec);
      view.addEventListener("click", (_, item) => {
        if (item?.datum?.run !== undefined) open(item.datum.run);
      });
    } catch (error) {
      showError(error);
    }
    performance.mark("chart");
    await new Promise((resume) => setTimeout(resume));
  }
}

// Once the window has stopped changing, and after any drawing that is still under way.
function redrawOnResize(open) {
  let timer = 0;
  let drawing = Promise.resolve();
  addEventListener("resize", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      drawing = drawing.then(() => showCharts(open));
    }, 200);
  });
}

async function main() {
  const data = await unpack(document.getElementById("data").textContent);
  const open = (row) => openRun(data, row).catch(showError);
  for (const box of document.querySelectorAll("[data-table]")) {
    const isTableOfRuns = Number(box.dataset.table) === data.runs;
    showTable(box, data.tables[box.dataset.table], isTableOfRuns ? open : null);
  }
  const dialog = document.getElementById("run");
  dialog.onclick = (event) => {
    if (event.target === dialog) dialog.close(); // a click on the backdrop
  };
  addEventListener("beforeprint", () => {
    for (const details of document.querySelectorAll(".failure")) details.open = true;
  });
  for (const box of document.querySelectorAll("[data-chart]")) box.spec = data.charts[box.dataset.chart];
  performance.mark("tables");
  await showCharts(open);
  if (data.monitors) await showCurves(document.getElementById("curves"), data.monitors, firstRuns(data), true);
  redrawOnResize(open);
}

main().catch(showError).finally(() => performance.mark("ready"));
