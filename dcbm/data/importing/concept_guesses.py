"""Which of the remaining columns are concepts, and of what kind."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dcbm.data.concepts import read_yes_no
from dcbm.data.importing import headers
from dcbm.data.importing.cells import parts_of, renamed, tidy
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.image_columns import names_masks
from dcbm.data.importing.limits import check_limit
from dcbm.data.importing.plan import AS_LIST, ColumnPlan, Plan
from dcbm.data.importing.plan_file import braces, entry
from dcbm.data.importing.spelling import fold, listing
from dcbm.data.importing.table import Column, Table
from dcbm.data.importing.vocabulary import (
    DATES,
    MEASUREMENTS,
    SEPARATORS,
    as_several_values,
    as_yes_no,
    joins_whole_values,
    separator_in,
    truths_of,
    unlike_categories,
    unsure_words,
    yes_and_no,
)
from dcbm.options.importing import ImportOptions


class ConceptGuesser:
    """Completes the plan of one table. Rows that are bad already have no say in what kind a column is."""

    def __init__(
        self, plan: Plan, table: Table, options: ImportOptions, findings: Findings, elsewhere: Container[str]
    ) -> None:
        self._plan, self._table, self._options, self._findings = plan, table, options, findings
        self._sound = findings.sound_rows(table)
        self._categorical = {column.name for column in table.find_all(options.categorical, elsewhere)}
        self._may_be_unknown: dict[str, list[str]] = {}  # words that became values, by column
        # Beside a 0, in any column, -1 is a third answer.
        self._three_codes = any({"0", "-1"} <= set(map(fold, c.values)) for c in table.columns if len(c.values) < 6)

    def complete(self, columns: dict[str, ColumnPlan], label: Column | None, per_class: bool = False) -> None:
        """Give every column an entry in `columns`, and every concept a kind."""
        for column in map(self._table.unknown_where_lacking, self._table.columns):
            about = columns.get(column.name)
            if about and about.role != "concept":
                continue
            counts, unknown = column.take(self._sound).counts(fold), self._plan.unknown_words(about)
            known = Counter({word: count for word, count in counts.items() if word not in unknown})
            if about is None and (reason := self._why_not(column, known, label, per_class)):
                columns[column.name] = ColumnPlan(role="ignore")
                self._findings.left_out[column.name] = reason
            else:
                columns[column.name] = self._with_kind(column, about or ColumnPlan(role="concept"), known)
        self._doubt_unknown_words()
        self._settle_blanks(columns)

    def _why_not(self, column: Column, known: Counter[str], label: Column | None, per_class: bool) -> str | None:
        if column.name in self._categorical:
            return None
        if self._options.concepts is not None:
            return "not named in --concepts"
        if column.unread:
            return column.unread
        if column.lists:
            return "holds lists: name it in --concepts for a concept from each item"
        if not column.named:
            return "has no header"
        if not known:
            return "has no known value"
        if names_masks(column):
            return "names masks"
        if headers.is_record_keeping(column.name) or headers.is_split(column.name):
            return "its name suggests record keeping"
        if headers.mentions_label(column.name) and (per_class or (label and _determines(column, label, self._sound))):
            return "restates the label"
        if truths_of(known):
            return None
        reason = unlike_categories(known, repeats_expected=not per_class)
        if reason and reason not in (DATES, MEASUREMENTS) and separator_in(known):
            self._may_hold_several(column, known, "was left out")
        return reason

    def _with_kind(self, column: Column, about: ColumnPlan, known: Counter[str]) -> ColumnPlan:
        if column.name in self._categorical and about.kind != "categories":
            about = ColumnPlan(role="concept", values=[], unknown=about.unknown, metadata=about.metadata)
        if about.kind is None:
            about = about.model_copy(update=self._guess_kind(column, known, bool(about.rename)))
            if about.kind == "categories":
                about.values, about.blank = self._values(column, about, known), None
                self._doubt_categories(column, about.values, known)
            if about.kind != "yes/no" and not as_yes_no(known):
                self._may_be_unknown[column.name] = unsure_words(known)
        if about.kind in ("categories", "several values") and not about.values:
            about.values = self._values(column, about, known)
        return about

    def _guess_kind(self, column: Column, known: Counter[str], has_names: bool) -> dict[str, Any]:
        truths = None if has_names else truths_of(known)
        if known.keys() == {"1", "-1"} and not self._three_codes and "" not in column.counts() and not has_names:
            truths = {"1": True, "-1": False}
        if truths is not None:
            return yes_and_no(truths)
        separator = separator_in(known)
        if separator == AS_LIST or column.lists:
            return {"separator": [AS_LIST]}
        if separator in SEPARATORS and joins_whole_values(known, str(separator)):
            self._findings.doubt(
                [column.name],
                f"Column {column.name!r} holds several values in a cell, with {separator!r} between, so each value "
                "became a yes/no concept. If each cell is one category instead, name the column in --categorical.",
                "several values in a cell",
            )
            return as_several_values(known).stated()
        return {"values": []}

    def _values(self, column: Column, about: ColumnPlan, known: Counter[str]) -> list[str]:
        """Each in its commonest spelling."""
        cells = [value if fold(value) in known else "" for value in column.values]
        if about.separator:
            counts = replace(column, values=cells).counts()
            parts = (part for cell in counts for part in parts_of(cell, about.separator) or ())
            skipped = self._plan.unknown_words(about) | about.meanings().keys()
            column = Column.of(column.name, (part for part in parts if fold(part) not in skipped))
        else:
            column = replace(column, values=list(map(tidy, cells)))
        check_limit("concepts", len(column.counts(fold).keys() - {""}), f"Column {column.name!r}", "Leave it out.")
        column = self._findings.unify(replace(column, values=renamed(column.values, about.rename or {})))
        return sorted(column.counts().keys() - {""}, key=str.casefold)

    def _doubt_categories(self, column: Column, values: list[str], known: Counter[str]) -> None:
        if separator_in(known):
            self._may_hold_several(column, known, "was read as one category for each combination")
        if suggestion := as_yes_no(known):
            self._findings.doubt(
                [column.name],
                f"Column {column.name!r} was read as the categories {listing(values)}, not as yes and no. If it is a "
                f"yes/no question, write a line such as {entry(column.name, suggestion)} in the plan.",
                f"may be {braces(suggestion)}",
            )

    def _may_hold_several(self, column: Column, known: Counter[str], outcome: str) -> None:
        suggestion = as_several_values(known)
        self._findings.doubt(
            [column.name],
            f"Column {column.name!r} may hold several values in a cell, and {outcome}. For a yes/no concept from each "
            f"value, write {entry(column.name, suggestion)} in the plan.",
            f"may hold several values: {braces(suggestion)}",
        )

    def _doubt_unknown_words(self) -> None:
        if names := [name for name, words in self._may_be_unknown.items() if words]:
            words = sorted({word for name in names for word in self._may_be_unknown[name]})
            self._findings.doubt(
                names,
                f"{listing(words)} became a value of {listing(names, 20)}. What means unknown belongs in `unknown` at "
                "the top of the plan, or in --unknown.",
                "a value may mean unknown",
            )

    def _settle_blanks(self, columns: dict[str, ColumnPlan]) -> None:
        """Where the only answer is a mark, a blank may mean no or that nobody looked. That is never guessed."""
        unclear, unmoved = [], []
        for name, about in columns.items():
            if about.role != "concept" or about.kind not in ("yes/no", "several values") or "" in about.meanings():
                continue
            counts = self._table.unknown_where_lacking(self._table.find(name)).take(self._sound).counts(fold)
            has_no = about.no or any(read_yes_no(word) is False for word in counts.keys() - self._plan.unknown_words())
            if not counts[""] or (about.separator and not about.values):
                continue
            if self._options.blank and (about.separator or (about.yes and not has_no)):
                about.blank = "no" if self._options.blank == "no" else "unknown"
            elif about.blank is None and self._plan.blank != "no":
                if about.yes and not has_no:
                    unclear.append(name)
                elif about.separator or self._options.blank == "no":
                    unmoved.append(name)
        if unclear:
            self._findings.ask(
                unclear,
                f"{self._table.title}: only marks (such as x or yes) and blanks are in {listing(unclear)}. Say what a "
                "blank means there: --blank no if the concept is absent, or --blank unknown if nobody looked. In the "
                "plan, add `blank: no` or `blank: unknown` to each.",
                "add blank: no, or blank: unknown",
            )
        if unmoved:
            why = " --blank did nothing there, since they say no in other cells." if self._options.blank else ""
            self._findings.doubt(
                unmoved,
                f"Blanks in {listing(unmoved)} were read as unknown.{why} If they mean no, write `blank: no` in the "
                "plan, at its top or for a column.",
                "blanks are unknown",
            )


def _determines(column: Column, label: Column, rows: NDArray[np.bool_]) -> bool:
    pairs = set(zip(column.take(rows).cells(), label.take(rows).cells(), strict=True))
    return len(pairs) == len({cell for cell, _ in pairs})
