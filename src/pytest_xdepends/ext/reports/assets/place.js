// The reader's place: scroll positions and keyboard focus, which redrawing and reloading would lose.
// An element is known across those by its id or its `data-key`.

const nameOf = (one) => one?.id || one?.dataset?.key;
const named = () => document.querySelectorAll("aside, aside [data-key], header [data-key], [id]");

function savePlace() {
  const scrolled = [...named()].filter((one) => one.scrollTop || one.scrollLeft);
  return {
    focus: nameOf(document.activeElement),
    group: document.activeElement?.closest("[data-group]")?.id,
    scroll: Object.fromEntries(scrolled.map((one) => [nameOf(one), [one.scrollLeft, one.scrollTop]])),
    window: [scrollX, scrollY],
  };
}

function restorePlace({ focus, group, scroll, window: position }) {
  const all = [...named()];
  // If the element is gone, as the count of running tests is at the end, its group keeps the focus.
  const focused = all.find((one) => focus && nameOf(one) === focus) ?? (group && stopsOf(byId(group))[0]);
  if (focused && focused !== document.activeElement) focused.focus({ preventScroll: true });
  for (const one of all) if (Object.hasOwn(scroll, nameOf(one))) one.scrollTo(...scroll[nameOf(one)]);
  scrollTo(...position);
  markStops();
}

// A group of buttons is one stop for Tab, and the arrow keys move inside it.

const groups = () => document.querySelectorAll("[data-group]");
const stopsOf = (group) => [...group.querySelectorAll("button, summary")];

function markStops() {
  for (const group of groups()) {
    const stops = stopsOf(group);
    const current = stops.includes(document.activeElement) ? document.activeElement : stops[0];
    for (const stop of stops) stop.tabIndex = stop === current ? 0 : -1;
  }
}

function moveInGroup(event) {
  const stops = stopsOf(event.currentTarget);
  const step = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1, Home: -stops.length, End: stops.length }[event.key];
  if (!step || isBrowserKey(event)) return;
  event.preventDefault();
  stops[Math.min(Math.max(stops.indexOf(event.target) + step, 0), stops.length - 1)]?.focus();
}

for (const group of groups()) {
  group.addEventListener("keydown", moveInGroup);
  group.addEventListener("focusin", markStops);
}
