"""How often two reviewers of one image give different answers."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import comb

from dcbm.data.concepts import UNKNOWN, Concept
from dcbm.messages import BlindAnswer, Review
from dcbm.reviews.conflicts import ReviewReader
from dcbm.reviews.vocabulary import person
from dcbm.training.readers import error_rate

MIN_PAIRS = 12  # with fewer, perfect agreement would give a rate above the default of 4%


@dataclass(frozen=True)
class Agreement:
    pairs: int  # of reviewers who both answered on the same image
    disagreements: int
    share: float | None  # disagreements over pairs


def attribute_agreement(images: Iterable[Sequence[Review]], concepts: Sequence[Concept]) -> dict[str, Agreement]:
    """For each attribute that two reviewers both answered. `images` has the reviews of each, oldest first."""
    reader = ReviewReader(concepts)
    answers = [[reader.values(reading) for reading in readings] for readings in _independent(images)]
    found = {
        attribute: _agreement(
            [row[members].tobytes() for row in rows if UNKNOWN not in row[members]] for rows in answers
        )
        for attribute, members in reader.attributes.items()
    }
    return {attribute: agreement for attribute, agreement in found.items() if agreement.pairs}


def label_agreement(images: Iterable[Sequence[Review]]) -> Agreement:
    return _agreement([reading.label for reading in readings] for readings in _independent(images))


def error_rates(attributes: Mapping[str, Agreement]) -> dict[str, float]:
    """As the setting `readers` works them out from two tables."""
    enough = {name: each for name, each in attributes.items() if each.pairs >= MIN_PAIRS}
    return {name: error_rate(each.disagreements, each.pairs) for name, each in enough.items()}


def _independent(images: Iterable[Sequence[Review]]) -> list[list[Review | BlindAnswer]]:
    """One reading for each reviewer: the blind one if there is one, and never a settlement, which saw the others."""
    latest = [{person(r.reviewer): r.blind or r for r in reviews if not r.settles} for reviews in images]
    return [list(readings.values()) for readings in latest if len(readings) > 1]


def _agreement(images: Iterable[Sequence[Hashable]]) -> Agreement:
    pairs = alike = 0
    for answers in images:
        pairs += comb(len(answers), 2)
        alike += sum(comb(count, 2) for count in Counter(answers).values())
    return Agreement(pairs, pairs - alike, (pairs - alike) / pairs if pairs else None)
