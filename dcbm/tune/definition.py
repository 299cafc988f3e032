"""What a sweep searches, and how: the keys of its YAML file."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator, model_validator

from dcbm.errors import DCBMError, unknown_name
from dcbm.method.core.config import TrainConfig
from dcbm.method.families import family_of
from dcbm.training.settings import train_config
from dcbm.tune.records import Params
from dcbm.tune.space import Range, Space, effective, extremes, parse_space, points

MAX_TRIALS = 5000
_DEFAULT_TRIALS = 24
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def is_blank(value: Any) -> bool:
    """A key with nothing after it, which then takes its default."""
    return value in (None, "", "~", "null")


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key in given:
            if key not in cls.model_fields:
                misplaced = key in TrainConfig.__dataclass_fields__
                hint = f"{key} is a training setting: put it under `space` or `train`."
                raise DCBMError(hint if misplaced else unknown_name("key", str(key), cls.model_fields))
        return {key: value for key, value in given.items() if not is_blank(value)}


class EarlyStopping(_Section):
    first: float = Field(0.035, gt=0, le=0.5, description="The share of its epochs after which it is first judged.")
    keep_one_in: int = Field(3, ge=2)

    def rungs(self, epochs: int) -> tuple[int, ...]:
        """The epochs at which a trial is judged. Past halfway, stopping saves too little."""
        rungs, share = set(), self.first
        while share <= 0.5:
            rungs.add(max(1, round(share * epochs)))
            share *= self.keep_one_in
        return tuple(sorted(rungs - {epochs}))


class Selection(_Section):
    metric: Literal["label_accuracy", "balanced_accuracy", "auroc", "kappa"] = "label_accuracy"
    tolerance: float = Field(0.01, ge=0, lt=1)
    finalists: int = Field(3, ge=1, le=100)
    seeds: int = Field(3, ge=1, le=100)
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    keep_defaults: bool = Field(True, description="Trial 1 wins unless the search clearly gained on it.")


class TrialResources(_Section):
    cpus: Annotated[int, Field(ge=1)] | None = None
    gpus: Annotated[float, Field(ge=0)] | None = None
    concurrent: Annotated[int, Field(ge=1)] | None = None
    together: Annotated[int, Field(ge=1, le=256)] | None = None
    checkpoint_seconds: float = Field(30, ge=0)

    @field_validator("gpus")
    @classmethod
    def _share_or_whole(cls, gpus: float | None) -> float | None:
        if gpus and not (0.01 <= gpus <= 1 or gpus == int(gpus)):
            raise ValueError("give 0, a share of one GPU from 0.01 to 1, or a whole number")
        return gpus


class SweepDefinition(_Section):
    search: Literal["tpe", "grid"] = "tpe"
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    seed: int = Field(0, ge=0, lt=2**31)
    space: dict[str, Any] = {}
    train: dict[str, Any] = {}
    plain: bool = False
    backbone: list[str] = Field([], max_length=8)
    sizes: list[int] = Field([], max_length=8)
    latency_budget_ms: Annotated[float, Field(gt=0)] | None = None
    early_stopping: EarlyStopping | None = EarlyStopping()
    selection: Selection = Selection()
    resources: TrialResources = TrialResources()
    time_budget: Annotated[float, Field(gt=0)] | None = None

    @field_validator("early_stopping", mode="before")
    @classmethod
    def _on_or_off(cls, given: Any) -> Any:
        with suppress(ValidationError):
            return EarlyStopping() if TypeAdapter(bool).validate_python(given) else None
        return given

    @field_validator("backbone", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("time_budget", mode="before")
    @classmethod
    def _in_seconds(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if not (match := re.fullmatch(r"(\d+\.?\d*) *([smhd]?)", given.strip().lower())):
            raise ValueError("write a number of seconds, or a number and a unit, as in 90s, 20m or 1.5h")
        return float(match[1]) * _SECONDS[match[2]]

    @model_validator(mode="after")
    def _trainable(self) -> Self:
        if "seed" in self.train:
            raise DCBMError("Put `seed` at the top of the file, not under `train`.")
        if both := sorted(self.train.keys() & self.space.keys()):
            raise DCBMError(f"{both[0]} is under both `train` and `space`. Fix it or search it, not both.")
        for name, values in self.searched.items():
            for value in extremes(values):
                family_of(replace(self.base, **{name: value}))
        if self.search == "grid":
            self._check_grid()
        return self

    def _check_grid(self) -> None:
        for name, values in self.searched.items():
            if isinstance(values, Range):
                raise DCBMError(f"A grid needs a list of values for {name}, not a range. Or use `search: tpe`.")
        if (size := points(self.searched)) > MAX_TRIALS:
            raise DCBMError(f"The grid has {size} points, and the limit is {MAX_TRIALS}. Use `search: tpe`.")

    @cached_property
    def base(self) -> TrainConfig:
        """The settings that all trials share."""
        return train_config({**self.train, "seed": self.seed}, plain=self.plain, searched=self.space)

    @cached_property
    def searched(self) -> Space:
        return effective(parse_space(self.space), self.base.method)

    @property
    def wanted_trials(self) -> int:
        wanted = self.trials or (math.inf if self.search == "grid" else _DEFAULT_TRIALS)
        return int(min(wanted, points(self.searched)))

    @property
    def fine_tunes(self) -> bool:
        return any(extremes(self.searched.get("finetune", [self.base.finetune])))

    @property
    def outer_folds(self) -> int | None:
        """`selection.folds`, unless the model is cross-fitted, and so takes them as its own."""
        own = family_of(self.base).cross_fits and self.base.cross_fit != 0 and not self.fine_tunes
        return None if own else self.selection.folds

    def for_label(self, ordered: bool) -> Self:
        """Grades are judged by kappa, unless a metric is named."""
        if self.selection.metric == "kappa" and not ordered:
            raise DCBMError("The metric kappa is for grades. Give the label `ordered: true` in the import's plan.")
        if not ordered or "metric" in self.selection.model_fields_set:
            return self
        return self.model_copy(update={"selection": self.selection.model_copy(update={"metric": "kappa"})})

    @property
    def for_features(self) -> TrainConfig:
        """The settings that the features are prepared for: a trial's, and one's that fine-tunes if any does."""
        tuned = [blocks for blocks in extremes(self.searched.get("finetune", [])) if blocks]
        return self.config({"finetune": tuned[0]} if tuned else {})

    def fixing(self, **settings: Any) -> Self:
        """With those training settings too."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        return self.model_validate(
            given | {"train": self.train | settings, "early_stopping": self.early_stopping or False}
        )

    def config(self, params: Params, seed: int | None = None) -> TrainConfig:
        """A trial's settings. Only the winner is refitted: a trial is judged on rows that it has not seen."""
        settings: dict[str, Any] = {**params, "refit": False, "seed": self.seed if seed is None else seed}
        if self.selection.folds and not self.outer_folds:
            settings["cross_fit"] = self.selection.folds
        return replace(self.base, **settings)

    def identity(self) -> dict[str, Any]:
        """All that decides which trials run and how each ends. The rest may change when a sweep is taken up again."""
        space = {name: v.model_dump() if isinstance(v, Range) else v for name, v in self.searched.items()}
        shared = {name: value for name, value in asdict(self.base).items() if name not in ("seed", "refit", *space)}
        return {
            "search": self.search,
            "seed": self.seed,
            "search space": space,
            "training settings": shared,
            "early stopping": self.early_stopping.model_dump() if self.early_stopping else None,
            "metric": self.selection.metric,
            "folds": self.selection.folds,
        }
