"""dcbm serve."""

import os
import shlex
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dcbm.cli import common

if TYPE_CHECKING:
    from dcbm.api.serve import Service

commands = typer.Typer()

Host = Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")]
Port = Annotated[int, typer.Option(help="0 takes any free port.")]
Token = Annotated[str | None, typer.Option(help="The bearer token that callers must send.", envvar="DCBM_TOKEN")]
AllowUnauthenticated = Annotated[
    bool, typer.Option("--allow-unauthenticated", help="Serve other machines without a token.")
]


def _option(meaning: str, default: str) -> Any:
    return typer.Option(help=meaning, show_default=default)


@commands.command("serve")
def serve(
    names: Annotated[list[str] | None, typer.Argument(help="The models to serve.", show_default="all")] = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    token: Token = None,
    allow_unauthenticated: AllowUnauthenticated = False,
    user_header: Annotated[
        str | None, _option("The header in which a trusted proxy names the reviewer.", "they type their names")
    ] = None,
    min_replicas: Annotated[int | None, _option("The fewest replicas.", "1")] = None,
    max_replicas: Annotated[int | None, _option("The most replicas under load.", "as many as fit, up to 8")] = None,
    cpus: Annotated[float | None, _option("Cores that each replica reserves.", "up to 4")] = None,
    gpus: Annotated[float | None, _option("Each replica's share of a GPU.", "1 if there is one")] = None,
    threads: Annotated[int | None, _option("Each replica's threads for the backbone.", "its cores")] = None,
    target_requests: Annotated[float | None, _option("Add replicas above this many requests in each.", "8")] = None,
    upscale_delay_s: Annotated[float | None, _option("Seconds of load before a replica is added.", "10")] = None,
    downscale_delay_s: Annotated[float | None, _option("Seconds of calm before one is removed.", "300")] = None,
    max_batch_size: Annotated[int | None, _option("Images in one pass of the backbone.", "4; 64 on a GPU")] = None,
    max_queued_images: Annotated[int | None, _option("A replica that holds this many answers 503.", "64")] = None,
    max_body_mb: Annotated[float | None, _option("A larger request gets a 413.", "64")] = None,
    access_log: Annotated[bool, typer.Option(help="Log each request on stderr, as JSON.")] = True,
    address: common.Address = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Serve production versions over HTTP, following promotions and rollbacks."""
    from dcbm.api.serve import start_service

    with start_service(
        names or [],
        host=host,
        port=port,
        token=token,
        allow_unauthenticated=allow_unauthenticated,
        user_header=user_header,
        min_replicas=min_replicas,
        max_replicas=max_replicas,
        cpus=cpus,
        gpus=gpus,
        threads=threads,
        target_requests=target_requests,
        upscale_delay_s=upscale_delay_s,
        downscale_delay_s=downscale_delay_s,
        max_batch_size=max_batch_size,
        max_queued_images=max_queued_images,
        max_body_mb=max_body_mb,
        access_log=access_log,
        address=address,
        workspace=workspace,
    ) as service:
        common.emit(service_summary(service), as_json, show_service)
        serve_until_stopped(service)


def service_summary(service: "Service", image: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """The address, the versions served, and a curl line that works as it stands, on `image` or a sample."""
    models = service.client().models()
    path = os.fspath(image or service.sample_image(models[0].name) or "photo.jpg")
    if any(sign in path for sign in ',;"'):  # curl reads these as its own syntax
        path = '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'
    token = ' -H "Authorization: Bearer $DCBM_TOKEN"' if service.token else ""
    target = shlex.quote(f"{service.url}/v1/models/{models[0].name}/predict")
    return {
        "url": service.url,
        "models": [f"{model.name}@{model.version}" for model in models],
        "curl": f"curl{token} -F {shlex.quote(f'image=@{path}')} {target}",
    }


def show_service(summary: dict[str, Any]) -> None:
    url = summary["url"]
    print(f"\nServing {', '.join(summary['models'])} at {url}\n")
    print(f"  Expert's page  {url}/\n  API reference  {url}/docs\n  Metrics        {url}/metrics\n")
    print(f"  {summary['curl']}\n")


def serve_until_stopped(service: "Service") -> None:
    """Returns on Ctrl-C or SIGTERM: being told to stop is how a service ends well."""
    sys.stdout.flush()
    print("Press Ctrl-C to stop.", file=sys.stderr)
    with suppress(KeyboardInterrupt, SystemExit):
        service.wait()
    print("Finishing the requests in flight.", file=sys.stderr)
