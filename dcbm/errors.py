"""Errors that a user can act on. Each message names the cause and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_LISTED = 12


class DCBMError(Exception):
    """A mistake in the input, or in the surroundings, rather than in dcbm."""

    exit_code = 2


class NotFoundError(DCBMError):
    """A dataset, model, version or stored file does not exist."""


class StoreError(DCBMError):
    """The workspace cannot be reached, read or written at the moment."""


class DamagedError(DCBMError):
    """Something stored does not match its checksum or its format."""


class StaleStateError(DCBMError):
    """A `state` was made by another version of the model."""


class PromotionRefusedError(DCBMError):
    """The candidate failed a check on validation rows."""

    exit_code = 3

    @classmethod
    def of(cls, model: str, reasons: list[str]) -> "PromotionRefusedError":
        return cls(
            f"{model} is stored but not promoted, because {'; and '.join(reasons)}.\n"
            f"To promote it all the same: dcbm promote {model} --force"
        )


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, with the nearest name or else the choices."""
    choices = {choice.casefold(): choice for choice in known}
    problem = f"Unknown {kind} {name[:200]!r}."
    if nearest := get_close_matches(name[:200].casefold(), choices, n=1, cutoff=0.5):
        return f"{problem} Did you mean {choices[nearest[0]]!r}?"
    if not choices:
        return f"{problem} There are none."
    listed = ", ".join(list(choices.values())[:_MAX_LISTED])
    more = f" and {len(choices) - _MAX_LISTED} more" if len(choices) > _MAX_LISTED else ""
    return f"{problem} Choose from: {listed}{more}."
