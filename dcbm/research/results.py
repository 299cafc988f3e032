"""Results that belong to a dataset version and not to a model: a numbered series at `studies/NAME/N/KIND/K.json`."""

from collections.abc import Iterator
from typing import TypeVar

from dcbm.store.base import Store
from dcbm.store.records import Record, append_record, numbered_key, read_record, record_numbers
from dcbm.store.versions import parse_reference

R = TypeVar("R", bound=Record)


def save_result(store: Store, dataset: str, study: Record) -> None:
    """Add it, unless the newest is the same."""
    if next(read_results(store, dataset, type(study)), None) != study:
        append_record(store, _folder(dataset, type(study)), study)


def read_results(store: Store, dataset: str, kind: type[R]) -> Iterator[R]:
    """The newest first."""
    folder = _folder(dataset, kind)
    return (read_record(store, numbered_key(folder, n), kind) for n in reversed(record_numbers(store, folder)))


def _folder(dataset: str, kind: type[Record]) -> str:
    name, version = parse_reference(dataset)
    return f"studies/{name}/{version}/{kind.FORMAT.removeprefix('dcbm.')}"
