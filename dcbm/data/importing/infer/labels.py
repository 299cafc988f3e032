"""Labels that name several classes in one cell."""

from dcbm.data.importing.cells import MAX_ADVISED, parts_of, read_list_cell
from dcbm.data.importing.infer.questions import Inquiry
from dcbm.data.importing.infer.vocabulary import joiners_of_whole_values
from dcbm.data.importing.plan import AS_LIST, Plan
from dcbm.data.importing.plan_file import entry
from dcbm.data.importing.table import Column
from dcbm.data.spelling import fold, listing


def question_joined_labels(labels: Column, plan: Plan, findings: Inquiry) -> None:
    """`labels` are renamed already. A name that the plan gives is a class."""
    if len(plan.named("label")) > 1 or (about := plan.columns[labels.name]).bins:
        return
    known, renames = labels.counts(fold), about.rename or {}
    signs, named = joiners_of_whole_values(known), set(map(fold, renames.values()))
    spellings: dict[frozenset[str], list[str]] = {}
    for label, _ in labels.counts().most_common():
        parts = frozenset(parts_of(fold(label), [AS_LIST, *signs]) or ())
        if len(parts) > 1 and fold(label) not in named and (read_list_cell(label) or parts & known.keys()):
            spellings.setdefault(parts, []).append(label)
    if joined := {label: own[0] for own in list(spellings.values())[:MAX_ADVISED] for label in own}:
        kept, dropped = (about.replace(rename=renames | own) for own in (joined, dict.fromkeys(joined, "")))
        findings.ask(
            [labels.name],
            f"Column {labels.name!r} names several classes in a cell, such as {listing(joined, 3)}, and a model gives "
            f"one label for each image. To make each combination a class, write {entry(labels.name, kept)} in the "
            f"plan. To leave those rows out, write {entry(labels.name, dropped)}.",
            "some cells name several classes",
        )
