"""The HTTP application of one replica."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from dcbm.serve.http import disagreements, page, questions, readings, reviewers, reviews, routes, similar, worklists
from dcbm.serve.http.gateway import Gateway
from dcbm.serve.replica.backend import Backend


def create_app(backend: Backend) -> FastAPI:
    app = FastAPIOffline(  # its /docs page loads nothing from elsewhere
        title="dcbm",
        summary="Image classifiers that explain themselves in concepts and take corrections.",
        version=version("dcbm"),
        redoc_url=None,
        static_url="/docs/assets",
        swagger_ui_parameters={"validatorUrl": None},
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        lifespan=lambda _app: backend.running(),
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), _leave_to_gateway),
    )
    app.state.backend = backend
    app.include_router(routes.models)
    app.include_router(routes.operations)
    for part in (reviews, reviewers, readings, disagreements, worklists, questions, similar, page):
        app.include_router(part.router)
    app.mount("/static", page.PageFiles())
    app.add_middleware(Gateway, settings=backend.settings, recorder=backend.recorder, log=backend.log)
    _declare_token(app)
    return app


async def _leave_to_gateway(request: Request, error: Exception) -> Any:
    if isinstance(error, HTTPException) and error.detail == "Not Found":
        error.detail = f"There is no route {request.scope['path'][:200]}. See /docs."
    elif isinstance(error, HTTPException) and error.headers and "Allow" in error.headers:
        error.detail = f"This route takes {error.headers['Allow']}. See /docs."
    raise error


def _declare_token(app: FastAPI) -> None:
    """The gateway checks the token, so FastAPI does not know of it."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path in schema["paths"].values():
            for operation in path.values():
                if "401" in operation["responses"]:
                    operation["security"] = [{"token": []}, {}]  # a service on loopback may have none
        return schema

    app.openapi = openapi  # type: ignore[method-assign]
