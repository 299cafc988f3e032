// Building elements. Strings only ever become text nodes or attribute values, so a name cannot turn into markup.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** Leaves unchanged text alone, so that a screen reader does not announce it again. */
export function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const drawn = new WeakMap();

/** Fills `container` anew, but only if `content` changed: a click that spans a redraw would be lost. */
export function redraw(container, content, build) {
  const signature = JSON.stringify(content);
  if (drawn.get(container) === signature) return;
  drawn.set(container, signature);
  const hadFocus = container.contains(document.activeElement);
  const key = document.activeElement?.value;
  container.replaceChildren(...build().filter(Boolean));
  if (!hadFocus) return;
  // Never another button: a second Enter would press it, and say something that the expert did not.
  const heir = [...container.querySelectorAll("button")].find((button) => key && button.value === key);
  if (!heir) container.tabIndex = -1;
  (heir ?? container).focus({ preventScroll: true });
}

/** A bar whose length is `--size`, from 0 to 1. */
export function bar(size = 0, className = "") {
  const element = el("span", { className: `bar ${className}`, ariaHidden: "true" }, el("i"));
  element.style.setProperty("--size", size);
  return element;
}

/** A word or two beside a name. `title` explains them. */
export const tag = (words, title) => el("span", { className: "tag", title }, words);

/** Buttons of which one may be pressed. Tab stops once in the group, and the arrow keys move within it. */
export function choices(name, buttons, upright = false) {
  const group = el("div", { className: "choices", role: "group", ariaLabel: name }, ...buttons);
  buttons.forEach((button, at) => (button.tabIndex = at ? -1 : 0));
  group.addEventListener("focusin", ({ target }) => buttons.forEach((b) => (b.tabIndex = b === target ? 0 : -1)));
  group.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ...(upright && { ArrowUp: -1, ArrowDown: 1 }) }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    buttons.at((buttons.indexOf(event.target) + step) % buttons.length).focus();
  });
  return group;
}

/** Opens a dialog, and resolves to whether it was answered with yes. */
export function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

export function confirmLoss(title, text, verb) {
  const dialog = $("confirm-dialog");
  say($("confirm-title"), title);
  say(dialog.querySelector("p"), text);
  say(dialog.querySelector("[value=yes]"), verb);
  return ask(dialog);
}

export function enlarge(url) {
  $("zoom-dialog").querySelector("img").src = url;
  $("zoom-dialog").showModal();
}

/** What the browser keeps for this site; null removes it. Where its settings forbid that, nothing is kept. */
export function kept(storage, key, value) {
  try {
    if (value === null) window[storage].removeItem(`dcbm.${key}`);
    else if (value !== undefined) window[storage].setItem(`dcbm.${key}`, value);
    return window[storage].getItem(`dcbm.${key}`) ?? "";
  } catch {
    return "";
  }
}
