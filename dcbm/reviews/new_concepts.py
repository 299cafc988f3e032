"""Adding a concept: a worklist that asks only about it, and what its answers have gained so far."""

import itertools
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor

from dcbm.common.uncertainty import share_interval
from dcbm.common.words import counted
from dcbm.data.concepts import UNKNOWN, attributes
from dcbm.data.dataset import Dataset, load_dataset, read_dataset_manifest
from dcbm.data.holdout import pooled_rows, together
from dcbm.errors import DamagedError, DCBMError, NotFoundError, unknown_name
from dcbm.method.core.fitted import Support
from dcbm.method.core.gain import Effect, draw_order, effect_of, usefulness
from dcbm.method.core.rows import Rows
from dcbm.models.bundles import ModelManifest, read_bundle, read_manifest
from dcbm.models.samples import folds_of
from dcbm.reviews.cells import (
    LABEL,
    AddedConcept,
    added_concepts,
    agreed_value,
    by_cell,
    concept_key,
    delete_answer,
    read_answers,
    values_of,
)
from dcbm.reviews.merge import table_paths
from dcbm.reviews.questions import PER_SCREEN, Question, QuestionList, Questions, cells_of, question_lists
from dcbm.reviews.vocabulary import one_line
from dcbm.store.base import Store
from dcbm.store.records import now, write_record
from dcbm.store.versions import VersionIndex, parse_reference
from dcbm.training.tasks import inputs_at

MAX_VALUES = 20
MIN_ANSWERS = 20  # before a gain is estimated

_MAX_QUESTIONS = 500


class ConceptError(DCBMError):
    """The concept cannot be added as it was asked for."""


class ConceptGain(BaseModel):
    """Shares of all the training images, not of those that were asked about."""

    answers: int
    before: float | None = Field(None, description="The share whose true concepts settle their label without it.")
    after: float | None = Field(None, description="The same with it, estimated. Null until a gain is clear.")
    interval: tuple[float, float] | None = Field(None, description="95%, of `after`.")
    summary: str


@dataclass(frozen=True)
class _Table:
    """The train and val rows of a model's dataset, one for each image, without their features."""

    images: list[str]
    labels: Tensor
    subjects: Tensor
    support: Support | None


def add_concept(
    store: Store, model: str, version: int, concept: AddedConcept, gap: int | None, worklist: str | None
) -> QuestionList:
    """`gap` counts the version's gaps from 1. Adding the same concept again gives the list that it has."""
    manifest = read_manifest(store, model, version)
    if manifest.imported or manifest.backbone.rendering.vector_width:
        raise ConceptError(f"The images of {model} are not in this workspace. Add a column to its table instead.")
    if gap is not None and not 1 <= gap <= len(manifest.gaps or ()):
        raise ConceptError(f"{model}@{version} has no gap {gap}. See: dcbm gaps {model}@{version}")
    dataset = load_dataset(store, manifest.dataset)
    concept, is_new = _checked(store, model, manifest, dataset, concept)
    earlier = lists_about(store, model, concept.name)
    if not is_new and (same := [own for own in earlier if worklist in (None, own.name)]):
        return same[0]
    target = QuestionList(store, model, worklist or _free_name(store, model, concept.name))
    target.check_free()
    classes = [name for side in manifest.gaps[gap - 1].sides for name in side.classes] if gap and manifest.gaps else []
    questions = _questions(store, model, version, dataset, concept.name, classes)
    if is_new and not write_record(store, concept_key(model, concept.name), concept):
        return add_concept(store, model, version, concept, gap, worklist)  # a colleague was quicker
    values = {concept.name: values_of(concept.concepts, concept.name)}
    target.make(
        Questions(
            purpose="concept",
            version=version,
            questions=questions,
            classes=[],
            values=values,
            gap=classes,
            created=now(),
        )
    )
    return target


def delete_concept(store: Store, model: str, name: str) -> int:
    """With its answers, which it counts, and its lists. The concept goes last, so that a second try finds the rest."""
    names = {concept.name.casefold(): concept.name for concept in added_concepts(store, model)}
    if (own := names.get(name.strip().casefold())) is None:
        raise NotFoundError(unknown_name("added concept", name, list(names.values())))
    for listed in lists_about(store, model, own):
        listed.delete()
    answers = [answer for answer in read_answers(store, model) if answer.concept == own]
    for answer in answers:
        delete_answer(store, model, answer.id)
    store.delete(concept_key(model, own))
    return len(answers)


def lists_about(store: Store, model: str, concept: str) -> list[QuestionList]:
    found = []
    for own in question_lists(store, model):
        with suppress(NotFoundError, DamagedError):
            if (listed := own.questions()).purpose == "concept" and concept in listed.values:
                found.append(own)
    return found


def gain_of(worklist: QuestionList) -> ConceptGain:
    """Against the version that the list was made from."""
    store, model, listed = worklist.store, worklist.model, worklist.questions()
    if listed.purpose != "concept":
        raise NotFoundError(f"The worklist {worklist.name!r} adds no concept, so it has no gain.")
    ((name, values),), said = listed.values.items(), _said(worklist, listed)
    count = sum(value is not None for value in said.values())
    try:
        manifest = read_manifest(store, model, VersionIndex(store, "model").find(model, listed.version))
        table = _table(store, model, listed.version, manifest)
    except NotFoundError:
        return ConceptGain(answers=count, summary=f"The gain is not known, since {model}@{listed.version} is deleted.")
    if table.support is None or name in attributes(manifest.concepts):
        why = "has this concept already" if table.support else "does not explain itself by the concepts' values"
        return ConceptGain(answers=count, summary=f"No gain is estimated, since {model}@{listed.version} {why}.")
    settled = table.support.settles(table.labels)
    before = settled.double().mean().item()
    without = f"Without {name}, the true concepts settle the label of {before:.0%} of the training images."
    if count < MIN_ANSWERS:
        more = counted(MIN_ANSWERS - count, "more answer")
        return ConceptGain(answers=count, before=before, summary=f"{without} The gain shows after {more}.")
    rows = {image: row for row, image in enumerate(table.images)}
    asked = torch.tensor([rows[image] for image in said if image in rows])
    codes = [values.index(value) if value in values else UNKNOWN for image, value in said.items() if image in rows]
    rates = usefulness(table.support, table.labels, table.subjects, [*map(manifest.classes.index, listed.gap)])
    effect = effect_of(table.support, table.labels, table.subjects, rates, asked, torch.tensor(codes))
    after, low, high = _share_after(effect, settled[asked], before, table.subjects[asked])
    if not effect.informs or low <= before:
        return ConceptGain(answers=count, before=before, summary=f"{without} {count:,} answers show no clear gain.")
    summary = (
        f"{without} With it, {count:,} answers put that at about {after:.0%} ({100 * low:.0f} to {high:.0%}). "
        "A training will show how well the model can see it."
    )
    return ConceptGain(answers=count, before=before, after=after, interval=(low, high), summary=summary)


def _said(worklist: QuestionList, listed: Questions) -> dict[str, str | None]:
    """By image. One that was passed over counts as one that nobody can tell, since it may be a hard one."""
    answers, cells = by_cell(read_answers(worklist.store, worklist.model)), cells_of(listed)
    said: dict[str, str | None] = {}
    for start in range(0, len(cells), PER_SCREEN):
        screen = cells[start : start + PER_SCREEN]
        reached = max((at + 1 for at, cell in enumerate(screen) if cell in answers), default=0)
        said |= {cell[0]: agreed_value(answers.get(cell, [])) for cell in screen[:reached]}
    return said


def _share_after(effect: Effect, was_settled: Tensor, before: float, subjects: Tensor) -> tuple[float, float, float]:
    """With its interval. Rows that were settled and rows that were not are sampled apart, and their doubts add."""
    after, below, above = 0.0, 0.0, 0.0
    for rows, size, if_unasked in ((was_settled, before, 1.0), (~was_settled, 1 - before, 0.0)):
        hits, weights = effect.settled[rows].numpy(), effect.weights[rows].numpy()
        share = float(np.average(hits, weights=weights)) if len(hits) else if_unasked
        low, high = share_interval(hits, subjects[rows].numpy(), weights) or (0.0, 1.0)
        after += size * share
        below, above = math.hypot(below, size * (share - low)), math.hypot(above, size * (high - share))
    return after, after - below, after + above


def _checked(
    store: Store, model: str, manifest: ModelManifest, dataset: Dataset, given: AddedConcept
) -> tuple[AddedConcept, bool]:
    """The concept as it is or will be stored, and whether it is new."""
    try:
        name, values = one_line(given.name, "concept's name"), [one_line(own, "value") for own in given.values]
    except DCBMError as error:
        raise ConceptError(str(error)) from None
    if not name:
        raise ConceptError("The concept has no name. Give it one, such as halo.")
    distinct = {value.casefold() for value in values} - {""}
    if (values or given.ordered) and not 2 <= len(distinct) == len(values) <= MAX_VALUES:
        raise ConceptError(f"Give from 2 to {MAX_VALUES} different values, or none for a yes/no concept.")
    concept = AddedConcept(name=name, values=[] if distinct == {"yes", "no"} else values, ordered=given.ordered)
    added = added_concepts(store, model)
    if same := next((own for own in added if own.name.casefold() == name.casefold()), None):
        if same.model_copy(update={"name": name}) != concept:
            raise ConceptError(
                f"{same.name!r} was added already, with other values. Choose another name, or first delete it with "
                "`dcbm concept delete`."
            )
        return same, False
    newest = load_dataset(store, dataset.name)
    others = [*dataset.concepts, *newest.concepts, *(each for own in added for each in own.concepts)]
    taken = {LABEL, *(own.name for own in manifest.inputs), *(word for c in others for word in (c.name, c.attribute))}
    wanted = {name, *(own.name for own in concept.concepts)}
    if set(map(str.casefold, taken)) & set(map(str.casefold, wanted)):
        raise ConceptError(f"{dataset.name} has a column {name!r} already. Choose another name.")
    return concept, True


def _free_name(store: Store, model: str, concept: str) -> str:
    start = "-".join(re.findall("[a-z0-9]+", concept.lower()))[:80] or "concept"
    taken = set(store.children(f"worklists/{model}"))
    return next(name for n in itertools.count(1) if (name := start if n == 1 else f"{start}-{n}") not in taken)


def _questions(
    store: Store, model: str, version: int, dataset: Dataset, concept: str, gap: Sequence[str]
) -> list[Question]:
    manifest = read_manifest(store, model, version)
    table, paths = _table(store, model, version, manifest), table_paths(store, dataset)
    counts = table.labels.bincount(minlength=len(manifest.classes)) + 0.5
    support = table.support or Support(counts.log().expand(len(table.labels), -1), torch.ones_like(counts))
    rates = usefulness(support, table.labels, table.subjects, [*map(manifest.classes.index, gap)])
    order = draw_order(rates, table.labels, manifest.train_config.seed)[:_MAX_QUESTIONS].tolist()
    return [Question(image=table.images[row], path=paths[table.images[row]], concept=concept) for row in order]


def _table(store: Store, model: str, version: int, manifest: ModelManifest) -> _Table:
    name, number = parse_reference(manifest.dataset)
    rows = read_dataset_manifest(store, name, VersionIndex(store, "dataset").find(name, number)).rows
    return _read_table(store, model, version, rows)


@lru_cache(maxsize=2)
def _read_table(store: Store, model: str, version: int, _rows: str) -> _Table:
    """An erasure gives the dataset another file of rows, which is then read."""
    bundle = read_bundle(store, model, version)
    manifest = bundle.manifest
    dataset = load_dataset(store, manifest.dataset).with_concepts(manifest.concepts).with_inputs(manifest.inputs)
    positions = np.array([*{dataset.images[row]: row for row in pooled_rows(dataset)}.values()])
    labels, concepts = torch.from_numpy(dataset.labels[positions]), torch.from_numpy(dataset.concept_values[positions])
    folds, inputs = folds_of(store, manifest, dataset, positions), inputs_at(dataset, positions)
    support = bundle.model.support(Rows(torch.zeros(len(labels), 0), labels, concepts, folds, inputs=inputs))
    subjects = torch.from_numpy(together(dataset)[positions]).long()
    return _Table([dataset.images[row] for row in positions], labels, subjects, support)
