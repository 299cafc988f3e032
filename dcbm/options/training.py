"""The options of `dcbm train`, `dcbm sweep`, `dcbm compare`, `dcbm threshold` and `dcbm adapt`."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import AfterValidator, ConfigDict, SkipValidation

from dcbm.errors import DCBMError
from dcbm.method.core.config import TrainConfig
from dcbm.options.base import Address, Flag, Names, PathLike, Several, WorkspaceOptions, read_shares, split_commas

if TYPE_CHECKING:
    from torch.nn import Module
else:
    Module = object  # --help must not load torch

MAX_SEEDS = 100

_SETTINGS = {setting.name: setting for setting in fields(TrainConfig)}
SETTING_NAMES = (*_SETTINGS, "readers")

_MIN_RECALL = Flag(
    "Require this recall on new cases. Repeatable.",
    "CLASS=RECALL",
    kind=list[str],
    read=partial(read_shares, flag="--min-recall", shape="CLASS=RECALL"),
)


def _few_enough(seeds: int) -> int:
    if not 1 <= seeds <= MAX_SEEDS:
        raise DCBMError(f"--seeds must be from 1 to {MAX_SEEDS}, not {seeds}.")
    return seeds


def _setting_flag(name: str, **changes: Any) -> dict[str, Flag]:
    """A flag for a training setting, with the type and the help that `TrainConfig` gives it."""
    setting = _SETTINGS[name]
    kind = setting.type if setting.type in (bool, int, float) else str
    return {name: replace(Flag(setting.metadata["description"], kind=kind), **changes)}


_FINETUNE = _setting_flag("finetune", metavar="BLOCKS|all")
_OF_A_TRIAL = _setting_flag("epochs", help="Of a trial that is not stopped early.")
_OF_A_STORED_MODEL = {
    **_setting_flag(
        "method",
        help="dcbm, or a baseline: independent, sequential, joint, standard, standard-bottleneck, multitask, cme, "
        "cbm-auc or linear-probe.",
        shown_default="dcbm",
    ),
    **_FINETUNE,
    **_setting_flag("refit"),
    **_setting_flag("balance_classes"),
    **_setting_flag("threshold_concepts"),
    "min_recall": _MIN_RECALL,
}

Config = PathLike | Mapping[str, Any] | None
Seeds = Annotated[int, AfterValidator(_few_enough)]
MinRecall = Annotated[SkipValidation[Mapping[str, float] | None], _MIN_RECALL]
Promote = Annotated[bool, Flag("Promote the model if it passes the checks.")]
RetryFailed = Annotated[bool, Flag("Run the failed trials again.")]
Backbone = Annotated[
    str | Module | None,
    Flag(
        "A timm, torchvision or Hugging Face name, or a local folder. Add @448px for another input size.",
        shown_default="facebook/dinov2-small",
    ),
]
Trials = Annotated[
    int | None, Flag("How many in all. A larger number extends a sweep.", shown_default="24, or a whole grid")
]
Metric = Annotated[
    str | None,
    Flag(
        "The label score: label_accuracy, balanced_accuracy, auroc or kappa.",
        shown_default="kappa for grades, else label_accuracy",
    ),
]


class TrainingOptions(WorkspaceOptions):
    """Training settings are further keywords, whose values `dcbm.training.settings` checks."""

    model_config = ConfigDict(extra="allow")

    setting_names: ClassVar[tuple[str, ...]] = SETTING_NAMES
    # The settings that have a flag of their own. All others are given with --setting.
    setting_flags: ClassVar[dict[str, Flag]] = {}

    backbone: Backbone = None
    keep_concepts: Annotated[
        SkipValidation[Names | float | None],
        Flag("Use only some concepts: names with commas between, a share such as 20%, or cub-10, -20, -50."),
    ] = None
    plain: Annotated[bool, Flag("The paper's method, without what we added to it.")] = False
    address: Address = None

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        return super().flags() | cls.setting_flags

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class _NewModelOptions(TrainingOptions):
    name: Annotated[str | None, Flag("The model's name.", shown_default="the dataset's name")] = None
    promote: Promote = False
    mlflow: Annotated[str | None, Flag("Log scores to this MLflow tracking server.", "URL")] = None
    tensorboard: Annotated[PathLike | None, Flag("Log scores there, for TensorBoard.", "FOLDER", kind=str)] = None


class TrainOptions(_NewModelOptions):
    setting_flags: ClassVar[dict[str, Flag]] = {
        **_setting_flag("alpha"),
        **_setting_flag("beta"),
        **_setting_flag("epochs"),
        **_setting_flag("seed", shown_default="0"),
        **_OF_A_STORED_MODEL,
    }

    config: Annotated[PathLike | None, Flag("A YAML file of training settings. Flags override it.")] = None
    workers: Annotated[int, Flag("Share a fine-tuning among this many GPUs, or cores.")] = 1


class SweepOptions(_NewModelOptions):
    """An option that is named as a key of a sweep's file overrides that key, and has its default and bounds."""

    setting_flags: ClassVar[dict[str, Flag]] = _OF_A_TRIAL | _OF_A_STORED_MODEL

    backbone: Annotated[
        str | Module | list[str | Module] | None,
        Flag(
            "A timm, torchvision or Hugging Face name, or a local folder. Repeat it to have the sweep choose.",
            shown_default="facebook/dinov2-small",
            kind=list[str],
        ),
    ] = None  # type: ignore[assignment]
    config: Annotated[Config, Flag("A YAML file that defines the sweep. Flags override it.")] = None
    trials: Trials = None
    time_budget: Annotated[float | str | None, Flag("Stop searching after this long, such as 90s, 20m or 2h.")] = None
    metric: Metric = None
    seed: Annotated[int | None, Flag("Of the search and of each trial.", shown_default="0")] = None
    seeds: Annotated[
        int | None, Flag("Judge the best few configurations on this many seeds.", shown_default="3; 1 if cross-fitted")
    ] = None
    folds: Annotated[int | None, Flag("Judge trials by cross-validation over subjects.")] = None
    sizes: Annotated[
        Several[int] | None,
        Flag("An input size in pixels to try each backbone at. Repeatable.", names=("--size",), kind=list[int]),
    ] = None
    latency_budget_ms: Annotated[float | None, Flag("Try only backbones and sizes as quick as this.")] = None
    retry_failed: RetryFailed = False
    metrics: Annotated[str | int | None, Flag("Serve progress to Prometheus on this [HOST:]PORT.")] = None


class CompareOptions(TrainingOptions):
    setting_flags: ClassVar[dict[str, Flag]] = _OF_A_TRIAL | _FINETUNE | _setting_flag("balance_classes")

    methods: Annotated[
        Names | None,
        Flag(
            "The baselines to run beside DCBM, with commas between.",
            shown_default="all nine",
            kind=list[str],
            read=split_commas,
        ),
    ] = None
    trials: Annotated[int | None, Flag("For each method.", shown_default="8")] = None
    seeds: Annotated[Seeds, Flag("Each method's winner is trained and tested this often.")] = 3
    config: Annotated[Config, Flag("A sweep's YAML file, for every method.")] = None
    metric: Metric = None
    seed: Annotated[int | None, Flag("The first seed.", shown_default="0")] = None
    retry_failed: RetryFailed = False


class ThresholdOptions(WorkspaceOptions):
    min_recall: MinRecall = None
    recall_confidence: Annotated[
        float | None, Flag("Meet the recalls this surely, such as 0.9. With 0, on average.", names=("--confidence",))
    ] = None
    error_level: Annotated[
        float | None, Flag("Abstain, so as to answer wrongly for at most this share of any class.")
    ] = None
    prevalence: Annotated[
        SkipValidation[Mapping[str, float] | None],
        Flag(
            "That class's share of the cases that the model will meet. Repeatable.",
            "CLASS=SHARE",
            kind=list[str],
            read=partial(read_shares, flag="--prevalence", shape="CLASS=SHARE"),
        ),
    ] = None
    promote: Promote = False


class AdaptOptions(WorkspaceOptions):
    name: Annotated[str | None, Flag("The new model's name.", shown_default="MODEL-DATASET")] = None
    other_subjects: Annotated[bool, Flag("The site's ids name other subjects than the model's same ids.")] = False
    promote: Promote = False
