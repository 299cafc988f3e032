"""Training one model to its end, with progress, and with checkpoints when that takes long."""

import logging
from collections.abc import Callable

from dcbm.method.config import TrainConfig
from dcbm.progress import progress
from dcbm.training.checkpoints import Checkpoint, Checkpoints, Rung
from dcbm.training.run import Finished, TrainingRun
from dcbm.training.tasks import Task

logger = logging.getLogger(__name__)


def fit(task: Task, config: TrainConfig, on_epoch: Callable[[Rung], None] | None = None) -> Finished:
    """Fine-tuning keeps a checkpoint after each epoch, and the same call goes on from it."""
    run, checkpoints = TrainingRun(task, config), Checkpoints.of_training(task, config)
    if saved := checkpoints.newest():
        _, states = saved
        if checkpoints.restore([run], states):
            logger.info("Going on from the checkpoint after epoch %d", run.epoch)
        else:
            run = TrainingRun(task, config)
    for epoch in progress("Training", range(run.epoch, config.epochs), unit="epoch"):
        run.advance(epoch + 1)
        if on_epoch:
            on_epoch(Rung(epoch=run.epoch, scores=run.scores()))
        if config.finetune:
            checkpoints.save([run], Checkpoint())
    finished = run.finish()
    checkpoints.delete()
    return finished
