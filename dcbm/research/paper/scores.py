"""What the paper's tables and figures measure of one run."""

from dataclasses import asdict, replace
from typing import Any, cast

import torch

from dcbm.evaluation.corrections import score_rectification
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.losses import js_divergence
from dcbm.method.core.metrics import accuracy, score
from dcbm.method.core.questions import reveal
from dcbm.method.core.rows import Rows
from dcbm.method.families import family_of
from dcbm.method.paper.model import LogitModel
from dcbm.research.paper.records import Measured
from dcbm.training.run import TrainingRun
from dcbm.tune.records import Scores

_CORRECTED_CONCEPTS = 11
_CORRECTED_IN_DERM7PT = "pigment_network"

# For models whose corrections are not measured. These finish in a moment, and change no prediction.
NO_CORRECTIONS = {"decoupler": "none", "rectifier": "bayes"}


def measure_for_paper(run: TrainingRun) -> dict[str, Any]:
    """A `Measured`, as JSON."""
    model, rows = run.fitted(), run.rows("test")
    answer = model.predict(rows.features)
    scores: Scores = asdict(score(rows, answer, model.attributes))
    classes: list[Any] = []
    decouples = family_of(run.config).decouples
    if decouples and answer.explanation:
        explicit_logits = answer.explanation.logits
        implicit_logits = answer.logits - explicit_logits
        scores["implicit_accuracy"] = accuracy(implicit_logits.argmax(1), rows.labels)
        scores["js_between_heads"] = js_divergence(explicit_logits, implicit_logits).mean().item()
        scores["implicit_magnitude"] = implicit_logits.abs().mean().item()
        own = [rows.labels == label for label in rows.labels.unique()]
        js, alone = answer.explanation.js, answer.explanation.labels
        classes = [(js[part].mean().item(), accuracy(alone[part], rows.labels[part])) for part in own]
    if measures_corrections(run.config):
        first = _first_attributes(run, model)
        if decouples:
            paper = cast(LogitModel, model)
            scores |= _corrections(paper.without_decoupler(), rows, first, "")
            scores |= _corrections(paper, rows, first, "_decoupled") | _decoupling(run, paper, rows)
        else:
            scores |= _corrections(model, rows, first, "")
    return Measured(scores=scores, classes=classes).model_dump(mode="json")


def measures_corrections(config: TrainConfig) -> bool:
    return any(getattr(config, name) != value for name, value in NO_CORRECTIONS.items())


def _first_attributes(run: TrainingRun, model: FittedModel) -> torch.Tensor:
    """[1, attributes]: those that the paper's expert corrects."""
    concepts = run.task.dataset.concepts
    chosen = [concept.group == _CORRECTED_IN_DERM7PT for concept in concepts]
    if not any(chosen):
        chosen = [position < _CORRECTED_CONCEPTS for position in range(len(concepts))]
    return model.attributes.total(torch.tensor([chosen])) > 0


def _corrections(model: FittedModel, rows: Rows, asked: torch.Tensor, suffix: str) -> Scores:
    corrected = model.predict(rows.features, reveal(rows.concepts, asked, model.attributes))
    rectified = score_rectification([(model, rows)])
    return {
        f"intervened_accuracy{suffix}": accuracy(corrected.labels, rows.labels),
        "misclassified_rows": rectified.rows,
        "misclassified_concept_accuracy": rectified.accuracy_before,
        f"rectified_accuracy{suffix}": rectified.accuracy_after,
        f"rectified_tpr{suffix}": rectified.tpr,
        f"rectified_fpr{suffix}": rectified.fpr,
    }


def _decoupling(run: TrainingRun, model: LogitModel, rows: Rows) -> Scores:
    problem = replace(run.task.problem(), train=run.rows("train"), val=run.rows("val"))
    before, after = model.shared_information(problem) or (None, None)
    logits = model.decoupled_explicit_logits(model.encode(rows.features))
    return {
        "information_before": before,
        "information_after": after,
        "explicit_accuracy_decoupled": accuracy(logits.argmax(1), rows.labels),
    }
