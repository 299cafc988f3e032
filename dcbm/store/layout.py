"""Every key that dcbm writes. A workspace may share its folder with the user's own files, and this tells them apart.

A store writes, lists and deletes no other key, so a new kind of file needs a line here.
"""

import re

MARKER = ".dcbm-workspace"

# Names that nobody else gives a file: they lie at a checksum or a random id, or end in a suffix of dcbm's own.
_TELLING = [
    "images/<2>/<64>",
    "datasets/<name>/<64>.parquet",
    "datasets/<name>/<n>.deleted",
    "backbones/<64>.safetensors",
    "backbones/names/<64>.json",
    "features/<64>/<n>/<64>.<json|safetensors>",
    "features/<64>/<n>/.new",
    "checkpoints/<64>/<n>.json",
    "checkpoints/<64>/<64>.safetensors",
    "models/<name>/<64>.<safetensors|md>",
    "models/<name>/<n>.deleted",
    "precision/<64>.json",
    "sweeps/<12>/sweep.json",
    "sweeps/<12>/<plans|trials|results>/<n>.json",
    "sweeps/<12>/results/<64>.<parquet|log>",
    "sweeps/<12>/reruns/<run>.json",
    "sweeps/<12>/answers/<n>-<n>.json",
    "sweeps/<12>/races/<64>.json",
    "sweeps/<12>/conclusions/<name>/<run>.json",
    "sweeps/<12>/conclusions/<name>/<run>-<12>.json",  # with inherited requirements
    "sweeps/<12>/checkpoints/<run>/<n>.json",
    "sweeps/<12>/checkpoints/<run>/<64>.safetensors",
    "importance/<name>/<n>/<64>.parquet",
    "reviews/<name>/images/<64>.<name>",
    "reviews/<name>/changes/<n>.change",
    "worklists/<name>/<name>/images/<64>",
    "worklists/<name>/<name>/places/<32><revision>.json",
    "answers/<name>/<16><revision>.json",
    "answers/<name>/concepts/<16>.json",
    "unsaved/<name>/<32>/<64>",
    "unsaved/<name>/<32>/<64><revision>.json",
    ".claims/<16>.json",
    ".probe-<16>",
    ".probe-<16>-<8>",
    ".conditional-writes",
    ".dcbm-workspace",
    # Nothing writes or reads these any more. They are listed so that cleaning and erasing find them.
    "features/<64>/<64>.<json|safetensors>",
    "checkpoints/<64>/<n>/<64>.safetensors",
]

# Names that anyone might choose, such as datasets/coco/2017.json. Only the contents show whose such a file is.
_PLAIN = [
    "<datasets|models|releases|shadows>/<name>/<n>.json",
    "datasets/<name>/plans/<n>.json",
    "studies/<name>/<n>/<name>/<n>.json",
    "pushes/<name>/<n>/seed<name>.json",
    "importance/<name>/<n>/<n>.json",
    "reviews/<name>/<name>.json",
    "worklists/<name>/<name>/<list|questions>.json",
    "erasures/<n>.json",
]

_PARTS = {
    "name": r"[A-Za-z0-9][A-Za-z0-9._-]*",
    "n": r"[0-9]+",
    "run": r"[0-9]+-seed-?[0-9]+(?:-[a-z]+)?",
    "revision": r"(?:\.[0-9]+)?",
    **{str(length): f"[0-9a-f]{{{length}}}" for length in (2, 8, 12, 16, 32, 64)},
}
_RECORD_START = re.compile(rb'\{\s*"format":\s*"dcbm\.')


def _compiled(templates: list[str]) -> re.Pattern[str]:
    def part(match: re.Match[str]) -> str:
        return _PARTS.get(match[1], f"(?:{match[1]})")

    return re.compile("|".join(re.sub("<(.+?)>", part, template.replace(".", r"\.")) for template in templates))


_FOLDERS = sorted({key[:slash] for key in _TELLING + _PLAIN for slash, letter in enumerate(key) if letter == "/"})
_DRAFTS = [".<16>.draft", *(f"{folder}/.<16>.draft" for folder in _FOLDERS)]
_FILE, _PLAIN_FILE, _FOLDER = _compiled(_TELLING + _PLAIN + _DRAFTS), _compiled(_PLAIN), _compiled(_FOLDERS)


def is_file_key(key: str) -> bool:
    return bool(_FILE.fullmatch(key))


def is_folder_key(key: str) -> bool:
    return bool(_FOLDER.fullmatch(key))


def is_plain(key: str) -> bool:
    """The name alone does not show that dcbm wrote the file."""
    return bool(_PLAIN_FILE.fullmatch(key))


def is_record(data: bytes) -> bool:
    """Also one that has lost its end, or all of its bytes."""
    return not data or bool(_RECORD_START.match(data))
