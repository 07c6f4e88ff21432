// Works out the timeline: one track for each worker, with its units as bars and its troubled attempts on top.

// Where each shard starts on the axis, and the stretches in which some shard was running. A wait
// between those is drawn as a narrow gap, however long it was.
function layOutShards() {
  const ran = shards.filter((shard) => shard.seconds > 0).sort((a, b) => a.time - b.time);
  const gap = Math.max(0, ...ran.map((shard) => shard.seconds)) / 15;
  const stretches = [];
  for (const shard of ran) {
    let last = stretches.at(-1);
    if (!last || shard.time > last.time + last.seconds) {
      last = { time: shard.time, offset: last ? last.offset + last.seconds + gap : 0, seconds: 0 };
      stretches.push(last);
    }
    shard.offset = last.offset + shard.time - last.time;
    last.seconds = Math.max(last.seconds, shard.time - last.time + shard.seconds);
  }
  return stretches;
}

function buildTracks() {
  const slots = shards.map(() => new Map());
  const add = (shard, slot, device, bar) => {
    if (!slots[shard].has(slot)) {
      const label = `worker ${slot}${device ? `, device ${short(device)}` : ""}`;
      slots[shard].set(slot, { label: shards.length > 1 ? `${shards[shard].label}  ${label}` : label, bars: [] });
    }
    const offset = shards[shard].offset ?? 0;
    slots[shard].get(slot).bars.push({ ...bar, from: offset + bar.from, to: offset + bar.to });
  };
  for (const [unit, shard, slot, from, to, gravest, device] of data.spans) {
    const colour = isRed(gravest) ? "good" : LOOKS[gravest ?? "skip"][0];
    // The outcome that explains its colour in the legend.
    const look = colour === "good" ? null : gravest ?? "skip";
    add(shard, slot, device, { from, to, colour, look, label: units[unit].split("/").pop(), view: { unit: units[unit] } });
  }
  for (const [unit, name, shard, slot, from, to, outcome] of data.marks) {
    const [colour, symbol] = LOOKS[outcome];
    const label = `${symbol} ${outcome} ${name ?? units[unit]}`;
    add(shard, slot, null, { from, to, colour, label, outcome, view: { test: idOf(unit, name) } });
  }
  return slots.flatMap((ofShard, shard) => (ofShard.size
    ? [...ofShard].sort((a, b) => a[0] - b[0]).map(([, track]) => track)
    : [{ label: shards[shard].label, bars: [], empty: shards[shard].stopped ?? "nothing ran" }]));
}

const stretches = layOutShards();
const tracks = buildTracks();

