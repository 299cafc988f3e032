"""The bodies that a replica holds. When there is no room, an upload that has stalled gives way to one that moves."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

SMALL_BODY_BYTES = 1_000_000
MAX_ARRIVING = 128

_LARGEST_BODIES_HELD = 4
_UPLOAD_SECONDS = 120
_PART_BYTES = 65_536
_STALLED_SECONDS = 1.0  # without another such part


@dataclass(slots=True, eq=False)
class Body:
    parts: deque[bytes] = field(default_factory=deque)
    size: int = 0
    unread: bool = True
    gave_way: bool = False
    advanced: float = field(default_factory=time.monotonic)

    async def next_part(self, receive: Receive) -> bytes:
        message = await receive()
        self.unread = message.get("more_body", False)
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        return message.get("body", b"")

    def replayed(self, receive: Receive) -> Receive:
        """For the routes. Each part is let go as it is read."""
        ended = False

        async def replay() -> Message:
            nonlocal ended
            if ended:
                return await receive()
            if len(self.parts) > 1:
                await asyncio.sleep(0)
            part, ended = self.parts.popleft() if self.parts else b"", not self.parts
            return {"type": "http.request", "body": part, "more_body": not ended}

        return replay


class Uploads:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held = 0
        self._arriving: dict[Body, asyncio.Timeout] = {}

    async def read(self, body: Body, declared: bytes, receive: Receive) -> None:
        """Hold the whole body before any route sees it, so that a slow upload takes no place in the queue."""
        if declared.isdigit() and int(declared) > self._limit:
            raise self._too_large()
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS) as deadline:
                if len(self._arriving) >= MAX_ARRIVING:
                    self._drop(min(self._arriving, key=lambda other: other.advanced))
                self._arriving[body] = deadline
                while body.unread and not body.gave_way:
                    self._hold(body, await body.next_part(receive))
        except TimeoutError:
            if not body.gave_way:
                raise HTTPException(408, f"The body took over {_UPLOAD_SECONDS} seconds to arrive.") from None
        finally:
            self._arriving.pop(body, None)
        if body.gave_way:
            raise HTTPException(408, "The upload stalled while others needed its room. Send it again.")

    def release(self, body: Body) -> None:
        self._held -= body.size
        body.size = 0
        body.parts.clear()

    def _hold(self, body: Body, data: bytes) -> None:
        if (body.size + len(data)) // _PART_BYTES > body.size // _PART_BYTES:
            body.advanced = time.monotonic()
        body.size += len(data)
        self._held += len(data)
        if body.size > self._limit:
            raise self._too_large()
        while body.size > SMALL_BODY_BYTES and self._held > _LARGEST_BODIES_HELD * self._limit:
            since = time.monotonic() - _STALLED_SECONDS
            if not (stalled := [other for other in self._arriving if other.advanced < since]):
                raise HTTPException(503, "The service holds too many large uploads. Retry shortly.")
            self._drop(max(stalled, key=lambda other: other.size))
        # In small parts, so that parsing a form never holds up other requests for long.
        body.parts.extend(data[start : start + _PART_BYTES] for start in range(0, len(data), _PART_BYTES))

    def _drop(self, body: Body) -> None:
        body.gave_way = True
        self.release(body)
        if not (deadline := self._arriving.pop(body)).expired():
            deadline.reschedule(asyncio.get_running_loop().time())

    def _too_large(self) -> HTTPException:
        limit = f"{self._limit / 1e6:g} MB"
        return HTTPException(413, f"The body is over the limit of {limit}. Send a smaller image, or fewer at once.")
