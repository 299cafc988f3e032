"""Checking a stored version's files without building it, and so without torch."""

from pydantic import BaseModel

from dcbm.store.base import Store
from dcbm.store.blobs import read_blob
from dcbm.store.records import Record, read_record
from dcbm.store.versions import VersionIndex


class _Weighted(BaseModel):
    weights: str


class ModelFiles(Record):
    """The part of a manifest that names them."""

    FORMAT = "dcbm.model"

    weights: str
    backbone: _Weighted


def verify_files(store: Store, name: str, version: int) -> None:
    files = read_record(store, VersionIndex(store, "model").key(name, version), ModelFiles)
    read_blob(store, files.weights)
    read_blob(store, files.backbone.weights)
