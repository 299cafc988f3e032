"""Names and versions of datasets and models: NAME@N, with N from 1."""

import re
from dataclasses import dataclass
from itertools import count

from dcbm.errors import DCBMError, NotFoundError, unknown_name
from dcbm.store.base import Store
from dcbm.store.records import Record, encode_record, numbered_key

ELSEWHERE = " (elsewhere)"  # ends an imported model's dataset, so that one of the same name here is not taken for it

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def check_name(name: str) -> str:
    """Names go into paths, URLs and metric labels, so they are kept plain."""
    if not is_name(name):
        raise DCBMError(
            f"{name[:200]!r} cannot be a name. Use up to 100 letters (a-z), digits, dots, hyphens and underscores, "
            "starting with a letter or a digit."
        )
    return name


def parse_reference(reference: str) -> tuple[str, int | None]:
    """Split NAME or NAME@N."""
    if reference.endswith(ELSEWHERE):
        raise NotFoundError(
            f"The model came in an archive, and its dataset {reference.removesuffix(ELSEWHERE)} stayed behind. "
            "Do this in the workspace that it came from, or give --dataset where the command takes it."
        )
    name, at, version = reference.partition("@")
    if at and not re.fullmatch(r"[0-9]{1,9}", version):
        raise DCBMError(f"{reference[:200]!r} has no number after the @. Write NAME@N, such as {name[:100]}@1.")
    return check_name(name), int(version) if at else None


def no_workspace(store: Store) -> str:
    return f"There is no workspace at {store.uri}. Mount it, name another --workspace, or make one with dcbm import."


class Deleted(Record):
    FORMAT = "dcbm.deleted"


@dataclass(frozen=True)
class VersionIndex:
    """All versions of one kind of thing, each a manifest at `KINDs/NAME/N.json`."""

    store: Store
    kind: str

    def folder(self, name: str) -> str:
        return f"{self.kind}s/{check_name(name)}"

    def key(self, name: str, version: int) -> str:
        return numbered_key(self.folder(name), version)

    def names(self) -> list[str]:
        return [name for name in self.store.children(f"{self.kind}s") if is_name(name) and self.versions(name)]

    def versions(self, name: str) -> list[int]:
        files = set(self.store.children(self.folder(name)))
        stems = (file.removesuffix(".json") for file in files if file.endswith(".json"))
        numbers = sorted(int(stem) for stem in stems if stem.isdecimal() and f"{stem}.deleted" not in files)
        if any(not file.endswith(".json") for file in files - {"plans"}):
            return numbers
        # With no table or weights beside them, the files may be the user's own.
        return [number for number in numbers if self.store.is_own(self.key(name, number))]

    def every(self) -> list[tuple[str, int]]:
        return [(name, version) for name in self.names() for version in self.versions(name)]

    def deleted(self, name: str) -> set[int]:
        stems = (file.partition(".") for file in self.store.children(self.folder(name)))
        return {int(stem) for stem, _, suffix in stems if suffix == "deleted"}

    def following(self, name: str, version: int) -> int:
        """The next number that was not deleted."""
        deleted = self.deleted(name)
        return next(number for number in count(version + 1) if number not in deleted)

    def delete(self, name: str, version: int) -> None:
        """An empty record keeps its place, so that NAME@N never comes to mean something else."""
        self.store.check_own(self.key(name, version))
        self.store.create(f"{self.folder(name)}/{version}.deleted", b"")
        self.store.replace(self.key(name, version), encode_record(Deleted()))

    def find(self, name: str, version: int | None) -> int:
        """Check that the version exists. Without one, give the newest."""
        versions = self.versions(name)
        if version and version not in versions and version in self.deleted(name):
            raise NotFoundError(f"The {self.kind} {name}@{version} was deleted.")
        if not versions:
            if names := self.names():
                raise NotFoundError(unknown_name(self.kind, name, names))
            if self.store.is_absent():
                raise NotFoundError(f"Unknown {self.kind} {name!r}. {no_workspace(self.store)}")
            raise NotFoundError(
                f"Unknown {self.kind} {name!r}: the workspace {self.store.uri} has no {self.kind}s yet. "
                "Make one, or name another --workspace."
            )
        if version is not None and version not in versions:
            raise NotFoundError(f"There is no {self.kind} {name}@{version}. Choose from: {self.listing(name)}.")
        return version or versions[-1]

    def listing(self, name: str) -> str:
        return ", ".join(f"{name}@{version}" for version in self.versions(name))
