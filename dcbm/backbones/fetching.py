"""Finding a backbone by name. Its weights are copied into the workspace once, so nothing later needs the hub."""

import logging
import re
from pathlib import Path

from dcbm.backbones.backbone import Backbone, checked_weights, load_backbone, probe_pixels, store_backbone
from dcbm.backbones.from_module import ModuleNetwork
from dcbm.backbones.from_transformers import TransformersNetwork
from dcbm.backbones.hubs import download
from dcbm.backbones.networks import Preprocessing, Unchanged, UnfitBackboneError
from dcbm.backbones.reading import offered_reading
from dcbm.backbones.record import HUB_NAME, BackboneRecord
from dcbm.data.scans import Rendering
from dcbm.errors import DCBMError
from dcbm.method.core.devices import seeded
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob
from dcbm.store.claims import adding
from dcbm.store.records import digest, read_record, write_record

DEFAULT_BACKBONE = "facebook/dinov2-small"

_MIN_SIZE, _MAX_SIZE = 16, 1024  # decoding keeps no more than that of a large image
_SIZED = re.compile(r"(.+)@([0-9]{1,9})(?:px)?")

logger = logging.getLogger(__name__)


def backbone_for(store: Store, name: str | None, rendering: Rendering) -> BackboneRecord:
    """The backbone that a dataset is seen through."""
    if not (width := rendering.vector_width):
        return fetch_backbone(store, name).with_rendering(rendering)
    if name:
        raise DCBMError(f"The dataset holds features and no images, so it takes no backbone. Leave out {name!r}.")
    return BackboneRecord(
        name=f"{width:,} given features",
        family=Unchanged.family,
        config={},
        weights=put_blob(store, "backbones", Unchanged.rebuild({}, b"").export(), ".safetensors"),
        preprocessing=Preprocessing(0, (), (), rendering=rendering),
        width=width,
    )


def fetch_backbone(store: Store, name: str | None = None) -> BackboneRecord:
    """Find a backbone by its name or folder, with any @SIZE. A name keeps what the workspace first saw under it."""
    name = name or DEFAULT_BACKBONE
    source, size = _without_size(name)
    if Path(source).expanduser().is_dir():
        folder = str(Path(source).expanduser())
        # A folder such as anna/model must not pass for a name on a hub, which exports would give in full.
        return _download(store, f"./{folder}" if HUB_NAME.fullmatch(folder) else folder, size)
    sized = name if size is None else f"{source}@{size}px"
    key = name_key(sized)
    if store.exists(key) and TransformersNetwork.may_be_misread(read_record(store, key, BackboneRecord).config):
        key = name_key(f"{sized} as its processor reads images")
    if not store.exists(key):
        logger.info("Fetching the backbone %s", name)
        with adding(store, "models", "", f"the download of {name}"):
            write_record(store, key, _download(store, source, size))
    return read_record(store, key, BackboneRecord)


def offering_blocks(store: Store, record: BackboneRecord) -> BackboneRecord:
    """That backbone with every block that it can be read by, or as it is if it shows no stages."""
    if record.reading or record.rendering.vector_width:
        return record.with_all_blocks()
    key = name_key(f"{record.id} with all its blocks")
    if not store.exists(key):
        backbone = load_backbone(store, record)
        reading = offered_reading(backbone.network, backbone.normalise(probe_pixels(backbone.size)))
        write_record(store, key, record.with_reading(reading) if reading else record)
    offered = read_record(store, key, BackboneRecord)  # stored under an id, which says neither of these
    return offered.model_copy(update={"name": record.name}).with_rendering(record.rendering)


def at_size(name: str | None, record: BackboneRecord, size: int) -> str | None:
    """The name of that backbone for another size of image; None if it has this one."""
    if size == record.preprocessing.size:
        return None
    if record.family == ModuleNetwork.family:
        raise DCBMError(f"{name} was stored for {record.preprocessing.size} pixels. Add it again for each size.")
    return f"{_without_size(name or DEFAULT_BACKBONE)[0]}@{check_size(size)}px"


def name_key(name: str) -> str:
    return f"backbones/names/{digest(name)}.json"


def check_size(size: int) -> int:
    if not (isinstance(size, int) and _MIN_SIZE <= size <= _MAX_SIZE):
        raise DCBMError(f"A backbone's input size is from {_MIN_SIZE} to {_MAX_SIZE} pixels, not {size!r}.")
    return size


def _without_size(name: str) -> tuple[str, int | None]:
    match = None if Path(name).expanduser().is_dir() else _SIZED.fullmatch(name)
    return (match[1], check_size(int(match[2]))) if match else (name, None)


def _download(store: Store, source: str, size: int | None) -> BackboneRecord:
    name = source if size is None else f"{source}@{size}px"
    try:
        # Unused layers that the checkpoint lacks start at random, and would otherwise change the backbone's id.
        with seeded(0):
            backbone = Backbone(name, *download(source, size))
            weights = checked_weights(backbone, backbone.network)
    except UnfitBackboneError as error:
        raise DCBMError(
            f"Cannot use the backbone {name!r}: {error}\n"
            "Check that its files are whole. If its makers load it with code of their own, do the same in Python and "
            "give the module to dcbm.add_backbone."
        ) from error
    except Exception as error:  # three libraries and their HTTP clients, with no base class in common
        cause = str(error).strip().partition("\n")[0]
        raise DCBMError(
            f"Cannot load the backbone {name!r}: {cause}\n"
            f"Check the name{'' if size is None else ' and the size'}, and that its hub (such as huggingface.co) can "
            "be reached; a gated model needs HF_TOKEN. "
            "Without a network, give --backbone a local folder that holds an image model."
        ) from error
    return store_backbone(store, backbone, weights)
