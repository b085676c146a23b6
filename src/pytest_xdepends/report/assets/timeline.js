// The timeline: a lane for each worker, under one for the critical path.

const NARROWEST = 4; // pixels
const LETTER = 6.8; // pixels

/** A slice has its test's name, or the graph's label where the name would be cut to its neighbours'. */
function sliceLabel(test, width) {
  const name = test.name.replace(/^test_/, "");
  const isCut = (name.length + 3) * LETTER > width;
  return `${OUTCOMES[test.verdict].sign} ${isCut && test.unit.text.includes("…") ? test.unit.text : name}`;
}

/** Why a worker was idle between two of its tests, either of which may be missing: a label, a sentence and a test. */
function whyIdle(before, after, ran) {
  if (before?.reason.endsWith(`${before.worker} crashed`)) return ["crashed", "the worker had crashed", before];
  const isHeld = (test) => test.waitedOn && test.waitedFor !== "worker";
  // After a worker's last test, the next one to start on any worker explains it.
  const next = after ?? ran.find((test) => test.start > (before?.end ?? 0) && isHeld(test));
  if (next && isHeld(next)) return [`waits: ${next.waitedFor}`, `${next.name} waited for ${waitInWords(next)}`, next];
  if (next) return before ? ["between tests", `${next.name} was being handed to it`, next] : ["starting", "the worker was starting"];
  return data.isPartial ? ["stopped", "the run was stopped"] : ["nothing left", "no test was left for it"];
}

const timeline = {
  pane: byId("timeline"),
  lanes: [], // the tests of each worker, by start
  slices: [],

  draw() {
    const ran = tests.filter((test) => test.worker).sort((one, other) => one.start - other.start);
    const zero = ran[0]?.start ?? 0;
    const span = ran.reduce((latest, test) => Math.max(latest, test.end - zero), 0.001);
    const critical = new Set(data.timing.critical_path.map((index) => nodes[index]));
    const byWorker = groupBy(ran, (test) => test.worker);
    const jobOf = (worker) => data.jobs.indexOf(worker.slice(0, worker.lastIndexOf("/")));
    const workers = [...new Set([...data.workers, ...byWorker.keys()])]
      .sort((one, other) => jobOf(one) - jobOf(other) || one.localeCompare(other, "en", { numeric: true }));
    const names = distinctLabels(workers, 36);
    const margin = 22 + LETTER * Math.min(36, Math.max(12, ...[...names.values()].map((name) => name.length)));
    const percent = (seconds) => `${(100 * seconds) / span}%`;
    const pixels = (seconds) => ((this.pane.clientWidth - margin - 22) * view.timelineZoom * seconds) / span;

    this.slices = [];
    const slice = (some) => {
      const [test] = some;
      const seconds = some.at(-1).end - test.start;
      const made = element("div", {
        class: `slice ${styleOf(test.verdict)}${critical.has(test) ? " critical" : ""}`,
        style: `left:${percent(test.start - zero)};width:${percent(seconds)}`,
        title: `${some.length > 1 ? count(some.length, "test") : test.id}\n${test.verdict}, ${duration(seconds)}`,
      }, pixels(seconds) > 44 && sliceLabel(test, pixels(seconds)));
      this.slices.push(Object.assign(made, { tests: some }));
      return made;
    };
    // Like neighbours too narrow to tell apart share a slice, until the reader zooms in.
    const slices = (inOrder) => {
      const groups = [];
      for (const test of inOrder) {
        const first = groups.at(-1)?.[0];
        const isLike = first?.verdict === test.verdict && critical.has(first) === critical.has(test);
        if (isLike && pixels(test.end - first.start) < NARROWEST) groups.at(-1).push(test);
        else groups.push([test]);
      }
      return groups.map(slice);
    };
    const idle = (inOrder) => [null, ...inOrder].flatMap((before, at) => {
      const [from, to] = [before?.end ?? zero, inOrder[at]?.start ?? zero + span];
      const isBetweenJobs = data.jobs.length && !(before && inOrder[at]);
      if (pixels(to - from) < 3 * NARROWEST || isBetweenJobs || data.mode === "live") return [];
      const [label, why, next] = whyIdle(before, inOrder[at], ran);
      const style = `left:${percent(from - zero)};width:${percent(to - from)}`;
      const made = element("div", { class: "idle", style, title: `Idle for ${duration(to - from)}: ${why}` }, pixels(to - from) > 44 && label);
      return Object.assign(made, next && { tests: [next] });
    });
    const lane = (name, children, extra = "") =>
      element("div", { class: `lane ${extra}` }, element("b", { title: name }, names.get(name) ?? name), element("div", { class: "track" }, children));

    const rough = span / (8 * view.timelineZoom);
    const step = [1, 2, 5, 10].map((first) => first * 10 ** Math.floor(Math.log10(rough))).find((one) => one >= rough);
    const ticks = Array.from({ length: Math.ceil((span * 0.97) / step) }, (_, at) =>
      element("span", { class: "tick", style: `left:${percent(at * step)}` }, at ? duration(at * step) : "0"));

    this.lanes = workers.map((worker) => byWorker.get(worker) ?? []);
    const lanes = byId("lanes");
    lanes.style.width = `${100 * view.timelineZoom}%`;
    lanes.style.setProperty("--margin", `${margin}px`);
    lanes.classList.toggle("dense", pixels(span) * workers.length < 6 * ran.length);
    lanes.replaceChildren(
      lane("", ticks, "axis"),
      ...(critical.size ? [lane(data.isPartial ? "partial path" : "critical path", slices(critical), "path")] : []),
      ...workers.map((worker, at) => lane(worker, [...idle(this.lanes[at]), ...slices(this.lanes[at])])),
    );
    byId("timeline-note").textContent = critical.size
      ? `Outlined: the ${data.isPartial ? "partial " : ""}critical path, from the last test back along what each waited for.`
      : "";
  },

  light(lit) {
    for (const slice of this.slices) {
      slice.classList.toggle("lit", slice.tests.some((test) => lit?.has(test)));
      slice.classList.toggle("selected", slice.tests.includes(nodes[view.selected]));
    }
  },

  onKey(event) {
    const lanes = this.lanes.filter((lane) => lane.length);
    const test = nodes[view.selected];
    const at = lanes.findIndex((lane) => lane.includes(test));
    const sameTime = (lane) => lane?.find((other) => other.end >= test.start) ?? lane?.at(-1);
    const moves = {
      ArrowLeft: () => lanes[at][lanes[at].indexOf(test) - 1],
      ArrowRight: () => lanes[at][lanes[at].indexOf(test) + 1],
      ArrowUp: () => sameTime(lanes[at - 1]),
      ArrowDown: () => sameTime(lanes[at + 1]),
    };
    if (event.key in ZOOM_KEYS) return this.zoom(2 ** ZOOM_KEYS[event.key]);
    if (!(event.key in moves) || !lanes.length) return;
    event.preventDefault();
    select(at < 0 ? lanes[0][0] : moves[event.key]() ?? test);
    this.slices.findLast((slice) => slice.tests.includes(nodes[view.selected]))
      .scrollIntoView({ block: "nearest", inline: "nearest" });
  },

  zoom(factor) {
    const { pane } = this;
    const middle = (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth;
    view.timelineZoom = Math.min(256, Math.max(1, view.timelineZoom * factor));
    this.draw();
    pane.scrollLeft = middle * pane.scrollWidth - pane.clientWidth / 2;
    refresh();
  },

  start() {
    byId("timeline-section").hidden = data.mode === "plan";
    this.pane.onclick = ({ target }) => target.tests && select(target.tests[0]);
    this.pane.onkeydown = (event) => this.onKey(event);
    byId("timeline-in").onclick = () => this.zoom(2);
    byId("timeline-out").onclick = () => this.zoom(0.5);
    this.draw();
  },
};
