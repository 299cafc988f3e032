"""What one training step minimises, for the heads that read logits."""

import torch
from torch import Tensor

from dcbm.method.config import TrainConfig
from dcbm.method.corrections.intervention import correct, reveal, with_mistakes
from dcbm.method.devices import has_bfloat16
from dcbm.method.draws import normal_like, uniform
from dcbm.method.losses import class_weights, combine, concept_loss, js_divergence, label_loss
from dcbm.method.network import DCBM
from dcbm.method.rows import Rows

_WIDTH_FOR_BFLOAT16 = 256  # narrower layers gain less than the casts cost


class Objective:
    """It runs under `torch.vmap`: it draws through `draws`, and never branches on a tensor or on one of `OWN`."""

    OWN = ("alpha", "beta", "noise", "class_weights", "positive_weights")  # what may differ within a stack

    def __init__(self, network: DCBM, config: TrainConfig, rows: Rows) -> None:
        self.network = network
        self.config = config
        self.family = config.family
        self.alpha = 0.0 if "alpha" in self.family.ignores else config.alpha
        self.beta = 0.0 if "beta" in self.family.ignores else config.beta
        self.corrects = bool(config.correction_weight)  # it then needs intervention values
        self.noise = config.correction_noise
        self.class_weights = self.positive_weights = None
        # On a GPU these small steps wait for launches, not for arithmetic, and casting would add launches.
        self._in_bfloat16 = (
            rows.features.is_cpu and has_bfloat16(rows.features.device) and network.scaler.width >= _WIDTH_FOR_BFLOAT16
        )
        if config.balance_classes:
            self.class_weights = class_weights(rows.labels, network.explicit_head.out_features)
        if config.balance_concepts:
            self.positive_weights = ((rows.concepts == 0).sum(0) + 1) / ((rows.concepts == 1).sum(0) + 1)

    def __call__(self, batch: Rows, values: Tensor) -> tuple[Tensor, Tensor]:
        """The loss on scaled features, and their concept logits. `values` are the current intervention values."""
        network, config, size = self.network, self.config, len(batch)
        views = [batch.features, self._confusing_view(batch.features)] if config.correction_weight else [batch.features]
        concept_logits, implicit_concepts = self._encode(torch.cat(views))
        clean_logits = concept_logits[:size]
        truth = batch.concepts.repeat(len(views), 1)
        concept = concept_loss(concept_logits, truth, self.positive_weights, config.concept_smoothing)
        if not self.family.learns_label:
            return concept, clean_logits
        if config.correction_weight:
            concept_logits = torch.cat([clean_logits, self._partly_correct(concept_logits[size:], batch, values)])
        logits, explicit_logits = network.classify(concept_logits, implicit_concepts)
        label = self._label_loss(logits[:size], batch)
        if config.correction_weight:
            label = label + config.correction_weight * self._label_loss(logits[size:], batch)
        label = label + network.regulariser(batch.features)
        js = js_divergence(explicit_logits[:size], logits[:size]).mean()
        return combine(label, concept, js, alpha=self.alpha, beta=self.beta, concepts=truth.shape[1]), clean_logits

    def _encode(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast("cpu", torch.bfloat16, enabled=self._in_bfloat16):
            concept_logits, implicit_concepts = self.network.encode(scaled)
        return concept_logits.to(scaled.dtype), implicit_concepts.to(scaled.dtype)

    def _label_loss(self, logits: Tensor, batch: Rows) -> Tensor:
        return label_loss(logits, batch.labels, self.class_weights, self.config.label_smoothing)

    def _confusing_view(self, features: Tensor) -> Tensor:
        """A model gets its training rows right, so it needs harder ones to learn what a correction means."""
        blend = self.config.correction_blend * uniform(len(features), 1, device=features.device).to(features.dtype)
        return features.lerp(features.roll(1, 0), blend) + self.noise * normal_like(features)

    def _partly_correct(self, concept_logits: Tensor, batch: Rows, values: Tensor) -> Tensor:
        attributes, device = self.network.attributes, concept_logits.device
        asked = uniform(len(batch), attributes.count, device=device) < uniform(len(batch), 1, device=device)
        answers = with_mistakes(batch.concepts, self.config.correction_mistakes, attributes)
        return correct(concept_logits, reveal(answers, asked, attributes), values, attributes)
