"""What each column of a table means. A plan never changes: flags and guesses each give a new one."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, model_validator

from dcbm.data.scans import Rendering
from dcbm.data.spelling import UNKNOWN_WORDS, fold

AS_LIST = "list"  # the separator of cells such as ["veil", "ulcer"]
NO_SUBJECT = "none"  # as an image column's `subject`, it keeps one from being guessed from the paths

Role = Literal[
    "image", "label", "split", "subject", "reader", "concept", "input", "mask", "metadata", "ignore", "undecided"
]
Accepted = Literal["first frame", "first page", "first channels", "transparency", "one file", "blank"]
Kind = Literal["yes/no", "categories", "several values", "bins"]


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _as_integer(given: Any) -> Any:
    return int(given) if given in ("0", "1") else given


def _folded(given: Any) -> Any:
    return fold(given) if isinstance(given, str) else given


Blank = Annotated[Literal["no", "unknown"], BeforeValidator(_folded)]
Words = Annotated[list[str], BeforeValidator(_as_list)]

_KEYS_OF_ROLE = {
    "image": {"subject"},
    "label": {"yes", "no", "rename", "bins", "values", "ordered"},
    "reader": set(),
    "split": {"train", "val", "test"},
    "subject": {"rename"},
    "mask": {"concepts"},
    "input": {"values", "unknown", "rename"},
    "concept": {"yes", "no", "unknown", "blank", "values", "ordered", "rename", "separator", "bins"},
}


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class ColumnPlan(_Section):
    """Words are matched without regard to letter case and spacing. A concept with no `kind` has it guessed."""

    role: Annotated[Role, BeforeValidator(_folded)]
    yes: Words | None = None
    no: Words | None = None
    values: Words | None = None  # if empty, those of the table
    ordered: bool = False
    separator: Words | None = None
    bins: Annotated[list[FiniteFloat], BeforeValidator(_as_list)] | None = None  # where each further bin starts
    unknown: Words | None = None
    blank: Blank | None = None
    rename: dict[str, str] | None = None  # to nothing drops a class
    train: Words | None = None
    val: Words | None = None
    test: Words | None = None
    subject: str | None = None  # the number of a part of the path, stem, or a regular expression
    concepts: str | None = None  # whose place a mask gives: a name or a pattern, by default all
    metadata: bool = False  # it slices the evaluation, besides its role

    @property
    def kind(self) -> Kind | None:
        if self.separator:
            return "several values"
        if self.bins:
            return "bins"
        if self.yes is not None or self.no is not None:
            return "yes/no"
        return None if self.values is None else "categories"

    @property
    def is_slice(self) -> bool:
        return self.metadata or self.role == "metadata"

    @property
    def has_subject_in_path(self) -> bool:
        return self.role == "image" and self.subject not in (None, NO_SUBJECT)

    def stated(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def meanings(self) -> dict[str, str]:
        """Each listed word, folded, with the key that lists it."""
        meanings: dict[str, str] = {}
        for key in ("yes", "no", "unknown", "train", "val", "test"):
            for word in getattr(self, key) or ():
                if meanings.setdefault(fold(word), key) != key:
                    raise ValueError(f"{word!r} is listed under both {meanings[fold(word)]} and {key}. Keep one")
        return meanings

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Other roles may keep what they said as a concept, so that changing a role is a one-word edit."""
        self.meanings()
        allowed = _KEYS_OF_ROLE.get(self.role)
        if allowed is not None and (strays := self.stated().keys() - allowed - {"role", "metadata"}):
            raise ValueError(f"the role {self.role} takes no {min(strays)}. Remove that, or change the role")
        if self.bins is not None and not (self.bins and all(a < b for a, b in pairwise(self.bins))):
            raise ValueError("bins takes rising numbers, each the start of a bin, such as [40, 60]")
        if self.separator is not None and not (self.separator and all(self.separator)):
            raise ValueError(f"separator takes what stands between the values, such as ',', or the word {AS_LIST}")
        if self.role == "concept":
            self._check_concept()
        if self.role == "label" and self.values and not self.ordered:
            raise ValueError("a label's values give the order of its grades. Add ordered: true, or remove them")
        if len({fold(value) for value in self.values or ()}) < len(self.values or ()) and allowed:
            raise ValueError("values lists a value twice. Letter case and spacing do not count")
        if self.subject is not None:
            try:
                re.compile(self.subject)
            except (re.error, OverflowError) as error:
                raise ValueError(f"subject takes the number of a part of the path, or a pattern ({error})") from None
        return self

    def _check_concept(self) -> None:
        takes = {
            "yes/no": {"yes", "no", "blank"},
            "categories": {"values", "ordered", "rename"},
            "several values": {"separator", "values", "no", "blank", "rename"},
            "bins": {"bins", "ordered"},
            None: {"blank", "ordered", "rename"},
        }[self.kind]
        if strays := self.stated().keys() - takes - {"role", "metadata", "unknown"}:
            raise ValueError(f"a column of {self.kind} takes no {min(strays)}. Remove one or the other")


Columns = dict[str, ColumnPlan]  # by header


class ListKey(_Section):
    """What the entries of the --split-file lists are."""

    column: str | None = None
    rows_from: Annotated[Literal[0, 1], BeforeValidator(_as_integer)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.column is None) == (self.rows_from is None):
            raise ValueError("write one of {rows_from: 0}, {rows_from: 1} and {column: NAME}")
        return self


class Plan(_Section):
    sheet: str | None = None
    header_rows: int | None = Field(None, ge=1, le=2)
    unknown: Words = []
    blank: Blank = "unknown"
    decimal: Literal[".", ","] | None = None  # in a text file, for numbers such as 1.250
    repeated_rows: Literal["findings", "readings"] | None = None  # what the rows of one image are, where they differ
    split_lists: ListKey | None = None
    range: tuple[FiniteFloat, FiniteFloat] | None = None
    windowless_range: tuple[FiniteFloat, FiniteFloat] | Literal["own"] | None = None
    channels: Annotated[tuple[int, ...], BeforeValidator(_as_list)] | None = None
    accept: Annotated[list[Accepted], BeforeValidator(_as_list)] = []  # what the import would ask about images
    inside: Annotated[list[FiniteFloat], BeforeValidator(_as_list)] | None = Field(None, min_length=1)  # of masks
    columns: dict[str, ColumnPlan] = {}
    class_columns: dict[str, ColumnPlan] = {}  # of the table with concepts per class

    @property
    def rendering(self) -> Rendering:
        return Rendering(self.range, self.channels, windowless_range=self.windowless_range, redrawn=True)

    @property
    def subject_source(self) -> str | None:
        """The subject column, or the image column if the subject is a part of its paths."""
        sources = (name for name, own in self.columns.items() if own.role == "subject" or own.has_subject_in_path)
        return next(sources, None)

    def with_columns(self, columns: Mapping[str, ColumnPlan]) -> Self:
        return self.replace(columns={**self.columns, **columns})

    def with_role(self, role: Role, *names: str) -> Self:
        return self.with_columns(dict.fromkeys(names, ColumnPlan(role=role)))

    def named(self, role: Role) -> list[str]:
        return [name for name, column in self.columns.items() if column.role == role]

    def only(self, role: Role) -> str | None:
        return next(iter(self.named(role)), None)

    def unknown_words(self, column: ColumnPlan | None = None) -> set[str]:
        """Folded. A column's own lists win, and can so make a value of a word such as NA."""
        column = column or ColumnPlan(role="concept")
        meanings = column.meanings()
        usual = UNKNOWN_WORDS - {fold(value) for value in column.values or () if value}
        shared = (usual | {fold(word) for word in self.unknown}) - meanings.keys()
        return {*shared, *(word for word, meaning in meanings.items() if meaning == "unknown")}

    @model_validator(mode="after")
    def _check(self) -> Self:
        Rendering(self.range, self.channels, windowless_range=self.windowless_range)
        subjects = [name for name, own in self.columns.items() if own.role == "subject" or own.has_subject_in_path]
        for role, names in (("split", self.named("split")), ("subject", subjects), ("reader", self.named("reader"))):
            if len(names) > 1:
                raise ValueError(f"both {names[0]!r} and {names[1]!r} give the {role}. Keep one")
        for name, column in self.class_columns.items():
            if column.role not in ("concept", "ignore", "label", "undecided") or column.metadata:
                raise ValueError(f"{name!r} in class_columns must be the label, a concept or ignored")
        return self
