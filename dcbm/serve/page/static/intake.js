// Where images come from: a drop, a paste, the file picker, or the samples.
// A source is {name, load, datasetLabel?}, where `load` resolves to a Blob.

import { $, el } from "./dom.js";
import * as service from "./service.js";

/** `take` is given a list of sources. */
export function acceptImages(take) {
  const takeFiles = (files) => {
    const inOrder = [...files].sort((one, other) => one.name.localeCompare(other.name, undefined, { numeric: true }));
    if (inOrder.length && !document.querySelector("dialog[open]")) take(inOrder.map(fileSource));
  };
  $("pick").onclick = () => $("file").click();
  $("file").onchange = ({ target }) => {
    takeFiles(target.files);
    target.value = ""; // so that the same file can be picked again
  };
  addEventListener("paste", ({ clipboardData: { files, types }, target }) => {
    // A spreadsheet copies a cell both as text and as a picture of it.
    if (!(target instanceof HTMLInputElement && types.includes("text/plain"))) takeFiles(files);
  });
  addEventListener("dragleave", () => document.body.classList.remove("dropping"));
  addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", event.dataTransfer.types.includes("Files"));
  });
  addEventListener("drop", (event) => {
    event.preventDefault(); // the browser would leave the page for what was dropped
    document.body.classList.remove("dropping");
    takeFiles(event.dataTransfer.files);
  });
}

/** The bytes are copied, so that the review can be saved even if the file is moved in the meantime. */
function fileSource(file) {
  const load = async () => {
    try {
      return new Blob([await file.arrayBuffer()], { type: file.type });
    } catch {
      throw new Error("It is a folder, or the file was moved. Choose the image files themselves.");
    }
  };
  return { name: file.name, load };
}

let latestDraw = 0;

/** A workspace need not hold the model's dataset. The page then offers no samples. */
export async function showSamples(model, take) {
  const draw = ++latestDraw;
  const samples = await service.samples(model).catch(() => []);
  if (draw !== latestDraw) return;
  const button = ({ number, label, thumbnail }) => {
    const source = { name: `Sample ${number}`, datasetLabel: label, load: () => service.sample(model, number) };
    return el("button", { onclick: () => take([source]) }, el("img", { src: thumbnail, alt: source.name }));
  };
  $("samples").hidden = !samples.length;
  $("sample-list").replaceChildren(...samples.map(button));
}

/** A URL that this browser can show. Most cannot show TIFF, which the service then converts. */
export async function displayUrl(blob) {
  const url = URL.createObjectURL(blob);
  try {
    await el("img", { src: url }).decode();
    return url;
  } catch {
    URL.revokeObjectURL(url);
    return URL.createObjectURL(await service.preview(blob));
  }
}
