"""What a workspace can do, wherever it lives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class StoredFile:
    key: str
    size: int
    modified: float  # in seconds, by the store's clock

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        """A blob's checksum."""
        return self.name.partition(".")[0]


class Store(ABC):
    """Bytes under slash-separated keys. There is one way to write: create, if absent, whole or not at all.

    A store can be pickled, so that workers on other machines reach the same workspace.
    """

    uri: str

    def is_absent(self) -> bool:
        """Nothing was ever stored here, as with a mistyped path or a disk that is not mounted."""
        return not self.children("")

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write `data` durably unless `key` exists. Of several writers exactly one gets True."""

    @abstractmethod
    def replace(self, key: str, data: bytes) -> None:
        """Overwrite in one step. Only for claims, and for erasing and deleting under one."""

    @abstractmethod
    def files(self, folder: str = "") -> Iterator[StoredFile]:
        """Every file in or below `folder`, hidden ones too."""

    @abstractmethod
    def read(self, key: str) -> bytes:
        """The bytes under `key`, or `NotFoundError`."""

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def children(self, folder: str) -> list[str]:
        """The sorted names of the files and folders directly inside `folder`; none if it is absent."""

    @abstractmethod
    def size(self, key: str) -> int:
        """The number of bytes under `key`, or `NotFoundError`."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove `key` if it exists."""
