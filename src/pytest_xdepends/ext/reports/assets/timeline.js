// The timeline: a lane for each worker, under one for the critical path and above those of the locks.
// A slice is one execution of a test, so a test that was retried has several.

const NARROWEST = 4; // pixels
const TICK = 64; // pixels that the label of a tick needs
const LETTER = 6.8; // pixels

/** A slice has its test's name, or the graph's label where the name would be cut to its neighbours'. */
function sliceLabel({ test, verdict }, width) {
  const name = test.name.replace(/^test_/, "");
  const isCut = (name.length + 3) * LETTER > width;
  return `${OUTCOMES[verdict].sign} ${isCut && test.unit.text.includes("…") ? test.unit.text : name}`;
}

/** Why a worker was idle between two executions, either of which may be missing: a label, a sentence and a test. */
function whyIdle(before, execution, ran) {
  if (before?.test.reason.endsWith(`${before.worker} crashed`)) return ["crashed", "the worker had crashed", before.test];
  const after = execution?.test;
  const isHeld = (test) => test.waitedOn && test.waitedFor !== "worker";
  // After a worker's last test, the next one to start on any worker explains it.
  const next = after ?? ran.find(({ test, start }) => start > (before?.end ?? 0) && isHeld(test))?.test;
  if (next && isHeld(next)) return [`waits: ${next.waitedFor}`, `${next.name} waited for ${waitInWords(next)}`, next];
  if (next) return before ? ["between tests", `${next.name} was being handed to it`, next] : ["starting", "the worker was starting"];
  return data.isPartial ? ["stopped", "the run was stopped"] : ["nothing left", "no test was left for it"];
}

function noteOnTimeline(hasCriticalPath) {
  if (hasCriticalPath) {
    return `Outlined: the ${data.isPartial ? "partial " : ""}critical path, from the last test back along what each waited for.`;
  }
  return data.jobs.length > 1 ? "The time between jobs is left out." : "";
}

/** The lanes of eager shared fixtures and of isolated tests are no workers, so they are never idle. */
const isInBackground = ([first]) => first?.test.eager || first?.test.isolated;

/** The executions of each lane. The processes of isolated tests share lanes, since each is used only once. */
function lanesOf(ran) {
  const lanes = groupBy(ran, (one) => one.worker);
  const shared = [];
  for (const [worker, own] of [...lanes].filter(([, some]) => some.some((one) => one.test.isolated))) {
    const job = data.jobs[jobOf(worker)];
    const ofJob = shared.filter((lane) => lane.job === job);
    const free = ofJob.find((lane) => lane.own.at(-1).end <= own[0].start);
    lanes.delete(worker);
    if (free) free.own.push(...own);
    else shared.push({ job, own, name: `${job ? `${job}/` : ""}isolated ${ofJob.length + 1}` });
  }
  for (const { name, own } of shared) lanes.set(name, own);
  return lanes;
}

const MOST_LOCK_LANES = 8;

/** For each lock, a row for each slot that was in use at once, with the stretches for which it was held. */
function lockRows() {
  const stretches = holders.flatMap((holder) => {
    const ran = holder.tests.filter((test) => test.worker);
    const start = ran.reduce((first, test) => Math.min(first, test.start), Infinity);
    const end = ran.reduce((last, test) => Math.max(last, test.isFixture ? test.executions.at(-1).end : test.end), 0);
    return ran.length ? holder.locks.map((lock) => ({ lock, start, end, tests: holder.tests })) : [];
  });
  return [...groupBy(stretches.sort((one, other) => one.start - other.start), (one) => one.lock)].flatMap(([lock, own]) => {
    const rows = [];
    for (const stretch of own) {
      const free = rows.find((row) => row.at(-1).end <= stretch.start);
      if (free) free.push(stretch);
      else rows.push([stretch]);
    }
    return rows.map((row) => [`lock ${lock}`, row]);
  }).slice(0, MOST_LOCK_LANES);
}

const timeline = {
  pane: byId("timeline"),
  lanes: [], // the tests of each worker, by start
  slices: [],

  draw() {
    const ran = tests.flatMap((test) => test.executions).sort((one, other) => one.start - other.start);
    const zero = ran[0]?.start ?? 0;
    const span = ran.reduce((latest, test) => Math.max(latest, test.end - zero), 0.001);
    const critical = new Set(data.timing.critical_path.map((index) => nodes[index]));
    const byWorker = lanesOf(ran);
    const isolating = new Set(ran.filter((one) => one.test.isolated).map((one) => one.worker));
    const workers = [...new Set([...data.workers.filter((worker) => !isolating.has(worker)), ...byWorker.keys()])]
      .sort((one, other) => jobOf(one) - jobOf(other) || one.localeCompare(other, "en", { numeric: true }));
    const locks = lockRows();
    const names = distinctLabels([...workers, ...locks.map(([name]) => name)], 36);
    const margin = 22 + LETTER * Math.min(36, Math.max(12, ...[...names.values()].map((name) => name.length)));
    const percent = (seconds) => `${(100 * seconds) / span}%`;
    const pixels = (seconds) => ((this.pane.clientWidth - margin - 22) * view.timelineZoom * seconds) / span;

    this.slices = [];
    const box = (style, start, end, title, label, some) => {
      const made = element("div", {
        class: `slice ${style}`, style: `left:${percent(start - zero)};width:${percent(end - start)}`, title,
      }, pixels(end - start) > 44 && label());
      this.slices.push(Object.assign(made, { tests: some }));
      return made;
    };
    const slice = (some) => {
      const [{ test, start, verdict }] = some;
      const { end } = some.at(-1);
      const style = [styleOf(verdict), verdict === "flaky" && "flaky", critical.has(test) && "critical"].filter(Boolean).join(" ");
      const title = `${some.length > 1 ? count(some.length, "test") : test.id}\n${verdict}, ${duration(end - start)}`;
      return box(style, start, end, title, () => sliceLabel(some[0], pixels(end - start)), some.map((one) => one.test));
    };
    // Like neighbours too narrow to tell apart share a slice, until the reader zooms in.
    const slices = (inOrder) => {
      const groups = [];
      for (const one of inOrder) {
        const first = groups.at(-1)?.[0];
        const isLike = first?.verdict === one.verdict && critical.has(first.test) === critical.has(one.test);
        if (isLike && pixels(one.end - first.start) < NARROWEST) groups.at(-1).push(one);
        else groups.push([one]);
      }
      return groups.map(slice);
    };
    const held = ({ lock, start, end, tests: some }) => {
      const holder = some[0].name + (some.length > 1 && !some[0].isFixture ? ` and ${some.length - 1} more` : "");
      return box("held", start, end, `${holder}\nheld the lock ${lock} for ${duration(end - start)}`, () => holder, some);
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

    const rough = Math.max(span / (8 * view.timelineZoom), (span * TICK) / Math.max(pixels(span), TICK));
    const step = [1, 2, 5, 10].map((first) => first * 10 ** Math.floor(Math.log10(rough))).find((one) => one >= rough);
    const ticks = Array.from({ length: Math.ceil((span * 0.97) / step) }, (_, at) =>
      element("span", { class: "tick", style: `left:${percent(at * step)}` }, at ? duration(at * step) : "0"));

    const executions = workers.map((worker) => byWorker.get(worker) ?? []);
    this.lanes = executions.map((own) => [...new Set(own.map((one) => one.test))]);
    const lanes = byId("lanes");
    lanes.style.width = `${100 * view.timelineZoom}%`;
    lanes.style.setProperty("--margin", `${margin}px`);
    lanes.classList.toggle("dense", pixels(span) * workers.length < 6 * ran.length);
    lanes.replaceChildren(
      lane("", ticks, "axis"),
      ...(critical.size ? [lane(data.isPartial ? "partial path" : "critical path", slices(ran.filter((one) => critical.has(one.test))), "path")] : []),
      ...workers.map((worker, at) => lane(worker, [...(isInBackground(executions[at]) ? [] : idle(executions[at])), ...slices(executions[at])])),
      ...locks.map(([name, row]) => lane(name, row.map(held), "lock")),
    );
    byId("timeline-note").textContent = noteOnTimeline(critical.size > 0);
  },

  light(lit) {
    for (const slice of this.slices) {
      slice.classList.toggle("lit", slice.tests.some((test) => lit?.has(test)));
      slice.classList.toggle("selected", slice.tests.includes(nodes[view.selected]));
    }
  },

  onKey(event) {
    if (isBrowserKey(event)) return;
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
    this.slices.findLast((slice) => !slice.matches(".held") && slice.tests.includes(nodes[view.selected]))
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
