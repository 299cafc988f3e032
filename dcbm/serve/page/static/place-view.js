// Where the expert is in a worklist, and how far it has got.

import { attempt } from "./banners.js";
import { $, bar, el, redraw, say } from "./dom.js";
import { keptPicture } from "./pictures.js";
import { counted } from "./words.js";

const STATUSES = {
  open: "To do",
  unsaved: "Not saved",
  saved: "Saved",
  reviewed_by_another: "Done by a colleague",
  held_by_another: "Open with a colleague",
};

export function showPlace(progress, saving, moveTo) {
  $("place").hidden = !progress;
  if (!progress) return;
  noteStatus(progress, saving);
  const { name, position, total, done } = progress;
  redraw($("position"), [name, position, total, done], () => [
    el("span", {}, el("b", {}, `${position + 1} of ${total}`), ` in ${name}`),
    el("span", { className: "muted" }, `${done} done`),
  ]);
  redraw($("progress"), done / total, () => [bar(done / total, "done")]);
  $("previous").ariaDisabled = String(position === 0);
  $("next").ariaDisabled = String(position === total - 1);
  $("overview").onclick = () => attempt("overview", "The list cannot be shown.", () => showOverview(progress, saving.bench, moveTo));
}

/** Brings the open image's entry up to what the service has confirmed since the list was read. */
function noteStatus(progress, { reading: { review, unsaved } }) {
  const { item } = progress;
  const isDone = review !== null || item.done_by_another;
  progress.done += isDone - item.done;
  item.done = isDone;
  if (unsaved || review) item.status = unsaved ? "unsaved" : "saved";
  else if (item.status !== "held_by_another") item.status = isDone ? "reviewed_by_another" : "open";
}

async function showOverview({ name, position }, bench, moveTo) {
  const items = await bench.items(name);
  if ($("desk").hidden) return;
  const done = items.filter((each) => each.done).length;
  const button = ({ image, filename, status }, at) => {
    return el(
      "button",
      { ariaCurrent: String(at === position), autofocus: at === position, onclick: () => moveTo({ position: at }) },
      keptPicture(bench, { checksum: image, worklist: name }),
      el("span", { title: filename }, `${at + 1}. ${filename}`),
      el("small", { className: status }, STATUSES[status]),
    );
  };
  say($("overview-title"), `${name}: ${done} of ${items.length} done`);
  $("overview-items").replaceChildren(...items.map(button));
  $("overview-dialog").showModal();
}

export function colleagueNote({ item }) {
  const notes = {
    reviewed_by_another: "A colleague has reviewed this image. You may add your own review.",
    held_by_another: "A colleague has this image open.",
  };
  return notes[item.status] ?? "";
}

export function endNote({ name, done, total }) {
  if (done === total) return `${name} is finished, with ${counted(total, "image")} reviewed.`;
  return `Nothing is left for you in ${name}. Colleagues have the last ${counted(total - done, "image")} open.`;
}
