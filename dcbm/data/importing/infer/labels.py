"""What the cells say of the label: that some name several classes, or that another column gives it away."""

from collections import Counter

import numpy as np

from dcbm.data.importing.cells import MAX_ADVISED, parts_of, read_list_cell
from dcbm.data.importing.infer.questions import Inquiry
from dcbm.data.importing.infer.vocabulary import joiners_of_whole_values
from dcbm.data.importing.plan import AS_LIST, Plan
from dcbm.data.importing.plan_file import entry
from dcbm.data.importing.table import Column
from dcbm.data.spelling import fold, listing

_FEWEST_ROWS = 20
_ROWS_PER_VALUE = 5
_LEAK = 0.98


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


def gives_label_away(column: Column, known: Counter[str], labels: Column) -> bool:
    """Whether it is the label in other words: a value for each class, which nearly all rows of that class have."""
    if known.total() < max(_FEWEST_ROWS, _ROWS_PER_VALUE * len(known), len(column.codes) / 2):
        return False
    if len(labels.counts(fold).keys() - {""}) != len(known):
        return False
    values, classes = column.numbers(lambda cell: fold(cell) if fold(cell) in known else ""), labels.numbers(fold)
    if not (rows := (values >= 0) & (classes >= 0)).any():
        return False
    values, classes = (np.unique(each[rows], return_inverse=True)[1] for each in (values, classes))
    counts = np.zeros((values.max() + 1, classes.max() + 1), dtype=np.int64)
    np.add.at(counts, (values, classes), 1)
    right = counts.argmax(axis=1)[values] == classes
    return counts.shape[1] > 1 and bool(np.mean(np.bincount(classes, right) / counts.sum(axis=0)) >= _LEAK)
