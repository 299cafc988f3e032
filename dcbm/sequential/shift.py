"""Whether a stream of images comes from where a model's own did, by betting against that.

Each bet says that some kind of image has become commoner or rarer. Its odds are those of all images so far, the
held-out ones included, which makes it fair however few those are. A little is staked at the start and a little more
with each image, so a late change is found nearly as soon as an early one. Fair bets turn stakes of `s` into 1 with a
probability of at most `s`.

Arrays may have leading dimensions, for many streams at once.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]

FALSE_ALARMS, IMAGES_FOR_THAT = 0.01, 100_000
FAR_SHARES = (0.5, 0.2, 0.05)  # of the held-out images, beyond each mark
ROUND = 10  # images
FEWEST_IMAGES = 5 * ROUND  # fewer could never raise an alarm

_FIRST_STAKE = 0.001  # of each of the two games
_STAKE = (FALSE_ALARMS / 2 - _FIRST_STAKE) / IMAGES_FOR_THAT * ROUND
# What a bet multiplies the odds by. None wins on a change of less than about 1.7 times, which would matter little.
_ODDS = np.array([0.05, 0.3, 3.0, 10.0])
# In nats a round, and for one patient's worth of images. So no one patient's long run raises an alarm.
_MOST_GAIN, _MOST_GAIN_A_CASE = 1.5, 0.6
_MOST_WEALTH = 1000.0  # so that an alarm ends soon after its cause
_NEAR, _FAR = 32, 96  # in images: those of one patient are taken to lie within the first of each other
_MEMORY, _LATELY = 5000, 500  # images
_FEWEST_FOR_MARKS = 100
_ASSUMED_PER_CASE, _ASSUMED_FOR = 4.0, 200  # images, until the stream has shown its own habit


@dataclass(frozen=True)
class Home:
    """Where a model's held-out images lie."""

    cases: float  # how many independent images they are worth
    images_per_case: float
    marks: list[list[float]]  # [predicted classes, levels]: rising distances from the training images
    far_rates: list[float]  # [levels]: the share of them beyond each mark


class _Game(ABC):
    """Bets on the shares of some sets of categories."""

    def __init__(self, rates: Floats, home: Home, stakes: Floats) -> None:
        self.shifted = np.zeros((), bool)
        self._stakes = stakes / stakes.sum()  # [sets, odds]
        self._wealth = _FIRST_STAKE * self._stakes
        self._seen = self._seen_while_calm = rates * home.cases
        self._assumed = max(_ASSUMED_PER_CASE, home.images_per_case)
        self._latest: Integers | None = None
        self._differences = np.zeros(2)  # between images that are near each other in the stream, and far
        self._compared = 0.0

    @property
    def evidence(self) -> Floats:
        """From 1 on, an alarm."""
        return self._wealth.sum((-2, -1))

    @property
    def images_per_case(self) -> Floats:
        """How many images are worth one independent one, judged by how alike neighbours in the stream are."""
        near, far = np.moveaxis(self._differences, -1, 0)
        shown = np.where(far > 0, 1 + 2 * _NEAR * (1 - near / np.maximum(far, 1e-12)), self._assumed)
        return (self._compared * shown.clip(min=1) + _ASSUMED_FOR * self._assumed) / (self._compared + _ASSUMED_FOR)

    def observe(self, categories: Integers) -> None:
        """[..., images] in the order in which they came."""
        run = categories if self._latest is None else np.concatenate([self._latest, categories], -1)
        self._latest = run[..., -_FAR:]
        if (count := run.shape[-1] - _FAR) > 0:
            windows = sliding_window_view(run, _FAR + 1, axis=-1)
            apart = self._apart(windows[..., :-1], windows[..., -1:]).sum(-2)
            kept = np.exp(-count / _MEMORY)
            new = np.stack([apart[..., -_NEAR:].mean(-1), apart[..., :-_NEAR].mean(-1)], -1)
            self._differences, self._compared = kept * self._differences + new, kept * self._compared + count

    def play(self, categories: Integers) -> None:
        """One round, [..., ROUND]."""
        weight = 1 / self.images_per_case[..., None]
        counts = weight * (categories[..., None] == np.arange(self._seen.shape[-1])).sum(-2)
        # During an alarm the new images stay out of the odds, or they would become the norm and end it.
        seen = np.where(self.shifted[..., None], self._seen_while_calm, self._seen) + counts
        hits, rates = self._in_sets(np.stack([counts, seen / seen.sum(-1, keepdims=True)]))[..., None]
        gains = hits * np.log(_ODDS) - counts.sum(-1)[..., None, None] * np.log1p(rates * (_ODDS - 1))
        gains = np.minimum(gains, np.minimum(_MOST_GAIN, _MOST_GAIN_A_CASE * ROUND * weight)[..., None])
        self._wealth = np.minimum((self._wealth + _STAKE * self._stakes) * np.exp(gains), _MOST_WEALTH)
        is_calm = self.evidence < _FIRST_STAKE
        self.shifted = (self.shifted | (self.evidence >= 1)) & ~is_calm
        self._seen, self._seen_while_calm = seen, np.where(is_calm[..., None], seen, self._seen_while_calm)

    @abstractmethod
    def _in_sets(self, values: Floats) -> Floats:
        """[..., sets] from [..., categories]."""

    @abstractmethod
    def _apart(self, these: Integers, those: Integers) -> NDArray[Any]: ...


class _Look(_Game):
    """A category is the number of marks that an image lies beyond. Images that come nearer are no cause for alarm."""

    def __init__(self, home: Home) -> None:
        rates = -np.diff(home.far_rates, prepend=1, append=0)
        super().__init__(rates, home, np.ones((rates.shape[-1] - 1, 1)) * (_ODDS > 1))

    def _in_sets(self, values: Floats) -> Floats:
        return values[..., :0:-1].cumsum(-1)

    def _apart(self, these: Integers, those: Integers) -> Integers:
        return np.abs(these - those)


class _Mix(_Game):
    """Each label on its own; and together all that have lately been common, since among many none may stand out."""

    def __init__(self, rates: Floats, home: Home) -> None:
        classes = rates.shape[-1]
        super().__init__(rates, home, np.vstack([np.full((classes, len(_ODDS)), 1 / classes), _ODDS > 1]))
        self._lately = rates

    def play(self, categories: Integers) -> None:
        super().play(categories)
        shares = (categories[..., None] == np.arange(self._lately.shape[-1])).mean(-2)
        self._lately = self._lately + (shares - self._lately) * ROUND / _LATELY

    def _in_sets(self, values: Floats) -> Floats:
        has_risen = self._lately > self._seen / self._seen.sum(-1, keepdims=True)
        return np.concatenate([values, (values * has_risen).sum(-1, keepdims=True)], -1)

    def _apart(self, these: Integers, those: Integers) -> NDArray[np.bool_]:
        return these != those


class ShiftTest:
    """`look` tests how far images lie from the training images, within their label; `mix` tests the labels' shares."""

    def __init__(self, label_rates: Any, home: Home) -> None:
        self.games: dict[str, _Game] = {"look": _Look(home), "mix": _Mix(np.asarray(label_rates, float), home)}
        self._marks = np.array(home.marks)
        self._waiting: list[tuple[int, float]] = []

    def add(self, label: int, distance: float) -> None:
        """The next image of a live stream."""
        self._waiting.append((label, distance))
        if len(self._waiting) == ROUND:
            labels, distances = map(np.array, zip(*self._waiting, strict=True))
            self._waiting.clear()
            self.observe(labels, distances)
            self.play(labels, distances)

    def observe(self, labels: Integers, distances: Floats) -> None:
        for name, categories in self._categories(labels, distances).items():
            self.games[name].observe(categories)

    def play(self, labels: Integers, distances: Floats) -> None:
        for name, categories in self._categories(labels, distances).items():
            self.games[name].play(categories)

    def _categories(self, labels: Integers, distances: Floats) -> dict[str, Integers]:
        levels = (distances[..., None] > self._marks[labels]).sum(-1, dtype=np.int8)
        return {"look": levels, "mix": labels}


def first_alarms(
    labels: Integers, distances: Floats, label_rates: list[float], home: Home
) -> tuple[dict[str, int], float]:
    """For a folder: the images until each kind of alarm, if it comes; and how many independent ones they are worth.

    The files' order shows which belong together. They are played in a random one, since it may also be by class.
    """
    test, alarms = ShiftTest(label_rates, home), dict[str, int]()
    for start in range(0, len(labels), ROUND):
        test.observe(labels[start : start + ROUND], distances[start : start + ROUND])
    order = np.random.default_rng(0).permutation(len(labels))
    for end in range(ROUND, len(labels) + 1, ROUND):
        test.play(labels[order[end - ROUND : end]], distances[order[end - ROUND : end]])
        alarms = {kind: end for kind, game in test.games.items() if game.shifted} | alarms
    return alarms, len(labels) / float(test.games["mix"].images_per_case)


def home_of(labels: Integers, distances: Floats, subjects: Integers, classes: int) -> Home:
    """From held-out images, with their predicted labels. A label with few of them takes the marks of all."""
    levels = 1 - np.array(FAR_SHARES)
    own = (distances[labels == label] for label in range(classes))
    marks = np.array([np.quantile(each if len(each) >= _FEWEST_FOR_MARKS else distances, levels) for each in own])
    per_case = float(np.square(np.unique(subjects, return_counts=True)[1]).sum() / len(labels))
    return Home(
        cases=len(labels) / per_case,
        images_per_case=per_case,
        marks=marks.tolist(),
        far_rates=(distances[:, None] > marks[labels]).mean(0).tolist(),
    )
