"""What a workspace can do, wherever it lives."""

from abc import ABC, abstractmethod


class Store(ABC):
    """Bytes under slash-separated keys. There is one way to write: create, if absent, whole or not at all.

    A store can be pickled, so that workers on other machines reach the same workspace.
    """

    uri: str

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write `data` durably unless `key` exists. Of several writers exactly one gets True."""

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
