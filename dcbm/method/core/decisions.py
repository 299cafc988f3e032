"""When a fitted model prefers a class that is not the likeliest, and when it hands a case over."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from dcbm.method.core.answers import Answer
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.questions import interview, with_mistakes
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.method.core.thresholds import (
    Recalls,
    case_weights,
    exclusion_cutoffs,
    exclusion_scores,
    recall_thresholds,
    release_thresholds,
)


@torch.no_grad()
def set_decisions(model: FittedModel, data: TrainingData, config: TrainConfig) -> None:
    """From held-out rows. It trains nothing, so it can be done again with other requirements.

    Any case may come without its inputs, so a requirement must hold both with them and without.
    """
    _set_decisions(model, data, config)
    if model.input_ranges() and (config.min_recall or config.error_level):
        given = {name: getattr(model, name) for name in ("thresholds", "release_thresholds", "cutoffs")}
        _set_decisions(model, replace(data, val=replace(data.val, inputs=None)), config)
        for name, limits in given.items():
            setattr(model, name, limits.minimum(getattr(model, name)))


def _set_decisions(model: FittedModel, data: TrainingData, config: TrainConfig) -> None:
    val, weights = data.val, case_weights(data.val.labels, data.val_subjects)
    probabilities = model.answer(model.encode_rows(val)).logits.softmax(1)
    wanted = {data.classes.index(name): recall for name, recall in config.min_recall.items()}
    recalls = Recalls(wanted, config.recall_confidence)
    # The class that is furthest above its usual probability gives the best mean of the recalls.
    usual = probabilities.mean(0) if config.balance_classes else torch.full_like(model.thresholds, torch.inf)
    model.thresholds = recall_thresholds(probabilities, val.labels, weights, recalls, usual)
    model.release_thresholds = model.thresholds.clone()
    first = model.decide(probabilities.log())
    if wanted and model.decides_by_concepts:
        own = torch.isin(val.labels, val.labels.new_tensor(list(wanted))).nonzero()[:, 0]
        later = (answer.logits.softmax(1) for answer in _interviews(model, val[own], config))
        model.release_thresholds = release_thresholds(
            first[own], later, val.labels[own], weights[own], recalls, model.thresholds
        )
    model.cutoffs = torch.full_like(model.cutoffs, torch.inf)
    if config.error_level:
        at_first = worst = exclusion_scores(probabilities, first, val.labels)
        if model.decides_by_concepts:  # each row's worst moment, since an expert may stop at any question
            answers = _interviews(model, val, config)
            worst = torch.stack([exclusion_scores(a.logits.softmax(1), a.labels, val.labels) for a in answers]).amin(0)
        classes, level = len(data.classes), config.error_level
        model.cutoffs = torch.stack(
            [exclusion_cutoffs(scores, val.labels, weights, classes, level) for scores in (at_first, worst)]
        )


def _interviews(model: FittedModel, rows: Rows, config: TrainConfig) -> Iterator[Answer]:
    """The answer after each question. The expert follows the suggestions or not, and errs or not."""
    encoding = model.encode_rows(rows)
    error_rates = config.error_rate if model.error_rates is None else model.error_rates
    with seeded(config.seed, rows.labels.device):
        for told in (rows.concepts, with_mistakes(rows.concepts, error_rates, model.attributes)):
            for policy in (model.choices.policy, "random"):
                yield from (answer for asked, _, answer in interview(model, encoding, told, policy) if asked)
