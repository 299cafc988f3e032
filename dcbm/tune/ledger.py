"""One sweep's records in the workspace. Each is created once, so two drivers of one sweep come to agree."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from dcbm.errors import DamagedError, NotFoundError
from dcbm.store.records import Record, digest, now, numbered_key, read_record, record_numbers, write_record
from dcbm.training.checkpoints import Checkpoints
from dcbm.training.tasks import Task
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.gain import TrialAnswers
from dcbm.tune.records import (
    Params,
    SweepRecord,
    TrialPlan,
    TrialRecord,
    answers_root,
    checkpoints_root,
    read_sweeps,
    run_name,
    sweep_folder,
)

logger = logging.getLogger(__name__)

R = TypeVar("R", bound=Record)


class Concluded(Record):
    FORMAT = "dcbm.conclusion"

    value: Any


class Ledger:
    def __init__(self, task: Task, definition: SweepDefinition) -> None:
        self.store = task.store
        identity = {
            "dataset version": task.dataset.reference,
            "split": digest(task.dataset.splits.tolist()),
            "concepts": [concept.name for concept in task.dataset.concepts],
            "backbone": task.backbone.id,
            **definition.identity(),
        }
        if task.dataset.inputs:  # a comparison sweeps the same dataset without them
            identity["inputs"] = [own.name for own in task.dataset.inputs]
        self.id = digest(identity)[:12]
        self.folder = sweep_folder(self.id)
        self.record = SweepRecord(
            id=self.id, dataset=task.dataset.reference, backbone=task.backbone.name, identity=identity, created=now()
        )
        self.is_new = write_record(self.store, f"{self.folder}/sweep.json", self.record)
        self.plans: dict[int, Params] = {}
        self.trials: dict[int, TrialRecord] = {}
        self.on_end: Callable[[TrialRecord], None] = lambda trial: None
        self.refresh()

    def refresh(self) -> None:
        """Read what is new in the workspace."""
        for number in set(record_numbers(self.store, f"{self.folder}/trials")) - self.trials.keys():
            self.trials[number] = read_record(self.store, self._key("trials", number), TrialRecord)
            self.plans[number] = self.trials[number].params
        for number in set(record_numbers(self.store, f"{self.folder}/plans")) - self.plans.keys():
            self.plans[number] = read_record(self.store, self._key("plans", number), TrialPlan).params

    def claim(self, number: int, params: Params) -> bool:
        """Plan a trial, unless another driver just has."""
        if write_record(self.store, self._key("plans", number), TrialPlan(params=params)):
            self.plans[number] = params
            return True
        self.refresh()
        return False

    def end(self, trial: TrialRecord, answers: TrialAnswers | None = None) -> None:
        if answers:
            write_record(self.store, self._answers_key(trial), answers)
        self.trials[trial.id] = self.keep(self._key("trials", trial.id), trial)
        self.on_end(self.trials[trial.id])

    def answers(self) -> dict[int, TrialAnswers]:
        """Of the trials that did not fail; none if any are missing, since the others were not all the choice."""
        ended = [trial for trial in self.trials.values() if trial.state != "failed"]
        try:
            return {trial.id: read_record(self.store, self._answers_key(trial), TrialAnswers) for trial in ended}
        except (DamagedError, NotFoundError):
            return {}

    def forget_failures(self) -> None:
        for trial in [trial for trial in self.trials.values() if trial.state == "failed"]:
            self.store.delete(self._key("trials", trial.id))
            del self.trials[trial.id]
        for name in self.store.children(f"{self.folder}/reruns"):
            if read_record(self.store, f"{self.folder}/reruns/{name}", TrialRecord).state == "failed":
                self.store.delete(f"{self.folder}/reruns/{name}")

    def rerun_key(self, trial: int, seed: int) -> str:
        return f"{self.folder}/reruns/{run_name(trial, seed)}.json"

    def checkpoints(self, run: str) -> Checkpoints:
        return Checkpoints(self.store, f"{checkpoints_root(self.id)}/{run}")

    def find(self, key: str, kind: type[R]) -> R | None:
        return read_record(self.store, key, kind) if self.store.exists(key) else None

    def keep(self, key: str, record: R) -> R:
        """Store the record, and return the one that counts: the first."""
        return record if write_record(self.store, key, record) else read_record(self.store, key, type(record))

    def announce(self) -> None:
        """Say whether this goes on from earlier work, and if not, why not."""
        if not self.is_new:
            logger.info("Resuming sweep %s, with %d finished trials.", self.id, len(self.trials))
            return
        name = self.record.dataset.partition("@")[0]
        earlier = [s for s in read_sweeps(self.store) if s.id != self.id and s.dataset.partition("@")[0] == name]
        if not earlier:
            logger.info("Starting sweep %s of %s.", self.id, self.record.dataset)
            return
        nearest = min(reversed(earlier), key=lambda sweep: len(self.differences(sweep)))
        if changed := self.differences(nearest):
            logger.info(
                "Starting a new sweep, %s. Changed since sweep %s: %s.", self.id, nearest.id, ", ".join(changed)
            )
        if self.cannot_continue(nearest):
            logger.warning(
                "Sweep %s was run by an older release, and cannot be continued, so sweep %s starts afresh. "
                "The older one keeps its finished trials, results and models.",
                *(nearest.id, self.id),
            )

    def cannot_continue(self, other: SweepRecord) -> bool:
        """Whether it lacks a setting that there is today. Its trials need not be what those settings now train."""
        return bool(_setting_names(self.record) - _setting_names(other))

    def differences(self, other: SweepRecord) -> list[str]:
        """The parts of the identity that differ. A setting that only one of the two releases has does not count."""
        known = _setting_names(self.record) & _setting_names(other)

        def comparable(sweep: SweepRecord) -> dict[str, Any]:
            shared = {name: value for name, value in sweep.identity["training settings"].items() if name in known}
            return sweep.identity | {"training settings": shared}

        theirs = comparable(other)
        changed = [part for part, value in comparable(self.record).items() if theirs.get(part) != value]
        return [part for part in changed if part != "split" or "dataset version" not in changed]

    def _answers_key(self, trial: TrialRecord) -> str:
        return f"{answers_root(self.id)}/{trial.id}-{trial.history[-1].epoch}.json"

    def _key(self, series: str, number: int) -> str:
        return numbered_key(f"{self.folder}/{series}", number)


def _setting_names(sweep: SweepRecord) -> set[str]:
    return {*sweep.identity["training settings"], *sweep.identity["search space"]}
