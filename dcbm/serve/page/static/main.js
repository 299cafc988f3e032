// Starts the page, and wires up its header.

import { attempt } from "./banners.js";
import { openWork } from "./desk.js";
import "./disagreements-view.js";
import { $ } from "./dom.js";
import { acceptImages, openSource } from "./intake.js";
import { listenToKeys } from "./keys.js";
import { ignoreRepeatedPresses } from "./presses.js";
import "./reviews-view.js";
import { go, reload } from "./screens.js";
import { askName, startSession } from "./session.js";

function changeModel(model) {
  const image = openWork()?.image;
  if (image && !image.worklist) openSource({ ...image, name: image.filename, load: () => image.blob }, model);
  else go({ screen: "start", model });
}

async function start() {
  await startSession();
  for (const screen of ["start", "reviews", "disagreements"]) $(`to-${screen}`).onclick = () => go({ screen });
  $("model").onchange = ({ target }) => changeModel(target.value);
  // The desk shows one person's answers, so it is left before another takes over.
  $("who").onclick = async () => {
    if ($("who").ariaDisabled === "true" || (openWork() && !(await go({ screen: "start" })))) return;
    if (await askName()) reload();
  };
  acceptImages();
  listenToKeys();
  await reload();
}

ignoreRepeatedPresses();
attempt("open", "The page cannot start.", start);
