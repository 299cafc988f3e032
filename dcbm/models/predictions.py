"""From a model's tensors to predictions by name. Several cases cost little more than one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dcbm.answers import Prediction
from dcbm.data.concepts import attributes
from dcbm.data.scans import NO_CAUTION, Caution
from dcbm.method.core.answers import Answer, Encoding
from dcbm.method.core.rows import NO_FOLD, UNKNOWN
from dcbm.models.bundles import Bundle
from dcbm.models.explanations import Explainer, why_this_grade, with_inputs_named
from dcbm.models.inputs import as_tensor, describe_inputs
from dcbm.models.states import inputs_in


class Case(NamedTuple):
    """What the model saw, and what an expert has said. Each tensor has one row."""

    state: str
    encoding: Encoding
    unfamiliar: bool
    fold: int  # of the member that answers, or NO_FOLD for the whole model
    told: Tensor
    error_rates: Tensor | None = None  # in place of the model's own
    cautions: Caution = NO_CAUTION


def as_folds(folds: list[int]) -> Tensor | None:
    """None takes the model's quicker path."""
    return None if all(fold == NO_FOLD for fold in folds) else torch.tensor(folds)


class PredictionWriter:
    def __init__(self, bundle: Bundle) -> None:
        manifest = bundle.manifest
        self._bundle, self._model, self._classes = bundle, bundle.model, manifest.classes
        self._attributes = list(attributes(manifest.concepts))
        unseen = manifest.summary.unseen
        self._descriptions = [
            dict(vars(concept), unseen=unseen.get(concept.attribute)) for concept in manifest.concepts
        ]
        self._inputs, self._ranges = manifest.inputs, bundle.model.input_ranges()
        self._has_error_level = bool(manifest.train_config.error_level)
        leakage = manifest.summary.leakage.leakage if manifest.summary.leakage else 0.0
        self._explain = Explainer(self._classes, self._attributes, leakage, manifest.ordered)

    @torch.inference_mode()
    def __call__(self, cases: Sequence[Case]) -> list[Prediction]:
        encoding, told = Encoding.joined([case.encoding for case in cases]), torch.cat([case.told for case in cases])
        encoding = encoding.with_folds(as_folds([case.fold for case in cases]))
        inputs = [inputs_in(case.state, self._inputs) for case in cases]
        encoding = self._model.with_inputs(encoding, as_tensor(self._inputs, inputs))
        answer, corrected = self._model.answer(encoding, told, self._error_rates(cases)), told != UNKNOWN
        probabilities, orders = answer.logits.softmax(1).sort(descending=True, stable=True)
        answered, unfamiliar = self._model.attributes.total(~corrected) == 0, [case.unfamiliar for case in cases]
        every_concept, predictions = self._concepts(encoding, answer, corrected), []
        pushes = self._model.input_pushes(encoding)
        for row, (case, label, chances, order, concepts, suggestion, explanation) in enumerate(
            zip(
                cases,
                answer.labels.tolist(),
                probabilities.tolist(),
                orders.tolist(),
                every_concept,
                self._suggestions(encoding, answer, answered),
                self._explain(answer, self._model.confirm(encoding, answer), unfamiliar, every_concept),
                strict=True,
            )
        ):
            fields = {
                "model": self._bundle.name,
                "version": self._bundle.version,
                "label": self._classes[label],
                "probabilities": dict(zip(map(self._classes.__getitem__, order), chances, strict=True)),
                "concepts": concepts,
                "unfamiliar": case.unfamiliar,
                "suggestion": suggestion,
                "state": case.state,
                "cautions": case.cautions.sentences,
            }
            if pushes is not None:
                fields["inputs"] = describe_inputs(
                    self._inputs, self._ranges, self._classes, inputs[row], pushes[row], label
                )
            if inputs[row] and (words := explanation.get("explanation")):
                explanation["explanation"] = with_inputs_named(words)
            if label != order[0] and self._model.ordered:
                fields["why_this_grade"] = why_this_grade(self._classes, answer, row)
            elif label != order[0]:
                fields["threshold"] = answer.thresholds[row].item()
            if self._has_error_level or case.unfamiliar:
                fields |= self._candidates(case, answer, row, order)
            # One validation of plain values is several times quicker than a call for each concept.
            predictions.append(Prediction.model_validate(fields | explanation))
        return predictions

    def _error_rates(self, cases: Sequence[Case]) -> Tensor | None:
        if self._model.error_rates is None or all(case.error_rates is None for case in cases):
            return None
        usual = self._model.error_rates[None]
        return torch.cat([usual if case.error_rates is None else case.error_rates for case in cases])

    def _concepts(self, encoding: Encoding, answer: Answer, corrected: Tensor) -> list[list[dict[str, Any]]]:
        model = self._model
        columns = (
            model.concept_probabilities(answer.concept_logits),
            answer.verdicts,
            model.contributions(encoding, answer),
            corrected,
        )
        doubted = corrected & (answer.verdicts != model.attributes.verdicts(answer.concept_logits))
        rows = [
            [
                dict(concept, probability=chance, present=present, contribution=push, corrected=given)
                for concept, chance, present, push, given in zip(self._descriptions, *row, strict=True)
            ]
            for row in zip(*(column.tolist() for column in columns), strict=True)
        ]
        if (out_of_sight := model.out_of_sight(encoding)) is not None:
            for row, concept in out_of_sight.nonzero().tolist():
                rows[row][concept]["unseen"] = rows[row][concept]["unseen"] or "not_visible"
        for row, concept in doubted.nonzero().tolist():  # never of what it cannot see
            rows[row][concept]["doubted"] = not rows[row][concept]["unseen"]
        return rows

    def _suggestions(self, encoding: Encoding, answer: Answer, answered: Tensor) -> list[str | None]:
        if not answer.explanation:
            return [None] * len(encoding)
        model = self._model
        worths, best = model.policies[model.choices.policy](encoding, answer).masked_fill(answered, -1).max(1)
        return [
            self._attributes[attribute] if worth >= model.min_priority else None
            for worth, attribute in zip(worths.tolist(), best.tolist(), strict=True)
        ]

    def _candidates(self, case: Case, answer: Answer, row: int, order: list[int]) -> dict[str, Any]:
        """`order` has the classes, the likeliest first."""
        corrected = bool((case.told != UNKNOWN).any())
        left = self._model.candidates(answer, torch.tensor([case.unfamiliar]), corrected=corrected)[row].tolist()
        candidates = [self._classes[position] for position in order if left[position]]
        return {"candidates": candidates, "abstains": len(candidates) > 1}
