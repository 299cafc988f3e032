"""Which of the remaining columns are concepts, of what kind, and which of them may give the label away."""

from collections import Counter
from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dcbm.common.yaml_files import as_yaml
from dcbm.data.concepts import read_yes_no
from dcbm.data.importing import headers
from dcbm.data.importing.apply.concepts import match_classes
from dcbm.data.importing.apply.rows import Rows
from dcbm.data.importing.cells import by_size, parts_of, question_likenesses, renamed, tidy, unify
from dcbm.data.importing.infer.questions import Inquiry
from dcbm.data.importing.infer.roles import names_masks
from dcbm.data.importing.infer.vocabulary import (
    DATES,
    MEASUREMENTS,
    as_several_values,
    as_yes_no,
    joiners_of_whole_values,
    separator_in,
    truths_of,
    unlike_categories,
    unsure_words,
    values_within,
    words_for_no_answer,
    yes_and_no,
)
from dcbm.data.importing.plan import AS_LIST, ColumnPlan, Columns, Plan
from dcbm.data.importing.plan_file import braces, entry
from dcbm.data.importing.read.sheet import Sheet
from dcbm.data.importing.table import Column, Table, check_limit
from dcbm.data.spelling import fold, listing
from dcbm.options.importing import ImportOptions

NO_KNOWN_VALUE = "has no known value"


def guess_concepts(plan: Plan, sheet: Sheet, rows: Rows | None, sound: NDArray[np.bool_], findings: Inquiry) -> Plan:
    """Only `sound` rows have a say. `rows` is None while the label or the images are still in question."""
    table, labels = (rows.table, rows.labels) if rows else (sheet.table, None)
    per_class, options = sheet.per_class, sheet.options
    guesser = _Guesser(plan, table, sound, options, findings, elsewhere=per_class.keys() if per_class else ())
    plan = plan.replace(columns=guesser.complete(plan.columns, labels))
    if rows and per_class is not None:
        key, used = match_classes(rows, per_class, plan, sound)
        findings.notes.append(f"The classes in {used.title} were matched by its column {key!r}.")
        guesser = _Guesser(plan, used, np.ones(len(used), dtype=bool), options, findings, elsewhere=table.keys())
        stated = plan.class_columns | {key: ColumnPlan(role="label")}
        plan = plan.replace(class_columns=guesser.complete(stated, None, per_class=True))
    _warn_of_absent_columns(plan, table, findings)
    return plan


class _Guesser:
    """For the columns of one table. `elsewhere` has the folded names of the other table's, which flags may name too."""

    def __init__(
        self,
        plan: Plan,
        table: Table,
        sound: NDArray[np.bool_],
        options: ImportOptions,
        findings: Inquiry,
        elsewhere: Container[str],
    ) -> None:
        self._plan, self._table, self._sound, self._options, self._findings = plan, table, sound, options, findings
        self._categorical = {column.name for column in table.find_all(options.categorical, elsewhere)}
        self._may_be_unknown: dict[str, list[str]] = {}  # words that became values, by column
        # Beside a 0, in any column, -1 is a third answer.
        self._three_codes = any({"0", "-1"} <= set(map(fold, c.values)) for c in table.columns if len(c.values) < 6)

    def complete(self, stated: Columns, label: Column | None, per_class: bool = False) -> Columns:
        """An entry for every column, with a kind for every concept."""
        columns = dict(stated)
        for column in map(self._table.unknown_where_lacking, self._table.columns):
            about = columns.get(column.name)
            if about and about.role == "input" and column.name in self._categorical:
                columns[column.name] = about.replace(values=about.values or [])
            if about and about.role != "concept":
                continue
            counts, unknown = column.take(self._sound).counts(fold), self._plan.unknown_words(about)
            known = Counter({word: count for word, count in counts.items() if word not in unknown})
            is_guessed = not (about and (about.kind or about.rename)) and column.name not in self._categorical
            no_answers = words_for_no_answer(known) if is_guessed else []
            known = Counter({word: count for word, count in known.items() if word not in no_answers})
            if about is None and (reason := self._why_not(column, known, label, per_class)):
                columns[column.name] = ColumnPlan(role="ignore")
                self._findings.left_out[column.name] = reason
                continue
            asked = len(self._findings.questions)
            about = about or ColumnPlan(role="concept")
            if no_answers:
                about = about.replace(unknown=[*(about.unknown or ()), *no_answers])
                self._findings.notes.append(f"In column {column.name!r}, {listing(no_answers)} was read as unknown.")
            guessed = self._with_kind(column, about, known)
            # Else the plan that is written at the question would answer it with the guess.
            is_open = len(self._findings.questions) > asked or self._may_be_unknown.get(column.name)
            columns[column.name] = about if is_open else guessed
        self._question_unknown_words()
        return columns | self._settle_blanks(columns)

    def _why_not(self, column: Column, known: Counter[str], label: Column | None, per_class: bool) -> str | None:
        if column.name in self._categorical:
            return None
        if self._options.concepts is not None:
            is_measured = known and unlike_categories(known, repeats_expected=False) == MEASUREMENTS
            return MEASUREMENTS if is_measured else "not named in --concepts"
        if column.unread:
            return column.unread
        if column.lists:
            return "holds lists: name it in --concepts for a concept from each item"
        if not column.named:
            return "has no header"
        if not known:
            return NO_KNOWN_VALUE
        if names_masks(column):
            return "names masks"
        if headers.is_record_keeping(column.name) or headers.is_split(column.name):
            return "its name suggests record keeping"
        if headers.mentions_label(column.name) and (per_class or (label and _determines(column, label, self._sound))):
            return "restates the label"
        reason = None if truths_of(known) else unlike_categories(known, repeats_expected=not per_class)
        if reason and reason != DATES and (several := self._several_values(column, known)):
            reason = unlike_categories(values_within(known, several.separator or []), not per_class) and reason
        if reason and reason not in (DATES, MEASUREMENTS) and (sign := separator_in(known)):
            suggestion = as_several_values(known, [sign])
            self._findings.doubt(
                [column.name],
                f"Column {column.name!r} may hold several values in a cell, and was left out. For a yes/no concept "
                f"from each value, write {entry(column.name, suggestion)} in the plan.",
                f"may hold several values: {braces(suggestion)}",
            )
        return reason or self._why_a_leak(column, known)

    def _why_a_leak(self, column: Column, known: Counter[str]) -> str | None:
        if headers.is_label(column.name) or headers.may_be_label(column.name):
            return self._possible_leak(column.name, "may be a second label")
        if headers.may_follow_label(column.name, known):
            return self._possible_leak(column.name, "may follow from the label")
        return None

    def _possible_leak(self, name: str, reason: str) -> str:
        self._findings.possible_leaks.append(name)
        self._findings.points_to_plan = True
        self._findings.warnings.append(
            f"Column {name!r} {reason}, and was left out, since it could leak the answer. If it is something that the "
            f"image shows, name it in --concepts, or write {entry(name, ColumnPlan(role='concept'))} in the plan."
        )
        return reason

    def _several_values(self, column: Column, known: Counter[str]) -> ColumnPlan | None:
        """Where the cells leave no doubt that they hold several."""
        if column.lists or separator_in(known) == AS_LIST:
            plain = [word for word in ("no", "none", "absent") if word in known]
            return ColumnPlan(role="concept", separator=[AS_LIST], no=plain or None)
        by_line = column.take(self._sound).counts(lambda cell: "\n".join(map(fold, cell.splitlines())))
        by_line = Counter({word: count for word, count in by_line.items() if fold(word) in known})
        signs = joiners_of_whole_values(by_line)
        if signs:
            return as_several_values(known, signs)
        under_headings = as_several_values(known, [sign]) if (sign := separator_in(known)) else None
        return under_headings if under_headings and len(under_headings.separator or ()) > 1 else None

    def _with_kind(self, column: Column, about: ColumnPlan, known: Counter[str]) -> ColumnPlan:
        if column.name in self._categorical and about.kind != "categories":
            about = ColumnPlan(role="concept", values=[], unknown=about.unknown, metadata=about.metadata)
        if about.kind is None and about.ordered:
            about = about.replace(values=[], blank=None)
        if about.kind is None:
            renames = set(map(fold, about.rename or ()))
            about = about.replace(**self._guess_kind(column, known, bool(about.rename)))
            if about.kind == "categories":
                about = about.replace(values=[], blank=None)
                self._question_categories(column, known)
            if about.kind != "yes/no" and not as_yes_no(known):
                self._may_be_unknown[column.name] = [word for word in unsure_words(known) if word not in renames]
        if about.kind in ("categories", "several values") and not about.values:
            about = about.replace(values=self._values(column, about, known))
        return about

    def _guess_kind(self, column: Column, known: Counter[str], has_names: bool) -> dict[str, Any]:
        truths = None if has_names else truths_of(known)
        if known.keys() == {"1", "-1"} and not self._three_codes and "" not in column.counts() and not has_names:
            truths = {"1": True, "-1": False}
        if truths is not None:
            return yes_and_no(truths)
        if several := self._several_values(column, known):
            if several.separator != [AS_LIST]:
                self._findings.notes.append(
                    f"Column {column.name!r} holds several values in a cell, with {listing(several.separator or ())} "
                    "between, so each became a yes/no concept. For one category in each cell, name it in --categorical."
                )
            return several.stated()
        return {"values": []}

    def _values(self, column: Column, about: ColumnPlan, known: Counter[str]) -> list[str]:
        """Each in its commonest spelling."""
        cells = [value if fold(value) in known else "" for value in column.values]
        if about.separator:
            counts = column.respelled(cells).counts()
            parts = (part for cell in counts for part in parts_of(cell, about.separator) or ())
            skipped = self._plan.unknown_words(about) | about.meanings().keys()
            column = Column.of(column.name, (part for part in parts if fold(part) not in skipped))
        else:
            column = column.respelled(map(tidy, cells))
        check_limit("concepts", len(column.counts(fold).keys() - {""}), f"Column {column.name!r}", "Leave it out.")
        column = unify(column.respelled(renamed(column.values, about.rename or {})), self._findings)
        question_likenesses(column, about.replace(values=None), self._findings)
        values = sorted(column.counts().keys() - {""}, key=str.casefold)
        return by_size(values, column.name) if about.ordered else values

    def _question_categories(self, column: Column, known: Counter[str]) -> None:
        yes_no = as_yes_no(known)
        if sign := separator_in(known):
            doubt, suggestion = "may hold several values in a cell", as_several_values(known, [sign])
        elif yes_no and (yes_no.unknown or "-1" in known):
            doubt, suggestion = "may be a yes/no question", yes_no
            if "" in column.take(self._sound).counts():
                doubt += ", in which a blank may mean no or unknown"
                suggestion = yes_no.replace(blank=self._options.blank or self._plan.blank)
        else:
            return
        categories = entry(column.name, ColumnPlan(role="concept", values=[]))
        self._findings.ask(
            [column.name],
            f"Column {column.name!r} holds {listing(sorted(known))}, and {doubt}. If so, write a line such as "
            f"{entry(column.name, suggestion)} in the plan. If each cell is one category, write {categories}, or "
            "name the column in --categorical.",
            f"{doubt.partition(',')[0]}: {braces(suggestion)}",
        )

    def _question_unknown_words(self) -> None:
        if names := [name for name, words in self._may_be_unknown.items() if words]:
            words = sorted({word for name in names for word in self._may_be_unknown[name]})
            self._findings.ask(
                names,
                f"{listing(words)} in {listing(names, 20)} may mean unknown. If so, write "
                f"`unknown: {as_yaml([*self._plan.unknown, *words])}` at the top of the plan, or add it to --unknown. "
                "If it is a value, list the column's `values` in the plan, or name the column in --categorical.",
                "a value may mean unknown",
            )

    def _settle_blanks(self, columns: Columns) -> Columns:
        """Where the only answer is a mark, a blank may mean no or that nobody looked. That is never guessed."""
        settled, unclear, unmoved = {}, [], []
        for name, about in columns.items():
            if about.role != "concept" or about.kind not in ("yes/no", "several values") or "" in about.meanings():
                continue
            counts = self._table.unknown_where_lacking(self._table.find(name)).take(self._sound).counts(fold)
            has_no = about.no or any(read_yes_no(word) is False for word in counts.keys() - self._plan.unknown_words())
            if not counts[""] or (about.separator and not about.values):
                continue
            if self._options.blank and (about.separator or (about.yes and not has_no)):
                settled[name] = about.replace(blank=self._options.blank)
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
        return settled


def _determines(column: Column, label: Column, rows: NDArray[np.bool_]) -> bool:
    rows = rows & label.each(bool)
    pairs = set(zip(column.take(rows).cells(), label.take(rows).cells(), strict=True))
    return len(pairs) == len({cell for cell, _ in pairs})


def _warn_of_absent_columns(plan: Plan, table: Table, findings: Inquiry) -> None:
    concepts = plan.named("concept")
    if partial := [name for name in concepts if name in table.absent]:
        findings.warnings.append(
            f"Some tables lack {listing(partial)} ({table.absent[partial[0]][0]}, for one), so their rows are unknown "
            "there. If two headers are one concept, spell them alike."
        )
