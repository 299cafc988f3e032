"""Independent (Koh et al.): concepts learnt alone, and a label head on their true values."""

import torch

from dcbm.method.families.base import Family
from dcbm.method.fit.second_stage import fit_label_head, readings
from dcbm.method.network import DCBM
from dcbm.method.rows import UNKNOWN, TrainingData


class Independent(Family):
    title = "Independent"
    has_second_stage = True
    ignores = ("alpha", "beta", "implicit_dim")
    reads = "probabilities"
    learns_label = False

    def fit_second_stage(self, network: DCBM, data: TrainingData) -> None:
        truth = data.train.concepts
        fit_label_head(network, data, torch.where(truth == UNKNOWN, readings(network, data.train), truth.float()))
