// The root causes: every failure, with the tests that it has blocked.
// totals.py finds the same for a finished record, but a live page has to keep up by itself.

const FEW = 3; // causes; with more, each is drawn small so that all are in sight
const MOST_TRACED = 50; // failures whose dependents are looked for; each costs a walk over the graph

/** Every failure, and whatever else has blocked a test. Failures come first, then the most blocking. */
function rootCauses() {
  const causes = new Map();
  const brokenFixtureOf = (test) =>
    !test.isFixture && ["error", "shared teardown error"].includes(test.verdict) && test.needs.map(([other]) => other).find((other) => other.isFixture && other.verdict === "error");
  for (const test of tests.filter((one) => isFailure(one) || one.teardownError)) {
    const root = brokenFixtureOf(test) || test; // its first user only reports its error
    if (!causes.has(root.id)) causes.set(root.id, { id: root.id, test: root, failure: true, blocked: [] });
    if (root !== test && test.verdict === "error") causes.get(root.id).blocked.push(test);
  }
  const byName = new Map(drawn.map((test) => [test.id, test]));
  for (const test of tests.filter((one) => one.cause)) {
    const [named, text, failure] = test.cause;
    const id = (byName.has(named) && brokenFixtureOf(byName.get(named))?.id) || named;
    if (!causes.has(id)) causes.set(id, { id, test: byName.get(id), text, failure, blocked: [] });
    if (id !== test.id) causes.get(id).blocked.push(test);
  }
  // A blocked test names one cause, but any failure among its prerequisites would have blocked it.
  const failures = [...causes.values()].filter(({ test }) => ["failed", "error"].includes(test?.verdict));
  if (failures.length > 1) {
    for (const cause of failures.slice(0, MOST_TRACED)) {
      const blocked = new Set([...cause.blocked, ...blockedBelow(cause.test)]);
      cause.blocked = [...blocked].sort((one, other) => one.index - other.index);
    }
  }
  return [...causes.values()].sort((one, other) => other.failure - one.failure || other.blocked.length - one.blocked.length);
}

function blockedBelow(failure) {
  const seen = new Set([failure]);
  for (const node of seen) {
    for (const [other, kind] of node.neededBy) {
      if ((REQUIRED.has(kind) || kind === "stage") && (!other.isTest || other.verdict === "blocked")) seen.add(other);
    }
  }
  return [...seen].filter((node) => node.verdict === "blocked");
}

function causeCard({ id, test, text, failure, blocked }, position, causes) {
  const isOpen = view.openCauses[id] ?? (position === 0 && causes.length <= FEW);
  const toggle = (event) => {
    event.preventDefault();
    view.openCauses[id] = !isOpen;
    refresh();
  };
  const reason = (test?.verdict !== "blocked" && test?.reason) || text;
  return element(
    "div", { class: `cause ${failure ? "failed" : "blocked"}` },
    test && testButton(test, `cause ${id}`),
    reason && element("p", { class: "reason" }, reason),
    blocked.length > 0 && element(
      "details", isOpen ? { open: "" } : {},
      element("summary", { "data-key": `toggle ${id}`, onclick: toggle }, `Blocked ${count(blocked.length, "test")}`),
      isOpen && testList(`blocked by ${id}`, blocked),
    ),
  );
}

function drawCauses() {
  const causes = rootCauses();
  const flaky = tests.filter((test) => test.verdict === "flaky");
  const calm = data.mode === "live" ? "None so far." : "Nothing failed, and nothing was blocked.";
  byId("causes").hidden = data.mode === "plan" && !data.problems.length && !causes.length;
  redraw(
    "causes", element("h2", {}, causes.length ? `Root causes: ${causes.length}` : "Root causes"),
    data.problems.length > 0 && longList("problems", "cause-list", data.problems, (text) =>
      element("p", { class: "cause failed reason" }, text)),
    causes.length > 0 && longList("causes", `cause-list${causes.length > FEW ? " small" : ""}`, causes, causeCard),
    !causes.length && !data.problems.length && !flaky.length && element("p", { class: "note" }, calm),
    flaky.length > 0 && element("h2", {}, `Passed after a failure: ${flaky.length}`),
    flaky.length > 0 && longList("flaky", "cause-list small", flaky, (test) =>
      element("div", { class: "cause blocked" }, testButton(test, "flaky"), element("p", { class: "reason" }, test.failures[0]))),
  );
}
