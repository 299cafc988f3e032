// Errors and notices. They float over the work, and never replace it.

import { $, el, say } from "./dom.js";

const problems = new Map();

/** Each `task` has at most one problem, which stays until that task works or its banner is closed. */
export function showProblem(task, text, retry) {
  clearProblem(task);
  const close = () => clearProblem(task);
  const again = () => {
    close();
    retry();
  };
  const banner = el(
    "div",
    { className: "banner bad" },
    el("p", {}, text),
    retry && el("button", { onclick: again }, "Try again"),
    el("button", { className: "quiet", onclick: close }, "Close"),
  );
  problems.set(task, banner);
  $("problems").append(banner);
}

export function clearProblem(task) {
  problems.get(task)?.remove();
  problems.delete(task);
}

/** Runs `action`. If it fails, says `failure` with the cause, and offers the very same action again. */
export async function attempt(task, failure, action) {
  clearProblem(task);
  try {
    await action();
  } catch (error) {
    showProblem(task, `${failure} ${error.message}`, error.passing && (() => attempt(task, failure, action)));
  }
}

export function showNotice(text) {
  $("notice").hidden = !text;
  say($("notice").querySelector("p"), text);
}

$("notice").querySelector("button").onclick = () => showNotice("");
