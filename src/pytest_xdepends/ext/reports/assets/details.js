// The chosen test: its result, its facts, and the tests that it has to do with.

function locksInWords(test) {
  return locksOf(test).map((lock) => {
    const holder = test.holders.find((one) => one.locks.includes(lock));
    const notes = [Object.hasOwn(data.slots, lock) && count(data.slots[lock], "slot")];
    if (holder?.service) notes.push(`held by the ${holder.service.id}`);
    else if (holder?.tests.length > 1) notes.push(`held across ${count(holder.tests.length, "test")}`);
    return notes.some(Boolean) ? `${lock} (${notes.filter(Boolean).join(", ")})` : lock;
  }).join(", ");
}

function factsOf(test) {
  const kinds = {
    "a cleanup": test.cleanup, "runs alone": test.alone, "runs isolated": test.isolated, "in a dependency cycle": test.isInCycle,
  };
  const inWords = (one) => `${one.verdict === "flaky" ? "passed" : one.verdict} in ${duration(one.end - one.start)} on ${one.worker}`;
  const facts = {
    "Stage": test.stage,
    "Kind": Object.keys(kinds).filter((kind) => kinds[kind]).join(", "),
    "Locks": locksInWords(test),
    "Shared fixtures": test.shared.join(", "),
    "Tie": test.tie && `${count(test.tie.tests.length, "test")}, by ${test.tie.reasons.join(", ")}`,
    "Waited for": waitInWords(test),
    "First failure": test.failures?.[0],
    "Failed attempts": test.failures?.length > 1 && `${test.failures.length}`,
    [test.isFixture ? "Setup and teardown" : "Runs"]: test.executions.length > 1 && test.executions.map(inWords).join("; "),
    "Properties": test.properties?.map(([name, value]) => `${name} = ${value}`).join(", "),
    "Also": test.teardownError && "a class, module or session fixture failed in its teardown",
  };
  const rows = Object.entries(facts).filter(([, text]) => text);
  return element("dl", { class: "facts" }, rows.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));
}

/** The suspects of a failure: what its process had run, the latest first, and what ran at the same time. */
function surroundings(test) {
  const failure = test.executions.findLast(isFailure);
  if (!failure) return {};
  const hasRun = (one) => !["blocked", "skipped", "not run"].includes(one.verdict) && jobOf(one.worker) === jobOf(failure.worker);
  const others = tests.filter((other) => other !== test).flatMap((other) => other.executions).filter(hasRun);
  const those = (some) => [...new Set(some.sort((one, other) => other.start - one.start).map((one) => one.test))];
  return {
    "Ran before it in its process:": those(others.filter((one) => one.worker === failure.worker && one.start <= failure.start)),
    "Ran beside it:": those(others.filter((one) => one.worker !== failure.worker && one.start < failure.end && one.end > failure.start)),
  };
}

function explainCommand(test) {
  const option = `--depends-explain=${test.id}`;
  return `pytest ${/^[\w=:./-]+$/.test(option) ? option : `'${option.replaceAll("'", "'\\''")}'`}`;
}

function commandButton(command) {
  const onclick = ({ currentTarget }) => {
    getSelection().selectAllChildren(currentTarget);
    navigator.clipboard?.writeText(command).catch(() => {}); // it is selected in any case
  };
  return element("button", { class: "command", title: "Copy", "data-key": "command", onclick }, element("code", {}, command));
}

function foldedText(title, text) {
  const isOpen = view.openCauses[title] ?? title === "Traceback";
  const onclick = (event) => {
    event.preventDefault();
    view.openCauses[title] = !isOpen;
    refresh();
  };
  const summary = element("summary", { "data-key": title, onclick }, title);
  return element("details", isOpen ? { open: "" } : {}, summary, element("pre", { "data-key": `${title} text`, tabindex: 0 }, text));
}

function drawDetails() {
  const test = nodes[view.selected];
  if (!test) return drawSlowest();
  const outline = [test.verdict, test.worker && `${duration(test.seconds)} on ${test.worker}`, !test.isFixture && test.batch && `batch ${test.batch}`];
  const direct = (direction) =>
    [...reach(test, direction, { kinds: (kind) => DECLARED.has(kind), throughTests: false })].filter((node) => node.isTest);
  const fellows = (groups) => [...new Set(groups.flatMap((group) => group.tests))].filter((other) => other !== test);
  const lists = {
    ...surroundings(test),
    "Needs": [...direct("needs"), ...cycleEdges.filter(([one]) => one === test).map(([, other]) => other)],
    "Waits for the end of": test.isFixture ? [] : awaitedBy(test),
    [test.isFixture ? "Used by" : "Needed by"]: direct("neededBy"),
    "Tied to": fellows(test.tie ? [test.tie] : []),
    "Holds its locks with": test.isFixture ? [] : fellows(test.holders),
  };
  const mayBeExplained = !test.isFixture && test.verdict !== "interrupted" && (isFailure(test) || test.verdict === "flaky");
  redraw(
    "details", element("h2", {}, test.isFixture ? "Shared fixture" : "Test"),
    element("p", { class: "name" }, !test.isFixture && element("small", {}, `${test.file}::`), test.name),
    element("p", {}, sign(test.verdict), ` ${outline.filter(Boolean).join(" · ")}`),
    test.reason && element("p", { class: `reason ${styleOf(test.verdict)}` }, test.reason),
    factsOf(test),
    mayBeExplained && [element("h3", {}, "To find its cause"), commandButton(explainCommand(test))],
    test.traceback && foldedText("Traceback", test.traceback),
    test.output && foldedText("The end of its output", test.output),
    Object.entries(lists).filter(([, some]) => some.length)
      .flatMap(([title, some]) => [element("h3", {}, `${title} ${count(some.length, "test")}`), testList(title, some)]),
  );
}
