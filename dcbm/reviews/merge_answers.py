"""Answers about single cells, written into a dataset that has its reviews already."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dcbm.data.concepts import attributes
from dcbm.data.dataset import Dataset
from dcbm.data.readings import Numbers, attribute_codes
from dcbm.reviews.cells import LABEL, AddedConcept, StoredAnswer, agreed_value, by_cell, values_of
from dcbm.reviews.conflicts import standing
from dcbm.reviews.placing import Fate
from dcbm.reviews.records import StoredReview


@dataclass
class AnsweredCell:
    answers: list[StoredAnswer]
    rows: list[int]
    fate: Fate = "updated"
    reason: str | None = None

    def leave_out(self, fate: Fate, reason: str) -> None:
        self.fate, self.reason, self.rows = fate, reason, []


def with_added_concepts(base: Dataset, added: Sequence[AddedConcept]) -> Dataset:
    """Unknown in every row. One that the table has by now stays as the table has it."""
    concepts = list(base.concepts)
    for own in added:
        taken = {word for concept in concepts for word in (concept.name, concept.attribute)}
        concepts += own.concepts * taken.isdisjoint([own.name, *(concept.name for concept in own.concepts)])
    return base if concepts == base.concepts else base.with_concepts(concepts)


def with_answers(
    dataset: Dataset, added: Sequence[str], answers: Sequence[StoredAnswer], reviews: Mapping[str, list[StoredReview]]
) -> tuple[Dataset, list[AnsweredCell]]:
    """`reviews` are those that were merged, by their row's image. Of the `added` concepts, it keeps those that vary."""
    codes: dict[str | None, Numbers] = {None: dataset.labels}
    codes.update(attribute_codes(dataset.concept_values, dataset.concepts).items())
    values = {name: dataset.classes if name is None else values_of(dataset.concepts, name) for name in codes}
    rows: dict[str, list[int]] = {}
    for row, image in enumerate(dataset.images if answers else ()):
        rows.setdefault(image, []).append(row)
    cells = [cell for said in by_cell(answers).values() for cell in _placed(dataset, said, rows.get(said[0].image, []))]
    labels, table, columns = dataset.labels.copy(), dataset.concept_values.copy(), attributes(dataset.concepts)
    changed: list[AnsweredCell] = []
    for cell in (cell for cell in cells if cell.rows):
        (image, name), value = cell.answers[0].cell, agreed_value(cell.answers)
        if value is None:
            _without_value(cell)
        elif value not in values.get(name, ()):
            cell.leave_out("unusable", f"{dataset.name} has no {name or LABEL} {value!r}.")
        else:
            code, before = values[name].index(value), codes[name][cell.rows]
            if earlier := [values[name][own] for own in before if own >= 0 and own != code]:
                if _is_overtaken(cell, reviews.get(image, []), dataset):
                    cell.leave_out("conflict", "A later review of the image says otherwise, and counts instead.")
                    continue
                cell.reason = f"The {name or LABEL} of {cell.answers[0].path} was {earlier[0]!r}."
                changed.append(cell)
            if name is None:
                labels[cell.rows] = code
            else:
                is_true = np.arange(len(values[name])) == code
                table[np.ix_(cell.rows, columns[name])] = is_true[-len(columns[name]) :]  # a "no" has no column
    dataset = _without_constants(replace(dataset, labels=labels, concept_values=table), added, cells)
    return _noted(dataset, cells, changed), cells


def _placed(dataset: Dataset, answers: list[StoredAnswer], rows: list[int]) -> list[AnsweredCell]:
    """A test row takes only blind answers."""
    if not rows:
        return [AnsweredCell(answers, [], "unusable", f"{dataset.name} no longer has {answers[0].path}.")]
    learning = [row for row in rows if dataset.splits[row] != "test"]
    blind, others = ([answer for answer in answers if answer.blind is kind] for kind in (True, False))
    if learning:
        return [AnsweredCell(answers, learning if others else rows)]
    refused = AnsweredCell(others, [], "held_out", "The image is in the test split, and the answer was not blind.")
    return [cell for cell in (AnsweredCell(blind, rows), refused) if cell.answers]


def _without_value(cell: AnsweredCell) -> None:
    if said := [f"{answer.reviewer} says {answer.value}" for answer in cell.answers if answer.value is not None]:
        first = cell.answers[0]
        cell.leave_out("conflict", f"The {first.concept or LABEL} of {first.path} stays as it is: {', '.join(said)}.")
    else:
        cell.fate, cell.rows = "unusable", []  # nobody can tell, which needs no reason


def _is_overtaken(cell: AnsweredCell, reviews: Sequence[StoredReview], dataset: Dataset) -> bool:
    name, latest = cell.answers[0].concept, max(answer.time for answer in cell.answers)
    words = {name, *(concept.name for concept in dataset.concepts if concept.attribute == name)}
    later = [review for review in standing(reviews) if review.time > latest]
    return any(name is None or words & (review.concepts.keys() - review.unsure) for review in later)


def _without_constants(dataset: Dataset, added: Sequence[str], cells: Sequence[AnsweredCell]) -> Dataset:
    """From one value alone, a model would learn that every image has it."""
    codes, learning = attribute_codes(dataset.concept_values, dataset.concepts), dataset.splits != "test"
    constant = {name for name in added if len(np.unique(codes[name][learning & (codes[name] >= 0)])) < 2}
    for cell in cells:
        if cell.rows and cell.answers[0].concept in constant:
            cell.fate, cell.reason, cell.rows = "unusable", None, []  # the merge warns once
    kept = [concept for concept in dataset.concepts if concept.attribute not in constant]
    return dataset.with_concepts(kept) if constant else dataset


def _noted(dataset: Dataset, cells: Sequence[AnsweredCell], changed: Sequence[AnsweredCell]) -> Dataset:
    answered: dict[str, list[str]] = {}
    corrected: dict[str, list[str]] = {}
    for cell in (cell for cell in cells if cell.rows):
        answered.setdefault(cell.answers[0].image, []).extend(answer.source for answer in cell.answers)
    for cell in (cell for cell in changed if cell.rows):
        corrected.setdefault(cell.answers[0].image, []).append(cell.answers[0].concept or LABEL)
    # Training would never see a correction if it went on taking the row's readings.
    untouched = np.setdiff1d(np.arange(len(dataset.images)), [row for cell in changed for row in cell.rows])
    return replace(
        dataset,
        answered=dataset.answered | {image: sorted(sources) for image, sources in answered.items()},
        corrected=dataset.corrected | {image: sorted(columns) for image, columns in corrected.items()},
        readings=dataset.readings and dataset.readings.of_rows(untouched),
    )
