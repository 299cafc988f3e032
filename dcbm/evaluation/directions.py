"""Which way each concept pushes each class, and whether models from other seeds agree."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcbm.backbones.features import features_of
from dcbm.data.concepts import Concept
from dcbm.data.dataset import load_dataset
from dcbm.method.core.config import SEEDS
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.trainer import DivergedError
from dcbm.models.bundles import Bundle
from dcbm.models.samples import task_of
from dcbm.store.base import Store
from dcbm.store.records import Record, read_record, write_record
from dcbm.training.fit import fit

_ROWS = 128
_SHADES = 4
_STRONG = 0.25  # of the class's strongest push
_LISTED = 3

logger = logging.getLogger(__name__)


class SeedPushes(Record):
    FORMAT = "dcbm.pushes"

    pushes: list[list[float]]  # [classes][concepts]


@dataclass(frozen=True)
class Directions:
    by_seed: NDArray[np.float64]  # [seeds, classes, concepts]; the first is the model itself

    @property
    def pushes(self) -> NDArray[np.float64]:
        return self.by_seed[0]

    @property
    def agreed(self) -> NDArray[np.bool_]:
        """Where every seed pushes the same way."""
        return (np.sign(self.by_seed) == np.sign(self.pushes)).all(0)


def pushes(model: FittedModel, features: Tensor) -> Tensor:
    """[classes, concepts]: how far a class's logit rises above the others' when a concept is set true and not false.

    A group's value is set against the group's other values. It is the mean over rows.
    """
    encoding, attributes = model.encode(features), model.attributes
    effects = torch.zeros(len(attributes.grouped), len(model.thresholds))
    for number in range(attributes.count):
        logits, members = model.answer_logits(encoding, number), attributes.of_concept == number
        others = (logits.sum(0) - logits) / max(1, len(logits) - 1)
        effects[members] = (logits - others)[-int(members.sum()) :]  # a yes/no concept's "no" comes first
    return (effects - effects.mean(1, keepdim=True)).T


def directions(store: Store, bundle: Bundle, seeds: int) -> Directions:
    """The model's pushes and those of `seeds` - 1 others, which are trained once and then remembered."""
    manifest, config = bundle.manifest, bundle.manifest.train_config
    dataset = load_dataset(store, manifest.dataset).with_concepts(manifest.concepts)
    sample = np.random.default_rng(0).permutation(dataset.rows_of("val"))[:_ROWS]
    features = torch.from_numpy(features_of(store, manifest.backbone, [dataset.images[row] for row in sample]))
    by_seed = [pushes(bundle.model, features).tolist()]
    for seed in ((config.seed + step) % SEEDS for step in range(1, seeds)):
        key = f"pushes/{bundle.name}/{bundle.version}/seed{seed}-heads.json"
        if not store.exists(key):
            logger.info("Training %s again with seed %d, to see whether its directions hold.", bundle.reference, seed)
            # A fine-tuned backbone stays as it is: training it again would take hours.
            task = task_of(store, manifest, manifest.backbone)
            again = replace(
                config, seed=seed, finetune=0, cross_fit=manifest.choices.folds, components=config.kept_components
            )
            try:
                other = fit(task, again).model
            except DivergedError as error:
                logger.warning("Seed %d is left out. %s", seed, error)
                continue
            write_record(store, key, SeedPushes(pushes=pushes(other, features).double().round(decimals=4).tolist()))
        by_seed.append(read_record(store, key, SeedPushes).pushes)
    return Directions(np.array(by_seed))


@dataclass(frozen=True)
class Push:
    concept: Concept
    size: float
    shade: int  # from -_SHADES to _SHADES
    agreed: bool


class DirectionTable:
    """The pushes, arranged for reading."""

    def __init__(self, directions: Directions, classes: list[str], concepts: list[Concept]) -> None:
        self.classes, self.concepts, self.seeds = classes, concepts, len(directions.by_seed)
        self._pushes, self._agreed = directions.pushes, directions.agreed
        sizes = np.abs(self._pushes)
        strong = sizes >= _STRONG * sizes.max(1, keepdims=True)
        self.pairs, self.strong_pairs = sizes.size, int(strong.sum())
        self.agreement = float(self._agreed.mean())
        self.strong_agreement = float(self._agreed[strong].mean())
        shades = np.minimum(np.ceil(_SHADES * sizes / (np.quantile(sizes, 0.98) or 1)), _SHADES)
        self._shades = (np.sign(self._pushes) * shades).astype(int)

    def by_concept(self) -> Iterator[tuple[Concept, list[Push]]]:
        for position, concept in enumerate(self.concepts):
            yield concept, [self._push(label, position) for label in range(len(self.classes))]

    def strongest(self) -> Iterator[tuple[str, list[Push], list[Push]]]:
        """Each class with the strongest pushes for it, and against it."""
        for label, name in enumerate(self.classes):
            order = np.argsort(self._pushes[label])
            rising, falling = ([self._push(label, at) for at in part[:_LISTED]] for part in (order[::-1], order))
            yield name, [push for push in rising if push.size > 0], [push for push in falling if push.size < 0]

    def _push(self, label: int, position: int) -> Push:
        at = label, position
        return Push(self.concepts[position], float(self._pushes[at]), int(self._shades[at]), bool(self._agreed[at]))
