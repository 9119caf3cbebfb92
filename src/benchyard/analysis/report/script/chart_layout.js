// Fitting a chart to the room that it has, and to the page's theme. Long text gets more lines, and is never shrunk.

import { channelsOf, isDiscrete, layersOf, plotOf, valuesOf } from "./specs.js";

const SMALLEST_PLOT_PX = 70;
const LINE_PX = 14;
const SMALLEST_PANEL_PX = 330;
const SMALLEST_CELL_PX = 36; // of a heat map that has its figures in it
const SMALLEST_FONT_PX = 11;
const AXIS_PX = 90;
const LETTER_PX = 6.4;
const LEGEND_SYMBOL_PX = 30;
const NARROW_PX = 420;

// The colours of charts/pictures.py that follow the theme, with the variables of page.css that stand for them.
const THEME_VARIABLES = new Map([
  ["#1c2430", "--ink"],
  ["black", "--ink"],
  ["#5b6675", "--faint"],
  ["#e6e9ee", "--grid"],
  ["#b9c0ca", "--edge"],
  ["white", "--card"],
]);
const COLOUR_KEY = /color$|^fill$|^stroke$|^background$|^value$/i;

// The text in lines of at most so many letters. It breaks between words, and within one only if that is too long.
export function wrapLabel(text, letters) {
  const words = String(text ?? "").split(/(?<= )/);
  const pieces = words.flatMap((word) => (word.trimEnd().length > letters ? word.split(/(?<=[_/,=…-])/) : [word]));
  const lines = [""];
  for (const piece of pieces) {
    if (lines.at(-1) && (lines.at(-1) + piece.trimEnd()).length > letters) lines.push("");
    lines[lines.length - 1] += piece;
    while (lines.at(-1).trimEnd().length > letters) {
      const long = lines.pop();
      lines.push(long.slice(0, letters), long.slice(letters));
    }
  }
  return lines.map((line) => line.trimEnd());
}

// Changes the specification. Returns how many panels lie side by side, and the least width of each.
export function fitChart(spec, theme, room) {
  spec.config ??= structuredClone(theme);
  useThemeColours(spec);
  const across = spec.facet ? panelsAcross(spec, room) : 1;
  const panelRoom = room / across;
  const labelRoom = Math.min(room * (room < NARROW_PX ? 0.32 : 0.48), 520);
  const hasSideLabels = wrapSideLabels(spec, Math.floor(labelRoom / LETTER_PX));
  fitLegends(spec, room - (hasSideLabels ? labelRoom + 30 : AXIS_PX), room < NARROW_PX);
  fitBottomAxis(spec, panelRoom - (hasSideLabels ? labelRoom : AXIS_PX), room < NARROW_PX);
  if (room < NARROW_PX) shortenBarLabels(spec);
  if (spec.facet) wrapLabels((spec.facet.header ??= {}), Math.floor((panelRoom - AXIS_PX) / (LETTER_PX + 1)));

  const leastWidth = Math.max(SMALLEST_PLOT_PX, widthOfCells(spec));
  plotOf(spec).width = Math.max(leastWidth, Math.floor(panelRoom) - AXIS_PX);
  return { across, leastWidth };
}

// The data is left alone: the text on a heat map has the colour that suits its cell.
function useThemeColours(part) {
  for (const [key, value] of Object.entries(part)) {
    if (key === "datasets" || value === null) continue;
    if (typeof value === "object") useThemeColours(value);
    else if (COLOUR_KEY.test(key) && THEME_VARIABLES.has(value)) part[key] = `var(${THEME_VARIABLES.get(value)})`;
  }
}

function panelsAcross(spec, room) {
  const panels = Math.max(1, valuesOf(spec, spec.facet).size);
  const panelRows = Math.ceil(panels / Math.max(1, Math.floor(room / SMALLEST_PANEL_PX)));
  spec.columns = Math.ceil(panels / panelRows); // so that the rows are about equally full
  return spec.columns;
}

// Returns the expression for the lines of a label.
function wrapLabels(guide, letters) {
  guide.labelExpr = `wrapLabel(${guide.labelExpr ?? "datum.label"}, ${Math.max(8, letters)})`;
  guide.labelLimit = 0;
  guide.labelLineHeight = LINE_PX;
  return guide.labelExpr;
}

function wrapSideLabels(spec, letters) {
  const channels = channelsOf(spec, "y").filter((channel) => isDiscrete(channel) && channel.axis !== null);
  for (const channel of channels) {
    channel.axis ??= {};
    const lines = wrapLabels(channel.axis, letters);
    channel.axis.labelOffset = { expr: `(1 - length(${lines})) * ${LINE_PX / 2}` }; // centres the lines on their row
    channel.axis.maxExtent = 2000;
  }
  return channels.length > 0;
}

// A figure with its interval is wider than a phone. The interval is still drawn, and is in the tooltip.
function shortenBarLabels(spec) {
  for (const layer of layersOf(spec)) {
    if (layer.mark?.type !== "text" || layer.encoding?.x?.field !== "end") continue;
    const withoutInterval = { calculate: "replace(datum.text, regexp(' [(][^)]* to [^)]*[)]'), '')", as: "text" };
    layer.transform = [...(layer.transform ?? []), withoutInterval];
  }
}

function fitLegends(spec, room, isNarrow) {
  for (const channel of channelsOf(spec, "color")) {
    if (channel.legend === null) continue;
    const legend = (channel.legend ??= {});
    if (isNarrow) Object.assign(legend, { orient: legend.orient === "bottom" ? "bottom" : "top", titleOrient: "top" });
    if (!isDiscrete(channel)) {
      legend.gradientLength = Math.min(200, room - 20);
      continue;
    }
    const levels = [...(legend.values ?? channel.scale?.domain ?? valuesOf(spec, channel))];
    const longest = Math.max(0, ...levels.map((level) => String(level).length));
    const titleRoom = legend.titleOrient === "left" ? String(channel.title ?? "").length * (LETTER_PX + 1) : 0;
    const entryRoom = longest * LETTER_PX + LEGEND_SYMBOL_PX;
    if (entryRoom > room - titleRoom) legend.titleOrient = "top";
    const entriesRoom = legend.titleOrient === "left" ? room - titleRoom : room;
    if (["top", "bottom"].includes(legend.orient)) {
      legend.columns = Math.max(1, Math.min(levels.length, Math.floor(entriesRoom / entryRoom)));
      if (legend.columns === 1) legend.rowPadding = 3;
    }
    const letters = Math.max(8, Math.floor((room - LEGEND_SYMBOL_PX) / LETTER_PX));
    if (longest > letters) wrapLabels(legend, letters);
    legend.labelLimit = 0;
  }
}

function fitBottomAxis(spec, room, isNarrow) {
  for (const channel of channelsOf(spec, "x")) {
    const letters = Math.max(18, Math.floor(room / (LETTER_PX + 0.6)));
    if (typeof channel.title === "string" && channel.title.length > letters)
      channel.title = wrapLabel(channel.title, letters);
    if (channel.axis === null) continue;
    const thinned = { labelOverlap: "greedy", labelSeparation: 8 };
    if (isNarrow) channel.axis = { ...channel.axis, ...thinned };
    else if (!isDiscrete(channel)) channel.axis = { ...thinned, ...channel.axis };
    if (channel.axis?.labelFontSize < SMALLEST_FONT_PX) channel.axis.labelFontSize = SMALLEST_FONT_PX;
    if (isNarrow && channel.axis.labelAngle) channel.axis.labelAngle = -90; // slanted labels reach far to the left
  }
}

function widthOfCells(spec) {
  const columns = channelsOf(spec, "x").find(isDiscrete);
  const hasText = layersOf(spec).some((layer) => layer.mark?.type === "text");
  return columns && hasText ? valuesOf(spec, columns).size * SMALLEST_CELL_PX : 0;
}

// The height at which the labels at the side of a drawn chart do not touch. It is 0 if none has several lines.
export function heightForLabels(spec, box) {
  const rows = channelsOf(spec, "y").find(isDiscrete);
  const labels = [...box.querySelectorAll(".role-axis-label text")];
  const mostLines = Math.max(0, ...labels.map((label) => label.childElementCount));
  if (!rows || mostLines < 2) return 0;
  return (rows.scale?.domain?.length ?? valuesOf(spec, rows).size) * (mostLines * LINE_PX + 8);
}
