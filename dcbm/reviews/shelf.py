"""The finished worklists of a model, each read once and kept until the journal says that it has changed."""

from contextlib import suppress
from functools import cached_property

from dcbm.errors import DamagedError, NotFoundError
from dcbm.reviews.index import index_of
from dcbm.reviews.worklists import Worklist, WorklistItem, WorklistManifest, worklist_names
from dcbm.store.base import Store


class Shelved:
    def __init__(self, manifest: WorklistManifest) -> None:
        self.manifest = manifest
        self.positions = {item.image: position for position, item in enumerate(manifest.items)}
        self.reviewed: dict[str, tuple[int, set[str], set[str]]] = {}  # `Readings.reviewed_in` keeps its answers here

    @cached_property
    def originals(self) -> dict[str, str]:
        """From the checksum of each file to that of its picture."""
        return {item.original: item.image for item in self.manifest.items}


class Shelf:
    def __init__(self, store: Store, model: str) -> None:
        self._store, self._model, self._index = store, model, index_of(store, model)
        self._kept: dict[str, tuple[tuple[int, int], Shelved]] = {}

    def get(self, name: str) -> Shelved:
        """It fails as `Worklist.read` does."""
        self._index.refresh()
        if shelved := self._find(name):
            return shelved
        raise Worklist(self._store, self._model, name).unknown()

    def item(self, name: str, image: str) -> WorklistItem | None:
        """None also if the list has been deleted."""
        self._index.refresh()
        shelved = self._find(name)
        return shelved.manifest.items[shelved.positions[image]] if shelved and image in shelved.positions else None

    def all(self) -> list[Shelved]:
        """Without damaged ones, which nobody can work through."""
        self._index.refresh()
        names, found = worklist_names(self._store, self._model), []
        for gone in set(self._kept).difference(names):
            self._kept.pop(gone, None)
        for name in names:
            with suppress(DamagedError):
                found.append(self._find(name))
        return [shelved for shelved in found if shelved]

    def _find(self, name: str) -> Shelved | None:
        state = self._index.worklist_state(name)
        if (kept := self._kept.get(name)) and kept[0] == state:
            return kept[1]
        self._kept.pop(name, None)
        worklist = Worklist(self._store, self._model, name)
        with suppress(NotFoundError):
            if worklist.is_complete():
                self._kept[name] = kept = state, Shelved(worklist.read())
                return kept[1]
        return None


def shelf_of(store: Store, model: str) -> Shelf:
    return store.shared(Shelf, model)
