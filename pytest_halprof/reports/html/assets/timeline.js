// Draws what timeline_chart.py has laid out. On a canvas, since a call may have 100,000 events.
function timeline(parent, [isTimed, slots, lanes, waits, memory]) {
  const ROW = 17, LEFT = 72, AXIS = 20, MEMORY = 64, FONT = "11px ui-monospace, monospace";
  const controls = add(parent, "div", { className: "controls" });
  const canvas = add(parent, "canvas", { tabIndex: 0, role: "img", ariaLabel: "Timeline" });
  const readout = add(parent, "p", { className: "readout name" });
  const pen = canvas.getContext("2d");
  const waitsTop = AXIS + lanes.length * ROW, memoryTop = waitsTop + (waits ? ROW : 0) + 6;
  const height = memoryTop + (memory?.length ? MEMORY : 0) + 2;
  const peak = memory?.reduce((a, b) => (b[1] > a[1] ? b : a), [0, 0]);
  let end = Math.max(waits?.at(-1)?.[0] ?? 0, 1e-3);
  for (const [, , events] of lanes) {
    for (let i = 0; i < events.length; i += 3) end = Math.max(end, events[i + 1] + events[i + 2]);
  }
  let from = 0, span = end;

  const plotWidth = () => canvas.clientWidth - LEFT - 6;
  const xOf = (at) => LEFT + ((at - from) / span) * plotWidth();
  const atOf = (x) => from + ((x - LEFT) / plotWidth()) * span;
  const inUnits = (number, base, units) => {
    const power = Math.max(0, Math.min(Math.floor(Math.log(Math.abs(number) || 1) / Math.log(base)), units.length - 1));
    return `${Number((number / base ** power).toPrecision(base === 1024 ? 3 : 5))} ${units[power]}`;
  };
  const sizeWords = (bytes) => inUnits(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
  const atWords = (at) => (isTimed ? inUnits(at, 1000, ["us", "ms", "s"]) : at.toLocaleString("en"));

  // A canvas cannot resolve light-dark(), but an element can.
  function colour(name) {
    canvas.style.color = `var(--${name})`;
    return getComputedStyle(canvas).color;
  }

  function write(text, x, y, style) {
    pen.fillStyle = style;
    pen.fillText(text, x, y + ROW / 2);
  }

  function drawLane([track, , events], top) {
    const [usual, blamed] = [{ host: "box", kernels: "now", copies: "doubtful" }[track], "bad"].map(colour);
    const [dark, light] = [colour("text"), colour("card")];
    for (const isCause of [false, true]) {
      let covered = -Infinity;
      for (let i = 0; i < events.length; i += 3) {
        const [name, mark] = slots[events[i]];
        const left = Math.max(xOf(events[i + 1]), LEFT), right = xOf(events[i + 1] + events[i + 2]);
        if (isCause !== (mark === "blamed") || right < Math.max(LEFT, covered)) continue;
        if (left > canvas.clientWidth) break;
        const width = Math.max(right - left - (right - left > 3), isCause ? 3 : 1);
        covered = left + width;
        pen.fillStyle = isCause ? blamed : usual;
        pen.fillRect(left, top, width, ROW - 1);
        const room = Math.floor((Math.min(width, canvas.clientWidth - left) - 4) / pen.measureText("m").width);
        // Layers differ at the end of their names.
        let text = name;
        while (room > 3 && text.length > room && text.includes(".")) text = text.slice(text.indexOf(".") + 1);
        if (room > 3) write(text.slice(0, room), left + 3, top, track === "host" && !isCause ? dark : light);
      }
    }
  }

  function drawWaits() {
    pen.fillStyle = colour("text");
    for (const x of new Set(waits.map(([at]) => Math.round(xOf(at))))) {
      pen.globalAlpha = 0.25;
      pen.fillRect(x, AXIS, 1, waitsTop - AXIS);
      pen.globalAlpha = 1;
      pen.fill(new Path2D(`M${x + 0.5} ${waitsTop + 2}l5 11h-10z`));
    }
    if (!waits.length) write("none", LEFT, waitsTop, colour("faint"));
  }

  function drawMemory() {
    const yOf = (bytes) => memoryTop + MEMORY - (Math.max(bytes, 0) / (peak[1] || 1)) * (MEMORY - ROW);
    const area = new Path2D(`M${xOf(0)} ${yOf(0)}`);
    let level = 0;
    for (const [at, bytes] of [...memory, [end, 0]]) {
      area.lineTo(xOf(at), yOf(level));
      area.lineTo(xOf(at), yOf((level = bytes)));
    }
    pen.fillStyle = colour("better");
    pen.strokeStyle = colour("now");
    pen.fill(area);
    pen.stroke(area);
    const words = `peak ${sizeWords(peak[1])}`, x = xOf(peak[0]);
    const isNearEnd = x + pen.measureText(words).width + 8 > canvas.clientWidth;
    write(words, isNearEnd ? x - pen.measureText(words).width - 4 : x + 4, memoryTop, colour("text"));
    pen.fillRect(x, memoryTop + 2, 1, ROW - 2);
  }

  function drawAxis() {
    const rough = (span * 110) / plotWidth(), power = 10 ** Math.floor(Math.log10(rough));
    const step = Math.max([1, 2, 5, 10].find((n) => n * power >= rough) * power, isTimed ? 0 : 1);
    for (let n = Math.ceil(from / step); n * step <= from + span; n++) {
      write(atWords(n * step), xOf(n * step) + 3, 0, colour("faint"));
      pen.fillRect(xOf(n * step), 3, 1, AXIS - 6);
    }
  }

  function draw() {
    if (plotWidth() <= 0) return;
    canvas.style.height = `${height}px`;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: FONT, textBaseline: "middle" });
    const labels = lanes.map(([, label], row) => [label, AXIS + row * ROW]);
    if (waits) labels.push(["waits", waitsTop]);
    if (memory?.length) labels.push(["memory", memoryTop + ROW]);
    for (const [label, top] of labels) write(label, 0, top, colour("faint"));
    pen.clip(new Path2D(`M${LEFT - 5} 0H${canvas.clientWidth}V${height}H${LEFT - 5}z`));
    drawAxis();
    lanes.forEach((lane, row) => drawLane(lane, AXIS + row * ROW));
    if (waits) drawWaits();
    if (memory?.length) drawMemory();
    canvas.dataset.shows = `${atWords(from)} to ${atWords(from + span)}`;
  }

  function view(start, length) {
    span = Math.min(Math.max(length, isTimed ? 1 : 4), end);
    from = Math.min(Math.max(start, 0), end - span);
    draw();
  }

  function zoom(factor, around = from + span / 2) {
    view(around - (around - from) * factor, span * factor);
  }

  function wordsAt(x, y) {
    const at = atOf(x), near = (3 * span) / plotWidth();
    if (y >= memoryTop && memory?.length) {
      return `${sizeWords(memory.findLast(([when]) => when <= at)?.[1] ?? 0)} more than at the call's start`;
    }
    if (y >= waitsTop && waits) {
      const here = waits.filter(([when]) => Math.abs(when - at) <= 2 * near);
      return here.length ? `waits here: ${here.reduce((sum, [, number]) => sum + number, 0)}` : "";
    }
    const events = lanes[Math.floor((y - AXIS) / ROW)]?.[2] ?? [];
    for (const slack of [0, near]) {
      for (let i = 0; i < events.length; i += 3) {
        const [slot, start, length] = events.slice(i, i + 3);
        if (at < start - slack || at > start + length + slack) continue;
        return slots[slot][2] + (isTimed ? `: ${atWords(length)}` : "");
      }
    }
    return "";
  }

  const keys = {
    "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: () => view(0, end),
    ArrowLeft: () => view(from - span / 4, span), ArrowRight: () => view(from + span / 4, span),
  };
  for (const [key, textContent] of [["+", "Zoom in"], ["-", "Zoom out"], [0, "All"]]) {
    add(controls, "button", { textContent, onclick: keys[key] });
  }
  const axis = isTimed ? "Times are those of a synced round." : "In order, with no times: each launch and copy is one step.";
  add(controls, "span", { className: "legend", textContent: `${axis} Drag to move; keys + - 0 and arrows.` });
  canvas.onkeydown = (event) => {
    if (!(event.key in keys) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    keys[event.key]();
  };
  canvas.onwheel = (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoom(event.deltaY > 0 ? 1.25 : 0.8, atOf(event.offsetX));
  };
  canvas.ondblclick = (event) => zoom(0.25, atOf(event.offsetX));
  canvas.onpointermove = (event) => {
    if (event.buttons) view(from - (event.movementX * span) / plotWidth(), span);
    else readout.textContent = wordsAt(event.offsetX, event.offsetY);
  };
  canvas.style.height = `${height}px`;
  new ResizeObserver(draw).observe(canvas);
  addEventListener("themechange", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}

