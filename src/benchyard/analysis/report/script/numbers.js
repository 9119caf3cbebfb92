// Writing numbers, and reading them with their units.

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const NUMBER_AND_UNIT = /^([-+]?(?:\d{1,3}(?:,\d{3})+(?:\.\d*)?|\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([^\d\s.,]\S*)?$/i;
const SECONDS = { ns: 1e-9, us: 1e-6, µs: 1e-6, μs: 1e-6, ms: 1e-3, s: 1, min: 60, h: 3600 };
const PREFIXES = { k: 1e3, K: 1e3, M: 1e6, G: 1e9, T: 1e12, Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40 };
const formatsByPlaces = [];

export function isNumber(text) {
  return NUMBER.test(text);
}

export function fixed(value, places = 0) {
  const digits = Math.max(0, Math.min(places, 12));
  // A tie is rounded as Python rounds it in the charts' labels.
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven" };
  formatsByPlaces[digits] ??= new Intl.NumberFormat("en", options);
  return formatsByPlaces[digits].format(value);
}

// Such as "1 row" or "1,200 rows".
export function counted(count, noun) {
  return `${fixed(count)} ${noun}${count === 1 ? "" : "s"}`;
}

// The decimal places at which a number of this size has so many digits.
function placesFor(size, digits) {
  return digits - 1 - Math.floor(Math.log10(size));
}

// A value alone, or with the ends of its interval. They have no more digits than the interval warrants, but the
// smallest keeps two, so that a time is not rounded to zero.
export function formatFigures(numbers, areCounts) {
  const sizes = numbers.filter(Boolean).map(Math.abs);
  const largest = Math.max(0, ...sizes);
  if (largest && (largest < 1e-4 || largest >= 1e15)) return numbers.map((number) => number.toExponential(3));
  let places = largest ? placesFor(largest, 4) : 0;
  if (numbers.length > 1 && largest) {
    const [, low, high] = numbers;
    const wanted = Math.max(placesFor(high - low, 2), placesFor(Math.min(...sizes), 2));
    places = Math.min(wanted, placesFor(largest, 6));
  }
  if (areCounts && numbers.every(Number.isInteger)) places = 0;
  return numbers.map((number) => fixed(number, places));
}

// A unit as a multiple of its base. "ms" is a thousandth of "s", and "k" is a thousand of no unit at all.
export function readUnit(unit) {
  if (Object.hasOwn(SECONDS, unit)) return { factor: SECONDS[unit], base: "s" };
  const [, prefix, base] = unit.match(/^([KMGT]i|[kKMGT])(|B|B\/s|bit\/s|bps|op\/s|ops|FLOPS|flops|Hz|W|J)$/) ?? [];
  return prefix ? { factor: PREFIXES[prefix], base } : { factor: 1, base: unit };
}

// A text such as "1.5 ms", as its size in its base unit. Null if it is no number.
export function readQuantity(text) {
  const [, digits, unit = ""] = text.match(NUMBER_AND_UNIT) ?? [];
  if (digits === undefined) return null;
  const { factor, base } = readUnit(unit);
  return { size: Number(digits.replaceAll(",", "")) * factor, base };
}
