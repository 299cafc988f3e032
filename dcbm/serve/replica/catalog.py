"""The models that one replica serves, kept in step with the registry."""

import asyncio
import logging
import math
import time
from dataclasses import asdict
from weakref import WeakValueDictionary

from starlette.exceptions import HTTPException

from dcbm.backbones.backbone import Backbone
from dcbm.data.concepts import attributes
from dcbm.errors import DamagedError, DCBMError, NotFoundError, unknown_name
from dcbm.messages import ConceptDescription, ModelDescription, RenderingDescription
from dcbm.method.devices import best_device, device_name
from dcbm.method.logit_model import EXPLAINED_JS
from dcbm.method.support import EXPLAINED_SUPPORT
from dcbm.method.value_model import ValueModel
from dcbm.models.bundles import read_bundle
from dcbm.models.predictor import Predictor
from dcbm.models.registry import production_version, standing_versions
from dcbm.store.base import Store
from dcbm.store.versions import VersionIndex

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
RETRY_SECONDS = 30.0


class Catalog:
    """A version replaces another only after it has given all three answers. Requests keep the one they started on."""

    def __init__(self, store: Store, names: list[str]) -> None:
        self.served: dict[str, Predictor] = {}  # replaced whole, never changed, since another thread fills it
        self.problems: dict[str, str] = {}  # why a model's production version is not the one served
        self._store, self._names = store, names
        self._backbones: WeakValueDictionary[str, Backbone] = WeakValueDictionary()
        self._retry_at: dict[tuple[str, int], float] = {}
        self._refreshing: asyncio.Future[None] | None = None

    def find(self, name: str) -> Predictor:
        if predictor := self.served.get(name):
            return predictor
        if name in self.problems:
            raise HTTPException(503, f"No version of {name!r} can be loaded. The service's log says why.")
        raise NotFoundError(unknown_name("model", name, self.served))

    def check_complete(self) -> None:
        """Raise unless every model asked for by name is loaded, and at least one model is."""
        missing = [name for name in self._names or self.problems if name not in self.served]
        if not self.served or (self._names and missing):
            reasons = " ".join(self.problems.get(name, f"No version of {name!r} is in production.") for name in missing)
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
        try:
            names = self._names or VersionIndex(self._store, "model").names()
        except Exception as error:
            names = list(self.served)
            logger.warning("workspace cannot be listed", extra={"fields": {"cause": str(error)}})
        for name in names:
            try:
                self._update(name)
            except Exception as error:
                self._complain(name, f"The releases of {name!r} cannot be read: {error}")

    def _update(self, name: str) -> None:
        wanted = production_version(self._store, name)
        current = self.served.get(name)
        if wanted is None or (current and current.version == wanted) or self._try(name, wanted):
            self.problems = {other: why for other, why in self.problems.items() if other != name}
        elif current is None:
            # A new replica joins the others on the last version that worked.
            any(self._try(name, version) for version in standing_versions(self._store, name))

    def _try(self, name: str, version: int) -> bool:
        if time.monotonic() < self._retry_at.get((name, version), 0):
            return False
        try:
            predictor = self._warmed(name, version)
        except Exception as error:
            self._retry_at[name, version] = time.monotonic() + RETRY_SECONDS
            self._complain(name, f"{name}@{version} cannot be loaded: {error}")
            return False
        self.served = self.served | {name: predictor}
        logger.info(
            "model loaded", extra={"fields": {"model": name, "version": version, "device": device_name(best_device())}}
        )
        return True

    def _warmed(self, name: str, version: int) -> Predictor:
        predictor = Predictor(self._store, read_bundle(self._store, name, version))
        key = predictor.bundle.manifest.backbone.id
        predictor.backbone = self._backbones[key] = self._backbones.get(key) or predictor.backbone
        prediction = predictor.intervene(predictor.blank(), {})
        if not all(map(math.isfinite, prediction.probabilities.values())):
            raise DamagedError("its probabilities are not numbers. Train it again.")
        predictor.rectify(prediction, prediction.label)
        return predictor

    def _complain(self, name: str, why: str) -> None:
        if self.problems.get(name) != why:
            logger.error("model not loaded", extra={"fields": {"model": name, "cause": why}})
        self.problems = self.problems | {name: why}


def describe(predictor: Predictor) -> ModelDescription:
    manifest = predictor.bundle.manifest
    summary, model, shown = manifest.summary, predictor.bundle.model, predictor.rendering
    error_rates = None
    if isinstance(model, ValueModel):
        error_rates = {
            name: round(rate, 6)
            for name, rate in zip(attributes(manifest.concepts), model.error_rates.tolist(), strict=True)
        }
    return ModelDescription(
        name=predictor.name,
        version=predictor.version,
        method=manifest.config["method"],
        dataset=manifest.dataset,
        backbone=manifest.backbone.name,
        created=manifest.created,
        classes=manifest.classes,
        concepts=[
            ConceptDescription(**asdict(concept), unseen=summary.unseen.get(concept.attribute))
            for concept in manifest.concepts
        ],
        decides_by_concepts=predictor.bundle.model.decides_by_concepts,
        thresholds=summary.thresholds,
        explained_js=math.log(2) if error_rates else EXPLAINED_JS,
        explained_support=EXPLAINED_SUPPORT if error_rates else None,
        error_rates=error_rates,
        gaps=manifest.gaps,
        rendering=RenderingDescription(range=shown.range, channels=shown.channels)
        if shown.range or shown.channels
        else None,
        device=device_name(best_device()),
        vector_width=shown.vector_width,
        error_level=manifest.train_config.error_level or None,
        validation={
            "rows": summary.validation_rows,
            **asdict(summary.validation),
            "corrected_accuracy": summary.corrected_accuracy,
            "explained_share": summary.explained_share,
        },
    )
