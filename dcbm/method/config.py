"""Everything that decides how one model is trained."""

import math
from collections.abc import Collection, Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Self

from dcbm.errors import DCBMError, unknown_name
from dcbm.method.corrections.intervention import VALUE_RULES

if TYPE_CHECKING:
    from dcbm.method.families import Family

DEFAULT_METHOD = "dcbm"

# The settings that turn off everything that we added to the paper's method.
PLAIN: Mapping[str, Any] = {
    "head": "logits",
    "components": 0,
    "hidden_dim": 0,
    "label_smoothing": 0.0,
    "concept_smoothing": 0.0,
    "dropout": 0.0,
    "head_rate_factor": 1.0,
    "correction_weight": 0.0,
    "correction_mistakes": 0.0,
    "decoupler": "min-max",
    "intervention_values": "percentiles",
    "rectifier": "adam",
    "calibrate": False,
}

# Each setting that the first release lacked, with the value that does what dcbm did without it.
ADDED: dict[str, Any] = {
    "head": "logits",
    "cross_fit": 0,
    "error_rate": 0.04,
    "error_rates": {},
    "recall_confidence": 0.0,
    "error_level": 0.0,
    "regions": True,
    "second_look": False,
}

# The settings that only one kind of head reads. Giving one chooses that head.
HEAD_SETTINGS = {
    "logits": (
        *("correction_weight", "correction_mistakes", "balance_concepts", "threshold_concepts", "head_rate_factor"),
        *("decoupler", "intervention_values", "rectifier"),
    ),
    "values": ("error_rate", "error_rates"),
}
MAX_FOLDS = 20
_SEEDS, _MEMBER_STRIDE = 2**32, 2**24

_CHOICES = {
    "head": ("auto", *HEAD_SETTINGS),
    "optimizer": ("adamw", "sgd"),
    "schedule": ("one-cycle", "step"),
    "decoupler": ("auto", "none", "least-squares", "min-max"),
    "intervention_values": ("auto", *VALUE_RULES),
    "rectifier": ("auto", "newton", "bayes", "adam"),
}
_RANGES = {
    "alpha": (0, 1e6),
    "beta": (0, 1e6),
    "learning_rate": (1e-12, math.inf),
    "weight_decay": (0, 1e6),
    "implicit_dim": (0, 8192),
    "components": (0, 8192),
    "hidden_dim": (0, 8192),
    "label_smoothing": (0, 0.5),
    "concept_smoothing": (0, 0.5),
    "correction_blend": (0, 1),
    "correction_mistakes": (0, 0.5),
    "error_rate": (0, 0.5),
    "recall_confidence": (0, 0.999),
    "error_level": (0, 0.5),
    "dropout": (0, 0.95),
    "epochs": (1, 100_000),
    "batch_size": (1, 65_536),
    "step_epochs": (1, 100_000),
    "head_rate_factor": (1e-6, 1e6),
    "backbone_rate_factor": (1e-6, 1e6),
    "smallest_crop": (0.01, 1),
    "correction_weight": (0, 1e6),
    "correction_noise": (0, 100),
    "seed": (0, _SEEDS - 1),
}


@dataclass(frozen=True)
class TrainConfig:
    method: str = DEFAULT_METHOD
    head: str = "auto"  # what the explicit head reads: the concepts' values, or their logits
    seed: int = 0

    alpha: float = 1.0  # the weight of each concept's loss against the label's
    beta: float = 0.3  # the weight of the JS divergence
    correction_weight: float = 1.0  # the weight of the loss on a noisy, partly corrected view
    correction_noise: float = 1.0  # that view's noise, in standard deviations of a feature
    correction_blend: float = 0.5  # how far, at most, that view is blended with another row
    correction_mistakes: float = 0.02  # the share of an expert's answers that are expected to be wrong
    label_smoothing: float = 0.05
    concept_smoothing: float = 0.01
    balance_classes: bool = False
    balance_concepts: bool = False

    components: int = 512  # principal components of the features to keep; 0 for the features as they are
    implicit_dim: int = 128
    hidden_dim: int = 512  # 0 for no hidden layer
    dropout: float = 0.3
    threshold_concepts: bool = False  # the label head reads yes or no, so nothing leaks through a concept's logit
    signs: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # concept -> class -> "+" or "-"
    regions: bool = True  # learn where the concepts are, if the dataset has marks
    second_look: bool = False  # run the backbone again on the place of each region

    epochs: int = 30
    batch_size: int = 64
    optimizer: str = "adamw"
    learning_rate: float = 4e-3
    weight_decay: float = 0.15
    schedule: str = "one-cycle"
    step_epochs: int = 20  # the step schedule cuts the rate tenfold this often
    head_rate_factor: float = 10.0
    finetune: int | str = 0  # how many of the backbone's last blocks learn, or "all"
    backbone_rate_factor: float = 0.1
    smallest_crop: float = 0.5  # the least share of an image that a random crop keeps while fine-tuning
    cross_fit: int | str = "auto"  # how many folds the train and val rows are cut into; 0 for the one split
    refit: bool = False  # train on the validation rows too

    decoupler: str = "auto"
    intervention_values: str = "auto"
    rectifier: str = "auto"
    calibrate: bool = True
    min_recall: Mapping[str, float] = field(default_factory=dict)  # class -> recall required on new cases
    recall_confidence: float = 0.0  # how surely those are met; 0 for on average
    error_level: float = 0.0  # abstain, so as to answer wrongly for at most this share of any class; 0 for never
    error_rate: float = 0.04  # how often an expert's answer is wrong
    error_rates: Mapping[str, float] = field(default_factory=dict)  # the same, by attribute

    def __post_init__(self) -> None:
        for setting in fields(self):
            _check(setting.name, getattr(self, setting.name), setting.type)
        self._settle_head()
        self._check_compound_settings()

    @property
    def family(self) -> "Family":
        from dcbm.method.families import family_of  # each family imports this module

        return family_of(self.method, self.head)

    @property
    def kept_components(self) -> int:
        """Axes measured on the pretrained features would not suit a backbone that is changing."""
        return 0 if self.finetune else self.components

    @classmethod
    def from_record(cls, stored: Mapping[str, Any]) -> Self:
        """A setting that the record lacks means what it meant then, whatever its default is now."""
        if unknown := sorted(stored.keys() - cls.__dataclass_fields__.keys()):
            raise DCBMError(f"This was trained with the setting {unknown[0]!r}, which is newer. Upgrade dcbm.")
        return cls(**{**ADDED, **stored})

    def of_member(self, member: int) -> Self:
        """The members of a cross-fitted model start from different weights, which their mean gains from."""
        return replace(self, seed=(self.seed + member * _MEMBER_STRIDE) % _SEEDS)

    def identity(self) -> dict[str, Any]:
        """The settings as ids and keys hash them. A new setting changes no id until it is used."""
        return {name: value for name, value in asdict(self).items() if name not in ADDED or ADDED[name] != value}

    def _settle_head(self) -> None:
        usual = {
            setting.name: setting.default if setting.default_factory is MISSING else setting.default_factory()
            for setting in fields(self)
        }
        changed = [name for name, value in usual.items() if getattr(self, name) != value]
        if self.head == "auto":
            object.__setattr__(self, "head", head_for(self.method, changed))
        for head, names in HEAD_SETTINGS.items():
            if head != self.head and (misplaced := [name for name in names if name in changed]):
                raise DCBMError(
                    f"{misplaced[0]} is a setting of a head that reads {head}, and this one reads {self.head}. "
                    "Leave it out, or the settings and the method that chose this head."
                )
        if self.cross_fit != "auto" and not (
            type(self.cross_fit) is int and self.cross_fit in (0, *range(2, MAX_FOLDS + 1))
        ):
            raise DCBMError(f"cross_fit must be auto, 0, or from 2 to {MAX_FOLDS} folds, not {self.cross_fit!r}.")
        if not self.family.cross_fits and self.cross_fit == "auto":
            object.__setattr__(self, "cross_fit", 0)
        if self.cross_fit not in ("auto", 0) and (self.finetune or self.refit or not self.family.cross_fits):
            raise DCBMError("cross_fit needs a head that reads values, and neither finetune nor refit. Leave it out.")

    def _check_compound_settings(self) -> None:
        if self.finetune != "all" and not (isinstance(self.finetune, int) and self.finetune >= 0):
            raise DCBMError(f"finetune must be a number of blocks or 'all', not {self.finetune!r}.")
        if not isinstance(self.min_recall, Mapping) or not all(
            isinstance(recall, int | float) and 0 < recall <= 1 for recall in self.min_recall.values()
        ):
            raise DCBMError(f"min_recall maps classes to recalls above 0 and up to 1, not {self.min_recall!r}.")
        if not isinstance(self.signs, Mapping) or not all(
            isinstance(pushes, Mapping) and all(sign in ("+", "-") for sign in pushes.values())
            for pushes in self.signs.values()
        ):
            raise DCBMError(f"signs maps each concept to classes, and each class to '+' or '-', not {self.signs!r}.")
        if not (self.family.takes_signs and self.decoupler in ("auto", "none")) and self.signs:
            raise DCBMError(
                "signs need the method dcbm or joint, and the decoupler auto or none: another could undo them."
            )
        if not isinstance(self.error_rates, Mapping) or not all(
            isinstance(rate, int | float) and 0 <= rate < 1 for rate in self.error_rates.values()
        ):
            raise DCBMError(f"error_rates maps attributes to shares from 0 to below 1, not {self.error_rates!r}.")
        if self.refit and (self.min_recall or self.error_level):
            setting = "min_recall" if self.min_recall else "error_level"
            raise DCBMError(f"{setting} needs validation rows that the model did not train on. Leave out refit.")
        if self.recall_confidence and not self.min_recall:
            raise DCBMError("recall_confidence says how surely a required recall is met. Give a min_recall too.")


def head_for(method: str, given: Collection[str]) -> str:
    """DCBM's head reads values, unless one of the settings `given` is for logits."""
    return "values" if method == DEFAULT_METHOD and not set(given) & set(HEAD_SETTINGS["logits"]) else "logits"


def _check(name: str, value: Any, kind: Any) -> None:
    if name in _CHOICES and value not in _CHOICES[name]:
        raise DCBMError(unknown_name(name, str(value), _CHOICES[name]))
    if kind is bool and not isinstance(value, bool):
        raise DCBMError(f"{name} must be true or false, not {value!r}.")
    if name in _RANGES:
        low, high = _RANGES[name]
        if isinstance(value, bool) or not isinstance(value, int | kind) or not low <= value <= high:
            number = "a whole number" if kind is int else "a number"
            raise DCBMError(f"{name} must be {number} from {low:g} to {high:g}, not {value!r}.")
