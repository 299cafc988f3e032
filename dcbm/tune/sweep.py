"""One sweep, as a stream of jobs: the search, the finalists' other seeds, and what is done with the winner."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from dcbm.data.holdout import fold_splits
from dcbm.errors import DCBMError
from dcbm.store.records import digest, now
from dcbm.training.tasks import Task, cross_fit_folds
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.gain import estimate_gain
from dcbm.tune.jobs import Job, Order, Report, Stream, SweepData
from dcbm.tune.ledger import Concluded, Ledger
from dcbm.tune.optuna_study import propose
from dcbm.tune.records import Gain, Params, Rung, Standing, State, TrialRecord, run_name
from dcbm.tune.selection import complete, falls_behind, leaderboard, ranking

logger = logging.getLogger(__name__)

_MAX_REASONS = 3


@dataclass(frozen=True)
class Conclusion:
    """What to do with the winner, once trained to its last epoch. It happens on a worker, once for each seed.

    `function` returns a JSON value, which is stored under `name`, so that the same sweep never concludes twice.
    `requirements` are settings that change no training, and so are no part of the sweep's id. With `on_folds`, a
    winner that was cross-validated is not trained again on the dataset's split: `function` gets each fold's run.
    """

    name: str
    function: Callable[..., Any]
    seeds: int = 1
    on_folds: bool = False
    requirements: Mapping[str, Any] = field(default_factory=dict)


class Sweep:
    """Give it to `run_sweeps`; then read `standings` and `conclusions`."""

    def __init__(self, task: Task, definition: SweepDefinition) -> None:
        self.task = task
        self.definition = definition
        # The same cut as for a cross-fitted model, so that every method is judged on the same footing.
        self.sweep_data = SweepData(task, fold_splits(task.dataset, definition.outer_folds, seed=0))
        self.ledger = Ledger(task, definition)
        self.standings: list[Standing] = []  # best first
        self.gain: Gain | None = None
        self.conclusions: list[Any] = []  # by seed
        self.stage = "searching"
        self.running = 0  # jobs
        self.ran_out_of_time = False
        self._histories: dict[int, list[Rung]] = {}  # of running trials
        self._reruns: dict[str, TrialRecord | None] = {}
        self._concluded: dict[int, Any] = {}
        self._deadline = math.inf

    @property
    def id(self) -> str:
        return self.ledger.id

    def stream(self, conclusion: Conclusion | None) -> Stream:
        self._deadline = time.monotonic() + (self.definition.time_budget or math.inf)
        yield from self._search()
        self._check_some_completed()
        self.stage = "rerunning the best with other seeds"
        yield from self._rerun_finalists()
        if conclusion:
            self.stage = "finishing the winner"
            yield from self._conclude(conclusion)
        self.stage = "done"

    def _search(self) -> Stream:
        ledger, numbers = self.ledger, range(1, self.definition.wanted_trials + 1)
        abandoned = ledger.plans.keys() - ledger.trials.keys()
        for number in numbers:
            if number in ledger.trials:
                continue
            while time.monotonic() > self._deadline and self.running:
                yield None
            if self._out_of_time():
                break
            if number in abandoned or (number not in ledger.plans and ledger.claim(number, self._propose(number))):
                yield from self._trial(number)
        yield from self._wait()
        # What is still missing, another driver has claimed, and it may be dead.
        for number in numbers:
            if number not in ledger.trials and not self._out_of_time():
                ledger.refresh()
                if number not in ledger.trials:
                    yield from self._trial(number)
        yield from self._wait()

    def _propose(self, number: int) -> Params:
        return propose(self.definition, number, self.ledger.plans.values(), self.ledger.trials.values())

    def _trial(self, number: int) -> Stream:
        stopping = self.definition.early_stopping
        try:
            job = self._job(number, self.definition.seed)
        except DCBMError as error:  # values that are each allowed, but not together
            self._on_trial(number, (), Report(failure=str(error)))
            return
        rungs = stopping.rungs(job.config.epochs) if stopping else ()
        job = replace(job, rungs=rungs, metric=self.definition.selection.metric)
        yield self._order(job, partial(self._on_trial, number, job.rungs))

    def _on_trial(self, number: int, rungs: tuple[int, ...], report: Report) -> bool:
        self._histories[number] = report.history
        stopped = not report.failure and report.epoch in rungs and self._is_behind(number, report.history)
        if not (stopped or report.complete or report.failure):
            return not self._out_of_time()
        self.ledger.end(self._record(number, self.definition.seed, report), None if report.failure else report.answers)
        if stopped:
            self.ledger.checkpoints(run_name(number, self.definition.seed)).delete()
        return False

    def _is_behind(self, number: int, history: list[Rung]) -> bool:
        """Only earlier trials count, which makes the verdict nearly independent of who reports first."""
        assert self.definition.early_stopping
        rung, keep_one_in = len(history) - 1, self.definition.early_stopping.keep_one_in
        histories = self._histories | {trial.id: trial.history for trial in self.ledger.trials.values()}
        rivals = [other[rung].scores for id, other in histories.items() if id < number and len(other) > rung]
        return falls_behind(history[rung].scores, rivals, self.definition.selection, keep_one_in)

    def _check_some_completed(self) -> None:
        trials = sorted(self.ledger.trials.values(), key=lambda trial: trial.id)
        if not complete(trials):
            failed = [trial for trial in trials if trial.state == "failed"]
            reasons = "".join(f"\n  Trial {trial.id}: {trial.reason}" for trial in failed[:_MAX_REASONS])
            raise DCBMError(
                f"No trial of sweep {self.id} reached its last epoch: {len(failed)} of {len(trials)} failed.{reasons}\n"
                "Change the settings, or if the machines were at fault, run it again with --retry-failed."
            )

    def _rerun_finalists(self) -> Stream:
        selection, trials = self.definition.selection, sorted(self.ledger.trials.values(), key=lambda trial: trial.id)
        finalists = ranking(complete(trials), selection)[: selection.finalists]
        # A cross-fitted trial has had a seed for each fold already.
        cross_fitted = cross_fit_folds(self.task.dataset, self.definition.config(self.ledger.plans[finalists[0]]))
        reruns_help = len(finalists) > 1 and (not cross_fitted or "seeds" in selection.model_fields_set)
        seeds = self._seeds(selection.seeds)[1:] if reruns_help else []
        for seed in seeds:
            for number in finalists:
                key = self.ledger.rerun_key(number, seed)
                self._reruns[key] = self.ledger.find(key, TrialRecord)
                if not self._reruns[key] and not self._out_of_time():
                    yield self._order(self._job(number, seed), partial(self._on_rerun, number, seed))
        yield from self._wait()
        # If time ran out, only the seeds that every finalist got count.
        by_seed = [[self._reruns[self.ledger.rerun_key(number, seed)] for number in finalists] for seed in seeds]
        runs = [run for each in by_seed if all(each) for run in each if run]
        reruns = {number: [run for run in runs if run.id == number] for number in finalists} if runs else {}
        self._judge(trials, reruns)

    def _judge(self, trials: list[TrialRecord], reruns: Mapping[int, list[TrialRecord]]) -> None:
        """Trial 1 of a grid is a point like any other. Otherwise it has the defaults, which no luck has chosen."""
        selection = self.definition.selection
        is_sound = 1 in complete(trials) and all(run.state != "failed" for run in reruns.get(1, ()))
        may_keep_first = selection.keep_defaults and self.definition.search != "grid" and is_sound
        self.gain = estimate_gain(self.ledger.answers(), selection, may_keep_first)
        self.standings = leaderboard(trials, reruns, selection, 1 if self.gain and self.gain.kept_first else None)

    def _on_rerun(self, number: int, seed: int, report: Report) -> bool:
        if not (report.complete or report.failure):
            return not self._out_of_time()
        key = self.ledger.rerun_key(number, seed)
        self._reruns[key] = self.ledger.keep(key, self._record(number, seed, report))
        return False

    def _conclude(self, conclusion: Conclusion) -> Stream:
        winner, refit = self.standings[0].id, self.definition.base.refit
        # Without folds or a refit, this is a run that has been trained already, and its checkpoint is found.
        on_folds = conclusion.on_folds and not refit
        variant = "-refit" if refit else "-final" if self.sweep_data.folds and not on_folds else ""
        required = f"-{digest(conclusion.requirements)[:12]}" if conclusion.requirements else ""
        for seed in self._seeds(conclusion.seeds):
            key = f"{self.ledger.folder}/conclusions/{conclusion.name}/{run_name(winner, seed)}{variant}{required}.json"
            if stored := self.ledger.find(key, Concluded):
                self._concluded[seed] = stored.value
                continue
            job = self._job(winner, seed, variant)
            config = replace(job.config, refit=True, cross_fit=0) if refit else job.config
            config = replace(config, **conclusion.requirements)
            job = replace(job, config=config, on_folds=on_folds, conclude=conclusion.function)
            yield self._order(job, partial(self._on_conclusion, key, seed))
        yield from self._wait()
        self.conclusions = [self._concluded[seed] for seed in self._seeds(conclusion.seeds)]

    def _on_conclusion(self, key: str, seed: int, report: Report) -> bool:
        if report.failure:
            raise DCBMError(
                f"Trial {self.standings[0].id} won sweep {self.id}, but could not be finished with seed {seed}. "
                f"{report.failure}\nThe trials are kept: the same command goes on from here."
            )
        if report.complete:
            self._concluded[seed] = self.ledger.keep(key, Concluded(value=report.conclusion)).value
        return not report.complete

    def _job(self, number: int, seed: int, variant: str = "") -> Job:
        checkpoints = self.ledger.checkpoints(run_name(number, seed) + variant)
        config = self.definition.config(self.ledger.plans[number], seed)
        return Job(config, checkpoints.folder, self.definition.resources.checkpoint_seconds)

    def _order(self, job: Job, on_report: Callable[[Report], bool]) -> Order:
        def counting(report: Report) -> bool:
            goes_on = on_report(report)
            self.running -= not goes_on
            return goes_on

        self.running += 1
        return Order(job, counting)

    def _wait(self) -> Stream:
        while self.running:
            yield None

    def _record(self, number: int, seed: int, report: Report) -> TrialRecord:
        state: State = "failed" if report.failure else "complete" if report.complete else "pruned"
        if report.failure:
            logger.warning("Trial %d failed. %s", number, report.failure)
        return TrialRecord(
            id=number,
            seed=seed,
            params=self.ledger.plans[number],
            state=state,
            reason=report.failure,
            history=report.history,
            seconds=round(report.seconds, 3),
            resumed_from=report.resumed_from,
            finished=now(),
        )

    def _seeds(self, count: int) -> list[int]:
        return list(range(self.definition.seed, self.definition.seed + count))

    def _out_of_time(self) -> bool:
        """Asked before any more work. The budget gives way until there is one trial that could win."""
        if time.monotonic() > self._deadline and complete(self.ledger.trials.values()):
            self.ran_out_of_time = True
        return self.ran_out_of_time
