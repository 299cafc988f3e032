"""How far the concepts explain an answer: the fields of a prediction that say so, and the same in words."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from dcbm.common.words import joined
from dcbm.method.core.answers import Answer
from dcbm.method.core.thresholds import not_ruled_out

_EQUAL = 2 / 3  # a class with this much of another's support fits as well
_ELSEWHERE = "something that they do not describe"


def explain(answer: Answer, classes: Sequence[str], leakage: float) -> list[dict[str, Any]]:
    """The fields of each row."""
    alone, labels = answer.explanation, [classes[label] for label in answer.labels.tolist()]
    if alone is None:
        return [{"explicit_label": None, "js": None, "explained": False} for _ in labels]
    rows: list[dict[str, Any]] = [
        {"explicit_label": classes[own], "js": js, "explained": explained}
        for own, js, explained in zip(alone.labels.tolist(), alone.js.tolist(), alone.explained.tolist(), strict=True)
    ]
    if alone.support is None:
        for row, label in zip(rows, labels, strict=True):
            row |= {
                "leakage": leakage,
                "explanation": _of_logits(row["explained"], label, row["explicit_label"], leakage),
            }
        return rows
    probabilities, orders = alone.logits.softmax(1).sort(descending=True, stable=True)
    columns = (
        probabilities,
        orders,
        not_ruled_out(probabilities).sum(1),
        alone.support,
        _log_odds(alone.logits, answer.labels),
        _log_odds(answer.logits, answer.labels),
    )
    for row, label, chances, order, count, support, concepts, whole in zip(
        rows, labels, *(column.tolist() for column in columns), strict=True
    ):
        possible = {classes[other]: chance for other, chance in zip(order[:count], chances, strict=False)}
        row |= {
            "concept_support": support,
            "alike": [name for name in possible if name != label],
            "log_odds": {"concepts": concepts, "rest": whole - concepts},
            "explanation": _of_values(row["explained"], label, row["explicit_label"], support, possible),
        }
    return rows


def _of_values(explained: bool, label: str, own: str, support: float, possible: dict[str, float]) -> str:
    """`own` is the concepts' label, and `possible` the classes that they leave open, the likeliest first."""
    likeliest, most = next(iter(possible.items()))
    equals = [name for name, chance in possible.items() if chance >= _EQUAL * most]
    if explained:
        return f"These concepts alone give {label} ({_percent(support)})."
    if own != likeliest:
        # A recall threshold chose that label, so "they point to it" would mislead.
        outcome = "as the model does" if own == label else f"and the model's {label} rests on {_ELSEWHERE}"
        return (
            f"These concepts alone make {likeliest} likeliest ({_percent(most)}), but by the threshold for {own} "
            f"they give {own}, {outcome}."
        )
    if label in equals and len(equals) > 1:
        return f"These concepts fit {joined(equals)} equally. The choice rests on {_ELSEWHERE}."
    if label == likeliest:
        others = [name for name in possible if name != label]
        doubt = f"do not rule out {joined(others, 'or')}" if others else "do not settle it"
        return f"These concepts favour {label} ({_percent(support)}), but {doubt}."
    return (
        f"These concepts alone favour {likeliest} ({_percent(most)}), and give {label} {_percent(support)}. "
        f"The choice rests on {_ELSEWHERE}."
    )


def _of_logits(explained: bool, label: str, own: str, leakage: float) -> str:
    if not explained:
        alone = "agree, but give other odds" if own == label else f"give {own}"
        return f"The concepts do not explain this answer: alone they {alone}."
    return (
        f"The concepts' scores explain this answer. Their leakage is {100 * leakage:z.0f} points: "
        "that much of their accuracy is not in their plain yes or no."
    )


def _log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -1e9).logsumexp(1)


def _percent(chance: float) -> str:
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"
