// Draws what flame_graph.py has laid out: callers above, and each box as wide as its figure.
function flameGraph(parent, graphs) {
  const ROW = 22, THINNEST = 0.002, LEAST_FOR_A_CAUSE = 0.12;
  const controls = add(parent, "div", { className: "controls" });
  const area = add(parent, "div", { className: "flames" });
  const readout = add(parent, "p", { className: "readout name" });
  let root, focusable = new Map();

  function show(index) {
    tabs.forEach((tab, other) => tab.setAttribute("aria-pressed", other === index));
    const boxes = graphs[index][2].map(([name, parent, size, colour, change, details]) => (
      { name, parent, size, colour, change, details, children: [] }
    ));
    for (const box of boxes) {
      box.parent = boxes[box.parent];
      box.parent?.children.push(box);
    }
    const causes = boxes.filter((box) => box.colour === "blamed");
    for (let box of causes) for (; box; box = box.parent) box.leadsToCause = true;
    // A cause that is too thin to read is found by zooming in on one of its callers.
    let start = boxes[0];
    for (let box = causes[0]; box && start === boxes[0]; box = box.parent) {
      if (box.parent && box.parent.size * LEAST_FOR_A_CAUSE > causes[0].size) start = box;
    }
    draw(causes.length === 1 ? start : boxes[0]);
    describe(causes[0] ?? boxes[0]);
  }

  function describe(box) {
    readout.textContent = `${box.name}: ${box.details}`;
  }

  function place(box, depth, left, width) {
    const button = add(area, "button", {
      textContent: `${box.change} ${box.name}`.trim(),
      title: `${box.name}: ${box.details}`,
      tabIndex: box === root ? 0 : -1,
      onclick: () => (draw(box), focusable.get(box).focus()),
      onfocus: () => describe(box),
      onpointerenter: () => describe(box),
      onkeydown: (event) => move(event, box),
    });
    button.dataset.colour = box.colour;
    Object.assign(button.style, {
      top: `${depth * ROW}px`, left: `min(${left * 100}%, 100% - 4px)`, width: `${width * 100}%`,
    });
    focusable.set(box, button);
  }

  function draw(zoomed) {
    root = zoomed;
    focusable = new Map();
    area.replaceChildren();
    const callers = [];
    for (let box = root.parent; box; box = box.parent) callers.unshift(box);
    callers.forEach((box, depth) => place(box, depth, 0, 1));
    const pending = [[root, callers.length, 0, 1]];
    let deepest = 0;
    for (const [box, depth, left, width] of pending) {
      place(box, depth, left, width);
      deepest = depth;
      // Medians need not add up, so callees may exceed their caller.
      const whole = Math.max(box.size, box.children.reduce((sum, c) => sum + c.size, 0)) || 1;
      let start = left;
      for (const child of box.children) {
        const share = (width * child.size) / whole;
        if (share >= THINNEST || child.leadsToCause) pending.push([child, depth + 1, start, share]);
        start += share;
      }
    }
    area.style.height = `${(deepest + 1) * ROW}px`;
    area.dispatchEvent(new Event("redrawn", { bubbles: true }));
  }

  function move(event, box) {
    const drawn = (boxes) => boxes.filter((other) => focusable.has(other));
    const siblings = drawn(box.parent?.children ?? []), children = drawn(box.children);
    const targets = {
      ArrowUp: box.parent,
      ArrowDown: children.find((child) => child.leadsToCause) ?? children[0],
      ArrowLeft: siblings[siblings.indexOf(box) - 1],
      ArrowRight: siblings[siblings.indexOf(box) + 1],
    };
    if (!(event.key in targets)) return;
    event.preventDefault();
    focusable.get(targets[event.key])?.focus();
  }

  const tabs = graphs.map(([measure, hasRegressed], index) => add(controls, "button", {
    textContent: measure, className: hasRegressed ? "bad" : "", onclick: () => show(index),
  }));
  const legend = add(controls, "span", { className: "legend" });
  for (const [colour, word] of [["blamed", "cause"], ["regressed", "worse"], ["improved", "better"]]) {
    add(legend, "i", { className: "key" }).dataset.colour = colour;
    legend.append(word);
  }
  legend.append(". Click a box to zoom; arrow keys move.");
  show(0);
}

