"""When two files show one picture, though it was converted, compressed, scaled, mirrored or turned."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageFilter

Sketch = NDArray[np.uint8]  # [pixels, bands], of the picture shrunk to a small square
Pair = tuple[int, int, int]  # two positions, and the one of `_TURNS` that lays the second picture over the first

# Gaps are shares of the picture's own contrast, so that two faint pictures are not taken for one.
SUSPECT_GAP = 0.1  # enough to keep an image out of training, where a false alarm costs one row
SAME_GAP = 0.05  # enough to take two images of one case for copies; two patients' scans can be closer

_ROUNDING = 0.1  # in grey levels
# A spot's colour mode, its radius, and more levels than compression or scaling moves it by. JPEG keeps colour coarsely.
_SPOTS = (("L", 1, 16), ("RGB", 3, 32))

_GREY_SIDE = 16  # a million of these sketches are held at once
_TURNS = (None, *Image.Transpose)
_WAVES = 4  # along each side, in a signature
_NEIGHBOURS = 4
_SLACK = 7  # of the search. A copy is far nearer than other pictures, and an exact search among like ones is quadratic
_BATCH = 4096


def gaps(sketches: Sequence[Sketch], others: Sequence[Sketch]) -> NDArray[np.float64]:
    """[sketches, others]: the root mean square difference, over the contrast of the first."""
    ours, theirs = np.array(sketches, dtype=np.float64), np.array(others, dtype=np.float64)
    ours, theirs = ours.reshape(len(ours), -1), theirs.reshape(len(theirs), -1)
    squares = np.square(ours).sum(1)[:, None] - 2 * ours @ theirs.T + np.square(theirs).sum(1)
    return np.sqrt(squares.clip(0) / ours.shape[1]) / contrast(sketches)


def contrast(sketches: Sequence[Sketch]) -> NDArray[np.float64]:
    """[sketches, 1]. It is never 0."""
    return np.sqrt(np.array(sketches, dtype=np.float64).var(1).mean(1, keepdims=True)) + _ROUNDING


def differs_in_a_spot(one: Image.Image, other: Image.Image) -> bool:
    """Whether they differ clearly anywhere, as by a small lesion, which their sketches average away."""
    size = min(one.size, other.size)
    pair = [each.resize(size, Image.Resampling.LANCZOS) for each in (one, other)]
    for mode, radius, levels in _SPOTS:
        blurred = (each.convert(mode).filter(ImageFilter.BoxBlur(radius)) for each in pair)
        if np.asarray(ImageChops.difference(*blurred)).max() > levels:
            return True
    return False


def grey_sketch(picture: Image.Image) -> bytes:
    """Empty for a picture that is too small or too plain to be known by its look."""
    small = picture.convert("L").resize((_GREY_SIDE, _GREY_SIDE), Image.Resampling.BILINEAR).tobytes()
    return small if min(picture.size) >= _GREY_SIDE and max(small) - min(small) > 1 else b""


def is_turned_copy(one: Image.Image, other: Image.Image, turn: int) -> bool:
    other = _turned(other, turn)
    if one.size != other.size:  # scaling without smoothing leaves jagged edges, which are no spots
        width, height = (max(_GREY_SIDE, side // 3) for side in min(one.size, other.size))
        one = one.resize((width, height), Image.Resampling.LANCZOS)
    return not differs_in_a_spot(one, other)


def _turned(picture: Image.Image, turn: int) -> Image.Image:
    return picture if (how := _TURNS[turn]) is None else picture.transpose(how)


def copy_groups(sketches: Sequence[bytes], confirm: Callable[[list[Pair]], Iterable[bool]]) -> NDArray[np.intp]:
    """A number for each grey sketch, which the copies of one picture share.

    Each is compared with only a few others, which a tree finds by their signatures. `confirm` then looks at the whole
    pictures, since two patients' sketches can be alike. In each round, one picture stands for each group so far.
    """
    from scipy.sparse import coo_array  # slow to import, and predicting does without it
    from scipy.sparse.csgraph import connected_components

    groups = np.arange(len(sketches))
    if len(sketches) < 2:
        return groups
    pixels = np.frombuffer(b"".join(sketches), np.uint8).reshape(-1, _GREY_SIDE, _GREY_SIDE)
    signatures = np.concatenate([_signatures(pixels[at : at + _BATCH]) for at in range(0, len(pixels), _BATCH)])
    tried: set[Pair] = set()
    active = groups
    while pairs := _likeliest_pairs(pixels, signatures, active, tried):
        tried.update(pairs)
        same = np.array([pair for pair, is_same in zip(pairs, confirm(pairs), strict=True) if is_same], dtype=np.intp)
        ends = groups[same.reshape(-1, 3)[:, :2]]
        links = coo_array((np.ones(len(ends)), ends.T), shape=(len(groups),) * 2)
        groups = connected_components(links, directed=False)[1][groups]
        active = np.unique(groups, return_index=True)[1]
        if not len(same):
            break
    return groups


def _signatures(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The strengths of the longest waves, and the brightness. Mirroring and turning change none of them.

    Mirroring changes only a wave's sign, and turning swaps the two directions.
    """
    waves = np.cos(np.pi * np.outer(np.arange(_WAVES), np.arange(_GREY_SIDE) + 0.5) / _GREY_SIDE)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    values = pixels.astype(np.float64)
    mean, contrast = values.mean((1, 2), keepdims=True), values.std((1, 2), keepdims=True) + _ROUNDING
    strengths = np.abs(waves @ ((values - mean) / contrast) @ waves.T) / _GREY_SIDE
    swapped = strengths.transpose(0, 2, 1)
    both = np.where(np.tri(_WAVES, dtype=bool), strengths + swapped, np.abs(strengths - swapped)) / 2
    return np.hstack([both.reshape(len(pixels), -1)[:, 1:], mean[:, 0] / 255]).astype(np.float32)


def _likeliest_pairs(
    pixels: NDArray[np.uint8], signatures: NDArray[np.float32], active: NDArray[np.intp], tried: set[Pair]
) -> list[Pair]:
    """For each active sketch, the nearest other that is alike enough and not yet tried."""
    from scipy.spatial import KDTree

    tree = KDTree(signatures[active])
    in_order = tree.data[tree.indices]  # so that each query reads the memory that the last one read
    found = tree.query(in_order, _NEIGHBOURS + 1, eps=_SLACK, distance_upper_bound=(1 + _SLACK) * SAME_GAP / 2)
    distances, nearest = (each[np.argsort(tree.indices)] for each in found)
    is_other = (distances <= SAME_GAP) & (nearest != np.arange(len(active))[:, None])
    places = Image.fromarray(np.arange(_GREY_SIDE**2, dtype=np.int32).reshape(_GREY_SIDE, _GREY_SIDE))
    turned_places = np.stack([np.asarray(_turned(places, turn)).ravel() for turn in range(len(_TURNS))])
    pairs: dict[frozenset[int], Pair] = {}
    for place in np.flatnonzero(is_other.any(axis=1)):
        one, others = int(active[place]), active[nearest[place, is_other[place]]]
        turns = pixels[others].reshape(len(others), -1)[:, turned_places].reshape(-1, _GREY_SIDE**2, 1)
        row = gaps([pixels[one].reshape(-1, 1)], list(turns))[0]
        for at in sorted(np.flatnonzero(row <= SAME_GAP).tolist(), key=row.__getitem__):
            if (pair := (one, int(others[at // len(_TURNS)]), at % len(_TURNS))) not in tried:
                pairs.setdefault(frozenset(pair[:2]), pair)
                break
    return list(pairs.values())
