// Keeps one image's work in step with the service. Nothing counts as saved, kept or deleted until the service says so.

import { kept } from "./dom.js";
import { saidIn, same, written } from "./said.js";

const ASK_AGAIN_MS = 3000;
const CHANGED_ELSEWHERE = "You changed this review in another window. Do it again if you still mean it.";

/** Answers wait here, in the tab's own storage, from the press until the service has them. */
const outbox = (bench, { checksum }, text) => {
  return kept("sessionStorage", `outbox.${bench.model}.${bench.reviewer}.${checksum}`, text);
};

/** What to show when an image is opened. */
export function latestSaid(bench, image, { unsaved, review }) {
  const waiting = outbox(bench, image);
  return saidIn(waiting ? JSON.parse(waiting) : (unsaved?.answers ?? review ?? { inputs: image.inputs }));
}

/** On the work, it fires `change`, `confirmed` when a lost answer has been made up for, and `elsewhere`. */
export class Saving {
  /** A request went unanswered, so `reading` may no longer be what is stored. */
  unconfirmed = false;
  /** "Saving", "Deleting" or "Discarding", while that is under way. */
  doing = null;
  #queue = Promise.resolve();
  #queued = 0;
  #sent = new Set(); // all that was sent to be saved
  #interrupted = null; // the change whose answer was lost
  #holdsPicture;
  #timer;
  #closed = false;
  #isRefused = false;

  constructor(bench, work, reading) {
    Object.assign(this, { bench, work, reading });
    this.#holdsPicture = Boolean(work.image.worklist || reading.review || reading.unsaved);
    work.addEventListener("said", () => this.keep());
  }

  get busy() {
    return this.#queued > 0;
  }

  /** The review as stored; without one, only the inputs that came with the image. */
  get stored() {
    return saidIn(this.reading.review ?? { inputs: this.work.image.inputs });
  }

  get isChanged() {
    return !same(this.work.said, this.stored);
  }

  get isSaved() {
    return !this.unconfirmed && this.reading.review !== null && !this.isChanged;
  }

  /** Whether opening the image anywhere would show what is on screen. */
  get isKept() {
    const { unsaved } = this.reading;
    return !this.unconfirmed && (unsaved ? this.isChanged && same(this.work.said, saidIn(unsaved.answers)) : !this.isChanged);
  }

  /** Sends the unsaved work. If that fails, it is tried again for as long as the image is open. */
  keep() {
    outbox(this.bench, this.work.image, written(this.work.said));
    const done = this.#inTurn(() => this.#keep());
    return done.then(
      () => this.#noteRefusal(null),
      (error) => error.passing || this.#noteRefusal(error),
    );
  }

  /** What is on screen now, whatever is pressed while the request is on its way. */
  save() {
    const { said, version, blind, image } = this.work;
    const answers = written(said);
    this.#sent.add(answers);
    return this.#change({
      doing: "Saving",
      send: (stamp) => this.#withPicture((file) => this.bench.save(image, { answers, stamp, version, blind, image: file })),
      hasHappened: () => this.reading.review !== null && same(said, this.stored),
      finish: () => this.work.blind && this.work.reveal(),
    });
  }

  delete() {
    outbox(this.bench, this.work.image, null);
    return this.#change({
      doing: "Deleting",
      send: (stamp) => this.bench.delete(this.work.image, stamp),
      hasHappened: () => this.reading.review === null,
      finish: () => this.work.step(this.stored),
    });
  }

  /** Goes back to the review as it is stored, which may be a save whose answer was lost. */
  discard() {
    outbox(this.bench, this.work.image, null);
    return this.#change({
      doing: "Discarding",
      send: () => this.bench.discard(this.work.image),
      hasHappened: () => this.reading.unsaved === null,
      finish: () => this.work.step(this.stored),
    });
  }

  /** Resolves once nothing is on its way. */
  async rest() {
    while (this.busy) await this.#queue;
  }

  /** The image has left the screen. */
  close() {
    this.#closed = true;
    clearTimeout(this.#timer);
  }

  async #keep() {
    const { image } = this.work;
    if (this.unconfirmed) await this.#readAgain();
    while (!this.isKept) {
      const fields = { answers: written(this.work.said), stamp: this.reading.stamp, filename: image.name.slice(-200) };
      const send = () => this.#withPicture((file) => this.bench.keep(image, { ...fields, image: file }));
      try {
        this.reading = await (this.isChanged ? send() : this.bench.discard(image));
      } catch (error) {
        if (error.status !== 409) throw error;
        await this.#readAgain();
      }
    }
    outbox(this.bench, image, null);
  }

  /** A refusal may last for one keystroke, as when a case id begins with one that was erased. */
  #noteRefusal(error) {
    if (error || this.#isRefused) this.work.announce(error ? "refused" : "confirmed", error);
    this.#isRefused = Boolean(error);
  }

  #change(change) {
    this.doing = change.doing;
    const task = async () => {
      if (this.unconfirmed && (await this.#readAgain()) && !change.hasHappened()) throw new Error(CHANGED_ELSEWHERE);
      this.#interrupted = change;
      try {
        this.reading = await change.send(this.reading.stamp);
        this.#interrupted = null;
        change.finish();
      } catch (error) {
        this.unconfirmed = true;
        await this.#readAgain().catch(() => {});
        if (this.unconfirmed || !change.hasHappened()) throw error.status === 409 ? new Error(CHANGED_ELSEWHERE) : error;
      }
    };
    const done = this.#inTurn(() => task().finally(() => (this.doing = null)));
    done.then(() => this.#closed || this.keep(), () => {});
    return done;
  }

  /** Learns what is stored, and resolves to whether another window has changed it. */
  async #readAgain() {
    const [before, change] = [this.reading.stamp, this.#interrupted];
    this.reading = await this.bench.reading(this.work.image);
    this.unconfirmed = false;
    this.#interrupted = null;
    if (change?.hasHappened()) {
      change.finish();
      this.work.announce("confirmed");
      return false;
    }
    const isElsewhere = this.reading.stamp !== before && !this.#sent.has(written(this.stored));
    if (isElsewhere) this.work.announce("elsewhere");
    return isElsewhere;
  }

  /** The image goes along only if the service lacks it. */
  async #withPicture(send) {
    try {
      const reading = await send(this.#holdsPicture ? null : this.work.image.blob);
      this.#holdsPicture = true;
      return reading;
    } catch (error) {
      if (error.status !== 404 || !this.#holdsPicture) throw error;
      this.#holdsPicture = false;
      return this.#withPicture(send);
    }
  }

  /** One request at a time, in the order of the presses. */
  #inTurn(task) {
    this.#queued++;
    this.work.announce();
    const done = this.#queue.then(task);
    this.#queue = done.then(
      () => this.#ended(),
      (error) => this.#ended(error),
    );
    return done;
  }

  #ended(error) {
    this.#queued--;
    if (error?.passing && !this.isKept) this.unconfirmed = true;
    clearTimeout(this.#timer);
    if (this.unconfirmed && !this.#closed) {
      this.#timer = setTimeout(() => this.#inTurn(() => this.#keep()).catch(() => {}), ASK_AGAIN_MS);
    }
    this.work.announce();
  }
}
