"""Putting what the user said, in a plan or by flags, under the table's own headers. Flags win."""

from collections.abc import Container

from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import ColumnPlan, Plan, Role
from dcbm.data.importing.plan_file import entry
from dcbm.data.importing.spelling import fold
from dcbm.data.importing.table import Column, Table
from dcbm.errors import DCBMError
from dcbm.options.base import as_list
from dcbm.options.importing import ImportOptions

_FLAGS: dict[Role, str] = {
    "image": "--image-column",
    "label": "--label-column",
    "split": "--split-column",
    "subject": "--subject-column",
    "concept": "--concepts",
    "ignore": "--ignore",
}


def match_headers(columns: dict[str, ColumnPlan], table: Table | None, source: str | None) -> dict[str, ColumnPlan]:
    """A plan's columns, as the table spells them. Those that it lacks are an error if `source` names a file."""
    matched: dict[str, ColumnPlan] = {}
    for name, column in columns.items():
        if table is not None and table.has(name):
            if matched.setdefault(table.find(name).name, column) is not column:
                raise DCBMError(f"{source} lists the column {name!r} twice, in two spellings. Keep one.")
        elif source and column.role != "ignore":
            problem = "There is no --class-concepts table." if table is None else table.no_such_column(name)
            raise DCBMError(f"{source} lists the column {name!r}. {problem} Correct or delete its line.")
    return matched


def apply_flags(plan: Plan, options: ImportOptions, table: Table, per_class: Table | None, findings: Findings) -> None:
    """All but --categorical and --blank, which only steer the guesses, and --label-map, which needs the label."""
    before = {name: column.model_copy() for name, column in (plan.columns | plan.class_columns).items()}
    extra = [part.strip() for word in as_list(options.unknown) for part in word.split(",")]
    plan.unknown = list(dict.fromkeys([*plan.unknown, *extra]))
    given = _given(table, options, per_class.keys() if per_class else ())
    if options.split_files and given["split"]:
        raise DCBMError("Give the splits with --split-column or with --split-file, not with both.")
    for role in ("image", "label", "split", "subject"):
        if given[role] or (role == "split" and options.split_files):
            _release(plan, role, {column.name for column in given[role]})
    _set_roles(plan.columns, given, options)
    for column in table.find_all(options.mask_column):
        if column.name not in plan.named("mask"):
            plan.columns[column.name] = ColumnPlan(role="mask")
    for column in table.find_all(options.metadata):
        own = plan.columns.get(column.name) or ColumnPlan(role="ignore")
        is_free = own.role in ("ignore", "undecided", "metadata")
        is_free |= own.role == "concept" and not any(column is named for named in given["concept"])
        plan.columns[column.name] = own.model_copy(update={"role": "metadata"} if is_free else {"metadata": True})
    if per_class is not None:
        named: dict[Role, list[Column]] = {
            "concept": per_class.find_all(options.concepts, table.keys()),
            "ignore": per_class.find_all(options.ignore, table.keys()),
        }
        _set_roles(plan.class_columns, named, options)
    findings.left_out |= {column.name: "named in --ignore" for column in given["ignore"]}
    for name, after in (plan.columns | plan.class_columns).items():
        if name in before and before[name].role != "undecided" and before[name] != after:
            findings.notes.append(f"The flags change the plan's {entry(name, before[name])} to {entry(name, after)}.")


def _given(table: Table, options: ImportOptions, elsewhere: Container[str]) -> dict[Role, list[Column]]:
    given: dict[Role, list[Column]] = {
        "image": table.find_all(options.image_column),
        "label": table.find_all(options.label_column),
        "split": [table.find(options.split_column)] if options.split_column else [],
        "subject": [table.find(options.subject_column)] if options.subject_column else [],
        "concept": table.find_all(options.concepts, elsewhere),
        "ignore": table.find_all(options.ignore, elsewhere),
    }
    roles: dict[str, Role] = {}
    for role, columns in given.items():
        for column in columns:
            if roles.setdefault(column.name, role) != role:
                flags = f"{_FLAGS[roles[column.name]]} and {_FLAGS[role]}"
                raise DCBMError(f"Column {column.name!r} is named in both {flags}. Keep one.")
    return given


def _release(plan: Plan, role: Role, kept: set[str]) -> None:
    """The columns that lose their role to a flag's are left out."""
    for name, column in plan.columns.items():
        if column.role == role and name not in kept:
            plan.columns[name] = ColumnPlan(role="metadata" if column.metadata else "ignore")
        elif role == "subject":
            column.subject = None


def _set_roles(columns: dict[str, ColumnPlan], given: dict[Role, list[Column]], options: ImportOptions) -> None:
    if options.concepts is not None:
        kept = {fold(column.name) for column in given["concept"]}
        for name, own in columns.items():
            if own.role == "concept" and fold(name) not in kept:
                columns[name] = ColumnPlan(role="metadata" if own.metadata else "ignore")
    for role, named in given.items():
        for column in named:
            if column.name not in columns or columns[column.name].role != role:
                columns[column.name] = ColumnPlan(role=role)
