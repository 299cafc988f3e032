// Where a concept is: the model's map and the expert's mark on the picture. A concept is chosen by a press and stays
// chosen, and the picture takes a mark only straight after the expert has asked to place one.

import { $, el, enlarge, say } from "./dom.js";
import { counted, titled } from "./words.js";

/** @import { Work } from "./work.js" */
/** @typedef {[number, number]} Place */
/** @typedef {{name: string, visible: boolean, peak: Place, map: number[][]}} Region */

const DIMMED = 0.62;

const picture = /** @type {HTMLImageElement} */ ($("picture"));
const canvas = /** @type {HTMLCanvasElement} */ ($("map"));

/** @type {Work} */
let work;
/** A concept, or a marked region that this version does not have. @type {string | null} */
let concept = null;
/** What had been said when the expert asked to place a mark, so that saying anything else ends that. @type {unknown} */
let placingAfter = null;

const isPlacing = () => placingAfter === work.said;

/** @param {Work} open */
export const chosenConcept = (open = work) => (open === work ? concept : null);

/** The same concept a second time shows the plain picture again. @param {string | null} name */
export function chooseConcept(name) {
  concept = name === concept ? null : name;
  placingAfter = null;
  work.announce();
  if (concept !== null) $("where").scrollIntoView({ block: "nearest" });
}

/** Gives up placing a mark, or else shows the plain picture. */
export function backOut() {
  if (isPlacing()) setPlacing(false);
  else chooseConcept(null);
}

/** The model's region that a concept is read from, or else one of its own. @param {Work} open @param {string} name */
export function regionOf({ original, description }, name) {
  /** @type {{concept: string}[]} */
  const options = original.get(name)?.options ?? [];
  /** @type {[string, string[]][]} */
  const regions = Object.entries(description.regions ?? {});
  return regions.find(([, concepts]) => options.some((option) => concepts.includes(option.concept)))?.[0] ?? name;
}

/** @param {Work} open @param {string} region @returns {string[]} */
const conceptsAt = (open, region) => [...open.original.keys()].filter((name) => regionOf(open, name) === region);

/** A mark holds for every concept of its region. @param {Work} open @param {string} name */
function titleWithOthers(open, name) {
  const others = conceptsAt(open, regionOf(open, name)).length - 1;
  return titled(name).title + (others > 0 ? ` and ${counted(others, "other concept")}` : "");
}

/** The marks of a review in words, each with a button that shows it. @param {Work} open */
export function marksInWords(open) {
  return [...open.said.marks].flatMap(([region, place]) => {
    const name = conceptsAt(open, region)[0] ?? region;
    const onclick = () => name === concept || chooseConcept(name);
    const button = el("button", { className: "link", value: region, onclick }, titleWithOthers(open, name));
    return [place ? " Marked: " : " Not in this picture: ", button, "."];
  });
}

/** @param {Work} open */
export function showWhere(open) {
  if (open !== work) concept = null;
  work = open;
  if (!work.original.has(concept) && !work.said.marks.has(concept)) concept = null;
  if (concept === null || !isPlacing()) placingAfter = null;
  const name = concept === null ? null : regionOf(work, concept);
  const mark = work.said.marks.get(name);
  /** @type {Region | undefined} */
  const region = work.first?.regions?.find((/** @type {Region} */ each) => each.name === name);
  const place = mark === undefined ? region?.visible && region.peak : mark;
  $("where").hidden = concept === null;
  $("zoom").classList.toggle("marking", isPlacing());
  $("where").classList.toggle("marking", isPlacing());
  say($("where-words"), concept === null ? "" : `${titleWithOthers(work, concept)}: ${words(region, mark)}`);
  say($("mark-where"), isPlacing() ? "Cancel" : place ? "Move it" : "Mark where");
  $("not-there").hidden = isPlacing() || mark === null;
  $("unmark").hidden = isPlacing() || mark === undefined;
  fit();
  light(mark === undefined && region?.visible && !isPlacing() ? region.map : null);
  pin(place, mark !== undefined);
}

/** @param {Region | undefined} region @param {Place | null | undefined} mark */
function words(region, mark) {
  if (isPlacing()) return "press the picture where it is.";
  if (mark !== undefined) return mark ? "you marked it here." : "you say that it is not in this picture.";
  if (region) return region.visible ? "the model reads it here." : "the model does not find it.";
  return work.blind ? "not marked." : "the model has no map of it.";
}

/** @param {boolean} isOn */
function setPlacing(isOn) {
  placingAfter = isOn ? work.said : null;
  showWhere(work);
}

/** The layer covers the picture, and not the bars beside it. */
function fit() {
  const { naturalWidth, naturalHeight, clientWidth, clientHeight } = picture;
  const scale = Math.min(clientWidth / naturalWidth, clientHeight / naturalHeight) || 0;
  Object.assign($("layer").style, { width: `${scale * naturalWidth}px`, height: `${scale * naturalHeight}px` });
}

/** @param {number[][] | null} map */
function light(map) {
  canvas.hidden = !map;
  if (!map) return;
  const weights = map.flat();
  const [most, shade] = [Math.max(...weights), new ImageData(map.length, map.length)];
  for (const [at, weight] of weights.entries()) shade.data[4 * at + 3] = 255 * DIMMED * (1 - Math.sqrt(weight / most));
  canvas.width = canvas.height = map.length;
  canvas.getContext("2d").putImageData(shade, 0, 0);
}

/** @param {Place | null | undefined} place @param {boolean} isOwn */
function pin(place, isOwn) {
  $("pin").hidden = !place;
  $("pin").classList.toggle("yours", isOwn);
  if (place) Object.assign($("pin").style, { left: `${100 * place[0]}%`, top: `${100 * place[1]}%` });
}

/** The button that was pressed is hidden by it, so the keyboard goes to one that stays. @param {null | undefined} place */
function markWithoutPlace(place) {
  $("mark-where").focus();
  work.place(regionOf(work, concept), place);
}

$("zoom").onclick = ({ clientX, clientY, detail }) => {
  if (!detail || !isPlacing()) return enlarge(work.image.url); // a key has no place
  const { left, top, width, height } = $("layer").getBoundingClientRect();
  const place = [(clientX - left) / width, (clientY - top) / height].map((at) => Number(at.toFixed(3)));
  if (place.every((at) => at >= 0 && at <= 1)) work.place(regionOf(work, concept), place);
};
$("mark-where").onclick = () => setPlacing(!isPlacing());
$("not-there").onclick = () => markWithoutPlace(null);
$("unmark").onclick = () => markWithoutPlace(undefined);
$("where-close").onclick = () => chooseConcept(null);
addEventListener("click", ({ target }) => {
  if (placingAfter && target instanceof Element && !target.closest("#zoom, #where")) setPlacing(false);
});
picture.onload = fit;
new ResizeObserver(fit).observe(picture);
