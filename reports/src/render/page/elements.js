// The pieces that the lists are made of.

const byId = (id) => document.getElementById(id);
const short = (text) => (text.length > 300 ? `${text.slice(0, 300)}…` : text);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

const badge = (outcome) => element("span", `badge ${LOOKS[outcome][0]}`, `${LOOKS[outcome][1]} ${outcome}`);
const link = (href, text) => Object.assign(element("a", "", text), { href });

function duration(seconds) {
  if (seconds < 120) return `${+seconds.toPrecision(3)}s`;
  return seconds < 7200 ? `${+(seconds / 60).toFixed(1)}m` : `${+(seconds / 3600).toFixed(1)}h`;
}

function size(bytes) {
  const [unit, name] = bytes < 2 ** 30 ? [2 ** 20, "MiB"] : [2 ** 30, "GiB"];
  return `${+(bytes / unit).toFixed(1)} ${name}`;
}

const dateOf = (time) => `${new Date(time * 1000).toISOString().slice(0, 19).replace("T", " ")} UTC`;

function placeOf(test) {
  if (!test.place) return "";
  const [shard, slot, from] = test.place;
  const parts = shards.length > 1 ? [`shard ${shards[shard].label}`] : [];
  parts.push(`worker ${slot}`);
  if (test.device) parts.push(`device ${short(test.device)}`);
  parts.push(`at ${duration(from)}`);
  return parts.join(", ");
}

const MOST_NEIGHBOURS = 10;

// The files that other workers were on during an attempt.
function neighboursOf({ place, seconds }) {
  if (!place) return [];
  const [ownShard, ownSlot, start] = place;
  const isBeside = ([, shard, slot, from, to]) => shard === ownShard && slot !== ownSlot && from <= start + seconds && to >= start;
  return [...new Set(data.spans.filter(isBeside).map(([unit]) => units[unit]))];
}

function attemptLine(attempt) {
  const line = element("li", "", badge(attempt.outcome), [duration(attempt.seconds), placeOf(attempt)].filter(Boolean).join(", "));
  const neighbours = neighboursOf(attempt);
  neighbours.slice(0, MOST_NEIGHBOURS).forEach((unit, index) => line.append(index ? ", " : "; beside ", link(addressOf({ unit }), short(unit))));
  if (neighbours.length > MOST_NEIGHBOURS) line.append(` and ${neighbours.length - MOST_NEIGHBOURS} more`);
  return line;
}

function attemptList(test) {
  const retried = (test.trouble?.attempts ?? []).map(([outcome, seconds, device, place]) => ({ outcome, seconds, device, place }));
  const attempts = retried.length ? retried : [test].filter(({ place }) => place);
  return element("ol", "attempts", ...attempts.map(attemptLine));
}

const isLocal = location.protocol === "file:";

// The folder that the page was opened from or, on a server, where reports usually are.
function reportFolder() {
  const folder = isLocal ? decodeURIComponent(location.pathname.replace(/\/[^/]*$/, "")) : commands.usualFolder;
  return /^[\w/.:+,=@-]+$/.test(folder) ? folder : `'${folder.replaceAll("'", "'\\''")}'`;
}

function commandLine(label, line) {
  const code = element("code", label, line);
  const button = element("button", "", "Copy");
  button.setAttribute("aria-label", `Copy the ${label} line`);
  button.onclick = () => {
    // Where the clipboard is closed to the page, the line is left selected.
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(line).then(() => (button.textContent = "Copied"), () => {});
  };
  return element("div", "command", element("span", "", `${label}:`), code, button);
}

// The evidence, cut at the headings that shardwatch has put in it.
function sections(detail) {
  const heading = /^--- (output|processes|Python stacks.*|stacks of pid .*|(?:earlier|later), .*) ---$/m;
  const [first, ...rest] = detail.split(heading);
  const found = [{ title: "", text: first }];
  for (let at = 0; at < rest.length; at += 2) found.push({ title: rest[at], text: rest[at + 1] });
  return found;
}

function evidence(test) {
  const links = [link(addressOf({ test: test.id }), "link to this test")];
  if (test.log) links.push(link(test.log.split("/").map(encodeURIComponent).join("/"), "log"));
  const body = element("div", "evidence", element("p", "links", ...links), attemptList(test));
  const word = test.trouble?.word;
  if (word) body.append(commandLine("again", `${commands.again} ${word}${commands.afterAgain}`));
  if (word && (test.outcome !== "not-run" || test.trouble.wasCutShort)) {
    if (!isLocal) body.append(element("p", "download", `For bisect, first download this report's whole folder to ${reportFolder()}.`));
    body.append(commandLine("bisect", `${commands.bisect} --from ${reportFolder()} ${word}`));
  }
  for (const { title, text } of sections(test.detail || test.message)) {
    const block = element("pre", title === "output" ? "output" : "", text.replace(/^\n+|\n+$/g, ""));
    block.tabIndex = 0;
    const parts = text.trim() ? [block] : [];
    if (/^(processes|Python stacks|stacks of)/.test(title)) {
      body.append(element("details", "background", element("summary", "", title), ...parts));
    } else {
      body.append(...(title ? [element("h3", "", title)] : []), ...parts);
    }
  }
  return body;
}

// A line that opens to show the test's evidence, which is made only then.
function openable(test, className, ...summary) {
  const node = element("details", className, element("summary", "", ...summary));
  node.fill = () => {
    if (!node.open || node.childElementCount > 1) return;
    node.append(evidence(test));
    for (const output of node.querySelectorAll("pre.output")) output.scrollTop = output.scrollHeight;
  };
  node.addEventListener("toggle", node.fill);
  return node;
}

function openNow(node) {
  if (!node) return;
  node.open = true;
  node.fill();
}

// Only a page of a list is in the document at first, which is what keeps 100,000 tests quick.
function showPaged(parent, button, items, size, render) {
  let shown = 0;
  button.onclick = () => {
    parent.append(...items.slice(shown, shown + size).map(render));
    shown += size;
    button.hidden = shown >= items.length;
  };
  parent.replaceChildren();
  button.onclick();
}

