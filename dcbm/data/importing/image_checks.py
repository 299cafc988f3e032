"""Decoding every image before it is stored: to find the bad ones, choose the range, and say what decoding loses."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dcbm.common.words import counted
from dcbm.data.decoding import read_scan, render
from dcbm.data.images import checksums_of, holds_image
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.pictures import DECODERS, Picture, in_threads
from dcbm.data.importing.spelling import listing
from dcbm.data.importing.table import Table
from dcbm.data.scans import Rendering, Samples, Scan, UnreadableImageError
from dcbm.store.base import Store

_UNUSED_BITS = 2  # with so many to spare, a range is chosen
_FEW_LEVELS = 16  # of 256


@dataclass(frozen=True, slots=True)
class Look:
    """What decoding one image showed."""

    cautions: tuple[str, ...] = ()
    windowed: bool = False
    extremes: tuple[float, float] | None = None  # these two only if a range applies to it
    full_range: tuple[float, float] = (0, 0)
    digest: bytes | None = None  # of the picture; None until the range is known


def check_pictures(
    store: Store, table: Table, pictures: Sequence[Picture], rendering: Rendering, findings: Findings
) -> dict[str, Look]:
    """Fill in each picture's checksum, and report those that do not decode. Gives the others' looks, by checksum."""

    def check(picture: Picture) -> Look | str:
        try:
            data = picture.read()
            picture.checksums = checksums_of(data, repr(picture.path))
            # An image that the workspace holds with its metadata keeps that checksum, and with it its split.
            held = next((one for one in dict.fromkeys(picture.checksums[::-1]) if holds_image(store, one)), None)
            picture.checksum, picture.stored = held or picture.checksums[0], held is not None
            if picture.vector is not None:
                return Look(digest=picture.checksum.encode())
            return _look(read_scan(data, repr(picture.path), rendering), repr(picture.path), rendering)
        except UnreadableImageError as error:
            return str(error)

    looks = {}
    for picture, outcome in zip(pictures, in_threads("Checking images", check, pictures, DECODERS), strict=True):
        if isinstance(outcome, str):
            findings.reject(table, picture.row, picture.column, outcome)
        else:
            looks[picture.checksum] = outcome
    return looks


def _look(scan: Scan, name: str, rendering: Rendering) -> Look:
    look, samples = Look(scan.cautions, scan.windowed), scan.pixels
    if isinstance(samples, Samples) and samples.deep:
        look = replace(look, extremes=samples.extremes(), full_range=samples.full_range)
        if rendering.range is None:
            return look
    return replace(look, digest=_digest(scan, name, rendering))


def _digest(scan: Scan, name: str, rendering: Rendering) -> bytes:
    picture = render(scan, name, rendering)
    return hashlib.sha1(repr(picture.size).encode() + picture.tobytes(), usedforsecurity=False).digest()


def guess_range(training: Sequence[Look], everything: Sequence[Look]) -> tuple[float, float] | None:
    """None where the files' own range will do. Held-out images count only if they could not be shown otherwise."""
    extremes = np.array([look.extremes for look in training if look.extremes])
    outside = [look.extremes for look in everything if look.extremes and not _within(look.extremes, look.full_range)]
    if outside:
        values = extremes if len(extremes) and np.ptp(extremes) else np.array(outside)
        return min(0.0, float(values.min())), max(1.0, float(values.max()))
    if not len(extremes) or any(look.windowed for look in everything):  # a range would replace their windows
        return None
    if any(look.full_range == (0, 1) for look in everything):  # floats from 0 to 1 have a scale already
        return None
    lowest, highest = float(extremes.min()), float(extremes.max())
    black, white = (lowest, highest) if lowest < 0 else (0.0, 2.0 ** int(highest).bit_length() - 1)
    widest = max(look.full_range[1] - look.full_range[0] for look in training)
    return (black, white) if 0 < (white - black) * 2**_UNUSED_BITS <= widest else None


def image_warnings(pictures: Sequence[Picture], looks: dict[str, Look], rendering: Rendering) -> list[str]:
    files = {picture.checksum: picture for picture in pictures}
    by_caution: dict[str, list[str]] = defaultdict(list)
    for checksum, picture in files.items():
        for caution in (*looks[checksum].cautions, *_about_range(looks[checksum], rendering)):
            by_caution[caution].append(picture.path)
    warnings = [
        f"In {counted(len(paths), 'image')} ({listing(paths, 3)}), {caution}." for caution, paths in by_caution.items()
    ]
    if twins := _same_pictures(list(files.values()), looks, rendering):
        warnings.append(
            f"Different files decode to one picture ({counted(sum(map(len, twins)), 'file')}): "
            f"{'; '.join(listing(paths, 3) for paths in twins[:3])}. If they are copies, keep one, since they may be "
            "in two splits. If not, set `range` or `channels` in the plan."
        )
    return warnings


def _about_range(look: Look, rendering: Rendering) -> list[str]:
    if look.extremes is None:
        return []
    black, white = limits = rendering.range or look.full_range
    fix = "To change that, set `range` in the plan"
    if not _within(look.extremes, limits):
        return [f"values outside {black:g} to {white:g} are shown as plain black or white. {fix}"]
    if 0 < (look.extremes[1] - look.extremes[0]) * 256 < _FEW_LEVELS * (white - black):
        return [f"the range {black:g} to {white:g} leaves under {_FEW_LEVELS} grey levels, so little shows. {fix}"]
    return []


def _same_pictures(files: list[Picture], looks: dict[str, Look], rendering: Rendering) -> list[list[str]]:
    def digest(picture: Picture) -> bytes:
        name = repr(picture.path)
        return _digest(read_scan(picture.read(), name, rendering), name, rendering)

    waiting = [picture for picture in files if looks[picture.checksum].digest is None]
    late = in_threads("Checking the range", digest, waiting, DECODERS)
    digests = dict(zip((picture.checksum for picture in waiting), late, strict=True))
    paths: dict[bytes, list[str]] = defaultdict(list)
    for picture in files:
        paths[looks[picture.checksum].digest or digests[picture.checksum]].append(picture.path)
    return [own for own in paths.values() if len(own) > 1]


def _within(values: tuple[float, float], limits: tuple[float, float]) -> bool:
    return limits[0] <= values[0] and values[1] <= limits[1]
