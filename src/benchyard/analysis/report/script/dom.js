// Making elements. Text from the data only ever becomes text nodes.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function byId(id) {
  return document.getElementById(id);
}

// Makes an element that is no button work like one, by mouse and by keyboard.
export function makePressable(target, action) {
  target.tabIndex = 0;
  target.addEventListener("click", action);
  target.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault(); // or Space would scroll, and Enter would press whatever gets the focus next
    action();
  });
  return target;
}

// Whether the screen is a phone's. page.css has the same width.
export const narrowScreen = matchMedia("screen and (max-width: 600px)");

export function showError(error) {
  byId("broken").hidden = false;
  console.error(error);
}
