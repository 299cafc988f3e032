"""How often a version gives the label that reviewers gave, on images that it did not learn from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from torch import Tensor

from dcbm.common.progress import progress
from dcbm.data.dataset import load_dataset
from dcbm.data.holdout import Seen, case_key
from dcbm.data.inputs import that_fit
from dcbm.data.pixel_budget import within_budget
from dcbm.errors import DamagedError, NotFoundError
from dcbm.method.core.answers import Answer
from dcbm.models.bundles import ModelManifest
from dcbm.models.inputs import as_tensor
from dcbm.models.predictor import Predictor
from dcbm.reviews.conflicts import by_image, standing
from dcbm.reviews.placing import source_of
from dcbm.reviews.promises import PromiseCheck, Sampled, judge
from dcbm.reviews.records import StoredReview, read_picture, read_reviews, revisions
from dcbm.reviews.worklists import worklists
from dcbm.store.base import Store

LATEST_IMAGES = 500

Score = tuple[int, int]  # images that it gets right, and images judged


@dataclass
class ReviewScorer:
    """For one model's name. It keeps what it has read and computed, so that asking again costs one listing."""

    store: Store
    model: str
    shows_progress: bool = False
    _heads: dict[str, int] = field(default_factory=dict)
    _reviews: dict[str, StoredReview] = field(default_factory=dict)
    _features: dict[tuple[str, str], Tensor] = field(default_factory=dict)  # by backbone and image
    _scores: dict[int, Score] = field(default_factory=dict)
    _checks: dict[int, PromiseCheck] = field(default_factory=dict)
    _answers: dict[tuple[int, str], tuple[int, bool]] = field(default_factory=dict)  # by version and review's stamp
    _samples: dict[str, list[str]] = field(default_factory=dict)  # each worklist's images, if it is a sample

    def scores(self, predictors: Sequence[Predictor]) -> dict[int, Score]:
        """By version. All are judged on the same images: the latest that none of them learnt from."""
        self._read()
        if self._scores.keys() == {each.version for each in predictors}:
            return self._scores
        groups = by_image(self.store, self._reviews.values())
        for predictor in predictors if groups else ():
            groups = _not_learnt(self.store, predictor.bundle.manifest, groups)
        agreed = [reviews[0] for reviews in map(standing, groups) if len({review.label for review in reviews}) == 1]
        known, self._features = self._features, {}
        self._scores = {each.version: self._score(each, agreed[-LATEST_IMAGES:], known) for each in predictors}
        return self._scores

    def checks(self, predictors: Sequence[Predictor]) -> dict[int, PromiseCheck]:
        """By version, on the worklists that are random samples; empty without any."""
        lists = [(own.name, own.read()) for own in worklists(self.store, self.model) if own.is_complete()]
        samples = {name: [item.image for item in own.items] for name, own in lists if own.is_sample}
        if not samples:
            return {}
        self._read()
        if samples != self._samples or self._checks.keys() != {each.version for each in predictors}:
            groups: dict[str, list[StoredReview]] = {image: [] for images in samples.values() for image in images}
            for review in self._reviews.values():
                groups.get(review.image, []).append(review)
            read = [reviews for reviews in groups.values() if any(review.blind for review in reviews)]
            self._samples, self._checks = samples, {each.version: self._check(each, read) for each in predictors}
        return self._checks

    def _read(self) -> None:
        if (heads := revisions(self.store, self.model)) != self._heads:
            changed = [name for name, head in heads.items() if self._heads.get(name) != head]
            kept = {name: review for name, review in self._reviews.items() if heads.get(name) == review.revision}
            self._reviews = kept | {review.id: review for review in read_reviews(self.store, self.model, changed)}
            self._heads, self._scores, self._checks = heads, {}, {}

    def _score(self, predictor: Predictor, reviews: list[StoredReview], known: dict[tuple[str, str], Tensor]) -> Score:
        backbone, outcomes = predictor.bundle.manifest.backbone.id, []
        for review in reviews:
            key = backbone, review.image
            with suppress(DamagedError, NotFoundError):  # deleted since it was listed
                if key not in known:
                    known[key] = self._extract(predictor, review)
                self._features[key] = known[key]
                outcomes.append(predictor.classes[int(_answer(predictor, review, known[key]).labels)] == review.label)
        return sum(outcomes), len(outcomes)

    def _check(self, predictor: Predictor, groups: list[list[StoredReview]]) -> PromiseCheck:
        """An image's truth is its first blind answer, so that seeing the model sways nothing. A case counts once."""
        manifest, cases = predictor.bundle.manifest, dict[tuple[str, int], Sampled]()
        new = _not_learnt(self.store, manifest, groups) if groups else []
        for reviews in progress("Answering", new, unit="image") if self.shows_progress else new:
            review = min((own for own in reviews if own.blind), key=lambda own: own.time)
            if review.blind and review.blind.label in manifest.classes:
                truth = manifest.classes.index(review.blind.label)
                with suppress(DamagedError, NotFoundError):
                    case = Sampled(truth, *self._decision(predictor, review))
                    cases.setdefault((case_key(review.case_id) or review.image, truth), case)
        return judge(predictor.bundle.reference, manifest, list(cases.values()))

    def _decision(self, predictor: Predictor, review: StoredReview) -> tuple[int, bool]:
        """The label, and whether it abstains."""
        if (key := (predictor.version, review.stamp)) not in self._answers:
            model, backbone = predictor.bundle.model, predictor.bundle.manifest.backbone.id
            features = self._features.get((backbone, review.image))
            features = self._extract(predictor, review) if features is None else features
            answer = _answer(predictor, review, features)
            candidates = model.candidates(answer, model.unfamiliar(features), corrected=False)
            self._answers[key] = int(answer.labels), int(candidates.sum()) > 1
        return self._answers[key]

    def _extract(self, predictor: Predictor, review: StoredReview) -> Tensor:
        return predictor.extract([within_budget(predictor.prepare, read_picture(self.store, review))])


def _answer(predictor: Predictor, review: StoredReview, features: Tensor) -> Answer:
    model, inputs = predictor.bundle.model, that_fit(review.inputs, predictor.inputs)
    return model.answer(model.with_inputs(model.encode(features), as_tensor(predictor.inputs, [inputs])))


def _not_learnt(store: Store, manifest: ModelManifest, groups: list[list[StoredReview]]) -> list[list[StoredReview]]:
    try:
        dataset = load_dataset(store, manifest.dataset)
    except NotFoundError:  # then only the date can tell
        return [reviews for reviews in groups if reviews[0].time[:19] > manifest.created[:19]]
    learnt, merged = Seen.of(dataset, manifest.learnt_splits), dataset.merged_reviews()

    def is_learnt(review: StoredReview) -> bool:
        return source_of(review) in merged or bool(learnt.split_of((review.image, review.original), [review.case_id]))

    return [reviews for reviews in groups if not any(map(is_learnt, reviews))]
