// A table that follows the controls, and can be sorted, filtered, paged, downloaded and printed.

import { filterInAddress, storeFilter } from "./address.js";
import { allRows, breakableName, cellElement, cellTexts, holdsNumbers, sortedRows } from "./cells.js";
import { downloadCsv } from "./csv.js";
import { element, makePressable, narrowScreen } from "./dom.js";
import { filterRows } from "./filter.js";
import { counted, fixed } from "./numbers.js";
import { printedTables } from "./paper.js";
import { ignoredInWords, onSliceChange, sliceInWords, sliceOfTable } from "./slice.js";

const NO_CHOSEN_ROW = "None of the chosen points is in this table.";
const PAGE_ROWS = 20;
const FEWEST_ROWS_TO_FILTER = 6;

export class Table {
  // `openRow`, if it is given, is called with a row that the reader picks.
  constructor(box, columns, { fileName, openRow }) {
    this.box = box;
    this.key = box.dataset.table;
    this.columns = columns;
    this.shown = columns.filter((column) => !column.aside && !column.hidden);
    this.openRow = openRow;
    this.ordered = allRows(columns); // all rows, in the chosen order
    this.rows = []; // those that the controls and the filter leave
    this.first = 0; // the position in `rows` of the first on the page
    this.sortedBy = null;
    this.isDescending = false;
    this.build(fileName);

    onSliceChange(() => {
      this.search.value = filterInAddress(this.key);
      this.select();
    });
    narrowScreen.addEventListener("change", () => {
      this.drawHead();
      this.drawPage(this.first);
    });
    addEventListener("resize", () => this.pinLabels());
    addEventListener("beforeprint", () => this.paper.replaceChildren(...this.printed()));
    addEventListener("afterprint", () => this.paper.replaceChildren());
  }

  build(fileName) {
    this.search = element("input", {
      type: "search",
      placeholder: "Filter: words, name=value, name<3",
      ariaLabel: "Filter",
    });
    Object.assign(this.search, { spellcheck: false, autocapitalize: "off" });
    this.search.hidden = this.ordered.length < FEWEST_ROWS_TO_FILTER && !filterInAddress(this.key);
    this.search.oninput = () => {
      storeFilter(this.key, this.search.value);
      this.select();
    };
    this.count = element("span", { className: "count", ariaLive: "polite" });
    this.back = element("button", { onclick: () => this.drawPage(this.first - PAGE_ROWS) }, "Previous");
    this.next = element("button", { onclick: () => this.drawPage(this.first + PAGE_ROWS) }, "Next");
    const download = element("button", { className: "download", title: "Download these rows, from all pages" }, "CSV");
    download.onclick = () => downloadCsv(this.columns, this.rows, fileName);
    const tools = element("div", { className: "tools" }, this.search, this.count, this.back, this.next, download);

    this.hint = element("p", { className: "hint", role: "status" });
    this.unsliced = element("p", { className: "unsliced" });
    this.head = element("tr");
    this.body = element("tbody");
    this.scroller = element(
      "div",
      { className: "scroll" },
      element("table", {}, element("thead", {}, this.head), this.body),
    );
    this.paper = element("div", { className: "paper-only" });
    this.box.append(
      this.unsliced,
      element("div", { className: "screen-only" }, tools, this.hint, this.scroller),
      this.paper,
    );
    this.drawHead();
  }

  select() {
    const sliced = sliceOfTable(this.columns, this.ordered);
    const { rows, hint } = filterRows(this.columns, sliced.rows, this.search.value);
    this.rows = rows;
    this.followed = sliced.followed;
    this.hint.textContent = hint;
    const hasNoChosenRow = this.ordered.length > 0 && sliced.rows.length === 0;
    this.unsliced.textContent = hasNoChosenRow ? NO_CHOSEN_ROW : ignoredInWords("table", sliced.ignored);
    this.drawPage(0);
  }

  sortBy(column) {
    this.isDescending = column === this.sortedBy && !this.isDescending;
    this.sortedBy = column;
    this.ordered = sortedRows(this.ordered, column, this.isDescending);
    this.markOrder();
    this.select();
  }

  // On a phone, the columns that say which point a row is of share one cell. It stays in view beside the others.
  layout() {
    if (!narrowScreen.matches) return { joined: [], separate: this.shown };
    const joined = this.shown.filter((column) => column.label || column.heads_row);
    const others = this.shown.filter((column) => !joined.includes(column));
    return {
      joined,
      separate: [...others.filter((column) => !column.minor), ...others.filter((column) => column.minor)],
    };
  }

  drawHead() {
    const { joined, separate } = this.layout();
    this.sorters = new Map(this.shown.map((column) => [column, this.sorter(column)]));
    const cells = separate.map((column) => {
      return element("th", { scope: "col", className: holdsNumbers(column) ? "number" : "" }, this.sorters.get(column));
    });
    if (joined.length) {
      const names = element("div", {}, ...joined.map((column) => this.sorters.get(column)));
      cells.unshift(element("th", { scope: "col", className: "point pinned" }, names));
    }
    this.head.replaceChildren(...cells);
    this.markOrder();
  }

  sorter(column) {
    const unit = element("small", {}, column.unit ? ` (${column.unit})` : "");
    return makePressable(element("span", { role: "button" }, ...breakableName(column), unit), () =>
      this.sortBy(column),
    );
  }

  markOrder() {
    for (const sorter of this.sorters.values()) {
      delete sorter.dataset.order;
      sorter.closest("th").ariaSort = null;
    }
    const sorter = this.sorters.get(this.sortedBy);
    if (!sorter) return;
    sorter.dataset.order = this.isDescending ? "descending" : "ascending";
    sorter.closest("th").ariaSort = sorter.dataset.order;
  }

  drawPage(first) {
    this.first = first;
    const page = this.rows.slice(first, first + PAGE_ROWS);
    const layout = this.layout();
    this.body.replaceChildren(...page.map((row) => this.rowElement(row, layout)));
    const fitsOnePage = this.rows.length <= PAGE_ROWS;
    const range = fitsOnePage ? "" : `${fixed(first + 1)} to ${fixed(first + page.length)} of `;
    this.count.textContent = range + counted(this.rows.length, "row");
    this.back.hidden = fitsOnePage;
    this.next.hidden = fitsOnePage;
    this.back.disabled = first === 0;
    this.next.disabled = first + PAGE_ROWS >= this.rows.length;
    this.pinLabels();
  }

  rowElement(row, { joined, separate }) {
    const line = element("tr", {}, ...separate.map((column) => cellElement(column, row)));
    if (joined.length) line.prepend(pointCell(joined, row));
    return this.openRow ? makePressable(line, () => this.openRow(row)) : line;
  }

  // Where a table scrolls sideways on a wider screen, its labels stay in view if they take at most half of it.
  pinLabels() {
    if (narrowScreen.matches || this.scroller.scrollWidth <= this.scroller.clientWidth) return;
    const widths = [...this.head.cells].map((cell) => cell.getBoundingClientRect().width);
    let left = 0;
    for (const [position, column] of this.shown.entries()) {
      if (!column.label || left + widths[position] > this.scroller.clientWidth / 2) break;
      for (const line of [this.head, ...this.body.rows]) {
        line.cells[position].classList.add("pinned");
        line.cells[position].style.left = `${left}px`;
      }
      left += widths[position];
    }
  }

  printed() {
    const conditions = [];
    if (this.followed.length) conditions.push(`Chosen: ${sliceInWords(this.followed)}.`);
    if (this.search.value.trim()) conditions.push(`Filter: ${this.search.value.trim()}.`);
    if (this.sortedBy)
      conditions.push(`Sorted by ${this.sortedBy.name}, ${this.isDescending ? "descending" : "ascending"}.`);
    return printedTables(this.shown, this.rows, conditions);
  }
}

function pointCell(columns, row) {
  const parts = [];
  for (const column of columns) {
    const text = cellTexts(column, row).main;
    if (!text) continue;
    let lead = "";
    if (column.role === "repeat") lead = "#";
    else if (column.label && columns.length > 1) lead = `${column.name}=`;
    parts.push(element("span", {}, element("i", {}, lead), text));
  }
  return element("td", { className: "point pinned" }, element("div", {}, ...parts));
}
