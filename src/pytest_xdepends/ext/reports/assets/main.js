// Ties the views together.

/** Redraws all that depends on the run or on the reader's choices, after any `change`. */
function refresh(change) {
  const place = savePlace();
  change?.();
  const lit = litNodes();
  document.body.classList.toggle("focused", Boolean(lit));
  document.body.classList.toggle("chosen", view.selected !== null);
  if (view.theme) document.documentElement.dataset.theme = view.theme;
  drawHeader(data.mode === "plan" ? "Plan" : live.status);
  drawFound();
  drawCauses();
  drawFindings();
  drawDetails();
  graph.light(lit);
  timeline.light(lit);
  restorePlace(place);
}

function select(test) {
  view.selected = test ? test.index : null;
  if (test) graph.reveal(test);
  refresh();
  if (test) {
    for (const part of [".facts", ".name"]) byId("details").querySelector(part).scrollIntoView({ block: "nearest" });
  }
  if (document.activeElement.matches("#details button")) document.activeElement.scrollIntoView({ block: "nearest" });
}

const search = byId("search");
search.value = view.query;
search.oninput = () => {
  Object.assign(view, { query: search.value, selected: null });
  refresh();
};
search.onkeydown = (event) => {
  if (event.key === "Enter" && matches()?.length) select(matches()[0]);
};

const clearFilter = () => Object.assign(view, { query: (search.value = ""), outcome: null });
byId("filter").onclick = () => refresh(clearFilter);

byId("theme").onclick = () => {
  const isDark = view.theme ? view.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  view.theme = isDark ? "light" : "dark";
  refresh();
};

document.onkeydown = (event) => {
  if (isBrowserKey(event)) return;
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  } else if (event.key === "Escape") {
    event.preventDefault(); // a search box would clear itself
    if (view.selected === null) clearFilter();
    select(null);
  }
};

window.onresize = () => refresh(() => timeline.draw());

timeline.start();
graph.start();
refresh();
if (view.place) restorePlace(view.place);
if (data.mode === "live") follow();
