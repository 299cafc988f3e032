// Where images come from: a drop, a paste, the file picker, or the samples.

import { showNotice } from "./banners.js";
import { $, el } from "./dom.js";
import { makeWorklist } from "./new-worklist.js";
import { go } from "./screens.js";
import * as service from "./service.js";

const NO_FILE = "That was a link or some text, not a file. Save the image on your computer, then drop the file here.";

/** `source` is {name, load, sample?}, where `load` resolves to a Blob. */
export const openSource = (source, model) => go({ screen: "desk", model }, { source, name: source.name || undefined });

export function acceptImages() {
  $("pick").onclick = () => $("file").click();
  $("file").onchange = ({ target }) => {
    take(target.files);
    target.value = ""; // so that the same file can be picked again
  };
  addEventListener("paste", ({ clipboardData: { files, types }, target }) => {
    // A spreadsheet copies a cell both as text and as a picture of it.
    if (!(target instanceof HTMLInputElement && types.includes("text/plain"))) take(files);
  });
  addEventListener("dragleave", () => document.body.classList.remove("dropping"));
  addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", event.dataTransfer.types.includes("Files"));
  });
  addEventListener("drop", (event) => {
    event.preventDefault(); // the browser would leave the page for what was dropped
    document.body.classList.remove("dropping");
    take(event.dataTransfer.files);
  });
}

function take(files) {
  if (!files.length) return showNotice(NO_FILE);
  if (document.querySelector("dialog[open]")) return showNotice("Close the dialog first, then bring the image again.");
  const sources = [...files].map(fileSource);
  sources.sort((one, other) => one.name.localeCompare(other.name, undefined, { numeric: true }));
  if (sources.length === 1) openSource(sources[0]);
  else makeWorklist(sources);
}

/** The bytes are copied, so that the review can be saved even if the file is moved in the meantime. */
function fileSource(file) {
  const load = async () => {
    try {
      return new File([await file.arrayBuffer()], file.name, { type: file.type });
    } catch {
      throw new Error("It is a folder, or the file was moved. Choose the image files themselves.");
    }
  };
  return { name: file.name, load };
}

let latestDraw = 0;
let sampledModel = null;

/** A workspace need not hold the model's dataset. The page then offers no samples. */
export async function showSamples(model) {
  const draw = ++latestDraw;
  if (model !== sampledModel) $("samples").hidden = true;
  sampledModel = model;
  const samples = await service.samples(model).catch(() => []);
  if (draw !== latestDraw) return;
  const button = ({ number, image, label, thumbnail }) => {
    const source = { name: `Sample ${number}`, sample: { model, image, label }, load: () => service.sample(model, number) };
    return el("button", { onclick: () => openSource(source, model) }, el("img", { src: thumbnail, alt: source.name }));
  };
  $("samples").hidden = !samples.length;
  $("sample-list").replaceChildren(...samples.map(button));
}
