"""Everything that decides how one model is trained.

This is a plain dataclass, since the method needs only torch. Its types and bounds are written as pydantic reads them,
and `dcbm.training.settings` checks what users give against them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeVar

from dcbm.errors import DCBMError

DEFAULT_METHOD = "dcbm"
MAX_FOLDS = 20
SEEDS = 2**32

_MEMBER_STRIDE = 2**24

T = TypeVar("T")


def _setting(default: T, description: str, low: float | None = None, high: float | None = None) -> T:
    return field(default=default, metadata={"description": description, "ge": low, "le": high})


def _mapping(description: str) -> Any:
    return field(default_factory=dict, metadata={"description": description})


@dataclass(frozen=True)
class TrainConfig:
    method: str = _setting(DEFAULT_METHOD, "dcbm, or a baseline.")
    head: Literal["auto", "values", "logits"] = _setting("auto", "What the explicit head reads of the concepts.")
    seed: int = _setting(0, "The same seed gives the same model.", 0, SEEDS - 1)

    alpha: float = _setting(1.0, "The weight of each concept's loss against the label's.", 0, 1e6)
    beta: float = _setting(0.3, "How hard the concepts alone must agree with the prediction.", 0, 1e6)
    correction_weight: float = _setting(1.0, "The weight of the loss on a noisy, partly corrected view.", 0, 1e6)
    correction_noise: float = _setting(1.0, "That view's noise, in standard deviations of a feature.", 0, 100)
    correction_blend: float = _setting(0.5, "How far, at most, that view is blended with another row.", 0, 1)
    correction_mistakes: float = _setting(0.02, "The share of that view's corrections that are wrong.", 0, 0.5)
    label_smoothing: float = _setting(0.05, "The share of each label that is spread over all classes.", 0, 0.5)
    concept_smoothing: float = _setting(0.01, "The same for each attribute and its values.", 0, 0.5)
    balance_classes: bool = _setting(False, "Choose labels so that every class counts alike, however rare it is.")
    balance_concepts: bool = _setting(False, "Weigh rare concepts up.")

    reading: Literal["chosen", "all", "output"] = _setting(
        "chosen", "Which blocks of the backbone to read: those that suit the data, all, or its usual output."
    )
    components: int = _setting(512, "Principal components of the features to keep; 0 for the features.", 0, 8192)
    implicit_dim: int = _setting(128, "The width of the implicit channel.", 0, 8192)
    hidden_dim: int = _setting(512, "The width of the hidden layer; 0 for none.", 0, 8192)
    dropout: float = _setting(0.3, "The share of that layer's units that each step drops.", 0, 0.95)
    threshold_concepts: bool = _setting(False, "With head=logits: give the head only each concept's yes or no.")
    signs: Mapping[str, Mapping[str, Literal["+", "-"]]] = _mapping("The way in which a concept must push a class.")
    regions: bool = _setting(True, "Learn where the concepts are, if the dataset has marks.")
    second_look: bool | Literal["auto"] = _setting(
        "auto", "Run the backbone again on the place of each region; auto if that does better on held-out rows."
    )

    epochs: int = _setting(30, "Passes over the training rows.", 1, 100_000)
    batch_size: int = _setting(64, "Rows in a step.", 1, 65_536)
    optimizer: Literal["adamw", "sgd"] = _setting("adamw", "What moves the weights.")
    learning_rate: float = _setting(4e-3, "The highest rate of the schedule.", 1e-12)
    weight_decay: float = _setting(0.15, "How hard the weights are pulled towards zero.", 0, 1e6)
    schedule: Literal["one-cycle", "step"] = _setting("one-cycle", "How the rate changes over the epochs.")
    step_epochs: int = _setting(20, "The step schedule cuts the rate tenfold this often.", 1, 100_000)
    head_rate_factor: float = _setting(10.0, "The explicit head's rate, against the rest.", 1e-6, 1e6)
    finetune: int | Literal["all"] = _setting(0, "Also train the backbone's last blocks, or all of it.")
    backbone_rate_factor: float = _setting(0.1, "The backbone's rate, against the rest.", 1e-6, 1e6)
    smallest_crop: float = _setting(0.5, "The least share of an image that a random crop keeps.", 0.01, 1)
    cross_fit: int | Literal["auto"] = _setting("auto", "Folds of the train and val rows; 0 for the one split.")
    refit: bool = _setting(False, "Train on the validation rows too. Promotion then needs --force.")

    decoupler: Literal["auto", "none", "least-squares", "min-max"] = _setting(
        "auto", "What passes a correction on to the implicit channel."
    )
    intervention_values: Literal["auto", "percentiles", "firm", "strong", "soft", "softest"] = _setting(
        "auto", "The logits that stand for an expert's yes and no."
    )
    rectifier: Literal["auto", "newton", "bayes", "adam"] = _setting("auto", "What finds the concepts for a label.")
    calibrate: bool = _setting(True, "Make probabilities come true on held-out rows.")
    min_recall: Mapping[str, float] = _mapping("For each class, the recall that is required on new cases.")
    recall_confidence: float = _setting(0.0, "How surely those recalls are met; 0 for on average.", 0, 0.999)
    error_level: float = _setting(0.0, "Abstain, so as to be wrong for at most this share of any class.", 0, 0.5)
    prevalence: Mapping[str, float] = _mapping("For some classes, their share of the cases that the model will meet.")
    error_rate: float = _setting(0.04, "How often an expert's answer is wrong.", 0, 0.5)
    error_rates: Mapping[str, float] = _mapping("The same, for each attribute.")

    def __post_init__(self) -> None:
        """What a type and two bounds cannot say."""
        if self.cross_fit not in ("auto", 0, *range(2, MAX_FOLDS + 1)):
            raise DCBMError(f"cross_fit must be auto, 0, or from 2 to {MAX_FOLDS} folds, not {self.cross_fit!r}.")
        if self.cross_fit not in ("auto", 0) and (self.finetune or self.refit):
            raise DCBMError("cross_fit cannot go with finetune or refit. Leave it out.")
        if self.finetune != "all" and self.finetune < 0:
            raise DCBMError(f"finetune must be a number of blocks or 'all', not {self.finetune!r}.")
        if not all(0 < recall <= 1 for recall in self.min_recall.values()):
            raise DCBMError(f"min_recall maps classes to recalls above 0 and up to 1, not {self.min_recall!r}.")
        if not all(0 < share < 1 for share in self.prevalence.values()) or sum(self.prevalence.values()) > 1 + 1e-6:
            raise DCBMError(
                f"prevalence maps classes to shares between 0 and 1, and 1 in all, not {self.prevalence!r}."
            )
        if not all(0 <= rate < 1 for rate in self.error_rates.values()):
            raise DCBMError(f"error_rates maps attributes to shares from 0 to below 1, not {self.error_rates!r}.")
        if self.signs and self.decoupler not in ("auto", "none"):
            raise DCBMError("signs need the decoupler auto or none: another could undo them.")
        if self.refit and (self.min_recall or self.error_level or self.prevalence):
            setting = "min_recall" if self.min_recall else "error_level" if self.error_level else "prevalence"
            raise DCBMError(f"{setting} needs validation rows that the model did not train on. Leave out refit.")
        if self.recall_confidence and not self.min_recall:
            raise DCBMError("recall_confidence says how surely a required recall is met. Give a min_recall too.")

    @property
    def kept_components(self) -> int:
        """Axes measured on the pretrained features would not suit a backbone that is changing."""
        return 0 if self.finetune else self.components

    @property
    def calibrates(self) -> bool:
        """Rows that were trained on would only teach overconfidence."""
        return self.calibrate and not self.refit

    def of_member(self, member: int) -> Self:
        """The members of a cross-fitted model start from different weights, which their mean gains from."""
        return replace(self, seed=(self.seed + member * _MEMBER_STRIDE) % SEEDS)
