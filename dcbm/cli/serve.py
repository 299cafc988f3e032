"""dcbm serve."""

import os
import shlex
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dcbm
from dcbm.cli.common import Json, emit
from dcbm.cli.flags import with_flags
from dcbm.options.serving import ServeOptions

if TYPE_CHECKING:
    from dcbm.api.serve import Service

commands = typer.Typer()


@commands.command("serve")
@with_flags
def serve(
    options: ServeOptions,
    names: Annotated[list[str] | None, typer.Argument(help="The models to serve.", show_default="all")] = None,
    as_json: Json = False,
) -> None:
    """Serve production versions over HTTP, following promotions and rollbacks."""
    with dcbm.start_service(names or [], **dict(options)) as service:
        emit(service_summary(service), as_json, show_service)
        serve_until_stopped(service)


def service_summary(service: "Service", image: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """The address, the versions served, and a curl line that works as it stands, on `image` or a sample."""
    entries = service.client().models(untrained=True)
    models, untrained = [entry for entry in entries if entry.version], [e.name for e in entries if not e.version]
    return {
        "url": service.url,
        "models": [f"{model.name}@{model.version}" for model in models],
        "untrained": untrained,
        "curl": _curl(service, models[0].name, image) if models else None,
    }


def _curl(service: "Service", model: str, image: str | os.PathLike[str] | None) -> str:
    path = os.fspath(image or service.sample_image(model) or "photo.jpg")
    if any(sign in path for sign in ',;"'):  # curl reads these as its own syntax
        path = '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'
    token = ' -H "Authorization: Bearer $DCBM_TOKEN"' if service.token else ""
    target = shlex.quote(f"{service.url}/v1/models/{model}/predict")
    return f"curl{token} -F {shlex.quote(f'image=@{path}')} {target}"


def show_service(summary: dict[str, Any]) -> None:
    url = summary["url"]
    served = [*summary["models"], *(f"{name} (no model yet)" for name in summary["untrained"])]
    print(f"\nServing {', '.join(served)} at {url}\n")
    print(f"  Expert's page  {url}/\n  API reference  {url}/docs\n  Metrics        {url}/metrics\n")
    if summary["curl"]:
        print(f"  {summary['curl']}\n")
    for name in summary["untrained"]:
        print(f"Once images are labelled on the page: dcbm feedback merge {name} && dcbm train {name} --promote\n")


def serve_until_stopped(service: "Service") -> None:
    """Returns on Ctrl-C or SIGTERM: being told to stop is how a service ends well."""
    sys.stdout.flush()
    print("Press Ctrl-C to stop.", file=sys.stderr)
    with suppress(KeyboardInterrupt, SystemExit):
        service.wait()
    print("Finishing the requests in flight.", file=sys.stderr)
