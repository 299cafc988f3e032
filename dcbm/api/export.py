"""`dcbm export` and `dcbm import-model`."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from dcbm.common.extras import require_extra
from dcbm.data.dataset import load_dataset
from dcbm.errors import DCBMError
from dcbm.evaluation.runs import evaluate_bundle
from dcbm.export.archive import store_archive, write_archive
from dcbm.export.onnx_file import to_onnx
from dcbm.models.bundles import Bundle, load_bundle
from dcbm.options.base import takes_options
from dcbm.options.models import ExportOptions, ImportModelOptions
from dcbm.report.card import render_card
from dcbm.store.base import Store
from dcbm.store.blobs import read_blob
from dcbm.store.workspace import open_workspace

_CLOSED_TO_OTHERS = 0o660  # the umask decides what the group may do


@dataclass(frozen=True)
class ExportedModel:
    path: str
    model: str
    bytes: int
    largest_difference: float | None  # between the probabilities of an ONNX file and of the model

    def __fspath__(self) -> str:
        return self.path


@dataclass(frozen=True)
class ImportedModel:
    model: str  # NAME@N in this workspace
    created: bool  # False if the same archive was imported before


@takes_options
def export_model(model: str, file: str | os.PathLike[str], *, options: ExportOptions) -> ExportedModel:
    """Write a model as one file: `.onnx`, or a `.zip` archive for `import_model`. `intended_use` goes in its card."""
    path, store = Path(file).expanduser().absolute(), open_workspace(options.workspace)
    if path.suffix.lower() not in (".onnx", ".zip"):
        raise DCBMError(f"{file} must end in .onnx, or in .zip for an archive that another workspace loads.")
    if is_onnx := path.suffix.lower() == ".onnx":
        require_extra("onnx")
        if options.intended_use:
            raise DCBMError("An ONNX file has no card. Leave out --intended-use, or export a .zip.")
    bundle, difference = load_bundle(store, model), None
    with _whole_or_not_at_all(path) as output:
        if is_onnx:
            data, difference = to_onnx(store, bundle)
            output.write(data)
        else:
            write_archive(store, bundle, _card(store, bundle, options.intended_use), output)
    return ExportedModel(str(path), bundle.reference, path.stat().st_size, difference)


@takes_options
def import_model(file: str | os.PathLike[str], *, options: ImportModelOptions) -> ImportedModel:
    """Store the model of an archive as the next version of `name`, by default of the name that it had."""
    name, version, created = store_archive(open_workspace(options.workspace), Path(file).expanduser(), options.name)
    return ImportedModel(f"{name}@{version}", created)


def _card(store: Store, bundle: Bundle, intended_use: str | None) -> bytes:
    if bundle.manifest.card:
        if intended_use:
            raise DCBMError(f"{bundle.reference} keeps the card that it came with. Leave out --intended-use.")
        return read_blob(store, bundle.manifest.card)
    split = "test" if len(load_dataset(store, bundle.manifest.dataset).rows_of("test")) else "val"
    return render_card(store, bundle, evaluate_bundle(store, bundle, split), intended_use)[0].encode()


@contextmanager
def _whole_or_not_at_all(path: Path) -> Iterator[IO[bytes]]:
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        try:
            with open(draft, "xb", opener=partial(os.open, mode=_CLOSED_TO_OTHERS)) as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise DCBMError(f"Cannot write {path}: {error.strerror}. Choose another file.") from error
