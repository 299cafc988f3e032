"""What benchmarks/sweep.py compares against: a plain PyTorch loop under stock Ray Tune, and under bare Optuna.

The loop trains dcbm's network on dcbm's loss, in the same precision and over the same search space, from features that
are loaded once. Only the loop and the sweep's machinery differ.
"""

import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import optuna
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from torch.utils.data import DataLoader, TensorDataset

from dcbm.method.core.config import TrainConfig
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.method.families import family_of
from dcbm.method.paper.intervention import intervention_values
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.records import Params, Scores
from dcbm.tune.selection import objective
from dcbm.tune.space import Range

Outcomes = list[tuple[int, Scores, Params]]  # each trial's last epoch, its scores there, and its settings


def plain_loop(problem: TrainingData, config: TrainConfig) -> Iterator[Scores]:
    """Yields the validation scores after each epoch."""
    torch.manual_seed(config.seed)
    family, train = family_of(config), problem.train
    network = family.build(config, problem.shape)
    network.adapt(train.features, train.concepts, train.spread)
    scaled = replace(train, features=network.scaler(train.features))
    loader = DataLoader(TensorDataset(scaled.features, train.labels, train.concepts), config.batch_size, shuffle=True)
    head = list(network.explicit_head.parameters())
    rest = [value for name, value in network.named_parameters() if not name.startswith("explicit_head")]
    optimizer = torch.optim.AdamW([{"params": rest}, {"params": head}], weight_decay=config.weight_decay)
    rates = [config.learning_rate, config.learning_rate * config.head_rate_factor]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rates, total_steps=config.epochs * len(loader), pct_start=0.2, cycle_momentum=False
    )
    loss_of = family.objective(network, config, scaled)
    for _ in range(config.epochs):
        network.train()
        seen = []
        for batch in loader:
            loss, concept_logits = loss_of(Rows(*batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            seen.append((concept_logits.detach(), batch[2]))
        loss_of.values = intervention_values(*(torch.cat(part) for part in zip(*seen[-16:], strict=True)))
        yield family.score([[network]], problem, config)


def stock_tune(problem: TrainingData, definition: SweepDefinition, stop_early: bool) -> Outcomes:
    """Tune's defaults, which start a process for each trial. Needs a Ray session."""
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    def trainable(params: dict[str, Any], problem: TrainingData, base: TrainConfig) -> None:
        for scores in plain_loop(problem, replace(base, **params)):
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
        for epoch, scores in enumerate(plain_loop(problem, definition.config(params)), 1):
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
