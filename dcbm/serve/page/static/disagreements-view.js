// Where reviewers disagree, side by side, and settling it.

import { attributesOf } from "./attributes.js";
import { attempt } from "./banners.js";
import { $, el, say } from "./dom.js";
import { zoomablePicture } from "./pictures.js";
import { defineScreen, reload } from "./screens.js";
import * as service from "./service.js";
import { namedBench } from "./session.js";
import { answerWord, counted, plain, titled, when } from "./words.js";

/** By image, in the order on show. A card stays, with what was chosen on it, for as long as its reviews are the same. */
let cards = new Map();

async function load(_route, { fromAddress }) {
  const bench = await namedBench();
  const [report, description] = await Promise.all([bench.disagreements(), service.describe(bench.model)]);
  const words = { labels: description.classes, attributes: attributesOf(description) };
  const draw = () => {
    say($("disagreement-count"), overview(report));
    showCards(bench, report.disagreements, words, fromAddress);
    showAgreement(report);
  };
  return { draw };
}

/** With `inPlace`, a card that has just been settled does not move away from under the hand. */
function showCards(bench, disputes, words, inPlace) {
  const before = cards;
  const byImage = new Map(disputes.map((dispute) => [dispute.image, dispute]));
  const order = new Set([...(inPlace ? before.keys() : []), ...byImage.keys()]);
  cards = new Map();
  for (const image of [...order].filter((each) => byImage.has(each))) {
    const signature = JSON.stringify([bench.model, bench.reviewer, byImage.get(image)]);
    const isSame = before.get(image)?.signature === signature;
    cards.set(image, isSame ? before.get(image) : { signature, element: card(bench, byImage.get(image), words) });
  }
  $("disputes").replaceChildren(...[...cards.values()].map(({ element }) => element));
}

function overview({ disagreements, withheld }) {
  const open = disagreements.filter(({ settled }) => !settled).length;
  const hidden = withheld ? ` Not shown: ${counted(withheld, "image")} that you have still to read blind.` : "";
  if (!open) return `There is nothing to settle.${hidden}`;
  return `Reviewers disagree on ${counted(open, "image")}. An image stays out of training until it is settled.${hidden}`;
}

function card(bench, dispute, words) {
  const topics = topicsOf(dispute, words);
  const heads = dispute.reviews.map((review) => {
    return el("th", { scope: "col" }, review.reviewer, el("small", {}, when(review.time)));
  });
  const filename = dispute.reviews.find((review) => review.filename)?.filename;
  const head = el("tr", {}, el("td", {}, el("small", {}, filename)), ...heads, el("th", { scope: "col" }, dispute.settled ? "Settled as" : "Settle as"));
  const rows = topics.map((topic) => topicRow(topic, dispute.settled));
  const table = el("table", {}, el("thead", {}, head), el("tbody", {}, ...rows));
  const form = el("form", {}, el("div", { className: "answers" }, table), actions(bench, dispute));
  form.onsubmit = (event) => {
    event.preventDefault();
    if (!dispute.settled) settle(bench, dispute, topics);
  };
  return el("article", { className: "card dispute", tabIndex: -1 }, zoomablePicture(() => bench.picture({ checksum: dispute.image })), form);
}

/** The label and each disputed attribute: what each reviewer `said`, the `options`, and the one `chosen` so far. */
function topicsOf({ reviews, attributes, settlement }, words) {
  const labels = reviews.map(({ label }) => label);
  const agreed = new Set(labels).size === 1 ? labels[0] : undefined;
  const topics = [{ title: "Label", said: labels, options: words.labels, chosen: settlement?.label ?? agreed, word: plain }];
  for (const name of attributes) {
    const answerOf = (review) => new Map(Object.entries(review?.concepts ?? {})).get(name);
    const options = words.attributes.get(name)?.options ?? [];
    const asides = reviews.map((review) => aside(review, name, options));
    const answers = { said: reviews.map(answerOf), asides, chosen: answerOf(settlement) };
    topics.push({ name, title: titled(name).title, options: options.map(({ value }) => value), ...answers, word: answerWord });
  }
  for (const topic of topics) {
    topic.options = [...new Set([...topic.options, ...topic.said, topic.chosen])].filter((value) => value !== undefined);
  }
  return topics;
}

/** What a review says of an attribute, beside an answer or in place of one. */
function aside({ concepts, unsure }, name, options) {
  if (Object.hasOwn(concepts, name)) return unsure.includes(name) ? " unsure" : "";
  const denied = options.filter(({ concept }) => concepts[concept] === false).map(({ word }) => `not ${word}`);
  return denied.join(", ") || "no answer";
}

function topicRow(topic, isSettled) {
  const { name, title, said, asides = [], options, word } = topic;
  const select = el("select", { ariaLabel: `Settle ${title} as`, required: name === undefined });
  select.append(new Option(select.required ? "Choose" : "Leave unknown", ""));
  select.append(...options.map((value, at) => new Option(word(value), at)));
  const buttons = said.map((value) => value !== undefined && el("button", { type: "button", onclick: () => choose(value) }, word(value)));
  const choose = (chosen) => {
    topic.chosen = chosen;
    select.selectedIndex = options.indexOf(chosen) + 1;
    buttons.forEach((button, at) => button && (button.ariaPressed = String(said[at] === chosen)));
  };
  select.onchange = () => choose(options[select.selectedIndex - 1]);
  choose(topic.chosen);
  const cells = buttons.map((button, at) => el("td", {}, isSettled ? button.textContent : button, el("small", {}, asides[at])));
  const outcome = el("b", { className: "yours" }, topic.chosen === undefined ? "unknown" : word(topic.chosen));
  return el("tr", {}, el("th", { scope: "row" }, title), ...cells, el("td", {}, isSettled ? outcome : select));
}

function actions(bench, { image, settlement, settled }) {
  const by = settlement && `Settled by ${settlement.reviewer} on ${when(settlement.time)}`;
  const reopen = () => change(image, "Reopening is not confirmed.", () => bench.reopen(image));
  const parts = settled
    ? [el("small", {}, `${by}.`), el("button", { type: "button", className: "quiet", onclick: reopen }, "Reopen")]
    : [
        el("button", { className: "primary" }, "Settle"),
        el("small", {}, by ? `${by}, but a later review differs.` : "Press the right answers. The reviews themselves stay as they are."),
      ];
  return el("div", { className: "actions" }, ...parts);
}

function settle(bench, { image, reviews, settlement }, [label, ...attributes]) {
  const answers = attributes.filter(({ chosen }) => chosen !== undefined).map(({ name, chosen }) => [name, chosen]);
  const stamps = [...reviews, settlement].filter(Boolean).map(({ id, revision }) => `${id}.${revision}`);
  const body = { label: label.chosen, concepts: Object.fromEntries(answers), stamps };
  change(image, "The settlement is not confirmed.", () => bench.settle(image, body));
}

function change(image, failure, send) {
  return attempt(`settle ${image}`, failure, async () => {
    const outdated = await send().then(
      () => false,
      (error) => error.status === 409 || Promise.reject(error),
    );
    if (!$("disagreements").hidden && (await reload())) cards.get(image)?.element.focus({ preventScroll: true });
    if (outdated) throw new Error("A review of that image changed meanwhile. Look at it again.");
  });
}

function showAgreement({ label, attributes }) {
  const ordered = Object.entries(attributes).sort(([, one], [, other]) => other.share - one.share);
  const row = (title, { share, pairs }) => {
    const cells = [`${Math.round(100 * (1 - share))}%`, String(pairs)].map((text) => el("td", {}, text));
    return el("tr", {}, el("th", { scope: "row" }, title), ...cells);
  };
  $("agreement").hidden = !label.pairs;
  const rows = ordered.map(([name, agreement]) => row(titled(name).title, agreement));
  $("agreement").querySelector("tbody").replaceChildren(row("Label", label), ...rows);
}

defineScreen("disagreements", load);
