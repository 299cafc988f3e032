"""A replica's indexes of similar cases, and the `state` with which a second search skips the backbone."""

import base64
import binascii
from dataclasses import dataclass
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from dcbm.data.dataset import read_dataset_manifest
from dcbm.data.erasures import Erased
from dcbm.errors import DCBMError, StaleStateError
from dcbm.models.predictor import Predictor
from dcbm.models.similar import CaseIndex
from dcbm.reviews.erased import currently_erased
from dcbm.store.base import Store
from dcbm.store.versions import VersionIndex

_CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class Query:
    image: str  # the checksums of the picture, and of its file
    original: str
    look: Tensor

    def state(self, predictor: Predictor) -> str:
        head = bytes.fromhex(predictor.bundle.manifest.checksum + self.image + self.original)
        return base64.urlsafe_b64encode(head + self.look.numpy().astype("<f2").tobytes()).decode()

    @classmethod
    def read(cls, state: str, predictor: Predictor) -> "Query":
        malformed = DCBMError("The state is malformed. Send it exactly as the search returned it.")
        try:
            data = base64.b64decode(state, altchars=b"-_", validate=True)
        except (binascii.Error, ValueError):
            raise malformed from None
        model, image, original = (data[at * _CHECKSUM_BYTES :][:_CHECKSUM_BYTES].hex() for at in range(3))
        if len(numbers := data[3 * _CHECKSUM_BYTES :]) and model != predictor.bundle.manifest.checksum:
            raise StaleStateError(f"The state is not from {predictor.bundle.reference}. Send the image again.")
        if len(numbers) != 2 * len(predictor.bundle.model.familiarity.columns):
            raise malformed
        if not (np.abs(look := np.frombuffer(numbers, "<f2").astype(np.float16)) <= 1).all():
            raise malformed
        return cls(image, original, torch.from_numpy(look))


class CaseIndexes:
    """Each is built when it is first needed, and goes with its version."""

    def __init__(self, store: Store) -> None:
        self._store, self._building = store, Lock()
        self._built: WeakKeyDictionary[Predictor, tuple[object, CaseIndex]] = WeakKeyDictionary()

    def current(self, predictor: Predictor) -> CaseIndex:
        """The workspace is asked each time, so that an erasure counts from the moment that it is recorded."""
        while True:
            basis, built = self._basis(predictor), self._built.get(predictor)
            if built and built[0] == basis:
                return built[1]
            with self._building:
                if self._built.get(predictor) is built:  # or another request has built it meanwhile
                    self._built.pop(predictor, None)
                    del built
                    self._built[predictor] = basis, CaseIndex.of(self._store, predictor, basis[0])

    def _basis(self, predictor: Predictor) -> tuple[Erased, object]:
        """A newer version of the dataset may hold other rows out, and a readmission leaves only the table changed."""
        name, _, version = (manifest := predictor.bundle.manifest).dataset.partition("@")
        if manifest.imported:
            return Erased(frozenset()), None
        newest = VersionIndex(self._store, "dataset").find(name, None)
        table = read_dataset_manifest(self._store, name, int(version)).rows
        return currently_erased(self._store), (newest, table)
