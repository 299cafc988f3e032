"""What a workspace can do, wherever it lives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from dcbm.errors import DCBMError, NotFoundError
from dcbm.store import layout

T = TypeVar("T")

_MARKER_TEXT = b"This is a dcbm workspace. dcbm removes only the files here that it wrote itself.\n"


@dataclass(frozen=True)
class StoredFile:
    key: str
    size: int
    modified: float  # in seconds, by the store's clock
    linked: bool = False  # it is reached through a symbolic link, so it may be read but not removed

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        """A blob's checksum."""
        return self.name.partition(".")[0]


class Store(ABC):
    """Bytes under slash-separated keys. There is one way to write: create, if absent, whole or not at all.

    It lists only the keys of `layout`, and changes only what dcbm wrote, so the user's own files may lie among them.
    A store can be pickled, so that workers on other machines reach the same workspace.
    """

    uri: str
    _is_marked = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_shared"}

    def shared(self, kind: Callable[["Store", str], T], name: str) -> T:
        """The one `kind(store, name)` that all users of this object share, such as an index. It is not pickled."""
        made = vars(self).setdefault("_shared", {})
        return made[kind, name] if (kind, name) in made else made.setdefault((kind, name), kind(self, name))

    def is_absent(self) -> bool:
        """Nothing was ever stored here, as with a mistyped path or a disk that is not mounted."""
        if self.exists(layout.MARKER):
            return False
        # The first releases left no mark, so their workspaces are known by their records.
        files = (file for area in ("datasets", "models", "backbones") for file in self.files(area))
        return not any(file.name.endswith(".json") and self.is_own(file.key) for file in files)

    def is_own(self, key: str) -> bool:
        """Whether dcbm wrote the file under `key`, if there is one."""
        if layout.is_plain(key):
            with suppress(NotFoundError):
                return layout.is_record(self.read(key))
        return layout.is_file_key(key)

    def create(self, key: str, data: bytes) -> bool:
        """Write `data` durably unless `key` exists. Of several writers exactly one gets True."""
        if not layout.is_file_key(key):
            raise DCBMError(f"{key[:200]!r} has no place in a workspace's layout.")
        if not (self._is_marked or key.startswith(".")):
            if not self.exists(layout.MARKER):
                self._create(layout.MARKER, _MARKER_TEXT)
            self._is_marked = True
        return self._create(key, data)

    def replace(self, key: str, data: bytes) -> None:
        """Overwrite in one step. Only for claims, and for erasing and deleting under one."""
        self.check_own(key)
        self._replace(key, data)

    def delete(self, key: str) -> None:
        """Remove `key` if it exists."""
        self.check_own(key)
        self._delete(key)

    def check_own(self, key: str) -> None:
        if not self.is_own(key):
            raise DCBMError(
                f"{key[:200]!r} in the workspace {self.uri} was left as it is, because nothing shows that dcbm wrote "
                "it. Move it away, or delete it yourself if it is a damaged file of dcbm's."
            )

    def remove_history(self, dry_run: bool = False) -> int:
        """Remove the copies that the storage itself keeps of what dcbm deleted or replaced, and count them."""
        return 0

    def starting_with(self, folder: str, start: str) -> list[str]:
        """Those of `children` whose names start so. A bucket lists no others, and a folder only skims them."""
        return [name for name in self.children(folder) if name.startswith(start)]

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
    def _create(self, key: str, data: bytes) -> bool: ...

    @abstractmethod
    def _replace(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def _delete(self, key: str) -> None: ...
