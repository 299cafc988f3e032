"""timm's networks, by architecture, from any repository or from a folder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from dcbm.backbones.networks import Network, Preprocessing, UnfitBackboneError
from dcbm.common.words import counted, joined

_CLASSIFIER = re.compile(r"head|classif|fc|last_linear|aux", re.IGNORECASE)
_LAYER_SCALE = ".ls1.gamma"
_LOADING_ARGUMENTS = {"pretrained", "checkpoint_path"}


class TimmNetwork(Network):
    family = "timm"

    @classmethod
    def download(cls, name: str, size: int | None, published: dict[str, Any]) -> tuple[Network, Preprocessing]:
        import timm

        source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}" if "/" in name else name
        arguments = {key: value for key, value in (published.get("model_args") or {}).items() if key != "num_classes"}
        usual = timm.models.get_pretrained_cfg(published["architecture"].partition(".")[0])
        if size and ("img_size" in arguments or (usual and usual.fixed_input_size)):
            arguments["img_size"] = size
        network = _load_whole(source, arguments)
        card = network.pretrained_cfg
        size = size or card["input_size"][-1]
        architecture = f"{card['architecture']}.{card.get('tag') or ''}"
        if not architecture.endswith(".") and architecture not in timm.list_pretrained():
            architecture = f"{card['architecture']}."  # a publisher's own tag means nothing to timm
        # Rebuilding starts from timm's card for the architecture, and not from the publisher's.
        usual = timm.models.get_pretrained_cfg(architecture.rstrip("."))
        if card.get("fixed_input_size") and not (usual and tuple(usual.input_size[1:]) == (size, size)):
            arguments.setdefault("img_size", size)
        loaded = cls(network.eval(), {"architecture": architecture})
        # Arguments that change nothing are not kept, so that the same network has one id, and one cache.
        if arguments and not loaded._is_rebuilt_alike(size):
            loaded.config["model_args"] = arguments
        return loaded, Preprocessing(size, tuple(card["mean"]), tuple(card["std"]))

    @torch.no_grad()
    def _is_rebuilt_alike(self, size: int) -> bool:
        images = torch.randn(1, 3, size, size)
        try:
            return torch.equal(self.rebuild(self.config, self.export()).eval()(images), self(images))
        except (RuntimeError, AssertionError):  # timm asserts the size
            return False

    @classmethod
    def rebuild(cls, config: dict[str, Any], weights: bytes) -> Network:
        import timm

        architecture, arguments = config["architecture"].rstrip("."), config.get("model_args", {})
        if ":" in architecture or not timm.is_model(architecture):  # timm would follow a name such as hf-hub:REPO
            raise UnfitBackboneError(f"The backbone {architecture[:200]!r} is none of this timm's architectures.")
        if refused := arguments.keys() & _LOADING_ARGUMENTS:
            raise UnfitBackboneError.fetching(refused)
        network = timm.create_model(architecture, num_classes=0, **arguments)
        network.load_state_dict(safetensors.torch.load(weights))
        return cls(network, config)


@dataclass
class _Mismatch:
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)


def _load_whole(source: str, arguments: dict[str, Any]) -> Any:
    """Adds to `arguments` what the checkpoint shows that the network needs."""
    import timm

    with _watching_loads() as mismatch:
        try:
            network = timm.create_model(source, pretrained=True, num_classes=0, **arguments)
        except RuntimeError:
            if not (mismatch.missing or mismatch.unexpected):
                raise
            network = None
    if "init_values" not in arguments and any(key.endswith(_LAYER_SCALE) for key in mismatch.unexpected):
        # UNI and others leave this to their READMEs. It only creates the layers, which the checkpoint then fills.
        arguments["init_values"] = 1e-5
        del network
        return _load_whole(source, arguments)
    if mismatch.missing:
        raise UnfitBackboneError.lacking(mismatch.missing)
    unplaced = [key for key in mismatch.unexpected if network is None or not _CLASSIFIER.match(key)]
    if unplaced:
        raise UnfitBackboneError(
            f"the network that its config.json describes has no place for {counted(len(unplaced), 'weight')} of its "
            f"checkpoint ({joined(unplaced)}), so its features would be wrong."
        )
    return network


@contextmanager
def _watching_loads() -> Iterator[_Mismatch]:
    """timm forgives any mismatch once the classifier is left out, and does not hand it back."""
    mismatch, hooks = _Mismatch(), {}

    def note(_: nn.Module, keys: Any) -> None:
        mismatch.missing, mismatch.unexpected = keys.missing_keys, keys.unexpected_keys

    def watch(parent: nn.Module, *_: object) -> None:
        if parent not in hooks:
            hooks[parent] = parent.register_load_state_dict_post_hook(note)

    watcher = nn.modules.module.register_module_module_registration_hook(watch)
    try:
        yield mismatch
    finally:
        for hook in (watcher, *hooks.values()):
            hook.remove()
