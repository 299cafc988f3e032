"""A backbone that learns: its trainable blocks, and the paper's augmentation."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageEnhance
from torch import Tensor, nn

from dcbm.backbones.backbone import load_backbone
from dcbm.backbones.features import Extractor, load_ahead
from dcbm.data.decoding import decode_image
from dcbm.data.images import read_image
from dcbm.errors import DCBMError
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import has_bfloat16
from dcbm.method.core.draws import uniform
from dcbm.training.tasks import Task

_BRIGHTNESS = 32 / 255
_SATURATION = 0.5
_WIDEST_CROP = 4 / 3


class LearningBackbone:
    def __init__(self, task: Task, config: TrainConfig, device: torch.device) -> None:
        self.backbone = load_backbone(task.store, task.backbone, device, as_published=True)
        self._task = task
        self._smallest_crop = config.smallest_crop
        splits = ("train", "val") if config.refit else ("train",)
        self._images = [task.dataset.images[row] for split in splits for row in task.dataset.rows_of(split)]
        self.choose_blocks(config)

    def choose_blocks(self, config: TrainConfig) -> None:
        self._learning = last_blocks(self.backbone, config.finetune)
        self.backbone.requires_grad_(False)
        self._learning.requires_grad_(True)

    def trainable(self) -> list[nn.Parameter]:
        return list(self._learning.parameters())

    def training_features(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        # Frozen blocks keep their batch statistics too.
        self.backbone.eval()
        self._learning.train()
        # Drawn here, because the threads that load images would draw in no fixed order.
        chances = uniform(len(self._images), 7, device=self.backbone.device).tolist()

        def load(row: int) -> Tensor:
            image = decode_image(
                read_image(self._task.store, self._images[row]), rendering=self._task.backbone.rendering
            )
            return self.backbone.prepare(augment(image, chances[row], self._smallest_crop))

        device = self.backbone.device
        for pixels in load_ahead(load, [batch.tolist() for batch in batches]):
            with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
                features = self.backbone(pixels)
            yield features

    def share_gradients(self, head: Iterable[Tensor]) -> None:
        pass

    def features(self, split: str) -> NDArray[np.float32]:
        """The features of a split's images as they are, from the backbone as it is now."""
        dataset = self._task.dataset
        extractor = Extractor(self.backbone.eval(), allow_bfloat16=True)
        return extractor(self._task.store, [dataset.images[row] for row in dataset.rows_of(split)]).numpy()

    def state(self) -> dict[str, Tensor]:
        return self._learning.state_dict()

    def restore(self, state: dict[str, Tensor]) -> None:
        self._learning.load_state_dict(state)


def augment(image: Image.Image, chances: Sequence[float], smallest_crop: float) -> Image.Image:
    """A random crop, flip and colour jitter, decided by seven numbers from 0 to 1."""
    area, aspect, left, top, flip, brightness, saturation = chances
    side = (smallest_crop + area * (1 - smallest_crop)) ** 0.5
    stretch = min(_WIDEST_CROP, 1 / smallest_crop) ** (aspect - 0.5)  # a mild crop keeps shapes as well as sizes
    width = max(1, round(image.width * min(1, side * stretch)))
    height = max(1, round(image.height * min(1, side / stretch)))
    x, y = round(left * (image.width - width)), round(top * (image.height - height))
    image = image.crop((x, y, x + width, y + height))
    if flip < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    image = ImageEnhance.Brightness(image).enhance(1 + _BRIGHTNESS * (2 * brightness - 1))
    return ImageEnhance.Color(image).enhance(1 + _SATURATION * (2 * saturation - 1))


def last_blocks(backbone: nn.Module, count: int | str) -> nn.Module:
    """The last `count` blocks, and the loose layers after the first of them."""
    if isinstance(count, str):
        return backbone
    parts = list(_parts(backbone))
    starts = [position for position, (_, is_block) in enumerate(parts) if is_block]
    if count > len(starts):
        raise DCBMError(f"finetune is {count}, but this backbone has {len(starts)} blocks. Give fewer, or 'all'.")
    return nn.ModuleList(part for part, _ in parts[starts[-count] :])


def _parts(module: nn.Module) -> Iterator[tuple[nn.Module, bool]]:
    """A network's pieces in order. A block is a piece of several layers that holds no further stack of blocks."""
    for child in module.children():
        if any(_is_stack(inner) for inner in child.modules()):
            yield from _parts(child)
        elif any(True for _ in child.parameters()):
            yield child, _is_compound(child)


def _is_compound(module: nn.Module) -> bool:
    return sum(name.endswith("weight") and value.dim() > 1 for name, value in module.named_parameters()) > 1


def _is_stack(module: nn.Module) -> bool:
    """Holds several compound pieces of one kind, as a transformer's encoder or a ResNet's stage does."""
    kinds = [type(child) for child in module.children() if _is_compound(child)]
    return len(kinds) > len(set(kinds))
