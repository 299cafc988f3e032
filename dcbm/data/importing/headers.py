"""What a column's name suggests that it holds."""

import re

from dcbm.data.importing.spelling import words

_IMAGE = re.compile(r"(image|img|photo|picture|file)s?(file)?(name|path|id)?|path|fname")
_LABEL = re.compile(r"(class|true)?labels?|(class|label|species)name|class|diagnosis|dx|species|target|category")
_SUBJECTS = ("patient", "subject", "participant", "individual", "animal", "case", "lesion", "specimen")
_NUMBERED = ("id", "no", "nr", "num", "number", "code")
_RECORD_KEEPING = re.compile(
    r"(.* )?(id|uid|uuid|idx|date|timestamp|url|notes?|comments?|remarks?|description|annotator|photographer)"
    r"|index|row|year|((cv|k) ?)?fold|(is )?(train|training|val|valid|test)( image)?"
)


def is_unnamed(header: str) -> bool:
    """Empty, or what pandas calls its index."""
    return re.fullmatch(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__", header) is not None


def is_image(header: str) -> bool:
    return _IMAGE.fullmatch("".join(words(header))) is not None


def is_label(header: str) -> bool:
    return _LABEL.fullmatch("".join(words(header))) is not None


def mentions_label(header: str) -> bool:
    return any(_LABEL.fullmatch(word) for word in words(header))


def is_split(header: str) -> bool:
    return "".join(words(header)) in ("split", "splits", "partition", "datasplit")


def subject_rank(header: str, looks_like_ids: bool) -> int | None:
    """Lower for the wider grouping: a patient may have several lesions. A bare word, such as case, may hold a kind."""
    joined = "".join(words(header))
    for rank, subject in enumerate(_SUBJECTS):
        bare_word_will_do = looks_like_ids and subject not in ("animal", "lesion", "specimen")
        if joined.startswith(subject) and joined.removeprefix(subject) in _NUMBERED + ("",) * bare_word_will_do:
            return rank
    return None


def is_record_keeping(header: str) -> bool:
    """Ids, dates, notes and the like, which say nothing about what is in the picture."""
    return _RECORD_KEEPING.fullmatch(" ".join(words(header))) is not None
