// Each batch as a list of units. A unit is one test, or a fold that holds further units.

const TALLEST = 14; // units in a column, or in an open fold, before they fold further

function makeFold(key, label, place, children) {
  const fold = { key, label, place, children, tests: children.flatMap((child) => child.tests) };
  for (const child of children) child.parent = fold;
  return fold;
}

/** Folds the units that share a key, where there are at least `least` of them. */
function foldBy(units, least, keyOf, describe) {
  return [...groupBy(units, keyOf)].flatMap(([key, same]) => {
    if (same.length < least) return same;
    const first = same[0].tests[0];
    return makeFold(`${first.batch} ${key}`, ...describe(first), paged(same));
  });
}

/** What has nothing in common folds by position. */
function paged(units) {
  const most = 3 * TALLEST;
  if (units.length <= most) return units;
  const size = Math.max(TALLEST, Math.ceil(units.length / TALLEST));
  const pages = [];
  for (let start = 0; start < units.length; start += size) {
    const some = units.slice(start, start + size);
    const key = `page ${some[0].key} ${some.length}`;
    pages.push(some.length > 1 ? makeFold(key, `${some[0].label} …`, "", paged(some)) : some[0]);
  }
  return pages;
}

function foldBatch(members) {
  const folder = (test) => test.file.slice(0, test.file.lastIndexOf("/") + 1);
  const lastPart = (path) => path.match(/[^/]*\/?$/)[0];
  const first = (unit) => unit.tests[0];
  let units = members.map((test) =>
    (test.unit = { key: `test ${test.index}`, label: test.name, place: test.file, tests: [test] }));
  units = foldBy(units, 2, (unit) => `${first(unit).file}::${first(unit).bare}`, (test) => [test.bare, test.file]);
  if (units.length > TALLEST) {
    units = foldBy(units, 2, (unit) => first(unit).file, (test) => [lastPart(test.file), folder(test)]);
  }
  if (units.length > TALLEST && groupBy(members, folder).size > 1) {
    units = foldBy(units, 2, (unit) => `in ${folder(first(unit))}`, (test) => [lastPart(folder(test)) || "./", ""]);
  }
  return paged(units);
}

const batches = [...groupBy(drawn, (test) => test.batch)]
  .sort(([one], [other]) => one - other)
  .map(([number, members]) => ({ number, members, units: foldBatch(members) }));

/** The folds around a unit, the outermost first. */
function foldsAround(unit) {
  const folds = [];
  for (let fold = unit.parent; fold; fold = fold.parent) folds.unshift(fold);
  return folds;
}
