"""What a column's name suggests that it holds."""

import re
from collections.abc import Iterable

from dcbm.data.spelling import read_split, words

_IMAGE = re.compile(r"(image|img|photo|picture|file)s?(file)?(name|path|id)?|path|fname")
_LABEL = re.compile(r"(class|true)?labels?|(class|label|species)name|class|diagnosis|dx|species|target|category")
_SUBJECTS = ("patient", "subject", "participant", "individual", "animal", "case", "lesion", "specimen")
_NUMBERED = ("id", "no", "nr", "num", "number", "code")
_READER = re.compile(
    r"(reader|annotator|rater|grader|observer|reviewer|labell?er|expert|radiologist|pathologist|rad)"
    r"(id|name|no|nr|num|number|code)?"
)
_RECORD_KEEPING = re.compile(
    r"(.* )?(id|uid|uuid|idx|date|timestamp|url|notes?|comments?|remarks?|description|annotator|photographer)"
    r"|index|row|year|region count|file size|lead time|((cv|k) ?)?fold|(is )?(train|training|val|valid|test)( image)?"
)
# These only raise doubts and questions, and so may be generous.
_MAYBE_LABEL = re.compile(r"(final|clinical)?(classification|diagnosis|pathology|outcome|(ground)?truth|malignancy)")
_MAYBE_SPLIT = re.compile(r"(data)?(sub)?set|usage|.*(split|partition).*|train(val)?test")
_SPLIT_FLAG = re.compile(r"(?:is |in |for )?(\w+)(?: set| image)?")
_PERSON = re.compile(r"pid|mrn|(pat|pt|subj|person|donor|mouse|rat|volunteer)(id|no|nr|num|number|code)|donor|subj")
_MAYBE_SUBJECT = re.compile(r"(.* )?(id|uid)|study|exam|slide|session|video|sample|patient name")
_NO_SUBJECTS = frozenset({"scanner", "camera", "device", "site", "hospital", "annotator", "reader", "rater"})
_CONSEQUENCE = re.compile(
    r"management|treat|therap|medicat|biops|excis|surg|follow ?up|referr|prognos|surviv|recommend|verif|confirm"
    r"|interpret|histo(log|path)|\b(bi|ti|pi|li) ?rads"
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


def is_reader(header: str) -> bool:
    return _READER.fullmatch("".join(words(header))) is not None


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


def may_be_label(header: str) -> bool:
    return _MAYBE_LABEL.fullmatch("".join(words(header))) is not None


def may_be_split(header: str) -> bool:
    return _MAYBE_SPLIT.fullmatch("".join(words(header))) is not None


def is_fold(header: str) -> bool:
    return any(word in ("fold", "kfold", "cvfold") for word in words(header)) and len(words(header)) < 3


def flagged_split(header: str) -> str | None:
    """The split whose rows a column such as is_valid marks."""
    match = _SPLIT_FLAG.fullmatch(" ".join(words(header)))
    return match and ("test" if match[1] == "holdout" else read_split(match[1]))


def is_person(header: str) -> bool:
    """Or an animal, under a name that is too loose to take for the subject unasked."""
    return _PERSON.fullmatch("".join(words(header))) is not None


def may_be_subject(header: str) -> bool:
    is_id = _MAYBE_SUBJECT.fullmatch(" ".join(words(header))) is not None and _NO_SUBJECTS.isdisjoint(words(header))
    return is_person(header) or (is_id and not mentions_label(header) and not is_image(header))


def may_follow_label(header: str, values: Iterable[str]) -> bool:
    """What is done or concluded once the label is known."""
    return any(_CONSEQUENCE.search(" ".join(words(text))) for text in (header, *values))


def mentions_mask(text: str) -> bool:
    return any(word.removesuffix("s") in ("mask", "seg", "segmentation", "roi") for word in words(text))
