// The inputs: what is known of the case before its image is read, and what each does to the answer.

import { $, el, redraw, say } from "./dom.js";
import { plain } from "./words.js";

let work = null;
let shown = null; // the inputs that the fields were last set to

export function showInputs(open) {
  work = open;
  const { inputs } = work.description;
  $("inputs").hidden = !inputs.length;
  redraw($("input-rows"), inputs, () => ((shown = null), inputs.map(row)));
  inputs.forEach(({ name }, at) => {
    const [, field, effect] = $("input-rows").children[at].children;
    // An answer that arrives must not undo what is being typed.
    if (shown !== work.said.inputs) field.value = work.said.inputs.get(name) ?? "";
    const words = work.blind || !work.current ? "" : work.answer.inputs[at].effect;
    say(effect, field.validity.valid ? words.slice(name.length).replace(/^.*?: /, "") : "Give a plain number, such as 12.5.");
  });
  shown = work.said.inputs;
}

function row({ name, values }) {
  const field = values
    ? el("select", {}, new Option("Not known", ""), ...values.map((value) => new Option(plain(value), value)))
    : el("input", { type: "number", step: "any", min: -1e14, max: 1e14, placeholder: "Not known", autocomplete: "off" });
  field.onchange = () => {
    if (!field.validity.valid) return showInputs(work);
    work.give(name, field.value === "" ? null : values ? field.value : field.valueAsNumber);
  };
  // A shortcut may save before the field is left.
  field.onkeydown = ({ key }) => ["Control", "Meta"].includes(key) && field.onchange();
  field.ariaLabel = plain(name);
  return el("label", {}, el("span", {}, plain(name)), field, el("small", { role: "status" }));
}
