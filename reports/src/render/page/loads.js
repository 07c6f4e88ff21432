// Draws each device's memory and use, beneath the timeline's tracks and on its axis.

const PLOT_HEIGHT = 64;
const PLOT_GAP = 10;

// One plot for each device of each shard. A load holds until the next, or until its shard ends.
function buildPlots() {
  return shards.flatMap((shard) => {
    const byDevice = new Map();
    const offset = shard.offset ?? 0;
    for (const [device, at, used, total, busy] of shard.loads) {
      if (!byDevice.has(device)) byDevice.set(device, []);
      const steps = byDevice.get(device);
      if (steps.length) steps.at(-1).to = offset + at;
      steps.push({ from: offset + at, to: offset + Math.max(at, shard.seconds), used, total, busy });
    }
    const prefix = shards.length > 1 ? `${shard.label}  ` : "";
    return [...byDevice].map(([device, steps]) => ({ label: `${prefix}device ${short(device)}`, steps }));
  });
}

function drawPlot(pen, colour, x, plot, top) {
  const height = PLOT_HEIGHT - PLOT_GAP;
  const bottom = top + PLOT_HEIGHT;
  const [left, right] = [x(plot.steps[0].from), x(plot.steps.at(-1).to)];
  pen.fillStyle = colour("faint");
  pen.fillText(plot.label, 0, bottom - height / 2 - 8, x(0) - 8);
  pen.fillText(size(plot.steps[0].total), 0, bottom - height / 2 + 8, x(0) - 8);
  pen.strokeStyle = colour("rule");
  pen.strokeRect(left, bottom - height, right - left, height);
  pen.fillStyle = colour("good");
  pen.beginPath();
  for (const { from, to, used, total, busy } of plot.steps) {
    const filled = (height * used) / total;
    pen.fillRect(x(from), bottom - filled, x(to) - x(from) + 0.5, filled);
    if (busy === null) continue;
    pen.lineTo(x(from), bottom - (height * busy) / 100);
    pen.lineTo(x(to), bottom - (height * busy) / 100);
  }
  pen.strokeStyle = colour("ink");
  pen.stroke();
}

// What a plot shows at a horizontal position, in words.
function loadAt(plot, x, position) {
  const step = plot?.steps.findLast(({ from }) => x(from) <= position);
  if (!step) return null;
  const busy = step.busy === null ? "" : `, ${step.busy}% busy`;
  return `${plot.label}: ${size(step.used)} of ${size(step.total)}${busy}`;
}

const plots = buildPlots();

