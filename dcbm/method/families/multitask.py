"""Multitask: label and concepts as separate heads on one hidden layer."""

from dcbm.method.families.base import Family
from dcbm.method.families.standard import SeparateHeads


class Multitask(Family):
    title = "Multitask"
    ignores = ("beta",)
    network = SeparateHeads
    shared_dim = 512  # with no layer in common, the two tasks could not affect each other
    label_from_implicit = True
