"""Whether the images' size, format or colour alone gives the label away, as when classes come from two sources."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import joined
from dcbm.data.spelling import listing

_FOLDS = 5
_MAX_ROWS = 5000
_MAX_LEAVES = 64
_MIN_ACCURACY = 0.8  # balanced, of one class against the rest
_MIN_PRECISION = 0.5
_CHANCE = 0.001  # shared out among the classes


@dataclass(frozen=True)
class Shortcut:
    traits: list[str]
    classes: list[str]  # those that it tells from the rest, the clearest first
    accuracy: float  # balanced, for the first of them

    def __str__(self) -> str:
        return (
            f"The label can be read from the images' {joined(self.traits)} alone: a simple rule tells "
            f"{listing(self.classes, 3)} from the rest with a balanced accuracy of {'up to ' * (len(self.classes) > 1)}"
            f"{self.accuracy:.0%}, where guessing has 50%. If the classes come from different sources, a model can "
            "score well without seeing what matters. Take each class from every source."
        )


def find_shortcut(
    traits: Mapping[str, NDArray[Any]], labels: NDArray[np.int64], units: NDArray[np.intp], classes: Sequence[str]
) -> Shortcut | None:
    """Each trait is [rows, numbers]. One row stands for each unit and class, so that no patient is recognised."""
    from sklearn.tree import DecisionTreeClassifier  # slow to import

    rows = np.unique(units * len(classes) + labels, return_index=True)[1]
    rows = np.random.default_rng(0).permutation(rows)[:_MAX_ROWS]
    labels, folds = labels[rows], np.unique(units[rows], return_inverse=True)[1] % _FOLDS
    if folds.max(initial=0) < _FOLDS - 1:
        return None

    def accuracies(numbers: NDArray[Any]) -> NDArray[np.float64]:
        guesses = np.empty_like(labels)
        for held in (folds == fold for fold in range(_FOLDS)):
            tree = DecisionTreeClassifier(min_samples_leaf=2, max_leaf_nodes=_MAX_LEAVES, random_state=0)
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # many classes for so few rows
                guesses[held] = tree.fit(numbers[~held], labels[~held]).predict(numbers[held])
        return _clear_accuracies(guesses, labels, len(classes))

    scores = {name: accuracies(numbers[rows]) for name, numbers in traits.items()}
    if not (telling := [name for name in scores if scores[name].any()]):
        return None
    best = np.max([scores[name] for name in telling], axis=0)
    told = [classes[label] for label in np.argsort(-best, kind="stable") if best[label]]
    return Shortcut(telling, told[:1] if len(classes) == 2 else told, float(best.max()))


def _clear_accuracies(guesses: NDArray[np.int64], labels: NDArray[np.int64], classes: int) -> NDArray[np.float64]:
    """Each class's balanced accuracy against the rest, or 0 unless it is high and beyond chance."""
    from scipy.stats import hypergeom

    own, said, right = (np.bincount(each, minlength=classes) for each in (labels, guesses, labels[guesses == labels]))
    accuracy = (right / own.clip(1) + 1 - (said - right) / (len(labels) - own).clip(1)) / 2
    is_clear = (accuracy >= _MIN_ACCURACY) & (right >= _MIN_PRECISION * said)
    return np.where(is_clear & (hypergeom.sf(right - 1, len(labels), own, said) < _CHANCE / classes), accuracy, 0)
