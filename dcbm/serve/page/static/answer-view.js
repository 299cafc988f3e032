// The model's label, or that it abstains, and how far its concepts explain that.

import { ranked } from "./attributes.js";
import { $, el, redraw, say } from "./dom.js";
import { listed, percent, plain, spaced } from "./words.js";

const BLIND = "Give your own answers first. The model’s are shown once you have saved.";
const UNTRAINED = "Your answers are what the first model will learn from.";

export function showAnswer(work) {
  const { answer, first, blind } = work;
  $("blind").hidden = !blind;
  $("model-answer").hidden = blind;
  say($("blind"), work.untrained ? UNTRAINED : BLIND);
  if (blind) return say($("answer-title"), work.untrained ? "No model yet" : "Blind reading");
  const isMoved = inWords(answer) !== inWords(first);
  const title = `${answer.abstains ? "The model’s best guess" : "The model’s answer"}${answer === first ? "" : ", given yours"}`;
  say($("answer-title"), work.current || work.busy ? title : "Not up to date");
  $("model-answer").classList.toggle("behind", !work.current);
  say($("label"), ($("label").title = plain(answer.label)));
  say($("sureness"), percent(answer.probabilities[answer.label]));
  say($("before"), isMoved ? `Before: ${inWords(first)}.` : "");
  showSentence($("threshold"), threshold(answer));
  showSentence($("cautions"), answer.cautions.length ? ["Mind the picture.", answer.cautions.join(" ")] : null);
  showSentence($("abstains"), abstention(answer));
  showSentence($("explained"), explanation(answer));
  $("explained").classList.toggle("against", !answer.explained);
}

function inWords({ label, probabilities, threshold }) {
  return `${plain(label)}, ${percent(probabilities[label])}${threshold === null ? "" : ", chosen by a threshold"}`;
}

/** `parts` is [headline, detail], or null for nothing to say. */
function showSentence(element, parts) {
  element.hidden = !parts;
  redraw(element, parts, () => (parts ? [el("b", {}, parts[0]), " ", parts[1]] : []));
}

function threshold(answer) {
  if (answer.why_this_grade) return ["Chosen by a threshold.", spaced(answer.why_this_grade)];
  if (answer.threshold === null) return null;
  const [[likeliest, chance]] = ranked(answer);
  const rule = `For this label, ${percent(answer.threshold)} is enough.`;
  return ["Chosen by a threshold.", `${rule} ${plain(likeliest)} is likelier (${percent(chance)}).`];
}

function abstention({ abstains, candidates, unfamiliar }) {
  if (unfamiliar) return ["The model leaves this to you.", "The image is unlike those that it learned from."];
  return abstains ? ["The model leaves this to you.", `It cannot exclude ${listed(candidates.map(plain))}.`] : null;
}

function explanation({ explained, explanation, leakage }) {
  if (explanation === null) return ["Not explained.", "This kind of model does not decide by concepts."];
  if (!explained) return ["Not explained.", spaced(explanation)];
  return [leakage === null ? "Explained." : "Explained by scores.", spaced(explanation)];
}
