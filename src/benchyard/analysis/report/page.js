// Shows the report's tables and charts. Text from the data only ever becomes text nodes.

const PAGE_ROWS = 20;
const PRINTED_ROWS = 200;
const OVERLAID_RUNS = 8;
const ERRORS_ONLY = 1; // Vega warns of every layer that is empty, as one of intervals often is
const SMALLEST_PANEL = 250;
const collator = new Intl.Collator("en", { numeric: true });
const formats = [];
const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function unpack(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Tables

function fixed(value, places) {
  const digits = Math.max(0, Math.min(places, 12));
  // A tie is rounded as Python rounds it in the charts' labels.
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven" };
  formats[digits] ??= new Intl.NumberFormat("en", options);
  return formats[digits].format(value);
}

// The decimal places at which a number of this size has so many digits.
function placesFor(size, digits) {
  return digits - 1 - Math.floor(Math.log10(size));
}

// A value alone, or with the ends of its interval. They have no more digits than the interval warrants, but the
// smallest keeps two, so that a time is not rounded to zero.
function figures(numbers, whole) {
  const sizes = numbers.filter(Boolean).map(Math.abs);
  const largest = Math.max(0, ...sizes);
  if (largest && (largest < 1e-4 || largest >= 1e15)) return numbers.map((number) => number.toExponential(3));
  let places = largest ? placesFor(largest, 4) : 0;
  if (numbers.length > 1 && largest) {
    const wanted = Math.max(placesFor(numbers[2] - numbers[1], 2), placesFor(Math.min(...sizes), 2));
    places = Math.min(wanted, placesFor(largest, 6));
  }
  if (whole && numbers.every(Number.isInteger)) places = 0;
  return numbers.map((number) => fixed(number, places));
}

function content(column, row) {
  if (column.texts) {
    const text = column.texts[row];
    return [column.badge ? element("span", { className: `badge ${text}` }, text) : text];
  }
  if (column.values[row] === null) return [];
  column.whole ??= column.values.every((value) => value % 1 === 0);
  const ends = (column.lows?.[row] ?? null) === null ? [] : [column.lows[row], column.highs[row]];
  const [value, low, high] = figures([column.values[row], ...ends], column.whole);
  const interval = ends.length ? ` (${column.ranges?.[row] ? "range " : ""}${low} to ${high})` : "";
  const rest = interval + (column.after?.[row] ?? "");
  return [(column.before?.[row] ?? "") + value, element("small", {}, rest)];
}

// Numbers, or ranks of texts. What is missing has none, and goes last in either direction.
function sortKeys(column) {
  if (column.values) return column.values;
  const distinct = [...new Set(column.texts)].filter(Boolean);
  distinct.sort(distinct.every((text) => NUMBER.test(text)) ? (a, b) => a - b : collator.compare);
  const ranks = new Map(distinct.map((text, rank) => [text, rank]));
  return column.texts.map((text) => ranks.get(text) ?? null);
}

// A word is looked for in all the texts of a row. `name=value`, `name>3` and the like test one column.
function matcher(columns, word) {
  const [, name, operator, wanted] = word.match(/^([^<>=!]+)(<=|>=|!=|==?|<|>)(.+)$/) ?? [];
  const column = columns.find((each) => each.name.toLowerCase() === name);
  if (!column) {
    const texts = columns.filter((each) => each.texts && each.name !== "command").map((each) => each.texts);
    const pattern = new RegExp(word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
    return (row) => texts.some((cells) => cells[row] && pattern.test(cells[row]));
  }
  return (row) => {
    const text = String((column.texts ?? column.values)[row] ?? "").toLowerCase();
    const gap = NUMBER.test(text) && NUMBER.test(wanted) ? text - wanted : NaN;
    const same = text === wanted || (!column.texts && gap === 0);
    return { "=": same, "==": same, "!=": !same, "<": gap < 0, "<=": gap <= 0, ">": gap > 0, ">=": gap >= 0 }[operator];
  };
}

function showTable(box, columns, open) {
  const shown = columns.filter((column) => !column.aside);
  const all = (columns[0].texts ?? columns[0].values).map((_, row) => row);
  let [order, rows, first] = [all, all, 0];

  const placeholder = "Filter: words, name=value, name>3";
  const search = element("input", { type: "search", placeholder, ariaLabel: "Filter", oninput: filter });
  const place = element("span");
  const back = element("button", { onclick: () => draw(first - PAGE_ROWS) }, "Previous");
  const next = element("button", { onclick: () => draw(first + PAGE_ROWS) }, "Next");
  const tools = element("div", { className: "tools", hidden: all.length < 6 }, search, place, back, next);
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
    order = [...order].sort((a, b) => (keys[a] === null) - (keys[b] === null) || sign * (keys[a] - keys[b]));
    filter();
  }

  function filter() {
    const words = search.value.toLowerCase().replace(/\s*(<=|>=|!=|==?|<|>)\s*/g, "$1").split(/\s+/).filter(Boolean);
    const tests = words.map((word) => matcher(columns, word));
    rows = order.filter((row) => tests.every((test) => test(row)));
    draw(0);
  }

  function line(row) {
    const cells = shown.map((column) => {
      const className = column.values ? "number" : column.wraps ? "wraps" : "";
      return element("td", { className, title: column.texts?.[row].length > 30 ? column.texts[row] : "" }, ...content(column, row));
    });
    const onkeyup = (event) => event.key === " " && open(row);
    return element("tr", open ? { tabIndex: 0, onclick: () => open(row), onkeyup } : {}, ...cells);
  }

  function draw(start, count = PAGE_ROWS) {
    const page = rows.slice((first = start), start + count);
    body.replaceChildren(...page.map(line));
    const range = page.length < rows.length ? `${fixed(first + 1, 0)} to ${fixed(first + page.length, 0)} of ` : "";
    place.textContent = `${range}${fixed(rows.length, 0)} ${rows.length === 1 ? "row" : "rows"}`;
    back.hidden = next.hidden = rows.length <= PAGE_ROWS;
    [back.disabled, next.disabled] = [first === 0, first + count >= rows.length];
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
    const panels = new Set(Object.values(spec.datasets ?? { all: spec.data.values }).flat().map((row) => row.panel)).size;
    const most = Math.max(1, Math.floor(room / (SMALLEST_PANEL + 80)));
    spec.columns = Math.ceil(panels / Math.ceil(panels / most));
  }
  const across = spec.columns ?? 1;
  const area = spec.facet ? spec.spec : spec;
  area.width = Math.max(140, Math.floor(room / across) - 90);
  box.embedded?.finalize();
  box.embedded = await vegaEmbed(box, spec, options);
  const { view } = box.embedded;
  const spare = room - box.querySelector("svg").width.baseVal.value;
  const width = Math.max(140, area.width + Math.floor(spare / across));
  await view.signal(spec.facet ? "child_width" : "width", width).resize().runAsync();
  box.shownAt = room;
  return view;
}

function runTitle(columns, row) {
  const labels = columns.filter((column) => column.label && column.texts[row]);
  return labels.map((column) => `${column.name}=${column.texts[row]}`).join(" ");
}

// `named` maps runs to their names in the legend. A lone run's lines are named for their hosts and devices.
async function showCurves(box, monitors, named, onlyMain) {
  for (const [name, { unit, divisor, main }] of Object.entries(monitors.kinds)) {
    const values = [...named].flatMap(([run, title]) =>
      (monitors.runs[run] ?? []).flatMap((curve, index) =>
        curve.name !== name ? [] : curve.times.map((time, at) => {
          const value = curve.values[at] === null ? null : curve.values[at] / divisor;
          const color = `${title || curve.line} `;
          const tip = `${title} ${curve.line}\n${value === null ? "" : figures([value])[0]} ${unit} at ${time} s`.trim();
          return { time, value, color, line: `${run}.${index}`, tip };
        })));
    if (!values.length || (onlyMain && !main)) continue;
    const spec = { ...structuredClone(monitors.spec), data: { values } };
    const lines = new Set(values.map((row) => row.color)).size;
    for (const layer of spec.layer) {
      delete layer.data;
      if (lines < 2 || lines > 16) layer.encoding.color.legend = null;
    }
    const chart = element("div", { className: "chart" });
    chart.spec = spec;
    box.append(element("figure", {}, element("figcaption", {}, element("b", {}, name), unit && ` (${unit})`), chart));
  }
  for (const chart of box.querySelectorAll(".chart")) await showChart(chart, chart.spec);
}

async function openRun(data, row) {
  const columns = data.tables[data.runs];
  const facts = columns.flatMap((column) => {
    const parts = content(column, row);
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

function firstRuns(data) {
  const found = new Map();
  for (const run of Object.keys(data.monitors.runs)) {
    const title = runTitle(data.tables[data.runs], run);
    if (!found.has(title)) found.set(title, run);
    if (found.size === OVERLAID_RUNS) break;
  }
  return new Map([...found].map(([title, run]) => [run, title]));
}

function complain(error) {
  document.getElementById("broken").hidden = false;
  console.error(error);
}

// One at a time, with a pause between, so that the page answers while they are drawn.
async function showCharts(open) {
  for (const box of document.querySelectorAll("main .chart")) {
    if (box.shownAt === box.clientWidth) continue;
    await showChart(box, box.spec).then((view) => {
      view.addEventListener("click", (_, item) => item?.datum?.run !== undefined && open(item.datum.run));
    }, complain);
    performance.mark("chart");
    await new Promise((resume) => setTimeout(resume));
  }
}

async function main() {
  const data = await unpack(document.getElementById("data").textContent);
  const open = (row) => openRun(data, row).catch(complain);
  for (const box of document.querySelectorAll("[data-table]")) {
    showTable(box, data.tables[box.dataset.table], Number(box.dataset.table) === data.runs && open);
  }
  const dialog = document.getElementById("run");
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  addEventListener("beforeprint", () => document.querySelectorAll(".failure").forEach((each) => (each.open = true)));
  for (const box of document.querySelectorAll("[data-chart]")) box.spec = data.charts[box.dataset.chart];
  performance.mark("tables");
  await showCharts(open);
  if (data.monitors) await showCurves(document.getElementById("curves"), data.monitors, firstRuns(data), true);
  let [timer, drawing] = [0, Promise.resolve()];
  addEventListener("resize", () => {
    clearTimeout(timer);
    timer = setTimeout(() => (drawing = drawing.then(() => showCharts(open))), 200);
  });
}

main().catch(complain).finally(() => performance.mark("ready"));
