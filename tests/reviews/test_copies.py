"""Grouping that follows changes, against comparing every pair afresh."""

from contextlib import suppress

import numpy as np
import pytest

from dcbm.data.holdout import case_keys
from dcbm.data.likeness import SAME_GAP, gaps
from dcbm.errors import StoreError
from dcbm.messages import Review
from dcbm.reviews.copies import Entry, ImageGroups

FIXED = {"model": "m", "version": 1, "label": "a", "concepts": {}, "reviewer": "A"}


def sketches(random):
    """Families of five, whose gaps lie on both sides of the limit."""
    bases = random.normal(128, 40, (4, 1024, 3))
    drawn = (base + random.normal(0, noise, base.shape) for base in bases for noise in (0, 0.8, 1.3, 1.7, 2.6))
    return {str(number): own.round().clip(0, 255).astype(np.uint8) for number, own in enumerate(drawn)}


def differ(one, other):
    return (int(one) + int(other)) % 4 == 0


def afresh(reviews, pixels):
    stored_as, cases, firsts, groups = {}, {}, {}, {}
    reviews = sorted(reviews, key=lambda review: (review.time, review.id))
    images = [stored_as.setdefault(review.original, review.image) for review in reviews]
    for image, review in zip(images, reviews, strict=True):
        cases.setdefault(image, set()).update(case_keys([review.case_id]))
    for image, own in cases.items():
        apart = {other: gaps([pixels[image]], [pixels[other]])[0, 0] for other in firsts}
        alike = [other for other in apart if apart[other] <= SAME_GAP and (cases[other] == own or cases[other] & own)]
        nearest = min(alike, key=apart.get, default=None)
        firsts[image] = image if nearest is None or differ(nearest, image) else firsts[nearest]
    for image, review in zip(images, reviews, strict=True):
        groups.setdefault(firsts[image], []).append(review.id)
    return groups


@pytest.mark.parametrize("seed", range(4))
def test_groups_and_their_reported_changes_are_those_found_afresh(seed):
    random = np.random.default_rng(seed)
    pixels, entries, followed, has_joined = sketches(random), {}, {}, False

    def sketch(entry):
        if random.random() < 0.05:
            raise StoreError("The store is away for a moment.")
        return pixels[entry.image]

    groups = ImageGroups(sketch, lambda one, other: differ(one.image, other.image))
    for _ in range(120):
        ids = list(dict.fromkeys(map(str, random.integers(30, size=random.integers(1, 4)))))
        gone = [entries.pop(name) for name in ids if name in entries]
        for name in (name for name in ids if random.random() < 0.8):
            image = str(random.integers(20))
            about = {"image": image, "original": image if random.random() < 0.9 else "one file"}
            about |= {
                "time": f"{random.integers(40):02}",
                "case_id": random.choice([None, None, None, "p1", "P01", "p2"]),
            }
            review = Review(id=name, **about, **FIXED)
            entries[name] = Entry.of(review, pixels[image], review)
        groups.replace(gone, [entries[name] for name in ids if name in entries])
        changed = None
        while changed is None:
            with suppress(StoreError):
                changed = groups.settle()
        followed = {first: members for first, members in followed.items() if first not in changed}
        for first in filter(None, map(groups.first_of, changed)):
            followed[first] = [entry.id for entry in groups.group(first)]
        expected = afresh([entry.holds for entry in entries.values()], pixels)
        assert (followed, groups.firsts()) == (expected, list(expected))
        has_joined |= any(len({entries[name].original for name in members}) > 2 for members in expected.values())
    assert has_joined
