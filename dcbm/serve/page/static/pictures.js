// Pictures in lists. They need the token, so no address will do, and each is fetched when it comes into sight.

import { attempt } from "./banners.js";
import { el, enlarge } from "./dom.js";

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

/** A button that shows the picture, and enlarges it. */
export function zoomablePicture(fetchBlob, name = "the image") {
  const zoom = async () => enlarge(URL.createObjectURL(await fetchBlob()));
  const onclick = () => attempt("zoom", "The picture cannot be shown.", zoom);
  return el("button", { type: "button", className: "picture", title: `Enlarge ${name}`, onclick }, lazyPicture(fetchBlob));
}
