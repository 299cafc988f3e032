"""What the words in a column suggest. `known` counts its folded cells, apart from those that mean unknown."""

import re
from collections import Counter

from dcbm.data.concepts import read_yes_no
from dcbm.data.importing.cells import holds_vectors, parts_of, read_list_cell
from dcbm.data.importing.plan import AS_LIST, ColumnPlan
from dcbm.data.spelling import MARKS

_NUMBER = re.compile(r"[-+]?[$\u20ac\u00a3]?(\d[\d.,' ]*|[.,]\d+)(e[-+]?\d+)? ?(%|[mc\u03bc]m|k?g)?")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*")
_MAX_VALUES = 30
_MAX_LEVELS = 10  # of a numeric scale
_STRAY_SHARE = 0.05
_SEPARATORS = (",", ";", "|", "&", "+", "/")
# These also stand inside one value's name, so they count only between values that all occur alone.
_LOOSE_SEPARATORS = (" and ", " with ", "\u3001", "#", "^", "\\", " - ", "-", "_", ":", " ")
_DASHES = (" - ", "-", "_", ":")  # these also make one value between two, as in mild-moderate
DATES, MEASUREMENTS = "holds dates", "holds measurements or ids"
_NOTHING = ("no", "none", "absent")
_NO_ANSWER = re.compile(
    r"unk|n\.[ad]\.|can(not|'t) tell|do(n't| not) know"
    r"|not (available|applicable|assessed|evaluated|determined|recorded|reported|stated|known|done|tested)"
)
_MAYBE_UNKNOWN = frozenset({"unclear", "uncertain", "missing", "pending"})
_MISSING_CODES = frozenset({"9", "77", "88", "98", "99", "-9", "-99"})
_DEGREES = frozenset({"partly", "partial", "some", "slight", "mild", "moderate", "severe", "focal", "diffuse"})
_YES_NO_PAIRS = (("checked", "unchecked"), ("positive", "negative"), ("pos", "neg"), ("1", "-1"))


def yes_and_no(truths: dict[str, bool]) -> dict[str, list[str]]:
    """As a plan lists them."""
    return {"yes": sorted(filter(truths.get, truths)), "no": sorted(word for word in truths if not truths[word])}


def as_yes_no(known: Counter[str]) -> ColumnPlan | None:
    """How categories could be read as yes and no, if they look so."""
    truths = {word: truth for word in known if (truth := read_yes_no(word)) is not None}
    for yes, no in _YES_NO_PAIRS:
        if {yes, no} <= known.keys() and False not in truths.values():
            truths |= {yes: True, no: False}
    others = sorted(known.keys() - truths.keys())
    is_scale = all(word.isdecimal() for word in known) and not _MISSING_CODES.issuperset(others)
    if is_scale or len(others) > 2 or (others and _DEGREES.issuperset(others)) or True not in truths.values():
        return None
    lists = yes_and_no(truths)
    return ColumnPlan(role="concept", yes=lists["yes"], no=lists["no"] or None, unknown=others or None)


def as_several_values(known: Counter[str], signs: list[str]) -> ColumnPlan:
    """A second sign may end a heading, as in 'not circumscribed - angular&indistinct'."""
    parts = values_within(known, signs)
    more = [sign for sign in (" - ", ": ") if any(part.partition(sign)[2] in parts for part in parts)]
    return ColumnPlan(role="concept", separator=signs + more, no=[word for word in _NOTHING if word in known] or None)


def words_for_no_answer(known: Counter[str]) -> list[str]:
    return sorted(filter(_NO_ANSWER.fullmatch, known))


def unsure_words(known: Counter[str]) -> list[str]:
    """Those that may mean unknown, and may be values. A 9 may be either only far above a short scale."""
    signs = {"-1", "-"} - {"-" if "+" in known else "", "-1" if "-2" in known else ""}
    if (scale := known.keys() - _MISSING_CODES) and scale <= set("012345"):
        signs |= _MISSING_CODES
    return [word for word in known if word in signs or word in _MAYBE_UNKNOWN]


def separator_in(known: Counter[str]) -> str | None:
    """The sign between values that recur in other cells, if there is one."""
    lists = [word for word in known if read_list_cell(word) is not None]
    # Beside plain cells, a list must name values, which [0, 5] does not.
    if lists and (len(lists) == len(known) or all(re.search("['\"]|^..$", word) for word in lists)):
        return None if holds_vectors(known) else AS_LIST
    for sign in _SEPARATORS:
        if not (joined := [word for word in known if sign in word]):
            continue
        parts = {word: set(parts_of(word, [sign, " - "]) or ()) for word in known}
        times = Counter(part for own in parts.values() for part in own if not _NUMBER.fullmatch(part))
        if any(len(parts[word]) > 1 and any(times[part] > 1 for part in parts[word]) for word in joined):
            return sign
    return None


def joiners_of_whole_values(known: Counter[str]) -> list[str]:
    """The signs between values that also fill cells alone, as veil and ulcer do beside 'veil, ulcer'."""
    signs: list[str] = []
    for sign in ("\n", *_SEPARATORS, *_LOOSE_SEPARATORS):
        wholes = values_within(known, signs) if signs else known
        first = next((word for word in wholes if sign in word), "")
        if sign in _LOOSE_SEPARATORS and not known.keys() >= set(parts_of(first, [sign]) or ()):
            continue  # at once, for a column of a million names
        joined = [parts for word in wholes if sign in word and len(parts := parts_of(word, [sign]) or []) > 1]
        if sign in (",", "+", "/", " ", *_DASHES):  # as in 1,5 or 3+4
            joined = [parts for parts in joined if not any(map(_NUMBER.fullmatch, parts))]
        alone = sum(all(part in known for part in parts) for parts in joined)
        enough = len(joined) if sign in _LOOSE_SEPARATORS else 1 if sign in "\n;|&" else len(joined) // 2 + 1
        if joined and alone >= enough and not (sign in _DASHES and _may_be_steps(joined)):
            signs.append(sign)
    return signs


def _may_be_steps(joined: list[list[str]]) -> bool:
    """Values that lie between neighbours on a scale are pairs, and make no circle."""
    parts = Counter(part for pair in joined for part in pair)
    return all(len(pair) == 2 for pair in joined) and len(joined) < len(parts) and max(parts.values()) <= 2


def values_within(known: Counter[str], separators: list[str]) -> Counter[str]:
    parts: Counter[str] = Counter()
    for word, count in known.items():
        parts.update(dict.fromkeys(parts_of(word, separators) or (), count))
    return parts


def truths_of(known: Counter[str]) -> dict[str, bool] | None:
    """What each word means if this is a yes/no column. A few other words are taken for slips, not for categories."""
    truths = {word: truth for word in known if (truth := read_yes_no(word)) is not None}
    others = known.keys() - truths.keys()
    if "t" in others and others <= {"t", "f"}:
        return truths | {word: word == "t" for word in others}
    if others <= MARKS and True not in truths.values():
        return truths | dict.fromkeys(others, True)
    if others <= MARKS and known.keys() != {"x", "y"}:  # beside a yes, an x could mean either
        return truths
    strays = sum(known[word] for word in others)
    is_scale = all(word.isdecimal() and len(word) == 1 for word in known)
    allowed = _STRAY_SHARE * known.total()
    few = strays == 1 <= allowed if is_scale else strays <= max(1, allowed)
    return truths if few and set(truths.values()) == {True, False} else None


def unlike_categories(known: Counter[str], repeats_expected: bool) -> str | None:
    if 2 * sum(_DATE.fullmatch(word) is not None for word in known) > len(known):
        return DATES
    numbers = [word for word in known if _NUMBER.fullmatch(word)]
    if 2 * len(numbers) > len(known) and (
        len(known) > _MAX_LEVELS or not all(re.fullmatch(r"-?\d{1,2}", word) for word in numbers)
    ):
        return MEASUREMENTS
    if sum(len(word.split()) for word in known) > 5 * len(known):
        return "holds free text"
    if len(known) > _MAX_VALUES:
        return f"has {len(known):,} different values"
    if repeats_expected and (len(known) == known.total() or len(known) > max(5, 0.7 * known.total())):
        return "its values hardly repeat"
    return None
