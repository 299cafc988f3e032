"""When a fitted model prefers a class that is not the likeliest, and when it hands a case over."""

from collections.abc import Iterator

import torch
from torch import Tensor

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
    grade_thresholds,
    recall_names,
    recall_thresholds,
    release_thresholds,
)


@torch.no_grad()
def set_decisions(model: FittedModel, data: TrainingData, config: TrainConfig) -> None:
    """From held-out rows. It trains nothing, so it can be done again with other requirements."""
    val, weights = data.val, case_weights(data.val.labels, data.val_subjects)
    probabilities = model.answer(model.encode_rows(val)).logits.softmax(1)
    # The class that is furthest above its usual probability gives the best mean of the recalls.
    usual = probabilities.mean(0) if config.balance_classes else torch.full_like(model.thresholds, torch.inf)
    model.thresholds = grade_thresholds(probabilities, val.labels) if model.ordered else usual
    required = _required_recalls(data, config)
    for recalls, labels, cases in required:
        model.thresholds = recall_thresholds(probabilities, labels, cases, recalls, model.thresholds)
    model.release_thresholds = model.thresholds.clone()
    first = model.decide(probabilities.log())
    for recalls, labels, cases in required if model.decides_by_concepts else ():
        own = torch.isin(labels, labels.new_tensor(list(recalls.by_class))).nonzero()[:, 0]
        later = (answer.logits.softmax(1) for answer in _interviews(model, val[own], config))
        released = release_thresholds(first[own], later, labels[own], cases[own], recalls, model.thresholds)
        model.release_thresholds = model.release_thresholds.minimum(released)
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


def _required_recalls(data: TrainingData, config: TrainConfig) -> list[tuple[Recalls, Tensor, Tensor]]:
    """Those that are met together, with the held-out rows' classes and weights as they count there.

    A grade and all above it are one class to its recall. The highest comes first, since it helps the lower ones.
    """
    positions, labels = recall_names(data.classes, data.ordered), data.val.labels
    wanted = [(positions[name], recall) for name, recall in config.min_recall.items()]
    if data.ordered:
        parts = [({grade: recall}, (labels >= grade) * grade) for grade, recall in sorted(wanted, reverse=True)]
    else:
        parts = [(dict(wanted), labels)] if wanted else []
    return [
        (Recalls(recalls, config.recall_confidence, data.ordered), own, case_weights(own, data.val_subjects))
        for recalls, own in parts
    ]


def _interviews(model: FittedModel, rows: Rows, config: TrainConfig) -> Iterator[Answer]:
    """The answer after each question. The expert follows the suggestions or not, and errs or not."""
    encoding = model.encode_rows(rows)
    error_rates = config.error_rate if model.error_rates is None else model.error_rates
    with seeded(config.seed, rows.labels.device):
        for told in (rows.concepts, with_mistakes(rows.concepts, error_rates, model.attributes)):
            for policy in (model.choices.policy, "random"):
                yield from (answer for asked, _, answer in interview(model, encoding, told, policy) if asked)
