// The reviewer's own reviews and unsaved work, to open or delete.

import { attempt } from "./banners.js";
import { $, confirmLoss, el, say } from "./dom.js";
import { keptPicture } from "./pictures.js";
import { defineScreen, go, reload } from "./screens.js";
import { namedBench } from "./session.js";
import { counted, deletionNote, matches, plain, when } from "./words.js";

async function load() {
  const bench = await namedBench();
  const readings = await bench.readings();
  const draw = () => {
    const saved = readings.filter(({ review }) => review).length;
    const unsaved = readings.filter((reading) => reading.unsaved).length;
    const rest = unsaved ? `, and unsaved answers on ${counted(unsaved, "image")}` : "";
    say($("review-count"), `${bench.reviewer} has ${counted(saved, "review")}${rest}.`);
    $("review-rows").replaceChildren(...readings.map((reading) => row(bench, reading)));
    filter();
  };
  return { draw };
}

function row(bench, reading) {
  const { review, unsaved } = reading;
  const { label, concepts, marks, case_id: caseId } = review ?? unsaved.answers;
  const title = label === null ? "No label yet" : plain(label);
  const [filename, worklist] = [unsaved?.filename || review?.filename, unsaved?.worklist ?? review?.worklist];
  const names = [filename, worklist && `Worklist ${worklist}`, caseId && `Case ${caseId}`];
  const markCount = Object.keys(marks).length;
  const facts = [
    ...names,
    counted(Object.keys(concepts).length, "concept"),
    markCount > 0 && counted(markCount, "mark"),
    review?.blind && "first read blind",
    when((review ?? unsaved).time),
  ];
  const warning = unsaved && el("small", { className: "unsaved" }, review ? "Has changes that are not saved" : "Not saved");
  const item = el(
    "li",
    {},
    keptPicture(bench, { checksum: reading.image }),
    el("div", { className: "about" }, el("b", {}, title), el("small", {}, facts.filter(Boolean).join(" · ")), warning),
    el("button", { ariaLabel: `Open: ${title}`, onclick: () => open(reading) }, "Open"),
    el("button", { className: "quiet", ariaLabel: `Delete: ${title}`, onclick: () => remove(bench, reading) }, "Delete"),
  );
  item.dataset.words = [title, ...names].filter(Boolean).join(" ");
  return item;
}

/** Work that began in a list is opened there. */
function open({ image, unsaved }) {
  if (unsaved?.worklist) go({ screen: "desk", worklist: unsaved.worklist }, { place: { image } });
  else go({ screen: "desk", image });
}

async function remove(bench, { image, stamp, unsaved_stamp: seen, review }) {
  const title = review ? "Delete your review?" : "Delete your unsaved answers?";
  if (!(await confirmLoss(title, deletionNote(review), "Delete"))) return;
  await attempt(`delete ${image}`, "The deletion is not confirmed.", async () => {
    try {
      await bench.delete({ checksum: image }, stamp, seen);
    } finally {
      if (!$("reviews").hidden) await reload();
    }
  });
}

function filter() {
  for (const item of $("review-rows").children) {
    item.hidden = !matches(item.dataset.words, $("review-search").value);
  }
}

defineScreen("reviews", load);
$("review-search").oninput = filter;
