// Where a concept is: the model's map and the expert's mark on the picture, for the concept last pointed at.

import { $, enlarge, say } from "./dom.js";
import { titled } from "./words.js";

const DIMMED = 0.62;

let work = null;
let concept = null;
let isAsked = false; // the expert chose to mark a concept that has no region

/** The model's region that the concept is read from, or else one of its own. */
function regionName() {
  const names = new Set(work.original.get(concept)?.options.map((option) => option.concept));
  const regions = Object.entries(work.description.regions ?? {});
  return regions.find(([, concepts]) => concepts.some((name) => names.has(name)))?.[0] ?? concept;
}

const found = () => work.first?.regions?.find(({ name }) => name === regionName());
const takesClicks = () => concept !== null && (isAsked || Boolean(found()) || work.said.marks.has(regionName()));

export function pointAt(name) {
  if (name === concept) return;
  [concept, isAsked] = [name, false];
  showWhere(work);
}

export function showWhere(shown) {
  if (shown !== work) [concept, isAsked] = [null, false];
  work = shown;
  if (!work.original.has(concept)) concept = null;
  const mark = concept === null ? undefined : work.said.marks.get(regionName());
  const region = concept === null || !work.current ? undefined : found();
  $("where").hidden = concept === null;
  $("zoom").classList.toggle("marking", takesClicks());
  say($("where-words"), concept === null ? "" : `${titled(concept).title}: ${words(region, mark)}`);
  $("mark-where").hidden = takesClicks();
  $("not-there").hidden = !takesClicks() || mark === null;
  $("unmark").hidden = mark === undefined;
  fit();
  light(mark === undefined && region?.visible ? region.map : null);
  pin(mark === undefined ? region?.visible && region.peak : mark, mark !== undefined);
}

function words(region, mark) {
  if (mark !== undefined) return mark ? "you marked it here." : "you say that it is not in this picture.";
  if (region) return region.visible ? "read here. Click to move it." : "not visible, so inferred. Click if you see it.";
  return isAsked ? "click where it is." : "no map.";
}

/** The layer covers the picture, and not the bars beside it. */
function fit() {
  const { naturalWidth, naturalHeight, clientWidth, clientHeight } = $("picture");
  const scale = Math.min(clientWidth / naturalWidth, clientHeight / naturalHeight) || 0;
  Object.assign($("layer").style, { width: `${scale * naturalWidth}px`, height: `${scale * naturalHeight}px` });
}

function light(map) {
  $("map").hidden = !map;
  if (!map) return;
  const weights = map.flat();
  const [most, shade] = [Math.max(...weights), new ImageData(map.length, map.length)];
  weights.forEach((weight, at) => (shade.data[4 * at + 3] = 255 * DIMMED * (1 - Math.sqrt(weight / most))));
  $("map").width = $("map").height = map.length;
  $("map").getContext("2d").putImageData(shade, 0, 0);
}

function pin(place, isOwn) {
  $("pin").hidden = !place;
  $("pin").classList.toggle("yours", isOwn);
  if (place) Object.assign($("pin").style, { left: `${100 * place[0]}%`, top: `${100 * place[1]}%` });
}

$("zoom").onclick = ({ clientX, clientY, detail }) => {
  if (!detail || !takesClicks()) return enlarge(work.image.url); // a key has no place
  const { left, top, width, height } = $("layer").getBoundingClientRect();
  const place = [(clientX - left) / width, (clientY - top) / height].map((at) => Number(at.toFixed(3)));
  if (place.every((at) => at >= 0 && at <= 1)) work.place(regionName(), place);
};
$("mark-where").onclick = () => {
  isAsked = true;
  showWhere(work);
};
$("not-there").onclick = () => work.place(regionName(), null);
$("unmark").onclick = () => work.place(regionName(), undefined);
$("where-close").onclick = () => pointAt(null);
$("picture").onload = fit;
new ResizeObserver(fit).observe($("picture"));
