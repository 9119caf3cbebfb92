// Starts the page. assets.py joins this module and those that it imports into one script.

import { keepAddressOnSectionLinks } from "./address.js";
import { allRows, columnWithRole } from "./cells.js";
import { Charts } from "./charts.js";
import { readSlice, showControls } from "./controls.js";
import { byId, showError } from "./dom.js";
import { counted, fixed } from "./numbers.js";
import { openRunDialog, prepareRunDialog } from "./run_dialog.js";
import { sliceOfTable } from "./slice.js";
import { Table } from "./table.js";
import { hideTooltip } from "./tooltip.js";

// The data is JSON, compressed with gzip and then written in base 64.
async function unpack(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Such as "12 of 108 points".
function pointsInSlice(data) {
  if (data.runs === undefined) return "";
  const columns = data.tables[data.runs];
  const repeats = columnWithRole(columns, "repeat").values;
  const firstRuns = allRows(columns).filter((row) => repeats[row] === 1);
  const sliced = sliceOfTable(columns, firstRuns);
  return sliced.followed.length ? `${fixed(sliced.rows.length)} of ${counted(firstRuns.length, "point")}` : "";
}

function showTables(data, openRun) {
  const campaign = document.querySelector("h1").firstChild.textContent.trim();
  for (const box of document.querySelectorAll("[data-table]")) {
    const section = box.closest("section").querySelector("h2").textContent;
    const fileName = `${`${campaign} ${section}`
      .toLowerCase()
      .replace(/[^\p{L}\p{N}]+/gu, "-")
      .replace(/^-|-$/g, "")}.csv`;
    const isTableOfRuns = Number(box.dataset.table) === data.runs;
    new Table(box, data.tables[box.dataset.table], { fileName, openRow: isTableOfRuns ? openRun : null });
  }
}

async function main() {
  const data = await unpack(byId("data").textContent);
  const openRun = (row) => openRunDialog(data, row).catch(showError);
  prepareRunDialog();
  keepAddressOnSectionLinks();
  showControls(data.controls, () => pointsInSlice(data));
  showTables(data, openRun);
  new Charts(data, openRun);
  for (const button of document.querySelectorAll("[data-run]"))
    button.onclick = () => openRun(Number(button.dataset.run));

  addEventListener("scroll", hideTooltip, { capture: true, passive: true });
  addEventListener("beforeprint", () => {
    for (const details of document.querySelectorAll(".failure")) details.open = true;
  });
  addEventListener("hashchange", () => readSlice(data.controls));
  readSlice(data.controls);
  performance.mark("tables");
}

main().catch((error) => {
  showError(error);
  performance.mark("ready");
});
