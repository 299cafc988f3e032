"""How sure an expert says that they are."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dcbm.answers import Confidence
from dcbm.data.concepts import UNKNOWN, Concept, attributes
from dcbm.errors import DCBMError, unknown_name


def read_confidence(confidence: Confidence, concepts: Sequence[Concept], told: NDArray[np.int8]) -> dict[str, float]:
    """By attribute. A group is one question, so its values have one confidence."""
    members = attributes(concepts)
    columns = {concept.name: concept.attribute for concept in concepts} | {name: name for name in members}
    chances: dict[str, float] = {}
    for name, chance in confidence.items():
        if name not in columns:
            raise DCBMError(unknown_name("concept", str(name), columns))
        if isinstance(chance, bool) or not isinstance(chance, int | float) or not 0 <= chance <= 1:
            raise DCBMError(f"The confidence in {name!r} must be from 0 to 1, such as 0.8, not {chance!r:.100}.")
        if (told[members[columns[name]]] == UNKNOWN).all():
            raise DCBMError(f"{name!r} has a confidence but no answer. Give its value too, or leave it out.")
        if chances.setdefault(columns[name], chance) != chance:
            raise DCBMError(f"{columns[name]!r} is one question, and has two confidences. Keep one.")
    return chances
