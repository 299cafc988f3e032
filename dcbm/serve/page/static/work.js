// One image under review: what the expert has said, its history, and the model's answers to it.

import { attributesOf, ranked, suspectsOf } from "./attributes.js";
import { inOrder } from "./said.js";
import * as service from "./service.js";

const MOST_VERSION_CHANGES = 4;
const UNSURE_CONFIDENCE = 0.7;

/** Fires `said`, `change`, `failure` (detail: the error) and `version` (detail: the version before). */
export class Work extends EventTarget {
  past = [];
  future = [];
  busy = false;
  /** The model's own answer, before any correction. Null while the reading is blind. */
  first = null;
  answer = null;
  doubts = null;
  #hidden;
  #placed = "{}"; // the marks that `first` was read with

  /** `image` is {checksum, name, blob, url, worklist?, sample?}, and `description` the model's. */
  constructor(description, image, said, first) {
    super();
    Object.assign(this, { model: description.name, description, image, said, answered: null });
    this.#hidden = !first;
    this.original = this.attributes = attributesOf(description);
    if (first) this.#begin(first);
  }

  get blind() {
    return this.first === null;
  }

  get version() {
    return (this.first ?? this.description).version;
  }

  /** The likeliest first, unless that would give the model away. */
  get labels() {
    return this.blind ? this.description.classes : ranked(this.first).map(([label]) => label);
  }

  /** Whether the answers on show take in everything that was said. */
  get current() {
    return this.#hidden || this.answered === this.said;
  }

  /** What was said, less what this version of the model has no word for. A review holds all of it. */
  get corrections() {
    const fits = ([name, value]) => this.original.get(name)?.options.some((option) => option.value === value);
    return new Map([...this.said.concepts].filter(fits));
  }

  /** Whether the model takes an answer as evidence that may be wrong, and so can be told how sure the expert is. */
  get weighsAnswers() {
    return !this.blind && this.first.concept_support !== null;
  }

  /** The attributes on which the model has a verdict, and the expert has not spoken. */
  get unchecked() {
    const { concepts } = this.said;
    const isTold = ({ name, options }) => concepts.has(name) || options.some(({ concept }) => concepts.has(concept));
    return [...this.attributes.values()].filter((attribute) => attribute.verdict && !attribute.unseen && !isTold(attribute));
  }

  /** The same answer a second time takes it back. */
  tell(name, value) {
    const { said } = this;
    const change = { concepts: new Map(said.concepts), unsure: new Set(said.unsure), certain: new Set(said.certain) };
    // A program may have answered a group one value at a time.
    const parts = this.original.get(name)?.options.map(({ concept }) => concept) ?? [];
    for (const each of [name, ...parts]) Object.values(change).forEach((answers) => answers.delete(each));
    if (said.concepts.get(name) !== value) change.concepts.set(name, value);
    this.step(change);
  }

  /** Marks an answer as "unsure" or "certain", or takes that mark off. */
  mark(name, how) {
    if (!this.said.concepts.has(name)) return;
    const change = { unsure: new Set(this.said.unsure), certain: new Set(this.said.certain) };
    Object.values(change).forEach((names) => names.delete(name));
    if (!this.said[how].has(name)) change[how].add(name);
    this.step(change);
  }

  /** Null takes the input back. */
  give(name, value) {
    if (value === (this.said.inputs.get(name) ?? null)) return;
    const inputs = new Map(this.said.inputs).set(name, value);
    if (value === null) inputs.delete(name);
    this.step({ inputs });
  }

  /** `place` is [x, y]; null for "not in this picture", and undefined to take the mark back. */
  place(region, place) {
    const marks = new Map(this.said.marks).set(region, place);
    if (place === undefined) marks.delete(region);
    this.step({ marks });
  }

  /** Confirms the answers as they are shown. */
  confirmRest() {
    const shown = this.unchecked.map(({ name, verdict }) => [name, verdict.value]);
    this.step({ concepts: new Map([...shown, ...this.said.concepts]) });
  }

  name(label) {
    if (label !== this.said.label) this.step({ label, dismissed: new Set() });
  }

  dismiss(name) {
    this.step({ dismissed: new Set([...this.said.dismissed, name]) });
  }

  /** Typing is no step to undo, and no question for the model. */
  setCase(caseId) {
    const wasAnswered = this.answered === this.said;
    this.said = { ...this.said, caseId };
    for (const steps of [this.past, this.future]) steps.forEach((said, at) => (steps[at] = { ...said, caseId }));
    if (wasAnswered) this.answered = this.said;
    this.announce("said");
    this.announce();
  }

  step(change) {
    this.future = [{ ...this.said, ...change }];
    this.redo();
  }

  undo() {
    this.#move(this.past, this.future);
  }

  redo() {
    this.#move(this.future, this.past);
  }

  /** Ends a blind reading. */
  reveal() {
    this.#hidden = false;
    return this.refresh();
  }

  /** One request is under way at a time, so a slow answer cannot overwrite a later one. */
  async refresh() {
    if (this.busy) return this.announce();
    this.busy = true;
    this.announce();
    try {
      while (!this.current) await this.#askAcrossVersions();
    } catch (error) {
      this.announce("failure", error);
    }
    this.busy = false;
    this.announce();
  }

  announce(event = "change", detail = null) {
    this.dispatchEvent(new CustomEvent(event, { detail }));
  }

  #begin(first) {
    this.first = this.answer = first;
    this.original = this.attributes = attributesOf(first);
    this.doubts = this.answered = null;
  }

  #move(from, to) {
    if (!from.length) return;
    to.push(this.said);
    this.said = from.pop();
    this.announce("said");
    this.refresh();
  }

  async #askAcrossVersions() {
    if (this.blind || this.#placed !== this.#places(this.description)) return this.#predict();
    for (let changes = 0; ; changes++) {
      try {
        return await this.#ask();
      } catch (error) {
        if (error.status !== 409 || changes === MOST_VERSION_CHANGES) throw error;
        await this.#predict();
      }
    }
  }

  async #predict() {
    const before = this.version;
    const description = await service.describe(this.model);
    const places = this.#places(description);
    const first = await service.predict(this.model, this.image, places);
    this.#placed = places;
    this.description = description;
    this.#begin(first);
    if (this.version !== before) this.announce("version", before);
  }

  /** The marks of regions that the model has, as JSON. It reads their concepts there. */
  #places({ regions }) {
    return JSON.stringify(inOrder([...this.said.marks].filter(([name]) => Object.hasOwn(regions ?? {}, name))));
  }

  /** Being unsure never counts for more than a usual answer does. */
  #confidence() {
    if (!this.weighsAnswers) return null;
    const { said, corrections } = this;
    const errorRates = new Map(Object.entries(this.description.error_rates ?? {}));
    const unsure = [...said.unsure].map((name) => [name, Math.min(UNSURE_CONFIDENCE, 1 - (errorRates.get(name) ?? 0))]);
    const certain = [...said.certain].map((name) => [name, 1]);
    return Object.fromEntries([...unsure, ...certain].filter(([name]) => corrections.has(name)));
  }

  /** The model's own answer is the one with the inputs, of which it gets those that this version has a place for. */
  async #withInputs({ inputs: given }) {
    const fits = (value, values) => (values ? values.includes(value) : typeof value === "number");
    const taken = this.description.inputs.filter(({ name, values }) => fits(given.get(name), values));
    const inputs = new Map(taken.map(({ name }) => [name, given.get(name)]));
    const { state, regions, inputs: before } = this.first;
    if (before.every(({ name, value }) => value === (inputs.get(name) ?? null))) return this.first;
    const answer = await service.intervene(this.model, { state, concepts: {}, inputs: Object.fromEntries(inputs) });
    this.original = attributesOf((this.first = { ...answer, regions }));
    return this.first;
  }

  async #ask() {
    const [{ said, corrections }, confidence] = [this, this.#confidence()];
    const first = await this.#withInputs(said);
    const body = { state: first.state, concepts: Object.fromEntries(corrections), confidence };
    const canRectify = this.labels.includes(said.label) && first.concepts.length > 0;
    const [answer, rectification] = await Promise.all([
      corrections.size ? service.intervene(this.model, body) : first,
      canRectify ? service.rectify(this.model, { ...body, label: said.label }) : null,
    ]);
    this.answer = answer;
    this.attributes = attributesOf(answer);
    this.doubts = rectification && { ...rectification, suspects: suspectsOf(rectification, this.attributes) };
    this.answered = said;
  }
}
