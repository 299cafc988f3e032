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

export const same = (one, other) => written(one) === written(other);
