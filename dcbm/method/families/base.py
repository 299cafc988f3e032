"""What a model family says about itself. Nothing else tests a method's name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from dcbm.method.config import TrainConfig
from dcbm.method.fit.logit_choices import finish_network, score_network
from dcbm.method.fit.objective import Objective
from dcbm.method.fitted import Choices, FittedModel
from dcbm.method.logit_model import LogitModel
from dcbm.method.network import DCBM, Reading
from dcbm.method.rows import Rows, TrainingData

Networks = Sequence[Sequence[DCBM]]  # for each candidate, each member's


class Family:
    """The defaults are those of the paper's model. A family overrides what differs."""

    title: str
    ignores: tuple[str, ...] = ()  # which of alpha, beta and implicit_dim have no effect on it
    defaults: Mapping[str, Any] = {}  # where its own differ from TrainConfig's
    network: type[DCBM] = DCBM
    reads: Reading = "logits"
    has_second_stage = False
    learns_label = True  # in its training loop; otherwise in its second stage
    uses_concepts = True
    takes_signs = False
    decouples = False
    cross_fits = False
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

    def candidates(self, config: TrainConfig, data: TrainingData) -> list[TrainConfig]:
        """The variants that are trained side by side, for held-out rows to choose from."""
        return [config]

    def min_steps(self, config: TrainConfig) -> int:
        """In an epoch. A small dataset gets smaller batches, or it would see too few steps to learn."""
        return 16

    def head_optimiser(self, config: TrainConfig) -> dict[str, float]:
        """The explicit head's rate against the rest, and its weight decay."""
        return {"factor": config.head_rate_factor, "weight_decay": config.weight_decay}

    def start(self, network: DCBM, data: TrainingData, config: TrainConfig) -> None:
        """Set what training starts from, beyond the features' scale and the concepts' base rates."""

    def objective(self, network: DCBM, config: TrainConfig, rows: Rows) -> Objective:
        return Objective(network, config, rows)

    def fit_second_stage(self, network: DCBM, data: TrainingData) -> None:
        """Fit what goes on top of the frozen network: probes, a label head, or both."""

    def score(self, networks: Networks, data: TrainingData, config: TrainConfig) -> dict[str, float | None]:
        """On held-out rows, uncalibrated: what a sweep judges a trial by."""
        return asdict(score_network(networks[0][0], data.val))

    def finish(self, networks: Networks, data: TrainingData, config: TrainConfig) -> FittedModel:
        """Leaves the networks as they are."""
        return finish_network(networks[0][0], data, config)

    def blank_model(self, config: TrainConfig, choices: Choices, build: Callable[[TrainConfig], DCBM]) -> FittedModel:
        """One that stored weights can be loaded into."""
        return LogitModel(build(config), choices)
