"""Which column gives the split, and what split lists name. A wrong guess would put held-out rows into training."""

from dcbm.data.concepts import read_yes_no
from dcbm.data.dataset import SPLITS
from dcbm.data.importing import headers
from dcbm.data.importing.apply.rows import Rows
from dcbm.data.importing.apply.splits import RowIndex, best_fit, entry_key, position_index, row_indexes, telling_names
from dcbm.data.importing.infer.questions import Inquiry
from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.plan_file import braces, entry
from dcbm.data.importing.read.lists import split_lists
from dcbm.data.importing.read.sheet import Sheet
from dcbm.data.importing.read.tables import read_list
from dcbm.data.importing.table import Column, Table
from dcbm.data.spelling import fold, listing, read_split, splits_named_in, words
from dcbm.options.base import as_list
from dcbm.options.importing import ImportOptions

_MAX_VALUES = 30
_MAX_CODES = 4  # three splits and a blank
_HELD_OUT = frozenset({"holdout", "hold out", "hold-out", "held out", "held-out", "heldout"})
_INITIALS = {"tr": "train", "va": "val", "te": "test", "ts": "test", "ev": "val", "ho": "test", "he": "test"}
_IF_POSITIONS = "For row positions, write `split_lists: {rows_from: 0}` or `{rows_from: 1}` in the plan."


def guess_split(plan: Plan, table: Table, options: ImportOptions, findings: Inquiry) -> Plan:
    if not plan.only("split") and not options.split_files:
        plan = _choose(plan, table, options, findings)
    name = plan.only("split")
    if name is None or plan.columns[name].meanings():
        return plan
    column = table.find(name)
    if meanings := _by_words(column) or _by_header(column):
        return plan.with_columns({name: plan.columns[name].replace(**meanings)})
    _ask(column, "is the split, but does not say which rows are train, val and test", findings)
    return plan.with_role("undecided", name)


def _choose(plan: Plan, table: Table, options: ImportOptions, findings: Inquiry) -> Plan:
    free = [column for column in table.without(plan.columns) if not column.unread]
    likely = [column for column in free if _holds_splits(column)]
    likely = [column for column in likely or free if headers.is_split(column.name)] or likely
    names = [column.name for column in likely]
    if len(names) == 1:
        return plan.with_role("split", *names)
    if names:
        findings.ask(names, f"Any of {listing(names)} could be the split. Choose with --split-column.", "the split?")
        return plan.with_role("undecided", *names)
    if len(table.sources) > 1 and any(map(splits_named_in, telling_names(table))):
        return plan
    concepts = {fold(name) for item in as_list(options.categorical) for name in (item, *item.split(","))}
    return _look_for_hidden_split(plan, [column for column in free if fold(column.name) not in concepts], findings)


def _holds_splits(column: Column) -> bool:
    if len(column.values) > _MAX_VALUES:
        return False
    counts = column.counts(lambda value: read_split(value) or ("other" if value else ""))
    return counts["train"] > 0 and counts.total() - counts[""] > 2 * counts["other"]


def _look_for_hidden_split(plan: Plan, free: list[Column], findings: Inquiry) -> Plan:
    varied = [column for column in free if len(column.values) <= _MAX_VALUES and len(column.counts(fold)) > 1]
    flags = [column for column in varied if _by_header(column)]
    if len(flags) == 1 and _is_plainly_a_split(flags[0]):
        return plan.with_role("split", flags[0].name)
    for column in varied:
        if column in flags or _is_coded_split(column):
            _ask(column, "may say which rows are held out", findings)
            plan = plan.with_role("undecided", column.name)
        elif headers.is_fold(column.name):
            findings.doubt(
                [column.name],
                f"Column {column.name!r} may be a split, and is not used as one. To use it, write a line such as "
                f"{entry(column.name, _suggestion(column))} in the plan.",
                f"may be a split, such as {braces(_suggestion(column))}",
            )
    return plan


def _is_coded_split(column: Column) -> bool:
    values = column.counts(fold).keys()
    holds_out = any(read_split(value) == "test" or value in _HELD_OUT for value in values) and "control" not in values
    return len(values) <= _MAX_CODES and (holds_out or headers.may_be_split(column.name))


def _is_plainly_a_split(column: Column) -> bool:
    """A bare `test` may be a test's result, and an is_valid that is mostly true may mark sound records."""
    counts = column.counts(lambda value: str(read_yes_no(fold(value))))
    is_rare = counts["True"] < counts["False"]
    return words(column.name)[0] == "is" and (is_rare or headers.flagged_split(column.name) == "train")


def _by_words(column: Column) -> dict[str, list[str]]:
    spellings = {fold(value): value for value in column.counts()}.values()
    return {split: own for split in SPLITS if (own := [value for value in spellings if read_split(value) == split])}


def _by_header(column: Column) -> dict[str, list[str]]:
    """For a column of yes and no with a header such as is_valid."""
    split = headers.flagged_split(column.name)
    spellings = {fold(value): value for value in column.counts()} if split else {}
    truths = {value: read_yes_no(word) if word else False for word, value in spellings.items()}
    if split is None or set(truths.values()) != {True, False}:
        return {}
    other = "test" if split == "train" else "train"
    return {split if truth else other: [value for value in truths if truths[value] is truth] for truth in (True, False)}


def _ask(column: Column, problem: str, findings: Inquiry) -> None:
    findings.ask(
        [column.name],
        f"Column {column.name!r} {problem}: it holds {listing(sorted(column.counts()))}. Say what they mean in the "
        f"plan, as in {entry(column.name, _suggestion(column))}, or add the column to --ignore.",
        f"ignore, or a split such as {braces(_suggestion(column))}?",
    )


def _suggestion(column: Column) -> ColumnPlan:
    """An example with the column's own values, for the user to check."""
    if meanings := _by_header(column):
        return ColumnPlan.model_validate({"role": "split"} | meanings)
    values = sorted({fold(value): value for value in column.counts()}.values())[:_MAX_VALUES]
    by_position = ["train"] * max(1, len(values) - 2) + ["val", "test"][len(values) < 3 :]
    for value, fallback in zip(values, by_position, strict=False):
        meanings.setdefault(read_split(value) or _INITIALS.get(fold(value)[:2], fallback), []).append(value)
    return ColumnPlan.model_validate({"role": "split"} | meanings)


def question_lists(sheet: Sheet, rows: Rows, plan: Plan, findings: Inquiry) -> None:
    """Ask about the first list that names no rows, or names them in more ways than one."""
    indexes, positions = row_indexes(sheet, rows, plan), [position_index(sheet, rows, first) for first in (0, 1)]
    for _, path in split_lists(sheet.options):
        listed = read_list(path, sheet.options)
        column, fitting = best_fit(listed, indexes)
        if not fitting:
            problem = f"{listed.title} names none of the table's images, subjects or ids."
            findings.ask([], f"{problem} List one on each line. {_IF_POSITIONS}")
        elif _disagree(fitting, column):
            findings.ask(
                [],
                f"The entries of {listed.title} fit {' and '.join(index.title for index in fitting)}. List image names "
                f"instead, or say which in the plan, as in `split_lists: {{column: {fitting[0].column}}}`.",
            )
        elif plan.split_lists is None:
            _doubt_positions(listed, column, fitting[0], positions, findings)
        if findings.questions:
            return


def _disagree(indexes: list[RowIndex], column: Column) -> bool:
    """Names of images win over whatever else they fit."""
    first, *others = indexes
    keys = [entry_key(cell) for cell in column.counts() if cell]
    return not first.of_images and any(other.rows.get(key) != first.rows.get(key) for other in others for key in keys)


def _doubt_positions(
    listed: Table, column: Column, index: RowIndex, positions: list[RowIndex], findings: Inquiry
) -> None:
    """Numbers that fit an id column may yet be row positions, and would then hold out each row's neighbour."""
    cells = [entry_key(cell) for cell in column.cells() if cell]
    header = "" if cells[0].isdecimal() else cells.pop(0)
    readings = [counting.rows for counting in positions if all(cell in counting.rows for cell in cells)]
    if not cells or not readings or header == entry_key(str(index.column)):
        return
    if all(readings[0][cell] == index.rows.get(cell) for cell in cells):
        return
    findings.ask(
        [],
        f"The numbers in {listed.title} fit {index.title}, but may be row positions. If they are ids, write "
        f"`split_lists: {{column: {index.column}}}` in the plan. {_IF_POSITIONS}",
    )
