"""What benchmarks/sweep.py compares against: stock Ray Tune, and bare Optuna.

Both train dcbm's default model with dcbm's own loop, over the same search space, from features that are loaded once.
Only the sweep's machinery differs.
"""

import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from dcbm.method.core.config import TrainConfig
from dcbm.method.core.rows import TrainingData
from dcbm.training.run import TrainingRun
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.records import Params, Scores
from dcbm.tune.selection import objective
from dcbm.tune.space import Range

Outcomes = list[tuple[int, Scores, Params]]  # each trial's last epoch, its scores there, and its settings


def each_epoch(problem: TrainingData, config: TrainConfig) -> Iterator[Scores]:
    """Yields the held-out scores after each epoch."""
    run = TrainingRun(None, config, problem)  # only fine-tuning and storing a model need the task
    for epoch in range(1, config.epochs + 1):
        run.advance(epoch)
        yield run.scores()


def stock_tune(problem: TrainingData, definition: SweepDefinition, stop_early: bool) -> Outcomes:
    """Tune's defaults, which start a process for each trial. Needs a Ray session."""
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    def trainable(params: dict[str, Any], problem: TrainingData, base: TrainConfig) -> None:
        for scores in each_epoch(problem, replace(base, **params)):
            tune.report({"objective": objective(scores, "label_accuracy"), "scores": scores})

    epochs = definition.base.epochs
    space = {
        name: (tune.loguniform if values.log else tune.uniform)(values.low, values.high)
        if isinstance(values, Range)
        else tune.choice(values)
        for name, values in definition.searched.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        results = tune.Tuner(
            tune.with_parameters(trainable, problem=problem, base=definition.base),
            param_space=space,
            tune_config=tune.TuneConfig(
                metric="objective",
                mode="max",
                num_samples=definition.wanted_trials,
                search_alg=OptunaSearch(seed=definition.seed),
                scheduler=ASHAScheduler(max_t=epochs, grace_period=max(1, epochs // 10)) if stop_early else None,
            ),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()
        return [(result.metrics["training_iteration"], result.metrics["scores"], result.config) for result in results]


def bare_optuna(problem: TrainingData, definition: SweepDefinition, stop_early: bool, workers: int) -> Outcomes:
    """A forked process for each core, on one journal file, as Optuna's manual recommends."""

    def trial_objective(trial: optuna.Trial) -> float:
        params = {name: _suggest(trial, name, values) for name, values in definition.searched.items()}
        for epoch, scores in enumerate(each_epoch(problem, definition.config(params)), 1):
            trial.set_user_attr("outcome", (epoch, scores))
            if stop_early:
                trial.report(objective(scores, "label_accuracy"), epoch)
                if trial.should_prune():
                    raise optuna.TrialPruned
        return objective(scores, "label_accuracy")

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:

        def study(worker: int = 0) -> optuna.Study:
            storage = JournalStorage(JournalFileBackend(f"{folder}/study.log"))
            sampler = optuna.samplers.TPESampler(seed=definition.seed + worker)
            return optuna.create_study(
                storage=storage, sampler=sampler, study_name="peer", direction="maximize", load_if_exists=True
            )

        def work(worker: int) -> None:
            own = study(worker)
            while len(own.trials) < definition.wanted_trials:
                own.optimize(trial_objective, n_trials=1)

        study()
        _forked(work, workers)
        return [(*trial.user_attrs["outcome"], trial.params) for trial in study().trials]


def _suggest(trial: optuna.Trial, name: str, values: Range | list[Any]) -> Any:
    if isinstance(values, Range):
        return trial.suggest_float(name, values.low, values.high, log=values.log)
    return trial.suggest_categorical(name, values)


def _forked(work: Callable[[int], None], workers: int) -> None:
    processes = [multiprocessing.get_context("fork").Process(target=work, args=(n,)) for n in range(workers)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
