// The controls at the top of the page. Each is a button that opens a list of one parameter's values.

import { choicesInAddress, storeChoices } from "./address.js";
import { byId, element } from "./dom.js";
import { isNumber } from "./numbers.js";
import { announceSlice, choose, onSliceChange, shownValue, slice, sliceInWords } from "./slice.js";

const MOST_CHOICES_LISTED = 200;
const FEWEST_CHOICES_TO_SEARCH = 13;
const SCREEN_MARGIN_PX = 8;

// `controls` has each parameter's name and values. `countInWords()` says how much of the campaign is in the slice.
export function showControls(controls, countInWords) {
  const count = element("span", { id: "slice-count", ariaLive: "polite" });
  const reset = element("button", { id: "show-all", className: "link", onclick: showAll }, "Show all");
  const box = byId("controls");
  box.append(...controls.map(controlButton), count, reset);
  box.hidden = !controls.length;

  onSliceChange(() => {
    const isSliced = slice.size > 0;
    document.body.classList.toggle("sliced", isSliced);
    count.textContent = isSliced ? countInWords() : "";
    reset.hidden = !isSliced;
    byId("slice-in-words").hidden = !isSliced;
    byId("slice-in-words").textContent = `Only some points are shown: ${sliceInWords()}.`;
  });
  new ResizeObserver(() => {
    document.documentElement.style.setProperty("--bar-height", `${byId("bar").offsetHeight + 8}px`);
  }).observe(byId("bar"));
}

// Takes the slice from the address. What the report lacks is left out, and named.
export function readSlice(controls) {
  slice.clear();
  const unknown = [];
  for (const [name, value] of choicesInAddress()) {
    const control = controls.find((candidate) => candidate.name === name);
    if (control?.values.includes(value)) choose(name, value, true);
    else unknown.push(`${name}=${value}`);
  }
  byId("address-problem").hidden = !unknown.length;
  byId("address-problem").textContent =
    `This report has no choice of ${unknown.join(", ")}. That part of the address is ignored.`;
  announceSlice();
}

function applyChoice() {
  storeChoices([...slice].flatMap(([name, values]) => [...values].map((value) => [name, value])));
  byId("address-problem").hidden = true;
  announceSlice();
}

function showAll() {
  slice.clear();
  applyChoice();
}

function controlButton(control) {
  const chosen = element("b");
  const choices = element("div", { className: "choices", popover: "auto", role: "group", ariaLabel: control.name });
  const button = element("button", { className: "control", popoverTargetElement: choices }, control.name, chosen);
  button.dataset.name = control.name;
  byId("bar").append(choices);

  choices.addEventListener("beforetoggle", (event) => {
    if (event.newState !== "open") return;
    fillChoices(choices, control);
    placeBelow(choices, button);
  });
  choices.addEventListener("toggle", (event) => {
    if (event.newState === "open") placeBelow(choices, button); // only now is its width known
  });
  onSliceChange(() => {
    const values = [...(slice.get(control.name) ?? [])].map(shownValue);
    chosen.textContent = values.length > 3 ? `${values.length} values` : values.join(", ") || "all";
    button.title = values.join(", ");
    button.classList.toggle("active", values.length > 0);
  });
  return button;
}

function placeBelow(choices, button) {
  const { left, bottom } = button.getBoundingClientRect();
  const rightmost = document.documentElement.clientWidth - choices.offsetWidth - SCREEN_MARGIN_PX;
  choices.style.left = `${Math.max(SCREEN_MARGIN_PX, Math.min(left, rightmost))}px`;
  choices.style.top = `${bottom + 4}px`;
}

// Numbers are in their order, as a search tries them in none. Other values keep that of the campaign.
function orderedValues(values) {
  return values.every(isNumber) ? [...values].sort((a, b) => a - b) : values;
}

function fillChoices(choices, control) {
  const { name } = control;
  const values = orderedValues(control.values);
  const list = element("div");
  const search = element("input", {
    type: "search",
    placeholder: "Find a value",
    ariaLabel: `Find a value of ${name}`,
  });
  search.hidden = values.length < FEWEST_CHOICES_TO_SEARCH;
  const clear = element("button", { className: "link" }, "All values");

  function listValues() {
    const wanted = search.value.trim().toLowerCase();
    const found = values.filter((value) => value.toLowerCase().includes(wanted));
    list.replaceChildren(...found.slice(0, MOST_CHOICES_LISTED).map((value) => checkbox(name, value)));
    if (found.length > MOST_CHOICES_LISTED)
      list.append(element("p", { className: "note" }, "Type to find the others."));
  }

  search.oninput = listValues;
  clear.onclick = () => {
    slice.delete(name);
    applyChoice();
    choices.hidePopover();
  };
  listValues();
  choices.replaceChildren(search, list, clear);
}

function checkbox(name, value) {
  const box = element("input", { type: "checkbox", value, checked: Boolean(slice.get(name)?.has(value)) });
  box.onchange = () => {
    choose(name, value, box.checked);
    applyChoice();
  };
  return element("label", {}, box, shownValue(value));
}
