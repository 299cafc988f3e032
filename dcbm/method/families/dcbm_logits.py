"""The Decoupling Concept Bottleneck Model (Zhang et al.), whose explicit head reads concept logits."""

from dcbm.method.families.base import Family


class DCBMOnLogits(Family):
    title = "DCBM"
    takes_signs = True
    decouples = True
