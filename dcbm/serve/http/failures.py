"""From an exception to an HTTP status and a JSON body."""

from collections.abc import Sequence
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from dcbm.data.scans import ImageTooLargeError, NotAnImageError
from dcbm.errors import DamagedError, DCBMError, NotFoundError, StaleStateError, StoreError
from dcbm.messages import Problem

RETRY_AFTER_S = 1

_STATUSES = (
    (NotFoundError, 404),
    (StaleStateError, 409),
    (ImageTooLargeError, 413),
    (NotAnImageError, 415),
    (StoreError, 503),
    (DamagedError, 500),
    (DCBMError, 422),
)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": str(RETRY_AFTER_S)}}


def problem_of(error: Exception, request_id: str | None = None) -> Problem:
    if isinstance(error, HTTPException):
        status, detail = error.status_code, str(error.detail)
    elif isinstance(error, RequestValidationError):
        status, detail = 422, _explain(error.errors())
    elif isinstance(error, DCBMError):
        status, detail = next(status for kind, status in _STATUSES if isinstance(error, kind)), str(error)
    else:
        status, detail = 500, "The service failed on this request. Its log has the cause under the request id."
    return Problem(status=status, detail=detail.encode(errors="replace").decode(), request_id=request_id)


def response_to(problem: Problem, error: Exception) -> Response:
    headers = {**_HEADERS.get(problem.status, {}), **(getattr(error, "headers", None) or {})}
    return Response(problem.model_dump_json(), problem.status, headers, "application/json")


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The `responses` of a route that can fail in these ways."""
    meanings = {
        401: "The bearer token is missing or wrong.",
        404: "No such model is served.",
        409: "The state comes from another version of the model. Predict again.",
        413: "The body or the image is past a limit.",
        415: "Not an image, or not a content type that the route reads.",
        422: "The request cannot be used; `detail` says why.",
        503: "Overloaded or not ready. Retry after the seconds in Retry-After.",
    }
    return {status: {"model": Problem, "description": meanings[status]} for status in statuses}


def _explain(errors: Sequence[Any]) -> str:
    """The first mistake, without the caller's value, which may be huge or no JSON."""
    place, message = [str(part)[:200] for part in errors[0]["loc"] if part != "body"], errors[0]["msg"]
    if place[:1] == ["concepts"] and len(place) > 1:
        return f"The value for {place[1]!r} must be true or false for a concept, or one of a group's values."
    return f"{'.'.join(place) or 'The body'}: {message}. See /docs for what this route takes."
