"""How much of the explicit head's accuracy comes from more than the concepts' yes or no."""

from dataclasses import dataclass

from torch.nn import functional

from dcbm.method.fitted import FittedModel
from dcbm.method.logistic import fit_linear
from dcbm.method.metrics import accuracy
from dcbm.method.rows import TrainingData


@dataclass(frozen=True)
class Leakage:
    thresholded_accuracy: float  # of a head refitted on the predicted concepts as yes or no
    leakage: float  # the explicit head's accuracy less that


def measure_leakage(model: FittedModel, data: TrainingData) -> Leakage:
    """Refit on the training rows, and score on the validation rows."""
    answers = [model.predict(part.features) for part in (data.train, data.val)]
    train, val = (answer.verdicts.float() for answer in answers)
    head = fit_linear((train, data.train.labels), (val, data.val.labels), len(data.classes))
    thresholded = accuracy(model.decide(functional.linear(val, *head)), data.val.labels)
    assert answers[1].explanation
    return Leakage(thresholded, accuracy(answers[1].explanation.labels, data.val.labels) - thresholded)
