"""The models that one replica serves, kept in step with the registry."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakSet, WeakValueDictionary

from starlette.exceptions import HTTPException

from dcbm.backbones.backbone import Backbone
from dcbm.errors import DamagedError, DCBMError, NotFoundError, unknown_name
from dcbm.method.core.devices import best_device, device_name
from dcbm.models.bundles import read_bundle, read_manifest
from dcbm.models.precision import try_half_precision
from dcbm.models.predictor import Predictor
from dcbm.models.registry import standing_versions
from dcbm.models.shadows import Shadow
from dcbm.models.untrained import Untrained, being_labelled
from dcbm.serve.replica.batcher import use_cores
from dcbm.serve.replica.releases import ReleaseWatch
from dcbm.store.base import Store

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
RETRY_SECONDS = 30.0


@dataclass(frozen=True)
class Candidate:
    """A shadow version."""

    predictor: Predictor
    share: float


class Catalog:
    """A version replaces another only after it has given all three answers. Requests keep the one they started on."""

    def __init__(self, store: Store, names: list[str]) -> None:
        # These are replaced whole, never changed, since another thread fills them.
        self.served: dict[str, Predictor] = {}
        self.candidates: dict[str, Candidate] = {}
        self.untrained: dict[str, Untrained] = {}  # open to reviews until a model of that name is served
        self.problems: dict[str, str] = {}  # why a model's production version is not the one served
        self.watch = ReleaseWatch(store, names)
        self._store, self._names = store, names
        self._backbones: WeakValueDictionary[str, Backbone] = WeakValueDictionary()
        self._outdated: WeakSet[Predictor] = WeakSet()  # an erasure has changed their versions since they were loaded
        self._retry_at: dict[tuple[str, int], float] = {}
        self._refreshing: asyncio.Future[None] | None = None

    def find(self, name: str) -> Predictor:
        if predictor := self.served.get(name):
            return predictor
        if name in self.problems:
            raise HTTPException(503, f"No version of {name!r} can be loaded. The service's log says why.")
        self.watch.list_soon()
        if name in self.untrained:
            raise NotFoundError(
                f"{name!r} has no model in production yet. Merge its reviews, train one and promote it."
            )
        raise NotFoundError(unknown_name("model", name, self.served))

    def under_review(self, name: str) -> Predictor | Untrained:
        return self.served.get(name) or self.untrained.get(name) or self.find(name)

    def loaded(self) -> list[Predictor]:
        return [*self.served.values(), *(candidate.predictor for candidate in self.candidates.values())]

    def check_complete(self) -> None:
        """Raise unless every model asked for by name is loaded, and at least one model is."""
        ready = self.served.keys() | self.untrained.keys()
        missing = [name for name in self._names or self.problems if name not in ready]
        if not ready or (self._names and missing):
            reasons = " ".join(self.problems.get(name, f"No version of {name!r} is in production.") for name in missing)
            reasons = self.watch.problem or reasons
            raise DCBMError(reasons or f"No model is in production in {self._store.uri}. See: dcbm promote --help")

    async def refresh(self) -> None:
        """Callers that come while one refresh runs share it."""
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.ensure_future(asyncio.to_thread(self.load))
        await asyncio.shield(self._refreshing)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self.refresh()

    def load(self) -> None:
        """Bring every model up to date. Whatever goes wrong, what is served goes on being served."""
        use_cores(1)  # the others are the batcher's
        listed = self.watch.listed
        self.watch.poll()
        if self.watch.problem:
            return
        if self.watch.listed != listed:
            self._outdated.update(filter(self._has_changed, self.loaded()))
        for name, wanted in self.watch.production.items():
            try:
                self._update(name, wanted)
            except Exception as error:
                self._complain(name, f"The releases of {name!r} cannot be read: {error}")
        if self.watch.listed != listed:
            self._find_untrained()
        tried = {name: self._candidate(name, shadow) for name, shadow in self.watch.shadows.items()}
        self.candidates = {name: candidate for name, candidate in tried.items() if candidate}

    def _find_untrained(self) -> None:
        try:
            self.untrained = being_labelled(self._store, self._names, self.served.keys() | self.problems.keys())
        except Exception as error:
            logger.debug("datasets not listed", extra={"fields": {"cause": str(error)}})

    def _has_changed(self, predictor: Predictor) -> bool:
        with suppress(DCBMError):  # a manifest that cannot be read is no reason to drop what works
            held, stored = predictor.bundle.manifest, read_manifest(self._store, predictor.name, predictor.version)
            return (held.blobs, held.gaps, held.erasures) != (stored.blobs, stored.gaps, stored.erasures)
        return False

    def _update(self, name: str, wanted: int | DCBMError) -> None:
        if isinstance(wanted, DCBMError):
            raise wanted
        current = self.served.get(name)
        if self._try(name, wanted):
            self.problems = {other: why for other, why in self.problems.items() if other != name}
        elif current and current in self._outdated and current.version != wanted:  # it stands in for production
            self._try(name, current.version)
        elif current is None and time.monotonic() >= self._retry_at.get((name, 0), 0):
            # A new replica joins the others on the last version that worked.
            self._retry_at[name, 0] = time.monotonic() + RETRY_SECONDS
            any(self._try(name, version) for version in standing_versions(self._store, name))

    def _try(self, name: str, version: int) -> bool:
        try:
            predictor = self._load(name, version)
        except Exception as error:
            self._complain(name, f"{name}@{version} cannot be loaded: {error}")
            return False
        if predictor and predictor is not self.served.get(name):
            self.served = self.served | {name: predictor}
            fields = {"model": name, "version": version, "device": device_name(best_device())}
            logger.info("model loaded", extra={"fields": fields})
        return predictor is not None

    def _candidate(self, name: str, shadow: Shadow) -> Candidate | None:
        assert shadow.version
        try:
            predictor = self._load(name, shadow.version)
        except Exception as error:
            logger.error("shadow not loaded", extra={"fields": {"model": name, "cause": str(error)}})
            return None
        return Candidate(predictor, shadow.share) if predictor else None

    def _load(self, name: str, version: int) -> Predictor | None:
        """None while an earlier failure is too recent."""
        for held in self.loaded():
            if (held.name, held.version) == (name, version) and held not in self._outdated:
                return held
        if time.monotonic() < self._retry_at.get((name, version), 0):
            return None
        self._retry_at[name, version] = time.monotonic() + RETRY_SECONDS
        predictor = self._warmed(name, version)
        del self._retry_at[name, version]
        return predictor

    def _warmed(self, name: str, version: int) -> Predictor:
        predictor = Predictor(self._store, read_bundle(self._store, name, version))
        key = predictor.bundle.manifest.backbone.id
        predictor.backbone = self._backbones[key] = self._backbones.get(key) or predictor.backbone
        try_half_precision(self._store, predictor, measure=False)
        prediction = predictor.intervene(predictor.blank(), {})
        if not all(map(math.isfinite, prediction.probabilities.values())):
            raise DamagedError("its probabilities are not numbers. Train it again.")
        predictor.rectify(prediction, prediction.label)
        return predictor

    def _complain(self, name: str, why: str) -> None:
        if self.problems.get(name) != why:
            logger.error("model not loaded", extra={"fields": {"model": name, "cause": why}})
        self.problems = self.problems | {name: why}
