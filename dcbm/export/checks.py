"""Whether the model in an archive works. Checksums show only that it is as its sender made it."""

from collections import Counter

import safetensors.torch

from dcbm.backbones.backbone import FAMILIES, build_backbone
from dcbm.backbones.fetching import check_size
from dcbm.backbones.located import DETAIL
from dcbm.backbones.record import BackboneRecord
from dcbm.errors import DamagedError, DCBMError, unknown_name
from dcbm.method.core.thresholds import recall_names
from dcbm.models.bundles import Bundle, ModelManifest, build_model
from dcbm.models.predictor import Predictor
from dcbm.store.base import Store

_MAY_BE_INFINITE = ("thresholds", "cutoffs", "limit", "limits", "scaler.scale")  # which is how they say "never"


def check_model(store: Store, manifest: ModelManifest, weights: bytes, backbone_weights: bytes, place: str) -> None:
    """It must have sound names and numbers, and answer for one made-up image. Nothing is stored."""
    try:
        _check_names(manifest)
        predictor = Predictor(store, Bundle("model", 1, manifest, build_model(manifest, weights, "the model")))
        for name, values in safetensors.torch.load(weights).items():
            if not (values.isfinite() | (values.isposinf() & name.endswith(_MAY_BE_INFINITE))).all():
                raise DCBMError(f"Its weights are not all finite numbers, as in {name}.")
        _check_input(manifest.backbone)
        predictor.backbone = build_backbone(manifest.backbone, backbone_weights)
        _rehearse(predictor)
    except Exception as error:  # a backbone's library may raise anything for a configuration that is not its own
        cause = str(error).strip().partition("\n")[0][:300]
        cause = cause if isinstance(error, DCBMError) else f"Trying it gave {type(error).__name__}: {cause}"
        raise DamagedError(
            f"The model in {place} cannot be used. {cause}\nExport it again, or upgrade dcbm if a later one made it."
        ) from error


def _check_names(manifest: ModelManifest) -> None:
    concepts, inputs = [concept.name for concept in manifest.concepts], [own.name for own in manifest.inputs]
    for kind, names in (("class", manifest.classes), ("concept", concepts), ("input", inputs)):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise DCBMError(f"It has the {kind} {repeated[0]!r} more than once.")
    for name in (*manifest.train_config.min_recall, *manifest.summary.thresholds):
        if name not in recall_names(manifest.classes, manifest.ordered):
            raise DCBMError(f"It has a threshold for {name!r}, which is none of its classes.")
    rates = len(manifest.summary.label_rates), len(manifest.summary.concept_rates)
    home = manifest.summary.home
    has_marks = [len(own) for own in home.marks] == [len(home.far_rates)] * len(manifest.classes) and home.far_rates
    if rates != (len(manifest.classes), len(manifest.concepts)) or not has_marks:
        raise DCBMError("Its summary is not about its classes and concepts.")


def _check_input(backbone: BackboneRecord) -> None:
    if backbone.family not in FAMILIES:
        raise DCBMError(unknown_name("backbone family", backbone.family, FAMILIES))
    if not (width := backbone.rendering.vector_width):
        check_size(backbone.preprocessing.size)
        if backbone.preprocessing.detail not in (1, DETAIL):
            raise DCBMError(f"It takes images at {backbone.preprocessing.detail} times its backbone's size.")
    elif width != backbone.width:
        raise DCBMError(f"It takes {width:,} features, and its weights are for {backbone.width:,}.")


def _rehearse(predictor: Predictor) -> None:
    features = predictor.extract([predictor.prepare(predictor.blank())])
    if not features.isfinite().all():
        raise DCBMError("Its backbone gives features that are not finite numbers.")
    if not predictor.bundle.model.predict(features).logits.softmax(1).isfinite().all():
        raise DCBMError("It gives probabilities that are not finite numbers.")
    predictor.predict_features(features)
