"""Wording that messages, cautions and reports share."""

from collections.abc import Mapping, Sequence

UNSEEN = {
    "guessed": "no better than guessing",
    "not_visible": "inferred, as its place is hidden",
}


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def joined(names: Sequence[str], word: str = "and", most: int = 4) -> str:
    """As in "a, b and c". Past `most` names, the rest are counted."""
    shown = [*names[: most - 1], counted(len(names) - most + 1, "other")] if len(names) > most else list(names)
    return f"{', '.join(shown[:-1])} {word} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def about_unseen(unseen: Mapping[str, str]) -> list[str]:
    """A sentence for each way in which attributes are not seen."""
    names = {how: [name for name, own in unseen.items() if own == kind] for kind, how in UNSEEN.items()}
    return [
        f"It cannot be shown to see {joined(some, 'or', most=12)}: on held-out images its answer is {how}."
        for how, some in names.items()
        if some
    ]


def percent_range(interval: tuple[float, float] | None) -> str:
    return "-" if interval is None else f"{100 * interval[0]:.1f} to {interval[1]:.1%}"


def byte_size(count: int) -> str:
    unit, scale = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{count / scale:,.1f} {unit}"
