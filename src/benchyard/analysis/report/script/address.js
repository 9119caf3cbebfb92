// What the reader has chosen, kept after the # of the page's address. So it survives a reload, and can be sent on.
// A control is `name=value`, once for each chosen value. The filter of table 3 is `filter:3=text`.

const FILTER_PREFIX = "filter:";

function addressEntries() {
  return new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
}

function writeAddress(entries) {
  // The address is replaced, so that Back leaves the page and does not undo each letter of a filter.
  history.replaceState(null, "", entries.size ? `#${entries}` : location.href.split("#")[0]);
}

// The pairs of a name and a value.
export function choicesInAddress() {
  return [...addressEntries()].filter(([name]) => !name.startsWith(FILTER_PREFIX));
}

export function storeChoices(choices) {
  const filters = [...addressEntries()].filter(([name]) => name.startsWith(FILTER_PREFIX));
  writeAddress(new URLSearchParams([...choices, ...filters]));
}

export function filterInAddress(table) {
  return addressEntries().get(FILTER_PREFIX + table) ?? "";
}

export function storeFilter(table, text) {
  const entries = addressEntries();
  if (text) entries.set(FILTER_PREFIX + table, text);
  else entries.delete(FILTER_PREFIX + table);
  writeAddress(entries);
}

// A link to a section would replace the choices in the address, so it only scrolls.
export function keepAddressOnSectionLinks() {
  for (const link of document.querySelectorAll('a[href^="#"]')) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const section = document.getElementById(link.hash.slice(1));
      section.tabIndex = -1;
      section.focus({ preventScroll: true, focusVisible: false });
      section.scrollIntoView();
    });
  }
}
