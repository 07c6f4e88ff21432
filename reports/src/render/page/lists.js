// The lists: what did not finish, what is red, the slowest and largest files, and the table of all tests.

const MOST_IN_A_GROUP = 50;
const MOST_IN_THE_HEADER = 8;

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function headline(test) {
  return openable(test, "test", badge(test.outcome), element("span", "id", short(test.id)), element("span", "message", test.message));
}

function showGravest() {
  const grave = tests.filter((test) => endsProcess(test.outcome));
  grave.sort((a, b) => OUTCOMES.indexOf(a.outcome) - OUTCOMES.indexOf(b.outcome));
  // Each outcome gets its turn, so that many crashes do not hide the one hang.
  const turns = [...grouped(grave, (test) => test.outcome).values()].flatMap((group) => group.map((test, turn) => ({ test, turn })));
  const shown = turns.sort((a, b) => a.turn - b.turn).slice(0, MOST_IN_THE_HEADER);
  for (const { test } of shown) {
    const name = element("span", "id", link(addressOf({ test: test.id }), short(test.id)));
    byId("gravest").append(element("li", "", badge(test.outcome), name));
  }
  if (grave.length > shown.length) byId("gravest").append(element("li", "", `and ${grave.length - shown.length} more below`));
}

function countInWords(some) {
  const others = some.filter((test) => test.trouble?.isNoTest).length;
  const all = tests.filter((test) => !test.trouble?.isNoTest).length;
  return `${some.length - others} of ${all} tests${others ? `, and ${others} unfinished files or shards` : ""}`;
}

function showUnfinished() {
  const stopped = shards.filter((shard) => shard.stopped);
  const reason = (shard) => (shards.length > 1 && !shard.stopped.startsWith("shard ") ? `shard ${shard.label}: ` : "") + shard.stopped;
  const notRun = tests.filter((test) => test.outcome === "not-run");
  const running = notRun.filter((test) => test.trouble.wasCutShort).slice(0, MOST_IN_A_GROUP).map(headline);
  byId("unfinished").hidden = stopped.length + notRun.length === 0;
  byId("unfinished-list").append(...stopped.map((shard) => element("p", "reason", reason(shard))), ...running);
  if (notRun.length > running.length) {
    byId("unfinished-list").append(element("p", "", link(addressOf({ outcome: "not-run" }), `All ${notRun.length} that did not run`)));
  }
  openNow(running[0]);
}

function showRed() {
  const red = tests.filter((test) => isRed(test.outcome));
  const groups = [...grouped(red, (test) => test.trouble.group)].sort((a, b) => a[0] - b[0]);
  byId("red").hidden = red.length === 0;
  showPaged(byId("red-list"), byId("red-more"), groups, 25, ([number, [first, ...others]]) => {
    const group = element("div", "group", headline(first));
    if (others.length) {
      const summary = element("summary", "", `and ${others.length} more ${likenesses[number]}`);
      const rest = element("details", "others", summary, ...others.slice(0, MOST_IN_A_GROUP).map(headline));
      if (others.length > MOST_IN_A_GROUP) rest.append(link(addressOf({ outcome: first.outcome }), `Every ${first.outcome}`));
      group.append(rest);
    }
    return group;
  });
  openNow(byId("red-list").querySelector(".test"));
}

function showRanking(id, ranking, inWords) {
  byId(id).hidden = ranking.length === 0;
  for (const [unit, figure] of ranking) {
    const name = element("span", "id", link(addressOf({ unit }), short(unit)));
    byId(`${id}-list`).append(element("li", "", element("span", "number", inWords(figure)), name));
  }
}

function row(test) {
  return openable(test, "row",
    element("span", "", badge(test.outcome)),
    element("span", "id", short(test.id)),
    element("span", "number", test.seconds.toFixed(3)),
    element("span", "place", placeOf(test)),
    element("span", "message", test.message));
}

function showTable() {
  const view = currentView();
  for (const name of CONTROLS) {
    if (byId(name).value !== (view[name] ?? "")) byId(name).value = view[name] ?? "";
  }
  const words = (view.filter ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const matches = tests.filter((test) => {
    if (view.test && test.id !== view.test) return false;
    if (view.unit && test.unit !== view.unit) return false;
    if (view.outcome && test.outcome !== view.outcome) return false;
    return words.every((word) => (test.text ??= `${test.id} ${test.message}`.toLowerCase()).includes(word));
  });
  if (view.order) matches.sort((a, b) => b.seconds - a.seconds);
  byId("matches").replaceChildren(countInWords(matches));
  const only = view.test ?? view.unit;
  if (only) byId("matches").append(`, only ${short(only)}. `, link(addressOf({ order: view.order, all: "1" }), "Show all"));
  showPaged(byId("rows"), byId("rows-more"), matches, 200, row);
  if (view.test) openNow(byId("rows").firstChild);
}

