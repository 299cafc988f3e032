"""A backbone of which several workers hold a copy. Each passes a share of every batch through its own.

All then compute the small head on the whole batch, with the same random numbers, so the result is that of one worker.
Only batch normalisation on a CPU, and the backbone's own dropout, see the shares apart.
"""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, distributed, nn

from dcbm.method.core.config import TrainConfig
from dcbm.training.finetuning import LearningBackbone
from dcbm.training.tasks import Task

_MIN_SHARE = 2  # rows, for batch normalisation


class SharedBackbone(LearningBackbone):
    def __init__(self, task: Task, config: TrainConfig, device: torch.device) -> None:
        super().__init__(task, config, device)
        self._rank, self._workers = distributed.get_rank(), distributed.get_world_size()
        if device.type == "cuda":
            from timm.layers import convert_sync_batchnorm

            # torch's own converter would drop the activations that timm keeps inside its normalisation layers.
            convert_sync_batchnorm(self.backbone)
            self.choose_blocks(config)

    def training_features(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        shares = [self._shares(batch) for batch in batches]
        own = [parts[self._rank % len(parts)] for parts in shares]
        for features, parts in zip(super().training_features(own), shares, strict=True):
            if len(parts) == 1:  # too few rows to share out: each takes them all, and its part of their gradient
                yield features.detach() + (features - features.detach()) / self._workers
                continue
            start, rows = sum(map(len, parts[: self._rank])), sum(map(len, parts))
            placed = nn.functional.pad(features, (0, 0, start, rows - start - len(features)))
            whole = placed.detach().clone()
            distributed.all_reduce(whole)
            yield whole + (placed - placed.detach())

    def share_gradients(self, head: Iterable[Tensor]) -> None:
        """The head's are the same on all workers but for rounding, which would add up."""
        own = [(value.grad, 1) for value in self.trainable()] + [(value.grad, self._workers) for value in head]
        gradients = [(gradient, copies) for gradient, copies in own if gradient is not None]
        flat = torch.cat([gradient.flatten() for gradient, _ in gradients])
        distributed.all_reduce(flat)
        sizes = [gradient.numel() for gradient, _ in gradients]
        for (gradient, copies), total in zip(gradients, flat.split(sizes), strict=True):
            gradient.copy_(total.view(gradient.shape) / copies)

    def _shares(self, batch: Tensor) -> tuple[Tensor, ...]:
        return batch.tensor_split(self._workers) if len(batch) >= _MIN_SHARE * self._workers else (batch,)
