"""Taking a subject out of what model versions keep about single images."""

from contextlib import suppress
from dataclasses import dataclass

import torch

from dcbm.backbones.features import features_of
from dcbm.data.concepts import UNKNOWN
from dcbm.data.scans import UnreadableImageError
from dcbm.errors import NotFoundError
from dcbm.models.bundles import Bundle, ModelManifest, every_manifest, put_weights, read_bundle
from dcbm.models.held_out import HeldOut
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import encode_record
from dcbm.store.versions import VersionIndex
from dcbm.upkeep.traces import Traces

# Features that are extracted again may be rounded differently, as in bfloat16. These are for squared distances.
_MAX_ROUNDING = 0.05
_MARGIN = 9  # after rounding, the nearest row may be someone else's
_EXACT = 1e-8


@dataclass(frozen=True)
class Affected:
    name: str
    version: int
    manifest: ModelManifest
    learnt: list[str]  # the subject's images that it trained on

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"


def affected_models(store: Store, traces: Traces) -> list[Affected]:
    """One that came in an archive has no dataset here, so it is asked whether it remembers the images."""
    rows, found = {dataset.reference: (dataset, own) for dataset, own in traces.rows}, []
    for name, version, manifest in every_manifest(store):
        if manifest.dataset in rows:
            dataset, own = rows[manifest.dataset]
            labelled = (row for row in own if dataset.labels[row] != UNKNOWN)
            learnt = [dataset.images[row] for row in labelled if dataset.splits[row] in manifest.learnt_splits]
            found.append(Affected(name, version, manifest, learnt))
        elif manifest.imported and traces.images:
            with suppress(UnreadableImageError, NotFoundError):  # another kind of input, or done already
                if _remembers(store, read_bundle(store, name, version), list(traces.images)):
                    found.append(Affected(name, version, manifest, list(traces.images)))
    return found


def forget(store: Store, model: Affected, traces: Traces, erasure: int) -> None:
    """Its label and concepts for any image stay as they were. Its old files are left for the caller to collect."""
    manifest, index = model.manifest, VersionIndex(store, "model")
    changes: dict[str, object] = {}
    if model.learnt and erasure not in manifest.erasures:
        bundle = read_bundle(store, model.name, model.version)
        bundle.model.familiarity.keep(~_may_be_theirs(store, bundle, model.learnt))
        changes |= {"weights": put_weights(store, model.name, bundle.model), "erasures": [*manifest.erasures, erasure]}
    if manifest.held_out:
        answers = HeldOut.from_bytes(read_blob(store, manifest.held_out))
        kept = answers.take([row for row, image in enumerate(answers.checksums) if not traces.erased.has(image)])
        changes["held_out"] = put_blob(store, index.folder(model.name), kept.to_bytes(), ".safetensors")
    changed = manifest.without_gap_images(traces.erased.has).model_copy(update=changes)
    if changed != manifest:
        store.replace(index.key(model.name, model.version), encode_record(changed))


def _may_be_theirs(store: Store, bundle: Bundle, images: list[str]) -> torch.Tensor:
    """The remembered rows that are about as near as the nearest, if that is within rounding."""
    remembered = bundle.model.familiarity.remembered
    if not len(remembered):
        return torch.zeros(0, dtype=torch.bool)
    distances = _distances(_standardised(store, bundle, images), remembered)
    rounding = _MAX_ROUNDING * float(remembered.square().mean())  # fine-tuning can take features far from unit size
    return (distances <= (_MARGIN * distances.amin(1, keepdim=True) + _EXACT).clamp(max=rounding)).any(0)


def _remembers(store: Store, bundle: Bundle, images: list[str]) -> bool:
    """Whether one of the images is far nearer to a remembered row than those rows are to each other."""
    remembered = bundle.model.familiarity.remembered
    if not len(remembered):
        return False
    spacing = _distances(remembered, remembered).fill_diagonal_(torch.inf).amin(1).median().nan_to_num(posinf=1)
    nearest = _distances(_standardised(store, bundle, images), remembered).min()
    return bool(nearest <= _MAX_ROUNDING * spacing + _EXACT)


def _standardised(store: Store, bundle: Bundle, images: list[str]) -> torch.Tensor:
    return bundle.model.familiarity.standardise(torch.from_numpy(features_of(store, bundle.manifest.backbone, images)))


def _distances(rows: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    return torch.cdist(rows.double(), others.double()).square() / rows.shape[1]
