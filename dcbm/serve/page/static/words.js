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

/** As in "a, b or c". Past four names, the rest are counted. */
export function listed(names) {
  const shown = names.length > 4 ? [...names.slice(0, 3), counted(names.length - 3, "other")] : names;
  return [shown.slice(0, -1).join(", "), shown.at(-1)].filter(Boolean).join(" or ");
}

/** Natural log-odds as "3 to 1" or "1 to 20". */
export function odds(logOdds) {
  const ratio = Math.exp(Math.abs(logOdds));
  const size = ratio > 1000 ? "over 1,000" : Number(ratio.toPrecision(2)).toLocaleString("en");
  return logOdds < 0 ? `1 to ${size}` : `${size} to 1`;
}

export const answerWord = (value) => (typeof value === "boolean" ? (value ? "yes" : "no") : spaced(value));

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

const bare = (text) => spaced(text).normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const wordsOf = (text) => bare(text).replace(/['’]s\b/g, "").match(/[\p{L}\p{N}]+/gu) ?? [];

// A word starts after a sign, at a capital as in darkCentre, between letters and digits, and anywhere in a script without spaces.
const WORD_START = /[^\p{L}\p{N}'’]+|(?<=\p{L}['’])(?=\p{L}{2})|(?<=\p{Ll})(?=\p{Lu})|(?<=\p{L})(?=\p{N})|(?<=\p{N})(?=\p{L})/u;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/gu;

/**
 * Whether every word of `query` starts a word of `text`, whatever the case, accents, punctuation and possessives.
 * It may run on into the next, so that "her2" finds HER-2.
 */
export function matches(text, query) {
  const words = wordsOf(query);
  if (!words.length) return text.includes(query.trim());
  const split = text.normalize("NFD").replace(/\p{M}/gu, "").replace(UNSPACED, " $& ").split(WORD_START);
  const parts = split.map((part) => part.toLowerCase().replace(/['’]/g, ""));
  const fromEachWord = parts.map((_, at) => parts.slice(at).join(""));
  return words.every((word) => fromEachWord.some((letters) => letters.startsWith(word)));
}

/** Among texts that match, the higher the nearer. Signs count here, so that "ER+" comes before "ER-". */
export function nearness(text, query) {
  if (bare(text) === bare(query)) return 4;
  const sameWords = wordsOf(text).join("") === wordsOf(query).join("");
  return 2 * sameWords + bare(text).includes(bare(query));
}

/** What goes with a review, or with unsaved answers if it is null. */
export function deletionNote(review) {
  const blind = review?.blind ? " So is what you answered blind, and a new review will not count as blind." : "";
  return `Your copy of the image is deleted too.${blind}`;
}
