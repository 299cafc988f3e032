// Calls to the service. Each is safe to repeat, so a passing fault is retried, and a 401 asks for the token.

import { $, ask, kept, say } from "./dom.js";

const PAUSES_MS = [300, 1000];
const PATIENCE_MS = 150_000;
const BRIEF_PATIENCE_MS = 20_000;

let token = kept("sessionStorage", "token");
let asking = null;

export class ServiceError extends Error {
  /** `passing` says that the same request may work later. */
  constructor(message, status, passing) {
    super(message);
    Object.assign(this, { status, passing });
  }
}

export const at = (model, rest = "") => `v1/models/${encodeURIComponent(model)}${rest}`;
export const json = (method, body) => ({ method, body: JSON.stringify(body) });
const DELETE = { method: "DELETE" };
/** For a call that the expert waits on, and that needs neither the model nor an upload. */
const brief = (options = {}) => (options.body?.has?.("image") ? options : { ...options, patience: BRIEF_PATIENCE_MS });

export const models = () => call("v1/models?untrained=true");
export const identity = () => call("v1/reviewer");
export const describe = (model) => call(at(model));
export const samples = (model) => call(at(model, "/samples"));
export const sample = (model, number) => call(at(model, `/samples/${number}`), {}, "blob");
export const gapPicture = (model, image) => call(at(model, `/gaps/${image}`), {}, "blob");
export const preview = (model, image) => call(`v1/preview?${new URLSearchParams({ model })}`, form("POST", { image }), "blob");
/** A sample is answered by the member of the model that did not train on it. */
export const predict = (model, { blob, sample }, marks = "{}") => {
  const query = new URLSearchParams(given({ regions: true, marks, sample: sample?.image }));
  return call(at(model, `/predict?${query}`), form("POST", { image: blob }));
};
export const intervene = (model, body) => call(at(model, "/intervene"), json("POST", body));
export const rectify = (model, body) => call(at(model, "/rectify"), json("POST", body));

/** The calls about one reviewer's work with one model. Whoever holds it goes on speaking for these two. */
export function workbench(model, reviewer) {
  const url = (rest, query = {}) => at(model, `${rest}?${new URLSearchParams(given({ reviewer, ...query }))}`);
  const about = ({ checksum, worklist }, rest, query) => url(`/readings/${checksum}${rest}`, { worklist, ...query });
  const list = (name, rest = "") => url(`/worklists/${encodeURIComponent(name)}${rest}`);
  return {
    model,
    reviewer,
    readings: () => call(url("/readings")),
    findReading: (image) => call(url("/readings"), form("POST", { image })),
    reading: (image) => call(about(image, ""), brief()),
    picture: (image, small = false) => call(about(image, "/picture", { small }), {}, "blob"),
    prediction: (image) => call(about(image, "/prediction", { regions: true })),
    save: (image, fields) => call(about(image, "/review"), brief(form("PUT", fields))),
    delete: (image, stamp, seen) => call(about(image, "/review", { stamp, seen }), brief(DELETE)),
    keep: (image, fields) => call(about(image, "/unsaved"), brief(form("PUT", fields))),
    discard: (image, seen) => call(about(image, "/unsaved", { seen }), brief(DELETE)),
    worklists: () => call(url("/worklists")),
    addImage: (name, image) => call(list(name, "/images"), form("POST", { image })),
    makeWorklist: (name, body) => call(list(name), json("PUT", body)),
    move: (name, place) => call(list(name, "/place"), json("PUT", place)),
    items: (name) => call(list(name, "/items")),
    deleteWorklist: (name) => call(list(name), DELETE),
    addConcept: (body) => call(url("/concepts"), json("POST", body)),
    questions: (name, screen) => call(url(`/worklists/${encodeURIComponent(name)}/questions`, { screen })),
    questionPicture: (name, image) => call(list(name, `/questions/${image}/picture`), {}, "blob"),
    answer: (name, image, body) => call(list(name, `/questions/${image}`), brief(json("PUT", body))),
    withdrawAnswer: (name, image, concept) =>
      call(url(`/worklists/${encodeURIComponent(name)}/questions/${image}`, { concept }), brief(DELETE)),
    gain: (name) => call(list(name, "/gain")),
    disagreements: () => call(url("/disagreements")),
    settle: (checksum, body) => call(url(`/disagreements/${checksum}`), json("PUT", body)),
    reopen: (checksum) => call(url(`/disagreements/${checksum}`), DELETE),
  };
}

const given = (fields) => Object.entries(fields).filter(([, value]) => value !== undefined && value !== null);

export function form(method, fields) {
  const body = new FormData();
  for (const [name, value] of given(fields)) body.append(name, value);
  return { method, body };
}

export async function call(url, options = {}, read = "json") {
  const pauses = [...PAUSES_MS];
  for (;;) {
    const sent = token;
    try {
      return await send(url, options, read);
    } catch (error) {
      if (error.status === 401) await renewToken(sent);
      else if (error.passing && error.status !== 408 && pauses.length) await new Promise((wake) => setTimeout(wake, pauses.shift()));
      else throw error;
    }
  }
}

async function send(url, { patience = PATIENCE_MS, ...options }, read) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let response;
  try {
    response = await fetch(url, { ...options, headers, signal: AbortSignal.timeout(patience) });
    if (response.ok) return await response[read]();
  } catch ({ name }) {
    if (name === "TimeoutError") throw new ServiceError("The service does not answer.", 408, true);
    throw new ServiceError("The service cannot be reached. Check your connection.", 0, true);
  }
  const { status } = response;
  const detail = (await response.json().catch(() => null))?.detail;
  // Without a detail a proxy spoke, as it does while a replica restarts.
  const passing = status >= 500 || status === 408 || status === 429 || (!detail && status === 404);
  throw new ServiceError(detail ?? `The service did not take the request (error ${status}).`, status, passing);
}

/** Calls that fail together share one question. */
function renewToken(refused) {
  if (token === refused) asking ??= askForToken().finally(() => (asking = null));
  return asking;
}

async function askForToken() {
  const why = token ? "That token was not accepted." : "This service is protected.";
  say($("token-why"), `${why} Whoever runs it can give you the token. It is kept until you close this tab.`);
  $("token").value = "";
  if (!(await ask($("token-dialog")))) throw new ServiceError("The service needs its access token.", 401, true);
  token = $("token").value.trim();
  kept("sessionStorage", "token", token);
}
