"""A model's tensors as bytes. They have a format version of their own, since a manifest only names their file."""

import safetensors.torch
import torch
from torch import Tensor

from dcbm.method.core.fitted import FittedModel

State = dict[str, Tensor]

_VERSION = "format_version"


def weights_of(model: FittedModel) -> bytes:
    state = {name: value.contiguous() for name, value in model.state_dict().items()}
    return safetensors.torch.save(state | {_VERSION: torch.tensor(len(_STEPS) + 1)})


def load_weights(blank: FittedModel, weights: bytes) -> None:
    state = safetensors.torch.load(weights)
    for step in _STEPS[int(state.pop(_VERSION, 1)) - 1 :]:
        state = step(state)
    blank.restore(state)


def _version_2(state: State) -> State:
    """What version 1 lacks gets the values that leave its answers as they were."""
    remembered, mean = state.pop("remembered"), state["network.scaler.mean"]
    state.pop("unseen", None)
    added = {
        "cutoffs": torch.full((2, len(state["thresholds"])), torch.inf),
        "release_thresholds": state["thresholds"].clone(),
        "familiarity.columns": torch.arange(len(mean)),
        "familiarity.mean": mean.clone(),
        "familiarity.scale": state["network.scaler.scale"].clone(),
        "familiarity.remembered": remembered,
        "familiarity.folds": state.pop("remembered_folds", torch.zeros(len(remembered), dtype=torch.long)),
        "familiarity.limits": torch.tensor([state.pop("familiar_limit"), torch.inf]),
    }
    if "base_logits" in state:
        added["population"] = torch.zeros(3, len(state["base_logits"]))
        added["base_weight"] = torch.zeros(())
        added["evidence_slopes"] = torch.ones_like(state["concept_temperatures"])
        added["evidence_biases"] = torch.zeros_like(state["concept_temperatures"])
    return added | state


_STEPS = [_version_2]
