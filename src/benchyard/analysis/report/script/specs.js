// Finding the parts of a Vega-Lite specification.

// The part that has the width and the height: the chart itself, or each of its panels.
export function plotOf(spec) {
  return spec.facet ? spec.spec : spec;
}

export function layersOf(spec) {
  const plot = plotOf(spec);
  return [plot, ...(plot.layer ?? []).flatMap(layersOf)];
}

// The definitions of these channels, such as "x" or "color", in all layers.
export function channelsOf(spec, ...names) {
  return layersOf(spec).flatMap((layer) =>
    names.map((name) => layer.encoding?.[name]).filter((channel) => channel?.field),
  );
}

export function isDiscrete(channel) {
  return channel.type === "nominal" || channel.type === "ordinal";
}

// The distinct values of a channel's field in the chart's data.
export function valuesOf(spec, channel) {
  const rows = Object.values(spec.datasets ?? {}).flat();
  return new Set(rows.map((row) => row[channel.field]).filter((value) => value !== undefined));
}
