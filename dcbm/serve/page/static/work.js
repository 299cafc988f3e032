// One image under review: what the expert has said, its history, and the model's answers to it.

import { attributesOf, suspectsOf } from "./reading.js";
import * as service from "./service.js";

const MOST_VERSION_CHANGES = 4;

/** Fires `change`, `failure` (detail: the error) and `version` (detail: the version before). */
export class Work extends EventTarget {
  /** Replaced whole at each step, so that undo is a stack of these. */
  said = { concepts: new Map(), label: null, dismissed: new Set() };
  past = [];
  future = [];
  busy = false;

  /** `first` is the model's own answer, before any correction. */
  constructor(model, image, first) {
    super();
    Object.assign(this, { model, image });
    this.#begin(first);
    this.answered = this.said;
  }

  /** Whether the answers on show take in everything that was said. */
  get current() {
    return this.answered === this.said;
  }

  /** What was said, less what this version of the model has no word for. */
  get corrections() {
    const fits = ([name, value]) => this.original.get(name)?.options.some((option) => option.value === value);
    return new Map([...this.said.concepts].filter(fits));
  }

  get label() {
    const { label } = this.said;
    return label !== null && Object.hasOwn(this.first.probabilities, label) ? label : null;
  }

  /** The same answer a second time takes it back. */
  tell(name, value) {
    const concepts = new Map(this.said.concepts);
    if (concepts.get(name) === value) concepts.delete(name);
    else concepts.set(name, value);
    this.#step({ concepts });
  }

  confirmRest() {
    const verdicts = [...this.original.values()].map(({ name, verdict }) => [name, verdict.value]);
    this.#step({ concepts: new Map([...verdicts, ...this.corrections]) });
  }

  name(label) {
    this.#step({ label: label === this.said.label ? null : label, dismissed: new Set() });
  }

  dismiss(name) {
    this.#step({ dismissed: new Set([...this.said.dismissed, name]) });
  }

  undo() {
    this.#move(this.past, this.future);
  }

  redo() {
    this.#move(this.future, this.past);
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
    this.doubts = null;
  }

  #step(change) {
    this.future = [{ ...this.said, ...change }];
    this.redo();
  }

  #move(from, to) {
    if (!from.length) return;
    to.push(this.said);
    this.said = from.pop();
    this.refresh();
  }

  async #askAcrossVersions() {
    for (let changes = 0; ; changes++) {
      try {
        return await this.#ask();
      } catch (error) {
        if (error.status !== 409 || changes === MOST_VERSION_CHANGES) throw error;
        const before = this.first.version;
        this.#begin(await service.predict(this.model, this.image.blob));
        this.answered = null;
        if (this.first.version !== before) this.announce("version", before);
      }
    }
  }

  async #ask() {
    const { said, label, corrections, first } = this;
    const body = { state: first.state, concepts: Object.fromEntries(corrections) };
    const [answer, rectification] = await Promise.all([
      corrections.size ? service.intervene(this.model, body) : first,
      label !== null && first.concepts.length ? service.rectify(this.model, { ...body, label }) : null,
    ]);
    this.answer = answer;
    this.attributes = attributesOf(answer);
    this.doubts = rectification && { ...rectification, suspects: suspectsOf(rectification, this.attributes) };
    this.answered = said;
  }
}
