// Draws the timeline.

const TRACK_HEIGHT = 28;
const AXIS_HEIGHT = 22;

function drawTimeline() {
  const canvas = byId("timeline");
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const row = Math.max(6, Math.min(TRACK_HEIGHT, 4000 / tracks.length));
  const width = canvas.clientWidth;
  const plotsTop = AXIS_HEIGHT + row * tracks.length;
  const height = plotsTop + PLOT_HEIGHT * plots.length;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  canvas.style.height = `${height}px`;
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: `${Math.min(12, row)}px system-ui, sans-serif`, textBaseline: "middle" });
  const widestLabel = Math.max(...tracks.map((track) => pen.measureText(track.label).width));
  const left = 12 + Math.min(220, width / 3, widestLabel);
  const span = Math.max(0.01, ...stretches.map((stretch) => stretch.offset + stretch.seconds));
  const x = (seconds) => left + (seconds / span) * (width - left - 12);

  drawAxis(pen, colour, x, height, span);
  tracks.forEach((track, index) => {
    const top = AXIS_HEIGHT + index * row;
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
  plots.forEach((plot, index) => drawPlot(pen, colour, x, plot, plotsTop + index * PLOT_HEIGHT));

  const barAt = (event) => tracks[Math.floor((event.offsetY - AXIS_HEIGHT) / row)]?.bars
    .findLast((bar) => event.offsetX >= bar.x - 1 && event.offsetX <= bar.x + bar.width + 1);
  canvas.onmousemove = (event) => {
    const bar = barAt(event);
    canvas.style.cursor = bar ? "pointer" : "";
    const load = loadAt(plots[Math.floor((event.offsetY - plotsTop) / PLOT_HEIGHT)], x, event.offsetX);
    if (load) byId("pointed").textContent = load;
    if (!bar) return;
    byId("pointed").textContent = `${bar.outcome ?? ""} ${short(bar.view.test ?? bar.view.unit)}: ${duration(bar.to - bar.from)}`;
  };
  canvas.onclick = (event) => {
    const bar = barAt(event);
    if (bar) goTo(bar.view);
  };
}

// Each stretch counts from its own start, and a later one says how much later it began.
function drawAxis(pen, colour, x, height, span) {
  const steps = [0.002, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];
  const step = steps.find((seconds) => x(seconds) - x(0) > 70) ?? span / 8;
  for (const { time, offset, seconds } of stretches) {
    const later = time - stretches[0].time;
    for (let at = 0; at <= seconds; at += step) {
      const isBreak = at === 0 && later > 0;
      const label = isBreak ? `+${duration(later)}` : duration(at);
      pen.fillStyle = colour(isBreak ? "faint" : "rule");
      pen.fillRect(x(offset + at), 4, 1, height);
      pen.fillStyle = colour("faint");
      const fits = x(offset + at) + pen.measureText(label).width < x(offset + seconds) + 8;
      if (fits) pen.fillText(label, x(offset + at) + 4, 10);
    }
  }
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

