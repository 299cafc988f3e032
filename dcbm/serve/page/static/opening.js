// Fetching all that the desk needs for one image, from a file, a worklist or the reviewer's own work.

import { el } from "./dom.js";
import { latestSaid, Saving } from "./saving.js";
import * as service from "./service.js";
import { Work } from "./work.js";

/** `source` is {name, load, sample?}, where `load` resolves to a Blob and `sample` is {model, image, label}. */
export async function openFile(bench, { name, load, sample }) {
  const blob = await load();
  const [asked, described] = [bench.findReading(blob), service.describe(bench.model)];
  const [reading, first, description] = await Promise.all([
    asked,
    unlessBlind(asked, described, () => service.predict(bench.model, { blob, sample })),
    described,
  ]);
  const image = { checksum: reading.image, ...named(name, reading), sample, blob, url: await displayUrl(description, blob) };
  return begin(bench, image, reading, description, first);
}

/** `image` is {checksum, name?, worklist?, sample?}. */
export async function openKept(bench, image) {
  const [asked, picture, { sample }] = [bench.reading(image), bench.picture(image), image];
  const described = service.describe(bench.model);
  const predict = async () => (sample ? service.predict(bench.model, { blob: await picture, sample }) : bench.prediction(image));
  const [reading, blob, first, description] = await Promise.all([
    asked,
    picture,
    unlessBlind(asked, described, predict),
    described,
  ]);
  return begin(bench, { ...image, ...named(image.name, reading), blob, url: await displayUrl(description, blob) }, reading, description, first);
}

/** The `filename` is stored with the work, and the `name` is shown. */
function named(given, { unsaved, review }) {
  const filename = given || unsaved?.filename || review?.filename || "";
  return { filename, name: filename || "An image without a file name" };
}

/** The model is asked nothing about an image that waits in a blind list, by whichever way it is opened. Version 0 is no model. */
async function unlessBlind(reading, description, predict) {
  const [{ blind }, { version }] = await Promise.all([reading, description]);
  return blind || version === 0 ? null : predict();
}

function begin(bench, image, reading, description, first) {
  return new Saving(bench, new Work(description, image, latestSaid(bench, image, reading), first), reading);
}

/** A URL of the image as the model sees it. The service converts what this browser cannot show, or would show otherwise. */
async function displayUrl({ name, rendering }, blob) {
  const url = URL.createObjectURL(blob);
  const isShown = !rendering && (await el("img", { src: url }).decode().then(() => true, () => false));
  if (isShown) return url;
  URL.revokeObjectURL(url);
  return URL.createObjectURL(await service.preview(name, blob));
}
