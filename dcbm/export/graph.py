"""A model as one function of tensors, and the names that go with them."""

import json
from dataclasses import asdict

import torch
from torch import Tensor, nn

from dcbm.backbones.backbone import Backbone
from dcbm.data.concepts import attributes
from dcbm.models.bundles import Bundle


class Graph(nn.Module):
    """Pixels, corrections and inputs to the answer, through the model's own methods.

    It leaves out whether an image is unfamiliar, which would put features of training images into the file.
    """

    def __init__(self, backbone: Backbone, bundle: Bundle) -> None:
        super().__init__()
        self.backbone, self.model = backbone, bundle.model
        self.inputs = [
            "pixels",
            *["corrections"] * bool(bundle.manifest.concepts),
            *["inputs"] * bool(bundle.manifest.inputs),
        ]
        self._abstains = bool(bundle.manifest.train_config.error_level)
        self.eval().requires_grad_(False)

    def forward(
        self, pixels: Tensor, corrections: Tensor | None = None, inputs: Tensor | None = None
    ) -> dict[str, Tensor]:
        model = self.model
        encoding = model.with_inputs(model.encode(self.backbone(pixels)), inputs)
        answer = model.answer(encoding, corrections)
        outputs = {"label": answer.labels, "probabilities": answer.logits.softmax(1)}
        if corrections is not None:
            outputs["concept_probabilities"] = model.concept_probabilities(answer.concept_logits)
            outputs["concepts"] = answer.verdicts
        if answer.explanation:
            found = model.confirm(encoding, answer)
            outputs["explained"] = found.explained
            if found.chance is not None and found.hangs_on is not None:
                outputs |= {"confirmation": found.chance, "hangs_on": found.hangs_on}
        if self._abstains:
            familiar = torch.zeros_like(answer.labels, dtype=torch.bool)
            candidates = model.candidates(answer, familiar, corrected=False)
            if corrections is not None:
                corrected = (corrections >= 0).any(1, keepdim=True)
                candidates = candidates & ~corrected | model.candidates(answer, familiar, corrected=True) & corrected
            outputs["candidates"] = candidates
        return outputs


def metadata(bundle: Bundle) -> dict[str, str]:
    """Every value is JSON."""
    manifest = bundle.manifest
    preprocessing, unseen = manifest.backbone.preprocessing, manifest.summary.unseen
    values = {
        "model": bundle.reference,
        "checksum": manifest.checksum,
        "classes": manifest.classes,
        "ordered": manifest.ordered,
        "concepts": [asdict(concept) | {"unseen": unseen.get(concept.attribute)} for concept in manifest.concepts],
        "attributes": list(attributes(manifest.concepts)),
        "inputs": [asdict(own) for own in manifest.inputs],
        "preprocessing": {
            "size": preprocessing.size * preprocessing.detail,
            "resize": preprocessing.resize,
            "ground": "white",
            "range": preprocessing.rendering.range,
            "windowless_range": preprocessing.rendering.windowless_range,
            "channels": preprocessing.rendering.channels,
        },
    }
    return {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}
