// The form that saves or deletes the review.

import { clearProblem, showProblem } from "./banners.js";
import { $, confirmLoss, kept, say } from "./dom.js";
import { Saving } from "./saving.js";
import { counted, plain } from "./words.js";

const KEPT = "Saving keeps the image, without its camera and location data.";
const SAMPLE = "Samples are used to check the model, so it never learns from a review of one.";

let saving = null;

const who = () => ({ reviewer: $("reviewer").value.trim(), caseId: $("case").value.trim() });

export function hasUnsavedWork() {
  if (!saving) return false;
  const { label, concepts } = saving.work.said;
  return (label !== null || concepts.size > 0) && !saving.isStored(who());
}

export function showSaving(work) {
  if (saving?.work !== work) {
    saving = new Saving(work);
    $("case").value = "";
    clearProblem("save");
  }
  const [stored, verb] = [saving.isStored(who()), saving.stored ? "Save changes" : "Save review"];
  say($("summary"), summary(work));
  say($("save"), saving.busy ? "One moment…" : stored ? "Saved" : verb);
  // Not `disabled`, which would drop the keyboard's focus.
  $("save").ariaDisabled = String(saving.busy || stored || work.label === null);
  $("delete").hidden = !saving.stored || saving.busy;
  say($("saved"), stored ? "Your review is saved. Thank you." : "");
  say($("small-print"), work.image.datasetLabel === undefined ? KEPT : `${KEPT} ${SAMPLE}`);
}

function summary({ label, corrections, original }) {
  if (label === null) return "Choose the right label first, even if the model has it.";
  const confirmed = [...corrections].filter(([name, value]) => original.get(name).verdict.value === value).length;
  const unchecked = original.size - corrections.size;
  const counts = { corrected: corrections.size - confirmed, confirmed, "left as unknown": unchecked };
  const parts = Object.entries(counts).filter(([, count]) => count);
  const words = parts.map(([fate, count], at) => `${at ? count : counted(count, "concept")} ${fate}`);
  return words.length ? `${plain(label)}, with ${words.join(", ")}.` : `${plain(label)}.`;
}

async function attempt(action, failure, again) {
  clearProblem("save");
  try {
    await action();
  } catch (error) {
    showProblem("save", `${failure} ${error.message}`, error.passing && again);
  }
}

function save() {
  if ($("save").ariaDisabled === "true" || !$("save-form").reportValidity()) return;
  kept("localStorage", "reviewer", who().reviewer);
  attempt(() => saving.save(who()), "Saving did not finish, but your work is still here.", save);
}

async function remove() {
  if (await confirmLoss("Delete the saved review?", "Its copy of the image is deleted with it.", "Delete")) {
    await attempt(() => saving.delete(), "The review is not deleted.", remove);
    $("save").focus();
  }
}

$("reviewer").value = kept("localStorage", "reviewer");
$("reviewer").oninput = $("case").oninput = () => showSaving(saving.work);
$("delete").onclick = remove;
$("save-form").onsubmit = (event) => {
  event.preventDefault();
  save();
};
