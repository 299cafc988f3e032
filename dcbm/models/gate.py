"""The checks that a model must pass, on validation rows, before it is promoted."""

import logging
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest
from torch import Tensor

from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.holdout import unseen
from dcbm.errors import DamagedError, DCBMError, NotFoundError, unknown_name
from dcbm.models.bundles import Bundle, read_bundle
from dcbm.models.samples import rows_for
from dcbm.store.base import Store
from dcbm.store.blobs import read_blob

_LEVEL = 0.05

logger = logging.getLogger(__name__)


def verified_bundle(store: Store, name: str, version: int) -> Bundle:
    """Load a version, and check its backbone too. No flag lets a damaged model into production."""
    bundle = read_bundle(store, name, version)
    read_blob(store, bundle.manifest.backbone.weights)
    return bundle


def objections(store: Store, candidate: Bundle, production: int | None, min_recall: Mapping[str, float]) -> list[str]:
    """Why the candidate should not replace that version; nothing if it may."""
    config = candidate.manifest.train_config
    for name, recall in min_recall.items():
        if name not in candidate.manifest.classes:
            raise DCBMError(unknown_name("class", name, candidate.manifest.classes))
        if not 0 < recall <= 1:
            raise DCBMError(f"The recall of {name!r} must be above 0 and at most 1, not {recall}.")
    if config.refit:
        return ["it was refitted on the validation rows, so no rows are left to check it on"]
    dataset = load_dataset(store, candidate.manifest.dataset)
    usable = (dataset.splits == "val") & unseen(dataset, dataset, config.learnt_splits)
    required = {**config.min_recall, **min_recall}
    rival = _production(store, candidate.name, production)
    if rival:
        usable &= unseen(
            dataset, load_dataset(store, rival.manifest.dataset), rival.manifest.train_config.learnt_splits
        )
        required = {**rival.manifest.train_config.min_recall, **required}
    if not len(positions := np.flatnonzero(usable)):
        return ["every validation row was used to train it or the production model, so it cannot be checked"]
    return list(_failed_checks(store, candidate, rival, dataset, positions, required))


def _production(store: Store, name: str, version: int | None) -> Bundle | None:
    try:
        return None if version is None else verified_bundle(store, name, version)
    except (DamagedError, NotFoundError) as error:
        logger.warning("The candidate is not compared with production, which cannot be loaded: %s", error)
        return None


def _failed_checks(
    store: Store,
    candidate: Bundle,
    rival: Bundle | None,
    dataset: Dataset,
    positions: NDArray[np.intp],
    required: Mapping[str, float],
) -> Iterator[str]:
    right, corrected = _right_answers(store, candidate, dataset, positions)
    if loss := _clear_loss(right, corrected):
        yield f"true corrections lower its accuracy: {loss}"
    labels = np.array(dataset.classes)[dataset.labels[positions]]
    for name, recall in required.items():
        found = right.numpy()[labels == name]
        if not len(found):
            yield f"its recall of {name!r} must be {recall:.1%}, and no validation row has that class"
        elif found.mean() < recall - 1e-9:
            yield f"it finds {found.sum()} of {len(found)} rows of {name!r}, and its recall must be {recall:.1%}"
    if rival and (loss := _clear_loss(_right_answers(store, rival, dataset, positions)[0], right)):
        yield f"it is clearly worse than {rival.reference}: {loss}"


def _right_answers(
    store: Store, bundle: Bundle, dataset: Dataset, positions: NDArray[np.intp]
) -> tuple[Tensor, Tensor]:
    """Which rows the model gets right, alone and with every concept corrected."""
    rows, model = rows_for(store, bundle.manifest, dataset, positions), bundle.model
    alone, corrected = model.predict(rows.features), model.predict(rows.features, rows.concepts)
    return alone.labels == rows.labels, corrected.labels == rows.labels


def _clear_loss(before: Tensor, after: Tensor) -> str | None:
    """Describe the change if it is a loss beyond noise, by McNemar's exact one-sided test."""
    lost, gained = int((before & ~after).sum()), int((~before & after).sum())
    if lost <= gained or binomtest(lost, lost + gained, alternative="greater").pvalue >= _LEVEL:
        return None
    return (
        f"{after.double().mean():.1%} against {before.double().mean():.1%} on {len(before)} validation rows "
        f"({lost} turn wrong, {gained} turn right)"
    )
