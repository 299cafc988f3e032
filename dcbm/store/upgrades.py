"""One step for each version of each format, so that no other code meets an old record.

A format's version is the number of its steps plus one, so the only way to raise it is to add a step. A step takes the
body of any record of the version before it. It names its own values, because a class's defaults may change.

A record that lies inside another has no version of its own. Raising the inner format therefore needs a step in the
outer one too, which calls the inner step: a model holds two backbones, and an archive holds a model.
"""

from collections.abc import Callable
from typing import Any

Body = dict[str, Any]
Step = Callable[[Body], Body]


def _unchanged(body: Body) -> Body:
    """For a version that only allows values which older code would misread."""
    return body


def _adding(**fields: Any) -> Step:
    """For a version whose new fields have one value in every older record."""
    return lambda body: fields | body


def _with_scales(concepts: list[Body]) -> list[Body]:
    return [{"ordered": False} | concept for concept in concepts]


def _backbone_3(body: Body) -> Body:
    return {"locator": None} | body


def _backbone_4(body: Body) -> Body:
    return {"reading": None} | body | {"locator": body["locator"] and {"held_out": []} | body["locator"]}


def _dataset_2(body: Body) -> Body:
    as_stored = {"range": None, "channels": None, "vector_width": None}
    return {"rendering": as_stored} | body | {"concepts": _with_scales(body["concepts"])}


def _drawn_as_before(holder: Body) -> Body:
    """Some DICOM and OME-TIFF files are drawn otherwise since. What learnt from the old pixels goes on getting them."""
    return holder | {"rendering": holder.get("rendering", {}) | {"as_in_0_2": True}}


def _dataset_4(body: Body) -> Body:
    """Imports came to measure shortcuts and to order classes, and their tables to hold copies, readings and inputs."""
    return {"shortcut": None, "ordered": False, "inputs": []} | _drawn_as_before(body)


def _model_2(body: Body) -> Body:
    """The head that reads values came, with its out-of-fold answers and its gaps."""
    return {"held_out": None, "gaps": None} | body


def _model_3(body: Body) -> Body:
    """Backbones came to locate regions. The other fields were added while the version stayed at 2."""
    changed = {
        "backbone": _backbone_3(body["backbone"]),
        "base_backbone": _backbone_3(body["base_backbone"]),
        "concepts": _with_scales(body["concepts"]),
        "summary": {"unseen": {}, "abstaining_share": None} | body["summary"],
    }
    return {"based_on": None, "card": None, "erasures": []} | body | changed


def _model_4(body: Body) -> Body:
    """The configuration has every setting, and each head keeps only the choices that it makes.

    Until now, erasing and exporting wrote a model in the newest version and left its settings as they were. So a
    record of version 3 may lack every setting that the first release lacked.
    """
    body = body | {
        name: body[name] | {"preprocessing": _drawn_as_before(body[name]["preprocessing"])}
        for name in ("backbone", "base_backbone")
    }
    as_without_them = {
        "head": "logits",
        "cross_fit": 0,
        "error_rate": 0.04,
        "error_rates": {},
        "recall_confidence": 0.0,
        "error_level": 0.0,
        "regions": True,
        "second_look": False,
        "reading": "output",
        "prevalence": {},
    }
    config, old = as_without_them | body["config"], body["choices"]
    choices = {"policy": old["policy"], "folds": old.get("folds", 0)}
    if config["head"] == "logits":
        choices |= {name: old[name] for name in ("decoupler", "intervention_values", "rectifier", "rectifier_strength")}
    else:
        unchosen = {"hidden_dim": 0, "evidence_weight": 1.0, "class_weight": 0.0}
        choices |= {name: old.get(name) or value for name, value in unchosen.items()}
    # The first release fitted a threshold to the validation rows, which promises nothing of others.
    recalls_hold_on = "new cases" if "recall_confidence" in body["config"] else "validation rows"
    changed = {name: _backbone_4(body[name]) for name in ("backbone", "base_backbone")}
    changed["summary"] = _summary_4(body["summary"], config["head"])
    body = {"ordered": False, "inputs": []} | body
    return body | changed | {"config": config, "choices": choices, "recalls_hold_on": recalls_hold_on, "outdated": True}


def _summary_4(summary: Body, head: str) -> Body:
    """The default model counted explained answers by another rule, and hid concepts that go with the class."""
    unseen = {name: how for name, how in summary["unseen"].items() if how != "from_class"}
    explained_share = summary["explained_share"] if head == "logits" else None
    summary = summary | {"validation": {"kappa": None, "mean_error": None} | summary["validation"]}
    # Its only known distance is the limit of `unfamiliar`. Its subjects are not known, so four rows count as one.
    rows, marks = summary["validation_rows"], [[1.0]] * len(summary["label_rates"])
    home = {"cases": rows / 4, "images_per_case": 4, "marks": marks, "far_rates": [max(0.01, 1 / (rows + 1))]}
    return summary | {"home": home, "unseen": unseen, "explained_share": explained_share, "confirmed_share": None}


def _archive_2(body: Body) -> Body:
    """Its model was of version 2 or 3, and the step to 3 leaves one of version 3 as it is."""
    return body | {"manifest": _model_4(_model_3(body["manifest"]))}


def _sweep_result_4(body: Body) -> Body:
    """Each size had had a sweep of its own. Now backbones and sizes race, and a result says what it gained."""

    def encoder(size: Body) -> Body:
        score, won = size["scores"].get(body["metric"]), size["sweep"] == body["sweep"]
        verdict = f"The winner of its own sweep scored {score:.1%}." if score is not None else ""
        return size | {
            "backbone": size["backbone"] or body["backbone"].removesuffix(f"@{winning_size}px"),
            "rows": 0,
            "error": None,
            "won": won,
            "verdict": verdict if size["within_budget"] else "It is over the budget.",
        }

    winning_size = next((size["size"] for size in body["sizes"] if size["sweep"] == body["sweep"]), None)
    kept = {name: value for name, value in body.items() if name != "sizes"}
    return kept | {"encoders": list(map(encoder, body["sizes"])), "reading": None, "looks": 1, "gain": None}


def _unsaved_2(body: Body) -> Body:
    return body | {"answers": {"marks": {}} | body["answers"]}


def _unsaved_3(body: Body) -> Body:
    return body | {"answers": {"inputs": {}} | body["answers"]}


def _worklist_2(body: Body) -> Body:
    return body | {"is_sample": False, "items": [{"inputs": {}} | item for item in body["items"]]}


# The steps to version 2, 3 and so on. A format that is not listed is at version 1.
_STEPS: dict[str, list[Step]] = {
    "dcbm.archive": [_archive_2],
    "dcbm.backbone": [
        _unchanged,  # timm's model_args, the choice of pooling, and the user's own modules
        _backbone_3,
        _backbone_4,
    ],
    "dcbm.comparison": [_adding(folds=0)],
    "dcbm.dataset": [
        _dataset_2,
        _unchanged,  # its table may have a column of marks
        _dataset_4,
        _adding(waiting=0),  # a row may have no label, and its table may note experts' answers
    ],
    "dcbm.model": [_model_2, _model_3, _model_4],
    "dcbm.plan": [
        _unchanged,  # a column may hold masks
        _unchanged,  # it may say more about pictures and masks, the rows of one image, readers and grades
    ],
    "dcbm.review": [
        _adding(revision=0, unsure=[], blind=None, settles=[], sketch=None),
        _adding(certain=[], marks={}),
        _adding(inputs={}),
        _adding(filename="", worklist=None),
    ],
    "dcbm.sweep-result": [_adding(tolerance=None), _adding(sizes=[]), _sweep_result_4],
    "dcbm.unsaved": [_unsaved_2, _unsaved_3],
    "dcbm.worklist": [_worklist_2],
}


def newest_version(format: str) -> int:
    return len(_STEPS.get(format, [])) + 1


def upgraded(format: str, version: int, body: Body) -> Body:
    """The body of a record of that version, as the newest version has it."""
    for step in _STEPS.get(format, [])[version - 1 :]:
        body = step(body)
    return body
