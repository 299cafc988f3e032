"""A version's live images: whether they have shifted, and which labels and concepts have lately been common."""

from collections import Counter, deque

import numpy as np

from dcbm.sequential.shift import ShiftTest
from dcbm.serve.monitoring.recorder import Baseline

WINDOW = 500


class DriftWindow:
    """The last images, however long they took to come, so that a quiet clinic and a busy site are judged alike."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self.test = ShiftTest(list(baseline.labels.values()), baseline.home)
        self._positions = {label: position for position, label in enumerate(baseline.labels)}
        self._labels: deque[str] = deque(maxlen=WINDOW)
        self._concepts: deque[bytes] = deque(maxlen=WINDOW)

    def __len__(self) -> int:
        return len(self._labels)

    def add(self, label: str, concepts: bytes, distance: float) -> None:
        self._labels.append(label)
        self._concepts.append(concepts)
        self.test.add(self._positions[label], distance)

    def label_shares(self) -> dict[str, float]:
        counts = Counter(self._labels)
        return {label: counts[label] / len(self) for label in self.baseline.labels}

    def concept_shares(self) -> dict[str, float]:
        names = self.baseline.concepts
        verdicts = np.frombuffer(b"".join(self._concepts), np.uint8).reshape(len(self), len(names))
        return dict(zip(names, verdicts.mean(0).tolist(), strict=True))
