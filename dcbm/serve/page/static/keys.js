// The keyboard's shortcuts at the desk, and the dialog that lists them.

import { focusConcepts, focusedConcept, focusQuestion, searchConcepts } from "./concepts-view.js";
import { openWork, stepBy } from "./desk.js";
import { $, el } from "./dom.js";
import { chooseNumber, focusLabels } from "./label-view.js";
import { save } from "./save-view.js";
import { isMoving } from "./screens.js";
import { backOut, chooseConcept } from "./where-view.js";

const press = (id) => () => $(id).checkVisibility() && $(id).click();

// The keys as they are listed, what they do, and the action. Those without one are the browser's or a view's own.
const SHORTCUTS = [
  ["1 to 9", "Choose that label"],
  ["L", "Go to the labels, or search them", focusLabels],
  ["Q", "Go to the question worth checking next", focusQuestion],
  ["C", "Go to the concepts", focusConcepts],
  ["/", "Search the concepts", searchConcepts],
  ["Arrows, Space", "Move between answers, and give or withdraw one"],
  ["U", "Mark your answer as unsure, or as sure again", (work) => work.mark(focusedConcept(), "unsure")],
  ["!", "Insist on your answer, or stop insisting", (work) => work.mark(focusedConcept(), "certain")],
  ["W", "Show where the concept is", () => chooseConcept(focusedConcept() ?? null)],
  ["I", "Go to the case id", () => $("case").focus()],
  ["Esc", "Leave a text field, stop marking, or show the plain picture"],
  ["Ctrl+Enter", "Save, and in a worklist go on", () => save(true)],
  ["Ctrl+S", "Save and stay", () => save(false)],
  ["N", "Next image", () => stepBy(1)],
  ["P", "Previous image", () => stepBy(-1)],
  ["O", "All images of the list", press("overview")],
  ["Z", "Enlarge the image", press("zoom")],
  ["Ctrl+Z", "Undo", (work) => work.undo()],
  ["Ctrl+Shift+Z", "Redo", (work) => work.redo()],
  ["?", "These keys", press("help")],
];
const ACTIONS = new Map(SHORTCUTS.map(([keys, , act]) => [keys.toLowerCase(), act]));
ACTIONS.set("escape", backOut);
ACTIONS.set("ctrl+y", ACTIONS.get("ctrl+shift+z"));

function actionOf(event) {
  const { target, key = "", shiftKey } = event;
  const command = event.ctrlKey || event.metaKey;
  const keys = `${command ? `ctrl+${shiftKey ? "shift+" : ""}` : ""}${key.toLowerCase()}`;
  if (event.altKey || event.isComposing) return null;
  if (target.matches("input, select")) {
    if (key === "Escape") return () => $("answer-title").focus();
    // A field keeps its own undo while it holds text.
    if (!command || (target.value && !["ctrl+enter", "ctrl+s"].includes(keys))) return null;
  }
  return /^[1-9]$/.test(keys) ? () => chooseNumber(Number(keys)) : ACTIONS.get(keys);
}

export function listenToKeys() {
  const entry = ([keys, meaning]) => [el("dt", {}, el("kbd", {}, keys)), el("dd", {}, meaning)];
  $("keys").replaceChildren(...SHORTCUTS.flatMap(entry));
  $("help").onclick = () => $("keys-dialog").showModal();
  addEventListener("keydown", (event) => {
    const act = openWork() && !document.querySelector("dialog[open]") && actionOf(event);
    if (!act) return;
    event.preventDefault();
    if (!isMoving() && !event.repeat) act(openWork());
  });
}
