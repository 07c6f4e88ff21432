// Fills the page, and has it follow its address and its controls.

function followAddress() {
  showTable();
  if (location.hash.length > 1) byId("all").scrollIntoView();
}

const present = OUTCOMES.filter((outcome) => tests.some((test) => test.outcome === outcome));
const drawn = OUTCOMES.filter((outcome) => outcome === "pass" || data.marks.some((mark) => mark.at(-1) === outcome));
byId("date").textContent = `Started ${dateOf(Math.min(...shards.map((shard) => shard.time)))}`;
byId("notes").append(...notes.filter((note) => note.kind !== "stopped").slice(0, 50).map((note) => element("li", "", note.text)));
byId("legend").append(...drawn.map(badge));
byId("outcome").append(...present.map((outcome) => new Option(outcome)));
for (const name of CONTROLS) {
  byId(name).addEventListener("input", () => {
    followControl(name);
    showTable();
  });
}
addEventListener("hashchange", followAddress);
addEventListener("resize", drawTimeline);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawTimeline);
showUnfinished();
showRed();
showRanking("slowest", slowest, duration);
showRanking("largest", largest, size);
byId("plot-legend").hidden = plots.length === 0;
drawTimeline();
followAddress();
