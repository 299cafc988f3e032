"""One step for each version of each format, so that no other code meets an old record."""

from collections.abc import Callable
from typing import Any

Body = dict[str, Any]


def _model_2(body: Body) -> Body:
    """The head that reads values became the default."""
    added = {"head": "logits", "cross_fit": 0, "error_rate": 0.04, "error_rates": {}}
    return body | {"config": added | body["config"]}


def _model_3(body: Body) -> Body:
    added = {"recall_confidence": 0.0, "error_level": 0.0, "regions": True, "second_look": False}
    return body | {"config": added | body["config"]}


def _model_4(body: Body) -> Body:
    """Each head keeps only the choices that it makes."""
    choices = body["choices"]
    if body["config"]["head"] == "logits":
        own = ("policy", "decoupler", "intervention_values", "rectifier", "rectifier_strength")
    else:
        own = ("policy", "folds", "hidden_dim", "evidence_weight", "class_weight")
    return body | {"choices": {name: choices[name] for name in own if choices.get(name) is not None}}


def _archive_2(body: Body) -> Body:
    """Its model was of version 2 or 3."""
    return body | {"manifest": upgraded("dcbm.model", 2, body["manifest"])}


_STEPS: dict[str, list[Callable[[Body], Body]]] = {
    "dcbm.model": [_model_2, _model_3, _model_4],
    "dcbm.archive": [_archive_2],
}


def upgraded(format: str, version: int, body: Body) -> Body:
    for step in _STEPS.get(format, [])[version - 1 :]:
        body = step(body)
    return body
