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
  /** The model's own answer, before any correction or mark. Null while the reading is blind. */
  first = null;
  answer = null;
  doubts = null;
  /** By attribute, the model's verdict that was on show when the expert answered it. */
  shown = new Map();
  #hidden;
  #isOutdated = false; // the service has moved to another version
  #marked = null; // {places, prediction}: the model's answer when it reads the concepts at the expert's marks

  /** `image` is {checksum, name, filename, blob, url, worklist?, sample?}, and `description` the model's. */
  constructor(description, image, said, first) {
    super();
    Object.assign(this, { model: description.name, description, said, answered: null });
    this.image = image;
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

  /** No model exists yet, so there is nothing to reveal. */
  get untrained() {
    return this.version === 0;
  }

  /** Null unless the image is a sample of this model. It may have been opened as one of another. */
  get sample() {
    return this.image.sample?.model === this.model ? this.image.sample : null;
  }

  /** The likeliest first, unless that would give the model away. */
  get labels() {
    return this.blind ? this.description.classes : ranked(this.first).map(([label]) => label);
  }

  /** Whether the answers on show take in everything that was said. */
  get current() {
    return this.#hidden || (this.answered === this.said && !this.#isOutdated);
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

  /** The model's verdict that an answer confirms or corrects. What is said or marked later does not change it. */
  verdictAnswered(name) {
    const { options, verdict } = this.original.get(name);
    return options.find(({ value }) => value === this.shown.get(name)) ?? verdict;
  }

  /** The same answer a second time takes it back. */
  tell(name, value) {
    const { said } = this;
    this.#noteShown(name);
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
    for (const [name] of shown) this.#noteShown(name);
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
    if (this.untrained) return;
    this.#hidden = false;
    return this.refresh();
  }

  /** Moves to the version that `description` is of, which the service has in place of this one. */
  follow(description) {
    const before = this.version;
    if (this.#hidden) {
      this.description = description;
      this.original = this.attributes = attributesOf(description);
      this.announce("version", before);
    } else this.#isOutdated = true;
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
    this.doubts = this.answered = this.#marked = null;
    this.#isOutdated = false;
  }

  /** A verdict that only repeats the expert's earlier answer is not the model's. */
  #noteShown(name) {
    if (this.said.concepts.has(name) || this.answered?.concepts.has(name)) return;
    this.shown.set(name, this.attributes.get(name)?.verdict?.value ?? null);
  }

  #move(from, to) {
    if (!from.length) return;
    to.push(this.said);
    this.said = from.pop();
    this.announce("said");
    this.refresh();
  }

  async #askAcrossVersions() {
    if (this.blind || this.#isOutdated) return this.#predict();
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
    const first = await service.predict(this.model, this.image);
    this.description = description;
    this.#begin(first);
    if (this.version !== before) this.announce("version", before);
  }

  /** The model's answer when it reads each of its regions where the expert marked it. */
  async #atMarks(said) {
    const isKnown = ([name]) => Object.hasOwn(this.description.regions ?? {}, name);
    const places = JSON.stringify(inOrder([...said.marks].filter(isKnown)));
    if (places === "{}") return this.first;
    if (places !== this.#marked?.places) {
      this.#checkVersion(await service.describe(this.model)); // another version may refuse these regions
      this.#marked = { places, prediction: this.#checkVersion(await service.predict(this.model, this.image, places)) };
    }
    this.#marked.prediction = await this.#withInputs(this.#marked.prediction, said);
    return this.#marked.prediction;
  }

  #checkVersion(reply) {
    if (reply.version !== this.version) throw new service.ServiceError("The model keeps changing.", 409, true);
    return reply;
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

  /** Of the inputs, the model gets those that this version has a place for. */
  async #withInputs(prediction, { inputs: given }) {
    const fits = (value, values) => (values ? values.includes(value) : typeof value === "number");
    const taken = this.description.inputs.filter(({ name, values }) => fits(given.get(name), values));
    const inputs = new Map(taken.map(({ name }) => [name, given.get(name)]));
    const { state, regions, inputs: before } = prediction;
    if (before.every(({ name, value }) => value === (inputs.get(name) ?? null))) return prediction;
    const answer = await service.intervene(this.model, { state, concepts: {}, inputs: Object.fromEntries(inputs) });
    return { ...answer, regions };
  }

  async #ask() {
    const [{ said, corrections }, confidence] = [this, this.#confidence()];
    this.first = await this.#withInputs(this.first, said); // the model's own answer is the one with the inputs
    this.original = attributesOf(this.first);
    const read = await this.#atMarks(said);
    const body = { state: read.state, concepts: Object.fromEntries(corrections), confidence };
    const canRectify = this.labels.includes(said.label) && read.concepts.length > 0;
    const [answer, rectification] = await Promise.all([
      corrections.size ? service.intervene(this.model, body) : read,
      canRectify ? service.rectify(this.model, { ...body, label: said.label }) : null,
    ]);
    this.answer = answer;
    this.attributes = attributesOf(answer);
    this.doubts = rectification && { ...rectification, suspects: suspectsOf(rectification, this.attributes) };
    this.answered = said;
  }
}
