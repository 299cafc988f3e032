"""Which of the remaining columns are concepts, and of what kind."""

import re
from collections import Counter
from collections.abc import Container
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dcbm.data.concepts import read_yes_no
from dcbm.data.importing import headers
from dcbm.data.importing.cells import parts_of, read_list_cell, renamed, tidy
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.image_columns import names_masks
from dcbm.data.importing.limits import check_limit
from dcbm.data.importing.options import ImportOptions
from dcbm.data.importing.plan import AS_LIST, ColumnPlan, Plan
from dcbm.data.importing.plan_file import entry
from dcbm.data.importing.spelling import MARKS, fold, listing
from dcbm.data.importing.table import Column, Table

_NUMBER = re.compile(r"[-+\u2212]?[$\u20ac\u00a3]?(\d[\d.,' ]*|[.,]\d+)(e[-+]?\d+)? ?(%|[mc\u03bc]m|k?g)?")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*")
_MAX_VALUES = 30
_MAX_LEVELS = 10  # of a numeric scale
_STRAY_SHARE = 0.05
_SEPARATORS = (",", ";", "|", "&")
_MAYBE_SEPARATORS = ("+", "/")  # they also name a mixture, such as cystic/solid
_DATES, _MEASUREMENTS = "holds dates", "holds measurements or ids"
_ANSWERS = (("yes", True), ("no", False))
_NOTHING = ("no", "none", "absent")
_MAYBE_UNKNOWN = re.compile(r"unclear|uncertain|missing|not (available|applicable|assessed|recorded|known|done)|n\.a\.")
_YES_NO_PAIRS = (("checked", "unchecked"), ("positive", "negative"), ("pos", "neg"), ("1", "-1"))


class ConceptGuesser:
    """Completes the plan of one table. Rows that are bad already have no say in what kind a column is."""

    def __init__(
        self, plan: Plan, table: Table, options: ImportOptions, findings: Findings, elsewhere: Container[str]
    ) -> None:
        self._plan, self._table, self._options, self._findings = plan, table, options, findings
        self._sound = findings.sound_rows(table)
        self._categorical = {column.name for column in table.find_all(options.categorical, elsewhere)}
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
        if _truths(known):
            return None
        reason = _unlike_categories(known, repeats_expected=not per_class)
        if reason and reason not in (_DATES, _MEASUREMENTS) and (separator := _separator(known)):
            self._may_hold_several(column, separator, "was left out")
        return reason

    def _with_kind(self, column: Column, about: ColumnPlan, known: Counter[str]) -> ColumnPlan:
        if column.name in self._categorical and about.kind != "categories":
            about = ColumnPlan(role="concept", values=[], unknown=about.unknown, metadata=about.metadata)
        if about.kind is None:
            about = about.model_copy(update=self._guess_kind(column, known, bool(about.rename)))
            if about.kind == "categories":
                about.values, about.blank = self._values(column, about, known), None
                self._doubt_categories(column, about.values, known)
        if about.kind in ("categories", "several values") and not about.values:
            about.values = self._values(column, about, known)
        return about

    def _guess_kind(self, column: Column, known: Counter[str], has_names: bool) -> dict[str, list[str]]:
        truths = None if has_names else _truths(known)
        if known.keys() == {"1", "-1"} and not self._three_codes and "" not in column.counts() and not has_names:
            truths = {"1": True, "-1": False}
        if truths is not None:
            return {key: sorted(word for word in truths if truths[word] is is_yes) for key, is_yes in _ANSWERS}
        separator = _separator(known)
        if separator == AS_LIST or column.lists:
            return {"separator": [AS_LIST]}
        if separator in _SEPARATORS and _joins_whole_values(known, str(separator)):
            self._findings.doubt(
                [column.name],
                f"Column {column.name!r} holds several values in a cell, with {separator!r} between, so each value "
                "became a yes/no concept. If each cell is one category instead, name the column in --categorical.",
            )
            nothing = [word for word in _NOTHING if word in known]
            return {"separator": [str(separator)]} | ({"no": nothing} if nothing else {})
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
        if separator := _separator(known):
            self._may_hold_several(column, separator, "was read as one category for each combination")
        unsure = [word for word in known if _MAYBE_UNKNOWN.fullmatch(word)]
        if suggestion := _as_yes_no(known):
            self._findings.doubt(
                [column.name],
                f"Column {column.name!r} was read as the categories {listing(values)}, not as yes and no. If it is a "
                f"yes/no question, write a line such as {entry(column.name, suggestion)} in the plan.",
            )
        elif unsure or ("-" in known and "+" not in known) or "-1" in known:
            word = next(word for word in (*unsure, "-1", "-") if word in known)
            self._findings.doubt(
                [column.name],
                f"Column {column.name!r} was read as categories, with {word!r} as one of them. If that means unknown, "
                "add it to `unknown` in the plan, or to --unknown.",
            )

    def _may_hold_several(self, column: Column, separator: str, outcome: str) -> None:
        line = entry(column.name, ColumnPlan(role="concept", separator=[separator]))
        self._findings.doubt(
            [column.name],
            f"Column {column.name!r} may hold several values in a cell, and {outcome}. For a yes/no concept from each "
            f"value, write {line} in the plan.",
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
            )
        if unmoved:
            why = " --blank did nothing there, since they say no in other cells." if self._options.blank else ""
            self._findings.doubt(
                unmoved,
                f"Blanks in {listing(unmoved)} were read as unknown.{why} If they mean no, write `blank: no` in the "
                "plan, at its top or for a column.",
            )


def _as_yes_no(known: Counter[str]) -> ColumnPlan | None:
    """How categories could be read as yes and no, if they look so."""
    truths = {word: truth for word in known if (truth := read_yes_no(word)) is not None}
    for yes, no in _YES_NO_PAIRS:
        if {yes, no} <= known.keys() and False not in truths.values():
            truths |= {yes: True, no: False}
    others = sorted(known.keys() - truths.keys())
    is_scale = all(word.isdecimal() for word in known)
    if is_scale or len(others) > 2 or True not in truths.values():
        return None
    lists = {key: sorted(word for word in truths if truths[word] is is_yes) or None for key, is_yes in _ANSWERS}
    return ColumnPlan(role="concept", yes=lists["yes"], no=lists["no"], unknown=others or None)


def _separator(known: Counter[str]) -> str | None:
    """The sign between values that recur in other cells, if there is one."""
    if known and all(read_list_cell(word) is not None for word in known):
        return AS_LIST
    for sign in (*_SEPARATORS, *_MAYBE_SEPARATORS):
        cells = [parts_of(word, [sign]) or [] for word in known] if any(sign in word for word in known) else []
        times = Counter(part for parts in cells for part in set(parts) if not _NUMBER.fullmatch(part))
        if any(len(parts) > 1 and any(times[part] > 1 for part in parts) for parts in cells):
            return sign
    return None


def _joins_whole_values(known: Counter[str], separator: str) -> bool:
    """Whether most of what is joined also fills cells alone, as veil and ulcer do beside 'veil, ulcer'."""
    joined = [parts for word in known if len(parts := parts_of(word, [separator]) or []) > 1]
    return 2 * sum(all(part in known for part in parts) for parts in joined) > len(joined)


def _truths(known: Counter[str]) -> dict[str, bool] | None:
    """What each word means if this is a yes/no column. A few other words are taken for slips, not for categories."""
    truths = {word: truth for word in known if (truth := read_yes_no(word)) is not None}
    others = known.keys() - truths.keys()
    if "t" in others and others <= {"t", "f"}:
        return truths | {word: word == "t" for word in others}
    if others <= MARKS and True not in truths.values():
        return truths | dict.fromkeys(others, True)
    if others <= MARKS and known.keys() != {"x", "y"}:  # beside a yes, an x could mean either
        return truths
    strays = sum(known[word] for word in others)
    is_scale = all(word.isdecimal() and len(word) == 1 for word in known)
    allowed = _STRAY_SHARE * known.total()
    few = strays == 1 <= allowed if is_scale else strays <= max(1, allowed)
    return truths if few and set(truths.values()) == {True, False} else None


def _unlike_categories(known: Counter[str], repeats_expected: bool) -> str | None:
    if 2 * sum(_DATE.fullmatch(word) is not None for word in known) > len(known):
        return _DATES
    numbers = [word for word in known if _NUMBER.fullmatch(word)]
    if 2 * len(numbers) > len(known) and (
        len(known) > _MAX_LEVELS or not all(re.fullmatch(r"-?\d{1,2}", word) for word in numbers)
    ):
        return _MEASUREMENTS
    if sum(len(word.split()) for word in known) > 5 * len(known):
        return "holds free text"
    if len(known) > _MAX_VALUES:
        return f"has {len(known):,} different values"
    if repeats_expected and (len(known) == known.total() or len(known) > max(5, 0.7 * known.total())):
        return "its values hardly repeat"
    return None


def _determines(column: Column, label: Column, rows: NDArray[np.bool_]) -> bool:
    pairs = set(zip(column.take(rows).cells(), label.take(rows).cells(), strict=True))
    return len(pairs) == len({cell for cell, _ in pairs})
