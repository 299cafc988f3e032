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
    train, val = (model.answer(model.encode_rows(part)) for part in (data.train, data.val))
    assert val.explanation
    thresholded = explicit = accuracy(val.explanation.labels, data.val.labels)
    if val.explanation.support is None:  # otherwise its head is already one that reads yes or no
        inputs = val.verdicts.float()
        head = fit_linear((train.verdicts.float(), data.train.labels), (inputs, data.val.labels), len(data.classes))
        thresholded = accuracy(model.decide(functional.linear(inputs, *head)), data.val.labels)
    return Leakage(thresholded, explicit - thresholded)
