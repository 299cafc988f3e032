"""After training: calibrate, decouple, and choose on validation rows how the model takes corrections."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method import calibration
from dcbm.method.answer import Encoding
from dcbm.method.config import TrainConfig
from dcbm.method.corrections import decoupling
from dcbm.method.corrections.information import mutual_information
from dcbm.method.corrections.intervention import VALUE_RULES, intervention_values, with_mistakes
from dcbm.method.corrections.questions import interview
from dcbm.method.corrections.rectification import STRENGTHS, rectify
from dcbm.method.devices import seeded
from dcbm.method.fitted import Choices
from dcbm.method.logit_model import LogitModel
from dcbm.method.metrics import Scores, concept_accuracies, mean, score
from dcbm.method.network import DCBM
from dcbm.method.rows import Rows, TrainingData

_MAX_ROWS = 20_000  # more would not change a choice, only delay it
_MIN_ERRORS = 10
_MIN_HARD_ROWS, _MAX_HARD_ROWS = 20, 256


@torch.no_grad()
def finish_network(network: DCBM, problem: TrainingData, config: TrainConfig) -> LogitModel:
    """Leaves `network` as it is."""
    device = problem.train.features.device
    with seeded(config.seed, device):
        model = LogitModel(copy.deepcopy(network), Choices()).to(device)
        train, val = _sample(problem.train), _sample(problem.val)
        seen = model.encode(train.features)
        model.mean_reading = model.network.read(seen.concept_logits).mean(0)
        model.describe_training(problem)
        if config.calibrate and not config.refit:  # rows that were trained on would only teach overconfidence
            _calibrate(model, val)
        if problem.concepts:
            _choose_corrections(model, config, seen, train.concepts, val)
            _choose_rectifier(model, config, _hardest(model, val))
            _choose_policy(model, val[:2000])
    return model


def score_network(network: DCBM, rows: Rows) -> Scores:
    """As it stands: uncalibrated, and with no thresholds."""
    model = LogitModel(copy.deepcopy(network), Choices()).to(rows.labels.device)
    return score(rows, model.predict(rows.features), model.attributes)


@torch.no_grad()
def shared_information(model: LogitModel, problem: TrainingData) -> tuple[float, float]:
    """Nats that the implicit concepts share with the explicit ones, before and after the model's decoupler."""
    encodings = [model.encode(rows.features[:_MAX_ROWS]) for rows in (problem.train, problem.val)]

    def estimate(decoupler: decoupling.Decoupler | None) -> float:
        fit, held_out = (
            (part.concept_logits, part.implicit - (decoupler(part.concept_logits) if decoupler else 0))
            for part in encodings
        )
        with torch.enable_grad(), seeded(0, fit[0].device):
            return mutual_information(fit, held_out)

    before = estimate(None)
    return before, estimate(model.decoupler) if model.decoupler else before


def _sample(rows: Rows) -> Rows:
    return rows[torch.randperm(len(rows), device=rows.labels.device)[:_MAX_ROWS]]


def _calibrate(model: LogitModel, val: Rows) -> None:
    encoding = model.encode(val.features)
    model.label_temperature.fill_(calibration.label_temperature(model.classify(encoding)[0], val.labels))
    model.concept_temperatures = calibration.concept_temperatures(
        encoding.concept_logits, val.concepts, model.attributes
    )


def _choose_corrections(model: LogitModel, config: TrainConfig, seen: Encoding, concepts: Tensor, val: Rows) -> None:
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
    values = {rule: intervention_values(seen.concept_logits, concepts, rule) for rule in rules}
    fits: dict[str, Callable[[], decoupling.Decoupler | None]] = {
        "none": lambda: None,
        "least-squares": partial(decoupling.least_squares, seen.concept_logits, seen.implicit),
        "min-max": partial(decoupling.min_max, seen.concept_logits, seen.implicit, partial(loss, values[rules[0]])),
    }
    can_decouple = config.family.decouples and config.implicit_dim > 0 and not config.signs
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
        rectified = rectify(model, encoding, rows.labels, rectifier=choice[0], strength=choice[1])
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
    policies = [policy for policy in model.POLICIES if policy != "random"]
    best = max(policies, key=merit) if model.decides_by_concepts else "least-certain"
    model.choices = replace(model.choices, policy=best)


def _allowed(setting: str, *candidates: str) -> list[str]:
    return list(candidates) if setting == "auto" else [setting]
