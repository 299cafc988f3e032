"""What the image adds to a model's inputs, and what they add to it."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from dcbm.common.uncertainty import Interval, auroc_gain, auroc_parts
from dcbm.evaluation.corrections import Judged


@dataclass(frozen=True)
class InputScores:
    """AUROCs, as the mean over classes. The whole model's is `Evaluation.auroc`."""

    given_share: float  # of all rows' inputs, those that are not missing
    inputs_alone: float
    image_alone: float  # with every input missing
    image_adds: float  # the whole model's, less that of the inputs alone
    interval: Interval  # of that, 95%


def score_inputs(judged: Judged, subjects: NDArray[np.intp]) -> InputScores | None:
    parts = []
    for model, rows in judged:
        encoding = model.encode_rows(rows)
        if rows.inputs is None or (of_own := model.inputs_alone(encoding)) is None:
            return None
        logits = model.answer(encoding).logits, of_own, model.answer(model.with_inputs(encoding, None)).logits
        parts.append((*(each.log_softmax(1) for each in logits), rows.labels, rows.inputs))
    both, alone, image, labels, inputs = (torch.cat(each).numpy() for each in zip(*parts, strict=True))
    if len(np.unique(labels)) < 2:
        return None
    (whole, _), (of_inputs, _), (of_image, _) = (auroc_parts(scores, labels) for scores in (both, alone, image))
    interval = auroc_gain(both, alone, labels, subjects)
    return InputScores(float(1 - np.isnan(inputs).mean()), of_inputs, of_image, whole - of_inputs, interval)
