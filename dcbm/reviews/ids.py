"""Short forms of reviews' ids, for people to read and type."""

from collections.abc import Collection
from itertools import pairwise

from dcbm.data.spelling import listing
from dcbm.errors import DCBMError, NotFoundError

_SHOWN = 8
_MIN_TYPED = 4
_MIN_LEFT_OUT = 4  # so that deleting case-1 a second time does not take case-12


def short_ids(ids: Collection[str]) -> dict[str, str]:
    """For each id, a start that `find_id` takes for it."""
    lengths = dict.fromkeys(ids, _SHOWN)
    for pair in pairwise(sorted(lengths)):
        shared = next((at for at, (one, other) in enumerate(zip(*pair, strict=False)) if one != other), len(pair[0]))
        for each in pair:
            lengths[each] = max(lengths[each], shared + 1)
    return {each: each[:length] if _is_start(each[:length], each) else each for each, length in lengths.items()}


def find_id(model: str, typed: str, known: Collection[str], verb: str) -> str:
    """The id itself, or the only one that starts so. `verb` says what an error has prevented."""
    if typed in known:
        return typed
    found = sorted(each for each in known if each.startswith(typed))
    if not any(_is_start(typed, each) for each in found):
        raise NotFoundError(
            f"{model} has no review {typed[:200]!r}, so nothing was {verb}. See: dcbm feedback list {model}"
        )
    if len(found) > 1:
        raise DCBMError(f"{typed!r} is the start of {listing(found)}, so nothing was {verb}. Give more of the id.")
    return found[0]


def _is_start(start: str, review_id: str) -> bool:
    return _MIN_TYPED <= len(start) <= len(review_id) - _MIN_LEFT_OUT
