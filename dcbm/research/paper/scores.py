"""What the paper's tables and figures measure of one run."""

import copy
from dataclasses import asdict, replace
from typing import Any

import torch

from dcbm.evaluation.corrections import score_rectification
from dcbm.method.config import TrainConfig
from dcbm.method.corrections.intervention import reveal
from dcbm.method.fit.logit_choices import shared_information
from dcbm.method.fitted import FittedModel
from dcbm.method.logit_model import LogitModel
from dcbm.method.losses import js_divergence
from dcbm.method.metrics import accuracy, score
from dcbm.method.rows import Rows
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
    if run.config.family.decouples and answer.explanation:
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
        coupled = copy.deepcopy(model)
        if isinstance(coupled, LogitModel):
            coupled.decoupler = None
        scores |= _corrections(coupled, rows, first, "")
        if run.config.family.decouples and isinstance(model, LogitModel):
            scores |= _corrections(model, rows, first, "_decoupled") | _decoupling(run, model, rows)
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
    before, after = shared_information(model, problem)
    concept_logits = model.encode(rows.features).concept_logits
    logits = model.network.explicit_head(model.network.read(concept_logits))
    if model.decoupler is not None:
        logits = logits + model.network.implicit_head(model.decoupler(concept_logits))
    return {
        "information_before": before,
        "information_after": after,
        "explicit_accuracy_decoupled": accuracy(logits.argmax(1), rows.labels),
    }
