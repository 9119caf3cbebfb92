// The slice: the values of each parameter that the reader has chosen. With none chosen, a parameter has them all.

// A Set of values, by the parameter's name. No Set is empty.
export const slice = new Map();
const sliceListeners = [];

export function onSliceChange(listener) {
  sliceListeners.push(listener);
}

export function announceSlice() {
  for (const listener of sliceListeners) listener();
}

export function choose(name, value, isChosen) {
  const values = slice.get(name) ?? new Set();
  if (isChosen) values.add(value);
  else values.delete(value);
  if (values.size) slice.set(name, values);
  else slice.delete(name);
}

export function shownValue(value) {
  return value === "" ? "(empty)" : value;
}

// Such as "tool is gzip or xz; level is 6".
export function sliceInWords(names = [...slice.keys()]) {
  return names.map((name) => `${name} is ${[...slice.get(name)].map(shownValue).join(" or ")}`).join("; ");
}

// Whether a point is in the slice, going only by these names of it.
export function isInSlice(labels, names) {
  return names.every((name) => Object.hasOwn(labels, name) && slice.get(name).has(labels[name]));
}

// The rows of a table that are in the slice, and the chosen names that the table has and lacks.
export function sliceOfTable(columns, rows) {
  const followed = [];
  const ignored = [];
  let left = rows;
  for (const [name, values] of slice) {
    const column = columns.find((candidate) => candidate.label && candidate.name === name);
    if (column) {
      const keys = column.keys ?? column.texts;
      left = left.filter((row) => values.has(keys[row]));
      followed.push(name);
    } else {
      ignored.push(name);
    }
  }
  return { rows: left, followed, ignored };
}

// What a chart or a table says where it cannot follow some controls.
export function ignoredInWords(noun, names) {
  return names.length ? `This ${noun} does not follow the choice of ${names.join(" or ")}.` : "";
}
