"""The plan that each import followed, kept beside the dataset, and what the next import reads differently."""

from collections.abc import Iterator

from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.plan_file import entry
from dcbm.data.spelling import fold
from dcbm.store.base import Store
from dcbm.store.records import Record, append_record, numbered_key, read_record, record_numbers
from dcbm.store.versions import VersionIndex


class PlanRecord(Record):
    """Apart from the manifest, because a new plan that gives the same rows makes no new version."""

    FORMAT = "dcbm.plan"

    dataset: str  # NAME@N
    plan: Plan
    approved: bool  # it goes back to a file that the user gave, not only to flags and guesses


def last_plan(store: Store, name: str) -> PlanRecord | None:
    numbers = record_numbers(store, _folder(store, name))
    return read_record(store, numbered_key(_folder(store, name), numbers[-1]), PlanRecord) if numbers else None


def save_plan(store: Store, name: str, record: PlanRecord) -> None:
    last = last_plan(store, name)
    if last is None or last.model_dump() != record.model_dump():
        append_record(store, _folder(store, name), record)


def changes(old: Plan, new: Plan, source: str) -> Iterator[str]:
    """A sentence for each meaning that `new` changes. `source` is what to call `old`."""
    columns = {fold(name): column for name, column in (new.columns | new.class_columns).items()}
    for name, before in (old.columns | old.class_columns).items():
        after = columns.get(fold(name))
        if after is None and before.role != "ignore":
            yield f"{source} has {entry(name, before)}, and this import has no such column."
        elif after and before.role != "undecided" and _differs(before, after):
            yield f"{source} has {entry(name, before)}, and this import reads {entry(name, after)}."
    about_images = ("range", "windowless_range", "channels", "inside")
    for key in ("unknown", "blank", "decimal", "repeated_rows", "split_lists", *about_images):
        if (was := getattr(old, key)) != (now := getattr(new, key)):
            yield f"{source} has `{key}: {was or 'none'}`, and this import has `{key}: {now or 'none'}`."


def _differs(before: ColumnPlan, after: ColumnPlan) -> bool:
    """A word that only one of them lists is no change: tables gain and lose values and spellings."""
    if (before.role, before.is_slice) != (after.role, after.is_slice):
        return True
    if before.role == "ignore":
        return False
    was, now = before.meanings(), after.meanings()
    was, now = (
        dict.fromkeys(map(fold, column.values or ()), "value") | meanings
        for column, meanings in ((before, was), (after, now))
    )
    if any(was[word] != now[word] for word in was.keys() & now.keys()):
        return True
    settings = ("kind", "ordered", "separator", "bins", "blank", "rename", "subject")
    reordered = before.ordered and [word for word in was if word in now] != [word for word in now if word in was]
    return reordered or any(getattr(before, key) != getattr(after, key) for key in settings)


def _folder(store: Store, name: str) -> str:
    return f"{VersionIndex(store, 'dataset').folder(name)}/plans"
