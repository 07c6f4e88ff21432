// Fills the page, and has it follow its address and its controls.

function followAddress() {
  stopTyping();
  showTable();
  if (location.hash.length <= 1) return;
  byId("all").scrollIntoView();
  const onlyRow = currentView().test && byId("rows").querySelector("summary");
  (onlyRow || byId("all-heading")).focus({ preventScroll: true });
}

const present = OUTCOMES.filter((outcome) => tests.some((test) => test.outcome === outcome));
const drawn = new Set(tracks.flatMap((track) => track.bars.map((bar) => bar.outcome ?? bar.look)));
byId("date").textContent = `Started ${dateOf(Math.min(...shards.map((shard) => shard.time)))}`;
byId("notes").append(...notes.filter((note) => note.kind !== "stopped").slice(0, 50).map((note) => element("li", "", note.text)));
byId("legend").append(...OUTCOMES.filter((outcome) => drawn.has(outcome)).map(badge));
byId("outcome").append(...present.map((outcome) => new Option(outcome)));
for (const name of CONTROLS) {
  byId(name).addEventListener("input", () => {
    followControl(name);
    showTable();
  });
}
byId("filter").addEventListener("change", stopTyping);
addEventListener("click", (event) => {
  if (location.hash && event.target.closest("a")?.getAttribute("href") === location.hash) followAddress();
});
addEventListener("hashchange", followAddress);
addEventListener("resize", drawTimeline);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawTimeline);
showGravest();
showUnfinished();
showRed();
showRanking("slowest", slowest, duration);
showRanking("largest", largest, size);
byId("plot-legend").hidden = plots.length === 0;
drawTimeline();
followAddress();
