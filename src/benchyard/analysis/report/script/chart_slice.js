// Narrowing a chart to the slice. Marks are only left out. No figure is changed.

import { ignoredInWords, isInSlice, slice } from "./slice.js";
import { channelsOf, isDiscrete, plotOf, valuesOf } from "./specs.js";

const FEWEST_TICKS = 3;
const LOWEST_PLOT_PX = 36;

// Gives the specification to draw, or null if no mark is left, and a note on the controls that it does not follow.
// `chart.labels` is set if the whole chart is of one point. Otherwise each row that is of one point has `labels`.
export function slicedChart(chart) {
  const datasets = Object.entries(chart.spec.datasets ?? {});
  const allRows = datasets.flatMap(([, rows]) => rows);
  const labelled = chart.labels ? [chart.labels] : allRows.map((row) => row.labels).filter(Boolean);
  const followed = [...slice.keys()].filter((name) => labelled.some((labels) => Object.hasOwn(labels, name)));
  let note = ignoredInWords(
    "chart",
    [...slice.keys()].filter((name) => !followed.includes(name)),
  );
  if (labelled.length && !labelled.some((labels) => isInSlice(labels, followed))) return { spec: null, note };

  // A lone row with no labels is a guide, such as the line at a ratio of one.
  const hasWholeMarks = datasets.some(([, rows]) => rows.filter((row) => !row.labels).length > 1);
  if (followed.length && hasWholeMarks && !chart.labels) {
    note += " Only the marks of single points follow the controls here. The others are of all points.";
  }
  const spec = structuredClone({ ...chart.spec, datasets: {} });
  for (const [name, rows] of datasets) {
    const left = rows
      .filter((row) => !row.labels || isInSlice(row.labels, followed))
      .slice(0, chart.mostRows ?? Infinity);
    spec.datasets[name] = left.map(({ labels, ...fields }) => fields);
  }
  if (Object.values(spec.datasets).flat().length < allRows.length) {
    dropUnusedLevels(spec);
    for (const name of ["x", "y"]) refitTicks(spec, name);
  }
  return { spec, note: note.trim() };
}

// The ticks were chosen for all points. On the axis of a few, they could be too sparse, or lie on each other.
function refitTicks(spec, name) {
  const channels = channelsOf(spec, name).filter((channel) => !isDiscrete(channel) && channel.axis?.values);
  if (!channels.length || channels.some((channel) => channel.scale?.domain)) return;
  const used = [...new Set(channels.flatMap((channel) => [...valuesOf(spec, channel)]))].filter(
    (value) => value !== null,
  );
  const least = Math.min(...used);
  const most = Math.max(...used);
  const ticks = channels[0].axis.values;
  const inRange = ticks.filter((tick) => least <= tick && tick <= most);
  const marksLieOnTicks = used.every((value) => ticks.includes(value));
  for (const { axis } of channels) {
    if (marksLieOnTicks) axis.values = inRange;
    else if (inRange.length < FEWEST_TICKS) Object.assign(axis, { values: undefined, tickCount: 4 });
  }
}

// Axes and legends lose the values that no mark has any more. Colours stay with their values.
function dropUnusedLevels(spec) {
  const hasLevels = (channel) => isDiscrete(channel) && Array.isArray(channel.scale?.domain);
  const usedLevels = (channel) => {
    const used = valuesOf(spec, channel);
    return channel.scale.domain.filter((level) => used.has(level));
  };
  let shareOfHeight = 1;
  for (const name of ["x", "xOffset", "y", "yOffset"]) {
    let share = 1;
    for (const channel of channelsOf(spec, name).filter(hasLevels)) {
      const used = usedLevels(channel);
      share = used.length / channel.scale.domain.length;
      channel.scale.domain = used;
    }
    if (name.startsWith("y")) shareOfHeight *= share;
  }
  const plot = plotOf(spec);
  if (typeof plot.height === "number" && shareOfHeight < 1) {
    const rowCount = channelsOf(spec, "y").find(hasLevels)?.scale.domain.length ?? 1;
    const readableHeight = Math.min(plot.height, Math.max(LOWEST_PLOT_PX, 24 * rowCount));
    plot.height = Math.max(readableHeight, Math.round(plot.height * shareOfHeight));
  }
  for (const channel of channelsOf(spec, "color", "shape").filter(hasLevels)) {
    if (channel.legend !== null) channel.legend = { ...channel.legend, values: usedLevels(channel) };
  }
}
