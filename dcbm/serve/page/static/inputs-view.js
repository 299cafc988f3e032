// The inputs: what is known of the case before its image is read, and what each does to the answer.

import { $, el, redraw, say } from "./dom.js";
import { plain } from "./words.js";

/** @import { Work } from "./work.js" */

/** @type {Work} */
let work;
/** The inputs that the fields were last set to. @type {Map<string, number | string> | null} */
let shown = null;

/** @param {Work} open */
export function showInputs(open) {
  work = open;
  /** @type {{name: string, values: string[] | null}[]} */
  const inputs = work.description.inputs;
  $("inputs").hidden = inputs.length === 0;
  redraw($("input-rows"), inputs, () => {
    shown = null;
    return inputs.map(row);
  });
  for (const [at, { name }] of inputs.entries()) {
    const [field, effect] = [fieldAt(at), $("input-rows").children[at].lastElementChild];
    // An answer that arrives must not undo what is being typed.
    if (shown !== work.said.inputs) field.value = String(work.said.inputs.get(name) ?? "");
    say(effect, field.validity.valid ? effectOf(at) : "Give a plain number, such as 12.5.");
  }
  shown = work.said.inputs;
}

/** @param {string} name */
export function revealInput(name) {
  const at = work.description.inputs.findIndex((/** @type {{name: string}} */ own) => own.name === name);
  fieldAt(at).focus();
}

/** @param {number} at */
function fieldAt(at) {
  return /** @type {HTMLInputElement | HTMLSelectElement} */ ($("input-rows").children[at].children[1]);
}

/** Without the name and the value, which stand beside it. @param {number} at */
function effectOf(at) {
  if (work.blind || !work.current) return "";
  const { name, value, effect } = work.answer.inputs[at];
  return effect.slice(effect.indexOf(": ", name.length + (typeof value === "string" ? value.length : 0)) + 2);
}

/** @param {{name: string, values: string[] | null}} input */
function row({ name, values }) {
  const field = values
    ? el("select", {}, new Option("Not known", ""), ...values.map((value) => new Option(plain(value), value)))
    : el("input", { type: "number", step: "any", min: -1e14, max: 1e14, placeholder: "Not known" });
  const give = () => {
    if (!field.validity.valid) showInputs(work);
    else if (field.value === "") work.give(name, null);
    else work.give(name, values ? field.value : field.valueAsNumber);
  };
  field.onchange = give;
  // A shortcut may save before the field is left.
  field.onkeydown = (/** @type {KeyboardEvent} */ { key }) => {
    if (key === "Control" || key === "Meta") give();
  };
  Object.assign(field, { ariaLabel: plain(name), autocomplete: "off" });
  return el("label", {}, el("span", {}, plain(name)), field, el("small", { role: "status" }));
}
