"""When a fitted model prefers a class that is not the likeliest, and when it hands a case over."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from dcbm.method.core.answers import Answer
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.population import population_shares, row_weights, thinned
from dcbm.method.core.questions import interview, reveal, with_mistakes
from dcbm.method.core.rows import UNKNOWN, Rows, TrainingData
from dcbm.method.core.thresholds import (
    Recalls,
    case_weights,
    cases_needed,
    exclusion_cutoffs,
    exclusion_scores,
    grade_thresholds,
    recall_names,
    recall_thresholds,
    release_thresholds,
)

_FEW_CASES = 20


@torch.no_grad()
def set_decisions(model: FittedModel, data: TrainingData, config: TrainConfig) -> None:
    """From held-out rows. It trains nothing, so it can be done again with other requirements.

    A case without any of the model's inputs gets other probabilities, and so has limits of its own.
    """
    shares = population_shares(config.prevalence, data.classes, data.val.labels)
    model.assume(shares if config.prevalence or data.is_local else None, data.val)
    if not model.input_ranges():
        _set_decisions(model, data, config)
        return

    def limits_for(own: TrainingData, inputs: Tensor | None) -> Tensor:
        _set_decisions(model, replace(own, val=replace(own.val, inputs=inputs)), config)
        return model.limits

    model.bare_limits = None
    bare, given = limits_for(data, None), _with_some_inputs(data, config)
    inputs = given.val.inputs
    assert inputs is not None
    limits = limits_for(given, inputs)
    if inputs.shape[1] > 1 and (config.min_recall or config.error_level):
        limits = limits.minimum(limits_for(given, _thinned(inputs)))
    model.thresholds, model.release_thresholds, model.cutoffs = (part.clone() for part in (*limits[:2], limits[2:]))
    model.bare_limits = bare


def _with_some_inputs(data: TrainingData, config: TrainConfig) -> TrainingData:
    """Only the held-out rows that have any, unless that leaves a class too few."""
    assert data.val.inputs is not None
    has_any, labels = ~data.val.inputs.isnan().all(1), data.val.labels
    subjects = None if data.val_subjects is None else data.val_subjects[has_any]
    promises = [(recall, config.recall_confidence) for recall in config.min_recall.values()]
    promises += [(1 - config.error_level, 0.0)]
    needed = max([_FEW_CASES, *(cases_needed(share, confidence) for share, confidence in promises if 0 < share < 1)])
    if not has_any.any():
        return data
    cases = labels[has_any].bincount(case_weights(labels[has_any], subjects), minlength=len(data.classes))
    if (cases[labels[~has_any]] < needed).any():
        return data
    return replace(data, val=data.val[has_any.nonzero()[:, 0]], val_subjects=subjects)


def _thinned(inputs: Tensor) -> Tensor:
    """With about half of each row's missing, and never the last."""
    draws = torch.rand(inputs.shape, generator=torch.Generator().manual_seed(0)).to(inputs.device)
    draws = draws.masked_fill(inputs.isnan(), 0)
    return inputs.masked_fill(draws < draws.amax(1, keepdim=True).clamp(max=0.5), torch.nan)


def _set_decisions(model: FittedModel, data: TrainingData, config: TrainConfig) -> None:
    val, weights = data.val, case_weights(data.val.labels, data.val_subjects)
    probabilities = model.answer(model.encode_rows(val)).logits.softmax(1)
    commonness = torch.ones_like(probabilities[:, 0])
    if config.prevalence:
        commonness = row_weights(val.labels, population_shares(config.prevalence, data.classes, val.labels))
    # The class that is furthest above its usual probability gives the best mean of the recalls.
    mean = (weights * commonness / (weights * commonness).sum()).to(probabilities.dtype) @ probabilities
    usual = mean if config.balance_classes else torch.full_like(mean, torch.inf)
    typical = thinned(val.labels, commonness)
    model.thresholds = grade_thresholds(probabilities[typical], val.labels[typical]) if model.ordered else usual
    required = _required_recalls(data, config)
    for recalls, labels, cases in required:
        model.thresholds = recall_thresholds(probabilities, labels, cases, recalls, model.thresholds)
    model.release_thresholds = model.thresholds.clone()
    first = model.decide(probabilities.log())
    for recalls, labels, cases in required if model.decides_by_concepts else ():
        own = torch.isin(labels, labels.new_tensor(list(recalls.by_class))).nonzero()[:, 0]
        later = (answer.logits.softmax(1) for _, answer in _interviews(model, val[own], config))
        released = release_thresholds(first[own], later, labels[own], cases[own], recalls, model.thresholds)
        model.release_thresholds = model.release_thresholds.minimum(released)
    model.cutoffs = torch.full_like(model.cutoffs, torch.inf)
    if config.error_level:
        model.cutoffs = _cutoffs(model, val, weights, exclusion_scores(probabilities, first, val.labels), config)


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


def _cutoffs(model: FittedModel, val: Rows, weights: Tensor, at_first: Tensor, config: TrainConfig) -> Tensor:
    """[2, classes]. After corrections a row counts with its worst moment, since an expert may stop at any question."""
    classes, level = len(model.thresholds), config.error_level
    first = later = exclusion_cutoffs(at_first, val.labels, weights, classes, level)
    if model.decides_by_concepts:
        # A row of which the expert says nothing keeps its first answer, whatever the later cutoffs are.
        if_silent = torch.where(at_first < first[val.labels], 0, torch.inf)
        moments = [
            exclusion_scores(answer.logits.softmax(1), answer.labels, val.labels).where(is_told, if_silent)
            for is_told, answer in _interviews(model, val, config)
        ]
        later = exclusion_cutoffs(torch.stack(moments).amin(0), val.labels, weights, classes, level)
    return torch.stack([first, later])


def _interviews(model: FittedModel, rows: Rows, config: TrainConfig) -> Iterator[tuple[Tensor, Answer]]:
    """After each question: whether the expert has said anything of each row, and the answer.

    The expert follows the suggestions or not, and errs or not. Many only fix what the model got wrong, so one does.
    """
    encoding, attributes = model.encode_rows(rows), model.attributes
    is_wrong = (model.answer(encoding).verdicts != rows.concepts) & (rows.concepts != UNKNOWN)
    yield is_wrong.any(1), model.answer(encoding, reveal(rows.concepts, attributes.total(is_wrong) > 0, attributes))
    error_rates = config.error_rate if model.error_rates is None else model.error_rates
    with seeded(config.seed, rows.labels.device):
        for told in (rows.concepts, with_mistakes(rows.concepts, error_rates, attributes)):
            for policy in (model.choices.policy, "random"):
                for count, asked, answer in interview(model, encoding, told, policy):
                    if count:
                        yield (reveal(told, asked, attributes) != UNKNOWN).any(1), answer
