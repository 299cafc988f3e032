"""Keeping the user's own module in the workspace, under a name that works wherever a backbone's does."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dcbm.backbones.backbone import Backbone, checked_weights, probe_pixels, store_backbone
from dcbm.backbones.fetching import check_size, name_key
from dcbm.backbones.from_module import ModuleNetwork
from dcbm.backbones.networks import Preprocessing, UnfitBackboneError
from dcbm.backbones.record import BackboneRecord
from dcbm.errors import DCBMError
from dcbm.method.core.devices import seeded
from dcbm.store.base import Store
from dcbm.store.claims import adding
from dcbm.store.records import read_record, write_record
from dcbm.store.versions import check_name

_IMAGENET: dict[str, Any] = {"input_size": (3, 224, 224), "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}

logger = logging.getLogger(__name__)


def backbone_name(store: Store, backbone: str | nn.Module | None) -> str | None:
    """A module is stored first."""
    return store_module(store, backbone) if isinstance(backbone, nn.Module) else backbone


def store_module(
    store: Store,
    module: nn.Module,
    name: str | None = None,
    size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> str:
    """Returns the name. What is not given comes from a timm module's own card, or else is ImageNet's."""
    if not isinstance(module, nn.Module):
        raise DCBMError(f"The backbone must be a torch.nn.Module, not a {type(module).__name__}.")
    name = name and check_name(name)
    usual = _IMAGENET | getattr(module, "pretrained_cfg", {})
    preprocessing = Preprocessing(
        check_size(usual["input_size"][-1] if size is None else size),
        _by_channel("mean", usual["mean"] if mean is None else mean, -torch.inf),
        _by_channel("std", usual["std"] if std is None else std, 0),
    )
    traced = _traced(module, preprocessing)
    with adding(store, "models", "", "the storing of a backbone"):
        record = store_backbone(store, *traced)
        name = name or f"{record.name}-{record.id[:8]}"
        write_record(store, name_key(name), record.model_copy(update={"name": name}))
    if read_record(store, name_key(name), BackboneRecord).id != record.id:
        raise DCBMError(f"The name {name!r} belongs to another backbone in this workspace. Choose a new one.")
    size, mean, std = preprocessing.size, preprocessing.mean, preprocessing.std
    logger.info("The backbone %s sees images of %d pixels, with mean %s and std %s.", name, size, mean, std)
    return name


def _by_channel(what: str, values: Any, above: float) -> tuple[float, ...]:
    try:
        numbers = tuple(float(value) for value in values)
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) != 3 or not all(above < number <= 1 for number in numbers):
        raise DCBMError(f"`{what}` takes three numbers, for red, green and blue from 0 to 1, not {values!r:.100}.")
    return numbers


def _traced(module: nn.Module, preprocessing: Preprocessing) -> tuple[Backbone, bytes]:
    kind, size = type(module).__name__, preprocessing.size
    try:
        with seeded(0), torch.no_grad():
            original = copy.deepcopy(module).to("cpu", torch.float32).eval()  # the caller's stays as it is
            images = probe_pixels(size, rows=3).permute(0, 3, 1, 2) / 255
            if not isinstance(result := original(images.clone()), Tensor):
                raise UnfitBackboneError(f"it returns a {type(result).__name__}, and not a tensor.")
            backbone = Backbone(kind, ModuleNetwork.trace(original, images), preprocessing)
            return backbone, checked_weights(backbone, original)
    except Exception as error:  # whatever the user's code raises, or torch.export
        cause = str(error).strip().partition("\n")[0][:300]
        raise DCBMError(
            f"Cannot use the module {kind}: {cause}\n"
            f"It must map images [rows, 3, {size}, {size}] to one tensor [rows, features], and torch.export must be "
            "able to trace it. dcbm.add_backbone takes another size. Or run it yourself, and import its features."
        ) from error
