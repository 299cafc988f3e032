"""The paper's eight baselines, as variations on the same network so that all of them can be stored and served."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcbm.method.config import TrainConfig
from dcbm.method.logistic import fit_linear
from dcbm.method.losses import concept_loss
from dcbm.method.metrics import concept_accuracies
from dcbm.method.network import DCBM, linear
from dcbm.method.rows import UNKNOWN, Rows, TrainingData

SECOND_STAGE = ("independent", "sequential", "standard-bottleneck", "cme")

_SHARED_WIDTH = 512
_WEIGHT_FACTORS = 8


class SeparateHeads(DCBM):
    """Multitask, and without concepts Standard: the label never passes through the concepts."""

    @property
    def decides_by_concepts(self) -> bool:
        return False

    def classify(self, concept_logits: Tensor, implicit_concepts: Tensor) -> tuple[Tensor, Tensor]:
        bias = self.explicit_head.bias.expand(len(concept_logits), -1)
        return self.implicit_head(implicit_concepts) + bias, bias


class ProbedBottleneck(SeparateHeads):
    """Standard with a bottleneck as wide as the concepts, which a linear probe reads afterwards."""

    def __init__(self, features: int, concepts: int, classes: int, implicit_dim: int, **options: Any) -> None:
        super().__init__(features, concepts, classes, implicit_dim, **options)
        self.concept_layer = linear(implicit_dim, concepts)

    def encode(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        bottleneck = self.implicit_layer(self.trunk(scaled))
        return self.concept_layer(bottleneck), bottleneck


class ExtractedConcepts(DCBM):
    """CME (Kazhdan et al.): probes on the layers of a Standard network, and a label head on what they read."""

    def __init__(self, features: int, concepts: int, classes: int, implicit_dim: int, **options: Any) -> None:
        super().__init__(features, concepts, classes, implicit_dim, **options)
        self.concept_layer = linear(self.scaler.width + self.implicit_layer.in_features + implicit_dim, concepts)

    def layers(self, scaled: Tensor) -> list[Tensor]:
        hidden = self.trunk(scaled)
        return [scaled, hidden, self.implicit_layer(hidden)]

    def encode(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        layers = self.layers(scaled)
        return self.concept_layer(torch.cat(layers, 1)), layers[-1]

    def classify(self, concept_logits: Tensor, implicit_concepts: Tensor) -> tuple[Tensor, Tensor]:
        explicit_logits = self.explicit_head(self.read(concept_logits))
        # What trains is the Standard network; what answers is the model extracted from it.
        return self.implicit_head(implicit_concepts) if self.training else explicit_logits, explicit_logits


class SelfExplaining(DCBM):
    """CBM-AUC (Sawada and Nakamura): supervised and unsupervised concepts, with weights that depend on the image.

    The weights are a fixed matrix plus a few others, mixed by factors that follow the unsupervised concepts in the
    implicit channel.
    """

    def __init__(self, features: int, concepts: int, classes: int, implicit_dim: int, **options: Any) -> None:
        super().__init__(features, concepts, classes, implicit_dim, **options)
        self.factor_layer = nn.Linear(self.implicit_layer.in_features, _WEIGHT_FACTORS)
        self.factor_weights = nn.Parameter(torch.zeros(_WEIGHT_FACTORS, classes, concepts + implicit_dim))
        self.decoder = linear(implicit_dim, self.scaler.width)

    def encode(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.trunk(scaled)
        factors = self.factor_layer(hidden).tanh() / _WEIGHT_FACTORS
        return self.concept_layer(hidden), torch.cat([self.implicit_layer(hidden), factors], 1)

    def classify(self, concept_logits: Tensor, implicit_concepts: Tensor) -> tuple[Tensor, Tensor]:
        unsupervised, factors = implicit_concepts.tensor_split([-_WEIGHT_FACTORS], 1)
        read = self.read(concept_logits)
        explicit_weights, implicit_weights = self.factor_weights.tensor_split([read.shape[1]], 2)
        explicit_logits = self.explicit_head(read) + _mix(factors, explicit_weights, read)
        implicit_logits = self.implicit_head(unsupervised) + _mix(factors, implicit_weights, unsupervised)
        return explicit_logits + implicit_logits, explicit_logits

    def concept_weights(self, implicit_concepts: Tensor) -> Tensor:
        varying = self.factor_weights[:, :, : self.explicit_head.in_features]
        return self.explicit_head.weight + torch.einsum("nf,fkd->nkd", implicit_concepts[:, -_WEIGHT_FACTORS:], varying)

    def regulariser(self, scaled: Tensor) -> Tensor:
        """Asks the unsupervised concepts to keep the features, and the weights to vary slowly with them."""
        inputs = scaled.detach().requires_grad_()
        concept_logits, implicit_concepts = self.encode(inputs)
        unsupervised, factors = implicit_concepts.tensor_split([-_WEIGHT_FACTORS], 1)
        # With the concepts held still, only the part of ds/dh that passes through the weights is left.
        through_weights = _mix(
            factors, self.factor_weights, torch.cat([self.read(concept_logits), unsupervised], 1).detach()
        )
        # A random direction gives an unbiased estimate of the Jacobian's squared norm.
        (slope,) = torch.autograd.grad(through_weights, inputs, torch.randn_like(through_weights), create_graph=True)
        return functional.mse_loss(self.decoder(unsupervised), inputs.detach()) + slope.square().mean()


def _mix(factors: Tensor, weights: Tensor, values: Tensor) -> Tensor:
    return (torch.einsum("nd,fkd->nfk", values, weights) * factors[:, :, None]).sum(1)


_NETWORKS: dict[str, Callable[..., DCBM]] = {
    "standard": SeparateHeads,
    "multitask": SeparateHeads,
    "standard-bottleneck": ProbedBottleneck,
    "cme": ExtractedConcepts,
    "cbm-auc": SelfExplaining,
}


def build_network(config: TrainConfig, features: int, concepts: int, classes: int, groups: list[list[int]]) -> DCBM:
    method = config.method
    implicit_dims = {"joint": 0, "sequential": 0, "independent": 0, "standard-bottleneck": concepts}
    reading = "verdicts" if config.threshold_concepts else "logits"
    return _NETWORKS.get(method, DCBM)(
        features,
        concepts,
        classes,
        implicit_dims.get(method, config.implicit_dim),
        # Axes measured on the pretrained features would not suit a backbone that is changing.
        components=0 if config.finetune else config.components,
        # With no layer in common, Multitask's two tasks could not affect each other.
        hidden_dim=config.hidden_dim or (_SHARED_WIDTH if method == "multitask" else 0),
        dropout=config.dropout,
        groups=groups,
        reads="probabilities" if method in ("independent", "cme") else reading,
    )


@torch.no_grad()
def fit_second_stage(network: DCBM, method: str, problem: TrainingData) -> None:
    """Fit what a baseline fits on top of its frozen network: probes, a label head, or both."""
    network.eval()
    splits = (problem.train, problem.val)
    if isinstance(network, ProbedBottleneck):
        _probe(network.concept_layer, [[network(rows.features).implicit_concepts] for rows in splits], splits)
    if isinstance(network, ExtractedConcepts):
        _probe(network.concept_layer, [network.layers(network.scaler(rows.features)) for rows in splits], splits)
    if method in ("independent", "sequential", "cme"):
        train, val = (network.read(network(rows.features).concept_logits) for rows in splits)
        if method == "independent":
            train = torch.where(problem.train.concepts == UNKNOWN, train, problem.train.concepts.float())
        weight, bias = fit_linear((train, problem.train.labels), (val, problem.val.labels), len(problem.classes))
        network.explicit_head.load_state_dict({"weight": weight, "bias": bias})


def _probe(probe: nn.Linear, layers: list[list[Tensor]], splits: tuple[Rows, Rows]) -> None:
    """Each concept reads the one layer that predicts it best on validation rows."""
    train, val = splits
    weights, biases, scores = [], [], []
    for train_layer, val_layer in zip(*layers, strict=True):
        weight, bias = fit_linear(
            (train_layer, train.concepts), (val_layer, val.concepts), probe.out_features, concept_loss
        )
        weights.append(weight)
        biases.append(bias)
        scores.append(concept_accuracies(functional.linear(val_layer, weight, bias) > 0, val.concepts))
    best = torch.stack(scores).nan_to_num().argmax(0)
    probe.weight.copy_(torch.cat([weight * (best == layer)[:, None] for layer, weight in enumerate(weights)], 1))
    probe.bias.copy_(torch.stack(biases).gather(0, best[None])[0])
