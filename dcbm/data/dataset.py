"""A dataset version: one row per image, stored as Parquet with a manifest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dcbm.data.concepts import TRUE, UNKNOWN, Concept, attributes
from dcbm.data.inputs import Input, InputColumns, as_numbers, fitting
from dcbm.data.marks import Marks, marks_as_text, marks_from_text
from dcbm.data.readings import Readings
from dcbm.data.scans import AS_STORED, Rendering
from dcbm.data.shortcuts import Shortcut
from dcbm.errors import DCBMError, unknown_name
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import Record, append_record, encode_record, now, read_record, write_record
from dcbm.store.versions import VersionIndex, parse_reference

SPLITS = ("train", "val", "test")
REVIEW_SCHEME = "review://"  # starts the path of a row that reviews added or changed; no imported path has two slashes


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    classes: list[str]
    concepts: list[Concept]
    images: list[str]  # the SHA-256 of each row's image file
    paths: list[str]  # where each image was, relative to the images folder; for people only
    labels: NDArray[np.int64]  # [rows], positions in `classes`
    concept_values: NDArray[np.int8]  # [rows, concepts]: TRUE, FALSE or UNKNOWN
    splits: NDArray[np.str_]  # [rows], each one of SPLITS
    subjects: list[str] | None = None
    metadata: dict[str, list[str | None]] = field(default_factory=dict)
    version: int = 0  # 0 until it is stored
    rendering: Rendering = AS_STORED
    marks: list[Marks] | None = None
    ordered: bool = False  # the classes are grades, from lowest to highest
    readings: Readings | None = None  # a row that has some holds their consensus
    copies: dict[str, int] = field(default_factory=dict)  # by checksum, a number that the files of one picture share
    answered: dict[str, list[str]] = field(default_factory=dict)  # by checksum: the merged answers, each as MODEL/ID
    corrected: dict[str, list[str]] = field(default_factory=dict)  # by checksum: the columns whose value they changed
    shortcut: Shortcut | None = None  # as its import measured it
    inputs: InputColumns = field(default_factory=dict)
    is_local: bool = False  # its val rows are a new site's. They alone judge a model, even a cross-fitted one
    # The rows without a label, whose `labels` are UNKNOWN. They are apart so that nothing trains or scores on them.
    waiting: "Dataset | None" = None

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"

    def whole(self) -> "Dataset":
        """With the waiting rows after the others, as it is stored. Not for anything that reads labels."""
        if self.waiting is None:
            return self
        rest = self.waiting.with_concepts(self.concepts).with_inputs(list(self.inputs))
        marks = [own.marks or [()] * len(own.images) for own in (self, rest)]
        return replace(
            self,
            images=self.images + rest.images,
            paths=self.paths + rest.paths,
            labels=np.concatenate([self.labels, rest.labels]),
            concept_values=np.concatenate([self.concept_values, rest.concept_values]),
            splits=np.concatenate([self.splits, rest.splits]),
            subjects=rest.subjects and (self.subjects or []) + rest.subjects,
            metadata={name: cells + rest.metadata[name] for name, cells in self.metadata.items()},
            marks=marks[0] + marks[1] if self.marks or rest.marks else None,
            inputs={own: cells + rest.inputs[own] for own, cells in self.inputs.items()},
            waiting=None,
        )

    def parted(self) -> "Dataset":
        """The inverse of `whole`."""
        if not (is_waiting := self.labels == UNKNOWN).any():
            return self
        return replace(self.take(np.flatnonzero(~is_waiting)), waiting=self.take(np.flatnonzero(is_waiting)))

    def take(self, rows: NDArray[np.intp]) -> "Dataset":
        """With readings, `rows` must ascend."""

        def taken(cells: list[Any]) -> list[Any]:
            return [cells[row] for row in rows.tolist()]

        readings = self.readings and self.readings.of_rows(rows)
        return replace(
            self,
            images=taken(self.images),
            paths=taken(self.paths),
            labels=self.labels[rows],
            concept_values=self.concept_values[rows],
            splits=self.splits[rows],
            subjects=self.subjects and taken(self.subjects),
            metadata={name: taken(cells) for name, cells in self.metadata.items()},
            marks=self.marks and taken(self.marks),
            readings=readings and replace(readings, rows=np.searchsorted(rows, readings.rows)),
            inputs={own: taken(cells) for own, cells in self.inputs.items()},
        )

    def rows_of(self, split: str) -> NDArray[np.intp]:
        if split not in SPLITS:
            raise DCBMError(unknown_name("split", split, SPLITS))
        return np.flatnonzero(self.splits == split)

    def split_counts(self) -> dict[str, int]:
        return {split: len(self.rows_of(split)) for split in SPLITS}

    def merged_reviews(self) -> set[str]:
        """Each as MODEL/ID, with the answers. An import has none."""
        reviewed = (source for path in self.paths if path.startswith(REVIEW_SCHEME) for source in path.split())
        return self.merged_answers() | {source.removeprefix(REVIEW_SCHEME) for source in reviewed}

    def merged_answers(self) -> set[str]:
        return {source for sources in self.answered.values() for source in sources}

    def with_concepts(self, concepts: list[Concept]) -> "Dataset":
        """The same rows with exactly these concepts, matched by name. One that the dataset lacks is unknown."""
        if readings := self.readings:
            readings = replace(readings, concept_values=self._matched(readings.concept_values, concepts))
        values = self._matched(self.concept_values, concepts)
        return replace(self, concepts=concepts, concept_values=values, readings=readings)

    def _matched(self, given: NDArray[np.int8], concepts: list[Concept]) -> NDArray[np.int8]:
        positions = {concept.name: position for position, concept in enumerate(self.concepts)}
        values = np.full((len(given), len(concepts)), UNKNOWN, dtype=np.int8)
        for column, concept in enumerate(concepts):
            if concept.name in positions:
                values[:, column] = given[:, positions[concept.name]]
        wanted, kept = attributes(concepts), {concept.name for concept in concepts}
        for position, own in enumerate(self.concepts):
            if own.group in wanted and own.name not in kept:  # a value that has no place leaves its group unknown
                values[np.ix_(given[:, position] == TRUE, wanted[own.attribute])] = UNKNOWN
        return values

    def with_inputs(self, inputs: Sequence[Input]) -> "Dataset":
        """The same rows with exactly these inputs, matched by name. A value that has no place is missing."""
        by_name, matched = {own.name: cells for own, cells in self.inputs.items()}, {}
        for own in inputs:
            cells = by_name.get(own.name, [None] * len(self.images))
            matched[own] = cells if own in self.inputs else [fitting(own, cell) for cell in cells]
        return replace(self, inputs=matched)

    def input_numbers(self, positions: NDArray[np.intp]) -> NDArray[np.float32] | None:
        """[positions, inputs], if it has any."""
        columns = [as_numbers(own, map(cells.__getitem__, positions)) for own, cells in self.inputs.items()]
        return np.stack(columns, axis=1, dtype=np.float32) if columns else None


class DatasetManifest(Record):
    FORMAT = "dcbm.dataset"

    classes: list[str]
    concepts: list[Concept]
    metadata: list[str]
    splits: dict[str, int]  # of the rows with a label
    waiting: int
    rows: str
    created: str
    rendering: Rendering
    ordered: bool = False
    shortcut: Shortcut | None
    inputs: list[Input]
    is_local: bool = False


@dataclass(frozen=True)
class EarlierSplits:
    """The split that each image checksum, path and subject was last in."""

    images: dict[str, str] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)
    subjects: dict[str, str] = field(default_factory=dict)


def earlier_splits(store: Store, name: str) -> EarlierSplits:
    """From every version, so that a row which was left out for a while comes back to the same split."""
    index, earlier = VersionIndex(store, "dataset"), EarlierSplits()
    for version in index.versions(name):
        table = _rows_file(store, name, version).read(["image", "path", "subject", "split"])
        # Training rows come last, and so win for an image that was in two splits.
        ranks = [SPLITS.index(split) for split in table["split"].to_pylist()]
        columns = table.take(np.argsort(ranks, kind="stable")[::-1].copy()).to_pydict()
        for column, splits in (("image", earlier.images), ("path", earlier.paths), ("subject", earlier.subjects)):
            splits.update(zip(columns.get(column, ()), columns["split"], strict=False))
    return earlier


def has_marks(store: Store, name: str) -> bool:
    """Of the last import, if there is one."""
    for version in reversed(VersionIndex(store, "dataset").versions(name)):
        if not _holds_reviews(file := _rows_file(store, name, version)):
            return "marks" in file.schema_arrow.names
    return False


def last_merge(store: Store, name: str) -> Dataset | None:
    """The newest version that holds reviews."""
    for version in reversed(VersionIndex(store, "dataset").versions(name)):
        if _holds_reviews(_rows_file(store, name, version)):
            return load_dataset(store, f"{name}@{version}")
    return None


def _rows_file(store: Store, name: str, version: int) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(read_blob(store, read_dataset_manifest(store, name, version).rows)))


def _holds_reviews(file: pq.ParquetFile) -> bool:
    if "answered" in file.schema_arrow.names:
        return True
    return bool(pc.any(pc.starts_with(file.read(["path"])["path"], REVIEW_SCHEME)).as_py())


def same_contents(one: Dataset, other: Dataset) -> bool:
    parts = ("classes", "ordered", "concepts", "rendering", "shortcut", "is_local")
    same = (
        all(getattr(one, part) == getattr(other, part) for part in parts) and one.inputs.keys() == other.inputs.keys()
    )
    return same and _by_name(_to_table(one.whole())).equals(_by_name(_to_table(other.whole())))


class OvertakenError(DCBMError):
    """A dataset got a new version while another was being derived from the one before."""


def save_dataset(store: Store, dataset: Dataset, *, after: int | None = None) -> Dataset:
    """Store the dataset, whose images are stored already. If it equals the newest version, that one is returned.

    With `after`, it must directly follow that version, or `OvertakenError` is raised.
    """
    index = VersionIndex(store, "dataset")
    if index.versions(dataset.name) and same_contents(newest := load_dataset(store, dataset.name), dataset):
        return newest
    manifest = DatasetManifest(
        classes=dataset.classes,
        concepts=dataset.concepts,
        metadata=list(dataset.metadata),
        splits=dataset.split_counts(),
        waiting=len(dataset.waiting.images) if dataset.waiting else 0,
        rows=_put_table(store, dataset.name, _to_table(dataset.whole())),
        created=now(),
        rendering=dataset.rendering,
        ordered=dataset.ordered,
        shortcut=dataset.shortcut,
        inputs=list(dataset.inputs),
        is_local=dataset.is_local,
    )
    if after is None:
        return replace(dataset, version=append_record(store, index.folder(dataset.name), manifest))
    version = index.following(dataset.name, after)
    if not write_record(store, index.key(dataset.name, version), manifest):
        raise OvertakenError(f"{dataset.name}@{version} was stored meanwhile. Run the same command again.")
    return replace(dataset, version=version)


def read_dataset_manifest(store: Store, name: str, version: int) -> DatasetManifest:
    return read_record(store, VersionIndex(store, "dataset").key(name, version), DatasetManifest)


def remove_rows(store: Store, dataset: Dataset, rows: list[int]) -> None:
    """Change a stored version, given whole, which only an erasure does. The caller collects its old table."""
    index, kept = VersionIndex(store, "dataset"), ~np.isin(np.arange(len(dataset.images)), rows)
    is_waiting = dataset.labels == UNKNOWN
    changes = {
        "rows": _put_table(store, dataset.name, _to_table(dataset).filter(kept)),
        "splits": {split: int((dataset.splits[kept & ~is_waiting] == split).sum()) for split in SPLITS},
        "waiting": int((kept & is_waiting).sum()),
    }
    manifest = read_dataset_manifest(store, dataset.name, dataset.version).model_copy(update=changes)
    store.replace(index.key(dataset.name, dataset.version), encode_record(manifest))


def every_dataset(store: Store) -> Iterator[Dataset]:
    """Each whole."""
    return (_load_whole(store, f"{name}@{version}") for name, version in VersionIndex(store, "dataset").every())


def load_dataset(store: Store, reference: str) -> Dataset:
    """Load NAME@N, or the newest version of NAME."""
    return _load_whole(store, reference).parted()


def _load_whole(store: Store, reference: str) -> Dataset:
    index = VersionIndex(store, "dataset")
    name, wanted = parse_reference(reference)
    version = index.find(name, wanted)
    manifest = read_dataset_manifest(store, name, version)
    file = pq.ParquetFile(pa.BufferReader(read_blob(store, manifest.rows)))
    names = file.schema_arrow.names

    def column(name: str) -> pa.ChunkedArray:
        pa.default_memory_pool().release_unused()  # of a million rows, it would keep some hundred megabytes
        return file.read([name], use_threads=False)[name]

    def of_readings(name: str) -> pa.ChunkedArray:
        return pc.list_flatten(column(f"readings:{name}"))

    def by_image(name: str) -> dict[str, list[str]]:
        cells = column(name).to_pylist() if name in names else []
        return {image: own for image, own in zip(images, cells, strict=False) if own is not None}

    readings = None
    if "readings:reader" in names:
        rows = np.arange(file.metadata.num_rows).repeat(pc.list_value_length(column("readings:reader")).to_numpy())
        readings = Readings(rows, of_readings("reader").to_pylist(), *_read_answers(of_readings, manifest))
    labels, values = _read_answers(column, manifest)
    images, groups = column("image").to_pylist(), column("copies").to_pylist() if "copies" in names else []
    return Dataset(
        name=name,
        version=version,
        classes=manifest.classes,
        concepts=manifest.concepts,
        images=images,
        paths=column("path").to_pylist(),
        subjects=column("subject").to_pylist() if "subject" in names else None,
        metadata={name: column(f"metadata:{name}").to_pylist() for name in manifest.metadata},
        marks=list(map(marks_from_text, column("marks").to_pylist())) if "marks" in names else None,
        labels=labels,
        concept_values=values,
        splits=np.array(SPLITS)[_positions(column("split"), SPLITS)],
        rendering=manifest.rendering,
        ordered=manifest.ordered,
        readings=readings,
        copies={image: group for image, group in zip(images, groups, strict=False) if group is not None},
        answered=by_image("answered"),
        corrected=by_image("corrected"),
        shortcut=manifest.shortcut,
        is_local=manifest.is_local,
        inputs={own: column(f"input:{own.name}").to_pylist() for own in manifest.inputs},
    )


def _read_answers(
    column: Callable[[str], pa.ChunkedArray], manifest: DatasetManifest
) -> tuple[NDArray[np.int64], NDArray[np.int8]]:
    """The labels and the concepts' values, of the rows or of the readings."""
    labels = _positions(column("label"), manifest.classes)
    values = np.empty((len(labels), len(manifest.concepts)), dtype=np.int8)
    for position, concept in enumerate(manifest.concepts):
        values[:, position] = column(f"concept:{concept.name}").cast(pa.int8()).fill_null(UNKNOWN).to_numpy()
    return labels, values


def _positions(names: pa.ChunkedArray, among: Sequence[str]) -> NDArray[np.int64]:
    return pc.index_in(names, pa.array(among, pa.string())).fill_null(UNKNOWN).to_numpy().astype(np.int64)


def _put_table(store: Store, name: str, table: pa.Table) -> str:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return put_blob(store, VersionIndex(store, "dataset").folder(name), sink.getvalue().to_pybytes(), ".parquet")


def _by_name(table: pa.Table) -> pa.Table:
    return table.select(sorted(table.column_names))


def _to_table(dataset: Dataset) -> pa.Table:
    text: dict[str, Any] = {
        "image": dataset.images,
        "path": dataset.paths,
        "label": [None if label == UNKNOWN else dataset.classes[label] for label in dataset.labels.tolist()],
        "split": dataset.splits.tolist(),
        **({} if dataset.subjects is None else {"subject": dataset.subjects}),
        **({"marks": list(map(marks_as_text, dataset.marks))} if dataset.marks and any(dataset.marks) else {}),
        **{f"metadata:{column}": values for column, values in dataset.metadata.items()},
    }
    columns = {name: pa.array(values, pa.string()) for name, values in text.items()}
    if dataset.copies:
        columns["copies"] = pa.array(list(map(dataset.copies.get, dataset.images)), pa.int64())
    if dataset.answered:
        for name, by_image in (("answered", dataset.answered), ("corrected", dataset.corrected)):
            columns[name] = pa.array(list(map(by_image.get, dataset.images)), pa.list_(pa.string()))
    columns |= _concept_columns(dataset.concepts, dataset.concept_values)
    for given, cells in dataset.inputs.items():
        columns[f"input:{given.name}"] = pa.array(cells, pa.string() if given.values else pa.float64())
    if readings := dataset.readings:  # as lists in their image's row, so that they go wherever it goes
        starts = pa.array(np.searchsorted(readings.rows, np.arange(len(dataset.images) + 1)), pa.int32())
        said = {
            "reader": pa.array(readings.readers, pa.string()),
            "label": pa.array(dataset.classes, pa.string()).take(readings.labels),
            **_concept_columns(dataset.concepts, readings.concept_values),
        }
        columns |= {f"readings:{name}": pa.ListArray.from_arrays(starts, own) for name, own in said.items()}
    return pa.table(columns)


def _concept_columns(concepts: list[Concept], values: NDArray[np.int8]) -> dict[str, pa.Array]:
    by_concept = zip(concepts, values.T, strict=True)
    return {f"concept:{concept.name}": pa.array(own > 0, mask=own == UNKNOWN) for concept, own in by_concept}
