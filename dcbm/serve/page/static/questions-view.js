// A worklist of questions about the dataset's own images, several to a screen. Each answer is saved as it is given.

import { attempt } from "./banners.js";
import { $, bar, el, say } from "./dom.js";
import { zoomablePicture } from "./pictures.js";
import { defineScreen, go } from "./screens.js";
import { namedBench } from "./session.js";
import { plain, spaced } from "./words.js";

/**
 * @typedef {ReturnType<typeof import("./service.js").workbench>} Bench
 * @typedef {{done: number, total: number}} Count
 * @typedef {object} Question
 * @property {string} image
 * @property {string | null} concept
 * @property {string[]} values
 * @property {string | null} given
 * @property {string | null} suggested
 * @property {boolean} answered
 * @property {string | null} value
 * @property {boolean} answered_by_another
 * @typedef {{name: string, purpose: keyof typeof HOW, screen: number, screens: number, next_open: number | null}} Place
 * @typedef {Count & Place & {questions: Question[]}} Screen
 * @typedef {string | null | undefined} Said Null is "cannot tell", and undefined is no answer.
 */

const MAX_BUTTONS = 6;
const WAIT_FOR_SAVES_MS = 3000;
const CANNOT_TELL = "Cannot tell";
const HOW = {
  concept: "Answer from the picture alone. Stop when the gain levels off.",
  audit: "The model doubts what the table says of these. It errs too, so go by the picture.",
  "test rows": "These test images are read blind, in random order.",
};

/** @type {Promise<unknown>} */
let saving = Promise.resolve();
let unsent = 0;

/**
 * One after another, so that the last press on a question is the one that is kept.
 * @param {() => Promise<Count>} request
 */
function inTurn(request) {
  unsent += 1;
  const sent = saving.then(request).finally(() => {
    unsent -= 1;
  });
  saving = sent.catch(() => {});
  return sent;
}

/** @param {{worklist: string, page?: string | number}} route */
async function loadQuestions({ worklist, page }) {
  const bench = await namedBench();
  await Promise.race([saving, new Promise((wake) => setTimeout(wake, WAIT_FOR_SAVES_MS))]);
  const screen = await bench.questions(worklist, page ? Math.max(0, Number(page) - 1 || 0) : undefined);
  return { route: { screen: "questions", worklist, page: screen.screen + 1 }, draw: () => draw(bench, screen) };
}

/** @type {(bench: Bench, screen: Screen) => void} */
function draw(bench, screen) {
  const { name, purpose, questions } = screen;
  const count = el("div", { className: "count", role: "status" });
  const gain = el("p", { id: "gain", role: "status", hidden: purpose !== "concept" });
  const showGain = oneAtATime(async () => say(gain, (await bench.gain(name)).summary));
  /** @param {Count} count */
  const update = ({ done, total }) => {
    count.replaceChildren(`${done} of ${total} answered`, bar(done / total, "done"));
    if (purpose === "concept") attempt("gain", "The gain cannot be shown.", showGain);
  };
  const title = purpose === "concept" ? `${plain(questions[0].concept)}?` : name;
  $("questions").replaceChildren(
    el("div", { className: "heading" }, el("h2", { id: "questions-title", tabIndex: -1 }, title), count),
    el("p", { className: "muted" }, `${HOW[purpose]} Each answer is saved at once; press it again to take it back.`),
    gain,
    el("ul", { id: "question-cards" }, ...questions.map((question, at) => card(bench, screen, question, at, update))),
    steps(screen),
  );
  $("questions").parentElement.scrollTo(0, 0);
  update(screen);
}

/**
 * Calls that come while `work` runs are answered by one more run.
 * @param {() => Promise<void>} work
 */
function oneAtATime(work) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}

/** @param {Place} place */
function steps({ name, screen, screens, next_open: nextOpen }) {
  /** @type {(number: number | null, words: string, className?: string) => HTMLElement} */
  const to = (number, words, className = "") => {
    const exists = number !== null && number >= 0 && number < screens;
    const onclick = () => exists && go({ screen: "questions", worklist: name, page: number + 1 });
    return el("button", { className: `repeatable ${className}`, ariaDisabled: String(!exists), onclick }, words);
  };
  return el(
    "div",
    { className: "actions" },
    to(screen - 1, "Previous"),
    el("span", { className: "muted" }, `Screen ${screen + 1} of ${screens}`),
    to(screen + 1, "Next"),
    to(nextOpen, "Next unanswered", "primary"),
  );
}

/** @type {(bench: Bench, place: Place, question: Question, at: number, onSaved: (count: Count) => void) => HTMLElement} */
function card(bench, { name, purpose }, question, at, onSaved) {
  const { image, concept, given, suggested } = question;
  const topic = concept === null ? "Label" : plain(concept);
  const state = el("small", { className: "state" });
  let kept = question.answered ? question.value : undefined;
  let pressed = kept;
  let pending = 0;
  const show = () => {
    controls.show(pressed);
    const others = question.answered_by_another ? "A colleague has answered" : "";
    say(state, pending ? "Saving…" : kept === undefined ? others : "Saved");
  };
  /** @param {Said} value */
  const give = (value) =>
    attempt(`answer ${image} ${concept}`, `An answer about ${topic} may not be saved.`, async () => {
      pressed = value;
      pending += 1;
      show();
      try {
        const count = await inTurn(() =>
          value === undefined ? bench.withdrawAnswer(name, image, concept) : bench.answer(name, image, { concept, value }),
        );
        kept = value;
        onSaved(count);
      } finally {
        pending -= 1;
        if (!pending) pressed = kept;
        show();
      }
    });
  const controls = answerControls(question, `${topic}, image ${at + 1}`, (value) => give(value === pressed ? undefined : value));
  show();
  return el(
    "li",
    { className: "card" },
    zoomablePicture(() => bench.questionPicture(name, image), `image ${at + 1}`),
    purpose !== "concept" && el("b", {}, topic),
    given !== null && el("small", {}, `The table says ${spaced(given)}. The model suggests ${spaced(suggested)}.`),
    controls.element,
    state,
  );
}

/**
 * Buttons for a few values. Of many, only an audit's two get one, and a menu has them all.
 * @param {Question} question
 * @param {string} name
 * @param {(value: Said) => void} choose
 */
function answerControls({ values, given, suggested }, name, choose) {
  const areMany = values.length > MAX_BUTTONS;
  const inOrder = values.join() === "no,yes" ? ["yes", "no"] : values;
  const offered = [...inOrder.filter((value) => !areMany || value === given || value === suggested), null];
  const buttons = offered.map((value) =>
    el("button", { className: value === null ? "quiet" : "", onclick: () => choose(value) }, value === null ? CANNOT_TELL : plain(value)),
  );
  const options = areMany ? values.map((value) => new Option(plain(value))) : [];
  const onchange = () => choose(values[menu.selectedIndex - 1]);
  const menu = el("select", { ariaLabel: name, hidden: !areMany, onchange }, new Option("Choose…"), ...options);
  /** @param {Said} pressed */
  const show = (pressed) => {
    for (const [at, button] of buttons.entries()) button.ariaPressed = String(offered[at] === pressed);
    menu.selectedIndex = areMany ? values.indexOf(pressed) + 1 : 0;
  };
  return { element: el("div", { className: "answers", role: "group", ariaLabel: name }, menu, ...buttons), show };
}

defineScreen("questions", loadQuestions);
addEventListener("beforeunload", (event) => {
  if (unsent) event.preventDefault();
});
