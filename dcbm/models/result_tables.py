"""Predictions as a table: first what a colleague reads, then the user's own columns, and then what programs need."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from dcbm.answers import Prediction
from dcbm.data.concepts import attributes
from dcbm.data.spelling import fold
from dcbm.models.predictor import Predictor

_DETAILS = {
    "explained": pa.bool_(),
    "confirmation": pa.float64(),
    "hangs_on": pa.string(),
    "explicit_label": pa.string(),
    "js": pa.float64(),
    "unfamiliar": pa.bool_(),
    "suggestion": pa.string(),
    "concept_support": pa.float64(),
    "alike": pa.string(),
    "threshold": pa.float64(),
    "candidates": pa.string(),
    "unseen": pa.string(),
    "corrected": pa.string(),
    "model": pa.string(),
    "version": pa.int64(),
}
_ANSWER = {"image": pa.string(), "label": pa.string(), "probability": pa.float64()}
_WORDS = {"explanation": pa.string(), "abstains": pa.bool_(), "cautions": pa.string(), "error": pa.string()}

# What a spreadsheet shows just as it was written. 007, 1.50 and a number of sixteen digits are text.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,14}")
_DECIMAL = re.compile(r"(?=.{3,16}$)-?(0|[1-9][0-9]*)\.(0|[0-9]*[1-9])")


class ResultTable:
    """`given` are the user's columns, with a cell for each row. `images` are what the column `image` will hold."""

    def __init__(
        self, predictor: Predictor, images: Sequence[str], given: Mapping[str, list[str]], regions: bool
    ) -> None:
        numbers = [f"probability:{label}" for label in predictor.classes]
        numbers += [f"concept:{concept.name}" for concept in predictor.concepts]
        numbers += [f"{axis}:{name}" for name in predictor.regions for axis in "xy" if regions]
        effects = {"effects": pa.string()} if predictor.inputs else {}
        details = _DETAILS | dict.fromkeys(numbers, pa.float64())
        self._taken = set(map(fold, _ANSWER | _WORDS | effects | details))
        self._attributes = {name: self._free(name, "attribute") for name in attributes(predictor.concepts)}
        kept = {name: cells for name, cells in given.items() if not (fold(name) == "image" and cells == images)}
        self._given = {self._free(name, "given"): _typed(cells) for name, cells in kept.items()}
        self.schema = pa.schema(
            _ANSWER
            | dict.fromkeys(self._attributes.values(), pa.string())
            | {"explanation": pa.string()}
            | effects
            | _WORDS
            | {name: cells.type for name, cells in self._given.items()}
            | details
        )
        values = [concept.name for concept in predictor.concepts] + [
            v for own in predictor.inputs for v in own.values or ()
        ]
        texts: Iterable[Iterable[str]] = (
            self.schema.names,
            values,
            (own.name for own in predictor.inputs),
            images,
            *kept.values(),
        )
        self.is_ascii = all(text.isascii() for each in texts for text in each)

    def row(self, position: int, result: Any) -> dict[str, Any]:
        """`result` is a prediction with its `image`, or only that and an `error`."""
        row = {column: getattr(result, column, None) for column in _ANSWER | _WORDS | _DETAILS}
        row |= {name: cells[position].as_py() for name, cells in self._given.items()}
        return row | self._of_prediction(result) if isinstance(result, Prediction) else row

    def _of_prediction(self, result: Prediction) -> dict[str, Any]:
        concepts = [(concept.group or concept.name, concept) for concept in result.concepts]
        row: dict[str, Any] = {
            "probability": result.probabilities[result.label],
            "alike": "; ".join(result.alike),
            "candidates": "; ".join(result.candidates),
            "unseen": "; ".join(dict.fromkeys(name for name, concept in concepts if concept.unseen)),
            "corrected": "; ".join(dict.fromkeys(name for name, concept in concepts if concept.corrected)),
            "cautions": " ".join(result.cautions),
        }
        if result.inputs:
            row["effects"] = "; ".join(own.effect for own in result.inputs)
        for name, concept in concepts:
            if concept.present or concept.group is None:
                value = concept.value or ("yes" if concept.present else "no")
                row[self._attributes[name]] = value + " (not seen)" * bool(concept.unseen and not concept.corrected)
        row |= {f"probability:{label}": probability for label, probability in result.probabilities.items()}
        row |= {f"concept:{concept.name}": concept.probability for concept in result.concepts}
        for region in (region for region in result.regions or () if region.visible):
            row[f"x:{region.name}"], row[f"y:{region.name}"] = region.peak
        return row

    def _free(self, name: str, prefix: str) -> str:
        """A header that no other column has."""
        while fold(name) in self._taken:
            name = f"{prefix}:{name}"
        self._taken.add(fold(name))
        return name


def _typed(cells: list[str]) -> pa.Array:
    """A column of plain numbers stays one, so that it can be sorted."""
    texts, distinct = pa.array([cell or None for cell in cells], pa.string()), set(cells) - {""}
    if not distinct or not all(_WHOLE.fullmatch(cell) or _DECIMAL.fullmatch(cell) for cell in distinct):
        return texts
    return texts.cast(pa.int64() if all(map(_WHOLE.fullmatch, distinct)) else pa.float64())
