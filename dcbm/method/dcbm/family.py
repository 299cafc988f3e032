"""How the default model is trained. Its size, temperatures and trust in experts then come from held-out rows."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core import calibration
from dcbm.method.core.choosing import first_near_best
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.family import Candidates, Family, Judged
from dcbm.method.core.questions import with_mistakes
from dcbm.method.core.rows import UNKNOWN, Rows, Shape, TrainingData, class_rates
from dcbm.method.dcbm.calibration import fit_attributes, fit_label
from dcbm.method.dcbm.inference import Inference, Sight
from dcbm.method.dcbm.inputs import InputEffects, fit_effects
from dcbm.method.dcbm.model import ValueChoices, ValueModel
from dcbm.method.dcbm.network import ValueNetwork, ValueObjective
from dcbm.method.dcbm.support import fit_regression

_FEW_ROWS = 1000  # below this, a hidden layer has to earn its place
_MIN_STEPS = 60
_HEAD_RATE_FACTOR = 10.0
_SUPPORT_PENALTIES = (1.0, 0.1, 0.01, 10.0, 100.0)  # training starts from the first; useless concepts need the last
_EVIDENCE_WEIGHTS = (1.0, 0.85, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)
_EVIDENCE_SPREAD = 0.3  # of a prior around 1. Rows that the model gets right anyway are no reason to discount experts
_CLASS_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)
_MAX_ROWS = 5000  # more would not change a choice, only delay it


class ValueFamily(Family[ValueNetwork]):
    title = "DCBM"
    head = "values"
    own_settings = ("error_rate", "error_rates", "prevalence")
    defaults: Mapping[str, Any] = {"epochs": 15, "batch_size": 128}
    takes_signs = True
    takes_inputs = True
    cross_fits = True

    def build(self, config: TrainConfig, shape: Shape) -> ValueNetwork:
        return ValueNetwork(shape, config)

    def candidates(self, config: TrainConfig, data: TrainingData) -> list[TrainConfig]:
        can_choose = config.hidden_dim and len(data.train) < _FEW_ROWS and not (config.finetune or config.refit)
        return [replace(config, hidden_dim=0), config] if can_choose else [config]

    def start(self, network: ValueNetwork, data: TrainingData, config: TrainConfig) -> None:
        network.start_from(fit_regression(data, config, _SUPPORT_PENALTIES[0]))

    def objective(self, network: ValueNetwork, config: TrainConfig, rows: Rows) -> ValueObjective:
        return ValueObjective(network, config, rows)

    def min_steps(self, config: TrainConfig) -> int:
        return math.ceil(_MIN_STEPS / config.epochs)

    def head_optimiser(self, config: TrainConfig) -> tuple[float, float]:
        return _HEAD_RATE_FACTOR, 0.0

    @torch.no_grad()
    def judge(self, networks: Candidates[ValueNetwork], data: TrainingData, config: TrainConfig) -> Judged:
        # The scalers are most of a network's bytes, and judging neither changes nor moves them.
        shared = {id(member.scaler): member.scaler for members in networks for member in members}
        model, sight = _best_candidate(copy.deepcopy(networks, shared), data, config)
        sight = sight if len(sight) == len(data.val) else model.encode_rows(data.val)
        _add_inputs(model, data, config)
        sight = model.with_inputs(sight, data.val.inputs)
        corrected = model.answer(sight, data.val.concepts).labels
        return Judged(data.val, data.val_subjects, model.answer(sight), model.attributes, corrected, data.ordered)

    @torch.no_grad()
    def finish(self, networks: Candidates[ValueNetwork], data: TrainingData, config: TrainConfig) -> ValueModel:
        model, device = _best_candidate(copy.deepcopy(networks), data, config)[0], data.train.features.device
        with seeded(config.seed, device):
            model.describe_training(data)
            if config.calibrates:
                val = data.val[torch.randperm(len(data.val)).to(device)[:_MAX_ROWS]]
                sight = model.encode_rows(val)
                model.concept_temperatures, model.evidence_slopes, model.evidence_biases = fit_attributes(
                    sight.evidence, model.infer(Inference.pushes, sight, val.labels), val.concepts, model.attributes
                )
                _calibrate_support(model, sight, val, data, config)
                _weigh_experts(model, sight, val)
                _weigh_classes(model, model.misclassified(val), data)
            _add_inputs(model, data, config)
        return model

    def blank_model(self, config: TrainConfig, shape: Shape, choices: ValueChoices) -> ValueModel:
        chosen = replace(config, hidden_dim=choices.hidden_dim)
        members = [ValueNetwork(shape, chosen) for _ in range(choices.folds or 1)]
        inputs = InputEffects(shape.inputs, len(members), shape.classes) if shape.inputs else None
        return ValueModel(members, choices, inputs)


@torch.no_grad()
def _best_candidate(
    candidates: Candidates[ValueNetwork], data: TrainingData, config: TrainConfig
) -> tuple[ValueModel, Sight]:
    """The smallest members whose held-out loss is within a standard error of the lowest, and what they saw there."""
    models = [_assemble(members, data, config) for members in sorted(candidates, key=lambda own: own[0].hidden_dim)]
    val = data.val[:: 1 + len(data.val) // _MAX_ROWS]
    sights = [model.encode_rows(val) for model in models]

    def row_losses(model: ValueModel, sight: Sight) -> Tensor:
        if config.calibrates:
            model.label_temperature, model.base_weight = fit_label(sight.label_logits, model.base_logits, val.labels)
        return functional.cross_entropy(model.infer(Inference.label_logits, sight), val.labels, reduction="none")

    best = first_near_best(torch.stack(list(map(row_losses, models, sights))))
    models[best].cut_grades(data.val)
    return models[best], sights[best]


def _assemble(members: Sequence[ValueNetwork], data: TrainingData, config: TrainConfig) -> ValueModel:
    error_rates = {**data.error_rates, **config.error_rates}
    choices = ValueChoices(
        folds=len(members) if len(members) > 1 else 0,
        hidden_dim=members[0].hidden_dim,
        near_mistakes=bool(data.scales and (error_rates or data.ordered)),
    )
    model = ValueModel(members, choices).to(data.train.features.device)
    model.base_logits = (data.train.labels.bincount(minlength=len(data.classes)) + 0.5).log().log_softmax(0)
    for position, attribute in enumerate(data.attribute_names or data.concepts):
        model.error_rates[model.attributes.of_concept[position]] = error_rates.get(attribute, config.error_rate)
    return model


@torch.no_grad()
def _add_inputs(model: ValueModel, data: TrainingData, config: TrainConfig) -> None:
    """Last of all, so that nothing else depends on them."""
    if data.inputs:
        sight = model.encode_rows(val := data.val.at_most(_MAX_ROWS))
        values = model.completed(val, data.train)
        logits = model.infer(Inference.label_logits, sight), model.infer(Inference.support_logits, sight, values)
        model.inputs = fit_effects(data, config, val, *logits, model.base_logits)
        model.cut_grades(data.val)


def _calibrate_support(model: ValueModel, sight: Sight, val: Rows, data: TrainingData, config: TrainConfig) -> None:
    """On the true values, so that classes which share a pattern share its probability."""
    values = model.completed(val, data.train)

    def fit(penalty: float) -> float:
        for member, own in zip(model.members, data.members, strict=True):
            member.set_support(fit_regression(own, config, penalty))
        model.support_temperature = torch.ones_like(model.support_temperature)
        logits = model.infer(Inference.support_logits, sight, values)
        model.support_temperature = logits.new_tensor(calibration.label_temperature(logits, val.labels))
        return functional.cross_entropy(logits / model.support_temperature, val.labels).item()

    fit(min(_SUPPORT_PENALTIES, key=fit))


def _weigh_experts(model: ValueModel, sight: Sight, val: Rows) -> None:
    """By the label's loss after every answer, from an expert who errs as often as the model expects."""
    answers = with_mistakes(val.concepts, model.error_rates, model.attributes)
    alone = model.answer(sight).logits
    evidence = model.answer(sight, answers).logits - alone

    def loss(weight: float) -> float:
        errors = functional.cross_entropy(alone + weight * evidence, val.labels, reduction="sum")
        return errors.item() + ((1 - weight) / _EVIDENCE_SPREAD) ** 2 / 2

    weight = min(_EVIDENCE_WEIGHTS, key=loss)
    model.choices = replace(model.choices, evidence_weight=weight)


def _weigh_classes(model: ValueModel, wrong: Rows, data: TrainingData) -> None:
    """Training seldom meets an image that misleads, since it fits its rows. Held-out errors are such images."""
    if len(wrong) < 2:
        return
    attributes = model.attributes
    rates = torch.stack([class_rates(own.train, len(data.classes)) for own in data.members])
    usual = attributes.logits(rates[0 if wrong.folds is None else wrong.folds, wrong.labels])
    given = model.infer(Inference.evidence_given, model.encode_rows(wrong), wrong.labels)

    def errors(weight: float) -> Tensor:
        missed = (attributes.verdicts(given + weight * usual) != wrong.concepts) & (wrong.concepts != UNKNOWN)
        return (attributes.total(missed) > 0).float().sum(1)

    best = first_near_best(torch.stack([errors(weight) for weight in _CLASS_WEIGHTS]))
    model.choices = replace(model.choices, class_weight=_CLASS_WEIGHTS[best])
