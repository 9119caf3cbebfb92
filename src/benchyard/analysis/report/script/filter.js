// The filter of a table: words to look for, and tests such as layout="row major" or latency<1ms.
// A row must meet them all, unless `or` stands between them. What cannot be understood gives a hint, and no rows.

import { cellTexts } from "./cells.js";
import { readQuantity, readUnit } from "./numbers.js";

const TOKEN = /"([^"]*)"?|'([^']*)'?|“([^”]*)”?|([<>=!]+)|([^\s<>=!"“]+)/g;
const ORDER_TESTS = {
  "<": (order) => order < 0,
  "<=": (order) => order <= 0,
  ">": (order) => order > 0,
  ">=": (order) => order >= 0,
};
const OPERATORS = ["=", "==", "!=", ...Object.keys(ORDER_TESTS)];
const MOST_VALUES_NAMED = 8;
const EXAMPLE = 'Write tests as in name=value, name!="two words" or name<3.';

class FilterError extends Error {}

// The rows that the text leaves, and a hint if there is one to give.
export function filterRows(columns, rows, text) {
  const hints = [];
  try {
    const alternatives = splitAtOr(tokenize(text)).map((tokens) => readTests(columns, tokens, hints));
    const left = rows.filter((row) => alternatives.some((tests) => tests.every((test) => test(row))));
    return { rows: left, hint: hints.join(" ") };
  } catch (error) {
    if (!(error instanceof FilterError)) throw error;
    return { rows: [], hint: error.message };
  }
}

// From the text to tests

function tokenize(text) {
  return [...text.matchAll(TOKEN)].map((match) => {
    const [source, double, single, curly, operator, word] = match;
    const place = { start: match.index, end: match.index + source.length };
    if (operator) return { kind: "operator", text: operator, ...place };
    if (word) return { kind: "word", text: word, ...place };
    return { kind: "quoted", text: double ?? single ?? curly, ...place };
  });
}

function isKeyword(tokens, at, ...keywords) {
  const isValue = tokens[at - 1]?.kind === "operator";
  return tokens[at].kind === "word" && keywords.includes(tokens[at].text.toLowerCase()) && !isValue;
}

function splitAtOr(tokens) {
  const alternatives = [[]];
  for (const [at, token] of tokens.entries()) {
    if (isKeyword(tokens, at, "or", "||")) alternatives.push([]);
    else alternatives.at(-1).push(token);
  }
  const filled = alternatives.filter((alternative) => alternative.length);
  return filled.length ? filled : [[]];
}

function readTests(columns, tokens, hints) {
  const tests = [];
  let at = 0;
  while (at < tokens.length) {
    const token = tokens[at];
    if (token.kind === "operator") throw new FilterError(`A column's name must come before ${token.text}. ${EXAMPLE}`);
    if (tokens[at + 1]?.kind === "operator") {
      const column = namedColumn(columns, token.text);
      const operator = tokens[at + 1].text;
      if (!OPERATORS.includes(operator)) throw new FilterError(`${operator} is not one of ${OPERATORS.join(" ")}.`);
      const { text, length } = readValue(column, tokens.slice(at + 2), operator);
      tests.push(column.values ? numberTest(column, operator, text) : textTest(column, operator, text, hints));
      at += 2 + length;
    } else {
      if (!isKeyword(tokens, at, "and", "&&")) tests.push(wordTest(columns, token.text, hints));
      at += 1;
    }
  }
  return tests;
}

// The value after an operator, and how many tokens it takes. Without quotes, it goes on for as long as that makes one
// of the column's values, as in layout=row major, or a number with its unit, as in latency < 1 ms.
function readValue(column, tokens, operator) {
  const [first, second, third] = tokens;
  if (!first || first.kind === "operator") throw new FilterError(`A value must follow ${column.name}${operator}.`);
  if (first.kind === "quoted") return { text: first.text, length: 1 };

  let found = { text: first.text, length: 1 };
  let joined = first.text;
  for (let at = 1; column.texts && at < tokens.length; at++) {
    joined += (tokens[at].start > tokens[at - 1].end ? " " : "") + tokens[at].text;
    if (textsLike(column, joined).length) found = { text: joined, length: at + 1 };
  }
  const mayHaveUnit = found.length === 1 && second?.kind === "word" && third?.kind !== "operator";
  if (mayHaveUnit && readQuantity(first.text)?.base === "" && isUnit(column, second.text)) {
    return { text: `${first.text} ${second.text}`, length: 2 };
  }
  return found;
}

function isUnit(column, word) {
  const { factor, base } = readUnit(word);
  return (
    factor !== 1 || ["s", "B", "B/s"].includes(base) || word === column.unit || Boolean(column.units?.includes(word))
  );
}

// Columns

function namedColumn(columns, name) {
  const column =
    columns.find((candidate) => candidate.name === name) ??
    columns.find((candidate) => candidate.name.toLowerCase() === name.toLowerCase());
  if (column) return column;
  const names = columns.filter((candidate) => !candidate.hidden).map((candidate) => candidate.name);
  const nearest = nearestText(name, names);
  const advice = nearest ? `Did you mean ${nearest}?` : `Choose from: ${names.join(", ")}.`;
  throw new FilterError(`There is no column called ${name}. ${advice}`);
}

function nearestText(word, candidates) {
  const typed = word.toLowerCase();
  let nearest = candidates.find((candidate) => typed.length > 2 && candidate.toLowerCase().startsWith(typed));
  let fewestEdits = Math.ceil(typed.length / 3) + 1;
  for (const candidate of candidates) {
    const edits = editDistance(typed, candidate.toLowerCase());
    if (edits < fewestEdits) {
      nearest = candidate;
      fewestEdits = edits;
    }
  }
  return nearest;
}

function editDistance(from, to) {
  let previous = Array.from({ length: to.length + 1 }, (_, count) => count);
  for (let i = 0; i < from.length; i++) {
    const current = [i + 1];
    for (let j = 0; j < to.length; j++) {
      const replaced = previous[j] + (from[i] === to[j] ? 0 : 1);
      current.push(Math.min(replaced, previous[j + 1] + 1, current[j] + 1));
    }
    previous = current;
  }
  return previous.at(-1);
}

// A revision is known by its bare name, though its cell also has a date and a subject.
function keysOf(column) {
  return column.keys ?? column.texts;
}

function distinctKeys(column) {
  column.distinct ??= [...new Set(keysOf(column))];
  return column.distinct;
}

// The column's values that this text stands for: itself if it is one, or else those that differ only in case.
function textsLike(column, wanted) {
  if (distinctKeys(column).includes(wanted)) return [wanted];
  return distinctKeys(column).filter((text) => text.toLowerCase() === wanted.toLowerCase());
}

// Tests of rows

// Below zero, zero or above zero. Converting units must not make 1 ms differ from 0.001 s.
function orderOf(size, wanted) {
  return Math.abs(size - wanted) <= 1e-12 * Math.abs(wanted) ? 0 : size - wanted;
}

function numberTest(column, operator, text) {
  const quantity = readQuantity(text);
  if (!quantity) throw new FilterError(`${column.name} has numbers, and ${text} is not one.`);
  const own = readUnit(column.unit ?? "");
  if (quantity.base && quantity.base !== own.base) {
    const unit = column.unit ? `is in ${column.unit}` : "has no unit";
    throw new FilterError(`${column.name} ${unit}, so it cannot be compared with ${text}.`);
  }
  // A number with no unit is in that of the heading. But 2M of kB would be taken for two megabytes.
  if (!quantity.base && own.factor !== 1 && /[a-z]$/i.test(text)) {
    throw new FilterError(`Give ${text} its unit, as in ${text}${own.base === "s" ? "s" : own.base}.`);
  }
  const wanted = quantity.base ? quantity.size / own.factor : quantity.size;
  return (row) => {
    const value = column.values[row];
    if (value === null) return false;
    if (operator in ORDER_TESTS) return ORDER_TESTS[operator](orderOf(value, wanted));
    const isEqual = orderOf(value, wanted) === 0 || cellTexts(column, row).main === text;
    return operator === "!=" ? !isEqual : isEqual;
  };
}

function textTest(column, operator, text, hints) {
  const keys = keysOf(column);
  if (operator in ORDER_TESTS) {
    const orders = ordersOfTexts(column, text);
    if (!orders.size) throw new FilterError(`${column.name} cannot be compared with ${text}. ${valuesInWords(column)}`);
    return (row) => orders.has(keys[row]) && ORDER_TESTS[operator](orders.get(keys[row]));
  }
  const equal = new Set(textsLike(column, text));
  if (!equal.size) {
    for (const [key, order] of ordersOfTexts(column, text)) if (order === 0) equal.add(key);
  }
  if (!equal.size) hints.push(`No ${column.name} is ${text}. ${valuesInWords(column)}`);
  return (row) => (operator === "!=" ? !equal.has(keys[row]) : equal.has(keys[row]));
}

// How each of the column's texts that is a number of the same kind lies to the wanted one.
function ordersOfTexts(column, text) {
  const orders = new Map();
  const wanted = readQuantity(text);
  if (!wanted) return orders;
  for (const key of distinctKeys(column)) {
    const own = readQuantity(key);
    if (own?.base === wanted.base) orders.set(key, orderOf(own.size, wanted.size));
  }
  return orders;
}

function valuesInWords(column) {
  const values = distinctKeys(column).filter(Boolean);
  const more = values.length > MOST_VALUES_NAMED ? ", and more" : "";
  return `Its values are: ${values.slice(0, MOST_VALUES_NAMED).join(", ")}${more}.`;
}

// Commands and folders are not searched, as a word in them is mostly in every row.
function wordTest(columns, word, hints) {
  const wanted = word.toLowerCase();
  const searched = columns.filter(
    (column) => column.texts && !column.hidden && !["command", "folder"].includes(column.role),
  );
  const matches = searched.map((column) => {
    const texts = new Set([...new Set(column.texts)].filter((text) => text.toLowerCase().includes(wanted)));
    return { column, texts };
  });
  if (!matches.some(({ texts }) => texts.size)) hints.push(`No row has the text ${word}. ${EXAMPLE}`);
  return (row) => matches.some(({ column, texts }) => texts.has(column.texts[row]));
}
