"""What is stored about a model beside its weights. Test rows play no part in it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dcbm.answers import Unseen
from dcbm.common.uncertainty import Interval, share_interval
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.fitted import FittedModel, Leakage
from dcbm.method.core.metrics import Scores, accuracy, checkable, confirmed_share, score
from dcbm.method.core.population import population_shares, row_weights, thinned
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.method.core.thresholds import or_more_name
from dcbm.method.core.visibility import find_unseen
from dcbm.sequential.shift import Home, home_of

_MAX_TYPICAL_ROWS = 20_000


@dataclass(frozen=True)
class Summary:
    """A cross-fitted model's validation rows are all its train and val rows, each answered out of fold."""

    validation: Scores
    validation_rows: int
    corrected_accuracy: float | None  # on validation rows, with every concept corrected
    explained_share: float | None  # of validation rows, at the prevalence that it assumes
    leakage: Leakage | None
    information_before: float | None  # nats between implicit and explicit concepts, by a fresh critic
    information_after: float | None
    thresholds: dict[str, float]
    label_rates: list[float]  # the shares of validation rows that the model gives each class, from the image alone...
    concept_rates: list[float]  # ...and each concept
    home: Home  # a shift is tested against these three
    unseen: dict[str, Unseen]  # the attributes that it cannot be shown to see
    abstaining_share: float | None  # of validation rows, if it has an error level
    confirmed_share: float | None = None  # of the explained ones: see `confirmed_share`
    confirmed_interval: Interval | None = None  # 95%


def summarise(model: FittedModel, problem: TrainingData, config: TrainConfig) -> Summary:
    encoding = model.encode_rows(problem.val)
    val, (typical, subjects) = model.answer(encoding), _typical(problem, config)
    seen = model.answer(model.encode_rows(replace(typical, inputs=None)))
    distances = model.strangeness(typical.features, typical.folds)
    corrected = explained_share = confirmed = interval = leakage = None
    if val.explanation:
        corrected = accuracy(model.answer(encoding, problem.val.concepts).labels, problem.val.labels)
        explained_share, confirmed, interval = _explained_and_confirmed(model, typical, subjects)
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
        label_rates=(torch.bincount(seen.labels, minlength=len(problem.classes)) / len(typical)).tolist(),
        concept_rates=seen.verdicts.double().mean(0).tolist(),
        home=home_of(seen.labels.cpu().numpy(), distances.cpu().numpy(), subjects.numpy(), len(problem.classes)),
        unseen={name: "guessed" for name, own in zip(problem.attribute_names or [], is_unseen, strict=False) if own},
        abstaining_share=abstaining_share,
        confirmed_share=confirmed,
        confirmed_interval=interval,
    )


def _typical(problem: TrainingData, config: TrainConfig) -> tuple[Rows, Tensor]:
    """Validation rows that stand for the images to come, and their subjects."""
    labels, some = problem.val.labels, torch.arange(len(problem.val))
    if config.prevalence:
        some = thinned(labels, row_weights(labels, population_shares(config.prevalence, problem.classes, labels))).cpu()
    some = some[:: 1 + len(some) // _MAX_TYPICAL_ROWS]
    return problem.val[some], some if problem.val_subjects is None else problem.val_subjects.cpu()[some]


def _explained_and_confirmed(
    model: FittedModel, rows: Rows, subjects: Tensor
) -> tuple[float, float | None, Interval | None]:
    encoding = model.encode_rows(rows)
    answer = model.answer(encoding)
    explained = model.explained(encoding, answer, model.unfamiliar(rows.features, rows.folds))
    interval = None
    if (settled := model.settles(encoding, rows.concepts, answer.labels)) is not None:
        counted = checkable(explained, settled).cpu()
        interval = share_interval(settled.cpu()[counted].numpy(), subjects[counted].numpy())
    return explained.double().mean().item(), confirmed_share(explained, settled), interval
