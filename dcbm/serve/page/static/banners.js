// Errors and notices. They sit above the work, and never replace it.

import { $, say } from "./dom.js";

const [retryButton, closeButton] = $("problem").querySelectorAll("button");
const problems = new Map();

/** Each `task` has at most one problem, which stays until that task works or the banner is closed. */
export function showProblem(task, text, retry) {
  problems.delete(task);
  problems.set(task, { text, retry });
  drawLatest();
}

export function clearProblem(task) {
  problems.delete(task);
  drawLatest();
}

export function showNotice(text) {
  $("notice").hidden = !text;
  say($("notice").querySelector("p"), text);
}

function drawLatest() {
  const [task, problem] = [...problems].at(-1) ?? [];
  $("problem").hidden = !problem;
  if (!problem) return;
  say($("problem").querySelector("p"), problem.text);
  retryButton.hidden = !problem.retry;
  closeButton.onclick = () => clearProblem(task);
  retryButton.onclick = () => {
    clearProblem(task);
    problem.retry();
  };
}

$("notice").querySelector("button").onclick = () => showNotice("");
