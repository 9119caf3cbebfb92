// A table on paper. It has no controls, says which rows it shows, and is split where it is wider than the page.

import { cellElement, cellTexts, headingOf, holdsNumbers, isLong } from "./cells.js";
import { element } from "./dom.js";
import { counted, fixed } from "./numbers.js";

const PRINTED_ROWS = 200;
// Widths in letters of the small font in print.css. A4 and US Letter both have room for this many.
const PAGE_LETTERS = 110;
const PADDING_LETTERS = 2;
const WRAPPED_LETTERS = 19;

// `conditions` are sentences that say how the rows were chosen.
export function printedTables(columns, rows, conditions) {
  const printed = rows.slice(0, PRINTED_ROWS);
  let count = counted(rows.length, "row");
  if (printed.length < rows.length) count = `The first ${fixed(printed.length)} of ${count}`;
  const caption = [`${count}.`, ...conditions].join(" ");
  return columnGroups(columns, printed).flatMap((group, position) => [
    element("p", { className: "table-caption" }, position ? "The same rows, with more columns:" : caption),
    plainTable(group, printed),
  ]);
}

function plainTable(columns, rows) {
  const headings = columns.map((column) =>
    element("th", { className: holdsNumbers(column) ? "number" : "" }, headingOf(column)),
  );
  const lines = rows.map((row) => element("tr", {}, ...columns.map((column) => cellElement(column, row))));
  return element("table", {}, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...lines));
}

function lettersOf(column, rows) {
  let most = Math.max(
    ...headingOf(column)
      .split(" ")
      .map((word) => word.length + 1),
  ); // headings are bold, and wrap
  for (const row of rows) {
    const { main, small } = cellTexts(column, row);
    most = Math.max(most, isLong(column, main) ? WRAPPED_LETTERS : main.length, 0.6 * small.length); // an interval may take two lines
  }
  return most + PADDING_LETTERS + (column.badge ? PADDING_LETTERS : 0);
}

// Groups of columns that each fit a page. Those that say which point a row is of are in every group, if they leave room.
function columnGroups(columns, rows) {
  const letters = new Map(columns.map((column) => [column, lettersOf(column, rows)]));
  const total = (group) => group.reduce((sum, column) => sum + letters.get(column), 0);
  let repeated = columns.filter((column) => column.label || column.heads_row);
  if (total(columns) <= PAGE_LETTERS) return [columns];
  let others = columns.filter((column) => !repeated.includes(column));
  if (total(repeated) > 0.7 * PAGE_LETTERS) {
    const numbers = {
      name: "row",
      texts: Object.fromEntries(rows.map((row, position) => [row, String(position + 1)])),
    };
    letters.set(numbers, lettersOf(numbers, rows));
    repeated = [numbers];
    others = columns;
  }
  const groups = [[...repeated]];
  for (const column of others) {
    const isFull = total([...groups.at(-1), column]) > PAGE_LETTERS && groups.at(-1).length > repeated.length;
    if (isFull) groups.push([...repeated]);
    groups.at(-1).push(column);
  }
  return groups;
}
