// Calls to the service. Each is safe to repeat, so a passing fault is retried, and a 401 asks for the token.

import { $, ask, kept, say } from "./dom.js";

const PAUSES_MS = [300, 1000];
const PATIENCE_MS = 150_000;

let token = kept("sessionStorage", "token");
let asking = null;

export class ServiceError extends Error {
  /** `passing` says that the same request may work later. */
  constructor(message, status, passing) {
    super(message);
    Object.assign(this, { status, passing });
  }
}

const path = (model, rest) => `v1/models/${encodeURIComponent(model)}/${rest}`;
const json = (body) => ({ method: "POST", body: JSON.stringify(body) });

export const models = () => call("v1/models");
export const samples = (model) => call(path(model, "samples"));
export const sample = (model, number) => call(path(model, `samples/${number}`), {}, "blob");
export const preview = (image) => call("v1/preview", form("POST", { image }), "blob");
export const predict = (model, image) => call(path(model, "predict"), form("POST", { image }));
export const intervene = (model, body) => call(path(model, "intervene"), json(body));
export const rectify = (model, body) => call(path(model, "rectify"), json(body));
export const saveReview = (model, id, fields) => call(path(model, `reviews/${id}`), form("PUT", fields));
export const deleteReview = (model, id) => call(path(model, `reviews/${id}`), { method: "DELETE" });

function form(method, fields) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  return { method, body };
}

async function call(url, options = {}, read = "json") {
  const pauses = [...PAUSES_MS];
  for (;;) {
    const sent = token;
    try {
      return await send(url, options, read);
    } catch (error) {
      if (error.status === 401) await renewToken(sent);
      else if (error.passing && pauses.length) await new Promise((wake) => setTimeout(wake, pauses.shift()));
      else throw error;
    }
  }
}

async function send(url, options, read) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let response;
  try {
    response = await fetch(url, { ...options, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
    if (response.ok) return await response[read]();
  } catch {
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
