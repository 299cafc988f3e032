// How names and numbers read. This is for the eye only: the service is always sent the names that it gave.

const FAMILY = /^(.+?)\s*(?:::|: | \/ | - )\s*(.+)$/s;

export const spaced = (name) => name.replace(/_+/g, " ").trim() || name;

/** Starts with a capital, unless the first word has its own, as pH and mRNA do. */
export function plain(name) {
  return spaced(name).replace(/^[a-z](?=[a-z]*(?![a-z\d\p{Lu}]))/u, (first) => first.toUpperCase());
}

/** `has_wing_color::black` gives the family "Wing color" and the title "Wing color: black". */
export function titled(name) {
  const [, before, after] = name.match(FAMILY) ?? [];
  if (!before) return { title: plain(name), family: plain(name).split(" ")[0] };
  const family = plain(before.replace(/^has_(?=.)/, ""));
  return { title: `${family}: ${spaced(after)}`, family };
}

/** A model is never certain, so rounding does not make it look so. */
export function percent(share) {
  if (share >= 0.995) return ">99%";
  return share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

const bare = (text) => spaced(text).normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

/** Whether every word of `query` is in `text`, whatever the case and accents. */
export function matches(text, query) {
  const searched = bare(text);
  return bare(query).split(/\s+/).every((word) => searched.includes(word));
}
