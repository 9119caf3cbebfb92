// The tooltip of charts. It is a popover, since only that can lie on top of an open dialog.

import { byId } from "./dom.js";

const POINTER_GAP_PX = 12;

export function hideTooltip() {
  byId("tooltip").togglePopover(false);
}

// Vega calls this as the pointer moves, with no value where it is on no mark.
export function showTooltip(_handler, event, _item, value) {
  if (value === undefined || value === null || value === "") {
    hideTooltip();
    return;
  }
  const tooltip = byId("tooltip");
  const fields = typeof value === "object" ? Object.entries(value) : null;
  tooltip.textContent = fields ? fields.map(([name, text]) => `${name}: ${text}`).join("\n") : value;
  tooltip.style.left = "0"; // so that its width does not depend on where it was
  tooltip.togglePopover(true);
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsBelow = event.clientY + POINTER_GAP_PX + tooltip.offsetHeight <= clientHeight;
  const top = fitsBelow ? event.clientY + POINTER_GAP_PX : event.clientY - POINTER_GAP_PX - tooltip.offsetHeight;
  const left = Math.min(event.clientX + POINTER_GAP_PX, clientWidth - tooltip.offsetWidth - 4);
  tooltip.style.top = `${Math.max(0, top)}px`;
  tooltip.style.left = `${Math.max(0, left)}px`;
}
