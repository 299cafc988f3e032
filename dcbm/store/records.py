"""JSON records that carry a format version and a checksum, alone or in a numbered series."""

import json
from datetime import UTC, datetime
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from dcbm.errors import DamagedError, DCBMError
from dcbm.store.base import Store
from dcbm.store.blobs import sha256
from dcbm.store.upgrades import newest_version, upgraded


class Record(BaseModel):
    """Subclasses name their `FORMAT`. A change that older code could misread needs a step in `upgrades`."""

    model_config = ConfigDict(frozen=True)

    FORMAT: ClassVar[str]


R = TypeVar("R", bound=Record)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def digest(value: Any) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def write_record(store: Store, key: str, record: Record) -> bool:
    """Create the record unless `key` exists; say whether it was created."""
    return store.create(key, encode_record(record))


def encode_record(record: Record) -> bytes:
    body, version = json.loads(record.model_dump_json()), newest_version(record.FORMAT)
    envelope = {"format": record.FORMAT, "format_version": version, "sha256": digest(body), "body": body}
    return json.dumps(envelope, indent=1, ensure_ascii=False).encode()


def read_record(store: Store, key: str, kind: type[R]) -> R:
    return parse_record(store.read(key), kind, f"{key} in the workspace {store.uri}")


def parse_record(data: bytes, kind: type[R], place: str) -> R:
    try:
        envelope = json.loads(data)
        version, newest = envelope["format_version"], newest_version(kind.FORMAT)
        if envelope["format"] == kind.FORMAT and version > newest:
            raise DCBMError(f"{place} has format version {version}, and this dcbm reads up to {newest}. Upgrade dcbm.")
        if envelope["format"] != kind.FORMAT or envelope["sha256"] != digest(envelope["body"]):
            raise DamagedError(f"{place} is damaged: it does not match its checksum. Restore it from a backup.")
        return kind.model_validate(upgraded(kind.FORMAT, version, envelope["body"]))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, ValidationError) as error:
        raise DamagedError(f"{place} is damaged: it is no {kind.FORMAT} record. Restore it from a backup.") from error


def numbered_key(folder: str, number: int) -> str:
    return f"{folder}/{number}.json"


def record_numbers(store: Store, folder: str) -> list[int]:
    """The numbers of the series in `folder`, ascending."""
    stems = (name.removesuffix(".json") for name in store.children(folder) if name.endswith(".json"))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def append_record(store: Store, folder: str, record: Record) -> int:
    """Add the record to the series in `folder`, counted from 1, and return its number."""
    number = max(record_numbers(store, folder), default=0) + 1
    while not write_record(store, numbered_key(folder, number), record):
        number += 1
    return number
