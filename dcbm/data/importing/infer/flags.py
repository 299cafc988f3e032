"""What the user said, in a plan or by flags, under the table's own headers. Flags win."""

from collections.abc import Container

from dcbm.data.importing.apply.rows import read_labels
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.infer.questions import Inquiry
from dcbm.data.importing.plan import ColumnPlan, Columns, Plan, Role
from dcbm.data.importing.plan_file import entry
from dcbm.data.importing.read.lists import read_label_map
from dcbm.data.importing.read.sheet import Sheet
from dcbm.data.importing.table import Column, Table
from dcbm.data.spelling import fold, listing
from dcbm.errors import DCBMError
from dcbm.options.base import as_list
from dcbm.options.importing import ImportOptions

_FLAGS: dict[Role, str] = {
    "image": "--image-column",
    "label": "--label-column",
    "split": "--split-column",
    "subject": "--subject-column",
    "concept": "--concepts",
    "input": "--inputs",
    "ignore": "--ignore",
}


def stated_plan(sheet: Sheet, given: Plan, findings: Inquiry) -> Plan:
    """With all flags but --categorical and --blank, which only steer the guesses, and --label-map."""
    table, options = sheet.table, sheet.options
    source = None if options.plan is None else str(options.plan)
    columns = _match_headers(given.columns, table, source)
    class_columns = _match_headers(given.class_columns, sheet.per_class, source)
    if columns and (new := [column.name for column in table.without(columns)]):
        findings.notes.append(f"The plan does not list {listing(new)}, so flags and guesses decide there.")
    unknown = [part.strip() for word in as_list(options.unknown) for part in word.split(",")]
    plan = given.replace(
        sheet=options.sheet,
        header_rows=2 if all(source.header_rows == 2 for source in table.sources) else given.header_rows,
        unknown=list(dict.fromkeys([*given.unknown, *unknown])),
        columns=_flagged_columns(columns, sheet, findings),
        class_columns=_flagged_class_columns(class_columns, sheet),
    )
    before = columns | class_columns
    for name, after in (plan.columns | plan.class_columns).items():
        if name in before and before[name].role != "undecided" and before[name] != after:
            findings.notes.append(f"The flags change the plan's {entry(name, before[name])} to {entry(name, after)}.")
    for name, about in plan.columns.items():
        if table.find(name).unread and about.role not in ("ignore", "undecided"):
            raise DCBMError(f"{table.title}: {table.unreadable(name)}")
    return plan


def with_label_map(sheet: Sheet, plan: Plan) -> Plan:
    """--label-map becomes the label's `rename`, once it is known which columns give the label."""
    flagged = read_label_map(sheet.options, read_labels(plan, sheet.table, Findings()).counts())
    if not flagged:
        return plan
    folded, names = {fold(old) for old in flagged}, plan.named("label")
    for name in names:
        kept = {old: new for old, new in (plan.columns[name].rename or {}).items() if fold(old) not in folded}
        rename = kept | flagged if name == names[0] else kept
        plan = plan.with_columns({name: plan.columns[name].replace(rename=rename or None)})
    return plan


def _match_headers(columns: Columns, table: Table | None, source: str | None) -> Columns:
    """A plan's columns, as the table spells them. Those that it lacks are an error if `source` names a file."""
    matched: Columns = {}
    for name, column in columns.items():
        if table is not None and table.has(name):
            if table.find(name).name in matched:
                raise DCBMError(f"{source} lists the column {name!r} twice, in two spellings. Keep one.")
            matched[table.find(name).name] = column
        elif source and column.role != "ignore":
            problem = "There is no --class-concepts table." if table is None else table.no_such_column(name)
            raise DCBMError(f"{source} lists the column {name!r}. {problem} Correct or delete its line.")
    return matched


def _flagged_columns(columns: Columns, sheet: Sheet, findings: Inquiry) -> Columns:
    table, options = sheet.table, sheet.options
    given = _given(table, options, sheet.per_class.keys() if sheet.per_class else ())
    if options.split_files and given["split"]:
        raise DCBMError("Give the splits with --split-column or with --split-file, not with both.")
    for role in ("image", "label", "split", "subject"):
        if given[role] or (role == "split" and options.split_files):
            columns = _released(columns, role, given[role])
    if given["subject"]:
        columns = {name: about.replace(subject=None) for name, about in columns.items()}
    columns = _with_roles(columns, given | {"mask": table.find_all(options.mask_column)}, options)
    for column in table.find_all(options.metadata):
        own = columns.get(column.name) or ColumnPlan(role="ignore")
        is_free = own.role in ("ignore", "undecided", "metadata")
        is_free |= own.role == "concept" and column not in given["concept"]
        columns[column.name] = own.replace(role="metadata") if is_free else own.replace(metadata=True)
    findings.left_out |= {column.name: "named in --ignore" for column in given["ignore"]}
    ignored = {name for name, about in columns.items() if about.role == "ignore"}
    keys = [column.name for column in table.without(columns) if column.within in ignored]
    return columns | dict.fromkeys(keys, ColumnPlan(role="ignore"))


def _flagged_class_columns(columns: Columns, sheet: Sheet) -> Columns:
    if sheet.per_class is None:
        return columns
    given: dict[Role, list[Column]] = {
        "concept": sheet.per_class.find_all(sheet.options.concepts, sheet.table.keys()),
        "ignore": sheet.per_class.find_all(sheet.options.ignore, sheet.table.keys()),
    }
    return _with_roles(columns, given, sheet.options)


def _given(table: Table, options: ImportOptions, elsewhere: Container[str]) -> dict[Role, list[Column]]:
    given: dict[Role, list[Column]] = {
        "image": table.find_all(options.image_column),
        "label": table.find_all(options.label_column),
        "split": [table.find(options.split_column)] if options.split_column else [],
        "subject": [table.find(options.subject_column)] if options.subject_column else [],
        "concept": table.find_all(options.concepts, elsewhere),
        "input": table.find_all(options.inputs),
        "ignore": table.find_all(options.ignore, elsewhere),
    }
    roles: dict[str, Role] = {}
    for role, columns in given.items():
        for column in columns:
            if roles.setdefault(column.name, role) != role:
                flags = f"{_FLAGS[roles[column.name]]} and {_FLAGS[role]}"
                raise DCBMError(f"Column {column.name!r} is named in both {flags}. Keep one.")
    return given


def _released(columns: Columns, role: Role, kept: list[Column]) -> Columns:
    """The columns that lose their role to a flag's are left out."""
    names = {column.name for column in kept}
    return columns | {
        name: ColumnPlan(role="metadata" if about.metadata else "ignore")
        for name, about in columns.items()
        if about.role == role and name not in names
    }


def _with_roles(columns: Columns, given: dict[Role, list[Column]], options: ImportOptions) -> Columns:
    """A column that has its role already keeps the rest of its entry."""
    if options.concepts is not None:
        columns = _released(columns, "concept", given["concept"])
    return columns | {
        column.name: ColumnPlan(role=role)
        for role, named in given.items()
        for column in named
        if column.name not in columns or columns[column.name].role != role
    }
