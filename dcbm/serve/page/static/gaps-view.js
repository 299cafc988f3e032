// What the concepts miss: classes that they cannot tell apart, with images from both sides of what does.

import { $, el } from "./dom.js";
import { conceptFields } from "./new-concept.js";
import { zoomablePicture } from "./pictures.js";
import * as service from "./service.js";
import { listed, plain, spaced } from "./words.js";

/** The gap that has this answer's label on one side, and a class that its concepts leave open on the other. */
export function gapOf({ gaps }, { label, alike }) {
  const divides = ([one, other]) => one.classes.includes(label) && other.classes.some((name) => alike.includes(name));
  return gaps?.find(({ sides }) => sides[0].images.length && (divides(sides) || divides([...sides].reverse())));
}

/** `description` is the model's. The gap `first` comes before the others. */
export function showGaps({ name: model, gaps }, first) {
  const ordered = [...new Set([first, ...gaps])].filter(Boolean);
  $("gaps").replaceChildren(...ordered.map((gap) => section(model, gap, gaps.indexOf(gap) + 1)));
  $("gaps-dialog").showModal();
  $("gaps-dialog").scrollTo(0, 0);
}

function section(model, { sides, summary }, number) {
  const row = ({ classes, images }) => {
    // The side is the model's view, which the dataset may contradict.
    const picture = ({ image, label }) => {
      const stray = !classes.includes(label) && el("small", {}, `Labelled ${plain(label)}`);
      return el("div", {}, zoomablePicture(() => service.gapPicture(model, image), plain(label)), stray);
    };
    return el("div", { className: "side" }, el("h3", {}, `Most like ${listed(classes.map(plain))}`), ...images.map(picture));
  };
  return el("section", {}, ...sides.map(row), el("p", { className: "muted" }, spaced(summary)), conceptFields(number));
}
