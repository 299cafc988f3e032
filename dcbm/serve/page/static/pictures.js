// Pictures in lists. They need the token, so no address will do, and each is fetched when it comes into sight.

import { el } from "./dom.js";

const loaders = new WeakMap();
const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter(({ isIntersecting }) => isIntersecting)) {
    watcher.unobserve(target);
    loaders.get(target)().then(
      (blob) => show(target, blob),
      () => (target.alt = "The picture cannot be loaded"),
    );
  }
});

function show(picture, blob) {
  picture.onload = () => URL.revokeObjectURL(picture.src);
  picture.src = URL.createObjectURL(blob);
}

/** `load` resolves to a Blob. */
export function lazyPicture(load) {
  const picture = el("img", { alt: "" });
  loaders.set(picture, load);
  watcher.observe(picture);
  return picture;
}

/** `image` is {checksum, worklist?}. */
export const keptPicture = (bench, image) => lazyPicture(() => bench.picture(image, true));
