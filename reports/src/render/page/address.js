// What the table shows is kept in the page's address and nowhere else, so links and Back always agree with it.

const CONTROLS = ["filter", "outcome", "order"];

// `test` and `unit` are whole ids, and the others the controls' values.
const currentView = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function addressOf(view) {
  const chosen = Object.entries(view).filter(([, value]) => value);
  return `#${new URLSearchParams(chosen)}`;
}

// Going to the address that the page already has is no change to the browser, and must work all the same.
function goTo(view) {
  if (location.hash === addressOf(view)) followAddress();
  else location.hash = addressOf(view);
}

// Typing is one step for Back, and not one for each letter. It ends with Enter, or when the reader goes elsewhere.
let isTyping = false;
const stopTyping = () => (isTyping = false);

function followControl(name) {
  const view = { ...currentView(), test: "", [name]: byId(name).value };
  history[isTyping && name === "filter" ? "replaceState" : "pushState"](null, "", addressOf(view));
  isTyping = name === "filter" && view.filter !== "";
}

