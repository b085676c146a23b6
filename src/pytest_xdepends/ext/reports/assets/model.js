// The run's data, what the reader has chosen, and helpers for the views.

const data = JSON.parse(document.getElementById("data").textContent);

// In the order of how much each needs attention.
const OUTCOMES = {
  "failed": { sign: "✕", style: "failed" },
  "error": { sign: "!", style: "failed" },
  "shared teardown error": { sign: "!", style: "failed" },
  "interrupted": { sign: "‖", style: "failed" },
  "running": { sign: "▸", style: "running" },
  "blocked": { sign: "⊘", style: "blocked" },
  "waiting": { sign: "○", style: "waiting" },
  "not run": { sign: "○", style: "waiting" },
  "planned": { sign: "○", style: "waiting" },
  "flaky": { sign: "↻", style: "blocked" },
  "passed": { sign: "✓", style: "passed" },
  "skipped": { sign: "–", style: "skipped" },
  "xfailed": { sign: "~", style: "skipped" },
  "in no job": { sign: "?", style: "blocked" },
  "not in this run": { sign: "·", style: "waiting" },
};
const DECLARED = new Set(data.declaredKinds);
const REQUIRED = new Set(data.requiredKinds);

function makeTest(id, batch, verdict, traits = {}) {
  const cut = id.includes("::") ? id.indexOf("::") : id.length;
  const name = traits.isFixture ? id : id.slice(cut + 2) || id;
  const file = traits.isFixture ? "shared fixtures" : id.slice(0, cut);
  const defaults = { stage: "", locks: [], shared: [], holders: [], executions: [], isTest: true };
  return { ...defaults, ...traits, id, batch, verdict, name, file, bare: name.split("[")[0] };
}

const unfinished = { plan: "planned", live: "waiting", done: "not run" }[data.mode];
// Tests, then joins. A test that is not in this run is a join, and is drawn like a test in batch 0.
const nodes = [
  ...data.tests.map(([id, batch, traits]) => makeTest(id, batch, unfinished, traits)),
  ...data.joins.map(([label, absent, cause]) =>
    absent ? { ...makeTest(label, 0, "not in this run"), reason: cause?.[0], isAbsent: true } : { isTest: false }),
];
const inNoJob = new Set(data.inNoJob);
const knownIds = new Set(nodes.map((node) => node.id));
for (const id of inNoJob) if (!knownIds.has(id)) nodes.push(makeTest(id, 0, "in no job"));
nodes.forEach((node, index) => Object.assign(node, { index, needs: [], neededBy: [] }));
data.edges.forEach((own, index) => {
  for (const [other, kind] of own) {
    nodes[index].needs.push([nodes[other], kind]);
    nodes[other].neededBy.push([nodes[index], kind]);
  }
});
const tests = nodes.slice(0, data.tests.length);
const realTests = tests.filter((test) => !test.isFixture);
const drawn = nodes.filter((node) => node.isTest);
for (const [members, reasons] of data.ties) {
  const tie = { tests: members.map((index) => nodes[index]), reasons };
  for (const test of tie.tests) test.tie = tie;
}
const cycleEdges = data.cycles.map((pair) => pair.map((index) => nodes[index]));
for (const [test] of cycleEdges) test.isInCycle = true;

/** The place of a worker's job among those of a merged record, else -1. */
function jobOf(worker = "") {
  return data.jobs.findIndex((job) => worker.startsWith(`${job}/`));
}

function applyResults(rows) {
  for (const row of rows) {
    const { verdict, cause, reason = "", worker, start = 0, end = 0, waitedFor, waitedOn, teardownError, failures, repeated } = row;
    const test = nodes[row.node];
    const outcome = verdict === "passed" && failures?.length ? "flaky" : verdict;
    let times = [];
    if (repeated?.length) times = repeated;
    else if (worker) times = [[worker, start, end, outcome]];
    const executions = times.map(([worker, start, end, verdict]) => ({ test, worker, start, end, verdict }));
    if (outcome === "flaky" && worker) executions.at(-1).verdict = outcome;
    // Several jobs may each have run a prerequisite, and a fixture's teardown is not part of its setup.
    const own = test.isFixture ? executions.slice(0, 1) : executions.filter((one) => jobOf(one.worker) === jobOf(worker));
    const seconds = own.reduce((sum, one) => sum + one.end - one.start, 0);
    Object.assign(test, { verdict: outcome, cause, reason, worker, start, end, seconds, teardownError, failures, executions });
    Object.assign(test, { waitedFor, waitedOn: nodes[waitedOn], traceback: row.traceback, output: row.output, properties: row.properties });
  }
}

/** A plan has the tests that are blocked from the start, such as those of a cycle. A run would block their dependents. */
function blockDependents() {
  const causes = new Map(tests.filter((test) => test.cause).map((test) => [test, test.cause]));
  for (const [node, cause] of causes) {
    if (node.verdict === "planned") Object.assign(node, { verdict: "blocked", cause, reason: `blocked by ${cause[1]}` });
    for (const [other, kind] of node.neededBy) if (REQUIRED.has(kind) && !causes.has(other)) causes.set(other, cause);
  }
}

applyResults(data.results);
if (data.mode === "plan") blockDependents();
for (const test of drawn) if (inNoJob.has(test.id)) test.verdict = "in no job";

// A holder is what keeps some locks: one test, the steps of a scenario, or a fixture for all its users.
const services = groupBy(tests.filter((test) => test.isFixture), (test) => test.id);
const holders = data.holders.filter(([, locks]) => locks.length).map(([members, locks, fixture]) => {
  const users = members.map((index) => nodes[index]);
  const service = services.get(fixture)?.find((one) => !one.holders.length);
  const holder = { locks, service, tests: service ? [service, ...users] : users };
  for (const test of holder.tests) test.holders.push(holder);
  return holder;
});

// All that makes up the reader's place. It survives the reload at the end of a live run.
const view = {
  selected: null, query: "", outcome: null, open: [], openCauses: {}, theme: null,
  graphZoom: null, timelineZoom: 1, cursor: null, shown: {}, place: null,
  ...(history.state?.run === data.run ? history.state.view : {}),
};

/** What `start` waits for (`needs`) or what waits for it (`neededBy`), directly or not. */
function reach(start, direction, { kinds, throughTests = true }) {
  const seen = new Set([start]);
  for (const node of seen) {
    if (node !== start && node.isTest && !throughTests) continue;
    for (const [other, kind] of node[direction]) if (kinds(kind)) seen.add(other);
  }
  seen.delete(start);
  return seen;
}

/** What a cleanup waits for beside its setup: all that is built on that. */
const awaitedBy = (cleanup) =>
  [...reach(cleanup, "needs", { kinds: (kind) => kind === "waits", throughTests: false })].filter((node) => node.isTest);

/** Why a test did not start sooner, in words. */
function waitInWords({ waitedFor, waitedOn, alone }) {
  if (!waitedOn) return "";
  const { name } = waitedOn;
  const words = {
    prerequisite: `its prerequisite ${name}`,
    stage: `the stage before, which ended with ${name}`,
    batch: `the batch before, which ended with ${name}`,
    tie: `the worker that it is tied to, busy with ${name}`,
    alone: alone ? `its turn to run alone, after ${name}` : `${name}, which runs alone`,
    worker: `a free worker, after ${name}`,
    "worker order": `a worker that had not gone past it, busy with ${name}`,
    process: "its own process to start",
  };
  if (waitedOn.isFixture) return `the ${name}`;
  return words[waitedFor] ?? `the ${waitedFor}, ${waitedFor.startsWith("lock") ? "held" : "set up"} by ${name}`;
}

/** The nodes to light up, or null if the reader has chosen nothing. */
function litNodes() {
  if (view.selected === null) return matches() && new Set(matches());
  const test = nodes[view.selected];
  const kinds = (kind) => kind !== "waits";
  return new Set([test, ...awaitedBy(test), ...reach(test, "needs", { kinds }), ...reach(test, "neededBy", { kinds })]);
}

/** Makes an element. Strings become text nodes, so users' text is never read as HTML. */
function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made[name] = value;
    else made.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

/** Gives an element new children. What is the same stays, and with it any text that the reader has selected. */
function patch(parent, children) {
  const old = [...parent.childNodes];
  children.forEach((made, at) => {
    const kept = old[at];
    if (!kept) {
      parent.append(made);
    } else if (kept.nodeName !== made.nodeName || kept.dataset?.key !== made.dataset?.key) {
      kept.replaceWith(made);
    } else if (made.nodeType === Node.TEXT_NODE) {
      if (kept.data !== made.data) kept.data = made.data;
    } else {
      for (const { name } of [...kept.attributes]) if (!made.hasAttribute(name)) kept.removeAttribute(name);
      for (const { name, value } of made.attributes) kept.setAttribute(name, value);
      kept.onclick = made.onclick;
      patch(kept, [...made.childNodes]);
    }
  });
  for (const rest of old.slice(children.length)) rest.remove();
}

const redraw = (id, ...children) => patch(byId(id), [...element("div", {}, ...children).childNodes]);
const isBrowserKey = (event) => event.ctrlKey || event.metaKey || event.altKey;
const byId = (id) => document.getElementById(id);
const styleOf = (verdict) => OUTCOMES[verdict].style;
const isFailure = (test) => styleOf(test.verdict) === "failed";
const sign = (verdict) =>
  element("span", { class: `sign ${styleOf(verdict)}`, role: "img", "aria-label": verdict }, OUTCOMES[verdict].sign);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const counted = (number, verdict) =>
  (verdict.endsWith("error") ? count(number, verdict) : `${number.toLocaleString("en")} ${verdict}`);

function duration(seconds) {
  if (seconds < 1) return `${+(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 120) return `${+seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

/** How many of the tests have each verdict, the most pressing first. */
function tally(some) {
  const groups = groupBy(some, (test) => test.verdict);
  return Object.keys(OUTCOMES).filter((verdict) => groups.has(verdict))
    .map((verdict) => [verdict, groups.get(verdict).length]);
}
