// The dialog that shows one run: its message, logs, files, facts and curves.

import { badge, cellTexts, columnWithRole } from "./cells.js";
import { pointName, showCurves } from "./curves.js";
import { byId, element } from "./dom.js";
import { fixed } from "./numbers.js";
import { hideTooltip } from "./tooltip.js";

const ROLES_SHOWN_APART = ["repeat", "status", "message", "folder"];

// The browser gives the focus back to what had it, once the dialog closes.
export function prepareRunDialog() {
  const dialog = byId("run");
  dialog.addEventListener("click", (event) => {
    if (event.target === dialog) dialog.close(); // a click on the backdrop
  });
  dialog.addEventListener("close", hideTooltip);
}

export async function openRunDialog(data, row) {
  const columns = data.tables[data.runs];
  const textOf = (role) => columnWithRole(columns, role)?.texts[row] ?? "";
  const source = columns.find((column) => column.label && column.name === "source")?.texts[row];
  const results = data.resultsFolders.find((folder) => folder.source === source) ?? data.resultsFolders[0];
  const link = folderLink(results, textOf("folder"), data.files[row]);
  const curves = element("div", { className: "figures" });

  const parts = [element("p", {}, badge(textOf("status")), " ", textOf("message"))];
  if (textOf("status") === "failed") {
    parts.push(...logParts(data.logs[row], link));
    const [before, after] = results.rerun;
    parts.push(
      element("h3", {}, "To run it again"),
      element("pre", { className: "command" }, before + textOf("id") + after),
    );
  }
  parts.push(...fileParts(textOf("folder"), link, data.files[row]));
  parts.push(element("h3", {}, "Details"), factList(columns, row), curves);

  const labels = columns.filter((column) => column.label && !column.hidden);
  byId("run-title").textContent =
    `${pointName(labels, row) || "Run"} #${columnWithRole(columns, "repeat").values[row]}`;
  byId("run-content").replaceChildren(...parts);
  hideTooltip(); // shown again later, it lies above the dialog
  byId("run").showModal();
  byId("run").scrollTop = 0;
  for (const log of byId("run").querySelectorAll(".log")) scrollToWhatMatters(log);
  if (data.monitors) await showCurves(curves, data, new Map([[row, ""]]), { onlyMain: false });
}

// The address of a run's folder, with a slash at its end. Null if there is no such folder.
function folderLink(results, folder, files) {
  if (!files || !folder.startsWith(`${results.path}/`)) return null;
  const steps = folder.slice(results.path.length + 1).split("/");
  return `${results.href}/${steps.map(encodeURIComponent).join("/")}/`;
}

function newTabLink(href, text) {
  return element("a", { href, target: "_blank", rel: "noopener noreferrer" }, text);
}

function logParts(excerpts, link) {
  if (!excerpts) {
    const place = link ? " They are in its folder." : "";
    return [element("p", { className: "note" }, `This report does not hold the logs of this run.${place}`)];
  }
  const parts = excerpts.flatMap((excerpt) => {
    const note = excerpt.line_number ? ` line ${fixed(excerpt.line_number)} is marked` : "";
    return [element("h3", {}, excerpt.name, element("small", {}, note)), logElement(excerpt)];
  });
  const absent = ["stdout", "stderr"].filter((stream) => !excerpts.some((excerpt) => excerpt.name.startsWith(stream)));
  if (absent.length && excerpts.length < 4) {
    const reason = link
      ? `It wrote nothing to ${absent.join(" or ")}.`
      : "No logs of this run are in the results folder.";
    parts.push(element("p", { className: "note" }, reason));
  }
  return parts;
}

function logElement({ name, lines, marked }) {
  const log = element("pre", { className: "log", tabIndex: 0, ariaLabel: name });
  for (const [position, line] of lines.entries()) {
    if (position) log.append("\n");
    if (line === null) log.append(element("i", {}, "[…]"));
    else log.append(position === marked ? element("mark", {}, line) : line);
  }
  return log;
}

function scrollToWhatMatters(log) {
  const mark = log.querySelector("mark");
  log.scrollTop = mark ? mark.offsetTop - 40 : log.scrollHeight;
}

function fileParts(folder, link, files) {
  if (!folder) return [];
  const place = element(
    "p",
    { className: "note folder" },
    "In ",
    link ? newTabLink(link, folder) : `${folder}, which is gone`,
  );
  const items = link ? files.map((name) => element("li", {}, newTabLink(link + name, readableName(name)))) : [];
  return [element("h3", {}, "Files"), element("ul", { className: "files", hidden: !items.length }, ...items), place];
}

function readableName(quoted) {
  try {
    return decodeURIComponent(quoted);
  } catch {
    return quoted; // its name is not UTF-8
  }
}

function factList(columns, row) {
  const list = element("dl");
  for (const column of columns) {
    const { main } = cellTexts(column, row);
    if (!main || column.label || ROLES_SHOWN_APART.includes(column.role)) continue;
    const value = column.role === "command" ? element("code", {}, main) : `${main} ${column.unit ?? ""}`.trim();
    list.append(element("dt", {}, column.name), element("dd", {}, value));
  }
  return list;
}
