"""One training run, on cached features or fine-tuning. `train` and every trial go through it."""

from dataclasses import dataclass, replace

import safetensors.torch
import torch

from dcbm.backbones.backbone import BackboneRecord, store_backbone
from dcbm.method.config import TrainConfig
from dcbm.method.devices import best_device
from dcbm.method.fit.choices import finish_network, score_network
from dcbm.method.fit.trainer import Trainer, section
from dcbm.method.fitted import FittedModel
from dcbm.method.metrics import Scores
from dcbm.method.rows import Rows, TrainingData
from dcbm.training.finetuning import LearningBackbone
from dcbm.training.tasks import Task


@dataclass(frozen=True)
class Finished:
    """A model that is ready to be stored, and the rows as its own backbone sees them."""

    model: FittedModel
    backbone: BackboneRecord
    problem: TrainingData


class TrainingRun:
    """`problem` is `task.problem()` on the device; runs on one task may share it."""

    def __init__(self, task: Task, config: TrainConfig, problem: TrainingData | None = None) -> None:
        self.task = task
        self.config = config
        self._problem = task.problem().to(best_device()) if problem is None else problem
        if not config.family.uses_concepts:
            self._problem = self._problem.without_concepts()
        device = self._problem.train.features.device
        self._backbone = LearningBackbone(task, config, device) if config.finetune else None
        self._trainer = Trainer(self._problem, config, self._backbone)
        self._epoch_of_features = {"train": 0, "val": 0}

    @property
    def epoch(self) -> int:
        return self._trainer.epoch

    def advance(self, to_epoch: int | None = None) -> None:
        """Train up to that epoch, by default the last. Raises `DivergedError`."""
        while self.epoch < min(self.config.epochs, to_epoch or self.config.epochs):
            self._trainer.run_epoch()

    def scores(self) -> Scores:
        """On validation rows, uncalibrated."""
        self._settle()
        return score_network(self._trainer.network, self._current("val").val)

    def checkpoint(self, *, resumable: bool = True) -> bytes:
        """As safetensors. One that is not `resumable` is a third the size, and good only for `finish`."""
        state = self._trainer.state()
        if self._backbone:
            state |= {f"backbone.{name}": value for name, value in self._backbone.state().items()}
        kept = (name for name in state if resumable or not name.startswith("optimizer."))
        return safetensors.torch.save({name: state[name].cpu().contiguous() for name in kept})

    def restore(self, checkpoint: bytes) -> None:
        state = safetensors.torch.load(checkpoint)
        self._trainer.restore(state)
        if self._backbone:
            self._backbone.restore(section(state, "backbone"))

    def rows(self, split: str) -> Rows:
        """A split as this run's model would see it."""
        rows = self.task.rows(split)
        features = torch.from_numpy(self._backbone.features(split)) if self._backbone else rows.features
        return Rows(features, rows.labels, rows.concepts[:, : len(self._problem.concepts)])

    def fitted(self) -> FittedModel:
        """The model, calibrated and decoupled. Stores nothing."""
        self._settle()
        return finish_network(self._trainer.network, self._current("train", "val"), self.config).cpu()

    def finish(self) -> Finished:
        """A fine-tuned backbone is copied into the workspace."""
        model = self.fitted()
        record = store_backbone(self.task.store, self._backbone.backbone) if self._backbone else self.task.backbone
        return Finished(model, record, self._problem.to("cpu"))

    @torch.no_grad()
    def _settle(self) -> None:
        if self.config.family.has_second_stage:
            self.config.family.fit_second_stage(self._trainer.network.eval(), self._current("train", "val"))

    def _current(self, *splits: str) -> TrainingData:
        """The problem, with those splits' features brought up to date with a backbone that learns."""
        for split in splits:
            if self._backbone and self._epoch_of_features[split] != self.epoch:
                rows = getattr(self._problem, split)
                features = torch.from_numpy(self._backbone.features(split)).to(rows.features.device)
                self._problem = replace(self._problem, **{split: replace(rows, features=features)})
                self._epoch_of_features[split] = self.epoch
        return self._problem
