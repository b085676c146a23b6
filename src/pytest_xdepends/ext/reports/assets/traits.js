// What tests can be counted, filtered and searched by, beside their names.

const locksOf = (test) => [...new Set([...test.locks, ...test.holders.flatMap((holder) => holder.locks)])];

const jobsOf = (test) => new Set(test.executions.map((one) => jobOf(one.worker)));

const TRAITS = {
  "retried": (test) => !test.isFixture && (test.failures?.length > 0 || test.executions.length > jobsOf(test).size),
  "shared fixture": (test) => test.isFixture,
  "isolated": (test) => test.isolated,
  "lock holder": (test) => locksOf(test).length > 0,
};

const traitsOf = (test) => Object.keys(TRAITS).filter((name) => TRAITS[name](test));

/** The filter is an outcome or a trait. */
const passesFilter = (test) => !view.outcome || test.verdict === view.outcome || TRAITS[view.outcome]?.(test);

const wordsOf = (test) =>
  [test.id, test.verdict, ...traitsOf(test), ...locksOf(test).map((lock) => `lock ${lock}`), ...test.shared];

/** The best match first, or null if the reader is not looking for anything. */
function matches() {
  const typed = view.query.trim();
  const query = typed.toLowerCase();
  if (!query && !view.outcome) return null;
  const found = drawn.filter((test) =>
    passesFilter(test) && wordsOf(test).some((word) => word.toLowerCase().includes(query)));
  const distance = ({ id, name }) =>
    [id === typed, name === typed, id.toLowerCase().endsWith(query), id.toLowerCase().includes(query), true].indexOf(true);
  return found.sort((one, other) => distance(one) - distance(other));
}
