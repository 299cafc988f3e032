"""Which column gives the split. Taking a split for something else would put held-out rows into training."""

from collections.abc import Callable

from dcbm.data.concepts import read_yes_no
from dcbm.data.dataset import SPLITS
from dcbm.data.importing import headers
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.plan_file import braces, entry
from dcbm.data.importing.spelling import fold, listing, read_split, splits_named_in, words
from dcbm.data.importing.table import Column, Table
from dcbm.options.base import as_list
from dcbm.options.importing import ImportOptions

_MAX_VALUES = 30
_MAX_CODES = 4  # three splits and a blank
_HELD_OUT = frozenset({"holdout", "hold out", "hold-out", "held out", "held-out", "heldout"})
_INITIALS = {"tr": "train", "va": "val", "te": "test", "ts": "test", "ev": "val", "ho": "test", "he": "test"}


def guess_split(plan: Plan, table: Table, options: ImportOptions, findings: Findings) -> None:
    if not plan.only("split") and not options.split_files:
        _choose(plan, table, options, findings)
    name = plan.only("split")
    if name and not plan.columns[name].meanings():
        column = table.find(name)
        if meanings := _by_words(column) or _by_header(column):
            plan.columns[name] = plan.columns[name].model_copy(update=meanings)
        else:
            _ask(plan, column, "is the split, but does not say which rows are train, val and test", findings)


def split_reader(about: ColumnPlan) -> Callable[[str], str | None]:
    meanings = about.meanings()
    return lambda cell: meanings.get(fold(cell)) or read_split(cell)


def telling_names(table: Table) -> list[str]:
    """The files' names, or their folders' if those are what tells them apart, as in train/labels.csv."""
    paths = [source.path for source in table.sources]
    return [path.stem if len({path.name for path in paths}) > 1 else path.absolute().parent.name for path in paths]


def _choose(plan: Plan, table: Table, options: ImportOptions, findings: Findings) -> None:
    free = [column for column in table.without(plan.columns) if not column.unread]
    likely = [column for column in free if _holds_splits(column)]
    likely = [column for column in likely or free if headers.is_split(column.name)] or likely
    if len(likely) == 1:
        plan.columns[likely[0].name] = ColumnPlan(role="split")
    elif likely:
        names = [column.name for column in likely]
        plan.columns |= {name: ColumnPlan(role="undecided") for name in names}
        findings.ask(names, f"Any of {listing(names)} could be the split. Choose with --split-column.", "the split?")
    elif len(table.sources) == 1 or not any(map(splits_named_in, telling_names(table))):
        concepts = {fold(name) for item in as_list(options.categorical) for name in (item, *item.split(","))}
        _look_for_hidden_split(plan, [column for column in free if fold(column.name) not in concepts], findings)


def _holds_splits(column: Column) -> bool:
    if len(column.values) > _MAX_VALUES:
        return False
    counts = column.counts(lambda value: read_split(value) or ("other" if value else ""))
    return counts["train"] > 0 and counts.total() - counts[""] > 2 * counts["other"]


def _look_for_hidden_split(plan: Plan, free: list[Column], findings: Findings) -> None:
    varied = [column for column in free if len(column.values) <= _MAX_VALUES and len(column.counts(fold)) > 1]
    flags = [column for column in varied if _by_header(column)]
    if len(flags) == 1 and _is_plainly_a_split(flags[0]):
        plan.columns[flags[0].name] = ColumnPlan(role="split")
        return
    for column in varied:
        if any(column is flag for flag in flags) or _is_coded_split(column):
            _ask(plan, column, "may say which rows are held out", findings)
        elif headers.is_fold(column.name) or (headers.may_be_split(column.name) and len(column.values) <= _MAX_CODES):
            findings.doubt(
                [column.name],
                f"Column {column.name!r} may be a split, and is not used as one. To use it, write a line such as "
                f"{entry(column.name, _suggestion(column))} in the plan.",
                f"may be a split, such as {braces(_suggestion(column))}",
            )


def _is_coded_split(column: Column) -> bool:
    values = column.counts(fold).keys()
    holds_out = any(read_split(value) == "test" or value in _HELD_OUT for value in values) and "control" not in values
    is_coded = all(value in _INITIALS or value in ("0", "1", "2", "3") or read_split(value) for value in values)
    return len(values) <= _MAX_CODES and (holds_out or (is_coded and headers.may_be_split(column.name)))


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


def _ask(plan: Plan, column: Column, problem: str, findings: Findings) -> None:
    plan.columns[column.name] = ColumnPlan(role="undecided")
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
