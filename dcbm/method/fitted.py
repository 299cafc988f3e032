"""A trained network together with all that was chosen for it afterwards. Callers ask it, whatever its family."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dcbm.method.answer import Answer, Encoding
from dcbm.method.familiarity import familiar_limit, neighbour_distance, representatives
from dcbm.method.network import DCBM
from dcbm.method.rows import Rows, TrainingData
from dcbm.method.streamed import in_parts
from dcbm.method.thresholds import decide

# Whether an attribute is seen in the image, no better than its commonest value, or no better than the class's.
SEEN, GUESSED, FROM_CLASS = range(3)


@dataclass(frozen=True)
class Choices:
    """What was chosen on validation rows, or fixed by the configuration."""

    decoupler: str = "none"
    intervention_values: str = "percentiles"
    rectifier: str = "adam"
    rectifier_strength: float = 0.01  # lambda for the solvers, the size of the update for Bayes
    policy: str = "expected-change"
    folds: int = 0  # of a cross-fitted model
    hidden_dim: int | None = None  # where the data chose it
    evidence_weight: float | None = None  # of an expert's answers on the label, where they count as evidence
    class_weight: float | None = None  # of a class's usual concepts, once an expert gives that class


def class_rates(rows: Rows, classes: int) -> Tensor:
    """[classes, concepts]: how often each concept is true in each class, never quite 0 or 1."""
    empty = torch.zeros(classes, rows.concepts.shape[1], device=rows.concepts.device)
    true, known = (
        empty.index_add(0, rows.labels, counted.float()) for counted in (rows.concepts == 1, rows.concepts >= 0)
    )
    return (true + 0.5) / (known + 1)


class FittedModel(nn.Module, ABC):
    """`told` is an expert's word, [rows, concepts] of 1, 0 or UNKNOWN.

    `error_rates`, [rows, attributes], replace the model's own. A head that reads logits takes every answer as certain.
    """

    POLICIES: tuple[str, ...]  # for choosing the next question
    MIN_PRIORITY = 0.0  # below this, its own policy takes a question not to be worth asking

    label_temperature: Tensor
    concept_temperatures: Tensor  # [concepts]
    thresholds: Tensor  # [classes]
    cutoffs: Tensor  # [2, classes]: a class is excluded below this probability, at first and after corrections
    unseen: Tensor  # [attributes] of SEEN, GUESSED or FROM_CLASS
    class_rates: Tensor  # [classes, concepts], how often each concept is true in each class
    remembered: Tensor  # [rows, features], standardised
    remembered_lengths: Tensor  # [rows], their squared norms
    familiar_limit: Tensor

    def __init__(self, network: DCBM, choices: Choices) -> None:
        super().__init__()
        self.network = network
        self.attributes, self.regions = network.attributes, network.regions
        self.choices = choices
        self.decides_by_concepts = network.decides_by_concepts
        classes, concepts = network.explicit_head.weight.shape
        self.register_buffer("label_temperature", torch.ones(()))
        self.register_buffer("concept_temperatures", torch.ones(concepts))
        self.register_buffer("thresholds", torch.full((classes,), torch.inf))
        self.register_buffer("cutoffs", torch.full((2, classes), torch.inf))
        self.register_buffer("unseen", torch.full((self.attributes.count,), SEEN))
        self.register_buffer("class_rates", torch.full((classes, concepts), 0.5))
        self.register_buffer("remembered", torch.zeros(0, len(network.scaler.mean)))
        self.register_buffer("remembered_lengths", torch.zeros(0), persistent=False)
        self.register_buffer("familiar_limit", torch.tensor(torch.inf))

    @abstractmethod
    def encode(self, features: Tensor, folds: Tensor | None = None) -> Encoding: ...

    @abstractmethod
    def answer(self, encoding: Encoding, told: Tensor | None = None, error_rates: Tensor | None = None) -> Answer: ...

    @abstractmethod
    def rectify(
        self, encoding: Encoding, labels: Tensor, told: Tensor | None = None, error_rates: Tensor | None = None
    ) -> Answer:
        """The concepts given the true labels, and the labels that the model would give with those concepts."""

    @abstractmethod
    def concept_probabilities(self, concept_logits: Tensor) -> Tensor:
        """Calibrated, from an answer's logits."""

    @abstractmethod
    def contributions(self, encoding: Encoding, answer: Answer) -> Tensor:
        """[rows, concepts]: each concept's push for the row's label, against other classes and an average image."""

    @abstractmethod
    def priorities(self, encoding: Encoding, answer: Answer, policy: str) -> Tensor:
        """[rows, attributes]: how much each question is worth asking next. None is negative."""

    @abstractmethod
    def answer_logits(self, encoding: Encoding, attribute: int) -> Tensor:
        """[values, classes]: the mean class logits once an expert gives each value. "No" comes before "yes"."""

    def predict(self, features: Tensor, told: Tensor | None = None) -> Answer:
        return self.answer(self.encode(features), told)

    def encode_rows(self, rows: Rows) -> Encoding:
        """A row with a fold is left to the member that did not train on it."""
        return self.encode(rows.features, rows.folds)

    def decide(self, logits: Tensor) -> Tensor:
        return decide(logits.softmax(1), self.thresholds)

    def candidates(self, answer: Answer, unfamiliar: Tensor, *, corrected: bool) -> Tensor:
        """[rows, classes]: the labels that it cannot exclude. With more than one, it abstains."""
        likely = answer.logits.softmax(1) >= self.cutoffs[int(corrected)]
        return likely.scatter(1, answer.labels[:, None], True) | unfamiliar[:, None]

    def class_lookup(self, labels: Tensor) -> Tensor:
        """Each concept's commonest value among the training rows of that class."""
        return self.attributes.verdicts(self.class_rates.logit())[labels]

    def misclassified(self, rows: Rows) -> Rows:
        return rows[self.answer(self.encode_rows(rows)).labels != rows.labels]

    def remember(self, standardised: Tensor) -> None:
        self.remembered, self.remembered_lengths = standardised, standardised.square().sum(1)

    def keep_remembered(self, kept: Tensor) -> None:
        self.remember(self.remembered[kept])

    def neighbour_distance(self, features: Tensor, folds: Tensor | None = None) -> Tensor:
        return self._distance_to(slice(None), features)

    def unfamiliar(self, features: Tensor, folds: Tensor | None = None) -> Tensor:
        return self.neighbour_distance(features, folds) > self.familiar_limit

    def describe_training(self, data: TrainingData) -> None:
        """Note what the training rows look like, and how their concepts go with their classes."""
        train = data.train
        self._remember_rows(train[representatives(train.labels)])
        self.familiar_limit = familiar_limit(self.neighbour_distance(data.val.features, data.val.folds))
        self.class_rates = class_rates(train, len(data.classes))

    def restore(self, state: dict[str, Tensor]) -> None:
        self.remember(state["remembered"])
        self.load_state_dict({"cutoffs": self.cutoffs, "unseen": self.unseen} | state)  # format 1 had neither

    def _distance_to(self, which: Tensor | slice, features: Tensor) -> Tensor:
        remembered, rescale = (self.remembered[which], self.remembered_lengths[which]), self.network.scaler.rescale
        return in_parts(lambda part, _: [neighbour_distance(rescale(part), *remembered)], features)[0]

    def _remember_rows(self, rows: Rows) -> None:
        self.remember(self.network.scaler.rescale(rows.features))
