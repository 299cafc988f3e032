"""Several readers' answers about the same images: what they say together, and how often they differ.

A dataset's readings, the setting `readers` and the agreement of reviews all come here. Answers are two arrays: `cases`
numbers the image that each is about, and `codes` says which value it is, or UNKNOWN.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dcbm.data.concepts import TRUE, UNKNOWN, Concept, attributes

Numbers = NDArray[np.integer[Any]]

MIN_PAIRS = 12  # with fewer, perfect agreement would give a rate above the default of 4%


@dataclass(frozen=True, eq=False)
class Readings:
    """One entry for each reading, in the order of the dataset's rows. A row may have none."""

    rows: NDArray[np.intp]
    readers: list[str | None]
    labels: NDArray[np.int64]
    concept_values: NDArray[np.int8]  # [readings, concepts]

    def of_rows(self, rows: Numbers) -> Self:
        kept = np.flatnonzero(np.isin(self.rows, rows))
        arrays = {name: getattr(self, name)[kept] for name in ("rows", "labels", "concept_values")}
        return replace(self, readers=[self.readers[reading] for reading in kept], **arrays)

    def joined_values(self, concepts: Sequence[Concept], rows: int) -> NDArray[np.int8]:
        """[rows, concepts]: each attribute's consensus. A reader who does not know has no say."""
        values, codes = np.empty((rows, len(concepts)), dtype=np.int8), attribute_codes(self.concept_values, concepts)
        for name, members in attributes(concepts).items():
            first = concepts[members[0]]
            own = consensus(self.rows, codes[name], rows, first.ordered)[:, None]
            is_true = own == (TRUE if first.group is None else np.arange(len(members)))
            values[:, members] = np.where(own == UNKNOWN, UNKNOWN, is_true)
        return values


@dataclass(frozen=True)
class Agreement:
    pairs: int  # of readers who both answered on the same image
    disagreements: int
    share: float | None  # disagreements over pairs

    @classmethod
    def of(cls, cases: Numbers, codes: Numbers) -> Self:
        sizes, votes = np.bincount(cases[codes != UNKNOWN]), tally(cases, codes)[2]
        pairs, alike = (int((counts * (counts - 1) // 2).sum()) for counts in (sizes, votes))
        return cls(pairs, pairs - alike, (pairs - alike) / pairs if pairs else None)

    @classmethod
    def of_words(cls, images: Iterable[Iterable[Hashable]]) -> Self:
        """From the answers that each image got."""
        codes: dict[Hashable, int] = {}
        said = [(case, codes.setdefault(word, len(codes))) for case, words in enumerate(images) for word in words]
        return cls.of(*np.array(said, dtype=np.intp).reshape(-1, 2).T)


def attribute_codes(values: NDArray[np.int8], concepts: Sequence[Concept]) -> dict[str, Numbers]:
    """From [answers, concepts]. A group counts only where one of its values is chosen."""
    codes: dict[str, Numbers] = {}
    for name, members in attributes(concepts).items():
        own = values[:, members]
        is_group = concepts[members[0]].group is not None
        codes[name] = np.where((own == TRUE).any(1), own.argmax(1), UNKNOWN) if is_group else own[:, 0].astype(np.intp)
    return codes


def attribute_agreements(cases: Numbers, values: NDArray[np.int8], concepts: Sequence[Concept]) -> dict[str, Agreement]:
    """For each attribute that two readers both answered."""
    found = {name: Agreement.of(cases, codes) for name, codes in attribute_codes(values, concepts).items()}
    return {name: agreement for name, agreement in found.items() if agreement.pairs}


def error_rates(agreements: Mapping[str, Agreement], min_pairs: int = MIN_PAIRS) -> dict[str, float]:
    """How often an expert differs from another. The half keeps a few agreements from making them infallible."""
    enough = {name: each for name, each in agreements.items() if each.pairs >= min_pairs}
    return {name: round((each.disagreements + 0.5) / (each.pairs + 1), 4) for name, each in enough.items()}


def tally(cases: Numbers, codes: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Each case and code that occur together, in order, and how often they do."""
    width = int(codes.max(initial=0)) + 1
    pairs, votes = np.unique((cases.astype(np.int64) * width + codes)[codes != UNKNOWN], return_counts=True)
    return pairs // width, pairs % width, votes


def majority(cases: Numbers, codes: Numbers, count: int, lots: Numbers | None = None) -> NDArray[np.int64]:
    """[count]: each case's commonest code. A tie is UNKNOWN, unless `lots` has a number for each case to draw by."""
    (cases, codes, votes), most = tally(cases, codes), np.zeros(count, dtype=np.int64)
    np.maximum.at(most, cases, votes)
    wins = votes == most[cases]
    winners = np.bincount(cases[wins], minlength=count)
    places = winners.cumsum() - winners + (0 if lots is None else lots % winners.clip(min=1))
    is_decided = winners == 1 if lots is None else winners > 0
    return np.append(codes[wins], UNKNOWN)[np.where(is_decided, places, -1)]


def median(cases: Numbers, codes: Numbers, count: int) -> NDArray[np.float64]:
    """[count]: a whole number, one that is halfway between two, or UNKNOWN."""
    cases, codes, votes = tally(cases, codes)
    in_order = np.append(codes.repeat(votes), UNKNOWN)
    sizes = np.bincount(cases.repeat(votes), minlength=count)
    middle = sizes.cumsum() - sizes + np.stack([(sizes - 1) // 2, sizes // 2])
    return in_order[np.where(sizes > 0, middle, -1)].mean(0)


def consensus(
    cases: Numbers, codes: Numbers, count: int, ordered: bool, lots: Numbers | None = None
) -> NDArray[np.int64]:
    """[count]: the majority or, of values that are in order, the median, where a half rounds up."""
    return np.ceil(median(cases, codes, count)).astype(np.int64) if ordered else majority(cases, codes, count, lots)


def median_of_others(cases: Numbers, codes: Numbers) -> NDArray[np.float64]:
    """For each answer, the median of its case's other answers. All must be known, and no case have only one."""
    order, sizes = np.lexsort((codes, cases)), np.bincount(cases)
    middle = (sizes.cumsum() - sizes + np.stack([(sizes - 2) // 2, (sizes - 1) // 2]))[:, cases]
    return codes[order][middle + (middle >= order.argsort())].mean(0)


def votes_of_others(cases: Numbers, codes: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Each answer's position with each code of its case, and how many of the other answers have that code."""
    tallied, others, votes = tally(cases, codes)
    starts, ends = (np.searchsorted(tallied, case) for case in (cases, cases + 1))
    answers = np.arange(len(cases)).repeat(ends - starts)
    places = np.arange(len(answers)) + (ends - (ends - starts).cumsum())[answers]
    return answers, others[places], votes[places] - (others[places] == codes[answers])
