"""The concepts' pushes, arranged for reading."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dcbm.data.concepts import Concept
from dcbm.evaluation.directions import Directions

_SHADES = 4
_STRONG = 0.25  # of the class's strongest push
_LISTED = 3


@dataclass(frozen=True)
class Push:
    concept: Concept
    size: float
    shade: int  # from -_SHADES to _SHADES
    agreed: bool


class DirectionTable:
    def __init__(self, directions: Directions, classes: list[str], concepts: list[Concept]) -> None:
        self.classes, self.concepts, self.seeds = classes, concepts, len(directions.by_seed)
        self._pushes, self._agreed = directions.pushes, directions.agreed
        sizes = np.abs(self._pushes)
        strong = sizes >= _STRONG * sizes.max(1, keepdims=True)
        self.pairs, self.strong_pairs = sizes.size, int(strong.sum())
        self.agreement = float(self._agreed.mean())
        self.strong_agreement = float(self._agreed[strong].mean())
        shades = np.minimum(np.ceil(_SHADES * sizes / (np.quantile(sizes, 0.98) or 1)), _SHADES)
        self._shades = (np.sign(self._pushes) * shades).astype(int)

    def by_concept(self) -> Iterator[tuple[Concept, list[Push]]]:
        for position, concept in enumerate(self.concepts):
            yield concept, [self._push(label, position) for label in range(len(self.classes))]

    def strongest(self) -> Iterator[tuple[str, list[Push], list[Push]]]:
        """Each class with the strongest pushes for it, and against it."""
        for label, name in enumerate(self.classes):
            order = np.argsort(self._pushes[label])
            rising, falling = ([self._push(label, at) for at in part[:_LISTED]] for part in (order[::-1], order))
            yield name, [push for push in rising if push.size > 0], [push for push in falling if push.size < 0]

    def _push(self, label: int, position: int) -> Push:
        at = label, position
        return Push(self.concepts[position], float(self._pushes[at]), int(self._shades[at]), bool(self._agreed[at]))
