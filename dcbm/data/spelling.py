"""When two spellings are one word."""

import math
import re
import unicodedata
from collections.abc import Iterable

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\x1a"))
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,](?:0{1,2}|0{4,})")  # 1,000 may be a thousand
_EXPONENT = re.compile(r"-?[0-9](\.[0-9]*)?[eE][-+]0?[0-9]")  # as numpy.savetxt writes 1
_PROTECTED_TEXT = re.compile(r'="([^"]*)"')  # how exports keep a spreadsheet from reading 007 as 7
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

MARKS = frozenset("x\u00d7\u2713\u2714")
FORMULA_ERRORS = frozenset({"#n/a", "#ref!", "#value!", "#div/0!", "#name?", "#num!", "#null!"})
UNKNOWN_WORDS = FORMULA_ERRORS | {"", "?", "??", "na", "n/a", "<na>", "nan", "null", "unknown", "unsure", "not sure"}


def clean(text: str) -> str:
    """A cell without what the eye cannot see."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
    text = text.translate(_INVISIBLE).strip()
    return match[1].strip() if (match := _PROTECTED_TEXT.fullmatch(text)) else text


def plain_number(text: str) -> str:
    """1.0 as 1; anything else, 007 included, as it is."""
    if _EXPONENT.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(text)) else text


def fold(text: str) -> str:
    """Equal for values that differ only in letter case or width, spacing, the kind of minus or a trailing .0."""
    return plain_number(" ".join(unicodedata.normalize("NFKC", text).split()).replace("\u2212", "-")).casefold()


def as_number(word: str) -> float | None:
    """Of a number with a decimal point, as programs write it."""
    try:
        return number if math.isfinite(number := float(word)) else None
    except ValueError:
        return None


def roughly(text: str) -> str:
    """Equal also without accents, a full stop or the gaps between words: too rough to merge on, but worth a warning."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", fold(text)))
    return re.sub(r"(?<=[^\W\d])[ _-](?=\w)", "", bare).rstrip(".")


def words(name: str) -> tuple[str, ...]:
    """The words of a header or a file name: `PatientID` and `patient id` both give (patient, id)."""
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def read_split(word: str) -> str | None:
    return _SPLITS.get(fold(word))


def splits_named_in(file_name: str) -> set[str]:
    return {split for word in words(file_name) if (split := read_split(word.rstrip("0123456789")))}


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names for a message: 'a', 'b' and 3 more."""
    shown = [repr(str(name)[:80]) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
