"""What the service says of a version that it serves."""

from dataclasses import asdict

from dcbm.data.concepts import attributes
from dcbm.data.scans import Rendering
from dcbm.messages import ConceptDescription, InputDescription, ModelDescription, RenderingDescription
from dcbm.method.core.devices import best_device, device_name
from dcbm.models.predictor import Predictor
from dcbm.models.untrained import Untrained
from dcbm.serve.replica.catalog import Candidate


def describe(predictor: Predictor, shadow: Candidate | None) -> ModelDescription:
    manifest = predictor.bundle.manifest
    summary, model, shown = manifest.summary, predictor.bundle.model, predictor.rendering
    error_rates = None
    if model.error_rates is not None:
        error_rates = {
            name: round(rate, 6)
            for name, rate in zip(attributes(manifest.concepts), model.error_rates.tolist(), strict=True)
        }
    return ModelDescription(
        name=predictor.name,
        version=predictor.version,
        method=manifest.config["method"],
        dataset=manifest.dataset,
        backbone=manifest.backbone.name,
        created=manifest.created,
        classes=manifest.classes,
        concepts=[
            ConceptDescription(**asdict(concept), unseen=summary.unseen.get(concept.attribute))
            for concept in manifest.concepts
        ],
        inputs=[InputDescription(**asdict(own)) for own in manifest.inputs],
        decides_by_concepts=predictor.bundle.model.decides_by_concepts,
        ordered=manifest.ordered,
        thresholds=summary.thresholds,
        explained_js=model.explained_js,
        explained_confirmation=model.explained_confirmation,
        error_rates=error_rates,
        gaps=manifest.gaps,
        rendering=_rendering(shown),
        device=device_name(best_device()),
        regions=predictor.regions,
        precision=predictor.precision,
        shadow=shadow.predictor.version if shadow else None,
        vector_width=shown.vector_width,
        error_level=manifest.train_config.error_level or None,
        validation={
            "rows": summary.validation_rows,
            **asdict(summary.validation),
            "corrected_accuracy": summary.corrected_accuracy,
            "explained_share": summary.explained_share,
            "confirmed_share": summary.confirmed_share,
            "confirmed_interval": summary.confirmed_interval,
        },
    )


def describe_untrained(untrained: Untrained) -> ModelDescription:
    """The words that a review may use. All that only a model has is empty."""
    manifest = untrained.manifest
    return ModelDescription(
        name=untrained.name,
        version=untrained.version,
        method="",
        dataset=untrained.dataset,
        backbone="",
        created=manifest.created,
        classes=manifest.classes,
        concepts=[ConceptDescription(**asdict(concept), unseen=None) for concept in manifest.concepts],
        inputs=[InputDescription(**asdict(own)) for own in manifest.inputs],
        decides_by_concepts=False,
        ordered=manifest.ordered,
        thresholds={},
        explained_js=None,
        explained_confirmation=None,
        error_rates=None,
        gaps=None,
        rendering=_rendering(manifest.rendering),
        device=None,
        regions={},
        precision=None,
        shadow=None,
        vector_width=manifest.rendering.vector_width,
        error_level=None,
        validation={"rows": 0},
    )


def _rendering(shown: Rendering) -> RenderingDescription | None:
    is_own = shown.range or shown.windowless_range or shown.channels
    return RenderingDescription(range=shown.range, channels=shown.channels) if is_own else None
