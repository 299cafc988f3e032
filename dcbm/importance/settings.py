"""What every test is given: a table of scores, and the settings of its games."""

from dataclasses import dataclass, field

import numpy as np

from dcbm.errors import DCBMError
from dcbm.importance.kernels import Floats, Indices
from dcbm.importance.samplers import GaussianSampler, Sampler

TESTS = ("global", "conditional", "local")
MAX_SHUFFLES = 10_000
MAX_ROUNDS = 100_000

_PAYOFFS_AT_ONCE = 2_000_000
_STREAMS = ("split", "order", "redraw", "given", "pick")


@dataclass(frozen=True)
class ScoreTable:
    outcomes: Floats  # [rows, classes]
    scores: Floats  # [rows, concepts]

    def __len__(self) -> int:
        return len(self.outcomes)

    def take(self, rows: Indices) -> "ScoreTable":
        return ScoreTable(self.outcomes[rows], self.scores[rows])


@dataclass(frozen=True)
class Settings:
    level: float = 0.05
    shuffles: int = 100
    rounds: int | None = None  # the most rounds of one game; by default the test decides
    sampler: Sampler = field(default_factory=GaussianSampler)
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.level < 0.5:
            raise DCBMError(f"level must be above 0 and below 0.5, such as 0.05, not {self.level}.")
        if not 1 <= self.shuffles <= MAX_SHUFFLES:
            raise DCBMError(f"shuffles must be from 1 to {MAX_SHUFFLES:,}, not {self.shuffles}.")
        if self.rounds is not None and not 1 <= self.rounds <= MAX_ROUNDS:
            raise DCBMError(f"rounds must be from 1 to {MAX_ROUNDS:,}, not {self.rounds}.")
        if self.seed < 0:
            raise DCBMError(f"seed must be 0 or more, not {self.seed}.")

    def rng(self, purpose: str, *keys: int) -> np.random.Generator:
        """A stream of its own for each use, so that results do not depend on how the work is divided."""
        stream = (_STREAMS.index(purpose), *map(int, keys))
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=stream))

    def batches(self, payoffs_per_shuffle: int) -> list[range]:
        """The shuffles, in batches whose payoffs take a bounded amount of memory."""
        size = max(1, _PAYOFFS_AT_ONCE // payoffs_per_shuffle)
        return [range(start, min(start + size, self.shuffles)) for start in range(0, self.shuffles, size)]
