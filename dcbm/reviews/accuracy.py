"""How often a version gives the label that reviewers gave, on images that it did not learn from."""

from bisect import bisect_left, insort
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from torch import Tensor

from dcbm.answers import InputValue
from dcbm.common.progress import progress
from dcbm.data.dataset import load_dataset
from dcbm.data.holdout import Seen, case_key
from dcbm.data.inputs import that_fit
from dcbm.data.pixel_budget import within_budget
from dcbm.errors import DamagedError, NotFoundError
from dcbm.messages import Review
from dcbm.models.bundles import ModelManifest
from dcbm.models.inputs import as_tensor
from dcbm.models.predictor import Predictor
from dcbm.reviews.conflicts import standing
from dcbm.reviews.copies import Entry
from dcbm.reviews.gallery import Group, Packed, gallery_of, reviews_in
from dcbm.reviews.index import index_of
from dcbm.reviews.placing import source_of
from dcbm.reviews.promises import PromiseCheck, Sampled, judge
from dcbm.reviews.records import read_picture
from dcbm.reviews.shelf import Shelved, shelf_of
from dcbm.store.base import Store

LATEST_IMAGES = 500

Score = tuple[int, int]  # images that it gets right, and images judged

_Decision = tuple[int, bool]  # the label, and whether it abstains
_Agreed = tuple[Entry[Packed], Entry[Packed]]  # an image's first review, and its first that stands
_Features = dict[tuple[str, str], Tensor]  # by backbone and image


class ReviewScorer:
    """For one model's name. Asking again costs in proportion to what has changed since."""

    def __init__(self, store: Store, model: str, shows_progress: bool = False) -> None:
        self._store, self._model, self._shows_progress = store, model, shows_progress
        self._features: _Features = {}  # of the latest images, so that a new version seldom needs the backbone
        self._judges: list[_Judge] = []
        self._latest, self._samples = _LatestImages(store, model), _Samples(store, model, shows_progress)

    def scores(self, predictors: Sequence[Predictor]) -> dict[int, Score]:
        """By version. All are judged on the same images: the latest that none of them learnt from."""
        self._use(predictors)
        return self._latest.scores(self._judges, self._features)

    def checks(self, predictors: Sequence[Predictor]) -> dict[int, PromiseCheck]:
        """By version, on the worklists that are random samples; empty without any."""
        self._use(predictors)
        return self._samples.checks(self._judges)

    def _use(self, predictors: Sequence[Predictor]) -> None:
        """Start afresh if they are others than before, as after a promotion or an erasure."""
        if [own.predictor for own in self._judges] != list(predictors):
            self._judges = [_Judge(self._store, predictor, self._features) for predictor in predictors]
            self._latest = _LatestImages(self._store, self._model)
            self._samples = _Samples(self._store, self._model, self._shows_progress)


class _Judge:
    """One version: what it learnt from, and what it makes of a reviewed image."""

    def __init__(self, store: Store, predictor: Predictor, features: _Features) -> None:
        self.predictor, self._store, self._features = predictor, store, features
        self._learnt: Callable[[Sequence[Review]], bool] | None = None

    def has_learnt(self, same_image: Sequence[Review]) -> bool:
        self._learnt = self._learnt or _learnt_by(self._store, self.predictor.bundle.manifest)
        return self._learnt(same_image)

    def decide(self, review: Review, keeps_features: bool = False) -> _Decision | None:
        """None if its picture is damaged, or was deleted just now."""
        predictor, model = self.predictor, self.predictor.bundle.model
        if (features := self._features.get(key := (predictor.bundle.manifest.backbone.id, review.image))) is None:
            try:
                features = predictor.extract([within_budget(predictor.prepare, read_picture(self._store, review))])
            except (DamagedError, NotFoundError):
                return None
        if keeps_features:
            self._features[key] = features
        inputs = as_tensor(predictor.inputs, [that_fit(review.inputs, predictor.inputs)])
        answer = model.answer(model.with_inputs(model.encode(features), inputs))
        candidates = model.candidates(answer, model.unfamiliar(features), corrected=False)
        return int(answer.labels), int(candidates.sum()) > 1


class _LatestImages:
    """The images whose reviewers agree on the label, in order, and how the versions do on the latest."""

    def __init__(self, store: Store, model: str) -> None:
        self._store, self._model = store, model
        self._tick: int | None = None
        self._agreed: dict[str, _Agreed] = {}  # by first picture
        self._in_order: list[_Agreed] = []
        self._is_right: dict[Entry[Packed], list[bool | None]] = {}  # for each version
        self._scores: dict[int, Score] | None = None

    def scores(self, judges: list[_Judge], features: _Features) -> dict[int, Score]:
        changes = gallery_of(self._store, self._model).since(self._tick)
        if changes.is_everything:
            self._agreed, self._in_order, self._scores = {}, [], None
        for first, group in changes.groups.items():
            self._place(first, _agreed(group, judges))
        self._tick = changes.tick
        if self._scores is None:
            self._scores = self._score(judges, features)
        return self._scores

    def _place(self, first: str, agreed: _Agreed | None) -> None:
        if (before := self._agreed.pop(first, None)) != agreed:
            self._scores = None
        if before:
            del self._in_order[bisect_left(self._in_order, before)]
        if agreed:
            self._agreed[first] = agreed
            insort(self._in_order, agreed)

    def _score(self, judges: list[_Judge], features: _Features) -> dict[int, Score]:
        latest = [entry for _, entry in self._in_order[-LATEST_IMAGES:]]
        images = {entry.image for entry in latest}
        for key in [key for key in features if key[1] not in images]:
            del features[key]
        known = self._is_right
        self._is_right = {entry: known.get(entry) or _outcomes(entry.holds.review(), judges) for entry in latest}
        scores = {}
        for at, own in enumerate(judges):
            judged = [outcomes[at] for outcomes in self._is_right.values() if outcomes[at] is not None]
            scores[own.predictor.version] = judged.count(True), len(judged)
        return scores


def _agreed(group: Group, judges: list[_Judge]) -> _Agreed | None:
    if not (reviews := reviews_in(group)) or any(own.has_learnt(reviews) for own in judges):
        return None
    stands = standing(reviews)
    return (group[0], group[reviews.index(stands[0])]) if len({review.label for review in stands}) == 1 else None


def _outcomes(review: Review, judges: list[_Judge]) -> list[bool | None]:
    decisions = ((own.predictor.classes, own.decide(review, keeps_features=True)) for own in judges)
    return [classes[decision[0]] == review.label if decision else None for classes, decision in decisions]


class _Read(NamedTuple):
    """An image that has been read blind."""

    case: str
    inputs: dict[str, InputValue]
    by_version: dict[int, Sampled]  # without those that learnt from it, or lack its label


class _Samples:
    """An image's truth is its first blind answer, so that seeing the model sways nothing. A case counts once."""

    def __init__(self, store: Store, model: str, shows_progress: bool) -> None:
        self._store, self._model, self._shows_progress = store, model, shows_progress
        self._tick: int | None = None
        self._lists: list[Shelved] = []
        self._images: dict[str, _Read | None] = {}  # in the order of the lists
        self._outdated: set[str] = set()
        self._checks: dict[int, PromiseCheck] | None = None

    def checks(self, judges: list[_Judge]) -> dict[int, PromiseCheck]:
        self._follow([own for own in shelf_of(self._store, self._model).all() if own.manifest.is_sample])
        outdated = gallery_of(self._store, self._model).without_copies(self._outdated) if self._outdated else {}
        for image in progress("Answering", outdated, unit="image") if self._shows_progress and outdated else outdated:
            self._images[image], self._checks = _read(reviews_in(outdated[image]), judges, self._images[image]), None
            self._outdated.remove(image)
        if self._checks is None:
            self._checks = {own.predictor.version: self._check(own.predictor) for own in judges if self._lists}
        return self._checks

    def _follow(self, lists: list[Shelved]) -> None:
        if lists != self._lists:
            known, self._lists, self._checks = self._images, lists, None
            self._images = {image: known.get(image) for own in lists for image in own.positions}
            self._outdated = {image for image in self._images if image in self._outdated or image not in known}
        self._tick, changed = index_of(self._store, self._model).changed_images.since(self._tick)
        self._outdated.update(self._images if changed is None else (own for own in changed if own in self._images))

    def _check(self, predictor: Predictor) -> PromiseCheck:
        cases: dict[tuple[str, int], Sampled] = {}
        for read in filter(None, self._images.values()):
            if sampled := read.by_version.get(predictor.version):
                cases.setdefault((read.case, sampled.truth), sampled)
        return judge(predictor.bundle.reference, predictor.bundle.manifest, list(cases.values()))


def _read(reviews: Sequence[Review], judges: list[_Judge], before: _Read | None) -> _Read | None:
    """`reviews` are oldest first. The model is asked again only if the inputs have changed."""
    first = next((review for review in reviews if review.blind), None)
    if not (first and first.blind):
        return None
    answered, by_version = before.by_version if before and before.inputs == first.inputs else {}, {}
    for own in judges:
        version, classes = own.predictor.version, own.predictor.classes
        counts = first.blind.label in classes and not own.has_learnt(reviews)
        if counts and (decision := answered[version][1:] if version in answered else own.decide(first)):
            by_version[version] = Sampled(classes.index(first.blind.label), *decision)
    return _Read(case_key(first.case_id) or first.image, first.inputs, by_version)


def _learnt_by(store: Store, manifest: ModelManifest) -> Callable[[Sequence[Review]], bool]:
    """The test takes the reviews of one image, oldest first."""
    with suppress(NotFoundError):
        dataset = load_dataset(store, manifest.dataset)
        learnt, merged = Seen.of(dataset, manifest.learnt_splits), dataset.merged_reviews()
        return lambda reviews: any(
            source_of(own) in merged or learnt.split_of((own.image, own.original), [own.case_id]) for own in reviews
        )
    return lambda reviews: reviews[0].time[:19] <= manifest.created[:19]  # without the dataset, only the date can tell
