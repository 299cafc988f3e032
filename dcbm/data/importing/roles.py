"""Guessing which columns are the image, the label, the split and the subject, and reporting the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dcbm.data.importing.findings import Findings
from dcbm.data.importing.image_columns import guess_images, guess_row_names
from dcbm.data.importing.labels import guess_label
from dcbm.data.importing.locating import ImageFolder
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.split_columns import guess_split
from dcbm.data.importing.subjects import guess_subject, subject_source
from dcbm.data.importing.table import Table
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions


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


def guess_roles(
    plan: Plan, table: Table, folders: Sequence[ImageFolder], options: ImportOptions, findings: Findings
) -> list[str]:
    """Fill in the roles that the plan lacks, and name them. Where several answers fit, `findings` gets a question."""
    stated = _filled(plan)
    if options.features is None:
        guess_images(plan, table, folders, findings)
    else:
        guess_row_names(plan, table)
    guess_label(plan, table, findings)
    guess_split(plan, table, options, findings)
    guess_subject(plan, table, findings)
    for name in (*plan.named("image"), *plan.named("label"), *plan.named("subject")):
        if name in table.absent:
            raise DCBMError(f"{table.absent[name][0]} has no column {name!r}. Give the tables the same headers.")
    return [role for role in _filled(plan) if role not in stated]


def roles_of(plan: Plan, guessed: list[str], findings: Findings) -> Roles:
    ignored = [name for name, column in (plan.class_columns | plan.columns).items() if column.role == "ignore"]
    return Roles(
        image=plan.named("image"),
        label=", ".join(plan.named("label")),
        split=plan.only("split"),
        subject=subject_source(plan),
        metadata=[name for name, column in plan.columns.items() if column.is_slice],
        guessed=guessed,
        left_out={name: findings.left_out.get(name, "ignored by the plan") for name in ignored},
    )


def _filled(plan: Plan) -> list[str]:
    names = {"image": plan.only("image"), "label": plan.only("label"), "split": plan.only("split")}
    return [role for role, name in (names | {"subject": subject_source(plan)}).items() if name]
