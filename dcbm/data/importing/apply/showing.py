"""How a dataset's images are shown: the range that they need, and whether what comes out makes sense."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.decoding import STRAY_SHARE, read_scan
from dcbm.data.importing.apply.pictures import DECODERS, Look, Picture, in_threads, look_at
from dcbm.data.importing.findings import Findings, Question, UndecidedError
from dcbm.data.importing.plan import Accepted, Plan
from dcbm.data.scans import Caution, Rendering
from dcbm.data.spelling import listing

_UNUSED_BITS = 2  # with so many to spare, a range is chosen

# The word by which a plan accepts it, and what else the user can do.
_ANSWERS: dict[Caution, tuple[Accepted, str]] = {
    Caution.FIRST_FRAME: ("first frame", "Export the frame that you mean."),
    Caution.FIRST_PAGE: ("first page", "If grey pages are channels, choose them in the plan: `channels: [1, 2, 3]`."),
    Caution.FIRST_CHANNELS: ("first channels", "Choose up to three in the plan, as in `channels: [1, 2, 3]`."),
    Caution.PALED: (
        "transparency",
        "If it is a measurement, such as near infrared, write `channels: [1, 2, 3]` in the plan; for grey, `[1]`.",
    ),
    Caution.ONE_OF_A_SET: ("one file", "Save each set as one file, as Fiji or bfconvert can."),
    Caution.BLANK: ("blank", "Check that these are the images, and export them again with all their bits."),
}


def with_range(plan: Plan, looks: Sequence[Look], splits: NDArray[np.str_], findings: Findings) -> Plan:
    """Files with a window keep it. Others that a model may meet later need a range too, so it is chosen even so."""
    training = [looks[row] for row in np.flatnonzero(splits == "train").tolist()]
    windowless = [look for look in looks if look.needs_range]
    if not (plan.range or plan.windowless_range):
        if any(look.windowed for look in looks):
            alike = [look for look in training if look.needs_range] or [look for look in training if look.windowed]
            plan = plan.replace(windowless_range=_guess_range(alike, windowless))
        else:
            plan = plan.replace(range=_guess_range(training, looks))
    if windowless and isinstance(shown := plan.range or plan.windowless_range, tuple):
        which, key = ("", "range") if plan.range else (" without a DICOM window", "windowless_range")
        findings.notes.append(
            f"Images of more than 8 bits{which} are shown from {shown[0]:g} (black) to {shown[1]:g} (white), in "
            f"training and by the model. To change that, set `{key}` in the plan."
        )
    return plan


def _guess_range(training: Sequence[Look], everything: Sequence[Look]) -> tuple[float, float] | None:
    """None where the files' own range will do. Held-out images count only if they could not be shown otherwise."""
    extremes = np.array([look.extremes for look in training if look.extremes])
    outside = [look.extremes for look in everything if look.extremes and not _within(look.extremes, look.full_range)]
    if outside:
        values = extremes if len(extremes) and np.ptp(extremes) else np.array(outside)
        return min(0.0, float(values.min())), max(1.0, float(values.max()))
    if not len(extremes) or any(look.full_range == (0, 1) for look in everything):  # such floats have a scale already
        return None
    lowest, highest = float(extremes.min()), float(extremes.max())
    black, white = (lowest, highest) if lowest < 0 else (0.0, 2.0 ** int(highest).bit_length() - 1)
    widest = max(look.full_range[1] - look.full_range[0] for look in training)
    return (black, white) if 0 < (white - black) * 2**_UNUSED_BITS <= widest else None


def check_shown(
    pictures: Sequence[Picture], looks: dict[str, Look], plan: Plan, is_users_range: bool, findings: Findings
) -> Rendering:
    """Completes the `looks` that waited for the range. It stops where a picture may not be the one that was meant."""
    files, rendering = list({picture.checksum: picture for picture in pictures}.values()), plan.rendering
    waiting = [picture for picture in files if looks[picture.checksum].digest is None]
    late = in_threads("Checking the range", lambda one: look_at(one, one.read(), rendering), waiting, DECODERS)
    looks.update(zip((picture.checksum for picture in waiting), late, strict=True))

    questions = []
    for caution, (word, remedy) in _ANSWERS.items():
        if not (found := [picture for picture in files if caution in looks[picture.checksum].cautions]):
            continue
        is_settled = word in plan.accept
        if caution == Caution.BLANK:
            # Another range would show more of these. A few others may be dark by nature, as controls are.
            flattened = [] if is_users_range else [one for one in found if looks[one.checksum].has_contrast]
            is_settled |= not flattened and (is_users_range or 2 * len(found) <= len(files))
            remedy = _better_range(flattened[0], rendering) if flattened and not is_settled else remedy
        if is_settled:
            findings.warnings.append(_said_of(found, *caution.clauses))
        else:
            accept = f"If it is meant so, write `accept: [{', '.join([*plan.accept, word])}]` in the plan."
            questions.append(Question(f"{_said_of(found, *caution.clauses)} {remedy} {accept}"))
    if questions:
        raise UndecidedError(questions)
    _warn(files, looks, rendering, findings)
    return replace(rendering, redrawn=any(looks[picture.checksum].redrawn for picture in files))


def _said_of(pictures: Sequence[Picture], clause: str) -> str:
    return f"In {counted(len(pictures), 'image')} ({listing([picture.path for picture in pictures], 3)}), {clause}."


def _better_range(picture: Picture, rendering: Rendering) -> str:
    scan = read_scan(picture.read(), repr(picture.path), rendering)
    assert scan.deep_samples
    black, white = np.quantile(scan.deep_samples.measurements(), [STRAY_SHARE, 1 - STRAY_SHARE], method="nearest")
    black, white = (black, white) if black < white else scan.deep_samples.extremes() or (0, 1)
    line = f"`range: [{black:.7g}, {white:.7g}]`"
    if scan.unwindowed:
        return f"The window of {picture.path!r} misses its values. To replace all windows, write {line} in the plan."
    return (
        f"To show all images as {picture.path!r} needs, write {line} in the plan. If they share no scale, write "
        "`windowless_range: own` in its place, and each is shown from its own lowest value to its highest."
    )


def _warn(files: list[Picture], looks: dict[str, Look], rendering: Rendering, findings: Findings) -> None:
    by_clause: dict[str, list[Picture]] = defaultdict(list)
    by_digest: dict[bytes | None, list[str]] = defaultdict(list)
    for picture in files:
        look = looks[picture.checksum]
        by_digest[look.digest].append(picture.path)
        clipped = _clipped(look, rendering)
        findings.points_to_plan |= bool(clipped)
        for clause in filter(None, (look.burned_in, clipped)):
            by_clause[clause].append(picture)
    findings.warnings += [_said_of(found, clause) for clause, found in by_clause.items()]
    if twins := [paths for paths in by_digest.values() if len(paths) > 1]:
        findings.points_to_plan = True
        findings.warnings.append(
            f"Different files decode to one picture ({counted(sum(map(len, twins)), 'file')}): "
            f"{'; '.join(listing(paths, 3) for paths in twins[:3])}. If they are no copies, "
            "set `range` or `channels` in the plan."
        )


def _clipped(look: Look, rendering: Rendering) -> str:
    limits, key = rendering.range or rendering.windowless_range, "range" if rendering.range else "windowless_range"
    if look.windowed or not look.extremes or not isinstance(limits, tuple) or _within(look.extremes, limits):
        return ""
    fix = f"To change that, set `{key}` in the plan"
    return f"values outside {limits[0]:g} to {limits[1]:g} are shown as plain black or white. {fix}"


def _within(values: tuple[float, float], limits: tuple[float, float]) -> bool:
    return limits[0] <= values[0] and values[1] <= limits[1]
