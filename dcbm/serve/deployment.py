"""The Ray Serve application: one deployment, since a second on a request's path would cost more than the heads do."""

import sys
from typing import Any

import ray
from ray import serve
from ray.serve.config import DeploymentActorConfig

from dcbm.cluster.ray_private import HEAD_NODE, keep_grpc_on_loopback, leave_requests_to_the_application, listening_on
from dcbm.options.serving import ServiceSettings, read_settings
from dcbm.serve.monitoring.collector import Call
from dcbm.serve.monitoring.logs import log_as_json
from dcbm.serve.network import check_exposure
from dcbm.serve.replica_size import sized
from dcbm.store.workspace import open_workspace

APPLICATION = "dcbm"
DEPLOYMENT = "Models"
DRAIN_SECONDS = 60

_COLLECTOR = "metrics"
_MAX_REQUESTS = 2048  # far above the queue of images, so that Serve never makes a correction wait behind them


class Replica:
    def __init__(self, settings: ServiceSettings) -> None:
        from dcbm.method.core.devices import use_reserved
        from dcbm.serve.replica.backend import Backend  # only replicas need torch

        log_as_json()
        keep_grpc_on_loopback()
        leave_requests_to_the_application()
        use_reserved(settings.gpus or 0)
        sys.setswitchinterval(0.001)  # each torch call of a correction waits this long for a busy Python thread
        self._backend = Backend(settings, _connect_to_collector)

    def __serve_build_asgi_app__(self) -> Any:
        from dcbm.serve.http.app import create_app

        return create_app(self._backend)

    async def check_health(self) -> None:
        await self._backend.check()


class CollectorActor:
    """Serve's controller unpickles this class, and has no dcbm if someone else started it."""

    def __init__(self) -> None:
        from dcbm.serve.monitoring.collector import Collector

        self._collector = Collector()

    async def call(self, method: str, *arguments: Any) -> Any:
        return await getattr(self._collector, method)(*arguments)


def build(args: dict[str, Any]) -> serve.Application:
    """The `import_path` of a Serve configuration. `args` are the fields of `ServiceSettings`."""
    settings = read_settings(args)
    return application(settings.model_copy(update={"workspace": open_workspace(settings.workspace).uri}))


def application(settings: ServiceSettings) -> serve.Application:
    """Call it once Serve has started."""
    check_exposure(listening_on()[0], settings)
    settings = sized(settings)
    collector = DeploymentActorConfig(
        name=_COLLECTOR,
        actor_class=ray.remote(CollectorActor),
        # The head is the one node that no autoscaler takes away.
        actor_options={"num_cpus": 0, "resources": {HEAD_NODE: 0.001}},
    )
    options: dict[str, Any] = {"num_cpus": settings.cpus, "num_gpus": settings.gpus}
    if code := ray.get_runtime_context().runtime_env.get("py_modules"):
        options["runtime_env"] = {"py_modules": code}  # or replicas would get the code of whoever started Serve
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name=DEPLOYMENT,
        ray_actor_options=options,
        autoscaling_config={
            "min_replicas": settings.min_replicas,
            "max_replicas": settings.max_replicas,
            "target_ongoing_requests": settings.target_requests,
            "upscale_delay_s": settings.upscale_delay_s,
            "downscale_delay_s": settings.downscale_delay_s,
            "metrics_interval_s": 2,
            "look_back_period_s": 10,
        },
        max_ongoing_requests=_MAX_REQUESTS,
        max_queued_requests=_MAX_REQUESTS,
        backpressure_config={"retry_after_s": 1},
        health_check_period_s=2,
        health_check_timeout_s=60,
        graceful_shutdown_wait_loop_s=0.2,
        graceful_shutdown_timeout_s=DRAIN_SECONDS,
        max_constructor_retry_count=2,
        logging_config={"log_level": "WARNING", "enable_access_log": False},
        deployment_actors=[collector],
    )
    return deployment.bind(settings)


def _connect_to_collector() -> Call:
    return serve.get_deployment_actor(_COLLECTOR).call.remote
