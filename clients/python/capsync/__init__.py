"""Ask a capsync daemon for room before a call, and report what came back."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import random
import re
import socket
import ssl
import sys
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypedDict, cast
from urllib.parse import urlsplit

from . import _outcome

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["AsyncCapsync", "AsyncGrant", "Capsync", "CapsyncError", "DownError", "Endpoint", "Grant", "NoRoomError"]

_log = logging.getLogger("capsync")

# How long the daemon may take beyond a wait before it counts as down, and how long it then has to come back.
_GRACE_S = 5.0
_RETRY_PAUSE_S = 0.1
_TURNED_DOWN = {"status": 0, "unsent": True, "inconclusive": True}
_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}


class Endpoint(TypedDict):
    """A base URL, and the key that is for it alone."""

    url: str
    key: str


class Options(TypedDict, total=False):
    """The optional fields of POST /v1/route. Durations are text, such as "20s"."""

    wait: str
    priority: int
    caller: str
    max_tier: str
    reserve: str


class _Granted(TypedDict, total=False):
    resource_id: str
    address: str
    url: str


class _Answer(TypedDict, total=False):
    error: str
    reservation: str
    budget: bool
    grants: list[_Granted]
    largest: dict[str, float]
    discovery_capacity_directive: dict[str, str]
    ignored: list[dict[str, str]]


class CapsyncError(Exception):
    """No grant was given, so nothing should be sent."""


class DownError(CapsyncError):
    """The daemon did not answer, or is stopping."""


class _UnlistedError(CapsyncError):
    """The client turns the grant down, and must tell the daemon."""


class NoRoomError(CapsyncError):
    """The need did not fit within its wait. If it never could, `largest` has the most that can."""

    def __init__(self, service: str, answer: _Answer) -> None:
        directive = answer["discovery_capacity_directive"]
        self.action, self.until, self.largest = directive["action"], directive.get("until"), answer.get("largest")
        most = f", and the most that could fit is {self.largest}" if self.largest else ""
        super().__init__(f"{service!r} has no room: capsync says {self.action!r}{most}")


@dataclass
class _Grant:
    id: str
    url: str
    key: str = field(repr=False)
    reservation: str | None = None
    """None while the daemon is down."""
    _reported: bool = field(default=False, init=False, repr=False)
    # Python chains it to any error of this call, if the caller tries again inside an `except` block.
    _earlier: BaseException | None = field(default_factory=lambda: sys.exc_info()[1], init=False, repr=False)

    def _report(self, outcome: object, used: Mapping[str, float] | None) -> Mapping[str, object] | None:
        if not self.reservation or (self._reported and not used):
            return None
        self._reported = True
        fields = _outcome.read(outcome, self.url, self._earlier)
        return {"reservation": self.reservation, **fields, "used": dict(used) if used else None}


class Grant(_Grant):
    """Where to send one call. Leaving its `with` block reports, if `done` was not reached."""

    _client: Capsync

    def done(self, outcome: object = None, used: Mapping[str, float] | None = None) -> None:
        """Report the response or the error. Call it again if the cost is known only later, as after a stream."""
        if report := self._report(outcome, used):
            self._client._report(report)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.done(error)


class AsyncGrant(_Grant):
    """Grant, for `async with`."""

    _client: AsyncCapsync

    async def done(self, outcome: object = None, used: Mapping[str, float] | None = None) -> None:
        """Report the response or the error. Call it again if the cost is known only later, as after a stream."""
        if report := self._report(outcome, used):
            await self._client._report(report)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await self.done(error)


def _check_taken(answer: _Answer) -> None:
    # A delayed report still arrives, and one that its service doesn't take has ended the reservation.
    if (ignored := answer.get("ignored")) and ignored[0]["reason"] not in ("delayed", "reports_off"):
        raise CapsyncError(f"{ignored[0]['reason']}: {ignored[0].get('detail')}")


def _wait_s(fields: Mapping[str, object]) -> float:
    parts = re.findall(r"(\d*\.?\d+)(ms|s|m|h)", str(fields.get("wait")))  # the daemon refuses a bad one
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


class _Client:
    def __init__(
        self,
        endpoints: Mapping[str, Endpoint] | None = None,
        *,
        address: str | None = None,
        token: str | None = None,
        tls: ssl.SSLContext | None = None,
        fail_when_down: bool = False,
        send_when_down: bool = False,
    ) -> None:
        """`endpoints` are by instance id, and a grant for another id or URL is refused.

        `address` and `token` default to $CAPSYNC_ADDR and $CAPSYNC_TOKEN. While the daemon is down, calls go to
        the endpoints that it has granted for their service, if it has said that the service has no budget.
        With `fail_when_down` none is sent. With `send_when_down` all are: to any of `endpoints`, if none was granted.
        """
        address = (address or os.environ.get("CAPSYNC_ADDR") or "127.0.0.1").strip()
        url = urlsplit(address if "://" in address else f"{'https' if tls else 'http'}://{address}")
        if url.scheme not in ("http", "https") or not url.hostname or url.username:
            raise ValueError("the daemon's address must be host:port, or an http or https URL with no password")
        self._token = (token or os.environ.get("CAPSYNC_TOKEN", "")).strip()
        if not self._token.isprintable():
            raise ValueError("the API token has a line break or another control character in it")
        self._url, self._host = url, url.hostname
        self._tls = (tls or ssl.create_default_context()) if url.scheme == "https" else None
        self._port = url.port or (9585 if "://" not in address else 443 if self._tls else 80)
        self._endpoints = dict(endpoints or {})
        self._fail_when_down, self._send_when_down = fail_when_down, send_when_down
        self._granted: dict[str, dict[str, Endpoint]] = {}
        self._budget: dict[str, bool | None] = {}
        self._down_since: float | None = None
        self._warned = False

    def _encode(self, path: str, fields: Mapping[str, object]) -> bytes:
        # asyncio has no HTTP client. An answer to HTTP/1.0 is all that comes before the connection closes.
        body = json.dumps(fields)
        head = [f"POST {self._url.path.rstrip('/')}{path} HTTP/1.0", f"Host: {self._url.netloc}"]
        head += ["Content-Type: application/json", f"Content-Length: {len(body)}"]
        head += [f"Authorization: Bearer {self._token}"] if self._token else []
        return "\r\n".join([*head, "", body]).encode()

    def _decode(self, raw: bytes) -> _Answer:
        if not raw:
            raise self._unreachable(ConnectionError("the connection was closed"))
        head, _, body = raw.partition(b"\r\n\r\n")
        try:
            status = int(head.split()[1])
            answer = cast("_Answer", dict(json.loads(body)))
        except (ValueError, IndexError, TypeError):
            status, answer = 0, {}
        if not answer.keys() & {"error", "discovery_capacity_directive", "ignored"}:
            raise CapsyncError(f"{self._url.geturl()} answered, but not with capsync's JSON: check the address")
        if "error" in answer:
            raise (DownError if status >= 500 else CapsyncError)(answer["error"])
        self._down_since, self._warned = None, False
        return answer

    def _unreachable(self, error: Exception) -> CapsyncError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return CapsyncError(f"can't trust {self._url.geturl()}: {error}")
        return DownError(f"no daemon answers at {self._url.geturl()}: {error!r}")

    def _retry(self, fields: Mapping[str, object], deadline: float, error: DownError) -> Mapping[str, object]:
        """Give the fields to send after a pause, or raise `error` if it is too late."""
        now = time.monotonic()
        since = self._down_since = self._down_since or now
        # A wait is spent only on the start of an outage, and goes on where it stopped.
        if "wait" in fields:
            fields = {**fields, "wait": f"{deadline - now - _RETRY_PAUSE_S:.3f}s"}
            deadline = min(deadline, since + _GRACE_S)
        if now + _RETRY_PAUSE_S >= deadline:
            raise error
        return fields

    def _accept(self, service: str, answer: _Answer) -> tuple[str, str, str, str | None]:
        self._budget[service] = answer.get("budget")
        if not answer.get("grants"):
            raise NoRoomError(service, answer)
        grant = answer["grants"][0]
        name, url = grant["resource_id"], grant.get("url") or f"http://{grant['address']}"
        endpoint = self._endpoints.get(name) if self._endpoints else Endpoint(url=url, key="")
        if not endpoint or endpoint["url"].rstrip("/") != url.rstrip("/"):
            raise _UnlistedError(f"capsync granted {name!r} at {url!r}, which is not among this client's endpoints")
        self._granted.setdefault(service, {})[name] = endpoint
        return name, endpoint["url"], endpoint["key"], answer.get("reservation")

    def _fall_back(self, service: str, error: DownError) -> tuple[str, str, str, str | None]:
        granted, budget = self._granted.get(service), self._budget.get(service)
        known = granted or self._endpoints
        if self._fail_when_down or not known:
            raise error
        if not self._send_when_down and (not granted or budget is not False):
            why = "has a budget" if budget else "may have a budget, or other endpoints"
            raise DownError(f"{error}; {service!r} {why}, so nothing was sent: send_when_down sends anyway") from error
        if not self._warned:
            _log.warning("capsync is down: sending without a grant: %s", error)
        self._warned = True
        name, endpoint = random.choice(list(known.items()))
        return name, endpoint["url"], endpoint["key"], None


class Capsync(_Client):
    """A client of one daemon. Threads may share it."""

    def acquire(self, service: str, need: Mapping[str, float], **options: Unpack[Options]) -> Grant:
        """Wait for room for `need`, such as {"requests": 1, "tokens": 900}, or raise CapsyncError."""
        try:
            fields = {"service": service, "need": dict(need), **options}
            answer = self._ask("/v1/route", fields, _wait_s(fields))
            grant = Grant(*self._accept(service, answer))
        except _UnlistedError:
            if reservation := answer.get("reservation"):
                self._report({"reservation": reservation, **_TURNED_DOWN})
            raise
        except DownError as error:
            grant = Grant(*self._fall_back(service, error))
        grant._client = self
        return grant

    def _report(self, report: Mapping[str, object]) -> None:
        try:
            _check_taken(self._ask("/v1/reports", report, _GRACE_S))
        except CapsyncError as error:
            _log.warning("capsync did not take a report: %s", error)

    def _ask(self, path: str, fields: Mapping[str, object], patience_s: float) -> _Answer:
        deadline = time.monotonic() + patience_s
        while True:
            try:
                return self._call(path, fields, _wait_s(fields) + _GRACE_S)
            except DownError as error:
                fields = self._retry(fields, deadline, error)
            time.sleep(_RETRY_PAUSE_S)

    def _call(self, path: str, fields: Mapping[str, object], timeout: float) -> _Answer:
        try:
            plain = socket.create_connection((self._host, self._port), _GRACE_S)
            with self._tls.wrap_socket(plain, server_hostname=self._host) if self._tls else plain as connection:
                connection.settimeout(timeout)
                connection.sendall(self._encode(path, fields))
                return self._decode(b"".join(iter(lambda: connection.recv(65536), b"")))
        except OSError as error:
            raise self._unreachable(error) from error


class AsyncCapsync(_Client):
    """Capsync, for asyncio. A task that is cancelled gives up its place in the queue."""

    async def acquire(self, service: str, need: Mapping[str, float], **options: Unpack[Options]) -> AsyncGrant:
        """Wait for room for `need`, such as {"requests": 1, "tokens": 900}, or raise CapsyncError."""
        try:
            fields = {"service": service, "need": dict(need), **options}
            answer = await self._ask("/v1/route", fields, _wait_s(fields))
            grant = AsyncGrant(*self._accept(service, answer))
        except _UnlistedError:
            if reservation := answer.get("reservation"):
                await self._report({"reservation": reservation, **_TURNED_DOWN})
            raise
        except DownError as error:
            grant = AsyncGrant(*self._fall_back(service, error))
        grant._client = self
        return grant

    async def _report(self, report: Mapping[str, object]) -> None:
        try:
            _check_taken(await self._ask("/v1/reports", report, _GRACE_S))
        except CapsyncError as error:
            _log.warning("capsync did not take a report: %s", error)

    async def _ask(self, path: str, fields: Mapping[str, object], patience_s: float) -> _Answer:
        deadline = time.monotonic() + patience_s
        while True:
            try:
                return await self._call(path, fields, _wait_s(fields) + _GRACE_S)
            except DownError as error:
                fields = self._retry(fields, deadline, error)
            await asyncio.sleep(_RETRY_PAUSE_S)

    async def _call(self, path: str, fields: Mapping[str, object], timeout: float) -> _Answer:
        try:
            opening = asyncio.open_connection(self._host, self._port, ssl=self._tls)
            reader, writer = await asyncio.wait_for(opening, _GRACE_S)
            with closing(writer):
                writer.write(self._encode(path, fields))
                return self._decode(await asyncio.wait_for(reader.read(), timeout))
        except (OSError, asyncio.TimeoutError) as error:
            raise self._unreachable(error) from error
