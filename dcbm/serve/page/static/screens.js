// Going from one screen to another. The address names the screen, so a reload and the Back button come to the same.
// A route is {model?, screen, worklist?, image?}.

import { clearProblem, showNotice, showProblem } from "./banners.js";
import { $ } from "./dom.js";
import { swallow } from "./presses.js";
import { currentModel, useModel } from "./session.js";

const SCREENS = ["start", "desk", "reviews", "disagreements", "questions"];

const loaders = new Map();
let guard = async () => true;
let shown = null;
let latest = 0;

export const isMoving = () => document.body.classList.contains("working");

/**
 * `load(route, details)` fetches what the screen needs, and resolves to {route?, draw}. Until then, and if it fails,
 * the screen before stays as it is.
 */
export function defineScreen(name, load) {
  loaders.set(name, load);
}

/** `mayLeave` resolves to whether the screen on show may be replaced. */
export function guardLeaving(mayLeave) {
  guard = mayLeave;
}

export function routeInAddress() {
  const route = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return SCREENS.includes(route.screen) ? route : { model: route.model, screen: "start" };
}

/** `details` are for this one visit, and do not go into the address. Resolves to whether the screen is shown. */
export async function go(route, details = {}) {
  const turn = ++latest;
  route = { ...route, model: route.model ?? currentModel() };
  clearProblem("open");
  document.body.classList.add("working");
  try {
    if (!(await guard()) || turn !== latest) return false;
    useModel(route.model);
    const loaded = await loaders.get(route.screen)(route, details);
    if (turn !== latest) return false;
    if (shown?.model !== currentModel()) showNotice(""); // it spoke of the other model
    shown = { ...(loaded.route ?? route), model: currentModel() };
    reveal(shown.screen, loaded.draw, details.fromAddress);
    return true;
  } catch (error) {
    if (turn !== latest) return false;
    if (!shown && route.screen !== "start" && !error.passing) await go({ screen: "start" }, { fromAddress: true });
    const what = details.name ?? route.worklist ?? (route.image ? "The image" : "The page");
    showProblem("open", `${what} cannot be opened. ${error.message}`, error.passing && (() => go(route, details)));
    return false;
  } finally {
    if (turn === latest) settle();
  }
}

/** The screen on show, from the service's present state. */
export const reload = () => go(shown ?? routeInAddress(), { fromAddress: true });

function reveal(screen, draw, fromAddress) {
  const isNew = $(screen).hidden;
  if (!fromAddress && location.hash !== address()) history.pushState(null, "", address());
  for (const name of SCREENS) {
    $(name).hidden = name !== screen;
    $(`to-${name}`)?.setAttribute("aria-current", name === screen ? "page" : "false");
  }
  $("tools").hidden = screen !== "desk";
  if (screen !== "desk") $("version").textContent = $("model").hidden ? shown.model : "";
  draw();
  if (isNew) document.querySelector("main").scrollTo(0, 0);
  $(screen === "desk" ? "answer-title" : `${screen}-title`).focus({ preventScroll: true });
}

function settle() {
  document.body.classList.remove("working");
  if (!shown) return;
  useModel(shown.model);
  history.replaceState(history.state, "", address());
}

const address = () => `#${new URLSearchParams(Object.entries(shown).filter(([, value]) => value).sort())}`;

// What is pressed while the next image is on its way is meant for that one, and must not land on this.
for (const kind of ["click", "beforeinput", "submit"]) {
  $("desk").addEventListener(kind, (event) => isMoving() && swallow(event), true);
}
addEventListener("popstate", () => go(routeInAddress(), { fromAddress: true }));
