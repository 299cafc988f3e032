"""How a head that reads logits is trained, and how validation rows choose the way that it takes corrections."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core import calibration
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.family import Candidates, Family, Judged
from dcbm.method.core.metrics import concept_accuracies, mean
from dcbm.method.core.questions import interview, with_mistakes
from dcbm.method.core.rows import Rows, Shape, TrainingData
from dcbm.method.paper import decoupling
from dcbm.method.paper.intervention import VALUE_RULES, intervention_values
from dcbm.method.paper.model import LogitChoices, LogitModel
from dcbm.method.paper.network import DCBM, Concepts, LogitObjective, Reading
from dcbm.method.paper.rectification import STRENGTHS, rectify

# The settings that turn off everything that we added to the paper's method.
PLAIN: Mapping[str, Any] = {
    "head": "logits",
    "components": 0,
    "hidden_dim": 0,
    "label_smoothing": 0.0,
    "concept_smoothing": 0.0,
    "dropout": 0.0,
    "head_rate_factor": 1.0,
    "correction_weight": 0.0,
    "correction_mistakes": 0.0,
    "decoupler": "min-max",
    "intervention_values": "percentiles",
    "rectifier": "adam",
    "calibrate": False,
}

_MIN_STEPS = 16
_MAX_ROWS = 20_000  # more would not change a choice, only delay it
_MIN_ERRORS = 10
_MIN_HARD_ROWS, _MAX_HARD_ROWS = 20, 256


class LogitFamily(Family[DCBM]):
    """The paper's model and its baselines. Each overrides what differs."""

    head = "logits"
    own_settings = (
        *("correction_weight", "correction_mistakes", "balance_concepts", "threshold_concepts", "head_rate_factor"),
        *("decoupler", "intervention_values", "rectifier"),
    )
    defaults: Mapping[str, Any] = {"cross_fit": 0}
    network: type[DCBM] = DCBM
    reads: Reading = "logits"
    learns_label = True  # in its training loop; otherwise in its second stage

    def implicit_dim(self, config: TrainConfig, concepts: int) -> int:
        return 0 if "implicit_dim" in self.ignores else config.implicit_dim

    def build(self, config: TrainConfig, shape: Shape) -> DCBM:
        return self.network(
            shape.features,
            shape.concepts,
            shape.classes,
            self.implicit_dim(config, shape.concepts),
            components=config.kept_components,
            hidden_dim=config.hidden_dim or self.shared_dim,
            dropout=config.dropout,
            groups=shape.groups,
            reads="verdicts" if config.threshold_concepts and self.reads == "logits" else self.reads,
        ).with_order(shape)

    def objective(self, network: DCBM, config: TrainConfig, rows: Rows) -> LogitObjective:
        unused: dict[str, Any] = {weight: 0.0 for weight in ("alpha", "beta") if weight in self.ignores}
        return LogitObjective(network, replace(config, **unused), rows, self.learns_label)

    def min_steps(self, config: TrainConfig) -> int:
        return _MIN_STEPS

    def head_optimiser(self, config: TrainConfig) -> tuple[float, float]:
        return config.head_rate_factor, config.weight_decay

    def judge(self, networks: Candidates[DCBM], data: TrainingData, config: TrainConfig) -> Judged:
        model = self._unfinished(networks, data)
        answer = model.predict(data.val.features)
        return Judged(data.val, data.val_subjects, answer, model.attributes, ordered=data.ordered)

    @torch.no_grad()
    def finish(self, networks: Candidates[DCBM], data: TrainingData, config: TrainConfig) -> LogitModel:
        with seeded(config.seed, data.train.features.device):
            model = self._unfinished(networks, data)
            train, val = _sample(data.train), _sample(data.val)
            seen = model.encode(train.features)
            model.mean_reading = model.network.read(seen.logits).mean(0)
            model.describe_training(data)
            if config.calibrates:
                _calibrate(model, val)
            if data.concepts:
                _choose_corrections(model, config, seen, train.concepts, val)
                _choose_rectifier(model, config, _hardest(model, val))
                _choose_policy(model, val[:2000])
        return model

    def blank_model(self, config: TrainConfig, shape: Shape, choices: LogitChoices) -> LogitModel:
        return LogitModel(self.build(config, shape), choices, self.decouples)

    def _unfinished(self, networks: Candidates[DCBM], data: TrainingData) -> LogitModel:
        model = LogitModel(copy.deepcopy(networks[0][0]), LogitChoices(), self.decouples).to(data.val.labels.device)
        model.cut_grades(data.val)
        return model


class PaperDCBM(LogitFamily):
    title = "DCBM"
    takes_signs = True
    decouples = True


def _sample(rows: Rows) -> Rows:
    return rows[torch.randperm(len(rows)).to(rows.labels.device)[:_MAX_ROWS]]


def _calibrate(model: LogitModel, val: Rows) -> None:
    encoding = model.encode(val.features)
    model.label_temperature.fill_(calibration.label_temperature(model.classify(encoding)[0], val.labels))
    model.cut_grades(val)
    model.concept_temperatures = calibration.concept_temperatures(encoding.logits, val.concepts, model.attributes)


def _choose_corrections(model: LogitModel, config: TrainConfig, seen: Concepts, concepts: Tensor, val: Rows) -> None:
    """The decoupler and the intervention values with the lowest loss once every concept is corrected."""
    # Each row twice: with a flawless expert, and with one who errs now and then. Without enough of the model's own
    # errors to weigh against those, the best answer would be to ignore experts.
    errors = len(model.misclassified(val))
    mistakes = config.correction_mistakes if errors >= _MIN_ERRORS else 0.0
    answers = torch.cat([val.concepts, with_mistakes(val.concepts, mistakes, model.attributes)])
    encoding, labels = model.encode(val.features.repeat(2, 1)), val.labels.repeat(2)

    def loss(values: Tensor, decoupler: decoupling.Decoupler | None) -> float:
        model.values, model.decoupler = values, decoupler
        logits, _ = model.classify(encoding, model.correct(encoding, answers))
        return functional.cross_entropy(logits, labels).item()

    rules = _allowed(config.intervention_values, *VALUE_RULES)
    values = {rule: intervention_values(seen.logits, concepts, rule) for rule in rules}
    fits: dict[str, Callable[[], decoupling.Decoupler | None]] = {
        "none": lambda: None,
        "least-squares": partial(decoupling.least_squares, seen.logits, seen.implicit),
        "min-max": partial(decoupling.min_max, seen.logits, seen.implicit, partial(loss, values[rules[0]])),
    }
    can_decouple = model.decouples and not config.signs
    decouplers = {kind: fits[kind]() for kind in (_allowed(config.decoupler, *fits) if can_decouple else ["none"])}
    losses = {(rule, kind): loss(values[rule], decouplers[kind]) for kind in decouplers for rule in values}
    # The plainest choice stands unless it loses by a nat in all. But rows without an error cannot show a stale copy
    # outvoting a correction, so then a decoupler gets the benefit of the doubt.
    tied = [pair for pair in losses if losses[pair] <= min(losses.values()) + 1 / len(val)]
    rule, kind = min(tied, key=lambda pair: not errors and pair[1] == "none")
    model.values, model.decoupler = values[rule], decouplers[kind]
    model.choices = replace(model.choices, intervention_values=rule, decoupler=kind)


def _hardest(model: LogitModel, rows: Rows) -> Rows:
    """The misclassified rows; when those are few, also the ones that nearly were."""
    logits = model.predict(rows.features).logits
    order = functional.cross_entropy(logits, rows.labels, reduction="none").argsort(descending=True)
    return rows[order[: min(max(len(model.misclassified(rows)), _MIN_HARD_ROWS), _MAX_HARD_ROWS)]]


def _choose_rectifier(model: LogitModel, config: TrainConfig, rows: Rows) -> None:
    encoding = model.encode(rows.features)

    def accuracy(choice: tuple[str, float]) -> float:
        rectified = rectify(model, encoding, rows.labels, None, *choice)
        return mean(concept_accuracies(model.attributes.verdicts(rectified), rows.concepts)) or 0.0

    kinds = _allowed(config.rectifier, "bayes", "newton")
    if not model.decides_by_concepts or (model.network.reads != "logits" and kinds != ["adam"]):
        kinds = ["bayes"]  # a solver needs a head whose answer moves with the concept logits
    kind, strength = max(((kind, strength) for kind in kinds for strength in STRENGTHS[kind]), key=accuracy)
    model.choices = replace(model.choices, rectifier=kind, rectifier_strength=strength)


def _choose_policy(model: LogitModel, val: Rows) -> None:
    encoding = model.encode(val.features)

    def merit(policy: str) -> float:
        steps = interview(model, encoding, val.concepts, policy)
        return sum(int((answer.labels == val.labels).sum()) for _, _, answer in steps)

    # Asking at random is the yardstick, not advice.
    policies = [policy for policy in model.policies if policy != "random"]
    best = max(policies, key=merit) if model.decides_by_concepts else "least-certain"
    model.choices = replace(model.choices, policy=best)


def _allowed(setting: str, *candidates: str) -> list[str]:
    return list(candidates) if setting == "auto" else [setting]
