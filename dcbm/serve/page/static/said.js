// What an expert has said about one image. It is replaced whole at each step, so that undo is a stack of these.

/** From a review, or from the `answers` of unsaved work. */
export function saidIn({ label = null, concepts = {}, unsure = [], certain = [], marks = {}, inputs = {}, case_id: caseId }) {
  const answered = new Map(Object.entries(concepts));
  const sureness = { unsure: new Set(unsure), certain: new Set(certain) };
  const given = { marks: new Map(Object.entries(marks)), inputs: new Map(Object.entries(inputs)) };
  return { label, concepts: answered, ...sureness, ...given, caseId: caseId ?? "", dismissed: new Set() };
}

/** The JSON that the service takes. Equal answers give equal text. */
export function written({ label, concepts, unsure, certain, marks, inputs, caseId }) {
  const answers = { label, concepts: inOrder(concepts), unsure: [...unsure].sort(), certain: [...certain].sort() };
  return JSON.stringify({ ...answers, marks: inOrder(marks), inputs: inOrder(inputs), case_id: caseId.normalize("NFC").trim() });
}

export const inOrder = (entries) => Object.fromEntries([...entries].sort(([one], [other]) => (one < other ? -1 : 1)));

/** Each thing that can be said by itself, as JSON, under a key that names it. */
function statements({ label, concepts, unsure, certain, marks, inputs, caseId }) {
  const all = [
    ["label", "", label],
    ["caseId", "", caseId.normalize("NFC").trim()],
    ...[...concepts].map(([name, value]) => ["concepts", name, [value, unsure.has(name), certain.has(name)]]),
    ...[...marks].map((mark) => ["marks", ...mark]),
    ...[...inputs].map((input) => ["inputs", ...input]),
  ];
  return new Map(all.map(([kind, name, value]) => [JSON.stringify([kind, name]), JSON.stringify(value)]));
}

function fromStatements(entries) {
  const said = saidIn({});
  for (const [key, text] of entries) {
    const [[kind, name], value] = [JSON.parse(key), JSON.parse(text)];
    if (kind === "label" || kind === "caseId") said[kind] = value;
    else said[kind].set(name, kind === "concepts" ? value[0] : value);
    if (kind === "concepts" && value[1]) said.unsure.add(name);
    if (kind === "concepts" && value[2]) said.certain.add(name);
  }
  return said;
}

/** What two windows made of `base`, together. Where both changed one thing, ours counts, and `overruled` has its [kind, name]. */
export function joined(base, ours, theirs) {
  const [before, here, there] = [base, ours, theirs].map(statements);
  const keys = [...new Set([...here.keys(), ...there.keys()])];
  const isChangedIn = (side, key) => side.get(key) !== before.get(key);
  const entries = keys.map((key) => [key, (isChangedIn(here, key) ? here : there).get(key)]);
  const overruled = keys.filter((key) => isChangedIn(here, key) && isChangedIn(there, key) && here.get(key) !== there.get(key));
  return { said: fromStatements(entries.filter(([, text]) => text !== undefined)), overruled: overruled.map((key) => JSON.parse(key)) };
}

export const same = (one, other) => written(one) === written(other);
