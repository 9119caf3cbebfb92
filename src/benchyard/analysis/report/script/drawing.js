// Drawing one chart with Vega.

import { fitChart, heightForLabels, wrapLabel } from "./chart_layout.js";
import { plotOf } from "./specs.js";
import { showTooltip } from "./tooltip.js";

const ERRORS_ONLY = 1; // Vega warns of every layer that is empty, as one of intervals often is
const EMBED_OPTIONS = {
  renderer: "svg",
  actions: false,
  ast: true, // the page's security policy allows no eval
  logLevel: ERRORS_ONLY,
  tooltip: showTooltip,
  expressionFunctions: { wrapLabel },
};
const FITTING_STEPS = 3;

export function clearChart(box) {
  box.embedded?.finalize();
  box.embedded = null;
  box.replaceChildren();
}

// Labels take room that is known only once they are drawn, so the plotting area is then fitted to what is left.
export async function drawChart(box, spec, theme) {
  const room = box.clientWidth;
  const { across, leastWidth } = fitChart(spec, theme, room);
  const plot = plotOf(spec);
  const signalPrefix = spec.facet ? "child_" : "";
  box.style.minHeight = `${box.offsetHeight}px`; // so that the page does not jump while the box is empty
  box.embedded?.finalize();
  box.embedded = await vegaEmbed(box, spec, EMBED_OPTIONS);
  const { view } = box.embedded;

  const neededHeight = heightForLabels(spec, box);
  if (neededHeight > plot.height) await view.signal(`${signalPrefix}height`, neededHeight).resize().runAsync();
  let width = plot.width;
  for (let step = 0; step < FITTING_STEPS; step++) {
    const spare = room - box.querySelector("svg").width.baseVal.value;
    const fitted = Math.max(leastWidth, width + Math.floor(spare / across));
    if (fitted === width || (step > 0 && spare >= 0)) break;
    width = fitted;
    await view.signal(`${signalPrefix}width`, width).resize().runAsync();
  }
  box.style.minHeight = "";
  return view;
}
