"""A trained network together with all that was chosen for it afterwards. It says what it can do, and callers ask it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from dcbm.method.core.answers import Answer, Confirmation, Encoding
from dcbm.method.core.familiarity import Familiarity
from dcbm.method.core.network import Network
from dcbm.method.core.rows import Rows, TrainingData, class_rates
from dcbm.method.core.streamed import in_parts
from dcbm.method.core.thresholds import decide, grade_thresholds, limits_by_row

E = TypeVar("E", bound=Encoding)

Policy = Callable[[E, Answer], Tensor]  # [rows, attributes]: how much each question is worth asking; never negative


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What was chosen on held-out rows, or fixed by the configuration. Each family adds its own."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}  # so that a manifest tells the families' choices apart

    policy: str  # for choosing the next question
    folds: int = 0  # of a cross-fitted model


@dataclass(frozen=True)
class Leakage:
    """How much of the explicit head's accuracy comes from more than the concepts' yes or no."""

    thresholded_accuracy: float  # of a head that is given only the predicted concepts' yes or no
    leakage: float  # the explicit head's accuracy less that


@dataclass(frozen=True)
class Split:
    """Classes that the true concepts cannot separate, cut in two as the implicit head separates them."""

    sides: tuple[list[int], list[int]]  # classes
    ends: tuple[list[int], list[int]]  # rows, the furthest first
    rows: int
    accuracy: float  # how often the model puts one of those rows on its side
    would_explain: float  # the share of all rows that the true values would also settle, given the side


@dataclass(frozen=True)
class Support:
    """What some rows' true concepts say of their labels, without the images."""

    logits: Tensor  # [rows, classes]
    enough: Tensor  # [classes]: a probability above this settles the class

    def settles(self, labels: Tensor) -> Tensor:
        return self.logits.softmax(1).gather(1, labels[:, None])[:, 0] > self.enough[labels]


class FittedModel(nn.Module, ABC, Generic[E]):
    """`told` is an expert's word, [rows, concepts] of 1, 0 or UNKNOWN.

    `error_rates`, [rows, attributes], take the place of the model's own, if it has any.
    """

    choices: Choices
    decides_by_concepts = True
    can_leak = False  # whether its explanation reads more of a concept than yes or no
    error_rates: Tensor | None  # [attributes]: how often an expert errs; None if every answer is taken as certain
    min_priority = 0.0  # below this, its own policy takes a question not to be worth asking
    explained_js: float | None = None  # the highest JS divergence of an explained answer, if that decides
    explained_confirmation: float | None = None  # or its lowest confirmation

    label_temperature: Tensor
    concept_temperatures: Tensor  # [concepts]
    thresholds: Tensor  # [classes]
    release_thresholds: Tensor  # [classes]: see `after_corrections`
    cutoffs: Tensor  # [2, classes]: a class is excluded below this probability, at first and after corrections
    bare_limits: Tensor | None  # as `limits`, for a case with none of its inputs; None if it takes none
    class_rates: Tensor  # [classes, concepts], how often each concept is true in each class

    def __init__(self, network: Network, choices: Choices) -> None:
        super().__init__()
        self.network, self.choices = network, choices
        self.attributes, self.regions = network.attributes, network.regions
        self.ordered = network.ordered
        classes, concepts = network.explicit_head.weight.shape
        self.register_buffer("label_temperature", torch.ones(()))
        self.register_buffer("concept_temperatures", torch.ones(concepts))
        self.register_buffer("thresholds", torch.full((classes,), torch.inf))
        self.register_buffer("cutoffs", torch.full((2, classes), torch.inf))
        self.register_buffer("release_thresholds", torch.full((classes,), torch.inf))
        self.register_buffer("bare_limits", None)
        self.register_buffer("class_rates", torch.full((classes, concepts), 0.5))
        self.familiarity = Familiarity()

    @abstractmethod
    def encode(self, features: Tensor, folds: Tensor | None = None) -> E:
        """A row with a fold is left to the member that did not train on it."""

    @abstractmethod
    def answer(self, encoding: E, told: Tensor | None = None, error_rates: Tensor | None = None) -> Answer: ...

    @abstractmethod
    def confirm(self, encoding: E, answer: Answer) -> Confirmation:
        """Whether the concepts explain the answer, if its image is familiar. It can cost more than the answer."""

    def explained(self, encoding: E, answer: Answer, unfamiliar: Tensor) -> Tensor:
        return self.confirm(encoding, answer).explained & ~unfamiliar

    def settles(self, encoding: E, concepts: Tensor, labels: Tensor) -> Tensor | None:
        """[rows]: whether these true concepts settle these labels, as 1, 0, or UNKNOWN if that hangs on unknown ones.

        None if its explanations do not rest on that.
        """
        return None

    def support(self, rows: Rows) -> Support | None:
        """At the prevalence that it was trained on. It reads no features. None as for `settles`."""
        return None

    @abstractmethod
    def rectify(
        self, encoding: E, labels: Tensor, told: Tensor | None = None, error_rates: Tensor | None = None
    ) -> Answer:
        """The concepts given the true labels, and the labels that the model would give with those concepts."""

    @property
    @abstractmethod
    def rectifier(self) -> str:
        """The name of its way to do that."""

    @abstractmethod
    def concept_probabilities(self, concept_logits: Tensor) -> Tensor:
        """Calibrated, from an answer's logits."""

    @abstractmethod
    def contributions(self, encoding: E, answer: Answer) -> Tensor:
        """[rows, concepts]: each concept's push for the row's label, against other classes and an average image."""

    @abstractmethod
    def answer_logits(self, encoding: E, attribute: int) -> Tensor:
        """[values, classes]: the mean class logits once an expert gives each value. "No" comes before "yes"."""

    @abstractmethod
    def implicit_logits(self, features: Tensor) -> Tensor | None:
        """[rows, classes]: the part of the class logits that no concept carries; None if it has no such part."""

    @abstractmethod
    def leakage(self, data: TrainingData) -> Leakage:
        """On the validation rows, of a model that decides by its concepts."""

    def with_inputs(self, encoding: E, inputs: Tensor | None) -> E:
        """Once these are known too; see `Rows`. A model that takes none leaves them out."""
        return encoding

    def input_pushes(self, encoding: E) -> Tensor | None:
        """[rows, inputs, classes]: what each adds to the explanation's logits, less the mean of the classes."""
        return None

    def input_ranges(self) -> list[tuple[float, float]]:
        """For each input. Beyond it, a number counts as the nearer end."""
        return []

    def inputs_alone(self, encoding: E) -> Tensor | None:
        """[rows, classes]: the logits from the inputs, without the image; None if it was given none."""
        return None

    def out_of_sight(self, encoding: E) -> Tensor | None:
        """[rows, concepts]: those whose region is not in the picture; None if it reads no regions."""
        return None

    def gaps(self, rows: Rows) -> list[Split] | None:
        """What the concepts miss on held-out rows, the commonest first; None if it cannot tell."""
        return None

    def shared_information(self, data: TrainingData) -> tuple[float, float] | None:
        """Nats that its two channels share, before and after decoupling; None if it decouples nothing."""
        return None

    @property
    def policies(self) -> dict[str, Policy[E]]:
        """Its ways to choose the next question. Every model can ask what it is least sure of, or at random."""
        return {"least-certain": self._least_certain, "random": self._random}

    def surprises(self, answer: Answer) -> Tensor:
        """[rows, concepts]: the chance of each reply that would contradict it: the other side, or another value."""
        probabilities = self.concept_probabilities(answer.concept_logits)
        return torch.where(answer.verdicts, (1 - probabilities) * ~self.attributes.grouped, probabilities)

    def predict(self, features: Tensor, told: Tensor | None = None) -> Answer:
        return self.answer(self.encode(features), told)

    def encode_rows(self, rows: Rows) -> E:
        return self.with_inputs(self.encode(rows.features, rows.folds), rows.inputs)

    def blank_encoding(self) -> E:
        """Of one average image."""
        return self.encode(self.network.scaler.mean[None])

    @property
    def limits(self) -> Tensor:
        """[4, classes]: the thresholds, the release thresholds and the two cutoffs."""
        return torch.cat([self.thresholds[None], self.release_thresholds[None], self.cutoffs])

    def decide(self, logits: Tensor, bare: Tensor | None = None) -> Tensor:
        """Before any correction. `bare` is as for `Answer`."""
        return decide(logits.softmax(1), limits_by_row(self.limits, self.bare_limits, bare)[0], self.ordered)

    def cut_grades(self, rows: Rows) -> None:
        """Set an ordered label's thresholds from held-out rows, which must come before any of its labels is read."""
        if self.ordered:
            self.thresholds = grade_thresholds(self.answer(self.encode_rows(rows)).logits.softmax(1), rows.labels)
            self.release_thresholds = self.thresholds.clone()

    def candidates(self, answer: Answer, unfamiliar: Tensor, *, corrected: bool) -> Tensor:
        """[rows, classes]: the labels that it cannot exclude. With more than one, it abstains."""
        likely = answer.logits.softmax(1) >= limits_by_row(self.limits, self.bare_limits, answer.bare)[2 + corrected]
        return likely.scatter(1, answer.labels[:, None], True) | unfamiliar[:, None]

    def class_lookup(self, labels: Tensor) -> Tensor:
        """Each concept's commonest value among the training rows of that class."""
        return self.attributes.verdicts(self.class_rates.logit())[labels]

    def misclassified(self, rows: Rows) -> Rows:
        return rows[self.answer(self.encode_rows(rows)).labels != rows.labels]

    def strangeness(self, features: Tensor, folds: Tensor | None = None) -> Tensor:
        """[rows]: how far each is from the training rows, against the limit of what is familiar."""
        return in_parts(self.familiarity, features, folds)

    def unfamiliar(self, features: Tensor, folds: Tensor | None = None) -> Tensor:
        return self.strangeness(features, folds) > 1

    def assume(self, shares: Tensor | None, val: Rows) -> None:
        """Make its answers right where the classes have these shares; with None, where it was trained."""

    def population_offsets(self) -> Tensor:
        """[classes]: what `assume` has added to the label's logits."""
        return torch.zeros_like(self.thresholds)

    def describe_training(self, data: TrainingData) -> None:
        """Note what the training rows look like, and how their concepts go with their classes."""
        self.familiarity.fit(data)
        self.class_rates = class_rates(data.train, len(data.classes))

    def restore(self, state: dict[str, Tensor]) -> None:
        self.familiarity.restore({name: state[f"familiarity.{name}"] for name in self.familiarity.state_dict()})
        self.load_state_dict(state)

    def _least_certain(self, encoding: E, answer: Answer) -> Tensor:
        return self.attributes.total(self.surprises(answer))

    def _random(self, encoding: E, answer: Answer) -> Tensor:
        return torch.rand(len(encoding), self.attributes.count, device=answer.logits.device)
