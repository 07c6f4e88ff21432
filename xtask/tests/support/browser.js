// What the checks that browser.py runs can use.
const told = [];
const tell = (...lines) => told.push(...lines);
const find = (selector) => document.querySelector(selector);
const rows = () => [...document.querySelectorAll("#rows .id")].map((cell) => cell.textContent);
function check(what, found, wanted) {
  if (JSON.stringify(found) !== JSON.stringify(wanted)) throw new Error(`${what}: ${JSON.stringify(found)}`);
}
function set(id, value) {
  Object.assign(document.getElementById(id), { value }).dispatchEvent(new Event("input"));
}
function navigate(step) {
  return new Promise((arrived) => { addEventListener("hashchange", arrived, { once: true }); step(); });
}
