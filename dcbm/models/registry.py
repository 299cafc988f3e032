"""Which version of each model is in production: a numbered series of releases, of which the last counts."""

from collections.abc import Callable
from itertools import groupby
from typing import Literal

from dcbm.errors import DCBMError, NotFoundError
from dcbm.store.base import Store
from dcbm.store.records import Record, now, numbered_key, read_record, record_numbers, write_record
from dcbm.store.versions import VersionIndex, check_name, is_name, parse_reference


class Release(Record):
    FORMAT = "dcbm.release"

    action: Literal["promote", "rollback"]
    version: int
    previous: int | None  # the version that it replaced
    overruled: list[str]  # the failed checks that --force set aside
    time: str


def history(store: Store, name: str) -> list[Release]:
    return [_read(store, name, number) for number in record_numbers(store, _folder(name))]


def released_names(store: Store) -> list[str]:
    return [name for name in store.children("releases") if is_name(name)]


def last_release(store: Store, name: str) -> int:
    """Its number, or 0."""
    return max(record_numbers(store, _folder(name)), default=0)


def released_version(store: Store, name: str, number: int) -> int | None:
    """What that release put in production, if it exists. It needs no listing."""
    try:
        return _read(store, name, number).version
    except NotFoundError:
        return None


def production_version(store: Store, name: str) -> int | None:
    number = last_release(store, name)
    return _read(store, name, number).version if number else None


def standing_versions(store: Store, name: str) -> list[int]:
    """Production, then the versions that may stand in for it: those that rollbacks would return to, in that order."""
    return list(dict.fromkeys(reversed(_standing(store, name, history(store, name)))))


def resolve(store: Store, reference: str) -> tuple[str, int]:
    """NAME@N is that version, and a bare NAME is production."""
    name, version = parse_reference(reference)
    index = VersionIndex(store, "model")
    index.find(name, version)
    version = version or production_version(store, name)
    if version is None:
        raise NotFoundError(
            f"No version of {name!r} is in production. Name one of {index.listing(name)}, "
            f"or run: dcbm promote {name}@{index.versions(name)[-1]}"
        )
    return name, version


def promote_version(store: Store, name: str, version: int, check: Callable[[int | None], list[str]]) -> Release:
    """Make the version production. `check` is given the one that it replaces; it raises, or says what it overruled."""

    def next_release(releases: list[Release]) -> Release:
        current = releases[-1].version if releases else None
        if current == version:
            return releases[-1]
        return Release(action="promote", version=version, previous=current, overruled=check(current), time=now())

    return _append(store, name, next_release)


def roll_back(store: Store, name: str, check: Callable[[int], object]) -> Release:
    """Undo the last promotion that still stands. `check` is given the version to return to, and may raise."""

    def next_release(releases: list[Release]) -> Release:
        standing = _standing(store, name, releases)
        if len(standing) < 2:
            raise DCBMError(f"{name!r} has no earlier production version to roll back to. See: dcbm models {name}")
        check(standing[-2])
        return Release(action="rollback", version=standing[-2], previous=standing[-1], overruled=[], time=now())

    return _append(store, name, next_release)


def _standing(store: Store, name: str, releases: list[Release]) -> list[int]:
    """The versions whose promotions no rollback has undone, oldest first. A rollback passes over deleted ones."""
    standing: list[int] = []
    for release in releases:
        if release.action == "promote":
            standing.append(release.version)
        else:
            del standing[-1:]
            while standing and standing[-1] != release.version:
                standing.pop()
    deleted = VersionIndex(store, "model").deleted(name)
    return [version for version, _ in groupby(version for version in standing if version not in deleted)]


def _append(store: Store, name: str, next_release: Callable[[list[Release]], Release]) -> Release:
    """A release is decided against the history that it follows, and decided again if another came between."""
    while True:
        numbers = record_numbers(store, _folder(name))
        releases = [_read(store, name, number) for number in numbers]
        release = next_release(releases)
        unchanged = bool(releases) and release is releases[-1]
        if unchanged or write_record(store, numbered_key(_folder(name), max(numbers, default=0) + 1), release):
            return release


def _read(store: Store, name: str, number: int) -> Release:
    return read_record(store, numbered_key(_folder(name), number), Release)


def _folder(name: str) -> str:
    return f"releases/{check_name(name)}"
