// Labels that fit their boxes and can still be told apart.

const WORD_START = /[_:[/.-]/;

/** A map from each text to its label. Texts that would be cut to the same lose their common start. */
function distinctLabels(texts, fits) {
  const labels = new Map([...new Set(texts)].map((text) => [text, text]));
  for (let round = 0; round < 4; round += 1) {
    const alike = groupBy(labels.keys(), (text) => labels.get(text).slice(0, fits - 2));
    for (const same of alike.values()) {
      if (same.length < 2 || same.every((text) => labels.get(text).length <= fits)) continue;
      const own = same.map((text) => labels.get(text));
      const kept = round ? Math.min(3 + 2 * round, fits / 2) : 0; // what an earlier round has made distinct
      const cut = startOfWord(own[0], commonStart(own), kept + 1);
      for (const text of same) labels.set(text, `${labels.get(text).slice(0, kept)}…${labels.get(text).slice(cut)}`);
    }
  }
  return labels;
}

function commonStart(texts) {
  let length = 0;
  while (length < texts[0].length && texts.every((text) => text[length] === texts[0][length])) length += 1;
  return length;
}

/** Goes back a few letters from a position, to where its word starts. */
function startOfWord(text, position, least) {
  for (let at = position - 1; at >= Math.max(least, position - 7); at -= 1) if (WORD_START.test(text[at])) return at + (at < position - 1);
  return Math.max(least, position - 3);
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
