"""Who is reviewing, and what the routes for their work share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from dcbm.data.pixel_budget import within_budget
from dcbm.errors import DCBMError
from dcbm.messages import Problem
from dcbm.reviews.readings import Readings
from dcbm.reviews.vocabulary import check_reviewer
from dcbm.reviews.worklists import CHECKSUM
from dcbm.serve.http.failures import documented
from dcbm.serve.http.routes import backend_of, under_review
from dcbm.store.versions import check_name

T = TypeVar("T")

NOT_CACHED = {"Cache-Control": "no-store"}
FAILURES: dict[int | str, Any] = documented(401, 413, 415, 422, 503) | {
    403: {"model": Problem, "description": "The proxy named no reviewer, or the review is another's."},
    404: {"model": Problem, "description": "No such model, version, review, worklist or image."},
    409: {"model": Problem, "description": "The review has changed since it was read."},
}

router = APIRouter(tags=["reviews"], responses=FAILURES)

# Few, since each may hold a decoded photograph; and not the loop's own, on which the catalog follows promotions.
_workers = ThreadPoolExecutor(4, "review")

ImageChecksum = Annotated[str, Path(pattern=CHECKSUM, description="The SHA-256 of the picture as it is stored.")]
TypedName = Annotated[str, Query(description="The reviewer's name. With --user-header, that header counts instead.")]


class Identity(BaseModel):
    reviewer: str | None = Field(description="Whom the proxy names. Null if reviewers give their own names.")


@router.get("/v1/reviewer")
async def get_reviewer(request: Request, response: Response) -> Identity:
    """Who the service takes the caller to be."""
    response.headers.update(NOT_CACHED)
    return Identity(reviewer=named_by_proxy(request))


def named_by_proxy(request: Request) -> str | None:
    """None without --user-header."""
    header = backend_of(request).settings.user_header
    if header is None:
        return None
    names = request.headers.getlist(header)
    if len(names) != 1 or not names[0].strip():
        raise HTTPException(403, f"The header {header} must name the reviewer, once. Sign in through the proxy.")
    try:
        return check_reviewer(names[0].encode("latin-1").decode())
    except UnicodeDecodeError:
        raise HTTPException(403, f"The header {header} is not UTF-8. Have the proxy send it so.") from None


async def not_open_to_all(request: Request) -> None:
    """For routes by which a caller could have hundreds of the dataset's images listed."""
    settings = backend_of(request).settings
    if named_by_proxy(request) is None and settings.allow_unauthenticated and not settings.token:
        raise HTTPException(
            403, "A service that is open to all has no similar cases and no questions. Give it a DCBM_TOKEN."
        )


def reviewer_of(request: Request, typed: str) -> str:
    return named_by_proxy(request) or check_reviewer(typed)


async def _readings(request: Request, response: Response, name: str, reviewer: TypedName = "") -> Readings:
    response.headers.update(NOT_CACHED)
    return Readings(backend_of(request).store, under_review(request, name).name, reviewer_of(request, reviewer))


async def _worklist_name(
    worklist: Annotated[str, Query(description="The list that the image is in.")] = "",
) -> str | None:
    return check_name(worklist) if worklist else None


OwnReadings = Annotated[Readings, Depends(_readings)]
InWorklist = Annotated[str | None, Depends(_worklist_name)]


async def off_loop(work: Callable[..., T], *arguments: Any, workers: Executor = _workers) -> T:
    return await asyncio.get_running_loop().run_in_executor(workers, within_budget, work, *arguments)


async def in_store(work: Callable[..., T], *arguments: Any, workers: Executor = _workers) -> T:
    """For work whose input has been checked. An error of no particular kind is then the workspace's, and may pass."""
    try:
        return await off_loop(work, *arguments, workers=workers)
    except DCBMError as error:
        if type(error) is DCBMError:
            raise HTTPException(503, str(error)) from error
        raise
