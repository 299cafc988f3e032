"""An import's three stages in order, which plan it starts from, and how the user gets that plan to edit."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dcbm.data.dataset import Dataset
from dcbm.data.importing.apply.dataset import Applied, apply_plan
from dcbm.data.importing.apply.pictures import Picture
from dcbm.data.importing.findings import BadRowsError, Findings, UndecidedError
from dcbm.data.importing.infer.inference import Inference, Roles, infer_plan
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.plan_file import HOW_TO_EDIT, check_plan_target, read_plan, write_plan
from dcbm.data.importing.plan_history import PlanRecord, changes, last_plan
from dcbm.data.importing.read.frames import TableSource
from dcbm.data.importing.read.sheet import Sheet, read_sheet
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions
from dcbm.store.base import Store


@dataclass(frozen=True)
class Draft:
    """A dataset that passed every check, and what is needed to store and to describe it."""

    dataset: Dataset
    pictures: list[Picture]
    plan: Plan
    approved: bool  # the plan goes back to a file that the user gave
    roles: Roles
    split_source: str
    findings: Findings


@dataclass(frozen=True)
class Preview:
    """What an import would take for the label and the concepts, and where that is a guess among several."""

    label: list[str]  # empty if the import would stop
    concepts: list[str]
    possible_labels: list[str]
    possible_leaks: list[str]


def preview_columns(store: Store, name: str, sources: Sequence[TableSource], options: ImportOptions) -> Preview:
    """From the tables alone. What is wrong with them is left for the import to report."""
    given = _starting_plan(last_plan(store, name), options)
    try:
        inference = infer_plan(read_sheet(sources, given, options), given)
    except DCBMError:
        return Preview([], [], [], [])
    plan, findings = inference.plan, inference.findings
    if inference.questions:
        return Preview([], [], findings.possible_labels, [])
    concepts = [column for column, about in (plan.columns | plan.class_columns).items() if about.role == "concept"]
    return Preview(plan.named("label"), concepts, findings.possible_labels, findings.possible_leaks)


def draft_dataset(store: Store, name: str, sources: Sequence[TableSource], options: ImportOptions) -> Draft:
    """Nothing is stored. An earlier plan that the user never gave as a file answers only what is left open."""
    if options.write_plan is not None:
        check_plan_target(Path(options.write_plan).expanduser())
    earlier = last_plan(store, name)
    approved = options.plan is not None or bool(earlier and earlier.approved)
    given = _starting_plan(earlier, options)
    sheet = read_sheet(sources, given, options)
    inference = infer_plan(sheet, given)
    if inference.questions and earlier and not approved:
        given = earlier.plan
        sheet = read_sheet(sources, given, options)
        inference = infer_plan(sheet, given)
    applied = _apply(store, name, sheet, inference, options)

    findings = Findings(warnings=sheet.findings.warnings, notes=sheet.findings.notes)
    findings += inference.findings + applied.findings
    if earlier:
        findings.warnings += changes(earlier.plan, applied.plan, f"The plan of {earlier.dataset}")
        if given is earlier.plan:
            findings.notes.insert(0, f"The plan of {earlier.dataset} was followed. Another can be given with --plan.")
    if advice := _hand_over(applied.plan, inference, options, findings.points_to_plan):
        findings.notes.append(advice)
    return Draft(
        applied.dataset, applied.pictures, applied.plan, approved, inference.roles, applied.split_source, findings
    )


def _starting_plan(earlier: PlanRecord | None, options: ImportOptions) -> Plan:
    if options.plan is not None:
        return read_plan(Path(options.plan).expanduser())
    if earlier is None:
        return Plan()
    # Whatever is guessed afresh, the same picture must look the same in every version.
    plan = earlier.plan
    return (
        plan
        if earlier.approved
        else Plan(range=plan.range, windowless_range=plan.windowless_range, channels=plan.channels)
    )


def _apply(store: Store, name: str, sheet: Sheet, inference: Inference, options: ImportOptions) -> Applied:
    """Where the import stops, the user still gets the plan."""
    plan = inference.plan
    if inference.questions:
        raise UndecidedError(inference.questions, _hand_over(plan, inference, options, is_needed=True))
    try:
        return apply_plan(store, name, sheet, plan)
    except UndecidedError as error:
        error.advice = _hand_over(plan, inference, options, is_needed=True)
        raise
    except BadRowsError as error:
        error.advice = _hand_over(plan, inference, options, error.points_to_plan)
        raise
    except DCBMError as error:
        if advice := _hand_over(plan, inference, options, is_needed=False):
            error.args = (f"{error}\n{advice}",)
        raise


def _hand_over(plan: Plan, inference: Inference, options: ImportOptions, is_needed: bool) -> str:
    """Write the plan if that was asked for. Gives a sentence on where it is, or how to get it."""
    if options.write_plan is None:
        return HOW_TO_EDIT if is_needed and options.plan is None else ""
    path = Path(options.write_plan).expanduser()
    kept = write_plan(path, plan, inference.findings.remarks(), has_lists=bool(options.split_files))
    before = f" The file that was there is now {kept}." if kept else ""
    return f"The plan is in {path}. Edit it, and import with --plan {path}.{before}"
