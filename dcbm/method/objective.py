"""What one training step minimises, for each method."""

import torch
from torch import Tensor

from dcbm.method.baselines import SelfExplaining
from dcbm.method.config import TrainConfig
from dcbm.method.intervention import correct, reveal
from dcbm.method.losses import concept_loss, dcbm_loss, label_loss
from dcbm.method.network import DCBM
from dcbm.method.problem import Rows

_CONCEPTS_ONLY = ("independent", "sequential")
_LABEL_ONLY = ("standard", "standard-bottleneck", "cme")


class Objective:
    def __init__(self, network: DCBM, config: TrainConfig, rows: Rows) -> None:
        self.network = network
        self.config = config
        self.alpha = 0.0 if config.method in _LABEL_ONLY else config.alpha
        self.beta = config.beta if config.method == "dcbm" else 0.0
        self.class_weights = self.positive_weights = None
        if config.balance_classes:
            counts = torch.bincount(rows.labels, minlength=network.explicit_head.out_features).clamp(min=1)
            self.class_weights = len(rows) / (len(counts) * counts)
        if config.balance_concepts:
            self.positive_weights = ((rows.concepts == 0).sum(0) + 1) / ((rows.concepts == 1).sum(0) + 1)

    def __call__(self, batch: Rows, values: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the batch's concept logits. `values` are the current intervention values."""
        network, config, size = self.network, self.config, len(batch)
        inputs = clean = network.standardise(batch.features)
        if config.correction_weight:
            inputs = torch.cat([clean, clean + config.correction_noise * torch.randn_like(clean)])
        concept_logits, implicit_concepts = network.encode(inputs)
        clean_logits = concept_logits[:size]
        if config.method in _CONCEPTS_ONLY:
            return concept_loss(clean_logits, batch.concepts, self.positive_weights), clean_logits
        if config.correction_weight:
            concept_logits = torch.cat([clean_logits, self._partly_correct(concept_logits[size:], batch, values)])
        logits, explicit_logits = network.classify(concept_logits, implicit_concepts)
        loss = dcbm_loss(
            logits[:size],
            explicit_logits[:size],
            clean_logits,
            batch.labels,
            batch.concepts,
            alpha=self.alpha,
            beta=self.beta,
            class_weights=self.class_weights,
            positive_weights=self.positive_weights,
        )
        label_share = 1 / (1 + self.alpha * batch.concepts.shape[1])
        if config.correction_weight:
            corrected_loss = label_loss(logits[size:], batch.labels, self.class_weights)
            loss = loss + label_share * config.correction_weight * corrected_loss
        if isinstance(network, SelfExplaining):
            loss = loss + label_share * network.regulariser(clean)
        return loss, clean_logits

    def _partly_correct(self, concept_logits: Tensor, batch: Rows, values: Tensor) -> Tensor:
        attributes, device = self.network.attributes, concept_logits.device
        asked = torch.rand(len(batch), attributes.count, device=device) < torch.rand(len(batch), 1, device=device)
        return correct(concept_logits, reveal(batch.concepts, asked, attributes), values, attributes)
