"""Corrections from WBCAtt's second reader, whose mistakes are real, for benchmarks/accuracy.py."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from dcbm.data.concepts import Concept, attributes
from dcbm.evaluation.corrections import Judged
from dcbm.training.tasks import Task

Reading = dict[str, str]


def reader_gains(table: str, judged: Judged, tasks: list[Task]) -> dict[str, tuple[int, int]]:
    """Label errors before and after. Few images were read twice, so the same mistakes are also lent to every row."""
    readings: dict[str, dict[str, Reading]] = defaultdict(dict)
    for row in csv.DictReader(Path(table).read_text().splitlines()):
        readings[row["img_name"]][row["reader"]] = row
    pairs_of_class = defaultdict(list)
    for pair in readings.values():
        pairs_of_class[pair["1"]["label"]].append(pair)
    random, real, lent = np.random.default_rng(0), np.zeros(2, int), np.zeros(2, int)
    for (model, rows), task in zip(judged, tasks, strict=True):
        dataset, positions = task.dataset, task.dataset.rows_of("test")
        own, borrowed = rows.concepts.clone(), rows.concepts.clone()
        names = [Path(dataset.paths[position]).name for position in positions]
        for row, name in enumerate(names):
            if name in readings:
                own[row] = _values(readings[name]["2"], dataset.concepts)
            pairs = pairs_of_class[dataset.classes[rows.labels[row]]]
            for members in attributes(dataset.concepts).values():
                borrowed[row, members] = _lend(pairs, dataset.concepts, members, rows.concepts[row], random)
        first, after_own, after_borrowed = (
            (model.predict(rows.features, told).labels != rows.labels).numpy() for told in (None, own, borrowed)
        )
        twice = np.isin(names, list(readings))
        real += first[twice].sum(), after_own[twice].sum()
        lent += first.sum(), after_borrowed.sum()
    return {
        "Label errors removed by the second reader, on the images read twice": tuple(real),
        "... on all rows, by answers drawn as that reader gives them": tuple(lent),
    }


def _values(reading: Reading, concepts: list[Concept]) -> torch.Tensor:
    return torch.tensor([reading[one.attribute] == (one.value or "yes") for one in concepts], dtype=torch.int8)


def _lend(
    pairs: list[dict[str, Reading]],
    concepts: list[Concept],
    members: list[int],
    truth: torch.Tensor,
    random: np.random.Generator,
) -> torch.Tensor:
    """What the second reader said of a random image of this class to which the first gave the same value."""
    own, column = [concepts[member] for member in members], concepts[members[0]].attribute
    value = own[int(truth[members].argmax())].value or ("yes" if truth[members[0]] else "no")
    alike = [pair["2"] for pair in pairs if pair["1"][column] == value]
    return _values(alike[random.integers(len(alike))], own) if alike else truth[members]
