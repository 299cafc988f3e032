"""Training one model to its end, with progress, and with checkpoints when that takes long."""

import logging
from collections.abc import Callable

from torch import distributed

from dcbm.common.progress import progress
from dcbm.method.core.config import TrainConfig
from dcbm.training.checkpoints import Checkpoint, Checkpoints, Rung
from dcbm.training.run import Finished, TrainingRun
from dcbm.training.tasks import Task

logger = logging.getLogger(__name__)


def fit(task: Task, config: TrainConfig, on_epoch: Callable[[Rung], None] | None = None) -> Finished:
    finished = train_to_end(task, config, on_epoch).finish()
    Checkpoints.of_training(task, config).delete()
    return finished


def train_to_end(
    task: Task, config: TrainConfig, on_epoch: Callable[[Rung], None] | None = None, shared: bool = False
) -> TrainingRun:
    """Fine-tuning keeps a checkpoint after each epoch, and the same call goes on from it."""
    run, checkpoints = TrainingRun(task, config, shared=shared), Checkpoints.of_training(task, config)
    some_are_stored = config.finetune and any(task.store.files("checkpoints"))
    if saved := checkpoints.newest():
        _, states = saved
        if not checkpoints.restore([run], states):
            run = TrainingRun(task, config, shared=shared)
    if run.epoch:
        logger.info("Going on from the checkpoint after epoch %d", run.epoch)
    elif some_are_stored:
        logger.info("Starting afresh: the stored checkpoints are of other settings, of an older release, or damaged.")
    epochs, is_first = range(run.epoch, config.epochs), not (shared and distributed.get_rank())
    for epoch in epochs if shared else progress("Training", epochs, unit="epoch"):
        run.advance(epoch + 1)
        if on_epoch and is_first:
            on_epoch(Rung(epoch=run.epoch, scores=run.scores()))
        if config.finetune and is_first:
            checkpoints.save([run], Checkpoint())
    if shared:
        distributed.barrier()  # so that the first deletes no checkpoint that another has yet to read
    return run
