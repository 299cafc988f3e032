"""Model families: each is one file, and one entry here."""

from dcbm.method.families import (
    cbm_auc,
    cme,
    dcbm,
    independent,
    joint,
    multitask,
    sequential,
    standard,
    standard_bottleneck,
)
from dcbm.method.families.base import Family

FAMILIES: dict[str, Family] = {
    "dcbm": dcbm.Decoupling(),
    "independent": independent.Independent(),
    "sequential": sequential.Sequential(),
    "joint": joint.Joint(),
    "standard": standard.Standard(),
    "standard-bottleneck": standard_bottleneck.StandardBottleneck(),
    "multitask": multitask.Multitask(),
    "cme": cme.CME(),
    "cbm-auc": cbm_auc.CBMAUC(),
}
