// The list of concepts. It is sorted again only when asked, so that no row moves under the expert's hand.

import { $, bar, choices, el, redraw, say } from "./dom.js";
import { byStrength } from "./reading.js";
import { matches, percent, plain } from "./words.js";

const SHORT_LIST = 12;
const SHOWN_AT_FIRST = 8;
const MODEL_LABELLED = "The model learned this concept from another model’s labels, not from people’s.";

let work = null;
let builtFor = null;
let sortedFor = null;
let rows = new Map();
let expanded = false;

export function showConcepts(shown) {
  if (shown !== work) {
    $("search").value = $("family").value = "";
    expanded = false;
  }
  work = shown;
  if (builtFor !== work.first) build();
  $("concepts").hidden = !rows.size;
  $("resort").hidden = sortedFor === work.answer.label;
  say($("resort"), `Sort by relevance to ${plain(work.answer.label)}`);
  const strongest = Math.abs(byStrength(work.attributes)[0]?.push) || 1;
  const { corrections } = work;
  for (const row of rows.values()) update(row, corrections.get(row.attribute.name), strongest);
  showQuestion(corrections);
  filter();
}

export function revealConcept(name) {
  const row = rows.get(name);
  if (row.element.hidden) {
    $("search").value = $("family").value = "";
    row.pinned = true;
    filter();
  }
  row.element.scrollIntoView({ block: "center" });
  row.element.querySelector(".guess, [aria-pressed=true]").focus({ preventScroll: true });
}

function build() {
  [builtFor, sortedFor] = [work.first, work.answer.label];
  const attributes = byStrength(work.attributes).map(({ name }) => work.original.get(name));
  const few = attributes.length <= SHORT_LIST;
  rows = new Map(attributes.map((each, rank) => [each.name, newRow(each, few || rank < SHOWN_AT_FIRST)]));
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
  const [note, push, group] = [el("small"), bar(0, "two-sided"), answers(attribute)];
  const spoken = el("span", { className: "unseen" });
  const head = el("div", { className: "name" }, nameOf(attribute), note, spoken);
  return { attribute, element: el("li", {}, head, group, push), note, push, spoken, group, pinned };
}

const isSwitch = ({ options }) => options[0].value === true;

/** A concept's name, wherever it is shown. */
export function nameOf({ name, title, modelLabelled }) {
  const tag = modelLabelled && el("span", { className: "tag", title: MODEL_LABELLED }, "model-labelled");
  return el("span", { title: name }, title, " ", tag);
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
    const guess = present && told === undefined;
    button.ariaPressed = String(told === value);
    button.classList.toggle("guess", guess);
    say(button.lastChild, guess ? ` ${percent(probability)}` : "");
  });
}

function update(row, told, strongest) {
  const { attribute } = row;
  const size = work.attributes.get(attribute.name).push / strongest;
  const confirmed = told === attribute.verdict.value;
  mark(row.group, attribute, told);
  row.pinned ||= told !== undefined;
  say(row.note, told === undefined ? "" : confirmed ? "Confirmed by you" : `Corrected from ${attribute.verdict.word}`);
  say(row.spoken, size ? `Argues ${size > 0 ? "for" : "against"} the label.` : "");
  row.push.title = row.spoken.textContent;
  row.push.style.setProperty("--size", Math.abs(size));
  row.push.classList.toggle("against", size < 0);
}

function showQuestion(corrections) {
  const attribute = work.original.get(work.answer.suggestion);
  $("question").hidden = !attribute;
  if (!attribute) return;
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
  const unchecked = rows.size - work.corrections.size;
  $("no-match").hidden = shown > 0;
  $("more").hidden = Boolean(query || family) || (shown === rows.size && !expanded);
  say($("more"), expanded ? "Show only the most relevant" : `Show all ${rows.size} concepts`);
  // Nobody can vouch for concepts that are not on show.
  $("confirm-rest").hidden = shown < rows.size || !unchecked;
  say($("confirm-rest"), unchecked === rows.size ? "Confirm them all" : `Confirm the other ${unchecked}`);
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
  shown[shown.indexOf(event.target.closest("li")) + step]?.querySelector(".guess, [aria-pressed=true]").focus();
};
