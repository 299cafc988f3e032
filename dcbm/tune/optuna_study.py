"""Optuna's view of a sweep. The trial records are the truth, and each study is built afresh from them."""

import itertools
import random
import tempfile
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from dcbm.tune.definition import SweepDefinition
from dcbm.tune.records import Params, Standing, TrialRecord
from dcbm.tune.selection import objective
from dcbm.tune.space import Range, Space, extremes

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_TRIES_FOR_A_NEW_POINT = 3
_MIN_FOR_IMPORTANCES = 8
_TOP_SHARE = 0.25


def propose(
    definition: SweepDefinition, number: int, planned: Collection[Params], finished: Collection[TrialRecord]
) -> Params:
    """Settings for trial `number` that no planned trial has. The space must hold some."""
    seed = random.Random(f"{definition.seed}/{number}").getrandbits(32)
    if definition.search == "grid":
        candidates = _grid(definition.searched, definition.seed)
    else:
        defaults = [_nearest_to_defaults(definition)] if number == 1 else []
        candidates = itertools.chain(defaults, _sampled(definition, seed, planned, finished))
    taken = {_key(params) for params in planned}
    with _quiet():
        return next(params for params in candidates if _key(params) not in taken)


def importances(definition: SweepDefinition, standings: Sequence[Standing]) -> dict[str, float]:
    """How far each setting tells the best quarter of the trials from the rest (PED-ANOVA), summing to 1.

    It goes by place on the leaderboard, so that trials which were stopped early or failed count too.
    """
    space = _distributions(definition.searched)
    varied = [name for name in space if len({row.params[name] for row in standings}) > 1]
    if len(standings) < _MIN_FOR_IMPORTANCES or not varied:
        return {}
    with _quiet():
        study = optuna.create_study(direction="minimize")
        study.add_trials(
            create_trial(params=row.params, distributions=space, value=place) for place, row in enumerate(standings)
        )
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=_TOP_SHARE)
        found = optuna.importance.get_param_importances(study, evaluator=evaluator, params=varied)
    return {name: float(value) for name, value in found.items()}


def journal(definition: SweepDefinition, name: str, trials: Sequence[TrialRecord]) -> bytes:
    """The study as one of Optuna's journal files."""
    with _quiet(), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.log")
        storage = JournalStorage(JournalFileBackend(str(path)))
        study = optuna.create_study(storage=storage, study_name=name, direction="maximize")
        for record in trials:
            trial = _frozen(definition, record, _STATES[record.state])
            trial.user_attrs = {"id": record.id, "reason": record.reason, **record.scores}
            trial.datetime_complete = datetime.fromisoformat(record.finished).astimezone().replace(tzinfo=None)
            trial.datetime_start = trial.datetime_complete - timedelta(seconds=record.seconds)
            study.add_trial(trial)
        return path.read_bytes()


def _grid(space: Space, seed: int) -> Iterator[Params]:
    """Shuffled, so that part of a grid is a fair sample of it."""
    grid = list(itertools.product(*map(extremes, space.values())))
    random.Random(seed).shuffle(grid)
    return (dict(zip(space, point, strict=True)) for point in grid)


def _nearest_to_defaults(definition: SweepDefinition) -> Params:
    def nearest(default: Any, values: Range | list[Any]) -> Any:
        if default in values:
            return default
        numbers = [value for value in extremes(values) if not isinstance(value, str) and not isinstance(default, str)]
        return min(numbers, key=lambda value: abs(value - default), default=extremes(values)[0])

    return {name: nearest(getattr(definition.base, name), values) for name, values in definition.searched.items()}


def _sampled(
    definition: SweepDefinition, seed: int, planned: Collection[Params], finished: Collection[TrialRecord]
) -> Iterator[Params]:
    space = _distributions(definition.searched)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    # TPE ignores a failed trial, and would return to where it failed. It avoids a pruned one.
    study.add_trials(
        _frozen(definition, record, TrialState.COMPLETE if record.state == "complete" else TrialState.PRUNED)
        for record in sorted(finished, key=lambda record: record.id)
    )
    over = {_key(record.params) for record in finished}
    running = (params for params in planned if _key(params) not in over)
    study.add_trials(create_trial(state=TrialState.RUNNING, params=params, distributions=space) for params in running)
    for _ in range(_TRIES_FOR_A_NEW_POINT):
        yield study.ask(space).params
    # On a small space TPE keeps to the points that it knows.
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    while True:
        yield study.ask(space).params


def _frozen(definition: SweepDefinition, record: TrialRecord, state: TrialState) -> FrozenTrial:
    values = {rung.epoch: objective(rung.scores, definition.selection.metric) for rung in record.history}
    return create_trial(
        state=state,
        params=record.params,
        distributions=_distributions(definition.searched),
        value=values[record.history[-1].epoch] if state == TrialState.COMPLETE else None,
        intermediate_values={} if record.state == "failed" else values,
    )


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    def distribution(values: Range | list[Any]) -> BaseDistribution:
        if isinstance(values, list):
            return CategoricalDistribution(values)
        if isinstance(values.low, int):
            return IntDistribution(values.low, int(values.high), log=values.log)
        return FloatDistribution(values.low, values.high, log=values.log)

    return {name: distribution(values) for name, values in space.items()}


def _key(params: Params) -> frozenset[tuple[str, Any]]:
    return frozenset(params.items())


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
