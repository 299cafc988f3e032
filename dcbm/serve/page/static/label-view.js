// The right label, and the concepts that the model suspects once it is told.

import { nameOf } from "./concepts-view.js";
import { $, choices, el, redraw } from "./dom.js";
import { ranked } from "./reading.js";
import { matches, percent, plain } from "./words.js";

const SHORT_LIST = 8;
const LIKELIEST = 4;
const MOST_SUSPECTS = 4;

let work = null;

export function showLabels(shown) {
  if (shown !== work) $("label-search").value = "";
  work = shown;
  const count = ranked(work.first).length;
  $("label-search").hidden = count <= SHORT_LIST;
  $("label-search").placeholder = `Search all ${count} labels`;
  showChoices();
  showSuspects();
}

function candidates() {
  const [labels, query] = [ranked(work.first).map(([label]) => label), $("label-search").value.trim()];
  if (labels.length <= SHORT_LIST) return labels;
  if (!query) return [...new Set([...labels.slice(0, LIKELIEST), work.answer.label, work.label ?? labels[0]])];
  const exact = (label) => matches(query, label);
  return labels.filter((label) => matches(label, query)).sort((one, other) => exact(other) - exact(one));
}

function showChoices() {
  const labels = candidates();
  const button = (label) => el("button", { value: label, onclick: () => choose(label) }, plain(label));
  const nothing = el("p", { className: "muted" }, "The model knows no such label.");
  redraw($("labels"), labels, () => [labels.length ? choices("The right label", labels.map(button)) : nothing]);
  for (const each of $("labels").querySelectorAll("button")) each.ariaPressed = String(each.value === work.label);
}

function choose(label) {
  const searched = $("label-search").value.trim();
  $("label-search").value = "";
  if (searched && label === work.label) showChoices();
  else work.name(label);
}

function showSuspects() {
  const { doubts, said, corrections, answer, label } = work;
  if (label === null || doubts?.label !== label) return redraw($("suspects"), null, () => []);
  const agreed = answer.label === label;
  const open = doubts.suspects.filter(({ attribute: { name }, flipped }) => {
    return (flipped || !agreed) && !said.dismissed.has(name) && !corrections.has(name);
  });
  const shown = open.slice(0, MOST_SUSPECTS);
  const lead = introduction(plain(label), open.length, agreed, doubts.reached);
  redraw($("suspects"), [lead, shown], () => [
    el("p", { role: "status" }, lead),
    shown.length > 0 && el("ul", {}, ...shown.map(suspectItem)),
    open.length > shown.length && el("small", {}, "More follow as you accept or dismiss these."),
  ]);
}

function introduction(label, count, agreed, reached) {
  if (agreed) return count ? "The model agrees, but doubts some of its concepts:" : "The model agrees.";
  if (count) return `If this is ${label}, the model suspects its own answers here:`;
  if (reached) return "The model suspects no other concept.";
  return `The model finds no concept whose change would lead it to ${label}. Your review can still teach it.`;
}

function suspectItem({ attribute, option, before, after, flipped }) {
  const { name, title, verdict } = attribute;
  const act = (verb, onclick, className) => el("button", { onclick, className, ariaLabel: `${verb}: ${title}` }, verb);
  return el(
    "li",
    {},
    el("b", {}, nameOf(attribute)),
    el("p", {}, flipped ? "Likely " : "Perhaps ", el("b", {}, option.word), ` rather than ${verdict.word}`),
    el("small", {}, `Was ${percent(before)}, now\u00a0${percent(after)}`),
    act("Accept", () => work.tell(name, option.value), ""),
    act("Dismiss", () => work.dismiss(name), "quiet"),
  );
}

$("label-search").oninput = showChoices;
$("label-search").onkeydown = (event) => {
  const [first] = candidates();
  if (event.key === "Enter" && !event.isComposing && event.target.value.trim() && first !== undefined) choose(first);
};
