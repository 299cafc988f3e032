"""How well phrases describe images, according to a SigLIP or CLIP model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dcbm.backbones.fetching import fetch_backbone
from dcbm.backbones.from_transformers import quiet_transformers
from dcbm.backbones.record import BackboneRecord
from dcbm.errors import DCBMError
from dcbm.store.base import Store

_MODEL_TYPES = ("siglip", "clip")
_PHRASES_AT_ONCE = 32


@dataclass(frozen=True)
class PhraseScorer:
    """The image tower is an ordinary backbone, so its features are cached like any other's."""

    backbone: BackboneRecord
    directions: Tensor  # [phrases, joint width], of length 1
    projection: Tensor | None  # [joint width, the backbone's width], where the image tower does not end in it

    def __call__(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """[images, phrases] cosine similarities, from the features of `backbone`."""
        images = torch.from_numpy(features)
        joint = images if self.projection is None else images @ self.projection.T
        return (functional.normalize(joint) @ self.directions.T).numpy()


@torch.no_grad()
def load_scorer(store: Store, phrases: Sequence[str], model: str) -> PhraseScorer:
    network, tokenizer = _load(model)
    # SigLIP reads its last position, so it must be padded to the length that it was trained with.
    length = network.config.text_config.max_position_embeddings
    tokens = tokenizer([phrase.lower() for phrase in phrases], padding="max_length", max_length=length)["input_ids"]
    for phrase, own in zip(phrases, tokens, strict=True):
        if len(own) > length:
            raise DCBMError(f"The phrase {phrase[:60]!r}... has {len(own)} tokens; {model} reads {length}. Shorten it.")
    batches = torch.tensor(tokens).split(_PHRASES_AT_ONCE)
    directions = torch.cat([network.get_text_features(input_ids=batch).pooler_output for batch in batches])
    projection = network.visual_projection.weight.detach() if hasattr(network, "visual_projection") else None
    return PhraseScorer(fetch_backbone(store, model), functional.normalize(directions), projection)


def _load(model: str) -> tuple[Any, Any]:
    library = quiet_transformers()
    source = str(Path(model).expanduser())
    try:
        if (kind := library.AutoConfig.from_pretrained(source).model_type) not in _MODEL_TYPES:
            raise ValueError(f"it is a {kind} model, and has no text tower that dcbm can use.")
        network = library.AutoModel.from_pretrained(source, dtype=torch.float32)
        return network.eval(), library.AutoTokenizer.from_pretrained(source)
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise DCBMError(
            f"Cannot load the phrase model {model!r}: {cause}\n"
            "Give --phrase-model a SigLIP or CLIP model: its name on huggingface.co, or a local folder."
        ) from error
