// Saving one image's review. An id stands for one content, so sending it again can never make a second review.

import * as service from "./service.js";

// crypto.randomUUID is missing on a page that is served without TLS.
const newId = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), hex).join("");
const hex = (byte) => byte.toString(16).padStart(2, "0");

export class Saving {
  /** Every {id, content} that was sent and not deleted. One whose answer was lost may be stored all the same. */
  #sent = [];
  stored = null;
  busy = false;

  constructor(work) {
    this.work = work;
  }

  isStored(who) {
    return this.stored?.content === this.#content(who) && this.#sent.length === 1 && this.#sent[0] === this.stored;
  }

  /** An earlier review is deleted only once the one that replaces it is safe. */
  save(who) {
    const content = this.#content(who);
    if (this.#sent.at(-1)?.content !== content) this.#sent.push({ id: newId(), content });
    const attempt = this.#sent.at(-1);
    const { model, image, first } = this.work;
    return this.#alone(async () => {
      const fields = { ...JSON.parse(content), version: first.version, image: image.blob };
      await service.saveReview(model, attempt.id, fields);
      this.stored = attempt;
      await this.#deleteAllBut(1);
    });
  }

  delete() {
    return this.#alone(async () => {
      await this.#deleteAllBut(0);
      this.stored = null;
    });
  }

  #content({ reviewer, caseId }) {
    const concepts = JSON.stringify(Object.fromEntries([...this.work.corrections].sort()));
    return JSON.stringify({ label: this.work.label, concepts, reviewer, case_id: caseId });
  }

  async #deleteAllBut(count) {
    while (this.#sent.length > count) {
      await service.deleteReview(this.work.model, this.#sent[0].id);
      this.#sent.shift();
    }
  }

  async #alone(task) {
    this.busy = true;
    this.work.announce();
    try {
      await task();
    } finally {
      this.busy = false;
      this.work.announce();
    }
  }
}
