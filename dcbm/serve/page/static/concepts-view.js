// The list of concepts. It is sorted again only when asked, so that no row moves under the expert's hand.

import { byStrength } from "./attributes.js";
import { $, bar, choices, el, redraw, say, tag } from "./dom.js";
import { chooseConcept, chosenConcept, regionOf } from "./where-view.js";
import { answerWord, matches, percent, plain, titled } from "./words.js";

const SHORT_LIST = 12;
const SHOWN_AT_FIRST = 8;
const MOST_ASKED_FIRST = 4;
const HOW = "Blue is the model’s answer. Press to answer, and again to withdraw.";
const HOW_BLIND = "Press to answer, and again to withdraw. The rest stay unknown.";
const MODEL_LABELLED = "The model learned this concept from another model’s labels, not from people’s.";
const UNSEEN = {
  guessed: "On held-out images the model was not clearly better at this than guessing.",
  not_visible: "Its place is not visible in this picture, so the model could only infer it from the label.",
};

let work = null;
let builtFor = null;
let sortedFor = null;
let rows = new Map();
let expanded = false;

export function showConcepts(shown) {
  if (shown !== work) {
    $("search").value = $("family").value = "";
    [expanded, builtFor] = [false, null];
  }
  work = shown;
  if (builtFor !== edition()) build();
  $("concepts").hidden = !rows.size;
  say($("how"), work.blind ? HOW_BLIND : HOW);
  $("resort").hidden = sortedFor === work.answer?.label;
  if (!work.blind) say($("resort"), `Sort by relevance to ${plain(work.answer.label)}`);
  const strongest = Math.abs(byStrength(work.attributes)[0]?.push) || 1;
  const { corrections } = work;
  for (const row of rows.values()) update(row, corrections.get(row.attribute.name), strongest);
  showQuestion(corrections);
  showBeyond(corrections);
  filter();
}

/** Only another version, or the end of a blind reading, brings other rows. */
const edition = () => `${work.version} ${work.blind}`;

/** The expert's answer, or else the model's, or else the first. */
function focusAnswer(container, options) {
  const selectors = [".choices [aria-pressed=true]", ".guess", ".choices button"];
  selectors.map((selector) => container?.querySelector(selector)).find(Boolean)?.focus(options);
}

export const focusConcepts = () => focusAnswer($("rows").querySelector("li:not([hidden])"));
export const focusQuestion = () => focusAnswer($("question"));

/** Starts a new search. A short list has none. */
export function searchConcepts() {
  if ($("filters").hidden) return focusConcepts();
  $("search").value = $("family").value = "";
  filter();
  $("search").focus();
}

/** The name of the concept that the keyboard is in. */
export function focusedConcept() {
  return [...rows.values()].find(({ element }) => element.contains(document.activeElement))?.attribute.name;
}

export function revealConcept(name) {
  const row = rows.get(name);
  if (row.element.hidden) {
    $("search").value = $("family").value = "";
    row.pinned = true;
    filter();
  }
  row.element.scrollIntoView({ block: "center" });
  focusAnswer(row.element, { preventScroll: true });
}

function build() {
  [builtFor, sortedFor] = [edition(), work.answer?.label];
  const attributes = byStrength(work.attributes).map(({ name }) => work.original.get(name));
  const few = attributes.length <= SHORT_LIST;
  // What the model cannot see comes first, since only the expert can supply it.
  const asked = work.blind ? [] : attributes.filter(({ unseen }) => unseen && unseen !== "not_visible").slice(0, MOST_ASKED_FIRST);
  const isPinned = (rank) => few || work.blind || rank < SHOWN_AT_FIRST + asked.length;
  rows = new Map([...new Set([...asked, ...attributes])].map((each, rank) => [each.name, newRow(each, isPinned(rank))]));
  $("rows").replaceChildren(...[...rows.values()].map((row) => row.element));
  const sizes = new Map();
  for (const { family } of attributes) sizes.set(family, (sizes.get(family) ?? 0) + 1);
  const families = [...sizes].filter(([, size]) => size > 1).sort(([one], [other]) => one.localeCompare(other));
  const options = families.map(([family, size]) => new Option(`${family} (${size})`, family));
  $("family").replaceChildren(new Option("All families", ""), ...options);
  $("family").hidden = families.length < 2;
  $("filters").hidden = few;
}

function newRow(attribute, pinned) {
  const [note, push, group] = [el("span"), bar(0, "two-sided"), answers(attribute)];
  const marker = (how, title) => el("button", { className: "link", title, onclick: () => work.mark(attribute.name, how) });
  const [doubt, insist, spoken] = [marker("unsure", "U"), marker("certain", "!"), el("span", { className: "spoken" })];
  const notes = el("div", { className: "note" }, note, doubt, insist);
  const onclick = () => chooseConcept(attribute.name);
  const [title, where] = [el("span"), el("button", { className: "where", title: "W", onclick })];
  const head = el("div", { className: "name" }, title, notes, spoken);
  const element = el("li", {}, head, group, el("div", { className: "aside" }, where, push));
  return { attribute, element, title, where, note, doubt, insist, push, spoken, group, pinned };
}

const isSwitch = ({ options }) => options[0].value === true;

/** A concept's name, wherever it is shown. */
export function nameOf({ name, title, modelLabelled, unseen }) {
  const tags = [modelLabelled && tag("model-labelled", MODEL_LABELLED), unseen && tag(unseen === "not_visible" ? "inferred, not seen" : "not seen", UNSEEN[unseen])];
  return el("span", { title: name }, title, ...tags.filter(Boolean).flatMap((each) => [" ", each]));
}

function answers(attribute) {
  const button = ({ value, word }) => el("button", { onclick: () => work.tell(attribute.name, value) }, word, el("em"));
  const group = choices(attribute.title, attribute.options.map(button));
  group.classList.toggle("switch", isSwitch(attribute));
  mark(group, attribute, undefined);
  return group;
}

/** Once the expert has spoken, their word stands alone: a probability beside it would be the model's, and stale. */
function mark(group, { options }, told) {
  options.forEach(({ value, present, probability }, at) => {
    const button = group.children[at];
    const guess = present === true && told === undefined;
    button.ariaPressed = String(told === value);
    button.classList.toggle("guess", guess);
    say(button.lastChild, guess ? ` ${percent(probability)}` : "");
  });
}

function update(row, told, strongest) {
  const attribute = work.original.get(row.attribute.name);
  const now = work.attributes.get(attribute.name);
  const size = now.push / strongest;
  const [isUnsure, isCertain] = [work.said.unsure.has(attribute.name), work.said.certain.has(attribute.name)];
  const isDoubted = told !== undefined && work.current && work.weighsAnswers && now.doubted;
  mark(row.group, told === undefined ? now : attribute, told);
  row.group.classList.toggle("unsure", isUnsure);
  redraw(row.title, [now.unseen], () => [nameOf(now)]);
  showWhereButton(row);
  row.pinned ||= told !== undefined || row.where.ariaExpanded === "true" || attribute.name === work.answer?.hangs_on;
  const hangsOn = told === undefined && work.current && !work.answer?.explained && work.answer?.hangs_on === attribute.name;
  const usual = told === undefined ? noteOnOpen(now, attribute, hangsOn) : noteOnAnswer(attribute, told);
  const own = isUnsure ? "You are unsure." : isCertain ? "You insist." : usual;
  say(row.note, isDoubted ? `${own} The model doubts it.`.trim() : own);
  row.note.classList.toggle("against", isDoubted || told === undefined);
  row.doubt.hidden = told === undefined || isCertain;
  say(row.doubt, isUnsure ? "Sure now" : "Unsure?");
  // It stays while it has the keyboard, which hiding it would drop.
  row.insist.hidden = !(isCertain || (isDoubted && !isUnsure) || (told !== undefined && row.insist === document.activeElement));
  say(row.insist, isCertain ? "Stop insisting" : "Insist");
  say(row.spoken, size ? `Argues ${size > 0 ? "for" : "against"} the label.` : "");
  row.push.title = row.spoken.textContent;
  row.push.style.setProperty("--size", Math.abs(size));
  row.push.classList.toggle("against", size < 0);
}

function showWhereButton({ where, attribute: { name, title } }) {
  const isMarked = work.said.marks.has(regionOf(work, name));
  say(where, isMarked ? "Marked" : "Where");
  where.ariaLabel = `${where.textContent}: ${title}`;
  where.ariaExpanded = String(chosenConcept(work) === name);
  where.classList.toggle("marked", isMarked);
}

function noteOnOpen({ name, verdict, unseen }, { verdict: own }, hangsOn) {
  if (unseen === "not_visible") return "Its place is not visible.";
  if (unseen && !work.blind) return "The model cannot see this. Can you?";
  const isMoved = verdict && own && verdict.value !== own.value && !work.answered?.concepts.has(name);
  if (isMoved) return `Was ${own.word} before your input.`;
  return hangsOn ? "The explanation hangs on this." : "";
}

function noteOnAnswer({ name, verdict: own }, told) {
  const verdict = work.verdictAnswered(name);
  if (!verdict) return "";
  if (told !== verdict.value) return `Corrected from ${verdict.word}.`;
  return own && own.value !== told ? `Confirmed; was ${own.word}.` : "Confirmed.";
}

/** Answers that this version has no row for. They are part of the review, so they are shown and can be withdrawn. */
function showBeyond(corrections) {
  const beyond = [...work.said.concepts].filter(([name]) => !corrections.has(name));
  const item = ([name, value]) => {
    const { title } = titled(name);
    const withdraw = { className: "quiet", ariaLabel: `Withdraw: ${title}`, onclick: () => work.tell(name, value) };
    const answer = el("b", { className: "yours" }, answerWord(value));
    return el("li", {}, el("span", { className: "name" }, title), answer, el("button", withdraw, "Withdraw"));
  };
  $("beyond").hidden = !beyond.length;
  redraw($("beyond-rows"), beyond, () => beyond.map(item));
}

function showQuestion(corrections) {
  const attribute = work.attributes.get(work.answer?.suggestion);
  $("question").hidden = work.blind || work.answer.js === null;
  if (!attribute) {
    const why = corrections.size < rows.size ? "The model expects too little from any one answer." : "You have answered them all.";
    const heading = el("h3", { className: "eyebrow" }, "No question is worth asking");
    return redraw($("question"), why, () => [heading, el("p", { className: "muted" }, why)]);
  }
  const heading = el("h3", { className: "eyebrow" }, "Worth checking next");
  redraw($("question"), attribute, () => [heading, nameOf(attribute), answers(attribute)]);
  mark($("question").lastChild, attribute, corrections.get(attribute.name));
}

function filter() {
  const [query, family] = [$("search").value.trim(), $("family").value];
  let shown = 0;
  for (const { attribute, element, pinned } of rows.values()) {
    const values = isSwitch(attribute) ? [] : attribute.options.map(({ word }) => word);
    const text = [attribute.title, attribute.name, ...values].join(" ");
    const found = matches(text, query) && (!family || attribute.family === family);
    element.hidden = !(query || family ? found : expanded || pinned);
    shown += !element.hidden;
  }
  const unchecked = work.unchecked.length;
  $("no-match").hidden = shown > 0;
  $("more").hidden = Boolean(query || family) || (shown === rows.size && !expanded);
  say($("more"), expanded ? "Show only the most relevant" : `Show all ${rows.size} concepts`);
  // Nobody can vouch for concepts that are not on show.
  $("confirm-rest").hidden = shown < rows.size || !unchecked || work.blind;
  say($("confirm-rest"), unchecked === rows.size ? "Confirm them all" : `Confirm the ${unchecked} in blue`);
}

$("search").oninput = $("family").onchange = filter;
$("confirm-rest").onclick = () => work.confirmRest();
$("resort").onclick = () => {
  build();
  showConcepts(work);
  revealConcept(rows.keys().next().value);
};
$("more").onclick = () => {
  expanded = !expanded;
  filter();
};
$("rows").onkeydown = (event) => {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const shown = [...$("rows").children].filter((row) => !row.hidden);
  focusAnswer(shown[shown.indexOf(event.target.closest("li")) + step]);
};
$("search").onkeydown = (event) => {
  if (event.isComposing || !["Enter", "ArrowDown"].includes(event.key) || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  focusConcepts();
};
