"""Experts' answers about single cells of a dataset's table, and the concepts that they have added to it.

A review says what an image is, and keeps a copy of it. An answer says one thing of an image that the dataset has
already: its label, or the value of one concept. Answers outlast the worklist that asked for them.
"""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial

from pydantic import BaseModel, Field

from dcbm.data.concepts import Concept
from dcbm.errors import DamagedError, NotFoundError
from dcbm.reviews.erased import unless_erased
from dcbm.reviews.series import Series
from dcbm.store.base import Store
from dcbm.store.records import Record, digest, read_record, write_record
from dcbm.store.versions import check_name

logger = logging.getLogger(__name__)

LABEL = "label"  # how the label's column is named to users
NO_YES = ("no", "yes")

Cell = tuple[str, str | None]  # an image, and a concept or None for its label

_READERS = 8


class CellAnswer(BaseModel):
    id: str = Field(description="It stays the same when the reviewer changes their answer.")
    model: str
    image: str = Field(description="Its SHA-256 in the dataset.")
    path: str = Field(description="As the table has it.")
    concept: str | None = Field(description="A yes/no concept or a group. Null for the label.")
    value: str | None = Field(description="Null if the reviewer cannot tell.")
    reviewer: str
    blind: bool = Field(description="The model neither chose the question nor was shown, and nor was the table.")
    time: str

    @property
    def cell(self) -> Cell:
        return self.image, self.concept

    @property
    def source(self) -> str:
        """As `Dataset.merged_reviews` names it."""
        return f"{self.model}/{self.id}"


class StoredAnswer(CellAnswer, Record):
    FORMAT = "dcbm.answer"


class AddedConcept(Record):
    FORMAT = "dcbm.concept"

    name: str
    values: list[str]  # none for a yes/no concept
    ordered: bool

    @property
    def concepts(self) -> list[Concept]:
        group = [Concept(f"{self.name}={value}", self.name, value, ordered=self.ordered) for value in self.values]
        return group or [Concept(self.name)]


def values_of(concepts: Sequence[Concept], attribute: str) -> list[str]:
    """In the order in which `attribute_codes` numbers them."""
    return [str(concept.value) for concept in concepts if concept.group == attribute] or list(NO_YES)


def answer_id(person: str, cell: Cell) -> str:
    return digest([person, *cell])[:16]


def save_answer(store: Store, answer: StoredAnswer) -> None:
    """In place of that reviewer's earlier one."""
    series = _series(store, answer.model)
    # No number comes twice, even after a deletion, so what was read under a key stays true.
    number = max((series.head(answer.id) or 0) + 1, time.time_ns() // 1000)
    undo = partial(delete_answer, store, answer.model, answer.id)
    with unless_erased(store, answer.model, [answer.image], None, undo=undo):
        while not write_record(store, series.key(answer.id, number), answer):
            number += 1
    series.remove(answer.id, up_to=number - 1)


def delete_answer(store: Store, model: str, answer_id: str) -> bool:
    series = _series(store, model)
    if (head := series.head(answer_id)) is not None:
        series.remove(answer_id, up_to=head)
    return head is not None


def answer_ids(store: Store, model: str) -> list[str]:
    """Damaged answers included."""
    return list(_series(store, model).heads())


def read_answers(store: Store, model: str) -> list[StoredAnswer]:
    """Oldest first. Asking again costs one listing. A damaged record is left out, with a warning."""
    series, known = _series(store, model), _already_read(store, model)

    def read(key: str, own_id: str) -> StoredAnswer | None:
        try:
            return read_record(store, key, StoredAnswer)
        except DamagedError as error:
            logger.warning("%s Or remove it: dcbm feedback delete %s %s", error, model, own_id)
            return None

    while True:
        ids = {series.key(own_id, number): own_id for own_id, number in series.heads().items()}
        found = {key: answer for key in ids if (answer := known.get(key))}
        new = [key for key in ids if key not in found]
        with suppress(NotFoundError), ThreadPoolExecutor(_READERS) as pool:  # unless one has changed since the listing
            found |= {key: own for key, own in zip(new, pool.map(read, new, map(ids.get, new)), strict=True) if own}
            break
    known.clear()
    known.update(found)
    return sorted(found.values(), key=lambda answer: (answer.time, answer.id))


def by_cell(answers: Sequence[StoredAnswer]) -> dict[Cell, list[StoredAnswer]]:
    cells: dict[Cell, list[StoredAnswer]] = {}
    for answer in answers:
        cells.setdefault(answer.cell, []).append(answer)
    return cells


def agreed_value(answers: Sequence[StoredAnswer]) -> str | None:
    """None if nobody can tell, or if two differ."""
    values = {answer.value for answer in answers} - {None}
    return values.pop() if len(values) == 1 else None


def added_concepts(store: Store, model: str) -> list[AddedConcept]:
    found = []
    for name in store.children(_concepts(model)):
        with suppress(NotFoundError):
            found.append(read_record(store, f"{_concepts(model)}/{name}", AddedConcept))
    return sorted(found, key=lambda concept: concept.name)


def concept_key(model: str, name: str) -> str:
    return f"{_concepts(model)}/{digest(name.casefold())[:16]}.json"


@lru_cache(maxsize=16)
def _already_read(_store: Store, _model: str) -> dict[str, StoredAnswer]:
    return {}


def _series(store: Store, model: str) -> Series:
    return Series(store, f"answers/{check_name(model)}")


def _concepts(model: str) -> str:
    return f"answers/{check_name(model)}/concepts"
