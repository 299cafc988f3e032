// The concepts that argue for and against the label, and how much of its odds they account for.

import { byStrength } from "./attributes.js";
import { nameOf, revealConcept } from "./concepts-view.js";
import { $, bar, el, redraw, say } from "./dom.js";
import { gapOf, showGaps } from "./gaps-view.js";
import { revealInput } from "./inputs-view.js";
import { thresholdTag } from "./label-view.js";
import { listed, odds, percent, plain } from "./words.js";

const REASONS = 3;
const FAINTEST_REASON = 0.03; // of the strongest
const FULL_BAR = Math.log(100); // so that two slight parts do not look large

export function showWhy(work) {
  const { answer, blind } = work;
  $("why").hidden = blind || answer.js === null;
  if ($("why").hidden) return;
  $("why").classList.toggle("behind", !work.current);
  redraw($("why-title"), [answer.label, answer.threshold], () => [`Why ${plain(answer.label)}? `, thresholdTag(answer)]);
  showReasons(work);
  showOdds(answer);
  showSupport(work);
}

const givenInputs = ({ inputs }) => inputs.filter(({ value }) => value !== null);

function showReasons({ answer, attributes, corrections }) {
  const inputs = givenInputs(answer).map(({ name, value, contribution }) => ({ name, given: `${value}`, push: contribution }));
  const all = [...byStrength(attributes), ...inputs].sort((one, other) => Math.abs(other.push) - Math.abs(one.push));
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
  const { name, given, verdict, guess, size, yours } = reason;
  if (given !== undefined) {
    const parts = [el("span", {}, plain(name)), el("b", {}, given), bar(size, side)];
    return el("li", {}, el("button", { value: name, onclick: () => revealInput(name) }, ...parts));
  }
  const word = el("b", { className: yours ? "yours" : "" }, verdict?.word ?? `guessed ${guess}`);
  const parts = [nameOf(reason), word, bar(size, side)];
  return el("li", {}, el("button", { value: name, onclick: () => revealConcept(name) }, ...parts));
}

function showOdds(answer) {
  const [parts, source] = [answer.log_odds, givenInputs(answer).length ? "From concepts and inputs" : "Odds from concepts"];
  $("odds").hidden = !parts;
  const part = (name, logOdds) => {
    const size = Math.abs(logOdds) / Math.max(FULL_BAR, Math.abs(parts.concepts), Math.abs(parts.rest));
    return el("p", {}, el("span", {}, name), el("b", {}, odds(logOdds)), bar(size, logOdds < 0 ? "against" : ""));
  };
  if (parts) redraw($("odds"), [parts, source], () => [part(source, parts.concepts), part("From the rest", parts.rest)]);
}

function showSupport({ answer, description }) {
  const { concept_support: support, alike } = answer;
  $("alone").hidden = support === null;
  const open = alike.length ? `not rule out ${listed(alike.map(plain))}` : "rule out every other label";
  const they = givenInputs(answer).length ? "they and the inputs" : "they alone";
  say($("alone").firstChild, `Were these values certain, ${they} would give it ${percent(support)}, and would ${open}.`);
  const gap = gapOf(description, answer);
  $("to-gap").hidden = !gap;
  $("to-gap").onclick = () => showGaps(description, gap);
}
