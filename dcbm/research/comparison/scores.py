"""What a comparison measures of each run, and of each method against DCBM."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dcbm.data.dataset import Dataset
from dcbm.evaluation.corrections import intervention_curve
from dcbm.evaluation.intervals import mean_interval
from dcbm.method.core.config import DEFAULT_METHOD
from dcbm.method.core.metrics import score
from dcbm.research.comparison.records import MethodScores, Tested
from dcbm.training.run import TrainingRun
from dcbm.tune.records import mean_scores


def score_on_test(run: TrainingRun) -> dict[str, Any]:
    """A `Tested`, as JSON."""
    model, rows = run.fitted(), run.rows("test")
    answer = model.predict(rows.features)
    wrong = answer.labels != rows.labels
    curve = intervention_curve([(model, rows)], "least-certain") if answer.explanation else []
    return Tested(
        scores=asdict(score(rows, answer, model.attributes))
        | {"corrected_accuracy": curve[-1].label_accuracy if curve else None},
        wrong_rows=wrong.nonzero().flatten().tolist(),
        curve=[(point.questions, point.label_accuracy) for point in curve],
    ).model_dump(mode="json")


def judge(method: str, runs: Mapping[str, Sequence[Tested]], dataset: Dataset, **search: Any) -> MethodScores:
    """One method against DCBM. `runs` has each method's, by seed."""
    positions = dataset.rows_of("test")
    subjects = dataset.subjects and [dataset.subjects[position] for position in positions]
    right = _right_answers(runs[method], len(positions))
    gain = right - _right_answers(runs[DEFAULT_METHOD], len(positions))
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
            "errors": [len(run.wrong_rows) for run in runs[method]],
            "seeds": [run.scores for run in runs[method]],
        }
    )


def _right_answers(runs: Sequence[Tested], rows: int) -> NDArray[np.float64]:
    return np.stack([np.isin(np.arange(rows), run.wrong_rows, invert=True) for run in runs]).astype(float)
