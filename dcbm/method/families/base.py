"""What a model family says about itself. Nothing else tests a method's name."""

from dcbm.method.config import TrainConfig
from dcbm.method.fit.objective import Objective
from dcbm.method.network import DCBM, Reading
from dcbm.method.rows import Rows, TrainingData


class Family:
    """The defaults are those of the paper's model. A family overrides what differs."""

    title: str
    ignores: tuple[str, ...] = ()  # which of alpha, beta and implicit_dim have no effect on it
    network = DCBM
    reads: Reading = "logits"
    has_second_stage = False
    learns_label = True  # in its training loop; otherwise in its second stage
    uses_concepts = True
    takes_signs = False
    decouples = False
    shared_dim = 0  # the width of a hidden layer that it cannot do without
    label_from_implicit = False  # then implicit_dim is only the rank of its label head

    def implicit_dim(self, config: TrainConfig, concepts: int) -> int:
        return 0 if "implicit_dim" in self.ignores else config.implicit_dim

    def build(self, config: TrainConfig, features: int, concepts: int, classes: int, groups: list[list[int]]) -> DCBM:
        return self.network(
            features,
            concepts,
            classes,
            self.implicit_dim(config, concepts),
            components=config.kept_components,
            hidden_dim=config.hidden_dim or self.shared_dim,
            dropout=config.dropout,
            groups=groups,
            reads="verdicts" if config.threshold_concepts and self.reads == "logits" else self.reads,
        )

    def objective(self, network: DCBM, config: TrainConfig, rows: Rows) -> Objective:
        return Objective(network, config, rows)

    def fit_second_stage(self, network: DCBM, data: TrainingData) -> None:
        """Fit what goes on top of the frozen network: probes, a label head, or both."""
