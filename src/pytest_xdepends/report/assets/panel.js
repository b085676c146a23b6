// The header and the side panel: counts, search, root causes and the chosen test.

const PAGE = 100; // entries of a list that are drawn at a time
const shownOf = {}; // by list, where the reader has asked for more

/** `data-key` lets `redraw` give an element its focus and scroll position back. */
function testButton(test, list, note) {
  const attributes = { class: "test", title: test.id, "data-key": `${list} ${test.index}`, onclick: () => select(test) };
  const text = element("span", { class: "text" }, test.bare, element("wbr"), test.name.slice(test.bare.length), element("small", {}, test.file));
  return element("button", attributes, sign(test.verdict), text, note && element("small", {}, note));
}

function longList(key, style, items, draw) {
  const shown = shownOf[key] ?? PAGE;
  const more = () => {
    shownOf[key] = shown + 5 * PAGE;
    refresh();
  };
  const rest = items.length - shown;
  return element(
    "div", { class: style, "data-key": key }, items.slice(0, shown).map(draw),
    rest > 0 && element("button", { class: "more", "data-key": `${key} more`, onclick: more }, `${rest} more`),
  );
}

const testList = (key, some) => longList(key, "tests", some, (test) => testButton(test, key));

function redraw(id, ...children) {
  const parent = byId(id);
  const keyed = () => [...parent.querySelectorAll("[data-key]")];
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  const scrolled = new Map(keyed().filter((one) => one.tagName === "DIV").map((one) => [one.dataset.key, one.scrollTop]));
  parent.replaceChildren(...children.flat().filter(Boolean));
  for (const one of keyed()) {
    if (scrolled.get(one.dataset.key)) one.scrollTop = scrolled.get(one.dataset.key);
    if (one.dataset.key === focused) one.focus({ preventScroll: true });
  }
}

function drawHeader(status) {
  const started = new Date(data.started).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const workers = data.workers.length > 1 && count(data.workers.length, "worker");
  document.title = `${data.title} · pytest-xdepends`;
  byId("title").textContent = data.title;
  byId("subtitle").textContent = [status, count(tests.length, "test"), workers, started].filter(Boolean).join(" · ");
  redraw("counts", tally(tests).map(([verdict, number]) => {
    const onclick = () => {
      Object.assign(view, { outcome: view.outcome === verdict ? null : verdict, selected: null });
      refresh();
    };
    const attributes = { class: styleOf(verdict), "aria-pressed": view.outcome === verdict, "data-key": verdict, onclick };
    return element("button", attributes, sign(verdict), `${number.toLocaleString("en")} ${verdict}`);
  }));
  const { span, bound, critical, busy } = data.timing;
  const figures = {
    "Span": duration(span), "Lower bound": duration(bound), "Critical path": duration(critical),
    "Workers busy": `${Math.round(100 * busy)}%`,
  };
  redraw("figures", Object.entries(span ? figures : {}).map(([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value))));
}

/** Every failure, and whatever else has blocked a test. Failures come first, then the most blocking. */
function rootCauses() {
  const causes = new Map();
  for (const test of tests) {
    if (styleOf(test.verdict) === "failed") causes.set(test.id, { id: test.id, test, failure: true, blocked: [] });
  }
  const named = new Map(drawn.map((test) => [test.id, test]));
  for (const test of tests.filter((one) => one.cause)) {
    const [id, text, failure] = test.cause;
    if (!causes.has(id)) causes.set(id, { id, test: named.get(id), text, failure, blocked: [] });
    causes.get(id).blocked.push(test);
  }
  return [...causes.values()].sort((one, other) => other.failure - one.failure || other.blocked.length - one.blocked.length);
}

function causeCard({ id, test, text, failure, blocked }, position) {
  const isOpen = view.openCauses[id] ?? position === 0;
  const toggle = (event) => {
    event.preventDefault();
    view.openCauses[id] = !isOpen;
    refresh();
  };
  const reason = (test?.verdict !== "blocked" && test?.reason) || text;
  return element(
    "div", { class: `cause ${failure ? "failed" : "blocked"}` },
    test && testButton(test, "cause"),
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
  const calm = data.mode === "live" ? "None so far." : "Nothing failed, and nothing was blocked.";
  byId("causes").hidden = data.mode === "plan" && !data.problems.length;
  redraw(
    "causes", element("h2", {}, "Root causes"),
    data.problems.length > 0 && longList("problems", "cause-list", data.problems, (text) =>
      element("p", { class: "cause failed reason" }, text)),
    causes.length > 0 && longList("causes", "cause-list", causes, causeCard),
    !causes.length && !data.problems.length && element("p", { class: "note" }, calm),
  );
}

function drawFound() {
  const found = matches();
  byId("found").hidden = !found;
  if (found) redraw("found", element("h2", {}, `${count(found.length, "test")} found`), testList("found", found));
}

function drawSlowest() {
  const path = data.timing.critical_path.map((index) => nodes[index]);
  const slowest = path.sort((one, other) => other.end - other.start - (one.end - one.start)).slice(0, 5);
  redraw(
    "details",
    slowest.length > 0 && element("h2", {}, "Slowest on the critical path"),
    element("div", { class: "tests" }, slowest.map((test) => testButton(test, "slowest", duration(test.end - test.start)))),
    element("p", { class: "note" }, "Choose a test to see what it needs and what needs it."),
  );
}

function drawDetails() {
  const test = nodes[view.selected];
  if (!test) return drawSlowest();
  const facts = [
    test.worker && `${duration(test.end - test.start)} on ${test.worker}`,
    test.batch && `batch ${test.batch}`,
    test.stage && `stage ${test.stage}`,
  ];
  const neighbours = Object.entries({ "Needs": "needs", "Needed by": "neededBy" }).flatMap(([title, direction]) => {
    const near = [...reach(test, direction, { kinds: (kind) => DECLARED.has(kind), throughTests: false })];
    const direct = near.filter((node) => node.isTest);
    return direct.length ? [element("h3", {}, `${title} ${count(direct.length, "test")}`), testList(title, direct)] : [];
  });
  redraw(
    "details", element("h2", {}, "Test"), element("p", { class: "name" }, element("small", {}, `${test.file}::`), test.name),
    element("p", {}, sign(test.verdict), ` ${[test.verdict, ...facts].filter(Boolean).join(" · ")}`),
    test.reason && element("p", { class: `reason ${styleOf(test.verdict)}` }, test.reason),
    neighbours,
  );
}
