"""`dcbm serve`."""

import atexit
import logging
import math
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from dcbm.client import Client
from dcbm.cluster import ray_session
from dcbm.cluster.capacity import running_nodes
from dcbm.cluster.environment import NO_IDLE_WORKERS, environment
from dcbm.cluster.reaper import temporary_folder
from dcbm.cluster.storage import check_shared
from dcbm.data.dataset import load_dataset
from dcbm.data.images import read_image
from dcbm.data.vectors import SUFFIX
from dcbm.errors import DamagedError, DCBMError, NotFoundError
from dcbm.models.files import verify_files
from dcbm.models.registry import production_version, released_names, resolve, standing_versions
from dcbm.models.untrained import being_labelled
from dcbm.options.base import takes_options
from dcbm.options.serving import ServeOptions, ServiceSettings, read_settings
from dcbm.reviews.pictures import Picture
from dcbm.serve.network import check_exposure, free_port, max_connections, resolve_host
from dcbm.store.base import Store
from dcbm.store.versions import VersionIndex, check_name
from dcbm.store.workspace import open_workspace

logger = logging.getLogger(__name__)


class Service:
    """A running service. It stops at the end of its `with` block, at `stop()`, or when the program ends."""

    def __init__(self, url: str, token: str | None, store: Store, running: ExitStack) -> None:
        self.url, self.token = url, token
        self._store, self._running = store, running
        self._stopped = False  # not an Event, whose lock stays held if a signal interrupts its wait
        atexit.register(self.stop)  # after Ray's own, so it runs before it

    def client(self, model: str | None = None) -> Client:
        return self._running.enter_context(Client(self.url, model, token=self.token))

    def sample_image(self, model: str) -> Path | None:
        """A file, there while the service runs, with one of the model's validation images; None without its dataset."""
        try:
            dataset = load_dataset(self._store, self.client().describe(model).dataset)
            data = read_image(self._store, dataset.images[dataset.rows_of("val")[0]])
            suffix = SUFFIX if dataset.rendering.vector_width else ".png"
            picture = Picture.of(data, dataset.rendering)
        except (DCBMError, IndexError):
            return None
        path = Path(self._running.enter_context(temporary_folder()), f"sample{suffix}")
        path.write_bytes(picture.data)
        return path

    def wait(self, timeout: float | None = None) -> None:
        """Block until another thread calls `stop()`. Ctrl-C raises `KeyboardInterrupt`, and SIGTERM `SystemExit`."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self._stopped and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))

    def stop(self) -> None:
        """Finish the requests in flight, then end every process that was started for the service."""
        atexit.unregister(self.stop)
        try:
            self._running.close()
        finally:
            self._stopped = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


@takes_options
def start_service(*names: str | Iterable[str], options: ServeOptions) -> Service:
    """Serve the production versions of these models, or of all, and return once a prediction would work.

    A dataset whose rows wait for labels is served for reviews alone, until a model of its name is promoted.
    """
    store, host, port = open_workspace(options.workspace), resolve_host(options.host), options.port
    models = [name for given in names for name in ([given] if isinstance(given, str) else given)]
    settings = read_settings(options.part(ServiceSettings) | {"workspace": store.uri, "models": models})
    check_exposure(host, settings)
    if not (options.address and port):  # a cluster's Serve may hold the port already
        port = free_port(host, port)
    max_connections()
    check_servable(store, models)
    logger.info("Starting the service")
    with ExitStack() as stack:
        with environment(NO_IDLE_WORKERS):
            stack.enter_context(ray_session(options.address))
        from dcbm.serve.launcher import deployed  # Serve reads the session's settings when it is imported

        if len(running_nodes()) > 1:
            check_shared(store)
        url = stack.enter_context(deployed(settings, host, port))
        return Service(url, settings.token.get_secret_value() if settings.token else None, store, stack.pop_all())


def check_address(host: str, port: int, **access: Any) -> None:
    """Raise now what `start_service` would raise about this address after long work."""
    check_exposure(host, read_settings(access))
    free_port(resolve_host(host), port)
    max_connections()


def check_servable(store: Store, names: list[str]) -> None:
    """Find in a moment what a replica would take half a minute to report."""
    for name in names:
        if "@" in name:
            raise DCBMError(f"The service follows production. Run `dcbm promote {name}`, and give only the name here.")
    untrained = being_labelled(store, map(check_name, names), released_names(store))
    released = [resolve(store, name)[0] for name in names if name not in untrained]
    if not names:
        released = [name for name in VersionIndex(store, "model").names() if production_version(store, name)]
    if not (released or untrained):
        raise NotFoundError(
            f"No model is in production in {store.uri}. `dcbm models` lists the versions, and `dcbm promote` takes "
            "one. To have images labelled first, make a worklist with `dcbm queue`."
        )
    errors = [error for name in released if (error := _load_error(store, name))]
    if errors and (names or len(errors) == len(released)):
        raise errors[0]


def _load_error(store: Store, name: str) -> DCBMError | None:
    """What is wrong with production, unless an earlier release can stand in."""
    errors: list[DCBMError] = []
    for version in standing_versions(store, name):
        try:
            verify_files(store, name, version)
        except (DamagedError, NotFoundError) as error:
            errors.append(error)
        else:
            if errors:
                logger.warning("Serving %s@%d, because production cannot be loaded: %s", name, version, errors[0])
            return None
    return errors[0]
