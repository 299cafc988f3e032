"""Which way each concept pushes each class, and whether models from other seeds agree."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcbm.backbones.features import features_of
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
        # The first release kept a fine-tuned model's under the plain name, from another architecture.
        key = f"pushes/{bundle.name}/{bundle.version}/seed{seed}{'-tuned' if config.finetune else ''}.json"
        if not store.exists(key):
            logger.info("Training %s again with seed %d, to see whether its directions hold.", bundle.reference, seed)
            # A fine-tuned backbone stays as it is: training it again would take hours.
            task = task_of(store, manifest, manifest.backbone)
            try:
                other = fit(
                    task,
                    replace(
                        config,
                        seed=seed,
                        finetune=0,
                        cross_fit=manifest.choices.folds,
                        components=config.kept_components,
                    ),
                ).model
            except DivergedError as error:
                logger.warning("Seed %d is left out. %s", seed, error)
                continue
            write_record(store, key, SeedPushes(pushes=pushes(other, features).double().round(decimals=4).tolist()))
        by_seed.append(read_record(store, key, SeedPushes).pushes)
    return Directions(np.array(by_seed))
