"""Exact metrics behind a load balancer.

A scrape reaches one replica at random, so all replicas report what they have counted to one collector, which outlives
them. A report's reply is held back for a second, or until a scrape comes: so a scrape can ask every replica for its
latest without knowing where any is.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from dcbm.serve.monitoring.metrics import Metrics
from dcbm.serve.monitoring.recorder import Report

logger = logging.getLogger(__name__)

Call = Callable[..., Awaitable[Any]]  # a method of the collector, by name, and its arguments

REPORT_SECONDS = 1.0

_SILENT_SECONDS = 5.0  # after which a replica is taken for dead
_GATHER_SECONDS = 2.0
_CALL_SECONDS = 8.0


class Collector:
    def __init__(self) -> None:
        self._metrics = Metrics()
        self._latest: dict[str, tuple[Report, float, int]] = {}  # with when it came, and the round that it answers
        self._round = 0
        self._changed = asyncio.Condition()

    async def report(self, replica: str, report: Report, answers: int, leaving: bool = False) -> int:
        """Returns the round that the next report answers."""
        self._metrics.add(report)
        self._latest[replica] = report, time.monotonic(), answers
        if leaving:
            del self._latest[replica]
        await self._until(lambda: leaving or self._round != answers, REPORT_SECONDS)
        return self._round

    async def scrape(self) -> bytes:
        self._round = wanted = self._round + 1
        await self._until(lambda: all(answers >= wanted for _, _, answers in self._alive()), _GATHER_SECONDS)
        return self._metrics.render([report for report, _, _ in self._alive()])

    async def leads(self, replica: str) -> bool:
        """Whether it is the one that has reported for longest."""
        self._alive()
        return next(iter(self._latest), None) == replica

    def _alive(self) -> list[tuple[Report, float, int]]:
        since = time.monotonic() - _SILENT_SECONDS
        self._latest = {replica: entry for replica, entry in self._latest.items() if entry[1] > since}
        return list(self._latest.values())

    async def _until(self, condition: Callable[[], bool], seconds: float) -> None:
        async with self._changed:
            self._changed.notify_all()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._changed.wait_for(condition)


def connect_directly(collector: Collector) -> Callable[[], Call]:
    return lambda: lambda method, *arguments: getattr(collector, method)(*arguments)


class Reporter:
    """A replica's end. `connect` is called again after a failure, since a restarted collector has a new address."""

    def __init__(self, connect: Callable[[], Call], take: Callable[[], Report]) -> None:
        self._connect, self._take = connect, take
        self._call: Call | None = None
        self._replica = secrets.token_hex(8)

    async def run(self) -> None:
        answers = 0
        while True:
            reply = await self._ask("report", lambda: (self._replica, self._take(), answers))  # noqa: B023
            if reply is None:
                await asyncio.sleep(REPORT_SECONDS)
            answers = reply or 0

    async def leave(self) -> None:
        await self._ask("report", lambda: (self._replica, self._take(), 0, True))

    async def scrape(self) -> bytes | None:
        return await self._ask("scrape", tuple)

    async def leads(self) -> bool:
        return bool(await self._ask("leads", lambda: (self._replica,)))

    async def _ask(self, method: str, arguments: Callable[[], tuple[Any, ...]]) -> Any:
        """None if the collector is away. The arguments are made late, so that counts wait here until it is back."""
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                self._call = self._call or await asyncio.to_thread(self._connect)
                return await self._call(method, *arguments())
        except Exception as error:
            self._call = None
            logger.warning("metrics collector is away", extra={"fields": {"cause": repr(error)[:300]}})
            return None
