// The first screen: the worklists, and the ways to bring an image.

import { attempt } from "./banners.js";
import { $, bar, confirmLoss, el, say } from "./dom.js";
import { showGaps } from "./gaps-view.js";
import { showSamples } from "./intake.js";
import { defineScreen, go, reload } from "./screens.js";
import * as service from "./service.js";
import { currentBench, currentModel } from "./session.js";
import { counted } from "./words.js";

const DELETION = "Its images, and everyone’s unsaved answers on them, are deleted. Saved reviews stay, each with its image.";

export async function loadStart() {
  const bench = currentBench();
  const [worklists, description] = await Promise.all([bench.worklists(), service.describe(bench.model)]);
  const draw = () => {
    say($("start-title"), description.version === 0 ? "Label the first images" : "See what the model sees, and put it right");
    $("worklists").hidden = !worklists.length;
    $("worklist-rows").replaceChildren(...worklists.map((worklist) => row(bench, worklist)));
    $("drop").hidden = Boolean(description.vector_width);
    $("takes-vectors").hidden = !description.vector_width;
    $("missing").hidden = !description.gaps?.some(({ sides }) => sides[0].images.length);
    $("all-gaps").onclick = () => showGaps(description);
    showSamples(bench.model);
  };
  return { draw };
}

function row(bench, worklist) {
  const { name, done, total, created } = worklist;
  // Until the reader has given a name, the service counts anyone's reviews, which says nothing of their own share.
  const isCounted = Boolean(bench.reviewer) || !worklist.everyone_reads_all;
  const count = isCounted ? [`${done} of ${total} done`, bar(done / total, "done")] : [`${total} for each reader`];
  const verb = !isCounted ? "Start" : done === total ? "Open" : done ? "Continue" : "Start";
  const open = () => go({ screen: worklist.asks ? "questions" : "desk", worklist: name });
  return el(
    "li",
    {},
    el("div", { className: "about" }, el("b", {}, name), el("small", {}, manner(worklist))),
    created && el("div", { className: "count" }, ...count),
    created && el("button", { className: "primary", ariaLabel: `${verb} ${name}`, onclick: open }, verb),
    el("button", { className: "quiet", ariaLabel: `Delete ${name}`, onclick: () => remove(bench, worklist) }, "Delete"),
  );
}

function manner({ created, total, everyone_reads_all: everyoneReadsAll, blind, asks }) {
  if (!created) return "Unfinished: its images are being stored, or that was cut short. Some are kept.";
  if (asks) return asks;
  const reading = [everyoneReadsAll ? "Everyone reads all" : "Shared out", blind && "blind"].filter(Boolean).join(", ");
  return `${reading}. Keeps ${counted(total, "image")} until it is deleted.`;
}

async function remove(bench, { name, asks }) {
  const loss = asks ? "Its questions are deleted. The answers stay." : DELETION;
  if (!(await confirmLoss(`Delete the worklist ${name}?`, loss, "Delete"))) return;
  await attempt(`delete ${name}`, `The deletion of ${name} is not confirmed.`, async () => {
    await bench.deleteWorklist(name);
    if (!$("start").hidden) await reload();
  });
}

defineScreen("start", loadStart);
$("shuffle").onclick = () => showSamples(currentModel());
