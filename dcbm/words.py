"""Wording that messages, cautions and reports share."""

from collections.abc import Sequence


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def joined(names: Sequence[str], word: str = "and", most: int = 4) -> str:
    """As in "a, b and c". Past `most` names, the rest are counted."""
    shown = [*names[: most - 1], counted(len(names) - most + 1, "other")] if len(names) > most else list(names)
    return f"{', '.join(shown[:-1])} {word} {shown[-1]}" if len(shown) > 1 else "".join(shown)
