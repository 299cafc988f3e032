"""Scores of how a model takes an expert's corrections, in both directions."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dcbm.common.progress import progress
from dcbm.method.core.devices import seeded
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.questions import interview, question_counts, with_mistakes
from dcbm.method.core.rows import Rows
from dcbm.method.core.streamed import ROWS_AT_ONCE

MISTAKEN_SHARE = 0.1

Judged = Sequence[tuple[FittedModel, Rows]]  # one model with its rows, or each fold's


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


def intervention_curve(judged: Judged, policy: str, mistaken_share: float = 0.0) -> list[CurvePoint]:
    counts = question_counts(judged[0][0].attributes.count)
    settled, errors = torch.zeros(2, len(counts), dtype=torch.long)
    with seeded(0):
        for model, rows in judged:
            answers = with_mistakes(rows.concepts, mistaken_share, model.attributes)
            encoding = model.encode_rows(rows)
            for part in torch.arange(len(rows)).split(ROWS_AT_ONCE):  # an interview holds several answers for each row
                for step, (_, asked, answer) in enumerate(interview(model, encoding[part], answers[part], policy)):
                    settled[step] += model.attributes.spread(asked).sum()
                    errors[step] += (answer.labels != rows.labels[part]).sum()
    total = sum(len(rows) for _, rows in judged)
    return [
        CurvePoint(questions, round(concepts / total), (total - wrong) / total, wrong)
        for questions, concepts, wrong in zip(counts, settled.tolist(), errors.tolist(), strict=True)
    ]


def score_intervention(judged: Judged) -> InterventionScores:
    best, policies = judged[0][0].choices.policy, judged[0][0].policies
    plans = [*((policy, 0.0) for policy in policies), (best, MISTAKEN_SHARE)]
    *honest, mistaken = (intervention_curve(judged, *plan) for plan in progress("Correcting", plans, unit="curve"))
    curves = dict(zip(policies, honest, strict=True))
    return InterventionScores(best, curves[best], curves, mistaken)


def score_rectification(judged: Judged) -> RectificationScores:
    parts, count = [], 0
    for model, every in judged:
        rows = model.misclassified(every)
        encoding, known = model.encode_rows(rows), rows.concepts >= 0
        verdicts = (
            model.answer(encoding).verdicts,
            model.rectify(encoding, rows.labels).verdicts,
            model.class_lookup(rows.labels),
        )
        parts.append(torch.stack([(each == rows.concepts)[known] for each in verdicts]))
        count += len(rows)
    before, after, looked_up = torch.cat(parts, 1)
    return RectificationScores(
        rectifier=judged[0][0].rectifier,
        rows=count,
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
