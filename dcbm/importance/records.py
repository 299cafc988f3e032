"""Stored betting tests: for each model version a numbered series of manifests, each naming a Parquet table."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from dcbm.importance.evidence import Finding
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import Record, append_record, now, numbered_key, read_record, record_numbers

_SCHEMA = pa.schema(
    {
        "label": pa.string(),
        "concept": pa.string(),
        "rejected": pa.bool_(),
        "verdict": pa.string(),
        "rejection_rate": pa.float64(),
        "rejection_time": pa.float64(),
        "e_value": pa.float64(),
        "self_check_rate": pa.float64(),
        "rounds": pa.int64(),
        "model_labelled": pa.bool_(),
        "wealth": pa.list_(pa.float64()),
    }
)


class ImportanceRecord(Record):
    FORMAT = "dcbm.importance"

    dataset: str  # NAME@N, whose rows were tested
    test: str
    head: str
    bank: str
    phrase_model: str | None
    image: str | None  # the file's name; the image itself is not kept
    given: int | list[str] | None
    sampler: str | None
    neighbours: int | None
    level: float
    shuffles: int
    seed: int
    findings: str = ""  # the key of the table
    created: str = ""


def to_parquet(findings: Sequence[Finding]) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist([vars(finding) for finding in findings], _SCHEMA), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def save_findings(store: Store, name: str, version: int, run: ImportanceRecord, findings: Sequence[Finding]) -> str:
    """Add the run to the model version's series, and return the key of its table."""
    key = put_blob(store, _folder(name, version), to_parquet(findings), ".parquet")
    append_record(store, _folder(name, version), run.model_copy(update={"findings": key, "created": now()}))
    return key


def stored_findings(store: Store, name: str, version: int) -> Iterator[tuple[ImportanceRecord, list[Finding]]]:
    """The newest first."""
    folder = _folder(name, version)
    for number in reversed(record_numbers(store, folder)):
        run = read_record(store, numbered_key(folder, number), ImportanceRecord)
        table = pq.read_table(pa.BufferReader(read_blob(store, run.findings)), columns=_SCHEMA.names)
        yield run, [Finding(**row) for row in table.to_pylist()]


def delete_findings(store: Store, key: str) -> None:
    """The run whose record is at `key`, and its table unless another run gave the same."""
    folder = key.rpartition("/")[0]
    keys = [numbered_key(folder, number) for number in record_numbers(store, folder)]
    tables = {each: read_record(store, each, ImportanceRecord).findings for each in keys}
    if (table := tables.pop(key)) not in tables.values():
        store.delete(table)
    store.delete(key)


def _folder(name: str, version: int) -> str:
    return f"importance/{name}/{version}"
