"""How often a version gives the label that reviewers gave, on images that it did not learn from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from torch import Tensor

from dcbm.data.dataset import load_dataset
from dcbm.data.holdout import Seen
from dcbm.data.inputs import that_fit
from dcbm.data.pixel_budget import within_budget
from dcbm.errors import DamagedError, NotFoundError
from dcbm.models.bundles import ModelManifest
from dcbm.models.inputs import as_tensor
from dcbm.models.predictor import Predictor
from dcbm.reviews.conflicts import by_image, standing
from dcbm.reviews.placing import source_of
from dcbm.reviews.records import StoredReview, read_picture, read_reviews, revisions
from dcbm.store.base import Store

LATEST_IMAGES = 500

Score = tuple[int, int]  # images that it gets right, and images judged


@dataclass
class ReviewScorer:
    """For one model's name. It keeps what it has read and computed, so that asking again costs one listing."""

    store: Store
    model: str
    _heads: dict[str, int] = field(default_factory=dict)
    _reviews: dict[str, StoredReview] = field(default_factory=dict)
    _features: dict[tuple[str, str], Tensor] = field(default_factory=dict)  # by backbone and image
    _scores: dict[int, Score] = field(default_factory=dict)

    def scores(self, predictors: Sequence[Predictor]) -> dict[int, Score]:
        """By version. All are judged on the same images: the latest that none of them learnt from."""
        heads = revisions(self.store, self.model)
        if heads == self._heads and self._scores.keys() == {each.version for each in predictors}:
            return self._scores
        changed = [name for name, head in heads.items() if self._heads.get(name) != head]
        kept = {name: review for name, review in self._reviews.items() if heads.get(name) == review.revision}
        self._reviews = kept | {review.id: review for review in read_reviews(self.store, self.model, changed)}
        groups = by_image(self.store, self._reviews.values())
        for predictor in predictors if groups else ():
            groups = _not_learnt(self.store, predictor.bundle.manifest, groups)
        agreed = [reviews[0] for reviews in map(standing, groups) if len({review.label for review in reviews}) == 1]
        known, self._features = self._features, {}
        self._scores = {each.version: self._score(each, agreed[-LATEST_IMAGES:], known) for each in predictors}
        self._heads = heads
        return self._scores

    def _score(self, predictor: Predictor, reviews: list[StoredReview], known: dict[tuple[str, str], Tensor]) -> Score:
        backbone, outcomes = predictor.bundle.manifest.backbone.id, []
        for review in reviews:
            key = backbone, review.image
            with suppress(DamagedError, NotFoundError):  # deleted since it was listed
                if key not in known:
                    known[key] = predictor.extract([within_budget(predictor.prepare, read_picture(self.store, review))])
                self._features[key] = known[key]
                model, inputs = predictor.bundle.model, that_fit(review.inputs, predictor.inputs)
                encoding = model.with_inputs(model.encode(known[key]), as_tensor(predictor.inputs, [inputs]))
                outcomes.append(predictor.classes[int(model.answer(encoding).labels)] == review.label)
        return sum(outcomes), len(outcomes)


def _not_learnt(store: Store, manifest: ModelManifest, groups: list[list[StoredReview]]) -> list[list[StoredReview]]:
    try:
        dataset = load_dataset(store, manifest.dataset)
    except NotFoundError:  # then only the date can tell
        return [reviews for reviews in groups if reviews[0].time[:19] > manifest.created[:19]]
    learnt, merged = Seen.of(dataset, manifest.learnt_splits), dataset.merged_reviews()

    def is_learnt(review: StoredReview) -> bool:
        return source_of(review) in merged or bool(learnt.split_of((review.image, review.original), [review.case_id]))

    return [reviews for reviews in groups if not any(map(is_learnt, reviews))]
