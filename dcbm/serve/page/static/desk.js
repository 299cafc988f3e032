// The desk: one image, the model's answer and the expert's review. It joins the views, and moves through a worklist.

import { showAnswer } from "./answer-view.js";
import { clearProblem, showNotice, showProblem } from "./banners.js";
import { showConcepts } from "./concepts-view.js";
import { $, confirmLoss, say } from "./dom.js";
import { showInputs } from "./inputs-view.js";
import { showLabels } from "./label-view.js";
import { openFile, openKept } from "./opening.js";
import { colleagueNote, endNote, showPlace } from "./place-view.js";
import { savingTask, showSaving } from "./save-view.js";
import { otherTabs } from "./saving.js";
import { defineScreen, go, guardLeaving } from "./screens.js";
import { namedBench } from "./session.js";
import { showSimilar } from "./similar-view.js";
import { loadStart } from "./start-view.js";
import { chosenConcept, showWhere } from "./where-view.js";
import { showWhy } from "./why-view.js";
import { plain, titled } from "./words.js";

const LEAVING_WAITS_MS = 2000;
const LOOK_AGAIN_MS = 20_000;

let saving = null;
let progress = null; // of the worklist that the image is in

export const openWork = () => ($("desk").hidden ? null : saving.work);

/** `place` is {position} or {after}. */
export function moveTo(place) {
  return go({ screen: "desk", worklist: progress.name }, { place });
}

export function stepBy(step) {
  const position = progress ? progress.position + step : -1;
  if (position >= 0 && position < progress.total) moveTo({ position });
}

async function load(route, { source, place }) {
  const bench = await namedBench();
  if (route.worklist) return loadFromList(bench, route, place);
  const opened = await (source ? openFile(bench, source) : openKept(bench, { checksum: route.image, ...history.state }));
  const draw = () => {
    const left = !$("desk").hidden && source && progress;
    begin(opened, null);
    if (left) showNotice(`The worklist ${left.name} stays as you left it. It is under Images.`);
    const { filename: name, sample } = opened.work.image;
    history.replaceState({ name, sample }, "");
  };
  return { route: { screen: "desk", image: opened.work.image.checksum }, draw };
}

async function loadFromList(bench, { worklist }, place = {}) {
  const reached = await bench.move(worklist, place);
  if (reached.position === null) {
    const start = await loadStart();
    const draw = () => {
      start.draw();
      showNotice(endNote(reached));
    };
    return { route: { screen: "start" }, draw };
  }
  const { image: checksum, filename: name } = reached.item;
  const opened = await openKept(bench, { checksum, name, worklist, inputs: reached.inputs });
  return { draw: () => begin(opened, reached) };
}

function begin(opened, reached) {
  if (saving) URL.revokeObjectURL(saving.work.image.url);
  saving?.close();
  [saving, progress] = [opened, reached];
  const { work } = saving;
  const { image } = work;
  const on = (event, act) => work.addEventListener(event, ({ detail }) => work === openWork() && act(detail));
  on("change", draw);
  on("version", announceVersion);
  on("failure", ({ message }) => showProblem("answer", `${message} Your work is still here.`, () => work.refresh()));
  on("refused", ({ message }) => showProblem(savingTask(image), `Your answers are not kept. ${message}`));
  on("confirmed", () => clearProblem(savingTask(image)));
  on("elsewhere", announceOtherWindow);
  $("picture").src = image.url;
  say($("caption"), ($("caption").title = caption(work)));
  for (const task of ["answer", savingTask(image)]) clearProblem(task);
  showNotice(progress ? colleagueNote(progress) : "");
  work.refresh();
  saving.keep();
  for (const column of [$("middle"), $("review-body"), $("labels"), $("answer")]) column.scrollTo(0, 0);
}

/** What one model's dataset says of a sample means nothing to another model. */
function caption({ image, sample }) {
  if (sample) return `${image.name}. The dataset says: ${plain(sample.label)}`;
  return image.sample?.model ? `${image.name} of ${image.sample.model}` : image.name;
}

function draw() {
  const { work } = saving;
  if (work.current) clearProblem("answer");
  $("desk").ariaBusy = String(work.busy || saving.busy);
  $("desk").classList.toggle("blind", work.blind);
  $("undo").ariaDisabled = String(!work.past.length);
  $("redo").ariaDisabled = String(!work.future.length);
  const version = work.untrained ? "no model yet" : `version ${work.version}`;
  say($("version"), $("model").hidden ? `${work.model}, ${version}` : version);
  const row = document.activeElement?.closest("#rows li") ?? $("rows").querySelector("li:has([aria-expanded=true])");
  const top = row?.getBoundingClientRect().top;
  for (const show of [showAnswer, showInputs, showWhy, showConcepts, showLabels, showWhere]) show(work);
  showSimilar(work, chosenConcept(work));
  showSaving(saving, progress && (() => moveTo({ after: progress.position })));
  showPlace(progress, saving, moveTo);
  // What is above may have grown or shrunk, and the row in hand should stay where it is.
  if (row?.isConnected) $("middle").scrollBy(0, row.getBoundingClientRect().top - top);
}

function announceVersion(before) {
  const { said, corrections, labels, version } = saving.work;
  const unused = [...said.concepts.keys()].filter((name) => !corrections.has(name)).map((name) => titled(name).title);
  if (said.label !== null && !labels.includes(said.label)) unused.push(`the label ${plain(said.label)}`);
  const but = unused.length ? `, though this version does not use: ${unused.join(", ")}` : "";
  showNotice(`The model changed from version ${before} to ${version}. Your review keeps all that you said${but}.`);
}

/** `overruled` names what both windows changed, in different ways. */
function announceOtherWindow(overruled) {
  const lead = "Your answers on this image were changed elsewhere, as in another window, and are shown as they now stand.";
  const rest = overruled.length ? `This window’s replace the other’s for: ${overruled.join(", ")}.` : "Undo takes that change back.";
  showNotice(`${lead} ${rest}`);
}

/** A request that hangs holds nobody up. It goes on after the image is left, and a failure is still reported. */
async function mayLeave() {
  if (!openWork()) return true;
  const left = saving;
  const rested = left.rest();
  await Promise.race([rested, new Promise((wake) => setTimeout(wake, LEAVING_WAITS_MS))]);
  if (!left.isKept && !(await confirmLeaving(rested.then(() => left.isKept)))) return false;
  const { image } = left.work;
  if (left.doing) showProblem(savingTask(image), `${image.name}: ${left.doing.toLowerCase()} is not confirmed yet. The page keeps waiting.`);
  return true;
}

/** The question goes away by itself if `isKeptAfterAll` resolves to true. */
async function confirmLeaving(isKeptAfterAll) {
  let isAsking = true;
  isKeptAfterAll.then((isKept) => isKept && isAsking && $("confirm-dialog").close("yes"));
  const text = "The service has not confirmed what you last did with this image. This tab holds your answers until you close it.";
  const answer = await confirmLoss("Leave this image?", text, "Leave it");
  isAsking = false;
  return answer;
}

const lookAgain = () => openWork() && !document.hidden && saving.lookAgain();

defineScreen("desk", load);
guardLeaving(mayLeave);
$("undo").onclick = () => saving.work.undo();
$("redo").onclick = () => saving.work.redo();
$("previous").onclick = () => stepBy(-1);
$("next").onclick = () => stepBy(1);
// Another tab says when it has changed something. Another computer cannot, so unsaved answers are also looked at now and then.
otherTabs.onmessage = ({ data }) => data === openWork()?.image.checksum && lookAgain();
addEventListener("focus", lookAgain);
document.addEventListener("visibilitychange", lookAgain);
setInterval(() => saving?.reading.unsaved && lookAgain(), LOOK_AGAIN_MS);
addEventListener("beforeunload", (event) => {
  if (openWork() && !saving.isKept) event.preventDefault();
});
