"""What is stored about a model beside its weights. Test rows play no part in it."""

from dataclasses import dataclass

import torch

from dcbm.method.config import TrainConfig
from dcbm.method.fit.logit_choices import shared_information
from dcbm.method.fitted import FittedModel
from dcbm.method.leakage import Leakage, measure_leakage
from dcbm.method.logit_model import LogitModel
from dcbm.method.metrics import Scores, accuracy, score
from dcbm.method.rows import TrainingData


@dataclass(frozen=True)
class Summary:
    """A cross-fitted model's validation rows are all its train and val rows, each answered out of fold."""

    validation: Scores
    validation_rows: int
    corrected_accuracy: float | None  # on validation rows, with every concept corrected
    explained_share: float | None  # of validation rows
    leakage: Leakage | None
    information_before: float | None  # nats between implicit and explicit concepts, by a fresh critic
    information_after: float | None
    thresholds: dict[str, float]
    label_rates: list[float]  # the shares of training rows that the model gives each class...
    concept_rates: list[float]  # ...and each concept; drift is measured against these


def summarise(model: FittedModel, problem: TrainingData, config: TrainConfig) -> Summary:
    encoding = model.encode_rows(problem.val)
    train, val = model.answer(model.encode_rows(problem.train)), model.answer(encoding)
    corrected = explained_share = leakage = before = after = None
    if val.explanation:
        corrected = accuracy(model.answer(encoding, problem.val.concepts).labels, problem.val.labels)
        explained_share = val.explanation.explained.double().mean().item()
        leakage = measure_leakage(model, problem)
    if config.family.decouples and config.implicit_dim and isinstance(model, LogitModel):
        before, after = shared_information(model, problem)
    thresholds = zip(problem.classes, model.thresholds.tolist(), strict=True)
    return Summary(
        validation=score(problem.val, val, model.attributes),
        validation_rows=len(problem.val),
        corrected_accuracy=corrected,
        explained_share=explained_share,
        leakage=leakage,
        information_before=before,
        information_after=after,
        thresholds={label: threshold for label, threshold in thresholds if threshold < torch.inf},
        label_rates=(torch.bincount(train.labels, minlength=len(problem.classes)) / len(problem.train)).tolist(),
        concept_rates=train.verdicts.double().mean(0).tolist(),
    )
