// One press says one thing. A button may be replaced as soon as it is pressed, and the second half of a double click,
// or a key that is held down, would land on whatever took its place.

const DOUBLE_CLICK_MS = 400;
const SAME_SPOT_PX = 6;

let last = null;

function isSecondClick(click) {
  if (!click.detail) return false; // made with the keyboard
  const before = last;
  last = click;
  if (click.detail > 1) return true;
  if (!before || click.timeStamp - before.timeStamp > DOUBLE_CLICK_MS) return false;
  return Math.hypot(click.clientX - before.clientX, click.clientY - before.clientY) <= SAME_SPOT_PX;
}

export function swallow(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

export function ignoreRepeatedPresses() {
  const isOnce = ({ target }) => target.closest("button:not(.repeatable)");
  const isHeld = ({ repeat, key }) => repeat && (key === "Enter" || key === " ");
  addEventListener("click", (event) => isSecondClick(event) && isOnce(event) && swallow(event), true);
  addEventListener("keydown", (event) => isHeld(event) && isOnce(event) && swallow(event), true);
}
