"""The training images that lie nearest to an image, with what the dataset says of them.

Nearness is between the backbone's features, not the model's answers, so the cases may well contradict the model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dcbm.backbones.features import cached_shards
from dcbm.common.progress import progress
from dcbm.data.concepts import FALSE, TRUE, UNKNOWN, attributes
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.erasures import Erased
from dcbm.data.holdout import case_key
from dcbm.data.images import read_image
from dcbm.data.pixel_budget import within_budget
from dcbm.errors import DCBMError, NotFoundError, unknown_name
from dcbm.messages import MAX_SIMILAR, SimilarCase, SimilarCases, SimilarGroup
from dcbm.models.predictor import Predictor
from dcbm.store.base import Store

MAX_ROWS = 20_000
MAX_BYTES = 64 * 2**20  # of their features and concepts

_MAX_EXTRACTED = 512  # where the cache lacks them, as after a fine-tuning
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class CaseIndex:
    """It holds no reference to its model, so that it can be dropped with it."""

    dataset: Dataset  # only the rows that are searched, with the model's concepts
    looks: Tensor  # [rows, columns], see `look_of`
    training_rows: int

    @classmethod
    def of(cls, store: Store, predictor: Predictor, erased: Erased, shows_progress: bool = False) -> Self:
        """Nothing is written, so nothing can outlive an erasure that runs meanwhile."""
        manifest = predictor.bundle.manifest
        if manifest.imported:
            raise NotFoundError(f"{predictor.bundle.reference} came in an archive, without its training images.")
        columns = len(predictor.bundle.model.familiarity.columns)
        most = min(MAX_ROWS, MAX_BYTES // (2 * columns + len(manifest.concepts)))
        dataset, training_rows = _training_rows(store, manifest.dataset, erased, most)
        looks = torch.zeros(len(dataset.images), columns, dtype=torch.float16)
        missing = {image: row for row, image in enumerate(dataset.images)}
        _read_cached(store, predictor, missing, looks)
        extracted = list(islice(missing, _MAX_EXTRACTED))
        for image in progress("Reading images", extracted, unit="image") if shows_progress else extracted:
            pixels = within_budget(predictor.prepare, read_image(store, image))
            looks[missing.pop(image)] = look_of(predictor, predictor.extract([pixels]))[0]
        if missing:
            found = np.setdiff1d(np.arange(len(looks)), list(missing.values()))
            dataset, looks = dataset.take(found), looks[torch.from_numpy(found)]
        return cls(dataset.with_concepts(manifest.concepts), looks, training_rows)

    def search(
        self,
        model: str,
        look: Tensor,
        is_withheld: Callable[[str], bool],
        label: str | None = None,
        concept: str | None = None,
        count: int = 4,
    ) -> SimilarCases:
        """`look` is [columns], and `is_withheld` is given an image's checksum."""
        dataset = self.dataset
        if not 1 <= count <= MAX_SIMILAR:
            raise DCBMError(f"The count of similar cases is from 1 to {MAX_SIMILAR}, not {count}.")
        if label is not None and label not in dataset.classes:
            raise DCBMError(unknown_name("label", label, dataset.classes))
        similarities = torch.cat([part.float() @ look.float() for part in self.looks.split(_ROWS_AT_ONCE)]).numpy()
        order = np.argsort(-similarities, kind="stable")

        def nearest(among: NDArray[np.bool_]) -> list[SimilarCase]:
            """One for each subject, or one patient's images would fill the list."""
            rows: dict[object, int] = {}
            for row in order[among[order]].tolist():
                if len(rows) == count:
                    break
                if not is_withheld(dataset.images[row]):
                    rows.setdefault(self._owner(row), row)
            return [self._case(row, float(similarities[row])) for row in rows.values()]

        values = [] if concept is None else self._values_of(concept)
        return SimilarCases(
            model=model,
            dataset=dataset.reference,
            searched=len(dataset.images),
            training_rows=self.training_rows,
            nearest=nearest(np.ones(len(order), dtype=bool)),
            with_label=[] if label is None else nearest(dataset.labels == dataset.classes.index(label)),
            by_value=[SimilarGroup(value=value, cases=nearest(among)) for value, among in values],
            model_labelled=sorted({concept.attribute for concept in dataset.concepts if concept.model_labelled}),
        )

    def _values_of(self, name: str) -> Sequence[tuple[bool | str, NDArray[np.bool_]]]:
        concepts, values = self.dataset.concepts, self.dataset.concept_values
        if name not in (columns := attributes(concepts)):
            raise DCBMError(unknown_name("concept", name, columns))
        if concepts[(members := columns[name])[0]].group is None:
            return [(True, values[:, members[0]] == TRUE), (False, values[:, members[0]] == FALSE)]
        return [(str(concepts[member].value), values[:, member] == TRUE) for member in members]

    def _owner(self, row: int) -> object:
        dataset, image = self.dataset, self.dataset.images[row]
        return dataset.copies.get(image, image) if dataset.subjects is None else case_key(dataset.subjects[row])

    def _case(self, row: int, similarity: float) -> SimilarCase:
        dataset, said = self.dataset, dict[str, bool | str]()
        for concept, value in zip(dataset.concepts, dataset.concept_values[row].tolist(), strict=True):
            if concept.group is None and value != UNKNOWN:
                said[concept.name] = value == TRUE
            elif value == TRUE:
                said[concept.attribute] = str(concept.value)
        return SimilarCase(
            image=dataset.images[row],
            label=dataset.classes[dataset.labels[row]],
            concepts=said,
            similarity=round(min(similarity, 1), 3),
            path=dataset.paths[row],
        )


def look_of(predictor: Predictor, features: Tensor) -> Tensor:
    """[rows, columns] of unit length: the features by which the model tells whether an image is familiar."""
    return functional.normalize(predictor.bundle.model.familiarity.standardise(features), dim=1).half()


def _training_rows(store: Store, reference: str, erased: Erased, most: int) -> tuple[Dataset, int]:
    """Up to `most`, with the classes taking turns so that rare ones stay; and how many there are."""
    dataset = load_dataset(store, reference.partition("@")[0]).whole()
    barred = {dataset.images[row] for row in np.flatnonzero(dataset.splits != "train")}  # also if only held out since
    if dataset.reference != reference:
        del dataset
        dataset = load_dataset(store, reference).whole()
        barred |= {dataset.images[row] for row in np.flatnonzero(dataset.splits != "train")}
    barred |= {dataset.images[row] for row in erased.rows_of(dataset)}
    labelled = np.flatnonzero(dataset.labels != UNKNOWN).tolist()
    distinct = {dataset.images[row]: row for row in labelled if dataset.images[row] not in barred}
    rows = np.random.default_rng(0).permutation(np.fromiter(distinct.values(), np.intp))
    rows = rows[np.argsort(dataset.labels[rows], kind="stable")]
    turns = np.arange(len(rows)) - np.searchsorted(dataset.labels[rows], dataset.labels[rows])
    bare = replace(dataset, metadata={}, marks=None, readings=None, inputs={}, answered={}, corrected={})
    taken = bare.take(rows[np.argsort(turns, kind="stable")[:most]])
    copies = {image: dataset.copies[image] for image in taken.images if image in dataset.copies}
    return replace(taken, copies=copies), len(rows)


def _read_cached(store: Store, predictor: Predictor, missing: dict[str, int], looks: Tensor) -> None:
    """A shard at a time. Those that are found leave `missing`."""
    backbone = predictor.bundle.manifest.backbone
    whole = backbone.with_all_blocks()
    for source in [backbone, whole][: 1 + (whole.width > backbone.width)]:
        for images, values in cached_shards(store, source, missing.keys()):
            there = [at for at, image in enumerate(images) if image in missing]
            features = values[there] if source is backbone else values[np.ix_(np.array(there), backbone.columns)]
            looks[[missing.pop(images[at]) for at in there]] = look_of(predictor, torch.from_numpy(features).float())
