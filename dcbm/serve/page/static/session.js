// Which model is in use, and who is reviewing.

import { $, ask, kept, say } from "./dom.js";
import * as service from "./service.js";

let reviewer = "";
let isNamedByProxy = false;

export async function startSession() {
  const [models, identity] = await Promise.all([service.models(), service.identity()]);
  $("model").replaceChildren(...models.map(({ name }) => new Option(name)));
  $("model").hidden = models.length < 2;
  useModel(kept("localStorage", "model"));
  isNamedByProxy = identity.reviewer !== null;
  // A typed name lasts only as long as the tab, since whoever opens the next may be a colleague.
  reviewer = identity.reviewer ?? kept("sessionStorage", "reviewer");
  showReviewer();
}

/** One that is not served gives way to the first that is. */
export function useModel(name) {
  $("model").selectedIndex = Math.max(0, [...$("model").options].findIndex(({ value }) => value === name));
  kept("localStorage", "model", $("model").value);
}

export const currentModel = () => $("model").value;

/** For what needs no name. */
export const currentBench = () => service.workbench(currentModel(), reviewer);

/** Asks for the name if there is none yet. */
export async function namedBench() {
  if (!reviewer && !(await askName())) throw new service.ServiceError("Reviews need your name.", 0, true);
  return currentBench();
}

/** Resolves to whether a name was given. */
export async function askName() {
  $("reviewer").value = reviewer;
  if (isNamedByProxy || !(await ask($("name-dialog")))) return false;
  reviewer = $("reviewer").value.trim();
  showReviewer();
  return true;
}

function showReviewer() {
  if (!isNamedByProxy) kept("sessionStorage", "reviewer", reviewer);
  say($("who"), reviewer || "Give your name");
  $("who").title = isNamedByProxy ? "You are signed in under this name" : "Change who is reviewing";
  $("who").ariaDisabled = String(isNamedByProxy);
  $("who").hidden = false;
}
