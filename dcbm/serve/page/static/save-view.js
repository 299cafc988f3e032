// Saving, discarding and deleting, and what the service has confirmed of them.

import { attempt, clearProblem, showNotice } from "./banners.js";
import { $, confirmLoss, el, redraw, say } from "./dom.js";
import { marksInWords } from "./where-view.js";
import { counted, deletionNote, plain, when } from "./words.js";

const NOT_LEARNED = "The model never learns from a review of a sample.";

let saving = null;
let goOn = null;

/** Each image's problems are its own, so that trying again can touch no other. */
export const savingTask = ({ checksum }) => `saving ${checksum}`;

/** `onward` moves to the next image, and is null outside a worklist. */
export function showSaving(shown, onward) {
  [saving, goOn] = [shown, onward];
  const { work, doing, isSaved } = saving;
  if ($("case").value !== work.said.caseId) $("case").value = work.said.caseId;
  const words = summary(work);
  redraw($("summary"), [words, work.version, work.model, [...work.said.marks]], () => [words, ...marksInWords(work)]);
  say($("save"), doing ? `${doing}…` : verb());
  // Not `disabled`, which would drop the keyboard's focus.
  $("save").ariaDisabled = String(Boolean(doing) || work.said.label === null || (isSaved && !goOn));
  $("discard").hidden = Boolean(doing) || !saving.isChanged;
  $("delete").hidden = Boolean(doing) || !saving.reading.review || saving.isChanged;
  const [state, headline, detail] = status();
  $("saved").dataset.state = state;
  redraw($("saved"), [headline, detail], () => [el("b", {}, headline), " ", detail]);
}

const showsModelOnSaving = () => saving.work.blind && !saving.work.untrained;

function verb() {
  if (saving.isSaved) return goOn ? "Next to review" : "Saved";
  if (showsModelOnSaving()) return "Save and see the model";
  if (goOn) return "Save and next";
  return saving.reading.review ? "Save changes" : "Save review";
}

function status() {
  const { work, reading, doing } = saving;
  const sample = work.sample ? NOT_LEARNED : "";
  if (doing) return ["waiting", "", "Waiting for the service."];
  if (saving.unconfirmed) return ["unconfirmed", "Not confirmed.", "The service does not answer. The page keeps asking."];
  if (saving.isSaved) return ["saved", "Saved", `on ${when(reading.review.time)}, with the image. ${sample}`];
  if (!saving.isChanged) {
    const kept = work.image.worklist ? "The list keeps the image." : "The image is kept once you answer.";
    return ["empty", "No review yet.", `${kept} ${sample}`];
  }
  const headline = reading.review ? "Changes not saved." : "Not saved yet.";
  if (!saving.isKept) return ["waiting", headline, ""];
  return ["kept", headline, "Your answers are kept, with the image, until you save or discard."];
}

function summary(work) {
  const { corrections, original, blind } = work;
  const { label, concepts, unsure } = work.said;
  if (label === null) return blind ? "Choose the right label." : "Choose the right label, even if the model has it.";
  const verdicts = [...corrections].map(([name, value]) => [work.verdictAnswered(name), value]).filter(([verdict]) => verdict);
  const confirmed = verdicts.filter(([verdict, value]) => verdict.value === value).length;
  const counts = {
    answered: corrections.size - verdicts.length,
    corrected: verdicts.length - confirmed,
    confirmed,
    "beyond this version": concepts.size - corrections.size,
    "left as unknown": original.size - corrections.size,
  };
  const parts = Object.entries(counts).filter(([, count]) => count);
  const words = parts.map(([fate, count], at) => `${at ? count : counted(count, "concept")} ${fate}`);
  const doubts = unsure.size ? ` Unsure of ${unsure.size}.` : "";
  return words.length ? `${plain(label)}, with ${words.join(", ")}.${doubts}` : `${plain(label)}.`;
}

/** Trying again acts on the image that the button was pressed for, whichever is open by then. */
function act(failure, action) {
  const target = saving;
  const { image } = target.work;
  return attempt(savingTask(image), `${image.name}: ${failure}`, async () => {
    await action(target);
    clearProblem(savingTask(image)); // the image may have been left while the answer was awaited
  });
}

/** With `andGoOn`, the next image follows once the service has confirmed the save. */
export function save(andGoOn) {
  if (saving.doing) return;
  if (saving.work.said.label === null) return showNotice("Choose the right label first.");
  const onward = andGoOn && !showsModelOnSaving() ? goOn : null;
  if (saving.isSaved) return onward?.();
  act("the save is not confirmed.", async (target) => {
    await target.save();
    if (target === saving && target.isSaved && !$("desk").hidden) onward?.();
  });
}

async function discard() {
  const hadReview = saving.reading.review !== null;
  await act("your answers are not discarded.", async (target) => {
    await target.discard();
    const arrived = !hadReview && target.reading.review;
    showNotice(arrived ? "Your save had arrived, so the review is stored. Delete removes it." : "Discarded. Undo brings it back.");
  });
  $("save").focus();
}

async function remove() {
  if (!(await confirmLoss("Delete your review?", deletionNote(saving.reading.review), "Delete"))) return;
  await act("the deletion is not confirmed.", (target) => target.delete());
  $("save").focus();
}

$("case").oninput = ({ target }) => saving.work.setCase(target.value);
$("discard").onclick = discard;
$("delete").onclick = remove;
$("save-form").onsubmit = (event) => {
  event.preventDefault();
  save(true);
};
