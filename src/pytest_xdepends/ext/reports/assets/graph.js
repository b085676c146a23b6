// The graph. Only what is in or near the window is in the document, so its size does not matter.

const MARGIN = 600; // pixels drawn beyond the window
const ZOOM_KEYS = { "+": 1, "=": 1, "-": -1 };

const firstBatchOf = new Map(batches.flatMap(({ number, members }) => members.map((test) => [test.stage, number])).reverse());

const stageLabels = distinctLabels([...firstBatchOf.keys()], 15);

const graph = {
  pane: byId("graph"),
  layout: null,
  lit: null,
  cursor: null, // the unit that the keyboard is on

  relayout() {
    this.layout = layOut(new Set(view.open));
    const fit = Math.min(1, this.pane.clientWidth / this.layout.width);
    view.graphZoom ??= fit < 0.72 ? 0.9 : fit;
    const { width } = this.layout;
    const height = Math.max(this.layout.height, Math.floor(this.pane.clientHeight / view.graphZoom) - 16);
    byId("extent").style.cssText = `width:${width * view.graphZoom}px;height:${height * view.graphZoom}px`;
    byId("sheet").style.cssText = `width:${width}px;height:${height}px;transform:scale(${view.graphZoom})`;
  },

  light(lit) {
    this.lit = lit;
    const isLit = (end) => (Array.isArray(end) ? end.some(isLit) : lit.has(end));
    for (const link of this.layout.links) link.lit = false;
    if (view.selected !== null) {
      for (const link of this.layout.links) {
        if (!link.edges.some(([from, to]) => isLit(to) && isLit(from))) continue;
        for (let part = link; part && !part.lit; part = part.previous) part.lit = true;
      }
    }
    this.draw();
  },

  draw() {
    const { pane, layout } = this;
    const [left, top] = [pane.scrollLeft, pane.scrollTop].map((at) => at / view.graphZoom - MARGIN);
    const right = left + pane.clientWidth / view.graphZoom + 2 * MARGIN;
    const bottom = top + pane.clientHeight / view.graphZoom + 2 * MARGIN;
    const first = Math.max(0, Math.floor(left / BOX.pitch));
    const last = Math.ceil(right / BOX.pitch);
    const rows = layout.columns.slice(first, last).flat().filter((row) => row.y > top && row.y < bottom);
    byId("nodes").replaceChildren(...rows.map((row) => this.box(row)));
    byId("columns").replaceChildren(...batches.slice(first, last).map((batch, at) => this.heading(batch, first + at)));
    const plain = { solid: "", dashed: "" };
    const bright = { solid: "", dashed: "" };
    for (const { from, to, solid, lit } of layout.links) {
      const [x1, y1, x2, y2] = [from.x + from.width, heightOf(from), to.x, heightOf(to)];
      if (to.x + to.width < left || x1 > right || Math.max(y1, y2) < top || Math.min(y1, y2) > bottom) continue;
      const middle = (x1 + x2) / 2;
      const through = to.unit ? "m-5 -3l5 3l-5 3" : `h${to.width}`;
      const paths = lit ? bright : plain;
      paths[solid ? "solid" : "dashed"] += `M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}${through}`;
    }
    const cycles = cycleEdges.map(([test, other]) => this.loop(other.row, test.row)).join("");
    const inOrder = [plain.solid, plain.dashed, bright.solid, bright.dashed, cycles]; // of the paths in page.html
    inOrder.forEach((path, at) => byId("edges").children[at].setAttribute("d", path));
  },

  /** An edge of a cycle. It may lead back or stay in its column, so it swings out to the right. */
  loop(from, to) {
    const [x1, y1, x2, y2] = [from.x + from.width, from.y + 8, to.x + to.width, to.y - 8];
    const swing = Math.max(x1, x2) + (y1 < y2 ? 20 : 38);
    return `M${x1} ${y1}C${swing} ${y1} ${swing} ${y2} ${x2} ${y2}m6 -4l-6 4l6 4`;
  },

  heading({ number, members }, column) {
    const byStage = groupBy(members.filter((test) => test.stage), (test) => test.stage);
    const stages = [...byStage.keys()];
    const fixtures = members.filter((test) => test.isFixture).length;
    const share = (stage) => (byStage.get(stage).length < members.length - fixtures ? `${byStage.get(stage).length} in ` : "");
    const sizes = [members.length > fixtures && count(members.length - fixtures, "test"), fixtures && count(fixtures, "fixture")];
    const note = [...sizes.filter(Boolean), ...stages.map((stage) => share(stage) + stageLabels.get(stage))].join(" · ");
    const inset = (BOX.pitch - BOX.width) / 2;
    const style = `left:${BOX.left + column * BOX.pitch - inset}px;width:${BOX.pitch}px;padding-left:${inset}px`;
    const title = Number.isInteger(number) ? (number && `Batch ${number}`) || "Not in this run" : "Shared fixtures";
    const begun = stages.find((stage) => firstBatchOf.get(stage) === number);
    const classes = ["column", column % 2 && "odd", begun && "stage-start"].filter(Boolean).join(" ");
    return element("div", { class: classes, style, title: stages.join("\n") }, title, begun && element("em", {}, `stage ${stageLabels.get(begun)}`), element("span", {}, note));
  },

  box(row) {
    const { unit } = row;
    const counts = tally(unit.tests);
    const [verdict] = counts[0];
    const summary = counts.map(([name, number]) => counted(number, name)).join(", ");
    const isSelected = !row.isOpen && unit.tests.some((test) => test.index === view.selected);
    const isCleanup = unit.tests.every((test) => test.cleanup);
    const isInCycle = unit.tests.some((test) => test.isInCycle);
    const traits = traitsOf(unit.tests[0]).filter((name) => name !== "shared fixture" && unit.tests.every(TRAITS[name]));
    const kind = [isInCycle && "↻ in a cycle", isCleanup && "↩ cleanup", ...traits].filter(Boolean).join(" · ");
    const note = (counts.length === 1 && !unit.isCase && unit.shortPlace) || (unit.children ? summary : verdict);
    const classes = {
      fold: unit.children, selected: isSelected, cursor: unit === this.cursor, cleanup: isCleanup, cycle: isInCycle,
      lit: this.lit && unit.tests.some((test) => this.lit.has(test)),
    };
    const box = element(
      "div",
      {
        class: ["node", styleOf(verdict), ...Object.keys(classes).filter((name) => classes[name])].join(" "),
        style: `left:${row.x}px;top:${row.y - BOX.height / 2}px;width:${row.width}px;height:${BOX.height}px`,
        title: unit.children ? `${unit.label}\n${unit.place}\n${summary}` : `${unit.tests[0].id}\n${verdict}`,
        role: "treeitem", "aria-level": row.depth + 1, "aria-selected": isSelected,
        onclick: () => this.activate(row),
      },
      sign(verdict),
      element("b", {}, unit.text),
      element("span", { class: "size" }, unit.children && `${unit.tests.length} ${row.isOpen ? "▾" : "▸"}`),
      element("small", {}, kind ? `${kind} · ${note}` : note),
    );
    if (unit.children) box.setAttribute("aria-expanded", row.isOpen);
    if (classes.cursor) box.id = "cursor";
    return box;
  },

  rowOf(unit) {
    const rows = this.layout.columns[unit.tests[0].row.column];
    return rows.find((row) => row.unit === unit) ?? unit.tests[0].row;
  },

  activate(row) {
    const { unit } = row;
    this.cursor = unit;
    if (!unit.children) return select(view.selected === unit.tests[0].index ? null : unit.tests[0]);
    view.open = row.isOpen ? view.open.filter((key) => key !== unit.key) : [...view.open, unit.key];
    this.relayout();
    this.pane.scrollTop += (this.rowOf(unit).y - row.y) * view.graphZoom; // it stays under the pointer
    refresh();
  },

  /** Opens the folds around a test, and brings it into the window. */
  reveal(test) {
    const closed = foldsAround(test.unit).map((fold) => fold.key).filter((key) => !view.open.includes(key));
    if (closed.length) {
      view.open.push(...closed);
      this.relayout();
    }
    this.cursor = test.unit;
    this.scrollTo(test.row);
  },

  scrollTo(row) {
    const { pane } = this;
    const [x, y, width, height] = [row.x, row.y, row.width, BOX.height].map((size) => size * view.graphZoom);
    if (x < pane.scrollLeft || x + width > pane.scrollLeft + pane.clientWidth) {
      pane.scrollLeft = x + width / 2 - pane.clientWidth / 2;
    }
    if (y - height < pane.scrollTop || y + height > pane.scrollTop + pane.clientHeight) {
      pane.scrollTop = y - pane.clientHeight / 2;
    }
  },

  onKey(event) {
    const { columns } = this.layout;
    if (!this.cursor || isBrowserKey(event)) return;
    const row = this.rowOf(this.cursor);
    const nearest = (rows) => rows?.reduce((best, one) => (Math.abs(one.y - row.y) < Math.abs(best.y - row.y) ? one : best));
    const own = columns[row.column];
    const moves = {
      ArrowUp: () => own[own.indexOf(row) - 1],
      ArrowDown: () => own[own.indexOf(row) + 1],
      ArrowLeft: () => nearest(columns[row.column - 1]),
      ArrowRight: () => nearest(columns[row.column + 1]),
    };
    if (event.key === "Enter" || event.key === " ") {
      this.activate(row);
    } else if (event.key in ZOOM_KEYS) {
      this.zoom(1.2 ** ZOOM_KEYS[event.key]);
    } else if (event.key in moves) {
      const next = moves[event.key]() ?? row;
      this.cursor = next.unit;
      this.scrollTo(next);
      this.draw();
    } else return;
    event.preventDefault();
  },

  zoom(factor) {
    const before = view.graphZoom;
    const { scrollLeft, scrollTop } = this.pane;
    view.graphZoom = Math.min(1.6, Math.max(0.3, before * factor));
    this.relayout();
    this.pane.scrollTo(...[scrollLeft, scrollTop].map((at) => (at * view.graphZoom) / before));
    refresh();
  },

  start() {
    const isFirstVisit = view.graphZoom === null;
    this.relayout();
    this.cursor = unitsByKey.get(view.cursor) ?? this.layout.columns[0]?.[0].unit;
    const failure = tests.find((test) => isFailure(test) || test.isInCycle);
    if (failure && isFirstVisit) {
      // A few cases are worth opening at once. A big fold would hide the rest of the graph.
      if (foldsAround(failure.unit).every((fold) => fold.tests.length <= TALLEST)) this.reveal(failure);
      else this.scrollTo(failure.row);
    }
    this.pane.setAttribute("aria-activedescendant", "cursor");
    this.pane.onscroll = () => this.draw();
    this.pane.onkeydown = (event) => this.onKey(event);
    byId("graph-in").onclick = () => this.zoom(1.2);
    byId("graph-out").onclick = () => this.zoom(1 / 1.2);
  },
};
