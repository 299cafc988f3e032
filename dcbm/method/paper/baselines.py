"""The paper's eight baselines, and a linear probe. Some fit layers on their frozen network, in a second stage."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcbm.method.core.config import TrainConfig
from dcbm.method.core.draws import normal_like
from dcbm.method.core.logistic import fit_linear
from dcbm.method.core.losses import concept_loss
from dcbm.method.core.metrics import concept_accuracies
from dcbm.method.core.network import linear
from dcbm.method.core.rows import UNKNOWN, Rows, Shape, TrainingData
from dcbm.method.core.streamed import in_parts
from dcbm.method.paper.family import LogitFamily
from dcbm.method.paper.network import DCBM

_WEIGHT_FACTORS = 8
_MAX_PROBE_ROWS = 100_000
_PROBE_PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 1e-2, 3e-3, 1e-3, 1e-4)


class Independent(LogitFamily):
    """Independent (Koh et al.): concepts learnt alone, and a label head on their true values."""

    title = "Independent"
    has_second_stage = True
    ignores = ("alpha", "beta", "implicit_dim")
    reads = "probabilities"
    learns_label = False

    def fit_second_stage(self, network: DCBM, data: TrainingData) -> None:
        truth = data.train.concepts
        _fit_label_head(network, data, torch.where(truth == UNKNOWN, _readings(network, data.train), truth.float()))


class Sequential(LogitFamily):
    """Sequential (Koh et al.): concepts learnt alone, then a label head on their logits."""

    title = "Sequential"
    has_second_stage = True
    ignores = ("alpha", "beta", "implicit_dim")
    learns_label = False

    def fit_second_stage(self, network: DCBM, data: TrainingData) -> None:
        _fit_label_head(network, data, _readings(network, data.train))


class Joint(LogitFamily):
    """Joint (Koh et al.): concepts and label learnt together, with no implicit channel."""

    title = "Joint"
    ignores = ("beta", "implicit_dim")
    takes_signs = True


class SeparateHeads(DCBM):
    """The label never passes through the concepts."""

    @property
    def decides_by_concepts(self) -> bool:
        return False

    def classify(self, concept_logits: Tensor, implicit_concepts: Tensor) -> tuple[Tensor, Tensor]:
        bias = self.explicit_head.bias.expand(concept_logits.shape[0], -1)
        return self.implicit_head(implicit_concepts) + bias, bias


class Standard(LogitFamily):
    """Standard: from features to the label, with no concepts."""

    title = "Standard"
    ignores: tuple[str, ...] = ("alpha", "beta")
    network = SeparateHeads
    uses_concepts = False
    label_from_implicit = True


class LinearProbe(Standard):
    """A logistic regression from the features to the label, with the L2 penalty that does best on validation rows."""

    title = "Linear probe"
    has_second_stage = True
    tunes_itself = True
    ignores = ("alpha", "beta", "implicit_dim", "hidden_dim")

    def build(self, config: TrainConfig, shape: Shape) -> DCBM:
        return super().build(replace(config, hidden_dim=0, implicit_dim=shape.classes), shape)

    def implicit_dim(self, config: TrainConfig, concepts: int) -> int:
        return config.implicit_dim

    def fit_second_stage(self, network: DCBM, data: TrainingData) -> None:
        key = f"linear probe {network.scaler.components}"
        if key not in data.memo:  # no seed changes it
            train, val = (
                (in_parts(network.scaler, rows.features), rows.labels)
                for rows in (data.train.at_most(_MAX_PROBE_ROWS), data.val.at_most(_MAX_PROBE_ROWS))
            )
            data.memo[key] = fit_linear(train, val, len(data.classes), penalties=_PROBE_PENALTIES)
        weight, bias = data.memo[key]
        network.implicit_layer.load_state_dict({"weight": weight, "bias": bias})
        nn.init.eye_(network.implicit_head.weight)
        nn.init.zeros_(network.explicit_head.bias)


class ProbedBottleneck(SeparateHeads):
    def extend(self, concepts: int, classes: int, implicit_dim: int) -> None:
        self.concept_layer = linear(implicit_dim, concepts)

    def encode(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        bottleneck = self.implicit_layer(self.trunk(scaled))
        return self.concept_layer(bottleneck), bottleneck


class StandardBottleneck(LogitFamily):
    """Standard with a bottleneck as wide as the concepts, which a linear probe reads afterwards."""

    title = "Standard with a bottleneck"
    has_second_stage = True
    ignores = ("alpha", "beta", "implicit_dim")
    network = ProbedBottleneck

    def implicit_dim(self, config: TrainConfig, concepts: int) -> int:
        return concepts

    def fit_second_stage(self, network: DCBM, data: TrainingData) -> None:
        _fit_probe(network.concept_layer, data, lambda features: [network(features).implicit_concepts])


class Multitask(LogitFamily):
    """Multitask: label and concepts as separate heads on one hidden layer."""

    title = "Multitask"
    ignores = ("beta",)
    network = SeparateHeads
    shared_dim = 512  # with no layer in common, the two tasks could not affect each other
    label_from_implicit = True


class ExtractedConcepts(DCBM):
    def extend(self, concepts: int, classes: int, implicit_dim: int) -> None:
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


class CME(LogitFamily):
    """CME (Kazhdan et al.): probes on the layers of a Standard network, and a label head on what they read."""

    title = "CME"
    has_second_stage = True
    ignores = ("alpha", "beta")
    network = ExtractedConcepts
    reads = "probabilities"
    label_from_implicit = True

    def fit_second_stage(self, network: DCBM, data: TrainingData) -> None:
        assert isinstance(network, ExtractedConcepts)
        _fit_probe(network.concept_layer, data, lambda features: network.layers(network.scaler(features)))
        _fit_label_head(network, data, _readings(network, data.train))


class SelfExplaining(DCBM):
    """The weights are a fixed matrix plus a few others, mixed by factors that end the implicit channel."""

    def extend(self, concepts: int, classes: int, implicit_dim: int) -> None:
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

        def through_weights(inputs: Tensor) -> tuple[Tensor, Tensor]:
            concept_logits, implicit_concepts = self.encode(inputs)
            unsupervised, factors = implicit_concepts.tensor_split([-_WEIGHT_FACTORS], 1)
            # With the concepts held still, only the part of ds/dh that passes through the weights is left.
            held = torch.cat([self.read(concept_logits), unsupervised], 1).detach()
            return _mix(factors, self.factor_weights, held), unsupervised

        logits, pull_back, unsupervised = torch.func.vjp(through_weights, scaled.detach(), has_aux=True)  # type: ignore[misc]
        # A random direction gives an unbiased estimate of the Jacobian's squared norm.
        (slope,) = pull_back(normal_like(logits))
        return functional.mse_loss(self.decoder(unsupervised), scaled.detach()) + slope.square().mean()


def _mix(factors: Tensor, weights: Tensor, values: Tensor) -> Tensor:
    return (torch.einsum("nd,fkd->nfk", values, weights) * factors[:, :, None]).sum(1)


class CBMAUC(LogitFamily):
    """CBM-AUC (Sawada and Nakamura): supervised and unsupervised concepts, with weights that depend on the image."""

    title = "CBM-AUC"
    ignores = ("beta",)
    network = SelfExplaining


BASELINES: dict[str, LogitFamily] = {
    "independent": Independent(),
    "sequential": Sequential(),
    "joint": Joint(),
    "standard": Standard(),
    "standard-bottleneck": StandardBottleneck(),
    "multitask": Multitask(),
    "cme": CME(),
    "cbm-auc": CBMAUC(),
    "linear-probe": LinearProbe(),
}


def _readings(network: DCBM, rows: Rows) -> Tensor:
    """What the explicit head is given."""
    return network.read(network(rows.features).concept_logits)


def _fit_label_head(network: DCBM, data: TrainingData, inputs: Tensor) -> None:
    """`inputs` stand for the training rows."""
    val = _readings(network, data.val), data.val.labels
    weight, bias = fit_linear((inputs, data.train.labels), val, len(data.classes))
    network.explicit_head.load_state_dict({"weight": weight, "bias": bias})


def _fit_probe(probe: nn.Linear, data: TrainingData, layers: Callable[[Tensor], list[Tensor]]) -> None:
    """Each concept reads the one layer that predicts it best on validation rows."""
    train, val = data.train, data.val
    weights, biases, scores = [], [], []
    for train_layer, val_layer in zip(layers(train.features), layers(val.features), strict=True):
        weight, bias = fit_linear(
            (train_layer, train.concepts), (val_layer, val.concepts), probe.out_features, concept_loss
        )
        weights.append(weight)
        biases.append(bias)
        scores.append(concept_accuracies(functional.linear(val_layer, weight, bias) > 0, val.concepts))
    best = torch.stack(scores).nan_to_num().argmax(0)
    probe.weight.copy_(torch.cat([weight * (best == layer)[:, None] for layer, weight in enumerate(weights)], 1))
    probe.bias.copy_(torch.stack(biases).gather(0, best[None])[0])
