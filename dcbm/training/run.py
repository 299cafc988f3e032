"""One training run, on cached features or fine-tuning. `train` and every trial go through it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import safetensors.torch
import torch

from dcbm.backbones.backbone import store_backbone
from dcbm.backbones.record import BackboneRecord
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.decisions import set_decisions
from dcbm.method.core.devices import best_device
from dcbm.method.core.family import Candidates, Judged
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.method.core.stack import train_together
from dcbm.method.core.trainer import DivergedError, Trainer, section
from dcbm.method.families import family_of
from dcbm.training.finetuning import LearningBackbone
from dcbm.training.sharing import SharedBackbone
from dcbm.training.tasks import Task, cross_fit_folds


@dataclass(frozen=True)
class Finished:
    """A model that is ready to be stored, and the rows as its own backbone sees them."""

    model: FittedModel
    backbone: BackboneRecord
    problem: TrainingData


class TrainingRun:
    """`problem` is `task.problem(...)` on the device; runs on one task may share it.

    It trains each member of each of the family's candidates. Most families have one of each. A `shared` run is one
    of several copies of a fine-tuning, in a process group of torch's.
    """

    def __init__(
        self, task: Task, config: TrainConfig, problem: TrainingData | None = None, shared: bool = False
    ) -> None:
        self.task = task
        self.config = config
        self._family = family_of(config)
        if problem is None:
            problem = task.problem(cross_fit_folds(task.dataset, config)).to(best_device())
        self._problem = problem if self._family.uses_concepts else problem.without_concepts()
        device = self._problem.train.features.device
        self._backbone = (
            (SharedBackbone if shared else LearningBackbone)(task, config, device) if config.finetune else None
        )
        self._candidates = [
            [
                Trainer(self._family, data, candidate.of_member(member), self._backbone)
                for member, data in enumerate(self._problem.members)
            ]
            for candidate in self._family.candidates(config, self._problem)
        ]
        self.trainers = [trainer for members in self._candidates for trainer in members]
        self._epoch_of_features = {"train": 0, "val": 0}

    @property
    def epoch(self) -> int:
        return self.trainers[0].epoch

    @property
    def failure(self) -> DivergedError | None:
        return next((trainer.failure for trainer in self.trainers if trainer.failure), None)

    def advance(self, to_epoch: int | None = None) -> None:
        """Train up to that epoch, by default the last. Raises `DivergedError`."""
        advance_together([self], to_epoch or self.config.epochs)
        if self.failure:
            raise self.failure

    def judge(self) -> Judged:
        """On held-out rows, before thresholds and the choices that finish a model."""
        return self._family.judge(self._networks(), self._current("val"), self.config)

    def scores(self) -> dict[str, float | None]:
        return self.judge().scores()

    def checkpoint(self, *, resumable: bool = True) -> bytes:
        """As safetensors. One that is not `resumable` is a third the size, and good only for `finish`."""
        state = {
            f"member{number}." * (number > 0) + name: value
            for number, trainer in enumerate(self.trainers)
            for name, value in trainer.state().items()
            if resumable or not name.startswith("optimizer.")
        }
        if self._backbone:
            state |= {f"backbone.{name}": value for name, value in self._backbone.state().items()}
        return safetensors.torch.save({name: value.cpu().contiguous() for name, value in state.items()})

    def restore(self, checkpoint: bytes) -> None:
        state = safetensors.torch.load(checkpoint)
        for number, trainer in enumerate(self.trainers):
            trainer.restore(section(state, f"member{number}") if number else state)
        if self._backbone:
            self._backbone.restore(section(state, "backbone"))

    def rows(self, split: str) -> Rows:
        """A split as this run's model would see it."""
        rows = self.task.rows(split)
        features = torch.from_numpy(self._backbone.features(split)) if self._backbone else rows.features
        return replace(rows, features=features, concepts=rows.concepts[:, : len(self._problem.concepts)])

    def fitted(self) -> FittedModel:
        """The model, calibrated and ready for corrections. Stores nothing."""
        data = self._current("train", "val")
        model = self._family.finish(self._networks(), data, self.config)
        set_decisions(model, data, self.config)
        return model.cpu()

    def finish(self) -> Finished:
        """A fine-tuned backbone is copied into the workspace."""
        model = self.fitted()
        record = store_backbone(self.task.store, self._backbone.backbone) if self._backbone else self.task.backbone
        return Finished(model, record, self._problem.to("cpu"))

    @torch.no_grad()
    def _networks(self) -> Candidates:
        if self._family.has_second_stage:
            self._family.fit_second_stage(self.trainers[0].network.eval(), self._current("train", "val"))
        return [[trainer.network for trainer in members] for members in self._candidates]

    def _current(self, *splits: str) -> TrainingData:
        """The problem, with those splits' features brought up to date with a backbone that learns."""
        for split in splits:
            if self._backbone and self._epoch_of_features[split] != self.epoch:
                rows = getattr(self._problem, split)
                features = torch.from_numpy(self._backbone.features(split)).to(rows.features.device)
                self._problem = replace(self._problem, **{split: replace(rows, features=features)})
                self._epoch_of_features[split] = self.epoch
        return self._problem


def advance_together(runs: Iterable[TrainingRun], to_epoch: int) -> None:
    """Train their members as one model, as far as they are alike. A run that diverges gets a `failure`."""
    train_together([trainer for run in runs if not run.failure for trainer in run.trainers], to_epoch)
