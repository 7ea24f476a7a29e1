"""Keeps the daemon told of one request to an endpoint, from its grant to the end of its body."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping

import httpx

from . import _outcome
from ._daemon import Daemon, Fields, Room
from ._io import IO
from ._usage import Usage

# Python may never collect a stream that an idle process has forgotten. After so many reserves unread, it lapses.
_MOST_RESERVES_UNREAD = 10
# A stream that ends this soon after its headers needs only one report.
_SOON_S = 0.02


class Attempt:
    """Renews a reservation until `end`. A call without one is not reported."""

    def __init__(self, daemon: Daemon, io: IO, room: Room, reserve_s: float) -> None:
        self._daemon, self.io, self._reservation = daemon, io, room.reservation
        self._renewable = room.renewable
        self._sent = time.monotonic()
        self._ended = False
        self._reserve_s = reserve_s
        self.unread_since = math.inf
        self._status = 0
        self._headers: Mapping[str, str] = {}
        self.renewals = io.repeat(reserve_s / 3, self._renew)

    def age_s(self) -> float:
        return time.monotonic() - self._sent

    def answered(self, response: httpx.Response) -> None:
        self._status = response.status_code
        self._headers = _outcome.reported(response.headers.items())

    async def _renew(self) -> None:
        forgotten = time.monotonic() - self.unread_since > _MOST_RESERVES_UNREAD * self._reserve_s
        if self._renewable and not self._ended and not forgotten:
            headers, self._headers = self._headers, {}
            report = {"reservation": self._reservation, "status": self._status, "headers": headers}
            if not await self._daemon.renew(self.io, report):
                self._headers = headers or self._headers

    async def end(self, fields: Fields) -> None:
        """Send the last report, once."""
        if self._ended:
            return
        self._ended = True
        self.renewals.stop()
        await self.io.finish(lambda: self._report(fields))

    async def _report(self, fields: Fields) -> None:
        await self.renewals.settle()  # an open report must not come after the last
        if self._reservation:
            report = {"reservation": self._reservation, "status": self._status, "headers": self._headers, **fields}
            await self._daemon.report(self.io, report)


class Body:
    """Passes a successful answer on, decoded, and ends its attempt with what it used."""

    def __init__(
        self,
        attempt: Attempt,
        response: httpx.Response,
        need: Mapping[str, float],
        made: Callable[[str], None],
        failed: Callable[[], None],
    ) -> None:
        self.attempt, self._need, self._made, self._failed = attempt, need, made, failed
        self._response = response
        attempt.unread_since = time.monotonic()
        self._following = attempt.io.chunks(response)
        self.usage = Usage(response.headers.get("content-type", "").lower())
        if self.usage.streams:
            attempt.renewals.hasten(_SOON_S)

    async def read(self) -> bytes | None:
        """Give the next chunk, or None at the end."""
        self.attempt.unread_since = math.inf
        try:
            chunk = await self._following()
        except Exception:
            self._failed()
            await self.attempt.end({"status": 0})
            raise
        except BaseException:
            await self.close()
            raise
        self.attempt.unread_since = time.monotonic()
        if chunk is None:
            self.usage.end()
        else:
            self.usage.feed(chunk)
        while self.usage.stored:
            self._made(self.usage.stored.pop())
        # An SDK may stop at the last event, and leave the closing to the garbage collector.
        if self.usage.whole or self.usage.failed:
            await self.attempt.end(self._ending())
        return chunk

    async def close(self) -> None:
        try:
            await self.attempt.io.close(self._response)
        finally:
            await self.attempt.end(self._ending())

    def _ending(self) -> Fields:
        if self.usage.failed:
            return {"status": 502}
        return {"used": self.usage.used(self._need), "inconclusive": self.usage.streams and not self.usage.whole}
