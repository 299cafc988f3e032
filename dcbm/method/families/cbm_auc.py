"""CBM-AUC (Sawada and Nakamura): supervised and unsupervised concepts, with weights that depend on the image."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcbm.method.draws import normal_like
from dcbm.method.families.base import Family
from dcbm.method.network import DCBM, linear

_WEIGHT_FACTORS = 8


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


class CBMAUC(Family):
    title = "CBM-AUC"
    ignores = ("beta",)
    network = SelfExplaining
