// Opens images, and joins the parts of the page.

import { showAnswer } from "./answer-view.js";
import { clearProblem, showNotice, showProblem } from "./banners.js";
import { showConcepts } from "./concepts-view.js";
import { $, confirmLoss, kept, say } from "./dom.js";
import { acceptImages, displayUrl, showSamples } from "./intake.js";
import { showLabels } from "./label-view.js";
import { hasUnsavedWork, showSaving } from "./save-view.js";
import * as service from "./service.js";
import { plain, titled } from "./words.js";
import { Work } from "./work.js";

let model = null;
let work = null;
let waiting = []; // the sources that follow the open image
let latestOpening = 0;

async function start() {
  try {
    const names = (await service.models()).map(({ name }) => name);
    $("model").replaceChildren(...names.map((name) => new Option(name)));
    $("model").hidden = names.length < 2;
    useModel(names.find((name) => name === kept("localStorage", "model")) ?? names[0]);
    acceptImages(open);
    showScreen("start");
  } catch (error) {
    showProblem("open", error.message, start);
  }
}

function useModel(name) {
  if (name === model) return;
  model = $("model").value = name;
  kept("localStorage", "model", name);
  showSamples(name, open);
}

function showScreen(name) {
  $("start").hidden = name !== "start";
  $("desk").hidden = $("tools").hidden = name !== "desk";
  $("back").hidden = !work;
  showVersion();
  scrollTo(0, 0);
  $(name === "desk" ? "answer-title" : "start-title").focus({ preventScroll: true });
}

function showVersion() {
  const parts = [$("model").hidden && model, !$("desk").hidden && `version ${work.first.version}`];
  say($("version"), parts.filter(Boolean).join(", "));
}

/** The work on show is given up only once the new image has an answer. */
async function open([source, ...rest], withModel = model) {
  const opening = ++latestOpening;
  clearProblem("open");
  document.body.classList.add("working");
  try {
    const blob = await source.load();
    const first = await service.predict(withModel, blob);
    const url = await displayUrl(blob);
    if (opening === latestOpening && (await mayLeave())) {
      waiting = rest;
      begin(new Work(withModel, { ...source, blob, url }, first));
    } else URL.revokeObjectURL(url);
  } catch (error) {
    if (opening !== latestOpening) return;
    const text = `${source.name} cannot be opened. ${error.message}`;
    if (!error.passing && rest.length) return await open(rest, withModel).then(() => showProblem("skipped", text));
    if (!error.passing && source === waiting[0]) waiting = [];
    showProblem("open", text, error.passing && (() => open([source, ...rest], withModel)));
  } finally {
    if (opening === latestOpening) document.body.classList.remove("working");
    $("model").value = model;
    if (work) draw();
  }
}

function mayLeave() {
  document.body.classList.remove("working");
  const text = "What you said about the last image is not saved.";
  return !hasUnsavedWork() || confirmLoss("Discard your review?", text, "Discard it");
}

function begin(next) {
  if (work) URL.revokeObjectURL(work.image.url);
  work = next;
  const on = (event, act) => next.addEventListener(event, ({ detail }) => next === work && act(detail));
  on("change", draw);
  on("version", announceVersion);
  on("failure", ({ message }) => showProblem("answer", `${message} Your work is still here.`, () => work.refresh()));
  const { name, url, datasetLabel } = work.image;
  $("picture").src = $("zoom-dialog").querySelector("img").src = url;
  say($("caption"), datasetLabel === undefined ? name : `${name}. The dataset says: ${plain(datasetLabel)}`);
  showNotice("");
  clearProblem("skipped");
  useModel(work.model);
  draw();
  showScreen("desk");
}

function draw() {
  if (work.current) clearProblem("answer");
  $("desk").ariaBusy = String(work.busy);
  $("undo").ariaDisabled = String(!work.past.length);
  $("redo").ariaDisabled = String(!work.future.length);
  $("next").hidden = !waiting.length;
  say($("next"), `Next image (${waiting.length} left)`);
  const row = document.activeElement?.closest("#rows li");
  const top = row?.getBoundingClientRect().top;
  for (const show of [showVersion, showAnswer, showConcepts, showLabels, showSaving]) show(work);
  // What is above may have grown or shrunk, and the row in hand should stay where it is.
  if (row?.isConnected) scrollBy(0, row.getBoundingClientRect().top - top);
}

function announceVersion(before) {
  const { said, corrections, label, first } = work;
  const lost = [...said.concepts.keys()].filter((name) => !corrections.has(name)).map((name) => titled(name).title);
  if (said.label !== label) lost.push(`the label ${plain(said.label)}`);
  const but = lost.length ? `, except what this version has no place for: ${lost.join(", ")}` : "";
  showNotice(`The model changed from version ${before} to ${first.version}. All that you said still applies${but}.`);
}

$("undo").onclick = () => work.undo();
$("redo").onclick = () => work.redo();
$("next").onclick = () => open(waiting);
$("another").onclick = () => showScreen("start");
$("shuffle").onclick = () => showSamples(model, open);
$("zoom").onclick = () => $("zoom-dialog").showModal();
$("back").onclick = () => {
  useModel(work.model);
  showScreen("desk");
};
$("model").onchange = ({ target: { value } }) => {
  if (!$("desk").hidden) return open([{ ...work.image, load: () => work.image.blob }, ...waiting], value);
  useModel(value);
};

addEventListener("beforeunload", (event) => {
  if (hasUnsavedWork()) event.preventDefault();
});
addEventListener("keydown", (event) => {
  if ($("desk").hidden || event.target.closest("input, dialog")) return;
  const [key, command] = [event.key.toLowerCase(), event.ctrlKey || event.metaKey];
  if (command && (key === "y" || (key === "z" && event.shiftKey))) work.redo();
  else if (command && key === "z") work.undo();
  else if (!command && key === "/") $("search").focus();
  else return;
  event.preventDefault();
});

start();
