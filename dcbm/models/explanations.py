"""How far the concepts explain an answer: the fields of a prediction that say so, and the same in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dcbm.common.words import joined
from dcbm.method.core.answers import ELSEWHERE, NOT_SEPARATED, Answer, Confirmation
from dcbm.method.core.thresholds import not_ruled_out, or_more_name

_UNFAMILIAR = "This image is unlike those that the model learnt from, so its concepts cannot be trusted to explain it."
_FAIRLY_SURE = 0.9

Concepts = Sequence[Mapping[str, Any]]  # one row's, with the fields of `ConceptAnswer`


@dataclass(frozen=True)
class Explainer:
    classes: Sequence[str]
    attributes: Sequence[str]
    leakage: float
    ordered: bool = False

    def __call__(
        self, answer: Answer, confirmation: Confirmation, unfamiliar: Sequence[bool], concepts: Sequence[Concepts]
    ) -> list[dict[str, Any]]:
        """The fields of each row."""
        if (alone := answer.explanation) is None:
            return [{"explicit_label": None, "js": None, "explained": False} for _ in unfamiliar]
        rows: list[dict[str, Any]] = [
            {"explicit_label": self.classes[own], "js": js, "explained": explained}
            for own, js, explained in _by_row(alone.labels, alone.js, confirmation.explained)
        ]
        if confirmation.chance is None:
            details = self._of_logits(answer, confirmation)
        else:
            details = self._of_values(answer, confirmation, concepts)
        for row, own, is_unfamiliar in zip(rows, details, unfamiliar, strict=True):
            row |= own
            if is_unfamiliar:
                row |= {"explained": False, "confirmation": None, "hangs_on": None, "explanation": _UNFAMILIAR}
        return rows

    def _of_values(
        self, answer: Answer, confirmation: Confirmation, concepts: Sequence[Concepts]
    ) -> list[dict[str, Any]]:
        assert answer.explanation
        alone, rows = answer.explanation.logits, []
        probabilities, orders = alone.softmax(1).sort(descending=True, stable=True)
        for (label, likeliest, chances, order, count), verdict, table, (of_concepts, of_whole) in zip(
            _by_row(answer.labels, answer.logits.argmax(1), probabilities, orders, not_ruled_out(probabilities).sum(1)),
            _by_row(*vars(confirmation).values()),
            concepts,
            _by_row(_log_odds(alone, answer.labels), _log_odds(answer.logits, answer.labels)),
            strict=True,
        ):
            explained, chance, attribute, obstacle, base_rate, shown_settle = verdict
            chance = round(chance, 2)
            name, support = self.classes[label], chances[order.index(label)]
            rivals = [self.classes[other] for other in order[: max(2, count)] if other != label]
            hangs_on = None if attribute < 0 else self.attributes[attribute]
            if explained and shown_settle:
                words = f"These concepts give {name}. The chance that an expert would confirm it is {_percent(chance)}."
            elif explained:
                words = _despite_the_table(name, support, chance, table)
            elif obstacle == ELSEWHERE:
                rule = "the thresholds between grades" if self.ordered else f"the threshold for {name}"
                words = _elsewhere(name, support, rivals[0], chances[0], rule if label != likeliest else None)
            elif obstacle == NOT_SEPARATED:
                words = _not_separated(name, support, rivals, base_rate)
            else:
                words = f"{_doubt(hangs_on, table)} {_chance_to_settle(name, chance)}"
            rows.append(
                {
                    "confirmation": chance,
                    "hangs_on": hangs_on,
                    "concept_support": support,
                    "alike": [self.classes[other] for other in order[:count] if other != label],
                    "log_odds": {"concepts": of_concepts, "rest": of_whole - of_concepts},
                    "explanation": words,
                }
            )
        return rows

    def _of_logits(self, answer: Answer, confirmation: Confirmation) -> list[dict[str, Any]]:
        assert answer.explanation
        rows = []
        for explained, label, own in _by_row(confirmation.explained, answer.labels, answer.explanation.labels):
            if explained:
                words = (
                    f"The concepts' scores explain this answer. Their leakage is {100 * self.leakage:z.0f} points: "
                    "that much of their accuracy is not in their plain yes or no."
                )
            else:
                alone = "agree, but give other odds" if own == label else f"give {self.classes[own]}"
                words = f"The concepts do not explain this answer: alone they {alone}."
            rows.append({"leakage": self.leakage, "explanation": words})
        return rows


def with_inputs_named(words: str) -> str:
    """For a case that has some: they have their say wherever the concepts do."""
    return words.replace("These concepts ", "These concepts and inputs ", 1).replace(
        " concepts settle ", " concepts and the inputs settle ", 1
    )


def why_this_grade(grades: Sequence[str], answer: Answer, row: int) -> str:
    """For a row whose label is not its likeliest grade."""
    chances, label = answer.logits[row].softmax(0), int(answer.labels[row])
    likeliest = int(chances.argmax())
    alone = f"{grades[likeliest]} is the likeliest single grade ({_percent(float(chances[likeliest]))})"
    judged = max(label, likeliest)
    above = f"{or_more_name(grades[judged])} has {_percent(float(chances[judged:].sum()))}"
    if label < likeliest:
        return f"{alone}, but {above}, which is short of its threshold."
    return f"{alone}, but {above}, which reaches its threshold of {_percent(float(answer.thresholds[row]))}."


def _elsewhere(label: str, support: float, rival: str, its_support: float, threshold: str | None) -> str:
    cause = threshold or "something that they do not describe"
    return (
        f"These concepts point to {rival} ({_percent(its_support)}), and give {label} {_percent(support)}. "
        f"The choice rests on {cause}."
    )


def _not_separated(label: str, support: float, rivals: list[str], base_rate: float) -> str:
    return (
        f"These concepts do not clearly separate {label} from {joined(rivals, 'or')}. Alone they give it "
        f"{_percent(support)}, against {_percent(base_rate)} with nothing known."
    )


def _despite_the_table(label: str, support: float, chance: float, concepts: Concepts) -> str:
    """The true values very likely settle the label and those shown do not, as when the image outweighs an expert."""
    doubted = [*dict.fromkeys(each["group"] or each["name"] for each in concepts if each.get("doubted"))]
    cause = f"the model doubts the answer given for {joined(doubted)}" if doubted else "some of them may be wrong"
    return f"The values shown give {label} {_percent(support)}, but {cause}. {_chance_to_settle(label, chance)}"


def _doubt(hangs_on: str | None, concepts: Concepts) -> str:
    if hangs_on is None:
        if all(each["corrected"] for each in concepts):
            return "Some of the answers given could be mistaken."
        return "The model is a little unsure of many concepts."
    members = [each for each in concepts if (each["group"] or each["name"]) == hangs_on]
    shown = max(members, key=lambda each: each["present"])
    if shown["corrected"]:
        return f"The answer given for {hangs_on} could be mistaken."
    if shown["unseen"]:
        return f"The model cannot see {hangs_on}."
    if (shown["probability"] if shown["present"] else 1 - shown["probability"]) >= _FAIRLY_SURE:
        return f"The model is a little unsure of several concepts, of which {hangs_on} matters most."
    return f"The model is unsure of {hangs_on}."


def _chance_to_settle(label: str, chance: float) -> str:
    return f"The chance that the true concepts settle {label} is {_percent(chance)}."


def _by_row(*columns: Tensor) -> list[tuple[Any, ...]]:
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -1e9).logsumexp(1)


def _percent(chance: float) -> str:
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"
