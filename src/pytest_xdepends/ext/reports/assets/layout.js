// Where each visible unit goes: a column for each batch, ordered to keep crossings few.

const BOX = { width: 180, height: 42, gap: 16, indent: 10, pitch: 222, left: 21, top: 62 };
const MOST_WAYPOINTS = 20000;
const MOST_PER_GROUP = 24; // lines for one group; past that they meet in a point

function layOut(open) {
  const columns = batches.map((batch, column) => batch.units.map((unit) => makeBlock(unit, column, open)));
  const rows = columns.map((blocks) => blocks.flatMap((block) => block.rows));
  const links = route(connect(), columns);
  for (const { from, to } of links) {
    from.after.push(to);
    to.before.push(from);
  }
  arrange(columns);
  let bottom = 0;
  for (const block of columns.flat()) bottom = Math.max(bottom, block.y + block.height);
  return {
    columns: rows.map((own) => own.sort((one, other) => one.y - other.y)),
    links,
    width: BOX.left * 2 + (columns.length - 1) * BOX.pitch + BOX.width,
    height: bottom + BOX.gap * 2,
  };
}

/** A unit and the rows that it shows. They move as one. */
function makeBlock(top, column, open) {
  const rows = [];
  const add = (unit, depth) => {
    const isOpen = Boolean(unit.children) && open.has(unit.key);
    const indent = Math.min(depth, 3) * BOX.indent;
    const row = {
      unit, column, isOpen, depth, before: [], after: [],
      x: BOX.left + column * BOX.pitch + indent, width: BOX.width - indent,
      offset: rows.length * (BOX.height + 5) + BOX.height / 2,
    };
    rows.push(row);
    if (isOpen) for (const child of unit.children) add(child, depth + 1);
    else for (const test of unit.tests) test.row = row;
  };
  add(top, 0);
  return { rows, height: rows.length * (BOX.height + 5) - 5 + BOX.gap };
}

/** A place that lines pass through, so that they do not run behind a box. */
function addWaypoint(columns, column) {
  const row = { column, before: [], after: [], x: BOX.left + column * BOX.pitch, width: BOX.width, offset: 1 };
  columns[column].push({ rows: [row], height: 12 });
  return row;
}

const MOST_COMPARED = 16; // prerequisites of one test; comparing more would cost their square

/** An `on` edge is left out if a prerequisite has it too, as under a rule or a module's mark. */
function isDrawn(test, target) {
  if (!test.isTest || test.needs.length > MOST_COMPARED) return true;
  const needs = (node) => (node.on ??= new Set(node.needs.filter(([, kind]) => kind === "on").map(([other]) => other)));
  return !needs(test).has(target) || ![...needs(test)].some((other) => other.isTest && needs(other).has(target));
}

const MOST_CLEANUPS = 200; // whose waits are drawn; each costs a walk over the graph

/** For each cleanup, the tests that it waits for and that none of the others is built on. */
const lastAwaited = new Map(tests.filter((test) => test.cleanup).slice(0, MOST_CLEANUPS).map((cleanup) => {
  const awaited = awaitedBy(cleanup);
  const needed = new Set(awaited.flatMap((test) => test.needs).filter(([, kind]) => DECLARED.has(kind)).map(([other]) => other));
  for (const node of needed) if (!node.isTest) for (const [other] of node.needs) needed.add(other);
  return [cleanup, awaited.filter((test) => !needed.has(test))];
}));

/** One link for each pair of rows, with the edges that it stands for. */
function connect() {
  const links = new Map();
  const link = (from, to, kind, edge) => {
    if (from.column >= to.column) return;
    if (!links.has(from)) links.set(from, new Map());
    const own = links.get(from);
    if (!own.has(to)) own.set(to, { from, to, solid: false, edges: [] });
    own.get(to).solid ||= REQUIRED.has(kind);
    own.get(to).edges.push(edge);
  };
  const declared = (edges) => edges.filter(([other, kind]) => other.isTest && DECLARED.has(kind));
  for (const node of nodes) {
    const needs = declared(node.needs).filter(([other]) => isDrawn(node, other));
    if (node.isTest) {
      for (const [other, kind] of needs) link(other.row, node.row, kind, [other, node]);
      for (const other of lastAwaited.get(node) ?? []) link(other.row, node.row, "waits", [other, node]);
      continue;
    }
    const users = declared(node.neededBy).filter(([test]) => isDrawn(test, node));
    const sources = groupBy(needs.map(([test]) => test), (test) => test.row);
    const targets = new Set(users.map(([test]) => test.row));
    if (!sources.size || !targets.size) continue;
    if (sources.size > 1 && targets.size > 1 && sources.size * targets.size > MOST_PER_GROUP) {
      let last = 0;
      for (const row of sources.keys()) last = Math.max(last, row.column);
      const x = BOX.left + last * BOX.pitch + (BOX.width + BOX.pitch) / 2;
      const point = { column: last + 0.5, before: [], after: [], x, width: 0, isPoint: true };
      for (const [test] of needs) link(test.row, point, "on", [test, node]);
      for (const [test, kind] of users) link(point, test.row, kind, [node, test]);
    } else {
      for (const [row, members] of sources) {
        for (const [test, kind] of users) link(row, test.row, kind, [members, test]);
      }
    }
  }
  return [...links.values()].map((own) => [...own.values()]);
}

/** Splits long links at each column. Those from one row share their waypoints. */
function route(linksByRow, columns) {
  const routed = [];
  let waypoints = 0;
  for (const own of linksByRow) {
    const [solidTrunk, dashedTrunk] = [[], []];
    for (const link of own) {
      const first = Math.floor(link.from.column) + 1;
      const steps = Math.ceil(link.to.column) - first;
      const trunk = link.solid ? solidTrunk : dashedTrunk;
      if (steps < 1 || waypoints + steps - trunk.length > MOST_WAYPOINTS) {
        routed.push(link);
        continue;
      }
      while (trunk.length < steps) {
        const from = trunk.at(-1)?.to ?? link.from;
        const segment = { from, to: addWaypoint(columns, first + trunk.length), solid: link.solid, edges: [] };
        trunk.push(Object.assign(segment, { previous: trunk.at(-1) }));
        routed.push(segment);
        waypoints += 1;
      }
      routed.push({ ...link, from: trunk[steps - 1].to, previous: trunk[steps - 1] });
    }
  }
  return routed;
}

function mean(values, otherwise) {
  return values.length ? values.reduce((sum, value) => sum + value, 0) / values.length : otherwise;
}

/** The height at which lines meet a row. A point lies midway between the rows that lead to it. */
function heightOf(row) {
  if (row.isPoint) row.y ??= mean(row.before.map(heightOf), 0);
  return row.y;
}

// A tall open fold draws its neighbours to its head, where the reader has clicked, not to its middle.
const reachOf = (row) => Math.min(row.offset ?? 0, 4 * BOX.height);
const anchorOf = (row) => heightOf(row) - (row.offset ?? 0) + reachOf(row);

/** Sweeps to and fro, and moves each block towards the mean of its neighbours. */
function arrange(columns) {
  for (const blocks of columns) stack(blocks, () => 0);
  for (const side of ["before", "after", "before", "after", "before", "after", "before"]) {
    for (const blocks of side === "before" ? columns : [...columns].reverse()) {
      const linked = blocks.filter((block) => block.rows.some((row) => row.before.length || row.after.length));
      for (const block of linked) {
        block.wish = mean(block.rows.flatMap((row) => row[side].map((other) => anchorOf(other) - reachOf(row))), block.y);
      }
      const middleOf = (block) => block.wish + reachOf({ offset: block.height / 2 });
      linked.sort((one, other) => middleOf(one) - middleOf(other));
      const isLinked = new Set(linked);
      const order = [...linked, ...blocks.filter((block) => !isLinked.has(block))];
      stack(order, (block) => (isLinked.has(block) ? block.wish : null));
    }
  }
  let top = Infinity;
  for (const block of columns.flat()) top = Math.min(top, block.y);
  for (const block of columns.flat()) moveTo(block, block.y - top + BOX.top);
}

/** Puts blocks below each other, as near to their wishes as their order allows. */
function stack(blocks, wishOf) {
  const runs = []; // blocks that touch, and so move together
  for (const block of blocks) {
    const wish = wishOf(block);
    let run = { blocks: [block], height: block.height, sum: wish ?? 0, votes: wish === null ? 0 : 1 };
    const topOf = (one) => (one.votes ? one.sum / one.votes : -Infinity);
    while (runs.length && topOf(run) < topOf(runs.at(-1)) + runs.at(-1).height) {
      const above = runs.pop();
      above.sum += run.sum - run.votes * above.height;
      above.votes += run.votes;
      above.height += run.height;
      for (const moved of run.blocks) above.blocks.push(moved);
      run = above;
    }
    runs.push(run);
  }
  let y = 0;
  for (const run of runs) {
    y = Math.max(y, run.votes ? run.sum / run.votes : 0);
    for (const block of run.blocks) {
      moveTo(block, y);
      y += block.height;
    }
  }
}

function moveTo(block, y) {
  block.y = y;
  for (const row of block.rows) {
    row.y = y + row.offset;
    for (const next of row.after) if (next.isPoint) next.y = null;
  }
}
