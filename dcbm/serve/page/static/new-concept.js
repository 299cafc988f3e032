// Naming the concept that a gap lacks.

import { $, el, say } from "./dom.js";
import "./questions-view.js";
import { go } from "./screens.js";
import { namedBench } from "./session.js";

/**
 * The fields lie in the dialog's own form, which Enter would close.
 * @param {number} gap The model's, counted from 1.
 */
export function conceptFields(gap) {
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    add();
  };
  const name = el("input", { maxLength: 200, autocomplete: "off", onkeydown });
  const values = el("input", { placeholder: "Leave empty for yes or no", autocomplete: "off", onkeydown });
  const ordered = el("input", { type: "checkbox" });
  const problem = el("p", { className: "refusal", role: "alert" });

  async function add() {
    const listed = String(values.value).split(",").map((value) => value.trim()).filter(Boolean);
    say(problem, "");
    try {
      const bench = await namedBench();
      const made = await bench.addConcept({ name: name.value, values: listed, ordered: ordered.checked, gap });
      /** @type {HTMLDialogElement} */ ($("gaps-dialog")).close();
      await go({ screen: "questions", worklist: made.name });
    } catch (error) {
      say(problem, /** @type {Error} */ (error).message);
    }
  }

  return el(
    "div",
    { className: "new-concept" },
    el("label", {}, "What tells the two rows apart?", name),
    el("label", {}, "Its values, with commas between", values),
    el("label", { className: "option" }, ordered, "Low to high"),
    el("button", { type: "button", className: "primary", onclick: add }, "Add the concept"),
    problem,
  );
}
