"""A model version as a ZIP file: its manifest, its weights, its backbone's and its card."""

import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from pydantic_core import from_json

from dcbm.backbones.record import BackboneRecord
from dcbm.data.erasures import read_erased
from dcbm.errors import DamagedError, DCBMError, NotFoundError
from dcbm.export.checks import check_model
from dcbm.models.bundles import Bundle, ModelManifest, read_manifest
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob, sha256
from dcbm.store.claims import adding
from dcbm.store.records import Record, append_record, encode_record, parse_record
from dcbm.store.versions import ELSEWHERE, VersionIndex, check_name, parse_reference

_MANIFEST, _WEIGHTS, _BACKBONE, _CARD = "model.json", "weights.safetensors", "backbone.safetensors", "README.md"
_MAX_EXPANSION = 4  # for one that was packed again with compression
_SMALL_BYTES = 50_000_000


class ArchiveManifest(Record):
    FORMAT = "dcbm.archive"

    model: str  # NAME@N, where it was exported
    manifest: ModelManifest


def write_archive(store: Store, bundle: Bundle, card: bytes, file: IO[bytes]) -> None:
    """What is about single rows stays behind: out-of-fold answers, and the images that show the gaps.

    So does the path of a backbone's folder.
    """
    manifest = bundle.manifest.without_gap_images(lambda image: True)
    changes = {
        "backbone": _without_path(manifest.backbone),
        "base_backbone": _without_path(manifest.base_backbone),
        "held_out": None,
        "sweep": None,
        "based_on": None,
        "card": f"{sha256(card)}.md",
    }
    packed = ArchiveManifest(model=bundle.reference, manifest=manifest.model_copy(update=changes))
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, encode_record(packed))
        archive.writestr(_CARD, card)
        archive.writestr(_WEIGHTS, read_blob(store, manifest.weights))
        archive.writestr(_BACKBONE, read_blob(store, manifest.backbone.weights))


def _without_path(backbone: BackboneRecord) -> BackboneRecord:
    return backbone.model_copy(update={"name": backbone.public_name})


def store_archive(store: Store, path: Path, name: str | None) -> tuple[str, int, bool]:
    """The model's name and version here, and whether that is new. Everything is checked before the first write."""
    packed, files = _read(path)
    name, manifest = check_name(name or parse_reference(packed.model)[0]), packed.manifest
    check_model(store, manifest, files[_WEIGHTS], files[_BACKBONE], str(path))
    with adding(store, "models", "", f"an import of the model {name}"):
        if read_erased(store).has(sha256(files[_WEIGHTS])):
            raise DCBMError(f"The model in {path} remembers a subject who has been erased here. Export it again.")
        return name, *_store(store, name, manifest, files)


def _store(store: Store, name: str, manifest: ModelManifest, files: dict[str, bytes]) -> tuple[int, bool]:
    index = VersionIndex(store, "model")
    folder = index.folder(name)
    backbone = manifest.backbone.model_copy(
        update={"weights": put_blob(store, "backbones", files[_BACKBONE], ".safetensors")}
    )
    manifest = manifest.model_copy(
        update={
            "dataset": manifest.dataset.removesuffix(ELSEWHERE) + ELSEWHERE,
            "backbone": backbone,
            "weights": put_blob(store, folder, files[_WEIGHTS], ".safetensors"),
            "card": put_blob(store, folder, files[_CARD], ".md"),
            "held_out": None,
            "erasures": [0] * len(manifest.erasures),  # they were another workspace's
        }
    )
    for version in index.versions(name):
        with suppress(DamagedError):
            if encode_record(read_manifest(store, name, version)) == encode_record(manifest):
                return version, False
    return append_record(store, folder, manifest), True


def _read(path: Path) -> tuple[ArchiveManifest, dict[str, bytes]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [archive.getinfo(name) for name in (_MANIFEST, _WEIGHTS, _BACKBONE, _CARD)]
            if sum(member.file_size for member in members) > _SMALL_BYTES + _MAX_EXPANSION * path.stat().st_size:
                raise zipfile.BadZipFile
            files = {member.filename: archive.read(member) for member in members}
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {path}. Check the path.") from None
    except OSError as error:
        raise DCBMError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, ValueError):
        raise DamagedError(
            f"{path} is not a whole archive of a model. Make one with: dcbm export MODEL model.zip"
        ) from None
    try:
        from_json(files[_MANIFEST], allow_inf_nan=False)  # unlike Python's own parser, this one limits the nesting
    except ValueError as error:
        raise DamagedError(f"{_MANIFEST} in {path} cannot be read: {error}. Export the model again.") from None
    packed = parse_record(files[_MANIFEST], ArchiveManifest, f"{_MANIFEST} in {path}")
    manifest = packed.manifest
    for member, key in ((_WEIGHTS, manifest.weights), (_BACKBONE, manifest.backbone.weights), (_CARD, manifest.card)):
        if sha256(files[member]) != PurePosixPath(key or "").stem:
            raise DamagedError(f"{member} in {path} does not match its checksum. Export the model again.")
    return packed, files
