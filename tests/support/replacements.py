"""Simulated pairs of models, for how often the promotion checks see a fall in recall. Run it to print the rates."""

import numpy as np
from scipy.special import ndtri

from dcbm.models.gate import LEAST_FALL
from dcbm.models.losses import Change, clear_losses


def refusal_rate(cases, images=1, fallen=0.71, runs=1000):
    """`cases` counts each class's patients, who have up to `images` images. Every recall is 71%, but for the
    candidate's of the first class, which is `fallen`. The two models' scores correlate by 0.8."""
    random, refusals = np.random.default_rng(0), 0
    for _ in range(runs):
        patients = np.repeat(np.arange(sum(cases)), random.integers(1, images + 1, sum(cases)))
        labels = np.repeat(np.arange(len(cases)), cases)[patients]
        of_patient, of_image = random.normal(size=(3, sum(cases)))[:, patients], random.normal(size=(3, len(labels)))
        shared, *own = 0.8**0.5 * of_patient + 0.2**0.5 * of_image
        before, after = (0.8**0.5 * shared + 0.2**0.5 * each for each in own)
        change = Change(before < ndtri(0.71), after < ndtri(np.where(labels == 0, fallen, 0.71)), patients)
        by_class = [np.flatnonzero(labels == label) for label in range(len(cases))]
        refusals += bool(clear_losses(change, by_class, LEAST_FALL))
    return refusals / runs


if __name__ == "__main__":
    for name, cases, images in (
        ("2 classes, 17 cases of the one", [17, 300], 1),
        ("2 classes, 30 cases of the one", [30, 300], 1),
        ("2 classes, 30 patients of the one with 1 to 40 images", [30, 100], 40),
        ("8 classes, 30 cases of the one", [30] + [200] * 7, 1),
        ("8 classes, 60 cases of the one", [60] + [200] * 7, 1),
        ("200 classes of 30 cases", [30] * 200, 1),
        ("200 classes of 60 cases", [60] * 200, 1),
    ):
        print(f"{name}: {refusal_rate(cases, images):.1%} if equal, {refusal_rate(cases, images, 0.35):.1%} if fallen")
