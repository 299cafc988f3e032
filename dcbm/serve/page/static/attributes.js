// The service's answers, in the terms of the page: a yes/no concept or a whole group is one attribute.

import { spaced, titled } from "./words.js";

const SMALLEST_DOUBT = 0.03;

/**
 * By name. Each has its `options`, the one that is the `verdict`, and the `push` of all its concepts together.
 * Given a model's description in place of a prediction, there is no verdict and no push. Nor is there a verdict on
 * what the model cannot see, until the expert has given it. That has only a `guess`, which is a word.
 */
export function attributesOf(prediction) {
  const attributes = new Map();
  for (const concept of prediction.concepts) {
    const name = concept.group ?? concept.name;
    if (!attributes.has(name)) attributes.set(name, { name, ...titled(name), options: [], push: 0 });
    const attribute = attributes.get(name);
    attribute.push += concept.contribution ?? 0;
    attribute.modelLabelled ||= concept.model_labelled;
    attribute.doubted ||= concept.doubted;
    attribute.unseen = concept.unseen;
    const isAsserted = !concept.unseen || concept.corrected;
    if (!isAsserted) attribute.guess ??= optionsOf(concept).find((option) => option.present)?.word;
    attribute.options.push(...optionsOf(isAsserted ? concept : { ...concept, present: undefined }));
  }
  for (const attribute of attributes.values()) attribute.verdict = attribute.options.find((option) => option.present);
  return attributes;
}

function optionsOf({ name, group, value, probability, present }) {
  if (group !== null) return [{ concept: name, value, word: spaced(value), probability, present }];
  return [
    { concept: name, value: true, word: "yes", probability, present },
    { concept: name, value: false, word: "no", probability: 1 - probability, present: present === false },
  ];
}

export function byStrength(attributes) {
  return [...attributes.values()].sort((one, other) => Math.abs(other.push) - Math.abs(one.push));
}

/** [label, probability], the likeliest first. An object would put labels that look like numbers in their own order. */
export function ranked(prediction) {
  return Object.entries(prediction.probabilities).sort((one, other) => other[1] - one[1]);
}

/** For each attribute, the other answer that gains most once the label is known. Changed verdicts come first. */
export function suspectsOf(rectification, attributes) {
  const moves = new Map(rectification.suspects.map((suspect) => [suspect.name, suspect]));
  const suspects = [];
  for (const attribute of [...attributes.values()].filter(({ verdict }) => verdict)) {
    const rivals = attribute.options.filter((option) => !option.present && moves.has(option.concept));
    const [first] = rivals.map((option) => suspicion(attribute, option, moves.get(option.concept))).sort(byWeight);
    if (first && (first.flipped || first.after - first.before >= SMALLEST_DOUBT)) suspects.push(first);
  }
  return suspects.sort(byWeight);
}

function suspicion(attribute, option, { before, after, flipped }) {
  if (option.value === false) [before, after] = [1 - before, 1 - after];
  return { attribute, option, before, after, flipped };
}

function byWeight(one, other) {
  return other.flipped - one.flipped || other.after - other.before - (one.after - one.before);
}
