// The model's label, how far its concepts explain it, and those that argue for and against it.

import { byStrength, ranked } from "./attributes.js";
import { nameOf, revealConcept } from "./concepts-view.js";
import { $, bar, el, redraw, say } from "./dom.js";
import { percent, plain } from "./words.js";

const REASONS = 3;
const FAINTEST_REASON = 0.03; // of the strongest
const NEARLY_THE_SAME_ODDS = 0.02; // Jensen-Shannon divergence

export function showAnswer(work) {
  const { answer, first, blind } = work;
  $("blind").hidden = !blind;
  $("model-answer").hidden = $("why").hidden = blind;
  if (blind) return say($("answer-title"), "Blind reading");
  // Confirming a concept changes nothing.
  const corrected = answer.concepts.some((concept, at) => concept.present !== first.concepts[at].present);
  const title = corrected ? "With your corrections" : "The model’s answer";
  say($("answer-title"), work.current || work.busy ? title : "Not up to date");
  for (const card of [$("model-answer"), $("why")]) card.classList.toggle("behind", !work.current);
  say($("label"), ($("label").title = plain(answer.label)));
  say($("sureness"), percent(answer.probabilities[answer.label]));
  const before = corrected ? `Before: ${plain(first.label)}, ${percent(first.probabilities[first.label])}. ` : "";
  say($("before"), before + caveat(answer));
  $("unfamiliar").hidden = !answer.unfamiliar;
  showExplained(answer);
  showReasons(work);
}

function caveat(answer) {
  const [[, highest]] = ranked(answer);
  if (highest > answer.probabilities[answer.label]) return "Not the likeliest, but one the model is set not to miss.";
  return highest < 0.5 ? "The model is unsure." : "";
}

function showExplained(answer) {
  const [level, headline, detail] = explanation(answer);
  $("explained").dataset.level = level;
  redraw($("explained").querySelector("p"), [headline, detail], () => [el("b", {}, headline), " ", detail]);
}

function explanation({ js, explained, label, explicit_label: alone }) {
  if (js === null) return [0, "No concept explains this.", "This kind of model does not decide by concepts."];
  if (explained && js <= NEARLY_THE_SAME_ODDS) {
    return [3, "The concepts explain nearly all of this.", "Alone, they give this label at much the same odds."];
  }
  if (explained) return [2, "The concepts explain most of this.", "Alone, they give this label at other odds."];
  const rest = "The model also relies on something it has no concept for.";
  if (alone === label) return [1, "The concepts explain only part of this.", rest];
  return [0, "The concepts do not explain this.", `Alone, they point to ${plain(alone)}. ${rest}`];
}

function showReasons({ answer, attributes, corrections }) {
  $("why").hidden = answer.js === null;
  say($("why-title"), `Why ${plain(answer.label)}?`);
  const all = byStrength(attributes);
  const strongest = Math.abs(all[0]?.push) || 1;
  for (const [side, sign] of [["for", 1], ["against", -1]]) {
    const reasons = all
      .filter(({ push }) => sign * push > FAINTEST_REASON * strongest)
      .slice(0, REASONS)
      .map((each) => ({ ...each, size: Math.abs(each.push) / strongest, yours: corrections.has(each.name) }));
    const none = el("li", { className: "muted" }, `No concept argues ${side} it.`);
    redraw($(side), reasons, () => (reasons.length ? reasons.map((reason) => reasonItem(reason, side)) : [none]));
  }
}

function reasonItem(reason, side) {
  const { name, verdict, size, yours } = reason;
  const word = el("b", { className: yours ? "yours" : "" }, verdict.word);
  const parts = [nameOf(reason), word, bar(size, side)];
  return el("li", {}, el("button", { value: name, onclick: () => revealConcept(name) }, ...parts));
}
