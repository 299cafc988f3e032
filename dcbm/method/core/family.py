"""A family says how one kind of model is built, trained and finished. Other code asks it, and tests no name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Generic, TypeVar

from torch import Tensor

from dcbm.method.core.answers import Answer
from dcbm.method.core.attributes import Attributes
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.metrics import accuracy, score
from dcbm.method.core.network import Network
from dcbm.method.core.objective import Objective
from dcbm.method.core.rows import Rows, Shape, TrainingData

N = TypeVar("N", bound=Network)

Candidates = Sequence[Sequence[N]]  # for each candidate, each member's network


@dataclass(frozen=True)
class Judged:
    """The answers for held-out rows, before the choices that finish a model: what a sweep judges a trial by."""

    rows: Rows
    subjects: Tensor | None  # as `TrainingData.val_subjects`
    answer: Answer
    attributes: Attributes
    corrected_labels: Tensor | None = None  # with every concept corrected, if an unfinished model can take that
    ordered: bool = False

    def scores(self) -> dict[str, float | None]:
        scores = asdict(score(self.rows, self.answer, self.attributes, self.ordered))
        if self.corrected_labels is not None:
            scores["corrected_accuracy"] = accuracy(self.corrected_labels, self.rows.labels)
        return scores


class Family(ABC, Generic[N]):
    title: str
    head: str  # what its explicit head reads
    own_settings: tuple[str, ...]  # those that mean nothing to the other head
    ignores: tuple[str, ...] = ()  # the settings of a sweep's usual space that have no effect on it
    defaults: Mapping[str, Any] = {}  # where its own differ from TrainConfig's
    uses_concepts = True
    takes_signs = False
    takes_inputs = False
    cross_fits = False
    decouples = False
    has_second_stage = False
    tunes_itself = False  # on frozen features, its second stage is all of it, and leaves a sweep nothing to search
    shared_dim = 0  # the width of a hidden layer that it cannot do without
    label_from_implicit = False  # then implicit_dim is only the rank of its label head

    @abstractmethod
    def build(self, config: TrainConfig, shape: Shape) -> N: ...

    def candidates(self, config: TrainConfig, data: TrainingData) -> list[TrainConfig]:
        """The variants that are trained side by side, for held-out rows to choose from."""
        return [config]

    def start(self, network: N, data: TrainingData, config: TrainConfig) -> None:
        """Set what training starts from, beyond the features' scale and the concepts' base rates."""

    @abstractmethod
    def objective(self, network: N, config: TrainConfig, rows: Rows) -> Objective: ...

    @abstractmethod
    def min_steps(self, config: TrainConfig) -> int:
        """In an epoch. A small dataset gets smaller batches, or it would see too few steps to learn."""

    @abstractmethod
    def head_optimiser(self, config: TrainConfig) -> tuple[float, float]:
        """The explicit head's rate against the rest, and its weight decay."""

    def fit_second_stage(self, network: N, data: TrainingData) -> None:
        """Fit what goes on top of the frozen network: probes, a label head, or both."""

    @abstractmethod
    def judge(self, networks: Candidates[N], data: TrainingData, config: TrainConfig) -> Judged:
        """Leaves the networks as they are."""

    @abstractmethod
    def finish(self, networks: Candidates[N], data: TrainingData, config: TrainConfig) -> FittedModel:
        """Leaves the networks as they are."""

    @abstractmethod
    def blank_model(self, config: TrainConfig, shape: Shape, choices: Any) -> FittedModel:
        """One that stored weights can be loaded into. `choices` are those that `finish` made."""
