"""How much of the explicit head's accuracy comes from more than the concepts' yes or no."""

from dataclasses import dataclass

from torch.nn import functional

from dcbm.method.fitted import FittedModel
from dcbm.method.logistic import fit_linear
from dcbm.method.metrics import accuracy
from dcbm.method.rows import TrainingData

_MAX_TRAINING_ROWS = 100_000


@dataclass(frozen=True)
class Leakage:
    thresholded_accuracy: float  # of a head refitted on the predicted concepts as yes or no
    leakage: float  # the explicit head's accuracy less that


def measure_leakage(model: FittedModel, data: TrainingData) -> Leakage:
    """Refit on the training rows, and score on the validation rows."""
    val = model.answer(model.encode_rows(data.val))
    assert val.explanation
    thresholded = explicit = accuracy(val.explanation.labels, data.val.labels)
    if val.explanation.support is None:  # otherwise its head is already one that reads yes or no
        train, inputs = data.train.at_most(_MAX_TRAINING_ROWS), val.verdicts.float()
        learnt = model.answer(model.encode_rows(train)).verdicts.float(), train.labels
        head = fit_linear(learnt, (inputs, data.val.labels), len(data.classes))
        thresholded = accuracy(model.decide(functional.linear(inputs, *head)), data.val.labels)
    return Leakage(thresholded, explicit - thresholded)
