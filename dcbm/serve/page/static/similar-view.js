// Similar cases: the nearest training images with their true labels, beside the answer, and more of them in a dialog.

import { $, el, say } from "./dom.js";
import { lazyPicture, zoomablePicture } from "./pictures.js";
import * as service from "./service.js";
import { currentBench } from "./session.js";
import { answerWord, plain, titled } from "./words.js";

/** @import { Work } from "./work.js" */
/** @typedef {{image: string, label: string, concepts: Record<string, boolean | string>}} Case */
/**
 * @typedef {{state: string, dataset: string, searched: number, training_rows: number, nearest: Case[],
 *   with_label: Case[], by_value: {value: boolean | string, cases: Case[]}[]}} Found
 */
/** @typedef {{label: string | null, concept: string | null}} Question */

const MOST_CONCEPTS = 12;

const dialog = /** @type {HTMLDialogElement} */ ($("similar-dialog"));
const menu = /** @type {HTMLSelectElement} */ ($("similar-concept"));

/** @type {Work} */
let work;
/** @type {Found | null} */
let found = null;
/** The image and the version that `found` is for. */
let subject = "";
/** @type {string | null} */
let chosen = null;
let searches = 0;

/** `concept` is the one that the expert has chosen on the desk. @param {Work} open @param {string | null} concept */
export function showSimilar(open, concept) {
  const now = open.blind ? "" : `${open.description.name} ${open.version} ${open.image.checksum}`;
  const isNew = open !== work || now !== subject;
  [work, subject, chosen] = [open, now, concept];
  if (!isNew) return;
  found = null;
  searches++;
  dialog.close();
  for (const id of ["similar-strip", "similar-lists"]) $(id).replaceChildren();
  $("similar").hidden = work.blind;
  if (!work.blind) void fillStrip();
}

/** Null if another search has begun since. @param {Question} question @returns {Promise<Found | null>} */
async function search(question) {
  const [turn, { image }, { model, reviewer }] = [++searches, work, currentBench()];
  const url = service.at(model, `/similar?${new URLSearchParams({ reviewer })}`);
  /** @param {object} query */
  const send = (query) => service.call(url, service.form("POST", { ...query, ...question }));
  const afresh = () => send({ image: image.blob });
  try {
    const result = await (found ? send({ state: found.state }).catch(afresh) : afresh());
    return turn === searches ? result : null;
  } catch (error) {
    if (turn === searches) throw error;
    return null;
  }
}

async function fillStrip() {
  try {
    const result = await search({ label: null, concept: null });
    if (!result) return;
    found = result;
    $("similar-strip").replaceChildren(...result.nearest.map(thumbnail));
    $("similar").hidden = !result.nearest.length;
  } catch (error) {
    // A refusal means that this service or this model has none to show.
    if (!(/** @type {{passing?: boolean}} */ (error).passing)) $("similar").hidden = true;
    const retry = el("button", { className: "link", onclick: fillStrip }, "Not loaded. Try again");
    $("similar-strip").replaceChildren(retry);
  }
}

/** @param {string} image @param {boolean} small */
function pictureOf(image, small) {
  const url = service.at(work.description.name, `/similar/${image}?small=${small}`);
  return () => service.call(url, {}, "blob");
}

/** @param {Case} similar */
function thumbnail({ image, label }) {
  const title = `Labelled ${plain(label)}`;
  return el("button", { title, onclick: compare }, lazyPicture(pictureOf(image, true)), el("small", {}, plain(label)));
}

function compare() {
  if (!found) return;
  const options = [...work.original.values()].map(({ name, title }) => new Option(title, name));
  menu.replaceChildren(new Option("No concept", ""), ...options);
  menu.value = chosen ?? work.answer?.hangs_on ?? work.answer?.suggestion ?? "";
  menu.value ||= "";
  menu.hidden = !options.length;
  /** @type {HTMLImageElement} */ ($("similar-own")).src = work.image.url;
  $("similar-lists").replaceChildren();
  dialog.showModal();
  void fillDialog();
}

async function fillDialog() {
  const label = work.labels.includes(work.said.label) ? work.said.label : work.answer.label;
  const concept = menu.value || null;
  say($("similar-note"), "Searching…");
  try {
    const result = await search({ label, concept });
    if (!result) return;
    found = result;
    const { nearest, with_label: withLabel, by_value: byValue, dataset, searched, training_rows: all } = result;
    const lists = [
      list("Nearest of all", nearest, concept),
      nearest.some((each) => each.label !== label) && list(`Nearest labelled ${plain(label)}`, withLabel, concept),
      ...byValue.map(({ value, cases }) => list(`${titleOf(concept)}: ${answerWord(value)}`, cases, concept)),
    ];
    $("similar-lists").replaceChildren(...lists.filter(Boolean));
    const among = searched < all ? `${searched.toLocaleString()} of the ${all.toLocaleString()}` : `the ${all.toLocaleString()}`;
    say($("similar-note"), `Among ${among} training images, as ${dataset} labels them. They are found by their look, and are not the model’s reasons.`);
  } catch (error) {
    $("similar-lists").replaceChildren();
    say($("similar-note"), `They cannot be shown. ${error instanceof Error ? error.message : ""}`);
  }
}

/** @param {string | null} name */
function titleOf(name) {
  return `${titled(name).title}${work.original.get(name)?.modelLabelled ? " (model-labelled)" : ""}`;
}

/** @param {string} title @param {Case[]} cases @param {string | null} concept */
function list(title, cases, concept) {
  const items = cases.map((each) => card(each, concept));
  return el("section", {}, el("h3", {}, title), items.length ? el("ul", {}, ...items) : el("p", { className: "muted" }, "There is none."));
}

/** The concept in question comes first, and the others fold away. @param {Case} similar @param {string | null} concept */
function card({ image, label, concepts }, concept) {
  const said = new Map(Object.entries(concepts));
  /** @param {string} name */
  const line = (name) => el("small", {}, `${titleOf(name)}: ${said.has(name) ? answerWord(said.get(name)) : "not known"}`);
  // Of very many, those that are absent say little.
  const others = [...said.keys()].filter((name) => name !== concept && (said.size <= MOST_CONCEPTS || said.get(name) !== false));
  return el(
    "li",
    {},
    zoomablePicture(pictureOf(image, false), plain(label)),
    el("b", {}, plain(label)),
    concept !== null && line(concept),
    others.length > 0 && el("details", {}, el("summary", {}, "Concepts"), ...others.map(line)),
  );
}

$("similar-open").onclick = compare;
menu.onchange = fillDialog;
