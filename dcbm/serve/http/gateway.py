"""What every request passes through: the token, the size limits, errors as JSON, the log and the metrics."""

import asyncio
import logging
import re
import secrets
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dcbm.serve.http.failures import problem_of, response_to
from dcbm.serve.monitoring.logs import AccessLog
from dcbm.serve.monitoring.recorder import Recorder
from dcbm.serve.settings import ServiceSettings

logger = logging.getLogger(__name__)

OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json", "/favicon.ico"})
OPEN_PREFIXES = ("/static/", "/docs/")
SMALL_BODY_BYTES = 1_000_000

_UNLOGGED_PATHS = frozenset({"/healthz", "/readyz", "/metrics"})
_NAMED_ROUTES = ("/v1/", *_UNLOGGED_PATHS)
_DOMAIN = re.compile(rb"[^:]*\.(?!localhost\b)[a-z][^.:]*\.?(:\d+)?", re.IGNORECASE)
_LARGEST_BODIES_HELD = 4
_UPLOAD_SECONDS = 120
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
    held_bytes: int = 0
    unread: bool = True


class Gateway:
    def __init__(self, app: ASGIApp, settings: ServiceSettings, recorder: Recorder, log: AccessLog) -> None:
        self._app, self._settings, self._recorder, self._log = app, settings, recorder, log
        self._token = settings.token.get_secret_value().encode() if settings.token else None
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, headers = time.perf_counter(), dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")[:128].decode("latin-1") or secrets.token_hex(16)
        visit = scope["visit"] = Visit(request_id)

        async def watched(message: Message) -> None:
            if message["type"] == "http.response.start":
                visit.status = message["status"]
            await send(message)

        try:
            self._check_caller(scope, headers)
            await self._app(scope, await self._read_body(visit, headers, receive), watched)
        except ClientDisconnect:
            pass
        except Exception as error:
            problem = problem_of(error, request_id)
            visit.detail = problem.detail
            if problem.status == 500:
                logger.exception("request failed", extra={"fields": {"request_id": request_id}})
            if visit.status == _ABANDONED:
                await _discard_body(visit, receive)
                await response_to(problem, error)(scope, receive, watched)
        finally:
            self._held_bytes -= visit.held_bytes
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

    async def _read_body(self, visit: Visit, headers: dict[bytes, bytes], receive: Receive) -> Receive:
        """Hold the whole body before any route sees it, so that a slow upload takes no place in the queue."""
        limit = self._settings.max_body_bytes
        declared = headers.get(b"content-length", b"")
        if declared.isdigit() and int(declared) > limit:
            raise self._too_large()
        messages: deque[Message] = deque()
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                while visit.unread:
                    messages.append(await _receive_part(visit, receive))
                    self._hold(visit, len(messages[-1].get("body", b"")))
        except TimeoutError:
            raise HTTPException(408, f"The body took over {_UPLOAD_SECONDS} seconds to arrive.") from None

        async def replay() -> Message:
            if len(messages) > 1:
                await asyncio.sleep(0)  # parsing a large upload must not hold up other requests
            return messages.popleft() if messages else await receive()

        return replay

    def _hold(self, visit: Visit, count: int) -> None:
        limit = self._settings.max_body_bytes
        visit.held_bytes += count
        self._held_bytes += count
        if visit.held_bytes > limit:
            raise self._too_large()
        if visit.held_bytes > SMALL_BODY_BYTES and self._held_bytes > _LARGEST_BODIES_HELD * limit:
            self._held_bytes -= visit.held_bytes  # at once, so that the uploads beside it can finish
            visit.held_bytes = 0
            raise HTTPException(503, "The service holds too many large uploads. Retry shortly.")

    def _too_large(self) -> HTTPException:
        limit = f"{self._settings.max_body_mb:g} MB"
        return HTTPException(413, f"The body is over the limit of {limit}. Send a smaller image, or fewer at once.")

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


async def _receive_part(visit: Visit, receive: Receive) -> Message:
    message = await receive()
    visit.unread = message.get("more_body", False)
    if message["type"] == "http.disconnect":
        raise ClientDisconnect
    return message


async def _discard_body(visit: Visit, receive: Receive) -> None:
    """Most clients read no answer until they have sent everything, and would see only a broken connection."""
    with suppress(TimeoutError, ClientDisconnect):
        async with asyncio.timeout(_DISCARD_SECONDS):
            while visit.unread:
                await _receive_part(visit, receive)
