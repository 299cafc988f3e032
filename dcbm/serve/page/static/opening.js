// Fetching all that the desk needs for one image, from a file, a worklist or the reviewer's own work.

import { el } from "./dom.js";
import { latestSaid, Saving } from "./saving.js";
import * as service from "./service.js";
import { Work } from "./work.js";

/** `source` is {name, load, sample?}, where `load` resolves to a Blob and `sample` is {image, label}. */
export async function openFile(bench, { name, load, sample }) {
  const blob = await load();
  const asked = bench.findReading(blob);
  const [reading, first, description] = await Promise.all([
    asked,
    unlessBlind(asked, () => service.predict(bench.model, { blob, sample })),
    service.describe(bench.model),
  ]);
  const image = { checksum: reading.image, name, sample, blob, url: await displayUrl(description, blob) };
  return begin(bench, image, reading, description, first);
}

/** `image` is {checksum, name?, worklist?, sample?}. */
export async function openKept(bench, image) {
  const [asked, picture, { sample }] = [bench.reading(image), bench.picture(image), image];
  const predict = async () => (sample ? service.predict(bench.model, { blob: await picture, sample }) : bench.prediction(image));
  const [reading, blob, first, description] = await Promise.all([
    asked,
    picture,
    unlessBlind(asked, predict),
    service.describe(bench.model),
  ]);
  const name = image.name ?? (reading.unsaved?.filename || "An image that you reviewed");
  return begin(bench, { ...image, name, blob, url: await displayUrl(description, blob) }, reading, description, first);
}

/** The model is asked nothing about an image that waits in a blind list, by whichever way it is opened. */
const unlessBlind = (reading, predict) => reading.then(({ blind }) => (blind ? null : predict()));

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
