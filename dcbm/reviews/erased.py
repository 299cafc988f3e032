"""Keeping what was erased out of reviews, unsaved answers and worklists."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

from dcbm.data import erasures
from dcbm.errors import DamagedError, DCBMError, NotFoundError
from dcbm.models.bundles import read_manifest
from dcbm.store.base import Store, StoredFile
from dcbm.store.versions import VersionIndex, parse_reference

_KEPT_OF_A_FILENAME = 200  # characters
_WAY_BACK = "If they have agreed again, `dcbm erase --readmit` lifts that."


class ErasedError(DCBMError):
    """The image or the case is an erased subject's."""


def check_not_erased(store: Store, model: str, checksums: Collection[str], case_id: str | None = None) -> None:
    """An image is erased from the whole workspace, and a case id from the datasets that the model was trained on."""
    erased = currently_erased(store)
    if erased.has(*checksums):
        raise ErasedError(f"The image is of a subject who was erased, so it cannot be kept. {_WAY_BACK}")
    if erased.marks and case_id and any(erased.has_subject(name, case_id) for name in _datasets_of(store, model)):
        # The id is not repeated, since the service logs its refusals.
        raise ErasedError(f"The case id is that of a subject who was erased, so it cannot be kept. {_WAY_BACK}")


def check_filename(store: Store, model: str, filename: str) -> None:
    """For an image without a case id, which an erasure would have removed for the id in its file's name."""
    erased, end = currently_erased(store), filename[-_KEPT_OF_A_FILENAME:]
    if erased.marks and any(erased.is_named_in(name, end) for name in _datasets_of(store, model)):
        raise ErasedError("The file is named after a subject who was erased. If it is another's, rename it.")


@contextmanager
def unless_erased(
    store: Store, model: str, checksums: Collection[str], case_id: str | None, *, undo: Callable[[], object]
) -> Iterator[None]:
    """Around a write. An erasure that began meanwhile may have missed it, so it is then undone."""
    check_not_erased(store, model, checksums, case_id)
    yield
    try:
        check_not_erased(store, model, checksums, case_id)
    except ErasedError:
        undo()
        raise


def currently_erased(store: Store) -> erasures.Erased:
    """It costs one listing, unless an erasure was added or changed since the last call."""
    return _read_erased(store, frozenset(store.files(erasures.FOLDER)))


@lru_cache(maxsize=4)
def _read_erased(store: Store, _listing: frozenset[StoredFile]) -> erasures.Erased:
    return erasures.read_erased(store)


def _datasets_of(store: Store, model: str) -> set[str]:
    names = set()
    for version in VersionIndex(store, "model").versions(model):
        with suppress(DamagedError, NotFoundError):
            names.add(_dataset_of(store, model, version))
    return names or {model}  # before there is a model, reviews go by the dataset's name


@lru_cache(maxsize=256)
def _dataset_of(store: Store, model: str, version: int) -> str:
    return parse_reference(read_manifest(store, model, version).dataset)[0]
