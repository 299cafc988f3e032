"""Worklists that ask about single cells of the dataset, several to a screen. They keep no images of their own."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from dcbm.common.words import joined
from dcbm.errors import DamagedError, DCBMError, NotFoundError, unknown_name
from dcbm.messages import WorklistSummary
from dcbm.reviews.cells import (
    Cell,
    StoredAnswer,
    answer_id,
    by_cell,
    delete_answer,
    read_answers,
    save_answer,
)
from dcbm.reviews.erased import unless_erased
from dcbm.reviews.vocabulary import person
from dcbm.reviews.worklists import Worklist, WorklistError
from dcbm.store.base import Store
from dcbm.store.records import Record, encode_record, read_record, write_record
from dcbm.store.versions import check_name

PER_SCREEN = 10

Purpose = Literal["concept", "audit", "test rows"]


class AnswerError(DCBMError):
    """The question does not take that answer."""


class Question(BaseModel):
    image: str
    path: str
    concept: str | None  # None asks for the label
    given: str | None = None  # these two are shown, so only an audit has them
    suggested: str | None = None


class Questions(Record):
    FORMAT = "dcbm.questions"

    purpose: Purpose
    version: int  # of the model that chose them
    questions: list[Question]
    classes: list[str]
    values: dict[str, list[str]]  # of each concept that is asked about
    gap: list[str]  # the classes whose images were brought forward
    created: str

    def values_for(self, concept: str | None) -> list[str]:
        return self.classes if concept is None else self.values[concept]

    @property
    def in_words(self) -> str:
        if self.purpose == "audit":
            return "Asks about the dataset's likely mistakes."
        topics = ["the label"] * any(question.concept is None for question in self.questions) + list(self.values)
        return f"Asks about {joined(topics)} in {'training' if self.purpose == 'concept' else 'test'} images."


class ShownQuestion(BaseModel):
    """`given` and `suggested` are null for an image that the reviewer has still to read in a blind list."""

    image: str = Field(description="Its SHA-256 in the dataset.")
    concept: str | None = Field(description="Null asks for the label.")
    values: list[str] = Field(description="The possible answers.")
    given: str | None = Field(description="In an audit, what the table says.")
    suggested: str | None = Field(description="In an audit, what the model takes for likeliest.")
    answered: bool = Field(description="By this reviewer.")
    value: str | None = Field(description="Their answer. Null also if they cannot tell.")
    answered_by_another: bool


class Screen(WorklistSummary):
    purpose: Purpose
    screen: int = Field(description="Counted from 0.")
    screens: int
    next_open: int | None = Field(description="The next other screen with a question that nobody has answered.")
    questions: list[ShownQuestion]


@dataclass(frozen=True)
class QuestionList(Worklist):
    def make(self, questions: Questions) -> None:
        self.check_free()
        if self.exists():  # an unfinished list of images
            raise self._taken()
        images = [question.image for question in questions.questions]
        with unless_erased(self.store, self.model, images, None, undo=self.delete):
            if not write_record(self.store, self.questions_key, questions):
                raise self._taken()

    def questions(self) -> Questions:
        try:
            return read_record(self.store, self.questions_key, Questions)
        except NotFoundError:
            if self.is_complete():
                raise WorklistError(f"The worklist {self.name!r} has whole images to review, not questions.") from None
            raise self.unknown() from None

    def summary(self) -> WorklistSummary:
        return self._summary(self.questions(), by_cell(read_answers(self.store, self.model)))

    def screen(self, reviewer: str, number: int | None, is_blind: Callable[[str], bool]) -> Screen:
        """Without a number, the first with an open question. `is_blind` tells the images that they must read blind."""
        listed, answers = self.questions(), by_cell(read_answers(self.store, self.model))
        screens, cells = math.ceil(len(listed.questions) / PER_SCREEN), cells_of(listed)
        waiting = sorted({at // PER_SCREEN for at, cell in enumerate(cells) if cell not in answers})
        number = next(iter(waiting), 0) if number is None else min(number, screens - 1)
        others = [*(at for at in waiting if at > number), *(at for at in waiting if at < number)]
        shown = []
        for question in listed.questions[number * PER_SCREEN : (number + 1) * PER_SCREEN]:
            said = answers.get((question.image, question.concept), [])
            own = next((answer for answer in said if person(answer.reviewer) == person(reviewer)), None)
            is_withheld = is_blind(question.image)
            shown.append(
                ShownQuestion(
                    image=question.image,
                    concept=question.concept,
                    given=None if is_withheld else question.given,
                    suggested=None if is_withheld else question.suggested,
                    values=listed.values_for(question.concept),
                    answered=own is not None,
                    value=own.value if own else None,
                    answered_by_another=len(said) > (own is not None),
                )
            )
        return Screen(
            **dict(self._summary(listed, answers)),
            purpose=listed.purpose,
            screen=number,
            screens=screens,
            next_open=next(iter(others), None),
            questions=shown,
        )

    def answer(self, reviewer: str, cell: Cell, value: str | None) -> None:
        listed = self.questions()
        question, values = self._find(listed, cell), listed.values_for(cell[1])
        if value is not None and value not in values:
            raise AnswerError(unknown_name("answer", value[:200], values))
        own_id, is_blind = answer_id(person(reviewer), cell), listed.purpose == "test rows"
        if is_blind:  # unless an audit has shown them the model's answer, before the row came to be a test row
            is_blind = all(each.blind for each in read_answers(self.store, self.model) if each.id == own_id)
        answer = StoredAnswer(
            id=own_id,
            model=self.model,
            image=question.image,
            path=question.path,
            concept=question.concept,
            value=value,
            reviewer=reviewer,
            blind=is_blind,
            time=datetime.now(UTC).isoformat(timespec="milliseconds"),
        )
        save_answer(self.store, answer)

    def withdraw(self, reviewer: str, cell: Cell) -> None:
        self._find(self.questions(), cell)
        delete_answer(self.store, self.model, answer_id(person(reviewer), cell))

    def check_shows(self, image: str) -> None:
        if all(question.image != image for question in self.questions().questions):
            raise NotFoundError(f"The worklist {self.name!r} has no such image.")

    def remove_images(self, images: Collection[str]) -> None:
        with suppress(NotFoundError):
            listed = self.questions()
            if kept := [question for question in listed.questions if question.image not in images]:
                self.store.replace(self.questions_key, encode_record(listed.model_copy(update={"questions": kept})))
            else:
                self.delete()

    def _find(self, listed: Questions, cell: Cell) -> Question:
        for question in listed.questions:
            if (question.image, question.concept) == cell:
                return question
        raise NotFoundError(f"The worklist {self.name!r} has no such question. Open the list again.")

    def _summary(self, listed: Questions, answered: Collection[Cell]) -> WorklistSummary:
        return WorklistSummary(
            name=self.name,
            total=len(listed.questions),
            done=sum(cell in answered for cell in cells_of(listed)),
            everyone_reads_all=False,
            blind=listed.purpose == "test rows",
            created=listed.created,
            asks=listed.in_words,
        )


def cells_of(listed: Questions) -> list[Cell]:
    return [(question.image, question.concept) for question in listed.questions]


def question_lists(store: Store, model: str) -> list[QuestionList]:
    found = (QuestionList(store, model, name) for name in store.children(f"worklists/{check_name(model)}"))
    return [own for own in found if own.has_questions()]


def question_summaries(store: Store, model: str) -> list[WorklistSummary]:
    summaries = []
    for own in question_lists(store, model):
        try:
            summaries.append(own.summary())
        except (NotFoundError, DamagedError):  # listed all the same, so that it can be deleted
            nothing = {"total": 0, "done": 0, "everyone_reads_all": False, "blind": False, "created": None}
            summaries.append(WorklistSummary.model_validate(nothing | {"name": own.name}))
    return summaries
