// The cells of a table. tables.py says what a column holds.

import { element } from "./dom.js";
import { formatFigures, isNumber } from "./numbers.js";

const LONGEST_UNWRAPPED = 40; // letters
const LONGEST_UNBROKEN_NAME = 14;
const collator = new Intl.Collator("en", { numeric: true });

export function allRows(columns) {
  return (columns[0]?.texts ?? columns[0]?.values ?? []).map((_, row) => row);
}

export function columnWithRole(columns, role) {
  return columns.find((column) => column.role === role);
}

export function headingOf(column) {
  return column.unit ? `${column.name} (${column.unit})` : column.name;
}

// A column's name, in pieces between which a long one may break. So it does not make its column much wider.
export function breakableName(column) {
  if (column.name.length <= LONGEST_UNBROKEN_NAME) return [column.name];
  return column.name.split(/(?<=_)/).flatMap((piece) => [piece, element("wbr")]);
}

export function holdsNumbers(column) {
  return Boolean(column.values ?? column.raw);
}

// The text of a cell, and what goes below it in small print, such as its interval.
export function cellTexts(column, row) {
  const sign = column.before?.[row] ?? "";
  if (column.texts) return { main: sign + column.texts[row], small: "" };
  if (column.values[row] === null) return { main: "", small: "" };
  column.areCounts ??= column.values.every((value) => value % 1 === 0);
  const ends = [column.lows?.[row], column.highs?.[row]];
  const hasInterval = ends.every(Number.isFinite) && ends[0] < ends[1];
  const [value, low, high] = formatFigures([column.values[row], ...(hasInterval ? ends : [])], column.areCounts);
  const lead = column.ranges?.[row] ? "range " : "";
  const interval = hasInterval ? ` (${lead}${low} to ${high})` : "";
  return { main: sign + value, small: interval + (column.after?.[row] ?? "") };
}

export function badge(text) {
  const made = element("span", { className: "badge" }, text);
  if (/^[a-z]+$/.test(text)) made.classList.add(text);
  return made;
}

export function isLong(column, text) {
  return !holdsNumbers(column) && text.length > (column.wraps ? 20 : LONGEST_UNWRAPPED);
}

export function cellElement(column, row) {
  const { main, small } = cellTexts(column, row);
  const cell = element("td", {}, column.badge && main ? badge(main) : main);
  if (small) cell.append(element("small", {}, small));
  cell.classList.toggle("number", holdsNumbers(column));
  cell.classList.toggle("long", isLong(column, main));
  return cell;
}

// Numbers, or ranks of texts. What is missing has none.
function sortKeys(column) {
  if (holdsNumbers(column)) return column.values ?? column.raw;
  const distinct = [...new Set(column.texts)].filter(Boolean);
  distinct.sort(distinct.every(isNumber) ? (a, b) => a - b : collator.compare);
  const ranks = new Map(distinct.map((text, rank) => [text, rank]));
  return column.texts.map((text) => ranks.get(text) ?? null);
}

// Rows with no value go last in either direction.
export function sortedRows(rows, column, isDescending) {
  const keys = sortKeys(column);
  const known = rows.filter((row) => keys[row] !== null);
  known.sort((a, b) => (isDescending ? keys[b] - keys[a] : keys[a] - keys[b]));
  return [...known, ...rows.filter((row) => keys[row] === null)];
}
