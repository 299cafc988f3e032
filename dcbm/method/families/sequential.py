"""Sequential (Koh et al.): concepts learnt alone, then a label head on their logits."""

from dcbm.method.families.base import Family
from dcbm.method.fit.second_stage import fit_label_head, readings
from dcbm.method.network import DCBM
from dcbm.method.rows import TrainingData


class Sequential(Family):
    title = "Sequential"
    has_second_stage = True
    ignores = ("alpha", "beta", "implicit_dim")
    learns_label = False

    def fit_second_stage(self, network: DCBM, data: TrainingData) -> None:
        fit_label_head(network, data, readings(network, data.train))
