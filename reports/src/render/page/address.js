// What the table shows is kept in the page's address and nowhere else, so links and Back always agree with it.

const CONTROLS = ["filter", "outcome", "order"];

// `test` and `unit` are whole ids, and the others the controls' values.
const currentView = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function addressOf(view) {
  const chosen = Object.entries(view).filter(([, value]) => value);
  return `#${new URLSearchParams(chosen)}`;
}

function goTo(view) {
  location.hash = addressOf(view);
}

function followControl(name) {
  const before = currentView();
  const view = { ...before, test: "", [name]: byId(name).value };
  // Typing is one step for Back, and not one for each letter.
  const isTyping = name === "filter" && before.filter;
  history[isTyping ? "replaceState" : "pushState"](null, "", addressOf(view));
}

