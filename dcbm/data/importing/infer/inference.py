"""A plan for a sheet: first what the user stated, then the guessed roles, then the guessed concepts."""

from dataclasses import dataclass, field

from dcbm.data.importing import headers
from dcbm.data.importing.apply.rows import read_rows
from dcbm.data.importing.findings import Findings, Question
from dcbm.data.importing.infer.concepts import NO_KNOWN_VALUE, guess_concepts
from dcbm.data.importing.infer.flags import stated_plan, with_label_map
from dcbm.data.importing.infer.labels import question_joined_labels
from dcbm.data.importing.infer.questions import Inquiry
from dcbm.data.importing.infer.roles import guess_images, guess_label, guess_reader
from dcbm.data.importing.infer.splits import guess_split, question_lists
from dcbm.data.importing.infer.subjects import guess_subject
from dcbm.data.importing.infer.vocabulary import MEASUREMENTS
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.plan_file import entry
from dcbm.data.importing.read.sheet import Sheet
from dcbm.data.importing.table import Table
from dcbm.data.spelling import listing
from dcbm.errors import DCBMError


@dataclass
class Roles:
    """Column names by what they hold."""

    image: list[str]
    label: str  # several have commas between
    split: str | None
    subject: str | None  # the image column, if the subject is a part of its paths
    metadata: list[str]
    guessed: list[str] = field(default_factory=list)  # the roles that the user did not name
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason
    reader: str | None = None
    inputs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Inference:
    plan: Plan  # with an entry for every column of the table, even if questions are open
    roles: Roles
    findings: Inquiry

    @property
    def questions(self) -> list[Question]:
        """The plan can be applied only if there are none."""
        return self.findings.questions


def infer_plan(sheet: Sheet, given: Plan) -> Inference:
    """Complete `given`, which may be empty. Image files are looked for, but none is opened."""
    table, findings = sheet.table, Inquiry()
    stated = stated_plan(sheet, given, findings)
    plan = _guess_roles(stated, sheet, findings)
    guessed = [role for role in _filled(plan) if role not in _filled(stated)]

    # The roles are tried out, since a row that is bad already must have no say in what kind a concept is.
    rows, trial = None, Findings(problems=[*sheet.findings.problems])
    if not findings.questions:
        plan = with_label_map(sheet, plan)
        rows = read_rows(sheet, plan, trial)
        question_joined_labels(rows.labels, plan, findings)
    plan = guess_concepts(plan, sheet, rows, trial.sound_rows(rows.table if rows else table), findings)
    plan = _in_order(plan, table)
    _point_to_inputs(table, findings)
    findings.questions += trial.questions + [one for one in sheet.findings.questions if _matters(one, plan, findings)]
    if rows and sheet.options.split_files and not findings.questions:
        question_lists(sheet, rows, plan, findings)
    return Inference(plan, _roles_of(plan, guessed, findings), findings)


def _matters(question: Question, plan: Plan, findings: Inquiry) -> bool:
    """Cells that could not be read matter unless their column is left out for another reason."""
    columns = plan.class_columns | plan.columns
    return any(
        name in columns and (columns[name].role != "ignore" or findings.left_out.get(name) == NO_KNOWN_VALUE)
        for name in question.columns
    )


def _guess_roles(stated: Plan, sheet: Sheet, findings: Inquiry) -> Plan:
    table = sheet.table
    plan = guess_images(stated, sheet, findings)
    plan = guess_label(plan, table, findings)
    plan = guess_reader(plan, table)
    plan = guess_split(plan, table, sheet.options, findings)
    plan = guess_subject(plan, table, findings)
    for name in (*plan.named("image"), *plan.named("label"), *plan.named("subject")):
        if name in table.absent:
            raise DCBMError(f"{table.absent[name][0]} has no column {name!r}. Give the tables the same headers.")
    for name, about in (stated.class_columns | stated.columns).items():
        if about.role == "undecided":
            findings.ask([name], f"The plan has {entry(name, about)}. Give it a role, or ignore.", "give it a role")
    return plan


def _point_to_inputs(table: Table, findings: Inquiry) -> None:
    left_out = (name for name, reason in findings.left_out.items() if reason == MEASUREMENTS and table.has(name))
    if measurements := [name for name in left_out if not headers.is_record_keeping(name)]:
        findings.notes.append(
            f"The model does not get {listing(measurements, 20)}. A measurement that is known before the image is "
            "read can be an input: name it in --inputs, or give it the role input in the plan."
        )


def _in_order(plan: Plan, table: Table) -> Plan:
    """That of the table. Views and slices keep the order in which they were given."""
    names = [column.name for column in table.columns]
    for in_group in (lambda about: about.is_slice, lambda about: about.role == "image"):
        as_given = iter([name for name, about in plan.columns.items() if in_group(about)])
        names = [next(as_given) if in_group(plan.columns[name]) else name for name in names]
    return plan.replace(columns={name: plan.columns[name] for name in names})


def _roles_of(plan: Plan, guessed: list[str], findings: Inquiry) -> Roles:
    ignored = [name for name, column in (plan.class_columns | plan.columns).items() if column.role == "ignore"]
    return Roles(
        image=plan.named("image"),
        label=", ".join(plan.named("label")),
        split=plan.only("split"),
        subject=plan.subject_source,
        metadata=[name for name, column in plan.columns.items() if column.is_slice],
        inputs=plan.named("input"),
        guessed=guessed,
        left_out={name: findings.left_out.get(name, "ignored by the plan") for name in ignored},
        reader=plan.only("reader"),
    )


def _filled(plan: Plan) -> list[str]:
    names = {role: plan.only(role) for role in ("image", "label", "split", "reader")}
    return [role for role, name in (names | {"subject": plan.subject_source}).items() if name]
