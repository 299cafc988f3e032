// Keeps one image's work in step with the service. Nothing counts as saved, kept or deleted until the service says so.

import { kept } from "./dom.js";
import { joined, saidIn, same, written } from "./said.js";
import { describe, ServiceError } from "./service.js";
import { titled } from "./words.js";

const ASK_AGAIN_MS = 3000;
const CHANGED_ELSEWHERE = "You changed this review in another window. Do it again if you still mean it.";
const VERSION_DELETED = "The version that you reviewed was deleted, and the present one refuses this review.";
const WITHDRAW_IT = "Change or withdraw that answer, and save again.";

/** Is told the checksum of each image whose work has changed. */
export const otherTabs = new BroadcastChannel("dcbm.readings");

/** JSON in the tab's own storage, about one image. Null removes it. */
const inTab = (what) => (bench, { checksum }, value) => {
  const key = `${what}.${bench.model}.${bench.reviewer}.${checksum}`;
  return JSON.parse(kept("sessionStorage", key, value && JSON.stringify(value)) || "null");
};
/** Answers wait here from the press until the service has them, with the `basis` that they were made from, and what was `sent`. */
const outbox = inTab("outbox");
const verdictsShown = inTab("shown");

/** What a reading holds, as text: the `stored` review, and the `latest` answers, saved or not. */
function basisOf({ stamp, review, unsaved }, { inputs }) {
  const stored = review ?? { inputs };
  return { stamp, stored: written(saidIn(stored)), latest: written(saidIn(unsaved?.answers ?? stored)) };
}

const parsed = (text) => saidIn(JSON.parse(text));

/** Unsaved answers that are gone may never have been seen elsewhere, so they then all count as this window's changes. */
const startOf = (before, now) => parsed(now.stamp === before.stamp && now.latest !== now.stored ? before.latest : before.stored);

/** What to show when an image is opened. */
export function latestSaid(bench, image, reading) {
  const [waiting, now] = [outbox(bench, image), basisOf(reading, image)];
  if (!waiting) return parsed(now.latest);
  if (!waiting.basis || waiting.sent.includes(now.latest)) return saidIn(waiting);
  return joined(startOf(waiting.basis, now), saidIn(waiting), parsed(now.latest)).said;
}

function inWords([kind, name]) {
  const { title } = titled(name);
  return { label: "the label", caseId: "the case id", marks: `the mark of ${title}` }[kind] ?? title;
}

/**
 * On the work, it fires `change`, `confirmed` when a lost answer has been made up for, and `elsewhere` when it has taken
 * in what another window did. Every change names the state that it was made from, so none replaces another unseen.
 */
export class Saving {
  /** A request went unanswered, so `reading` may no longer be what is stored. */
  unconfirmed = false;
  /** "Saving", "Deleting" or "Discarding", while that is under way. */
  doing = null;
  #queue = Promise.resolve();
  #queued = 0;
  #sent; // the answers that may yet turn up in the store, and would be this tab's own
  #changesElsewhere = 0;
  #isSuperseded = false; // the image was left, and has been worked on since
  #interrupted = null; // the change whose answer was lost
  #holdsPicture;
  #timer;
  #closed = false;
  #isRefused = false;

  constructor(bench, work, reading) {
    Object.assign(this, { bench, work, reading });
    this.#holdsPicture = Boolean(work.image.worklist || reading.review || reading.unsaved);
    this.#sent = new Set(outbox(bench, work.image)?.sent);
    work.shown = new Map(verdictsShown(bench, work.image));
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
    this.#hold();
    const done = this.#inTurn(() => this.#keep());
    return done.then(
      () => this.#noteRefusal(null),
      (error) => error.passing || this.#noteRefusal(error),
    );
  }

  /** What is on screen now, whatever is pressed while the request is on its way. */
  save() {
    const { said, version, blind } = this.work;
    const answers = written(said);
    return this.#change({
      doing: "Saving",
      send: () => this.#save({ answers, version, blind }),
      hasHappened: () => this.reading.review !== null && same(said, this.stored),
      finish: () => this.work.blind && this.work.reveal(),
    });
  }

  delete() {
    outbox(this.bench, this.work.image, null);
    return this.#change({
      doing: "Deleting",
      send: () => this.bench.delete(this.work.image, this.reading.stamp, this.reading.unsaved_stamp),
      hasHappened: () => this.reading.review === null,
      finish: () => this.work.step(this.stored),
    });
  }

  /** Goes back to the review as it is stored, which may be a save whose answer was lost. */
  discard() {
    outbox(this.bench, this.work.image, null);
    return this.#change({
      doing: "Discarding",
      send: () => this.bench.discard(this.work.image, this.reading.unsaved_stamp),
      hasHappened: () => this.reading.unsaved === null,
      finish: () => this.work.step(this.stored),
    });
  }

  /** Shows what another window has done meanwhile, if this one has nothing of its own under way. */
  lookAgain() {
    if (this.doing || !this.isKept) return;
    this.#inTurn(() => this.isKept && this.#readAgain({ isIdle: true })).catch(() => {});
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

  #hold() {
    const { said, image, shown } = this.work;
    if (this.#closed) return;
    outbox(this.bench, image, { ...JSON.parse(written(said)), basis: basisOf(this.reading, image), sent: [...this.#sent] });
    if (shown.size) verdictsShown(this.bench, image, [...shown]);
  }

  async #keep() {
    const { image } = this.work;
    if (this.unconfirmed) await this.#readAgain();
    while (!this.isKept && !this.#isSuperseded) {
      const answers = written(this.work.said);
      this.#sent.add(answers);
      this.#hold();
      const send = () => this.#withPicture((file) => this.bench.keep(image, { ...this.#fields(file), answers }));
      try {
        this.#confirm(await (this.isChanged ? send() : this.bench.discard(image, this.reading.unsaved_stamp)));
      } catch (error) {
        if (error.passing) throw error;
        this.#expectDropped(error);
        await this.#readAgain();
        if (error.status !== 409) throw error;
      }
    }
    const waiting = outbox(this.bench, image);
    if (this.isKept && waiting && same(saidIn(waiting), this.work.said)) outbox(this.bench, image, null);
  }

  /** A review of a version that has since been deleted is stored under the one that is served. */
  async #save(fields) {
    const { image, model } = this.work;
    const send = (version) => this.#withPicture((file) => this.bench.save(image, { ...this.#fields(file), ...fields, version }));
    this.#sent.add(fields.answers);
    try {
      return await send(fields.version);
    } catch (error) {
      if (error.status !== 404 || error.passing) throw error;
    }
    const served = await describe(model);
    if (served.version === fields.version) throw new ServiceError("The service is changing to another version.", 404, true);
    this.work.follow(served);
    return send(served.version).catch((error) => {
      throw error.status === 422 ? new Error(`${VERSION_DELETED} ${error.message} ${WITHDRAW_IT}`) : error;
    });
  }

  #fields(file) {
    const { stamp, unsaved_stamp: seen } = this.reading;
    return { stamp, seen, filename: this.work.image.filename.slice(-200), image: file };
  }

  /** The service has taken a change, and so will refuse any that was sent before it. */
  #confirm(reading) {
    this.reading = reading;
    this.#sent.clear();
    otherTabs.postMessage(this.work.image.checksum);
  }

  /** When it refuses an erased subject, the service also drops the unsaved answers. That is no other window's doing. */
  #expectDropped({ status }) {
    if (status === 422) this.#sent.add(written(this.stored));
  }

  /** A refusal may last for one keystroke, as when a case id begins with one that was erased. */
  #noteRefusal(error) {
    if (error || this.#isRefused) this.work.announce(error ? "refused" : "confirmed", error);
    this.#isRefused = Boolean(error);
  }

  #change(change) {
    this.doing = change.doing;
    const changesAtPress = this.#changesElsewhere;
    const task = async () => {
      if (this.unconfirmed) await this.#readAgain();
      if (this.#changesElsewhere > changesAtPress && !change.hasHappened()) throw new Error(CHANGED_ELSEWHERE);
      this.#interrupted = change;
      try {
        this.#confirm(await change.send());
        this.#interrupted = null;
        change.finish();
      } catch (error) {
        this.unconfirmed = true;
        this.#expectDropped(error);
        await this.#readAgain().catch(() => {});
        if (this.unconfirmed || !change.hasHappened()) throw error.status === 409 ? new Error(CHANGED_ELSEWHERE) : error;
      }
    };
    const done = this.#inTurn(() => task().finally(() => (this.doing = null)));
    done.then(() => this.#closed || this.keep(), () => {});
    return done;
  }

  /** Learns what is stored, and takes in what another window has changed. */
  async #readAgain({ isIdle = false } = {}) {
    const { image } = this.work;
    const [before, change] = [basisOf(this.reading, image), this.#interrupted];
    this.reading = await this.bench.reading(image);
    this.unconfirmed = false;
    this.#interrupted = null;
    const isOwn = change?.hasHappened();
    if (isOwn) {
      change.finish();
      this.work.announce("confirmed");
    }
    const now = basisOf(this.reading, image);
    if (this.#sent.has(now.latest) || (isOwn && !this.reading.unsaved)) return;
    if (now.latest !== before.latest) this.#join(isIdle ? parsed(before.latest) : startOf(before, now), parsed(now.latest));
  }

  #join(base, theirs) {
    this.#changesElsewhere++;
    this.#isSuperseded = this.#closed;
    if (this.#closed) return;
    const { said, overruled } = joined(base, this.work.said, theirs);
    const isNew = !same(said, this.work.said);
    if (isNew) this.work.step(said);
    else this.keep();
    if (isNew || overruled.length) this.work.announce("elsewhere", overruled.map(inWords));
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
