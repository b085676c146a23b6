// Labels that fit their boxes and can still be told apart.

const SEPARATOR = /[_:[/.-]/;

/** A map from each text to its label. Texts that would be cut to the same lose what they have in common. */
function distinctLabels(texts, fits) {
  const labels = new Map();
  const visible = (label) => (label.length > fits ? `${label.slice(0, fits - 1)}…` : label);
  // `head` stands for all before `from`: a few letters from each place at which these parted from others.
  const label = (some, head, from) => {
    for (const same of groupBy(some, (text) => visible(head + text.slice(from))).values()) {
      const [first] = same;
      if (same.length === 1) {
        labels.set(first, head + first.slice(from));
        continue;
      }
      const next = (head && head + fewLetters(first, from)).slice(-Math.floor(fits / 2)) + "…";
      const parting = commonStart(same);
      label(same, next, startOfWord(first, parting, Math.max(from + 1, parting - (fits - next.length - 2))));
    }
  };
  label([...new Set(texts)], "", 0);
  // Texts that differ only in the starts that they have lost get a little of those back.
  for (const same of groupBy(labels.keys(), (text) => visible(labels.get(text))).values()) {
    if (same.length === 1) continue;
    const parting = commonStart(same);
    const from = startOfWord(same[0], parting, parting - 3);
    for (const text of same) labels.set(text, `…${fewLetters(text, from)}${labels.get(text)}`);
  }
  return labels;
}

const fewLetters = (text, from) => text.slice(from, from + 5).replace(/(?<=..)[_:[/.-].*/s, "");

function commonStart(texts) {
  let length = 0;
  while (length < texts[0].length && texts.every((text) => text[length] === texts[0][length])) length += 1;
  return length;
}

/** Goes back from a position to where its word starts, but not before `least`. */
function startOfWord(text, position, least) {
  let at = position;
  while (at > Math.max(least, 0) && !SEPARATOR.test(text[at - 1])) at -= 1;
  return at;
}

const everyUnit = (unit) => [unit, ...(unit.children ?? []).flatMap(everyUnit)];

function labelUnits() {
  const units = batches.flatMap((batch) => batch.units.flatMap(everyUnit));
  for (const unit of units) {
    unit.isCase = !unit.children && unit.parent?.label === unit.tests[0].bare;
    unit.text = (unit.isCase && unit.label.slice(unit.parent.label.length)) || unit.label;
  }
  const texts = distinctLabels(units.map((unit) => unit.text), 16);
  const places = distinctLabels(units.map((unit) => unit.place), 24);
  for (const unit of units) Object.assign(unit, { text: texts.get(unit.text), shortPlace: places.get(unit.place) });
  return new Map(units.map((unit) => [unit.key, unit]));
}

const unitsByKey = labelUnits();
