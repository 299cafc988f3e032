"""Where a reviewed image stands in a dataset: with the held-out rows, as a training row, or new.

Likeness is enough to keep an image out of training. It is not enough to give a row another image's label.
"""

from dataclasses import dataclass, field
from typing import Literal

from dcbm.common.progress import progress
from dcbm.data.dataset import REVIEW_SCHEME, Dataset, earlier_splits
from dcbm.data.decoding import decode_image
from dcbm.data.holdout import Seen, case_key, case_keys
from dcbm.data.images import read_image
from dcbm.data.likeness import SAME_GAP, SUSPECT_GAP, Sketch, differs_in_a_spot, gaps
from dcbm.data.scans import Rendering
from dcbm.errors import DamagedError, NotFoundError
from dcbm.messages import Review
from dcbm.reviews.conflicts import standing
from dcbm.reviews.pictures import find_copies, sketch
from dcbm.reviews.records import StoredReview, read_picture
from dcbm.store.base import Store

Fate = Literal["added", "updated", "held_out", "conflict", "unusable"]


def source_of(review: Review) -> str:
    """As `Dataset.merged_reviews` names it."""
    return f"{review.model}/{review.id}"


@dataclass
class ReviewedImage:
    reviews: list[StoredReview]
    fate: Fate = "added"
    reason: str | None = None
    rows: list[int] = field(default_factory=list)  # the training rows that hold it already
    sketch: Sketch | None = None

    @property
    def merged(self) -> bool:
        return self.fate in ("added", "updated")

    @property
    def label(self) -> str:
        return standing(self.reviews)[0].label

    @property
    def checksums(self) -> set[str]:
        return {checksum for review in self.reviews for checksum in (review.image, review.original)}

    @property
    def cases(self) -> list[str]:
        return [r.case_id for r in self.reviews if r.case_id and case_key(r.case_id)]

    @property
    def path(self) -> str:
        return " ".join(REVIEW_SCHEME + source_of(review) for review in self.reviews)

    def leave_out(self, fate: Fate, reason: str) -> None:
        self.fate, self.reason = fate, reason


def leave_out_held(store: Store, base: Dataset, images: list[ReviewedImage]) -> None:
    held = _held_out(store, base)
    for image in progress("Reading reviews", images, unit="image"):
        if split := held.split_of(sorted(image.checksums)):
            _hold_out(held, image, split, f"The image is in the {split} split.")
            continue
        try:
            image.sketch = sketch(read_picture(store, image.reviews[0]))
        except (DamagedError, NotFoundError) as error:
            image.leave_out("unusable", str(error))
    for image, copy in _copies(store, images, list(held.images), base.rendering, SUSPECT_GAP):
        _hold_out(held, image, held.images[copy], f"It looks like an image of the {held.images[copy]} split.")
    for image in images:
        for case in image.cases:
            if image.merged and (split := held.split_of(case_ids=[case])):
                image.leave_out("held_out", f"The case {case!r} is in the {split} split.")
    _leave_out_nameless_copies(images)


def _held_out(store: Store, base: Dataset) -> Seen:
    """Rows that an earlier version held out count too, since they return to their split when imported again."""
    earlier, held = earlier_splits(store, base.name), Seen.of(base, ["val", "test"])
    for split in ("val", "test"):
        images = (image for image, own in earlier.images.items() if own == split)
        held.add(split, images, (subject for subject, own in earlier.subjects.items() if own == split))
    return held


def _hold_out(held: Seen, image: ReviewedImage, split: str, reason: str) -> None:
    """The case id that a reviewer gave a held-out image is one more name of a held-out subject."""
    image.leave_out("held_out", reason)
    held.add(split, case_ids=[case for case in image.cases if not held.split_of(case_ids=[case])])


def _leave_out_nameless_copies(images: list[ReviewedImage]) -> None:
    """A held-out case's new image may have been reviewed once more, as a copy and without the case id."""
    held = [image.sketch for image in images if image.fate == "held_out" and image.cases and image.sketch is not None]
    nameless = [
        (image, image.sketch) for image in images if image.merged and not image.cases and image.sketch is not None
    ]
    if held and nameless:
        for (image, _), gap in zip(nameless, gaps([own for _, own in nameless], held).min(1), strict=True):
            if gap <= SUSPECT_GAP:
                image.leave_out("held_out", "It has no case id, and looks like a reviewed image of a held-out case.")


def find_training_rows(store: Store, base: Dataset, images: list[ReviewedImage]) -> None:
    training: dict[str, list[int]] = {}
    for row in base.rows_of("train").tolist():
        training.setdefault(base.images[row], []).append(row)
    for image in images:
        image.rows = sorted(row for checksum in image.checksums for row in training.get(checksum, ()))
    unplaced = [image for image in images if not image.rows]
    for image, checksum in _copies(store, unplaced, list(training), base.rendering, SAME_GAP):
        image.rows = _rows_of_copy(store, base, image, training[checksum])
        if not image.rows:
            path = base.paths[training[checksum][0]]
            image.reason = f"It looks like {path!r}, but is not shown to be that image, so that row stays as it is."


def _rows_of_copy(store: Store, base: Dataset, image: ReviewedImage, lookalikes: list[int]) -> list[int]:
    """All, if the pixels are the same. Otherwise those of its own case, unless the pictures differ somewhere."""
    reviewed = decode_image(read_picture(store, image.reviews[0]))
    stored = decode_image(read_image(store, base.images[lookalikes[0]]), rendering=base.rendering)
    if (reviewed.size, reviewed.tobytes()) == (stored.size, stored.tobytes()):
        return lookalikes
    own = [row for row in lookalikes if base.subjects and case_key(base.subjects[row]) in case_keys(image.cases)]
    return [] if not own or differs_in_a_spot(reviewed, stored) else own


def _copies(
    store: Store, images: list[ReviewedImage], stored: list[str], rendering: Rendering, max_gap: float
) -> list[tuple[ReviewedImage, str]]:
    sketched = [(image, image.sketch) for image in images if image.sketch is not None]
    found = find_copies(store, [pixels for _, pixels in sketched], stored, rendering, max_gap)
    return [(image, copy) for (image, _), copy in zip(sketched, found, strict=True) if copy]
