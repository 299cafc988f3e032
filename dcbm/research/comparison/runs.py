"""A comparison is one sweep for each method, all with the same budget, whose winners are scored on test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dcbm.data.dataset import Dataset
from dcbm.data.holdout import fair_test_rows
from dcbm.evaluation.corrections import intervention_curve
from dcbm.evaluation.intervals import mean_interval
from dcbm.method.core.config import DEFAULT_METHOD
from dcbm.method.core.metrics import score
from dcbm.method.families import joined
from dcbm.research.comparison.records import Comparison, MethodScores, Tested, save_comparison
from dcbm.research.comparison.spaces import cross_fitted_alike
from dcbm.research.winners import measure_winners, search_outcome, unusual_settings
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config
from dcbm.training.tasks import Task
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.optuna_study import propose
from dcbm.tune.records import mean_scores
from dcbm.tune.sweep import Conclusion, Sweep


def run_comparison(
    task: Task, definitions: Mapping[str, SweepDefinition], seeds: int, *, retry_failed: bool = False
) -> Comparison:
    """Run what is missing, and store the result. `definitions` is by method, and has one for dcbm."""
    task = replace(task, dataset=task.dataset.with_inputs([]))  # the baselines take none
    definitions, folds = cross_fitted_alike(definitions, task.dataset)
    sweeps = {method: Sweep(task, definition) for method, definition in definitions.items()}
    for sweep in sweeps.values():
        _plan_narrowest(sweep)
    conclusion = Conclusion("test-scores", score_on_test, seeds, on_folds=bool(folds))
    measure_winners(list(sweeps.values()), conclusion, retry_failed)
    runs = {method: [Tested.model_validate(run) for run in sweep.conclusions] for method, sweep in sweeps.items()}
    base, usual_head = definitions[DEFAULT_METHOD].base, train_config({}).head
    comparison = Comparison(
        dataset=task.dataset.reference,
        backbone=task.backbone.name,
        concepts=[concept.name for concept in task.dataset.concepts],
        settings=unusual_settings(base, replace(train_config({"head": base.head}), head=usual_head)),
        folds=folds,
        methods=[judge(method, runs, task.dataset, **search_outcome(sweep)) for method, sweep in sweeps.items()],
    )
    save_comparison(task.store, comparison)
    return comparison


def _plan_narrowest(sweep: Sweep) -> None:
    """Trial 2 is trial 1 without its hidden layer. On good features that is often best, so it is not left to chance."""
    definition = sweep.definition
    widths = definition.searched.get("hidden_dim")
    if definition.search == "tpe" and definition.wanted_trials > 1 and isinstance(widths, list):
        first = propose(definition, 1, [], [])
        if first["hidden_dim"] != widths[0] and 2 not in sweep.ledger.plans:
            sweep.ledger.claim(2, first | {"hidden_dim": widths[0]})


def score_on_test(*runs: TrainingRun) -> dict[str, Any]:
    """A `Tested`, as JSON. Several runs are those of a baseline's folds, which answer together."""
    model, rows = joined([run.fitted() for run in runs]), runs[0].rows("test")
    answer = model.predict(rows.features)
    wrong = answer.labels != rows.labels
    if not (fair := fair_test_rows(runs[0].task.dataset)).all():
        rows = rows[torch.from_numpy(np.flatnonzero(fair))]
        answer = model.predict(rows.features)
    curve = intervention_curve([(model, rows)], "least-certain") if answer.explanation else []
    return Tested(
        scores=asdict(score(rows, answer, model.attributes, model.ordered))
        | {"corrected_accuracy": curve[-1].label_accuracy if curve else None},
        wrong_rows=wrong.nonzero().flatten().tolist(),
        curve=[(point.questions, point.label_accuracy) for point in curve],
    ).model_dump(mode="json")


def judge(method: str, runs: Mapping[str, Sequence[Tested]], dataset: Dataset, **search: Any) -> MethodScores:
    """One method against DCBM. `runs` has each method's, by seed."""
    fair = fair_test_rows(dataset)
    positions = dataset.rows_of("test")[fair]
    subjects = dataset.subjects and [dataset.subjects[position] for position in positions]
    right = _right_answers(runs[method], len(fair))[:, fair]
    gain = right - _right_answers(runs[DEFAULT_METHOD], len(fair))[:, fair]
    curves = zip(*(run.curve for run in runs[method]), strict=True)
    return MethodScores.model_validate(
        {
            **mean_scores([run.scores for run in runs[method]]),
            **search,
            "method": method,
            "label_interval": np.clip(mean_interval(right, subjects), 0, 1).tolist(),
            "difference": None if method == DEFAULT_METHOD else gain.mean(),
            "difference_interval": None
            if method == DEFAULT_METHOD
            else np.clip(mean_interval(gain, subjects), -1, 1).tolist(),
            "curve": [np.mean(points, 0).tolist() for points in curves],
            "rows": len(positions),
            "errors": (right == 0).sum(axis=1).tolist(),
            "seeds": [run.scores for run in runs[method]],
        }
    )


def _right_answers(runs: Sequence[Tested], rows: int) -> NDArray[np.float64]:
    return np.stack([np.isin(np.arange(rows), run.wrong_rows, invert=True) for run in runs]).astype(float)
