"""How much of the explicit head's accuracy comes from more than the concepts' yes or no."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from dcbm.method.fitted import FittedModel
from dcbm.method.logistic import fit_linear
from dcbm.method.metrics import accuracy
from dcbm.method.rows import Rows, TrainingData


@dataclass(frozen=True)
class Leakage:
    thresholded_accuracy: float  # of a head refitted on the predicted concepts as yes or no
    leakage: float  # the explicit head's accuracy less that


def measure_leakage(model: FittedModel, problem: TrainingData, rows: Rows) -> Leakage:
    """Refit on the problem's rows, and score on `rows`."""

    def verdicts(part: Rows) -> Tensor:
        return model.attributes.verdicts(model.encode(part.features).concept_logits).float()

    train, val = ((verdicts(part), part.labels) for part in (problem.train, problem.val))
    head = fit_linear(train, val, len(problem.classes))
    thresholded = accuracy(functional.linear(verdicts(rows), *head).argmax(1), rows.labels)
    explicit = accuracy(model.classify(model.encode(rows.features))[1].argmax(1), rows.labels)
    return Leakage(thresholded, explicit - thresholded)
