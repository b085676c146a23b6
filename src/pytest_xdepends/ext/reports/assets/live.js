// Following a run. A page on disk cannot fetch, but it can load a script again and again.

const live = { status: "", now: null, stillFor: 0, heard: false, isPressed: false };

// A redraw between the press of a button and its release would lose the click.
addEventListener("pointerdown", () => (live.isPressed = true));
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (live.isPressed = false));

/** Called by the state script. */
function xdependsLive({ run, now, running }, results) {
  if (run !== data.run) return reloadInPlace();
  if (live.isPressed) return;
  live.stillFor = now === live.now ? live.stillFor + 1 : 0;
  live.status = live.stillFor > 10 ? "No news from the run" : `Running for ${duration(Math.floor(now) || now)}`;
  Object.assign(live, { now, heard: true });
  for (const test of tests) if (test.verdict === "running") Object.assign(test, { verdict: "waiting", worker: null, executions: [] });
  applyResults(running.map(([node, worker, start]) => ({ node, verdict: "running", worker, start, end: now })));
  applyResults(results);
  refresh(() => timeline.draw());
}

function reloadInPlace() {
  Object.assign(view, { place: savePlace(), cursor: graph.cursor?.key });
  history.scrollRestoration = "manual";
  history.replaceState({ run: data.run, view }, "");
  location.reload();
}

function follow() {
  const script = element("script", {
    src: `${encodeURIComponent(data.script)}?${Date.now()}`,
    onload: () => {
      script.remove();
      setTimeout(follow, 1000);
    },
    // The script goes when the final page is written. A page that is still live after a reload is a stray copy.
    onerror: () => {
      if (live.heard || history.state?.run !== data.run) return reloadInPlace();
      live.status = "No news from the run";
      refresh();
    },
  });
  document.head.append(script);
}
