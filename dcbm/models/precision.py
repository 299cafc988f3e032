"""Half precision for a model's backbone: where the hardware has it, and once it gives the same answers."""

import os
from contextlib import suppress

import numpy as np
import torch

from dcbm.data.dataset import load_dataset
from dcbm.data.holdout import judging_rows
from dcbm.data.images import read_image
from dcbm.errors import DamagedError, DCBMError, NotFoundError, StoreError
from dcbm.method.core.devices import device_name, half_precision
from dcbm.models.predictor import Predictor
from dcbm.models.samples import folds_of
from dcbm.store.base import Store
from dcbm.store.records import Record, digest, read_record, write_record

PRECISION_VARIABLE = "DCBM_PRECISION"
MIN_AGREEMENT = 0.995
IMAGES_CHECKED = 200

_BATCH = 4


class Agreement(Record):
    """The shares of held-out images' labels and concept verdicts that are those of float32."""

    FORMAT = "dcbm.precision"

    images: int
    labels: float
    concepts: float

    @property
    def suffices(self) -> bool:
        return min(self.labels, self.concepts) >= MIN_AGREEMENT


def half_on_offer(predictor: Predictor) -> torch.dtype | None:
    wanted = os.environ.get(PRECISION_VARIABLE, "").strip().lower()
    if wanted not in ("", "float32"):
        raise DCBMError(f"{PRECISION_VARIABLE} is {wanted!r}. Set it to float32, or leave it out.")
    return None if wanted or predictor.rendering.vector_width else half_precision(predictor.backbone.device)


def try_half_precision(store: Store, predictor: Predictor, *, measure: bool = True) -> Agreement | None:
    """Switch the predictor to it if it agrees. Without `measure`, only an earlier check counts."""
    if (dtype := half_on_offer(predictor)) is None:
        return None
    manifest, hardware = predictor.bundle.manifest, [device_name(predictor.backbone.device), torch.__version__]
    key = f"precision/{digest([manifest.checksum, manifest.backbone.id, str(dtype), *hardware])}.json"
    try:
        agreement = read_record(store, key, Agreement)
    except (DamagedError, NotFoundError):
        if not measure or (measured := _measure(store, predictor, dtype)) is None:
            return None
        agreement = measured
        with suppress(StoreError):  # a workspace that only serves may be read-only
            write_record(store, key, agreement)
    if agreement.suffices:
        predictor.dtype = dtype
    return agreement


def _measure(store: Store, predictor: Predictor, dtype: torch.dtype) -> Agreement | None:
    """None if the model has no held-out images here."""
    manifest, model = predictor.bundle.manifest, predictor.bundle.model
    if manifest.config["refit"]:
        return None
    exact, half = [], []
    try:
        dataset = load_dataset(store, manifest.dataset)
        rows = np.random.default_rng(0).permutation(judging_rows(dataset, bool(manifest.held_out)))[:IMAGES_CHECKED]
        for start in range(0, len(rows), _BATCH):
            pixels = [predictor.prepare(read_image(store, dataset.images[row])) for row in rows[start : start + _BATCH]]
            exact.append(predictor.backbone.frozen(torch.stack(pixels), torch.float32))
            half.append(predictor.backbone.frozen(torch.stack(pixels), dtype))
        folds = folds_of(store, manifest, dataset, rows)
    except NotFoundError:
        return None
    if not exact:
        return None
    if not torch.cat(half).isfinite().all():
        return Agreement(images=len(rows), labels=0, concepts=0)
    one, other = (model.answer(model.encode(torch.cat(features), folds)) for features in (exact, half))
    differing = (one.verdicts != other.verdicts).sum().item()
    return Agreement(
        images=len(rows),
        labels=(one.labels == other.labels).sum().item() / len(rows),
        concepts=1 - differing / max(1, one.verdicts.numel()),
    )
