// Shows the run. Users' text reaches the page only through textContent and fillText.
"use strict";

// Each outcome's colour and symbol, gravest first.
const LOOKS = {
  "device-fault": ["bad", "✖"], oom: ["bad", "✖"], crash: ["bad", "✖"], hang: ["stuck", "◼"],
  error: ["bad", "✖"], fail: ["bad", "✖"], "strict-xpass": ["bad", "✖"], "not-run": ["doubt", "?"],
  flaky: ["doubt", "↻"], xfail: ["good", "≈"], xpass: ["good", "✓"], pass: ["good", "✓"],
  refused: ["idle", "–"], skip: ["idle", "–"],
};
const OUTCOMES = Object.keys(LOOKS);
const isRed = (outcome) => ["bad", "stuck"].includes(LOOKS[outcome]?.[0]);
const byId = (id) => document.getElementById(id);

const data = JSON.parse(byId("data").textContent);
const { units, shards, notes } = data.about;
const tests = data.tests.map(([unit, name, outcome, seconds, message, detail, device, flakes, place]) => ({
  id: name === null ? units[unit] : `${units[unit]}::${name}`,
  message: flakes ? `${message} (in ${flakes})` : message,
  name: name ?? units[unit], outcome, seconds, detail, device, place,
}));
const present = OUTCOMES.filter((outcome) => tests.some((test) => test.outcome === outcome));

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

const badge = (outcome) => element("span", `badge ${LOOKS[outcome][0]}`, `${LOOKS[outcome][1]} ${outcome}`);
const short = (text) => (text.length > 300 ? `${text.slice(0, 300)}…` : text);

function duration(seconds) {
  if (seconds < 120) return `${+seconds.toPrecision(3)}s`;
  return seconds < 7200 ? `${+(seconds / 60).toFixed(1)}m` : `${+(seconds / 3600).toFixed(1)}h`;
}

function withEvidence(test, ...summary) {
  return element("details", "", element("summary", "", ...summary), element("pre", "", test.detail || test.message));
}

// Only a page of a list is in the document at first, which is what keeps 100,000 tests quick.
function showPaged(parent, button, items, size, render) {
  let shown = 0;
  button.onclick = () => {
    parent.append(...items.slice(shown, shown + size).map((item, index) => render(item, shown + index)));
    shown += size;
    button.hidden = shown >= items.length;
  };
  parent.replaceChildren();
  button.onclick();
}

function showRed() {
  const red = tests.filter((test) => isRed(test.outcome));
  red.sort((a, b) => OUTCOMES.indexOf(a.outcome) - OUTCOMES.indexOf(b.outcome));
  byId("red").hidden = red.length === 0;
  showPaged(byId("red-list"), byId("red-more"), red, 25, (test, index) => {
    const id = element("span", "id", short(test.id));
    const node = withEvidence(test, badge(test.outcome), id, element("span", "message", test.message));
    node.open = index === 0;
    return node;
  });
}

function showTable() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const outcome = byId("outcome").value;
  const matches = tests.filter((test) => {
    if (outcome && test.outcome !== outcome) return false;
    return words.every((word) => (test.text ??= `${test.id} ${test.message}`.toLowerCase()).includes(word));
  });
  if (byId("order").value) matches.sort((a, b) => b.seconds - a.seconds);
  byId("matches").textContent = `${matches.length} of ${tests.length} tests`;
  showPaged(byId("rows"), byId("rows-more"), matches, 200, (test) => element("tr", "",
    element("td", "", badge(test.outcome)),
    element("td", "id", short(test.id)),
    element("td", "number", test.seconds.toFixed(3)),
    element("td", "", test.device ?? ""),
    element("td", "message", test.detail ? withEvidence(test, test.message) : test.message)));
}

// One track for each worker: its units as bars, and its red and flaky tests on top of them.
function buildTracks() {
  const tracks = shards.map(() => new Map());
  const track = (shard, slot, device) => {
    if (!tracks[shard].has(slot)) {
      const label = `worker ${slot}${device ? `, device ${short(device)}` : ""}`;
      tracks[shard].set(slot, { label: shards.length > 1 ? `${shards[shard].label}  ${label}` : label, bars: [] });
    }
    return tracks[shard].get(slot);
  };
  for (const [unit, shard, slot, from, to, gravest, device] of data.spans) {
    const colour = isRed(gravest) ? "good" : LOOKS[gravest ?? "skip"][0];
    track(shard, slot, device).bars.push({ from, to, colour, label: units[unit].split("/").pop(), id: units[unit] });
  }
  for (const { place, outcome, seconds, name, id } of tests.filter((test) => test.place)) {
    const [shard, slot, to] = place;
    const [colour, symbol] = LOOKS[outcome];
    const label = `${symbol} ${outcome} ${name}`;
    track(shard, slot).bars.push({ from: Math.max(0, to - seconds), to, colour, label, id, outcome });
  }
  return tracks.flatMap((slots, shard) => (slots.size
    ? [...slots].sort((a, b) => a[0] - b[0]).map(([, value]) => value)
    : [{ label: shards[shard].label, bars: [], empty: shards[shard].stopped ?? "nothing ran" }]));
}

const tracks = buildTracks();
const TRACK = 28, AXIS = 22;

function drawTimeline() {
  const canvas = byId("timeline"), pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const row = Math.max(6, Math.min(TRACK, 4000 / tracks.length)), ratio = devicePixelRatio;
  const width = canvas.clientWidth, height = AXIS + row * tracks.length;
  Object.assign(canvas, { width: width * ratio, height: height * ratio });
  canvas.style.height = `${height}px`;
  pen.scale(ratio, ratio);
  Object.assign(pen, { font: `${Math.min(12, row)}px system-ui, sans-serif`, textBaseline: "middle" });
  const left = 12 + Math.min(220, Math.max(...tracks.map((track) => pen.measureText(track.label).width)));
  const span = Math.max(0.01, ...shards.map((shard) => shard.seconds));
  const x = (seconds) => left + (seconds / span) * (width - left - 12);

  const steps = [0.002, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];
  const step = steps.find((seconds) => x(seconds) - left > 70) ?? span / 8;
  for (let at = 0; at <= span; at += step) {
    pen.fillStyle = colour("rule");
    pen.fillRect(x(at), 4, 1, height);
    pen.fillStyle = colour("faint");
    if (x(at) < width - 40) pen.fillText(duration(at), x(at) + 4, 10);
  }
  tracks.forEach((track, index) => {
    const top = AXIS + index * row;
    pen.fillStyle = colour("faint");
    pen.fillText(track.label, 0, top + row / 2, left - 8);
    if (track.empty) pen.fillText(track.empty, left + 6, top + row / 2);
    for (const bar of track.bars) {
      const inset = row * (bar.outcome ? 0.04 : 0.16);
      bar.x = x(bar.from);
      bar.width = Math.max(bar.outcome ? 5 : 0.5, x(bar.to) - bar.x - 1);
      drawBar(pen, colour, bar, top + inset, row - 2 * inset);
    }
  });

  const barAt = (event) => tracks[Math.floor((event.offsetY - AXIS) / row)]?.bars
    .findLast((bar) => event.offsetX >= bar.x - 1 && event.offsetX <= bar.x + bar.width + 1);
  canvas.onmousemove = (event) => {
    const bar = barAt(event);
    canvas.style.cursor = bar ? "pointer" : "";
    if (bar) byId("pointed").textContent = `${bar.outcome ?? ""} ${short(bar.id)}: ${duration(bar.to - bar.from)}`;
  };
  canvas.onclick = (event) => {
    byId("filter").value = barAt(event)?.id ?? "";
    showTable();
  };
}

function drawBar(pen, colour, bar, top, height) {
  pen.fillStyle = colour(bar.colour);
  pen.fillRect(bar.x, top, bar.width, height);
  if (bar.width < 24) return;
  pen.save();
  pen.beginPath();
  pen.rect(bar.x, top, bar.width - 2, height);
  pen.clip();
  const label = short(bar.label);
  pen.fillStyle = pen.strokeStyle = colour(isRed(bar.outcome) ? "on-bad" : "on-good");
  pen.fillText(label, bar.x + 4, top + height / 2);
  if (bar.outcome === "hang") {
    pen.beginPath();
    for (let at = bar.x + pen.measureText(label).width + 12; at < bar.x + bar.width; at += 8) {
      pen.moveTo(at, top + height);
      pen.lineTo(at + height, top);
    }
    pen.stroke();
  }
  pen.restore();
}

byId("notes").append(...notes.slice(0, 50).map((note) => element("li", "", note.text)));
byId("legend").append(...present.map(badge));
byId("outcome").append(...present.map((outcome) => new Option(outcome)));
for (const id of ["filter", "outcome", "order"]) byId(id).addEventListener("input", showTable);
addEventListener("resize", drawTimeline);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawTimeline);
showRed();
showTable();
drawTimeline();
