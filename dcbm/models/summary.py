"""What is stored about a model beside its weights. Test rows play no part in it."""

from dataclasses import dataclass

import torch

from dcbm.answers import Unseen
from dcbm.common.uncertainty import Interval, share_interval
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.fitted import FittedModel, Leakage
from dcbm.method.core.metrics import Scores, accuracy, checkable, confirmed_share, score
from dcbm.method.core.rows import TrainingData
from dcbm.method.core.thresholds import or_more_name
from dcbm.method.core.visibility import find_unseen

_MAX_ROWS_FOR_RATES = 100_000
_MAX_CONFIRMED_ROWS = 20_000


@dataclass(frozen=True)
class Summary:
    """A cross-fitted model's validation rows are all its train and val rows, each answered out of fold."""

    validation: Scores
    validation_rows: int
    corrected_accuracy: float | None  # on validation rows, with every concept corrected
    explained_share: float | None  # of validation rows
    leakage: Leakage | None
    information_before: float | None  # nats between implicit and explicit concepts, by a fresh critic
    information_after: float | None
    thresholds: dict[str, float]
    label_rates: list[float]  # the shares of training rows that the model gives each class...
    concept_rates: list[float]  # ...and each concept; drift is measured against these
    unseen: dict[str, Unseen]  # the attributes that it cannot be shown to see
    abstaining_share: float | None  # of validation rows, if it has an error level
    confirmed_share: float | None = None  # of the explained ones: see `confirmed_share`
    confirmed_interval: Interval | None = None  # 95%


def summarise(model: FittedModel, problem: TrainingData, config: TrainConfig) -> Summary:
    encoding = model.encode_rows(problem.val)
    train, val = model.answer(model.encode_rows(problem.train.at_most(_MAX_ROWS_FOR_RATES))), model.answer(encoding)
    corrected = explained_share = confirmed = interval = leakage = None
    if val.explanation:
        corrected = accuracy(model.answer(encoding, problem.val.concepts).labels, problem.val.labels)
        explained_share, confirmed, interval = _explained_and_confirmed(model, problem)
        leakage = model.leakage(problem)
    before, after = model.shared_information(problem) or (None, None)
    names = map(or_more_name, problem.classes) if model.ordered else problem.classes
    thresholds = zip(names, model.thresholds.tolist(), strict=True)
    is_unseen = model.attributes.spread(find_unseen(model, problem)[None])[0].tolist() if problem.concepts else []
    abstaining_share = None
    if config.error_level:
        candidates = model.candidates(val, model.unfamiliar(problem.val.features, problem.val.folds), corrected=False)
        abstaining_share = (candidates.sum(1) > 1).double().mean().item()
    return Summary(
        validation=score(problem.val, val, model.attributes, model.ordered),
        validation_rows=len(problem.val),
        corrected_accuracy=corrected,
        explained_share=explained_share,
        leakage=leakage,
        information_before=before,
        information_after=after,
        thresholds={label: threshold for label, threshold in thresholds if threshold < torch.inf},
        label_rates=(torch.bincount(train.labels, minlength=len(problem.classes)) / len(train.labels)).tolist(),
        concept_rates=train.verdicts.double().mean(0).tolist(),
        unseen={name: "guessed" for name, own in zip(problem.attribute_names or [], is_unseen, strict=False) if own},
        abstaining_share=abstaining_share,
        confirmed_share=confirmed,
        confirmed_interval=interval,
    )


def _explained_and_confirmed(model: FittedModel, problem: TrainingData) -> tuple[float, float | None, Interval | None]:
    some = slice(None, None, 1 + len(problem.val) // _MAX_CONFIRMED_ROWS)
    rows = problem.val[some]
    encoding = model.encode_rows(rows)
    answer = model.answer(encoding)
    explained = model.explained(encoding, answer, model.unfamiliar(rows.features, rows.folds))
    interval = None
    if (settled := model.settles(encoding, rows.concepts, answer.labels)) is not None:
        counted = checkable(explained, rows.concepts).cpu()
        subjects = torch.arange(len(rows)) if problem.val_subjects is None else problem.val_subjects[some].cpu()
        interval = share_interval(settled.cpu()[counted].numpy(), subjects[counted].numpy())
    return explained.double().mean().item(), confirmed_share(explained, settled, rows.concepts), interval
