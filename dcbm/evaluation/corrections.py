"""Scores of how a model takes an expert's corrections, in both directions."""

from dataclasses import dataclass

from torch import Tensor

from dcbm.method.corrections.intervention import with_mistakes
from dcbm.method.corrections.questions import interview
from dcbm.method.devices import seeded
from dcbm.method.fitted import FittedModel
from dcbm.method.rows import Rows
from dcbm.progress import progress

MISTAKEN_SHARE = 0.1


@dataclass(frozen=True)
class CurvePoint:
    questions: int  # attributes asked about
    concepts: int  # concepts that those settle, on average
    label_accuracy: float
    errors: int


@dataclass(frozen=True)
class InterventionScores:
    policy: str  # the model's own
    curve: list[CurvePoint]  # that policy's
    curves: dict[str, list[CurvePoint]]  # every policy's
    curve_with_mistakes: list[CurvePoint]  # when a tenth of the answers are wrong


@dataclass(frozen=True)
class RectificationScores:
    """Pooled over the known concepts of misclassified rows."""

    rectifier: str
    rows: int
    concepts: int
    wrong_before: int
    wrong_after: int
    wrong_by_class_lookup: int  # if each concept took its commonest value in the true class
    accuracy_before: float | None
    accuracy_after: float | None
    tpr: float | None  # wrong concepts put right
    fpr: float | None  # right concepts made wrong


def intervention_curve(model: FittedModel, rows: Rows, policy: str, mistaken_share: float = 0.0) -> list[CurvePoint]:
    curve = []
    with seeded(0):
        answers = with_mistakes(rows.concepts, mistaken_share, model.attributes)
        for questions, asked, answer in interview(model, model.encode_rows(rows), answers, policy):
            settled = round(model.attributes.spread(asked).sum().item() / len(rows))
            errors = int((answer.labels != rows.labels).sum())
            curve.append(CurvePoint(questions, settled, (len(rows) - errors) / len(rows), errors))
    return curve


def score_intervention(model: FittedModel, rows: Rows) -> InterventionScores:
    best = model.choices.policy
    plans = [*((policy, 0.0) for policy in model.POLICIES), (best, MISTAKEN_SHARE)]
    *honest, mistaken = (intervention_curve(model, rows, *plan) for plan in progress("Correcting", plans, unit="curve"))
    curves = dict(zip(model.POLICIES, honest, strict=True))
    return InterventionScores(best, curves[best], curves, mistaken)


def class_lookup(model: FittedModel, labels: Tensor) -> Tensor:
    """Each concept's commonest value among the training rows of that class."""
    return model.attributes.verdicts(model.class_rates.logit())[labels]


def score_rectification(model: FittedModel, rows: Rows) -> RectificationScores:
    rows = model.misclassified(rows)
    encoding, known = model.encode_rows(rows), rows.concepts >= 0
    verdicts = (
        model.answer(encoding).verdicts,
        model.rectify(encoding, rows.labels).verdicts,
        class_lookup(model, rows.labels),
    )
    before, after, looked_up = ((each == rows.concepts)[known] for each in verdicts)
    return RectificationScores(
        rectifier=model.choices.rectifier,
        rows=len(rows),
        concepts=len(before),
        wrong_before=int((~before).sum()),
        wrong_after=int((~after).sum()),
        wrong_by_class_lookup=int((~looked_up).sum()),
        accuracy_before=share(before),
        accuracy_after=share(after),
        tpr=share(after[~before]),
        fpr=share(~after[before]),
    )


def share(flags: Tensor) -> float | None:
    return flags.double().mean().item() if len(flags) else None
