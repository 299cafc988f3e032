"""Model families: each is one file, and one entry here."""

from dcbm.errors import DCBMError, unknown_name
from dcbm.method.families import (
    cbm_auc,
    cme,
    dcbm,
    dcbm_logits,
    independent,
    joint,
    multitask,
    sequential,
    standard,
    standard_bottleneck,
)
from dcbm.method.families.base import Family

FAMILIES: dict[str, Family] = {
    "dcbm": dcbm.DCBMOnValues(),
    "independent": independent.Independent(),
    "sequential": sequential.Sequential(),
    "joint": joint.Joint(),
    "standard": standard.Standard(),
    "standard-bottleneck": standard_bottleneck.StandardBottleneck(),
    "multitask": multitask.Multitask(),
    "cme": cme.CME(),
    "cbm-auc": cbm_auc.CBMAUC(),
}
# The same method with the other head. Every baseline's head reads logits.
_ON_LOGITS: dict[str, Family] = {"dcbm": dcbm_logits.DCBMOnLogits()}


def family_of(method: str, head: str) -> Family:
    if not isinstance(method, str) or method not in FAMILIES:
        raise DCBMError(unknown_name("method", str(method), FAMILIES))
    if head == "values" and method not in _ON_LOGITS:
        raise DCBMError(f"The method {method} has no head that reads values. Leave out head.")
    return _ON_LOGITS.get(method, FAMILIES[method]) if head == "logits" else FAMILIES[method]
