"""Linear layers that are fitted on top of a frozen network."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcbm.method.logistic import fit_linear
from dcbm.method.losses import concept_loss
from dcbm.method.metrics import concept_accuracies
from dcbm.method.network import DCBM
from dcbm.method.rows import Rows, TrainingData


def readings(network: DCBM, rows: Rows) -> Tensor:
    """What the explicit head is given."""
    return network.read(network(rows.features).concept_logits)


def fit_label_head(network: DCBM, data: TrainingData, inputs: Tensor) -> None:
    """`inputs` stand for the training rows."""
    val = readings(network, data.val), data.val.labels
    weight, bias = fit_linear((inputs, data.train.labels), val, len(data.classes))
    network.explicit_head.load_state_dict({"weight": weight, "bias": bias})


def fit_probe(probe: nn.Linear, data: TrainingData, layers: Callable[[Tensor], list[Tensor]]) -> None:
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
