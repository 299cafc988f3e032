"""From a caller's arrays and callables to one of the three tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dcbm.errors import DCBMError, unknown_name
from dcbm.importance.evidence import Finding
from dcbm.importance.kernels import Floats
from dcbm.importance.settings import TESTS, ScoreTable, Settings
from dcbm.importance.tournament import Map, Tournament

Function = Callable[[Any], ArrayLike]


@dataclass(frozen=True)
class Question:
    test: str = "global"
    classes: Sequence[str | int] | None = None  # by default all; in the local test, the one that scores highest
    concepts: Sequence[str | int] | None = None  # the bank is cut down to these
    image: object = None  # a row or an embedding; for a stored model, a path
    given: int | Sequence[str | int] | None = None

    def __post_init__(self) -> None:
        if self.test not in TESTS:
            raise DCBMError(unknown_name("test", self.test, TESTS))
        if self.test == "local" and self.image is None:
            raise DCBMError("The local test is about one image. Name it with --image (image= in Python).")
        if self.test != "local" and (self.image is not None or self.given is not None):
            raise DCBMError(f"image and given belong to the local test, not the {self.test} one. Add --test local.")
        if isinstance(self.given, int) and self.given < 0:
            raise DCBMError(f"given must be a number of concepts, 0 or more, or their names; not {self.given}.")


@dataclass(frozen=True)
class Inputs:
    """A predictor and a concept bank. Either may be given by its values, one row for each image."""

    model: Function | ArrayLike
    embeddings: ArrayLike | None = None
    bank: Function | ArrayLike | None = None  # a callable, or [features, concepts]
    scores: ArrayLike | None = None
    class_names: Sequence[str] | None = None
    concept_names: Sequence[str] | None = None
    reference_rows: int = 0  # so many rows at the start may be learnt from, and are not tested
    attributes: Sequence[str] | None = None  # each concept's; the values of a group share one

    def __post_init__(self) -> None:
        if (self.bank is None) == (self.scores is None):
            raise DCBMError("Give either bank, a [features, concepts] matrix or a callable, or scores for each row.")
        if self.embeddings is None and (callable(self.model) or self.bank is not None):
            raise DCBMError("A callable model and a bank are applied to embeddings. Give those, as [rows, features].")


def examine(inputs: Inputs, question: Question, settings: Settings, map: Map = map) -> list[Finding]:
    """Findings by class, and within a class by rank."""
    table, predict, bank = _joined(inputs)
    whole = ScoreTable(predict(table), bank(table))
    labels = column_names(inputs.class_names, whole.outcomes.shape[1], "class")
    names = column_names(inputs.concept_names, whole.scores.shape[1], "concept")
    classes, concepts = positions(question.classes, labels, "class"), positions(question.concepts, names, "concept")
    if question.test == "local":
        table, image = _without_image(table, question.image, inputs)
        if question.classes is None:
            classes = [int(predict(image[None]).argmax())]
    tournament = Tournament(
        [labels[label] for label in classes], [names[concept] for concept in concepts], settings, map
    )
    if question.test == "local":
        given = question.given
        return tournament.run_local(
            lambda drawn: predict(drawn)[:, classes],
            lambda drawn: bank(drawn)[:, concepts],
            table,
            image,
            given if given is None or isinstance(given, int) else positions(given, tournament.concepts, "concept"),
        )
    chosen = ScoreTable(whole.outcomes[:, classes], whole.scores[:, concepts])
    reference, rows = (chosen.take(part) for part in np.split(np.arange(len(chosen)), [inputs.reference_rows]))
    if question.test == "global":
        return tournament.run_global(rows, reference)
    return tournament.run_conditional(rows, reference, [(inputs.attributes or names)[concept] for concept in concepts])


def _joined(inputs: Inputs) -> tuple[Floats, Callable[[Floats], Floats], Callable[[Floats], Floats]]:
    """One table of all that is known about each row, and how to get class scores and concept scores from it."""
    given = {
        "embeddings": inputs.embeddings if callable(inputs.model) or inputs.bank is not None else None,
        "class scores": None if callable(inputs.model) else inputs.model,
        "concept scores": inputs.scores,
    }
    parts = {what: as_table(values, what) for what, values in given.items() if values is not None}
    if len({len(part) for part in parts.values()}) > 1:
        counts = " and ".join(f"{len(part)} rows of {what}" for what, part in parts.items())
        raise DCBMError(f"There are {counts}. Give one row of each for every image.")
    ends = np.cumsum([part.shape[1] for part in parts.values()])
    columns = {what: slice(end - part.shape[1], end) for (what, part), end in zip(parts.items(), ends, strict=True)}
    # A network with float32 weights refuses float64.
    precision = np.float32 if np.asarray(inputs.embeddings).dtype == np.float32 else np.float64

    def reader(function: Function | None, what: str) -> Callable[[Floats], Floats]:
        if function is None:
            return lambda table: table[:, columns[what]]
        return lambda table: _apply(function, table[:, columns["embeddings"]].astype(precision), what)

    model = inputs.model if callable(inputs.model) else None
    bank = (
        inputs.bank if inputs.bank is None or callable(inputs.bank) else _projection(inputs.bank, parts["embeddings"])
    )
    return np.hstack(list(parts.values())), reader(model, "class scores"), reader(bank, "concept scores")


def _projection(bank: ArrayLike, embeddings: Floats) -> Function:
    vectors = as_table(bank, "bank's vectors")
    if len(vectors) != embeddings.shape[1]:
        raise DCBMError(
            f"The bank has the shape {vectors.shape}, and the embeddings have {embeddings.shape[1]} features. "
            "Give the bank as [features, concepts]."
        )
    return lambda rows: rows @ vectors


def _apply(function: Function, embeddings: np.ndarray, what: str) -> Floats:
    values = as_table(function(embeddings), what)
    if len(values) != len(embeddings):
        raise DCBMError(f"{len(embeddings)} embeddings gave {len(values)} rows of {what}. Return one row for each.")
    return values


def _without_image(table: Floats, image: Any, inputs: Inputs) -> tuple[Floats, Floats]:
    """The reference rows, and the image's own."""
    if isinstance(image, Integral):
        if not -len(table) <= int(image) < len(table) or len(table) == 1:
            raise DCBMError(f"image={image} must be one of the {len(table)} rows, and there must be others.")
        return np.delete(table, int(image), axis=0), table[int(image)]
    embedding = as_table(image, "image's features").ravel()
    if not callable(inputs.model) or inputs.bank is None or len(embedding) != table.shape[1]:
        raise DCBMError(
            "Give image as a row number or, with a callable model and a bank, as one embedding of the same length "
            "as the others."
        )
    return table, embedding


def as_table(values: ArrayLike, what: str) -> Floats:
    """[rows, columns] of finite numbers. A vector is one column."""
    try:
        table = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DCBMError(f"The {what} are not an array of numbers: {error}") from error
    if table.ndim not in (1, 2) or table.size == 0:
        raise DCBMError(f"The {what} have the shape {table.shape}. Give a [rows, columns] array that is not empty.")
    table = table.reshape(len(table), -1)
    if not np.isfinite(table).all():
        row, column = np.argwhere(~np.isfinite(table))[0]
        raise DCBMError(
            f"The {what} hold {table[row, column]} in row {row}, column {column} (counted from 0). "
            "Leave out such rows, or fill them in."
        )
    return table


def column_names(names: Sequence[str] | None, count: int, kind: str) -> list[str]:
    """The given names, checked, or else the columns' numbers."""
    listed = [str(name) for name in (range(count) if names is None else names)]
    if len(listed) != count or len(set(listed)) != count:
        raise DCBMError(f"There are {count} {kind} columns and {len(set(listed))} distinct names. Name each once.")
    return listed


def positions(wanted: Sequence[str | int] | None, names: list[str], kind: str) -> list[int]:
    """Where the `wanted` names are, each once; by default all."""
    found = {name: position for position, name in enumerate(names)}
    chosen = names if wanted is None else list(dict.fromkeys(map(str, wanted)))
    if not chosen:
        raise DCBMError(f"The list of {kind} names is empty. Name at least one, or leave the option out.")
    for name in chosen:
        if name not in found:
            raise DCBMError(unknown_name(kind, name, names))
    return [found[name] for name in chosen]
