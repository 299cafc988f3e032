"""How far a version's latest answers are from those that it gave its training rows."""

import math
from collections import Counter, deque

import numpy as np

from dcbm.serve.monitoring.recorder import Baseline

WINDOW = 500

_STANDARD_ERRORS = 3


class DriftWindow:
    """The last images, however long they took to come, so that a quiet clinic and a busy site are judged alike."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self._labels: deque[str] = deque(maxlen=WINDOW)
        self._concepts: deque[bytes] = deque(maxlen=WINDOW)

    def __len__(self) -> int:
        return len(self._labels)

    def add(self, label: str, concepts: bytes) -> None:
        self._labels.append(label)
        self._concepts.append(concepts)

    def label_shares(self) -> dict[str, float]:
        counts = Counter(self._labels)
        return {label: counts[label] / len(self) for label in self.baseline.labels}

    def concept_shares(self) -> dict[str, float]:
        names = self.baseline.concepts
        verdicts = np.frombuffer(b"".join(self._concepts), np.uint8).reshape(len(self), len(names))
        return dict(zip(names, verdicts.mean(0).tolist(), strict=True))

    def label_drift(self) -> float:
        """The total variation between the two distributions, less what chance alone gives a window of this size."""
        shares, trained = self.label_shares(), self.baseline.labels
        gaps = (
            abs(shares[label] - rate) - self._error(rate) * math.sqrt(2 / math.pi) for label, rate in trained.items()
        )
        return max(0.0, sum(gaps) / 2)

    def concept_drift(self) -> float:
        """The largest change in any concept's share, less three standard errors."""
        shares, trained = self.concept_shares(), self.baseline.concepts
        gaps = (abs(shares[name] - rate) - _STANDARD_ERRORS * self._error(rate) for name, rate in trained.items())
        return max([0.0, *gaps])

    def _error(self, rate: float) -> float:
        return math.sqrt(rate * (1 - rate) / len(self))
