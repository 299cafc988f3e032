"""The service's one Prometheus registry, fed by the reports of all replicas."""

from collections import Counter as Tally
from collections import OrderedDict
from collections.abc import Collection
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest

from dcbm.serve.monitoring.drift import DriftWindow
from dcbm.serve.monitoring.recorder import Baseline, Report, Version

_SECONDS = [ms / 1000 for ms in (0.5, 1, 2, 3, 4, 5, 7.5, 10, 15, 25, 50, 75, 100, 150, 250, 500, 750)]
_SECONDS += [1, 1.5, 2.5, 5, 10, 30]
_JS = (0.001, 0.003, 0.01, 0.03, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
_CONFIRMATIONS = (0.095, 0.195, 0.395, 0.595, 0.795, 0.895, 1)  # it comes in hundredths, and 0.8 is explained
_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
_MODEL_ROUTES = ("predict", "predict_batch", "predict_case", "intervene", "rectify")
_REMEMBERED_CORRECTIONS = 100_000


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()
        self._registry = CollectorRegistry()
        self._windows: dict[Version, DriftWindow] = {}
        self._corrected: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._gauges: list[Gauge] = []
        self._declare_service()
        self._declare_model_health()
        self._declare_releases()

    def _declare_service(self) -> None:
        make, gauge = self._make, self._gauge
        self.requests = make(Counter, "requests", "Requests answered.", "route", "status")
        self.request_seconds = make(
            Histogram,
            "request_duration_seconds",
            "Time in a replica of successful requests.",
            "route",
            buckets=_SECONDS,
        )
        self.stage_seconds = make(
            Histogram,
            "stage_duration_seconds",
            "Time of an image or correction in a stage.",
            "route",
            "stage",
            buckets=_SECONDS,
        )
        self.batch_size = make(Histogram, "batch_size", "Images in each pass of the backbone.", buckets=_SIZES)
        self.replicas = Gauge("dcbm_replicas", "Replicas that are reporting.", registry=self._registry)
        self.queued = Gauge("dcbm_queued_images", "Images admitted and not yet answered.", registry=self._registry)
        self.model_replicas = gauge("model_replicas", "Replicas that serve this version.")
        self.not_loaded = Gauge(
            "dcbm_production_not_loaded",
            "Replicas that cannot load the production version, or read which it is.",
            ["model"],
            registry=self._registry,
        )
        self._gauges.append(self.not_loaded)
        self.unreachable = Gauge(
            "dcbm_workspace_unreachable", "Replicas that cannot reach the workspace.", registry=self._registry
        )
        self.workspace_errors = Counter(
            "dcbm_workspace_errors", "Requests that the workspace failed.", ["operation"], registry=self._registry
        )
        for operation in ("read", "write"):
            self.workspace_errors.labels(operation)

    def _declare_model_health(self) -> None:
        make, gauge = self._make, self._gauge
        self.predictions = make(Counter, "predictions", "Images, by the label that they were given.", "label")
        self.unexplained = make(Counter, "unexplained", "Images whose label the concepts do not explain.")
        self.confirmation = make(
            Histogram, "confirmation", "The chance that the true concepts settle the label.", buckets=_CONFIRMATIONS
        )
        self.hangs_on = make(Counter, "hangs_on", "Unexplained answers that hang on this concept or group.", "concept")
        self.unfamiliar = make(Counter, "unfamiliar", "Images unlike the training images.")
        self.abstentions = make(Counter, "abstentions", "Images that the model left to a person.")
        self.js = make(Histogram, "js_divergence", "Between the concepts' answer and the full one.", buckets=_JS)
        self.corrections = make(
            Counter, "corrections", "Images on which a caller set this concept or group.", "concept"
        )
        self.expected_unexplained = gauge("validation_unexplained_ratio", "Share of validation rows not explained.")
        self.expected_confirmed = gauge(
            "validation_confirmed_ratio", "Share of the explained validation rows that their true concepts confirm."
        )
        self.shifted = gauge("shifted", "1 while the images' look, or their mix of labels, has shifted.", "kind")
        self.shift_evidence = gauge("shift_evidence", "The test's wealth. An alarm begins at 1.", "kind")
        self.window = gauge("drift_window_images", "How many of the latest images the recent shares are of.")
        self.recent = gauge("recent_ratio", "Share of the latest images with this label or concept.", "kind", "name")
        self.training = gauge("training_ratio", "Share of validation rows with this label or concept.", "kind", "name")

    def _declare_releases(self) -> None:
        make, gauge = self._make, self._gauge
        self.shadow_share = gauge("shadow_share_ratio", "Share of production's images that this shadow sees.")
        self.shadow_images = make(Counter, "shadow_images", "Images drawn for this shadow.", "outcome")
        self.shadow_concepts = make(
            Counter, "shadow_concept_disagreements", "Images on which it differs about this concept.", "concept"
        )
        self.shadow_seconds = make(
            Histogram, "shadow_duration_seconds", "Backbone and head, on the same images.", "role", buckets=_SECONDS
        )
        self.reviewed = gauge("reviewed_images", "The latest reviewed images that it did not learn from.")
        self.review_accuracy = gauge("review_accuracy_ratio", "Share of those that get the reviewers' label.")
        self.sampled = gauge("sampled_cases", "Cases of random samples that were reviewed blind.")
        self.broken = gauge("promise_broken", "1 if those show that this promise is broken.", "kind", "name")
        self.prevalence = gauge("sampled_prevalence_ratio", "Share of those with this label.", "label")
        self.validation_accuracy = gauge("validation_accuracy_ratio", "Share of validation rows with the right label.")

    def add(self, report: Report) -> None:
        for version, baseline in report.serving.items():
            if version not in self._windows:
                self._introduce(version, baseline)
        for version in report.shadows:
            for outcome in ("agrees", "disagrees", "skipped", "failed"):
                self.shadow_images.labels(*version, outcome)
        for (metric, *labels), count in report.counts.items():
            getattr(self, metric).labels(*labels).inc(count)
        for (metric, *labels), values in report.observations.items():
            series = getattr(self, metric).labels(*labels)
            for value in values:
                series.observe(value)
        for version, label, concepts, distance in report.verdicts:
            if version in self._windows:
                self._windows[version].add(label, concepts, distance)
        for version, image, names in report.corrections:
            if version in self._windows:
                self._count_corrections(version, image, names)

    def render(self, latest: Collection[Report]) -> bytes:
        """`latest` has the last report of each replica that is alive."""
        for gauge in self._gauges:
            gauge.clear()
        self.replicas.set(len(latest))
        self.queued.set(sum(report.queued_images for report in latest))
        for version, replicas in Tally(version for report in latest for version in report.serving).items():
            self.model_replicas.labels(*version).set(replicas)
            self.not_loaded.labels(version[0])
            self._show_drift(version, self._windows[version])
        for model in (model for report in latest for model in report.not_loaded):
            self.not_loaded.labels(model).inc()
        self.unreachable.set(sum(report.workspace_unreachable for report in latest))
        for report in latest:
            self._show_releases(report)
        return generate_latest(self._registry)

    def _introduce(self, version: Version, baseline: Baseline) -> None:
        """Counters start at zero, or Prometheus would miss their first rise."""
        self._windows[version] = DriftWindow(baseline)
        self.unfamiliar.labels(*version)
        self.abstentions.labels(*version)
        if baseline.unexplained is not None:
            self.unexplained.labels(*version)
        for label in baseline.labels:
            self.predictions.labels(*version, label)
        for attribute in baseline.attributes.values():
            self.corrections.labels(*version, attribute)
            self.hangs_on.labels(*version, attribute)
        for route in _MODEL_ROUTES:
            for status in (200, 500, 503):
                self.requests.labels(*version, route, status)

    def _count_corrections(self, version: Version, image: str, names: list[str]) -> None:
        """Each call repeats the corrections so far, so one counts only the first time that it is seen."""
        for attribute in map(self._windows[version].baseline.attributes.__getitem__, names):
            if (image, attribute) not in self._corrected:
                self._corrected[image, attribute] = None
                self.corrections.labels(*version, attribute).inc()
                if len(self._corrected) > _REMEMBERED_CORRECTIONS:
                    self._corrected.popitem(last=False)

    def _show_releases(self, report: Report) -> None:
        for version, share in report.shadows.items():
            self.shadow_share.labels(*version).set(share)
        for version, baseline in report.serving.items():
            self.validation_accuracy.labels(*version).set(baseline.accuracy)
        for version, (right, images) in report.review_scores.items():
            self.reviewed.labels(*version).set(images)
            if images:
                self.review_accuracy.labels(*version).set(right / images)
        for version, checked in report.checks.items():
            self.sampled.labels(*version).set(checked.cases)
            for promise, is_broken in checked.is_broken.items():
                self.broken.labels(*version, *promise).set(is_broken)
            for label, share in checked.prevalence.items():
                self.prevalence.labels(*version, label).set(share)

    def _show_drift(self, version: Version, window: DriftWindow) -> None:
        baseline = window.baseline
        self.window.labels(*version).set(len(window))
        if baseline.unexplained is not None:
            self.expected_unexplained.labels(*version).set(baseline.unexplained)
        if baseline.confirmed is not None:
            self.expected_confirmed.labels(*version).set(baseline.confirmed)
        shares = [(self.training, "label", baseline.labels), (self.training, "concept", baseline.concepts)]
        if len(window):
            shares += [(self.recent, "label", window.label_shares()), (self.recent, "concept", window.concept_shares())]
        for kind, game in window.test.games.items():
            self.shifted.labels(*version, kind).set(bool(game.shifted))
            self.shift_evidence.labels(*version, kind).set(float(game.evidence))
        for gauge, kind, values in shares:
            for name, share in values.items():
                gauge.labels(*version, kind, name).set(share)

    def _make(self, kind: Any, name: str, meaning: str, *labels: str, **options: Any) -> Any:
        return kind(f"dcbm_{name}", meaning, ["model", "version", *labels], registry=self._registry, **options)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        """One that is set afresh at each scrape, so that a retired version drops out."""
        self._gauges.append(self._make(Gauge, name, meaning, *labels))
        return self._gauges[-1]
