// Unpacks the run. Users' text reaches the page only through textContent, fillText and encoded addresses.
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

const endsProcess = (outcome) => ["device-fault", "oom", "crash", "hang"].includes(outcome);

const data = JSON.parse(document.getElementById("data").textContent);
const units = data.units;
const { logs, shards, notes, likenesses, slowest, largest, commands } = data.about;
const idOf = (unit, name) => (name === null ? units[unit] : `${units[unit]}::${name}`);

const tests = data.tests.map(([unit, name, outcome, seconds, message, detail, device, place, trouble]) => ({
  id: idOf(unit, name),
  unit: units[unit],
  log: logs[unit],
  message: trouble?.flakes ? `${message} (in ${trouble.flakes})` : message,
  outcome, seconds, detail, device, place, trouble,
}));

