"""Training one model to its end, with progress, and with checkpoints when that takes long."""

import logging

from dcbm.method.config import TrainConfig
from dcbm.progress import progress
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import digest
from dcbm.training.run import Finished, TrainingRun
from dcbm.training.tasks import Task

logger = logging.getLogger(__name__)


def fit(task: Task, config: TrainConfig) -> Finished:
    """Fine-tuning keeps a checkpoint after each epoch, and the same call goes on from it."""
    run, checkpoints = TrainingRun(task, config), _Checkpoints(task, config)
    checkpoints.resume(run)
    for epoch in progress("Training", range(run.epoch, config.epochs), unit="epoch"):
        run.advance(epoch + 1)
        if config.finetune:
            checkpoints.keep(run)
    finished = run.finish()
    checkpoints.clear()
    return finished


class _Checkpoints:
    def __init__(self, task: Task, config: TrainConfig) -> None:
        concepts = [concept.name for concept in task.dataset.concepts]
        self._store = task.store
        self._folder = f"checkpoints/{digest([task.dataset.reference, concepts, task.backbone.id, config.identity()])}"

    def resume(self, run: TrainingRun) -> None:
        if keys := self._keys():
            run.restore(read_blob(self._store, keys[-1]))
            logger.info("Going on from the checkpoint after epoch %d", run.epoch)

    def keep(self, run: TrainingRun) -> None:
        self.clear(sparing=put_blob(self._store, f"{self._folder}/{run.epoch:06}", run.checkpoint(), ".safetensors"))

    def clear(self, sparing: str | None = None) -> None:
        for key in self._keys():
            if key != sparing:
                self._store.delete(key)

    def _keys(self) -> list[str]:
        folders = [f"{self._folder}/{epoch}" for epoch in self._store.children(self._folder)]
        return [f"{folder}/{name}" for folder in folders for name in self._store.children(folder)]
