"""Which version of a model is tried on live images beside production: a numbered series, of which the last counts."""

from dcbm.models.registry import last_release
from dcbm.store.base import Store
from dcbm.store.records import Record, append_record, now, numbered_key, read_record, record_numbers
from dcbm.store.versions import VersionIndex, check_name

FOLDER = "shadows"


class Shadow(Record):
    FORMAT = "dcbm.shadow"

    version: int | None  # None ends the one before
    share: float  # of production's images
    release: int  # the one that it runs beside; the next ends it
    time: str


def set_shadow(store: Store, name: str, version: int | None, share: float) -> None:
    shadow = Shadow(version=version, share=share, release=last_release(store, name), time=now())
    append_record(store, _folder(name), shadow)


def current_shadow(store: Store, name: str) -> Shadow | None:
    if not (numbers := record_numbers(store, _folder(name))):
        return None
    shadow = read_record(store, numbered_key(_folder(name), numbers[-1]), Shadow)
    if shadow.version is None or shadow.release != last_release(store, name):
        return None
    return None if shadow.version in VersionIndex(store, "model").deleted(name) else shadow


def _folder(name: str) -> str:
    return f"{FOLDER}/{check_name(name)}"
