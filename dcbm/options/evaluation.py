"""The options of the commands that judge a model: `evaluate`, `gaps`, `report` and `importance`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import SkipValidation, model_validator

from dcbm.errors import DCBMError
from dcbm.options.base import Address, Flag, PathLike, Several, WorkspaceOptions, split_commas
from dcbm.options.importing import PhraseModel
from dcbm.options.training import Config, RetryFailed, Seeds

OtherSubjects = Annotated[bool, Flag("The ids in --dataset name other subjects than the model's same ids.")]
NamesOrNumbers = SkipValidation[str | int | Sequence[str | int] | None]


class _ScoringOptions(WorkspaceOptions):
    split: Annotated[str, Flag("train, val or test.")] = "test"
    folds: Annotated[
        int | None, Flag("Train the model's settings afresh in this many folds, and score every row once.")
    ] = None
    folds_by: Annotated[
        str | None, Flag("The same, leaving out each value of this metadata column, such as a site.", "COLUMN")
    ] = None


class EvaluateOptions(_ScoringOptions):
    dataset: Annotated[str | None, Flag("Score on another dataset.", shown_default="the model's own")] = None
    other_subjects: OtherSubjects = False


class GapsOptions(WorkspaceOptions):
    output: Annotated[PathLike | None, Flag("Write the images to this new folder.")] = None


class ReportOptions(_ScoringOptions):
    output: Annotated[
        PathLike | None, Flag("A file or a folder.", shown_default="NAME-N-report.html", names=("--output", "-o"))
    ] = None
    card: Annotated[bool, Flag("Write a model card in Markdown in its place.")] = False
    intended_use: Annotated[str | None, Flag("What the model is for, and not for.", "TEXT")] = None
    seeds: Annotated[Seeds, Flag("Check the concepts' directions on this many seeds; 1 trains none.")] = 3
    pictures: Annotated[bool, Flag("Include images of what the concepts miss.")] = False
    experiments: Annotated[str | None, Flag("First run the paper's experiments, on Ray.", "small|medium|full")] = None
    config: Annotated[Config, Flag("A sweep's YAML file, with which the experiments train.")] = None
    retry_failed: RetryFailed = False
    address: Address = None

    @property
    def writes_card(self) -> bool:
        return self.card or Path(self.output or "").suffix.lower() == ".md"

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.writes_card and (self.experiments or self.pictures):
            raise DCBMError(
                "A model card holds neither experiments nor pictures. Leave them out, or write the HTML report."
            )
        if not self.experiments and (self.config or self.address or self.retry_failed):
            raise DCBMError(
                "--config, --address and --retry-failed are for the paper's experiments. Add --experiments."
            )
        return self


def _count_or_names(typed: str) -> int | list[str]:
    return int(typed) if typed.isdecimal() else split_commas([typed])


class ImportanceOptions(WorkspaceOptions):
    """From Python, those of type `Any` also take arrays or callables, which `dcbm.importance` checks."""

    test: Annotated[str, Flag("global; conditional, given the other concepts; or local, for one --image.")] = "global"
    classes: Annotated[
        NamesOrNumbers,
        Flag(
            "A class to test; may be repeated.",
            shown_default="all; local: the predicted one",
            names=("--class",),
            kind=list[str],
        ),
    ] = None
    concepts: Annotated[
        NamesOrNumbers,
        Flag(
            "Only these concepts or groups, with commas between. Probes also take metadata columns.",
            kind=list[str],
            read=split_commas,
        ),
    ] = None
    image: Annotated[Any, Flag("The image of the local test.", kind=Path)] = None
    given: Annotated[
        NamesOrNumbers,
        Flag(
            "What the local test holds fixed: concepts with commas between, or how many random ones.",
            shown_default="1, 2 or 4 random ones",
            read=_count_or_names,
        ),
    ] = None
    bank: Annotated[
        Any, Flag("model: its own concepts; probes: fitted on the dataset's labels.", shown_default="model", kind=str)
    ] = None

    # Of a stored model.
    head: Annotated[str, Flag("full, explicit or implicit.")] = "full"
    phrases: Annotated[
        PathLike | Several[str] | None, Flag("Test these concepts instead: a text file, one a line.")
    ] = None
    phrase_model: PhraseModel = None
    dataset: Annotated[str | None, Flag("Test on this dataset's test rows.", shown_default="the model's own")] = None
    other_subjects: OtherSubjects = False

    # Of any other predictor.
    embeddings: Any = None
    scores: Any = None
    class_names: Several[str] | None = None
    concept_names: Several[str] | None = None

    level: Annotated[float, Flag("The false discovery rate allowed within a class.")] = 0.05
    shuffles: Annotated[int, Flag("How many times each game is played.")] = 100
    rounds: Annotated[
        int | None, Flag("The most rounds in a game.", shown_default="global: all; conditional: 2,000; local: 250")
    ] = None
    sampler: Annotated[
        Any, Flag("gaussian or density.", shown_default="conditional: gaussian; local: density", kind=str)
    ] = None
    neighbours: Annotated[int, Flag("The density sampler's effective sample size.")] = 200
    seed: Annotated[int, Flag("Of the shuffles and draws.")] = 0
    ray: Annotated[bool, Flag("Spread classes and concepts over Ray.")] = False
    address: Address = None
    output: Annotated[PathLike | None, Flag("Also write the findings to this .parquet file.")] = None
