// What an expert has said about one image. It is replaced whole at each step, so that undo is a stack of these.

export const NOTHING = saidIn({});

/** From a review, or from the `answers` of unsaved work. */
export function saidIn({ label = null, concepts = {}, unsure = [], certain = [], case_id: caseId }) {
  const answered = new Map(Object.entries(concepts));
  const marks = { unsure: new Set(unsure), certain: new Set(certain) };
  return { label, concepts: answered, ...marks, caseId: caseId ?? "", dismissed: new Set() };
}

/** The JSON that the service takes. Equal answers give equal text. */
export function written({ label, concepts, unsure, certain, caseId }) {
  const inOrder = [...concepts].sort(([one], [other]) => (one < other ? -1 : 1));
  const answers = { label, concepts: Object.fromEntries(inOrder), unsure: [...unsure].sort(), certain: [...certain].sort() };
  return JSON.stringify({ ...answers, case_id: caseId.normalize("NFC").trim() });
}

export const same = (one, other) => written(one) === written(other);
