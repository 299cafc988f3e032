"""After training a model on values: its size, temperatures and trust in experts, all from held-out answers."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method import calibration
from dcbm.method.answer import Encoding
from dcbm.method.config import TrainConfig
from dcbm.method.corrections.intervention import with_mistakes
from dcbm.method.devices import seeded
from dcbm.method.fitted import Choices, class_rates
from dcbm.method.rows import UNKNOWN, Rows, TrainingData
from dcbm.method.support import fit_regression
from dcbm.method.value_model import ValueModel
from dcbm.method.value_network import ValueNetwork

SUPPORT_PENALTIES = (1.0, 0.1, 0.01)
_EVIDENCE_WEIGHTS = (1.0, 0.85, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)
_CLASS_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)
_MAX_ROWS = 5000  # more would not change a choice, only delay it


@torch.no_grad()
def best_candidate(candidates: Sequence[Sequence[ValueNetwork]], data: TrainingData, config: TrainConfig) -> ValueModel:
    """The smallest members whose held-out loss is within a standard error of the lowest. They are left as they are."""
    models = [_assemble(copy.deepcopy(members), data, config) for members in candidates]
    val = data.val[:: 1 + len(data.val) // _MAX_ROWS]

    def row_losses(model: ValueModel) -> Tensor:
        encoding = model.encode_rows(val)
        if _calibrates(config):
            model.label_temperature.fill_(
                calibration.evidence_temperature(encoding.implicit, model.base_logits, val.labels)
            )
        return functional.cross_entropy(model.label_logits(encoding), val.labels, reduction="none")

    models.sort(key=lambda model: model.members[0].hidden_dim)
    return models[_first_near_best(torch.stack([row_losses(model) for model in models]))]


@torch.no_grad()
def finish_model(model: ValueModel, data: TrainingData, config: TrainConfig) -> None:
    device = data.train.features.device
    with seeded(config.seed, device):
        model.describe_training(data)
        if _calibrates(config):
            val = data.val[torch.randperm(len(data.val), device=device)[:_MAX_ROWS]]
            encoding = model.encode_rows(val)
            given_label = model.given_label_logits(encoding, val.labels)
            model.concept_temperatures = calibration.concept_temperatures(given_label, val.concepts, model.attributes)
            _calibrate_support(model, encoding, val, data, config)
            _weigh_experts(model, encoding, val)
            _weigh_classes(model, model.misclassified(val), data)


def _assemble(members: Sequence[ValueNetwork], data: TrainingData, config: TrainConfig) -> ValueModel:
    choices = Choices(
        intervention_values="evidence",
        rectifier="exact",
        rectifier_strength=1.0,
        policy="information",
        folds=len(members) if len(members) > 1 else 0,
        hidden_dim=members[0].hidden_dim,
        evidence_weight=1.0,
    )
    model = ValueModel(members, choices).to(data.train.features.device)
    if not config.balance_classes:
        model.base_logits = (data.train.labels.bincount(minlength=len(data.classes)) + 0.5).log().log_softmax(0)
    for position, attribute in enumerate(data.attribute_names or data.concepts):
        model.error_rates[model.attributes.of_concept[position]] = config.error_rates.get(attribute, config.error_rate)
    return model


def _first_near_best(losses: Tensor) -> int:
    """Of [candidates, rows], the first whose mean is within a standard error of the lowest."""
    excess = losses - losses[losses.mean(1).argmin()]
    close = excess.mean(1) <= excess.std(1, correction=0) / losses.shape[1] ** 0.5
    return int(close.int().argmax())


def _calibrates(config: TrainConfig) -> bool:
    return config.calibrate and not config.refit  # rows that were trained on would only teach overconfidence


def _calibrate_support(
    model: ValueModel, encoding: Encoding, val: Rows, data: TrainingData, config: TrainConfig
) -> None:
    """On the true values, so that classes which share a pattern share its probability."""

    def fit(penalty: float) -> float:
        for member, own in zip(model.members, data.members, strict=True):
            member.set_support(fit_regression(own, config, penalty))
        model.support_temperature.fill_(1)
        model.forget_heads()
        logits = model.support_logits(encoding, val.concepts)
        model.support_temperature.fill_(calibration.label_temperature(logits, val.labels))
        model.forget_heads()
        return functional.cross_entropy(logits / model.support_temperature, val.labels).item()

    fit(min(SUPPORT_PENALTIES, key=fit))


def _weigh_experts(model: ValueModel, encoding: Encoding, val: Rows) -> None:
    """By the label's loss after every answer, from an expert who errs as often as the model expects."""
    answers = with_mistakes(val.concepts, model.error_rates, model.attributes)
    alone = model.answer(encoding).logits
    evidence = model.answer(encoding, answers).logits - alone
    weight = min(
        _EVIDENCE_WEIGHTS, key=lambda weight: functional.cross_entropy(alone + weight * evidence, val.labels).item()
    )
    model.choices = replace(model.choices, evidence_weight=weight)


def _weigh_classes(model: ValueModel, wrong: Rows, data: TrainingData) -> None:
    """Training seldom meets an image that misleads, since it fits its rows. Held-out errors are such images."""
    if len(wrong) < 2:
        return
    attributes = model.attributes
    rates = torch.stack([class_rates(own.train, len(data.classes)) for own in data.members])
    usual = attributes.logits(rates[0 if wrong.folds is None else wrong.folds, wrong.labels])
    given = model.given_label_logits(model.encode_rows(wrong), wrong.labels) / model.concept_temperatures

    def errors(weight: float) -> Tensor:
        missed = (attributes.verdicts(given + weight * usual) != wrong.concepts) & (wrong.concepts != UNKNOWN)
        return (attributes.total(missed) > 0).float().sum(1)

    best = _first_near_best(torch.stack([errors(weight) for weight in _CLASS_WEIGHTS]))
    model.choices = replace(model.choices, class_weight=_CLASS_WEIGHTS[best])
