"""The labels and concepts that a review may speak of, and the one spelling in which it is stored."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from dcbm.data.concepts import TRUE, UNKNOWN, Concept, CorrectionReader, attributes
from dcbm.data.dataset import read_dataset_manifest
from dcbm.data.inputs import Input
from dcbm.data.scans import AS_STORED, Rendering
from dcbm.errors import DamagedError, DCBMError, NotFoundError
from dcbm.models.bundles import read_manifest
from dcbm.models.untrained import NO_MODEL, find_untrained
from dcbm.reviews.cells import added_concepts
from dcbm.store.base import Store
from dcbm.store.versions import VersionIndex, parse_reference

MAX_CHARACTERS = 200

_Words = tuple[Sequence[str], Sequence[Concept], Sequence[Input]]


@dataclass(frozen=True)
class Reviewed:
    """The model version that a review speaks of."""

    model: str
    version: int
    classes: Sequence[str]
    concepts: Sequence[Concept]
    rendering: Rendering = AS_STORED
    inputs: Sequence[Input] = ()


def vocabulary(store: Store, model: str, version: int | None = None) -> Reviewed:
    """The words of a version, by default the newest, and then those of its dataset and of every other version, and
    the concepts that experts have added.

    An answer about an image stays true when a version with fewer concepts is promoted.
    """
    index = VersionIndex(store, "model")
    if (version == NO_MODEL or not index.versions(model)) and (untrained := find_untrained(store, model)):
        words = untrained.manifest
        return Reviewed(model, NO_MODEL, words.classes, words.concepts, words.rendering, words.inputs)
    version = index.find(model, version)
    classes: dict[str, None] = {}
    concepts: dict[str, Concept] = {}
    is_group: dict[str, bool] = {}
    inputs: dict[str, Input] = {}
    versions = [version, *reversed(index.versions(model))]
    for more_classes, more_concepts, more_inputs in _all_words(store, model, versions):
        for own in more_inputs:
            if (first := inputs.setdefault(own.name, own)).values and own.values:
                inputs[own.name] = Input(own.name, tuple(dict.fromkeys(first.values + own.values)))
        classes |= dict.fromkeys(more_classes)
        for concept in more_concepts:
            grouped = concept.group is not None
            if is_group.setdefault(concept.attribute, grouped) == grouped:
                concepts.setdefault(concept.name, concept)
    rendering = _rendering(store, model, version)
    return Reviewed(model, version, list(classes), list(concepts.values()), rendering, list(inputs.values()))


def spelled_out(corrections: Mapping[str, bool | str], concepts: Sequence[Concept]) -> dict[str, bool | str]:
    """One spelling for one meaning: a settled group with its value, and any other concept with true or false."""
    values = CorrectionReader(concepts).read(corrections)
    said: dict[str, bool | str] = {}
    for attribute, members in attributes(concepts).items():
        chosen = next((concepts[member].value for member in members if values[member] == TRUE), None)
        if chosen is not None:
            said[attribute] = chosen
        else:
            said |= {concepts[member].name: bool(values[member]) for member in members if values[member] != UNKNOWN}
    return said


def one_line(text: str, what: str) -> str:
    text = unicodedata.normalize("NFC", text).strip()
    if len(text) > MAX_CHARACTERS or any(unicodedata.category(sign) in ("Cc", "Cs") for sign in text):
        raise DCBMError(f"The {what} must be one line of plain text, of at most {MAX_CHARACTERS} characters.")
    return text


def check_reviewer(name: str) -> str:
    if not (name := one_line(name, "reviewer")):
        raise DCBMError("The review has no reviewer. Give the name of whoever made it.")
    return name


def person(reviewer: str) -> str:
    """Equal for names that differ only in letter case or spacing."""
    return " ".join(reviewer.casefold().split())


def _all_words(store: Store, model: str, versions: list[int]) -> Iterator[_Words]:
    for version in dict.fromkeys(versions):
        with suppress(DamagedError, NotFoundError):  # a workspace that only serves holds no dataset
            words, dataset, _ = _model_words(store, model, version)
            yield words
            yield _dataset_words(store, dataset)
    yield (), [concept for own in added_concepts(store, model) for concept in own.concepts], ()


def _rendering(store: Store, model: str, version: int) -> Rendering:
    try:
        return _model_words(store, model, version)[2]
    except DamagedError:  # its reviews can still be listed and settled, which decodes no scan
        return AS_STORED


@lru_cache(maxsize=256)
def _model_words(store: Store, model: str, version: int) -> tuple[_Words, str, Rendering]:
    manifest = read_manifest(store, model, version)
    return (manifest.classes, manifest.concepts, manifest.inputs), manifest.dataset, manifest.backbone.rendering


@lru_cache(maxsize=256)
def _dataset_words(store: Store, reference: str) -> _Words:
    name, version = parse_reference(reference)
    manifest = read_dataset_manifest(store, name, VersionIndex(store, "dataset").find(name, version))
    return manifest.classes, manifest.concepts, manifest.inputs
