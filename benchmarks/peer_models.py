"""The CBM and the concept embedding model of PyTorch Concepts, trained on one of our problems."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_concepts import Annotations
from torch_concepts.nn import ConceptBottleneckModel, ConceptEmbeddingModel

from dcbm.method.core.attributes import Attributes
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import has_bfloat16
from dcbm.method.core.optimiser import learning_rate
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.method.core.scaling import Scaler, measure_spread

PEERS = {"CBM": ConceptBottleneckModel, "CEM": ConceptEmbeddingModel}


class Peer:
    """Their model and their random interventions, with all of our training that is not the DCBM.

    That is features scaled once, the hidden layer, bfloat16, AdamW on one cycle, a faster head and smoothed labels.
    """

    def __init__(
        self, kind: str, problem: TrainingData, seed: int, p_int: float, embedding_size: int = 0, **settings: float
    ) -> None:
        self.config = config = replace(TrainConfig(seed=seed), **settings)
        self.attributes = Attributes(len(problem.concepts), problem.groups)
        self.epoch = 0
        self._columns = {
            f"c{number}": (self.attributes.of_concept == number).nonzero().flatten()
            for number in range(self.attributes.count)
        }
        torch.manual_seed(seed)
        self._scaler = scaler = Scaler(problem.train.features.shape[1], config.components)
        weights = None if problem.feature_weights is None else problem.feature_weights[0]
        scaler.fit(measure_spread(problem.train.features, scaler.components, weights))
        self._train = replace(problem.train, features=scaler(problem.train.features))
        hidden = [nn.Linear(scaler.width, config.hidden_dim), nn.GELU()] if config.hidden_dim else []
        sizes = [*map(len, self._columns.values()), len(problem.classes)]
        types = ["binary" if size == 1 else "categorical" for size in sizes]
        self.model = PEERS[kind](
            input_size=scaler.width,
            annotations=Annotations(labels=[*self._columns, "label"], cardinalities=sizes, types=types),
            task_names=["label"],
            backbone=nn.Sequential(*hidden, nn.Dropout(config.dropout)),
            latent_size=config.hidden_dim or scaler.width,
            train_inference_kwargs={"p_int": p_int},
            **({"embedding_size": embedding_size} if embedding_size else {}),
        )
        # The library stacks attributes of one size in a plate. These are our columns of each.
        self._plates = {
            name: torch.cat([self._columns[member] for member in plate.members])
            for name, plate in self.model.pgm.variables.items()
            if name.startswith("concepts")
        }
        answer = self.model(query=[*self._plates, "tasks"], input=self._train.features[:1]).logits
        self._order = torch.cat([self._columns[name] for name in answer.annotations.labels[:-1]]).argsort()
        head = set(self.model.pgm.factors["tasks"].parameters())
        groups = [
            {"params": [one for one in self.model.parameters() if (one in head) == is_head], "factor": factor}
            for is_head, factor in ((False, 1), (True, config.head_rate_factor))
        ]
        self._optimizer = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)

    def run_epoch(self) -> None:
        self.model.train()
        batches = torch.randperm(len(self._train)).split(self.config.batch_size)
        for step, batch in enumerate(batches):
            for group in self._optimizer.param_groups:
                group["lr"] = group["factor"] * learning_rate(self.config, self.epoch + (step + 0.5) / len(batches))
            self._optimizer.zero_grad()
            self._loss(self._train[batch]).backward()
            self._optimizer.step()
        self.epoch += 1

    @torch.no_grad()
    def predict(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits and concept logits."""
        self.model.eval()
        return self._forward(self._scaler(features), dict.fromkeys(self._plates))

    @torch.no_grad()
    def classify(self, features: Tensor, concept_probabilities: Tensor) -> Tensor:
        """Class logits with the concepts as evidence, which is how the library intervenes."""
        self.model.eval()
        evidence = {name: concept_probabilities[:, columns] for name, columns in self._plates.items()}
        return self.model(query=["tasks"], evidence=evidence, input=self._scaler(features)).logits.tensor

    def _forward(self, scaled: Tensor, truth: dict[str, Tensor | None]) -> tuple[Tensor, Tensor]:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.model.training and has_bfloat16(scaled.device)):
            logits = self.model(query=truth | {"tasks": None}, input=scaled).logits.tensor.float()
        concepts = len(self._order)
        return logits[:, concepts:], logits[:, self._order]

    def _loss(self, batch: Rows) -> Tensor:
        truth = batch.concepts.float()
        logits, concept_logits = self._forward(batch.features, {n: truth[:, at] for n, at in self._plates.items()})
        # As in the library: binary cross-entropy for a yes/no concept, and cross-entropy for a categorical one.
        alone = ~self.attributes.grouped
        concept_loss = functional.binary_cross_entropy_with_logits(
            concept_logits[:, alone], truth[:, alone], reduction="sum"
        )
        if self.attributes.has_groups:
            chosen = self.attributes.probabilities(concept_logits)[(truth == 1) & ~alone]
            concept_loss = concept_loss - (chosen + 1e-12).log().sum()
        label_loss = functional.cross_entropy(logits, batch.labels, label_smoothing=self.config.label_smoothing)
        return label_loss + self.config.alpha * concept_loss / len(batch)
