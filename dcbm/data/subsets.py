"""Keeping only some of a dataset's concepts."""

import hashlib
import re
from collections.abc import Sequence

from dcbm.data.concepts import attributes
from dcbm.data.dataset import Dataset
from dcbm.errors import DCBMError, unknown_name

_CUB_PARTS = {
    "bill_shape": "dagger hooked_seabird all-purpose cone",
    "wing_color": "brown grey yellow black white buff",
    "upperparts_color": "brown grey yellow black white buff",
    "underparts_color": "brown grey yellow black white buff",
    "breast_pattern": "solid striped multi-colored",
    "back_color": "brown grey yellow black white buff",
    "tail_shape": "notched_tail",
    "upper_tail_color": "brown grey black white buff",
    "head_pattern": "eyebrow plain",
    "breast_color": "brown grey yellow black white buff",
    "throat_color": "grey yellow black white buff",
    "eye_color": "black",
    "bill_length": "about_the_same_as_head shorter_than_head",
    "forehead_color": "blue brown grey yellow black white",
    "under_tail_color": "brown grey black white buff",
    "nape_color": "brown grey yellow black white buff",
    "belly_color": "brown grey yellow black white buff",
    "wing_shape": "rounded-wings pointed-wings",
    "size": "small_(5_-_9_in) medium_(9_-_16_in) very_small_(3_-_5_in)",
    "shape": "duck-like perching-like",
    "back_pattern": "solid striped multi-colored",
    "tail_pattern": "solid striped multi-colored",
    "belly_pattern": "solid",
    "primary_color": "brown grey yellow black white buff",
    "leg_color": "grey black buff",
    "bill_color": "grey black buff",
    "crown_color": "blue brown grey yellow black white",
    "wing_pattern": "solid spotted striped multi-colored",
}
# The 112 of CUB's attributes that Koh et al. (2020) kept, in their order.
CUB_CONCEPTS = tuple(f"has_{part}::{value}" for part, values in _CUB_PARTS.items() for value in values.split())

# The DCBM paper's subsets, counted from 1 in that order.
_CUB_SUBSETS = {
    "cub-10": "6 34 50 52 54 63 66 98 101 107 109",
    "cub-20": "6 13 18 28 33 34 37 39 46 50 52 54 62 63 65 66 75 80 96 98 101 109",
    "cub-50": "1 2 5 6 8 10 12 13 18 19 21 27 28 32 33 34 37 39 40 41 43 46 47 50 52 54 56 57 61 62 63 64 65 66 67 69 "
    "71 72 75 78 79 80 81 84 86 92 93 95 96 98 100 101 103 104 107 109",
}
_SHARE = re.compile(r"(-?[0-9]*\.?[0-9]+) *(%?)")


def keep_concepts(dataset: Dataset, spec: str | Sequence[str] | float | None, seed: int = 0) -> Dataset:
    """The same rows with fewer concepts, in the dataset's order. A group is kept whole or not at all.

    `spec` is names of concepts or groups (a list, or with commas between), a share of the columns such as "20%" or
    0.2, one of the paper's subsets cub-10, cub-20 and cub-50, or None for all.
    """
    if spec is None:
        return dataset
    columns = {concept.attribute: concept.attribute for concept in dataset.concepts}
    columns |= {concept.name: concept.attribute for concept in dataset.concepts}
    items = [str(spec)] if isinstance(spec, str | int | float) else list(spec)
    names = [part.strip() for item in items for part in ([item] if item in columns else item.split(","))]
    kept = {column for name in names if name for column in _columns_of(name, columns, dataset, seed)}
    if not kept:
        raise DCBMError("--keep-concepts names no concept. Give names, a share such as 20%, or cub-10, -20 or -50.")
    return dataset.with_concepts([concept for concept in dataset.concepts if concept.attribute in kept])


def _columns_of(name: str, columns: dict[str, str], dataset: Dataset, seed: int) -> list[str]:
    if name in columns:
        return [columns[name]]
    if name.lower() in _CUB_SUBSETS:
        wanted = [CUB_CONCEPTS[int(number) - 1] for number in _CUB_SUBSETS[name.lower()].split()]
        if missing := [concept for concept in wanted if concept not in columns]:
            raise DCBMError(
                f"{name} needs CUB's concepts, and {dataset.name} lacks {len(missing)} of them, such as "
                f"{missing[0]!r}. Give a share such as {name[4:]}% instead."
            )
        return [columns[concept] for concept in wanted]
    if match := _SHARE.fullmatch(name):
        return _draw(list(attributes(dataset.concepts)), float(match[1]) / (100 if match[2] else 1), name, seed)
    raise DCBMError(unknown_name("concept", name, columns))


def _draw(columns: list[str], share: float, typed: str, seed: int) -> list[str]:
    """Ranked by name and seed, so column order does not matter and a larger share holds every smaller one."""
    if not 0 < share <= 1:
        raise DCBMError(f"A share of the concepts is above 0 and at most 1, or 100%, unlike {typed}. Write 20% or 0.2.")
    ranked = sorted(columns, key=lambda column: hashlib.sha256(f"{seed}:{column}".encode()).digest())
    return ranked[: max(1, round(share * len(columns)))]
