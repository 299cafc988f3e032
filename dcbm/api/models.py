"""`dcbm models`, `dcbm promote`, `dcbm shadow` and `dcbm rollback`."""

import logging
from dataclasses import dataclass

from dcbm.errors import DamagedError, DCBMError, PromotionRefusedError
from dcbm.models.bundles import read_manifest
from dcbm.models.gate import objections, verified_bundle
from dcbm.models.registry import Release, history, production_version, promote_version, roll_back
from dcbm.models.shadows import current_shadow, set_shadow
from dcbm.models.summary import Summary
from dcbm.options.base import takes_options
from dcbm.options.models import PromoteOptions, ShadowOptions
from dcbm.store.base import Store
from dcbm.store.claims import adding
from dcbm.store.versions import VersionIndex, parse_reference
from dcbm.store.workspace import Workspace, open_to_list, open_workspace

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class VersionListing:
    """A damaged version has only its number."""

    model: str
    version: int
    dataset: str | None = None
    method: str | None = None
    backbone: str | None = None
    created: str | None = None
    summary: Summary | None = None
    outdated: bool = False  # an earlier release trained it, and it should be trained again


@dataclass(frozen=True)
class ModelListing:
    name: str
    production: int | None
    versions: list[VersionListing]
    history: list[Release]
    shadow: int | None


@dataclass(frozen=True)
class Production:
    model: str  # NAME@N, now in production
    previous: str | None
    overruled: list[str]


@dataclass(frozen=True)
class Shadowed:
    model: str | None  # NAME@N; None once it is stopped
    production: str
    share: float


def list_models(name: str | None = None, *, workspace: Workspace = None) -> list[ModelListing]:
    store = open_workspace(workspace) if name else open_to_list(workspace)
    index = VersionIndex(store, "model")
    if name is not None:
        index.find(name, None)
    return [
        ModelListing(
            name=each,
            production=production_version(store, each),
            versions=[_list_version(store, each, version) for version in index.versions(each)],
            history=history(store, each),
            shadow=tried.version if (tried := current_shadow(store, each)) else None,
        )
        for each in (index.names() if name is None else [name])
    ]


@takes_options
def promote(model: str, *, options: PromoteOptions) -> Production:
    """Make NAME@N production, if it passes the checks on validation rows or `force` overrules them."""
    store = open_workspace(options.workspace)
    index = VersionIndex(store, "model")
    name, version = parse_reference(model)
    index.find(name, version)
    if version is None:
        raise DCBMError(f"Say which version to promote: {index.listing(name)}.")
    candidate = verified_bundle(store, name, version)

    def check(production: int | None) -> list[str]:
        reasons = objections(store, candidate, production, options.min_recall or {})
        if reasons and not options.force:
            raise PromotionRefusedError.of(candidate.reference, reasons)
        for reason in reasons:
            logger.warning("Promoting %s although %s.", candidate.reference, reason)
        return reasons

    with adding(store, "releases", name, f"a promotion of {name}"):
        index.find(name, version)  # it may have been deleted meanwhile
        return _production(name, promote_version(store, name, version, check))


@takes_options
def shadow(model: str, *, options: ShadowOptions) -> Shadowed:
    """Have services try NAME@N on that share of production's images, answering nobody, until the next release."""
    store, (name, version) = open_workspace(options.workspace), parse_reference(model)
    index = VersionIndex(store, "model")
    index.find(name, version)
    if (production := production_version(store, name)) is None:
        raise DCBMError(f"No version of {name!r} is in production, so there are no live images. Promote one first.")
    if options.stop:
        set_shadow(store, name, None, 0)
        return Shadowed(None, f"{name}@{production}", 0)
    if version is None or version == production:
        raise DCBMError(f"{name}@{production} is in production. Name another version to try: {index.listing(name)}.")
    if not 0 < options.share <= 1:
        raise DCBMError(f"The share must be above 0 and at most 1, not {options.share}. To end a shadow, use --stop.")
    set_shadow(store, name, verified_bundle(store, name, version).version, options.share)
    return Shadowed(f"{name}@{version}", f"{name}@{production}", options.share)


def rollback(name: str, *, workspace: Workspace = None) -> Production:
    """Undo the last promotion that still stands."""
    store = open_workspace(workspace)
    VersionIndex(store, "model").find(name, None)
    with adding(store, "releases", name, f"a rollback of {name}"):
        return _production(name, roll_back(store, name, lambda version: verified_bundle(store, name, version)))


def _production(name: str, release: Release) -> Production:
    previous = None if release.previous is None else f"{name}@{release.previous}"
    return Production(f"{name}@{release.version}", previous, release.overruled)


def _list_version(store: Store, name: str, version: int) -> VersionListing:
    try:
        manifest = read_manifest(store, name, version)
    except DamagedError as error:
        logger.warning("%s", error)
        return VersionListing(f"{name}@{version}", version)
    details = manifest.dataset, manifest.config["method"], manifest.backbone.name, manifest.created, manifest.summary
    return VersionListing(f"{name}@{version}", version, *details, manifest.outdated)
