"""What the workspace says should be served, found with few requests; and whether it is there at all."""

import logging
import time

from dcbm.errors import DCBMError, StoreError
from dcbm.models import shadows
from dcbm.models.registry import last_release, released_names, released_version
from dcbm.models.shadows import Shadow, current_shadow
from dcbm.store.base import Store
from dcbm.store.folder import FolderStore

logger = logging.getLogger(__name__)

BUCKET_LISTING_SECONDS = 60.0
SILENT_SECONDS = 15.0  # a lost network mount gives no error, and no answer either

_SOON_SECONDS = 5.0


class ReleaseWatch:
    """A poll asks only for each model's next release. New models and shadows need a listing, which is dear on S3."""

    def __init__(self, store: Store, names: list[str]) -> None:
        self.production: dict[str, int | DCBMError] = {}  # the version, or why it cannot be read
        self.shadows: dict[str, Shadow] = {}
        self.listing_seconds = 0.0 if isinstance(store, FolderStore) else BUCKET_LISTING_SECONDS
        self._store, self._names = store, names
        self._numbers: dict[str, int] = {}  # of each model's last release
        self._failure: str | None = None
        self._asked: float | None = None
        self.listed = self._list_at = -float("inf")

    @property
    def problem(self) -> str | None:
        """Why the workspace is out of reach."""
        if (asked := self._asked) and time.monotonic() - asked > SILENT_SECONDS:
            return f"The workspace {self._store.uri} does not answer."
        return self._failure

    def list_soon(self) -> None:
        """Someone has asked for a model that may be new."""
        self._list_at = min(self._list_at, self.listed + _SOON_SECONDS)

    def poll(self) -> None:
        self._asked = time.monotonic()
        try:
            if self._failure or self._asked >= self._list_at:
                self._list()
            else:
                for name in self._numbers:
                    self._follow(name)
        except Exception as error:
            if self._failure != str(error):
                logger.error("workspace cannot be reached", extra={"fields": {"cause": str(error)}})
            self._failure = str(error)
        else:
            self._failure = None
        finally:
            self._asked = None

    def _list(self) -> None:
        found = released_names(self._store)
        if self._numbers and not found:
            raise StoreError(f"The workspace {self._store.uri} is missing: its releases have gone. Put it back.")
        for name in (name for name in found if name in self._names or not self._names):
            self._asked = time.monotonic()
            if last := last_release(self._store, name):
                self._numbers[name] = last - 1
                self._follow(name)
        tried = {name: self._shadow(name) for name in self._store.children(shadows.FOLDER) if name in self._numbers}
        self.shadows = {name: shadow for name, shadow in tried.items() if shadow}
        self.listed = time.monotonic()
        self._list_at = self.listed + self.listing_seconds

    def _follow(self, name: str) -> None:
        self._asked = time.monotonic()
        while outcome := self._release(name, self._numbers[name] + 1):
            self.production[name] = outcome
            self._numbers[name] += 1
            self.shadows.pop(name, None)

    def _release(self, name: str, number: int) -> int | DCBMError | None:
        try:
            return released_version(self._store, name, number)
        except StoreError:
            raise
        except DCBMError as error:
            return error

    def _shadow(self, name: str) -> Shadow | None:
        try:
            return current_shadow(self._store, name)
        except StoreError:
            raise
        except DCBMError:  # a damaged record is no reason to stop following production
            return None
