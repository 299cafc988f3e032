"""What every request passes through: the token, the size limits, errors as JSON, the log and the metrics."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dcbm.errors import StoreError
from dcbm.options.serving import ServiceSettings
from dcbm.serve.http.failures import problem_of, response_to
from dcbm.serve.http.uploads import Body, Uploads
from dcbm.serve.monitoring.logs import AccessLog
from dcbm.serve.monitoring.recorder import Recorder

logger = logging.getLogger(__name__)

OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json", "/favicon.ico"})
OPEN_PREFIXES = ("/static/", "/docs/")

_UNLOGGED_PATHS = frozenset({"/healthz", "/readyz", "/metrics"})
_NAMED_ROUTES = ("/v1/", *_UNLOGGED_PATHS)
_DOMAIN = re.compile(rb"[^:]*\.(?!localhost\b)[a-z][^.:]*\.?(:\d+)?", re.IGNORECASE)
_PREDICTS = re.compile(r"/v1/models/[^/]+/predict")
_DISCARD_SECONDS = 5
_ABANDONED = 499


@dataclass(slots=True)
class Visit:
    """One request, at `scope["visit"]`. A route fills in the model once it has found it among those served."""

    request_id: str
    model: str = ""
    version: str = ""
    status: int = _ABANDONED
    detail: str | None = None


class Gateway:
    def __init__(self, app: ASGIApp, settings: ServiceSettings, recorder: Recorder, log: AccessLog) -> None:
        self._app, self._settings, self._recorder, self._log = app, settings, recorder, log
        self._token = settings.token.get_secret_value().encode() if settings.token else None
        self._uploads = Uploads(settings.max_body_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, headers = time.perf_counter(), dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")[:128].decode("latin-1") or secrets.token_hex(16)
        visit = scope["visit"] = Visit(request_id)
        body = Body()

        async def watched(message: Message) -> None:
            if message["type"] == "http.response.start":
                visit.status = message["status"]
            await send(message)

        try:
            self._check_caller(scope, headers)
            await self._uploads.read(body, headers.get(b"content-length", b""), receive)
            answering = self._app(scope, body.replayed(receive), watched)
            await (_unless_abandoned(answering, visit, receive) if _PREDICTS.search(scope["path"]) else answering)
        except ClientDisconnect:
            pass
        except Exception as error:
            self._uploads.release(body)  # at once, so that the uploads beside it can finish
            problem = problem_of(error, request_id)
            visit.detail = problem.detail
            if problem.status == 500:
                logger.exception("request failed", extra={"fields": {"request_id": request_id}})
            if isinstance(error, StoreError):
                self._recorder.workspace_error("read" if scope["method"] == "GET" else "write")
            if visit.status == _ABANDONED:
                if problem.status != 408:
                    await _discard(body, receive)
                await response_to(problem, error)(scope, receive, watched)
        finally:
            self._uploads.release(body)
            self._record(scope, visit, time.perf_counter() - started)

    def _check_caller(self, scope: Scope, headers: dict[bytes, bytes]) -> None:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if path in OPEN_PATHS or path.startswith(OPEN_PREFIXES):
            return
        if self._token:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secrets.compare_digest(token.strip(), self._token):
                raise HTTPException(401, "The token is missing or wrong. Send the header Authorization: Bearer TOKEN.")
        from_another_site = scope["method"] != "GET" and headers.get(b"sec-fetch-site") == b"cross-site"
        if from_another_site and (not self._token or self._settings.user_header):
            # Any page that the user has open could otherwise post a form to a service on their own machine, or through
            # a proxy that they are signed in to.
            raise HTTPException(403, "A page on another site may not call this service.")
        is_private = not self._token and not self._settings.allow_unauthenticated
        if is_private and _DOMAIN.fullmatch(headers.get(b"host", b"")):
            # Or read from it, by pointing a domain of its own at 127.0.0.1.
            advice = "Call it as localhost, or start it with DCBM_TOKEN or --allow-unauthenticated."
            raise HTTPException(403, f"A service without a token does not answer under a domain name. {advice}")

    def _record(self, scope: Scope, visit: Visit, seconds: float) -> None:
        matched = scope.get("route")
        route = matched.name if matched and matched.path.startswith(_NAMED_ROUTES) else "other"
        self._recorder.request(visit.model, visit.version, route, visit.status, seconds)
        routine = not self._settings.access_log or (visit.status == 200 and scope["path"] in _UNLOGGED_PATHS)
        if visit.status == 500 or not routine:
            self._log.add(
                visit.status,
                request_id=visit.request_id,
                method=scope["method"],
                route=route,
                model=visit.model or None,
                version=int(visit.version) if visit.version else None,
                ms=round(1000 * seconds, 2),
                detail=visit.detail,
            )


async def _unless_abandoned(answering: Awaitable[None], visit: Visit, receive: Receive) -> None:
    """An image whose caller has gone gives up its place in the queue."""
    task, gone = asyncio.ensure_future(answering), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([task, gone], return_when=asyncio.FIRST_COMPLETED)
        if task.done() or visit.status != _ABANDONED:
            await task
    finally:
        task.cancel()
        gone.cancel()


async def _discard(body: Body, receive: Receive) -> None:
    """Most clients read no answer until they have sent everything, and would see only a broken connection."""
    with suppress(TimeoutError, ClientDisconnect):
        async with asyncio.timeout(_DISCARD_SECONDS):
            while body.unread:
                await body.next_part(receive)
