// A table's rows as a CSV file.

import { headingOf } from "./cells.js";
import { element } from "./dom.js";
import { isNumber } from "./numbers.js";

const BYTE_ORDER_MARK = "\ufeff"; // without it, Excel does not read UTF-8

// The columns of the file that one column of the table gives, each with its heading and its cells.
function csvColumns(column) {
  const partHeading = (part) => headingOf({ name: `${column.name} ${part}`, unit: column.unit });
  const made = [{ heading: headingOf(column), cells: column.values ?? column.raw ?? column.keys ?? column.texts }];
  if (column.units) made.push({ heading: `${column.name} unit`, cells: column.units });
  if (column.lows) made.push({ heading: partHeading("low"), cells: column.lows });
  if (column.highs) made.push({ heading: partHeading("high"), cells: column.highs });
  if (column.before?.some(Boolean)) {
    made.push({ heading: `${column.name} bound`, cells: column.before.map((sign) => sign.trim()) });
  }
  return made;
}

function csvField(cell) {
  let text = String(cell ?? "");
  // A spreadsheet would take such a text for a formula, and run it.
  if (/^\s*[=+\-@]|^[\t\r]/.test(text) && !isNumber(text)) text = `'${text}`;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function downloadCsv(columns, rows, fileName) {
  const fields = columns.filter((column) => !column.hidden).flatMap(csvColumns);
  const header = fields.map((field) => field.heading);
  const records = [header, ...rows.map((row) => fields.map((field) => field.cells[row]))];
  const text = records.map((record) => `${record.map(csvField).join(",")}\r\n`).join("");
  const href = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, text], { type: "text/csv;charset=utf-8" }));
  element("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
