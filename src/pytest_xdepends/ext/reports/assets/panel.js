// The header and the side panel: counts, search, and what limited the run.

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

function filterButton(name, attributes, ...children) {
  const onclick = () => {
    Object.assign(view, { outcome: view.outcome === name ? null : name, selected: null });
    refresh();
  };
  return element("button", { ...attributes, "aria-pressed": view.outcome === name, "data-key": name, onclick }, ...children);
}

function drawCounts() {
  const counts = tally(drawn.filter((test) => !test.isFixture && test.verdict !== "not in this run"));
  const errors = data.errors > 0 && element("button", { class: "failed", "data-key": "errors", onclick: () => byId("causes").scrollIntoView() },
    sign("error"), count(data.errors, "collection error"));
  redraw("counts", errors, counts.map(([verdict, number]) =>
    filterButton(verdict, { class: styleOf(verdict) }, sign(verdict), counted(number, verdict))));
  const traits = Object.entries(TRAITS).map(([name, has]) => [name, tests.filter(has).length]).filter(([, number]) => number);
  byId("traits").hidden = !traits.length;
  redraw("traits", traits.map(([name, number]) =>
    filterButton(name, { class: "waiting" }, name.includes(" ") ? count(number, name) : `${number} ${name}`)));
}

function drawHeader(status) {
  const started = new Date(data.started).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const workers = data.jobs.length ? count(data.jobs.length, "job") : data.capacity > 1 && count(data.capacity, "worker");
  document.title = `${data.title} · pytest-xdepends`;
  redraw("title", data.title);
  redraw("subtitle", [status, count(realTests.length, "test"), workers, started].filter(Boolean).join(" · "));
  drawCounts();
  const { span, bound, critical, busy } = data.timing;
  const whole = data.jobs.length ? {} : {
    "Lower bound": duration(bound), "Critical path": duration(critical), "Workers busy": `${Math.round(100 * busy)}%`,
  };
  const figures = data.isPartial
    ? { "Span (partial)": duration(span), "Critical path (partial)": duration(critical) }
    : { [data.jobs.length ? "Time in jobs" : "Span"]: duration(span), ...whole };
  redraw("pytest-line", data.pytestLine);
  const filters = [view.query.trim() && `“${view.query.trim()}”`, view.outcome].filter(Boolean);
  byId("filter").hidden = !filters.length;
  byId("filter").title = filters.join(", ");
  redraw("filter", element("span", {}, `Filter: ${filters.join(", ")}`), " ✕");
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
  const slowest = path.sort((one, other) => other.seconds - one.seconds).slice(0, 5);
  redraw(
    "details",
    slowest.length > 0 && element("h2", {}, `Slowest on the ${data.isPartial ? "partial " : ""}critical path`),
    element("div", { class: "tests" }, slowest.map((test) => testButton(test, "slowest", duration(test.seconds)))),
    element("p", { class: "note" }, "Choose a test to see what it needs and what needs it."),
  );
}

function drawFindings() {
  byId("findings").hidden = !data.findings.length || view.selected !== null;
  const sentence = (text) => element("p", {}, `${text[0].toUpperCase()}${text.slice(1)}.`);
  redraw("findings", element("h2", {}, "What limited the run"), data.findings.filter(Boolean).map(sentence));
}
