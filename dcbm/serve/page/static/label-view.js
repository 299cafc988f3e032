// The right label, and the concepts that the model suspects once it is told.

import { nameOf } from "./concepts-view.js";
import { $, bar, choices, el, redraw, say, tag } from "./dom.js";
import { matches, nearness, percent, plain } from "./words.js";

const SHORT_LIST = 9;
const LIKELIEST = 4;
const MOST_SUSPECTS = 4;

let work = null;
let suspectedFor = null; // the label whose suspects were last brought into sight
let offered = new Set(); // labels keep their place and number while one image is open

export function showLabels(shown) {
  if (shown !== work) {
    $("label-search").value = "";
    [offered, suspectedFor] = [new Set(), null];
  }
  work = shown;
  $("label-search").hidden = work.labels.length <= SHORT_LIST;
  $("label-search").placeholder = `Search all ${work.labels.length} labels`;
  showChoices();
  showSuspects();
}

/** For beside the answer's label, wherever that is shown. Null unless a threshold chose it. */
export function thresholdTag({ threshold }) {
  return threshold === null ? null : tag("by threshold", `Another label is likelier. For this one, ${percent(threshold)} is enough.`);
}

/** The model's label, or those that it cannot exclude. An unfamiliar image excludes none, so none stands out. */
function favoured(answer) {
  if (!answer?.abstains) return answer ? [answer.label] : [];
  return answer.unfamiliar ? [] : answer.candidates;
}

export function focusLabels() {
  $("label-search").value = "";
  showChoices();
  const pressed = $("labels").querySelector("[aria-pressed=true]");
  ($("label-search").hidden ? (pressed ?? $("labels").querySelector("button")) : $("label-search")).focus();
}

export function chooseNumber(number) {
  const button = $("labels").querySelectorAll("button")[number - 1];
  if (button?.querySelector("kbd").textContent) button.click();
}

function onOffer() {
  const [{ labels, said, answer, blind }, query] = [work, $("label-search").value.trim()];
  const chosen = said.label === null ? [] : [said.label];
  if (query) {
    const found = labels.filter((label) => matches(label, query));
    return found.sort((one, other) => nearness(other, query) - nearness(one, query));
  }
  // In the dataset's order, so that a number means the same label on every image.
  const all = [...work.description.classes.filter((label) => labels.includes(label)), ...labels];
  if (labels.length <= SHORT_LIST) return [...new Set([...all, ...chosen])];
  if (blind) return [...new Set([...chosen, ...all])];
  const open = [...favoured(answer), ...answer.alike].slice(0, SHORT_LIST);
  for (const label of [...labels.slice(0, LIKELIEST), answer.label, ...open, ...chosen]) offered.add(label);
  return [...offered].filter((label) => labels.includes(label) || label === said.label);
}

function showChoices() {
  const labels = onOffer();
  const isNumbered = labels.length <= SHORT_LIST && !$("label-search").value.trim();
  const button = (label, at) => {
    const number = el("kbd", { ariaHidden: "true" }, isNumbered && String(at + 1));
    const parts = [number, el("span", { className: "name" }, plain(label)), el("small"), el("em"), bar()];
    return el("button", { value: label, onclick: () => choose(label) }, ...parts);
  };
  const nothing = el("p", { className: "muted" }, "The model knows no such label.");
  const group = () => choices("The right label", labels.map(button), true);
  redraw($("labels"), [labels, isNumbered], () => [labels.length ? group() : nothing]);
  const { answer, said } = work;
  const [probabilities, guesses] = [new Map(Object.entries(answer?.probabilities ?? {})), favoured(answer)];
  for (const each of $("labels").querySelectorAll("button")) {
    const [, , note, figure, length] = each.children;
    const isAnswer = each.value === answer?.label;
    each.ariaPressed = String(each.value === said.label);
    each.classList.toggle("guess", guesses.includes(each.value) && each.value !== said.label);
    redraw(note, isAnswer && answer.threshold, () => [isAnswer && thresholdTag(answer)]);
    say(figure, probabilities.has(each.value) ? percent(probabilities.get(each.value)) : "");
    length.style.setProperty("--size", probabilities.get(each.value) ?? 0);
  }
}

/** The keyboard follows to the label, where the page's own keys work. */
function choose(label) {
  const wasSearched = $("label-search").value !== "";
  $("label-search").value = "";
  work.name(label);
  showChoices();
  if (wasSearched) $("labels").querySelector("[aria-pressed=true]").focus();
}

function showSuspects() {
  const { doubts, said, corrections, answer } = work;
  const { label } = said;
  if (label === null || doubts?.label !== label) return redraw($("suspects"), null, () => []);
  const agreed = answer.label === label;
  const open = doubts.suspects.filter(({ attribute: { name }, flipped }) => {
    return (flipped || !agreed) && !said.dismissed.has(name) && !corrections.has(name);
  });
  const shown = open.slice(0, MOST_SUSPECTS);
  const lead = agreed ? agreement(answer, open.length) : dissent(plain(label), open.length, doubts.reached);
  redraw($("suspects"), [lead, shown], () => [
    el("p", { role: "status" }, lead),
    shown.length > 0 && el("ul", {}, ...shown.map(suspectItem)),
    open.length > shown.length && el("small", {}, "More follow as you accept or dismiss these."),
  ]);
  if (suspectedFor !== label && work.past.length) bringIntoSight();
  suspectedFor = label;
}

/** The suspects take their room from the labels, of which the chosen one must stay in sight too. */
function bringIntoSight() {
  $("suspects").scrollTo(0, 0);
  const parts = [$("labels").querySelector("[aria-pressed=true]"), $("suspects").querySelector("li") ?? $("suspects")];
  for (const part of parts) part?.scrollIntoView({ block: "nearest" });
}

function agreement({ abstains, threshold }, count) {
  const lead = `The model ${abstains ? "leans the same way" : "agrees"}${threshold === null ? "" : ", by a threshold"}`;
  return count ? `${lead}, but doubts some of its concepts:` : `${lead}.`;
}

function dissent(label, count, reached) {
  if (count) return `If this is ${label}, the model suspects its own answers here:`;
  if (reached) return "The model suspects no other concept that it can see.";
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
  if (event.isComposing || event.ctrlKey || event.metaKey || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  const first = $("labels").querySelector("button");
  if (event.key === "Enter" && event.target.value.trim()) first?.click();
  else first?.focus();
};
