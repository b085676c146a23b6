// The header and the side panel: counts, search, what limited the run, and the chosen test.

const PAGE = 100; // entries of a list that are drawn at a time

function testButton(test, list, note) {
  const attributes = { class: "test", title: test.id, "data-key": `${list} ${test.index}`, onclick: () => select(test) };
  const text = element("span", { class: "text" }, test.bare, element("wbr"), test.name.slice(test.bare.length), element("small", {}, test.file));
  return element("button", attributes, sign(test.verdict), text, note && element("small", {}, note));
}

function longList(key, style, items, draw) {
  const shown = view.shown[key] ?? PAGE;
  const more = () => {
    view.shown[key] = shown + 5 * PAGE;
    refresh();
  };
  const rest = items.length - shown;
  return element(
    "div", { class: style, "data-key": key, tabindex: -1 }, items.slice(0, shown).map(draw),
    rest > 0 && element("button", { class: "more", "data-key": `${key} more`, onclick: more }, `${rest} more`),
  );
}

const testList = (key, some) => longList(key, "tests", some, (test) => testButton(test, key));

const redraw = (id, ...children) => byId(id).replaceChildren(...children.flat().filter(Boolean));

function drawHeader(status) {
  const started = new Date(data.started).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const workers = data.jobs.length ? count(data.jobs.length, "job") : data.capacity > 1 && count(data.capacity, "worker");
  document.title = `${data.title} · pytest-xdepends`;
  byId("title").textContent = data.title;
  byId("subtitle").textContent = [status, count(realTests.length, "test"), workers, started].filter(Boolean).join(" · ");
  redraw("counts", tally(realTests).map(([verdict, number]) => {
    const onclick = () => {
      Object.assign(view, { outcome: view.outcome === verdict ? null : verdict, selected: null });
      refresh();
    };
    const attributes = { class: styleOf(verdict), "aria-pressed": view.outcome === verdict, "data-key": verdict, onclick };
    return element("button", attributes, sign(verdict), counted(number, verdict));
  }));
  const { span, bound, critical, busy } = data.timing;
  const whole = data.jobs.length ? {} : {
    "Lower bound": duration(bound), "Critical path": duration(critical), "Workers busy": `${Math.round(100 * busy)}%`,
  };
  const figures = data.isPartial
    ? { "Span (partial)": duration(span), "Critical path (partial)": duration(critical) }
    : { "Span": duration(span), ...whole };
  byId("pytest-line").textContent = data.pytestLine;
  const filters = [view.query.trim() && `“${view.query.trim()}”`, view.outcome].filter(Boolean);
  byId("filter").hidden = !filters.length;
  byId("filter").textContent = `Filter: ${filters.join(", ")} ✕`;
  redraw("figures", Object.entries(span ? figures : {}).map(([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value))));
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
    slowest.length > 0 && element("h2", {}, `Slowest on the ${data.isPartial ? "partial " : ""}critical path`),
    element("div", { class: "tests" }, slowest.map((test) => testButton(test, "slowest", duration(test.end - test.start)))),
    element("p", { class: "note" }, "Choose a test to see what it needs and what needs it."),
  );
}

function drawFindings() {
  byId("findings").hidden = !data.findings.length || view.selected !== null;
  const sentence = (text) => element("p", {}, `${text[0].toUpperCase()}${text.slice(1)}.`);
  redraw("findings", element("h2", {}, "What limited the run"), data.findings.filter(Boolean).map(sentence));
}

function factsOf(test) {
  const slots = (lock) => (Object.hasOwn(data.slots, lock) ? ` (${count(data.slots[lock], "slot")})` : "");
  const facts = {
    "Stage": test.stage,
    "Kind": [test.cleanup && "a cleanup", test.alone && "runs alone", test.isInCycle && "in a dependency cycle"].filter(Boolean).join(", "),
    "Locks": test.locks.map((lock) => lock + slots(lock)).join(", "),
    "Shared fixtures": test.shared.join(", "),
    "Tie": test.tie && `${count(test.tie.tests.length, "test")}, by ${test.tie.reasons.join(", ")}`,
    "Waited for": waitInWords(test),
    "First failure": test.attempts?.[0],
    "Failed attempts": test.attempts?.length > 1 && `${test.attempts.length}`,
    "Also": test.teardownError && "a wider fixture failed in its teardown",
  };
  const rows = Object.entries(facts).filter(([, text]) => text);
  return element("dl", { class: "facts" }, rows.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));
}

function drawDetails() {
  const test = nodes[view.selected];
  if (!test) return drawSlowest();
  const outline = [test.verdict, test.worker && `${duration(test.end - test.start)} on ${test.worker}`, test.batch && `batch ${test.batch}`];
  const direct = (direction) =>
    [...reach(test, direction, { kinds: (kind) => DECLARED.has(kind), throughTests: false })].filter((node) => node.isTest);
  const lists = {
    "Needs": [...direct("needs"), ...cycleEdges.filter(([one]) => one === test).map(([, other]) => other)],
    "Waits for the end of": awaitedBy(test),
    "Needed by": direct("neededBy"),
    "Tied to": test.tie?.tests.filter((other) => other !== test) ?? [],
  };
  redraw(
    "details", element("h2", {}, "Test"), element("p", { class: "name" }, element("small", {}, `${test.file}::`), test.name),
    element("p", {}, sign(test.verdict), ` ${outline.filter(Boolean).join(" · ")}`),
    test.reason && element("p", { class: `reason ${styleOf(test.verdict)}` }, test.reason),
    factsOf(test),
    Object.entries(lists).filter(([, some]) => some.length)
      .flatMap(([title, some]) => [element("h3", {}, `${title} ${count(some.length, "test")}`), testList(title, some)]),
  );
}
