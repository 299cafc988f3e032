"""Declared directions in which a concept must push a class."""

from collections.abc import Mapping

import torch
from torch import Tensor

from dcbm.errors import DCBMError, unknown_name


def sign_matrix(
    signs: Mapping[str, Mapping[str, str]], classes: list[str], concepts: list[str], groups: list[list[int]]
) -> Tensor:
    """[classes, concepts] of +1, -1, or 0 where nothing is declared."""
    matrix = torch.zeros(len(classes), len(concepts))
    for concept, pushes in signs.items():
        if concept not in concepts:
            raise DCBMError(unknown_name("concept", str(concept), concepts))
        for label, sign in pushes.items():
            if label not in classes:
                raise DCBMError(unknown_name("class", str(label), classes))
            matrix[classes.index(label), concepts.index(concept)] = 1 if sign == "+" else -1
    for group in groups:
        # Choosing one value lowers the others, which must then not pull the class the other way.
        declared = matrix[:, group]
        matrix[:, group] = torch.where(declared == 0, -declared.sum(1, keepdim=True).sign(), declared)
    return matrix


def with_signs(weight: Tensor, signs: Tensor) -> Tensor:
    """Make a concept weigh at least as much for its + classes as for any other, and at most as much for its - ones.

    Marking it present then never lowers the total probability of the first, nor raises that of the second.
    """
    ceiling = weight.masked_fill(signs < 0, torch.inf).amin(-2, keepdim=True)
    weight = torch.where(signs < 0, torch.minimum(weight, ceiling), weight)
    floor = weight.masked_fill(signs > 0, -torch.inf).amax(-2, keepdim=True)
    return torch.where(signs > 0, torch.maximum(weight, floor), weight)
