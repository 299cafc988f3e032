"""What is stored about a model beside its weights. Test rows play no part in it."""

from dataclasses import dataclass

import torch

from dcbm.method.config import TrainConfig
from dcbm.method.fit.choices import shared_information
from dcbm.method.fitted import FittedModel, explained
from dcbm.method.leakage import Leakage, measure_leakage
from dcbm.method.metrics import Scores, accuracy, score
from dcbm.method.rows import Rows, TrainingData


@dataclass(frozen=True)
class Summary:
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


def score_model(model: FittedModel, rows: Rows) -> Scores:
    encoding = model.encode(rows.features)
    logits, explicit_logits = model.classify(encoding)
    explicit = explicit_logits if model.network.decides_by_concepts else None
    verdicts = model.attributes.verdicts(encoding.concept_logits)
    return score(rows, logits, explicit, model.decide(logits), verdicts, model.attributes)


def summarise(model: FittedModel, problem: TrainingData, config: TrainConfig) -> Summary:
    train, val = model.encode(problem.train.features), model.encode(problem.val.features)
    corrected = explained_share = leakage = before = after = None
    if model.network.decides_by_concepts:
        logits, _ = model.classify(val, model.correct(val, problem.val.concepts))
        corrected = accuracy(model.decide(logits), problem.val.labels)
        explained_share = explained(*model.classify(val))[1].double().mean().item()
        leakage = measure_leakage(model, problem, problem.val)
    if config.method == "dcbm" and config.implicit_dim:
        before, after = shared_information(model, problem)
    decided = model.decide(model.classify(train)[0])
    thresholds = zip(problem.classes, model.thresholds.tolist(), strict=True)
    return Summary(
        validation=score_model(model, problem.val),
        validation_rows=len(val),
        corrected_accuracy=corrected,
        explained_share=explained_share,
        leakage=leakage,
        information_before=before,
        information_after=after,
        thresholds={label: threshold for label, threshold in thresholds if threshold < torch.inf},
        label_rates=(torch.bincount(decided, minlength=len(problem.classes)) / len(train)).tolist(),
        concept_rates=model.attributes.verdicts(train.concept_logits).double().mean(0).tolist(),
    )
