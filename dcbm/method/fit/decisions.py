"""When a fitted model prefers a class that is not the likeliest, and when it hands a case over."""

import torch
from torch import Tensor

from dcbm.method.config import TrainConfig
from dcbm.method.corrections.intervention import with_mistakes
from dcbm.method.corrections.questions import interview
from dcbm.method.devices import seeded
from dcbm.method.fitted import FittedModel
from dcbm.method.rows import Rows, TrainingData
from dcbm.method.thresholds import exclusion_cutoffs, exclusion_scores, recall_thresholds
from dcbm.method.value_model import ValueModel


@torch.no_grad()
def set_decisions(model: FittedModel, data: TrainingData, config: TrainConfig) -> None:
    """From held-out rows. It trains nothing, so it can be done again with other requirements."""
    val, cases = data.val, data.cases()
    logits = model.answer(model.encode_rows(val)).logits
    recalls = {data.classes.index(name): recall for name, recall in config.min_recall.items()}
    model.thresholds = recall_thresholds(logits.softmax(1), val.labels, cases, recalls, config.recall_confidence)
    model.cutoffs = torch.full_like(model.cutoffs, torch.inf)
    if config.error_level:
        first = exclusion_scores(logits.softmax(1), model.decide(logits), val.labels)
        corrected = _scores_after_corrections(model, val, config) if model.decides_by_concepts else first
        model.cutoffs = torch.stack(
            [exclusion_cutoffs(scores, val.labels, cases, config.error_level) for scores in (first, corrected)]
        )


def _scores_after_corrections(model: FittedModel, val: Rows, config: TrainConfig) -> Tensor:
    """Each row's worst moment, since an expert may follow the suggestions or not, err, and stop at any question."""
    encoding = model.encode_rows(val)
    mistakes = model.error_rates if isinstance(model, ValueModel) else config.error_rate
    with seeded(config.seed, val.labels.device):
        answers = with_mistakes(val.concepts, mistakes, model.attributes)
        scores = [
            exclusion_scores(answer.logits.softmax(1), answer.labels, val.labels)
            for policy in (model.choices.policy, "random")
            for questions, _, answer in interview(model, encoding, answers, policy)
            if questions
        ]
    return torch.stack(scores).amin(0)
