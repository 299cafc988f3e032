"""What names a row's subject. Without it, one patient's images land on both sides of a split.

Keeping too many rows together costs little, so whatever groups the images as a subject would is taken for one.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy as np

from dcbm.data.concepts import read_yes_no
from dcbm.data.decoding import SUFFIXES
from dcbm.data.importing import headers
from dcbm.data.importing.apply.rows import BY_STEM, VARIANT, subject_cells, subjects_in_paths
from dcbm.data.importing.infer.questions import Inquiry
from dcbm.data.importing.plan import NO_SUBJECT, ColumnPlan, Plan
from dcbm.data.importing.plan_file import entry
from dcbm.data.importing.read.folders import path_parts
from dcbm.data.importing.table import Column, Table
from dcbm.data.spelling import UNKNOWN_WORDS, fold, splits_named_in

_NAMED = (r"patient[-_ ]?\d+", r"subject[-_ ]?\d+", r"sub-\d+")
_ABBREVIATED = r"\b(?:p|pt|pat|case|person|mouse|animal|donor|slide)[-_ ]?\d+"
# A file's name up to its first, second or third word that holds a digit.
_TO_A_NUMBER = r"[^/\d]*\d[^-_. (/]*"
_NUMBERED = [rf"{_TO_A_NUMBER}[-_. (]" * before + _TO_A_NUMBER for before in range(3)]
_VARIANT_FOLDER = re.compile(rf"(?:{VARIANT})(?:[-_ ]?(?:\d+|eyes?|views?|images))?", re.IGNORECASE)
_NAME_ENDS = r"(?:[-_. (][^/]*)?$"
_BATCH_OR_DATE = re.compile(
    r"(.*[^a-z])?((batch|chunk|shard|part|fold|set|class)[-_ ]?\d+|(19|20)\d\d([01]\d[0-3]\d)?)"
)
_FEWEST_SUBJECTS = 6  # fewer values are kinds, or too few to split by
_LARGEST_SHARE = 1 / 3  # of the images, in one subject
_SHARING = 0.1  # of the images, which must have a subject in common with another
_MATCHING = 0.9  # of the paths, in which a rule must find a subject
_SAMPLE = 200


def guess_subject(plan: Plan, table: Table, findings: Inquiry) -> Plan:
    free = [column for column in table.without(plan.columns) if any(column.values)]
    ranks = {c.name: rank for c in free if (rank := headers.subject_rank(c.name, _looks_like_ids(c))) is not None}
    is_stated = plan.subject_source is not None
    images = table.find(name) if (name := plan.only("image")) else None
    may_use_paths = images is not None and plan.columns[images.name].subject != NO_SUBJECT
    if not is_stated and ranks:
        plan = plan.with_role("subject", min(ranks, key=ranks.__getitem__))
    if images and may_use_paths and plan.subject_source is None and (rule := _named_in_paths(images)):
        plan = _with_rule(plan, images, rule, findings)

    subjects = np.inf if plan.subject_source is None else len(subject_cells(plan, table).counts(fold))
    ids = [c for c in table.without(plan.columns) if c.name in ranks or headers.may_be_subject(c.name)]
    wider = [column for column in ids if _repeats(column.counts(fold)) and len(column.counts(fold)) < subjects]
    for column in wider:
        text = (
            f"Column {column.name!r} may be a subject: its {len(column.counts(fold)):,} values repeat. If it is, name "
            "it with --subject-column, or else one subject's images can be both trained and tested on."
        )
        if headers.is_person(column.name) and not is_stated:
            plan = plan.with_role("undecided", column.name)
            findings.ask([column.name], f"{text} If not, add it to --ignore.", "subject or ignore?")
        elif plan.subject_source is not None:
            findings.doubt([column.name], text, "may be the subject")
    if images is None or plan.subject_source is not None or plan.named("undecided"):
        return plan

    labels = table.find(plan.named("label")[0]) if len(plan.named("label")) == 1 else None
    if fitting := [column for column in wider if _groups_as_subjects(column, images, labels)]:
        widest = min(fitting, key=lambda column: len(column.counts(fold))).name
        findings.notes.append(f"Column {widest!r} was taken for the subject. If it is none, add it to --ignore.")
        return plan.with_role("subject", widest)
    rule = _shown_in_paths(images, labels) if may_use_paths else None
    return _with_rule(plan, images, rule, findings) if rule else plan


def _with_rule(plan: Plan, images: Column, rule: str, findings: Inquiry) -> Plan:
    path = images.take(subjects_in_paths(images, rule).each(bool).argmax(axis=0, keepdims=True))
    without = entry(images.name, ColumnPlan(role="image", subject=NO_SUBJECT))
    findings.notes.append(
        f"The subject was taken from the paths in {images.name!r}, such as {subjects_in_paths(path, rule).cells()[0]!r}"
        f" from {path.cells()[0]!r}. If that is no subject, write {without} in the plan."
    )
    return plan.with_columns({images.name: plan.columns[images.name].replace(subject=rule)})


def _named_in_paths(images: Column) -> str | None:
    for rule in _NAMED:
        if any(re.search(rule, path, re.IGNORECASE) for path in images.values[:2]):
            parts = subjects_in_paths(images, rule)
            if parts.each(bool).all() and _repeats(parts.counts(fold)):
                return rule
    return None


def _shown_in_paths(images: Column, labels: Column | None) -> str | None:
    """Names such as 10_left and 10_aug3, or folders such as a disc's PA000001. Of names, the widest grouping wins."""
    paths = [path_parts(path) for path in images.counts() if path_parts(path)]
    sample = Column.of("", ["/".join(parts) for parts in paths[:: max(1, len(paths) // _SAMPLE)]])

    # Numbers that recur only between train/ and test/ were counted afresh in each.
    is_held_out = cache(_is_held_out)
    not_held_out = images.each(lambda path: not is_held_out("/".join(path_parts(path)[:-1])))
    not_held_out |= not not_held_out.any()

    def fitting(rules: list[str]) -> Iterator[tuple[int, str]]:
        for rule in rules:
            examples = list(filter(None, subjects_in_paths(sample, rule).cells()))
            if len(examples) >= _MATCHING * len(sample.codes) and not all(map(_BATCH_OR_DATE.fullmatch, examples)):
                parts = subjects_in_paths(images, rule)
                if _groups_as_subjects(parts, images, labels) and _repeats(parts.take(not_held_out).counts(fold)):
                    yield len(parts.counts(fold)), rule

    # Where names recur, as IM0001 does, only their folders tell the subjects apart, unless those are left and right.
    places = {(*(part for part in parts[:-1] if not _VARIANT_FOLDER.fullmatch(part)), parts[-1]) for parts in paths}
    names_tell = len({parts[-1] for parts in paths}) > 0.9 * len(places)
    names = [f"({'' if names_tell else '^(?:.*/)?'}{start}){_NAME_ENDS}" for start in _NUMBERED]
    are_scans = all(path.endswith(".dcm") or not path.endswith(SUFFIXES) for path in sample.values)
    # A folder without a number is likelier a kind, such as a breed, unless it holds scans.
    folders = [
        str(depth)
        for depth in range(1, min(map(len, paths), default=0))
        if are_scans or all(re.search(r"\d", part) for part in subjects_in_paths(sample, str(depth)).values)
    ]
    by_name, by_folder = [*names, *[BY_STEM] * names_tell], [_ABBREVIATED, *folders]
    for rules in (by_name, by_folder) if names_tell else (by_folder, by_name):
        if best := min(fitting(rules), key=lambda fit: fit[0], default=None):
            return best[1]
    return None


def _is_held_out(folder: str) -> bool:
    named = splits_named_in(folder)
    return bool(named) and "train" not in named


def _groups_as_subjects(groups: Column, images: Column, labels: Column | None) -> bool:
    """Unlike a reader or a class: an image is in one group, none is large, and most classes are in several."""
    numbers = groups.numbers(lambda cell: "" if fold(cell) in UNKNOWN_WORDS else fold(cell))
    known = numbers >= 0
    pairs = _distinct_pairs(numbers[known], images.codes[known])
    sizes = np.unique(pairs[0], return_counts=True)[1]
    if 2 * known.sum() <= len(known) or len(sizes) < _FEWEST_SUBJECTS or len(np.unique(pairs[1])) < sizes.sum():
        return False
    if sizes.max() > _LARGEST_SHARE * sizes.sum() or sizes[sizes > 1].sum() < _SHARING * sizes.sum():
        return False
    if labels is None:
        return True
    spread = np.bincount(_distinct_pairs(labels.codes, numbers + 1)[0])
    return bool(np.median(spread[labels.codes]) >= 3)


def _distinct_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    width = int(second.max(initial=0)) + 1
    return np.divmod(np.unique(first.astype(np.int64) * width + second), width)


def _looks_like_ids(column: Column) -> bool:
    values = [value for value in column.values if read_yes_no(fold(value)) is None]
    return len(values) > 5 or any(character.isdigit() for value in values for character in value)


def _repeats(counts: Counter[str]) -> bool:
    known = [count for value, count in counts.items() if value not in UNKNOWN_WORDS]
    return len(known) >= _FEWEST_SUBJECTS and max(known) > 1
