"""What held-out answers settle for any fitted model.

They say when it prefers a class that is not the likeliest, when it hands a case over, and which attributes it sees.
"""

import torch
from torch import Tensor

from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.fitted import FROM_CLASS, GUESSED, SEEN, FittedModel
from dcbm.method.core.questions import interview, with_mistakes
from dcbm.method.core.rows import UNKNOWN, Rows, TrainingData
from dcbm.method.core.thresholds import binomial_cdf, exclusion_cutoffs, exclusion_scores, recall_thresholds

_LEVEL = 0.05
_MIN_VARIATION = 0.05  # where the class nearly settles an attribute, no test can tell seeing it from knowing the class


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
    mistakes = config.error_rate if model.error_rates is None else model.error_rates
    with seeded(config.seed, val.labels.device):
        answers = with_mistakes(val.concepts, mistakes, model.attributes)
        scores = [
            exclusion_scores(answer.logits.softmax(1), answer.labels, val.labels)
            for policy in (model.choices.policy, "random")
            for questions, _, answer in interview(model, encoding, answers, policy)
            if questions
        ]
    return torch.stack(scores).amin(0)


def find_unseen(model: FittedModel, data: TrainingData) -> Tensor:
    """[attributes] of SEEN, GUESSED or FROM_CLASS."""
    attributes, truth = model.attributes, data.val.concepts
    answer = model.answer(model.encode_rows(data.val))

    def wrong(verdicts: Tensor) -> Tensor:
        return attributes.total((truth != UNKNOWN) & (verdicts != truth)) > 0

    own, known = wrong(answer.verdicts), (attributes.total(truth != UNKNOWN) > 0).sum(0)
    varies = wrong(model.class_lookup(data.val.labels)).sum(0) > _MIN_VARIATION * known
    from_class = varies & ~_beats(own, wrong(model.class_lookup(answer.logits.argmax(1))))
    guessed = ~_beats(own, wrong(attributes.commonest(data.train.concepts)))
    return torch.where(guessed, GUESSED, torch.where(from_class, FROM_CLASS, SEEN))


def _beats(wrong: Tensor, rival_wrong: Tensor) -> Tensor:
    """[attributes], by a one-sided sign test on the rows where only one of the two is wrong."""
    wins, losses = (rival_wrong & ~wrong).sum(0).tolist(), (wrong & ~rival_wrong).sum(0).tolist()
    passed = [bool(binomial_cdf(won + lost, 0.5)[lost] < _LEVEL) for won, lost in zip(wins, losses, strict=True)]
    return torch.tensor(passed, dtype=torch.bool, device=wrong.device)
