"""What a replica notes between two reports to the collector. No label here takes its value from a caller."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from dcbm.answers import Prediction
from dcbm.sequential.shift import Home

if TYPE_CHECKING:  # the collector reads these types, and does without torch
    from dcbm.models.predictor import Predictor

Version = tuple[str, str]  # the labels `model` and `version`

# Bounds a replica's memory should the collector stay away.
_log: Any = partial(deque, maxlen=100_000)


@dataclass(frozen=True)
class Baseline:
    """What a version gave its validation rows."""

    labels: dict[str, float]
    concepts: dict[str, float]
    home: Home
    attributes: dict[str, str]  # the column behind each name that a correction may use
    unexplained: float | None  # of validation rows
    accuracy: float = math.nan  # on those
    confirmed: float | None = None  # of the explained ones


@dataclass(frozen=True)
class Checked:
    """What blind reviews of random samples say of a version."""

    cases: int
    is_broken: dict[tuple[str, str], bool]  # by the kind of promise and its class
    prevalence: dict[str, float]


@dataclass
class Report:
    counts: Counter[tuple[str, ...]] = field(default_factory=Counter)  # by metric, then its labels
    observations: defaultdict[tuple[str, ...], deque[float]] = field(default_factory=partial(defaultdict, _log))
    # The label, each concept as 0 or 1, and the distance from the training images.
    verdicts: deque[tuple[Version, str, bytes, float]] = field(default_factory=_log)
    corrections: deque[tuple[Version, str, list[str]]] = field(default_factory=_log)  # an image's mark, and names
    serving: dict[Version, Baseline] = field(default_factory=dict)
    not_loaded: list[str] = field(default_factory=list)
    queued_images: int = 0
    shadows: dict[Version, float] = field(default_factory=dict)  # with the share that each sees
    review_scores: dict[Version, tuple[int, int]] = field(default_factory=dict)  # images right, and images
    checks: dict[Version, Checked] = field(default_factory=dict)
    workspace_unreachable: bool = False


class Recorder:
    """Only the event loop calls it."""

    def __init__(self) -> None:
        self._report = Report()
        self._baselines: dict[Version, Baseline] = {}

    def request(self, model: str, version: str, route: str, status: int, seconds: float) -> None:
        self._report.counts["requests", model, version, route, str(status)] += 1
        if status < 400:  # refusals are quick, and would make an overloaded service look fast
            self._report.observations["request_seconds", model, version, route].append(seconds)

    def stages(self, predictor: "Predictor", route: str, seconds: Mapping[str, float]) -> None:
        for stage, duration in seconds.items():
            self._report.observations["stage_seconds", *version_of(predictor), route, stage].append(duration)

    def batch(self, predictor: "Predictor", size: int) -> None:
        self._report.observations["batch_size", *version_of(predictor)].append(size)

    def prediction(self, predictor: "Predictor", prediction: Prediction) -> None:
        report, version = self._report, version_of(predictor)
        report.counts["predictions", *version, prediction.label] += 1
        report.counts["unfamiliar", *version] += prediction.unfamiliar
        report.counts["abstentions", *version] += prediction.abstains
        if prediction.js is not None:
            report.counts["unexplained", *version] += not prediction.explained
            report.observations["js", *version].append(prediction.js)
        if prediction.confirmation is not None:
            report.observations["confirmation", *version].append(prediction.confirmation)
        if prediction.hangs_on and not prediction.explained:
            report.counts["hangs_on", *version, prediction.hangs_on] += 1

    def live_image(self, predictor: "Predictor", from_the_image: Prediction, distance: float) -> None:
        verdicts = bytes(concept.present for concept in from_the_image.concepts)
        self._report.verdicts.append((version_of(predictor), from_the_image.label, verdicts, distance))

    def corrections(self, predictor: "Predictor", state: str, names: Iterable[str]) -> None:
        self._report.corrections.append((version_of(predictor), state[-24:], list(names)))

    def shadow(
        self, shadow: "Predictor", own: Prediction, seconds: float, production: Prediction, production_seconds: float
    ) -> None:
        report, version = self._report, version_of(shadow)
        report.counts["shadow_images", *version, "agrees" if own.label == production.label else "disagrees"] += 1
        report.observations["shadow_seconds", *version, "shadow"].append(seconds)
        report.observations["shadow_seconds", *version, "production"].append(production_seconds)
        verdicts = {concept.name: concept.present for concept in production.concepts}
        for concept in own.concepts:
            if verdicts.get(concept.name, concept.present) != concept.present:
                report.counts["shadow_concepts", *version, concept.name] += 1

    def shadow_missed(self, shadow: "Predictor", outcome: str) -> None:
        self._report.counts["shadow_images", *version_of(shadow), outcome] += 1

    def workspace_error(self, operation: str) -> None:
        self._report.counts["workspace_errors", operation] += 1

    def take(self, served: Iterable["Predictor"]) -> Report:
        """All that was noted since the last call."""
        known = self._baselines
        self._baselines = {version_of(each): known.get(version_of(each)) or _baseline(each) for each in served}
        report, self._report = self._report, Report()
        report.serving = self._baselines
        return report


def version_of(predictor: "Predictor") -> Version:
    return predictor.name, str(predictor.version)


def _baseline(predictor: "Predictor") -> Baseline:
    summary, concepts = predictor.bundle.manifest.summary, predictor.concepts
    return Baseline(
        labels=dict(zip(predictor.classes, summary.label_rates, strict=True)),
        concepts=dict(zip((concept.name for concept in concepts), summary.concept_rates, strict=True)),
        home=summary.home,
        attributes={name: concept.attribute for concept in concepts for name in (concept.name, concept.attribute)},
        unexplained=None if summary.explained_share is None else 1 - summary.explained_share,
        accuracy=summary.validation.label_accuracy,
        confirmed=summary.confirmed_share,
    )
