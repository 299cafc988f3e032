"""Which attributes a model cannot be shown to see in the image, by its held-out answers."""

import torch
from torch import Tensor

from dcbm.method.fitted import FROM_CLASS, GUESSED, SEEN, FittedModel
from dcbm.method.rows import UNKNOWN, TrainingData
from dcbm.method.thresholds import binomial_cdf

_LEVEL = 0.05
_MIN_VARIATION = 0.05  # where the class nearly settles an attribute, no test can tell seeing it from knowing the class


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
