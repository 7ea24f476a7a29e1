"""The clients, and the grants that `acquire` gives."""

from __future__ import annotations

import ssl
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Generic, TypeVar, cast, overload

import httpx

from . import _httpx, _outcome
from ._daemon import Daemon, Link, Room
from ._endpoints import Endpoint, Target
from ._io import IO, run
from ._router import Memory, Need, Router
from ._wire import Options

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

SDK = TypeVar("SDK")
Given = TypeVar("Given")
Default = TypeVar("Default", httpx.Client, httpx.AsyncClient)

# These are the SDKs' own limits. At httpx's, the 101st call would wait for a connection while it held a grant.
_LIMITS = httpx.Limits(max_connections=1000, max_keepalive_connections=100)


class _Grant:
    def __init__(self, daemon: Daemon, room: Room) -> None:
        self.id, self.url, self.key = room.target.id, room.target.url, room.target.key
        self.reservation = room.reservation
        """None while the daemon is down."""
        self._daemon = daemon
        self._reported = False
        # Python chains it to any error of this call, if the caller tries again inside an `except` block.
        self._earlier = sys.exc_info()[1]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r}, url={self.url!r}, reservation={self.reservation!r})"

    async def _report(self, io: IO, outcome: object, used: Mapping[str, float] | None) -> None:
        if self.reservation and (used or not self._reported):
            self._reported = True
            fields = _outcome.read(outcome, self.url, self._earlier)
            await self._daemon.report(io, {"reservation": self.reservation, **fields, "used": dict(used or {}) or None})


class Grant(_Grant):
    """Where to send one call. Leaving its `with` block reports, if `done` was not reached."""

    def done(self, outcome: object = None, used: Mapping[str, float] | None = None) -> None:
        """Report the response or the error. Call it again if the cost is known only later, as after a stream."""
        run(self._report(self._daemon.link.blocking, outcome, used))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.done(error)


class AsyncGrant(_Grant):
    """Grant, for `async with`."""

    async def done(self, outcome: object = None, used: Mapping[str, float] | None = None) -> None:
        """Report the response or the error. Call it again if the cost is known only later, as after a stream."""
        await self._report(self._daemon.link.asyncio, outcome, used)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await self.done(error)


class _Client(Generic[Default]):
    _default: type[Default]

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
        targets = {name: Target(name, listed["url"], listed["key"]) for name, listed in (endpoints or {}).items()}
        self._daemon = Daemon(Link(address, token, tls), targets, fail_when_down, send_when_down)
        self._memory = Memory()

    def wrap(self, sdk: SDK, service: str, *, need: Need | None = None, **options: Unpack[Options]) -> SDK:
        """Give a copy of an OpenAI or Anthropic client, sync or async, whose calls ask for room and are reported.

        A call waits for a minute, unless `wait` says otherwise, and then raises NoRoomError. `need` is given each
        request under a listed URL, and returns its need, or None to leave it to the usual estimate.
        """
        through, copy = getattr(sdk, "_client", None), getattr(sdk, "with_options", None)
        if through is None or copy is None:
            raise TypeError(f"wrap takes a client of OpenAI or Anthropic: give a {type(sdk).__name__} an http_client")
        own = str(getattr(sdk, "base_url", "")).rstrip("/") + "/"
        if not any(target.holds(own) or target.base.startswith(own) for target in self._daemon.targets.values()):
            raise ValueError(f"the SDK's base_url, {own}, is not among the endpoints: no call would ask for room")
        return cast(SDK, copy(http_client=self.http_client(service, through, need=need, **options)))

    @overload
    def http_client(self, service: str, *, need: Need | None = None, **options: Unpack[Options]) -> Default: ...

    @overload
    def http_client(
        self, service: str, through: Given, *, need: Need | None = None, **options: Unpack[Options]
    ) -> Given: ...

    def http_client(
        self, service: str, through: object = None, *, need: Need | None = None, **options: Unpack[Options]
    ) -> object:
        """Give an HTTP client that does what `wrap` does, for any library that takes one.

        It sends `through` a Client or AsyncClient of httpx or httpx2, and is of the same kind.
        """
        if not self._daemon.targets:
            raise ValueError("list the endpoints in Capsync(...): a request under no listed URL asks for no room")
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unknown options {sorted(unknown)}: there are {list(Options.__annotations__)} and need")
        inner = cast(httpx.Client, through or self._default(limits=_LIMITS, follow_redirects=True))
        kind = next((kind for kind in type(inner).__mro__ if kind.__module__ in ("httpx", "httpx2")), None)
        if not kind or kind.__name__ not in ("Client", "AsyncClient"):
            raise TypeError(f"capsync sends through a client of httpx or httpx2, not a {type(inner).__name__}")
        if isinstance(inner, _httpx.Routed):
            raise ValueError("this client is on capsync already, so each call would ask twice: start from a plain one")
        io = self._daemon.link.blocking if kind.__name__ == "Client" else self._daemon.link.asyncio
        router = Router(self._daemon, self._memory, io, sys.modules[kind.__module__], inner, service, need, options)
        return _httpx.client(router)


class Capsync(_Client[httpx.Client]):
    """A client of one daemon. Threads may share it."""

    _default = httpx.Client

    def acquire(self, service: str, need: Mapping[str, float], **options: Unpack[Options]) -> Grant:
        """Wait for room for `need`, such as {"requests": 1, "tokens": 900}, or raise CapsyncError."""
        daemon = self._daemon
        return Grant(daemon, run(daemon.acquire(daemon.link.blocking, service, {"need": dict(need), **options})))


class AsyncCapsync(_Client[httpx.AsyncClient]):
    """Capsync, for asyncio. A task that is cancelled gives up its place in the queue."""

    _default = httpx.AsyncClient

    async def acquire(self, service: str, need: Mapping[str, float], **options: Unpack[Options]) -> AsyncGrant:
        """Wait for room for `need`, such as {"requests": 1, "tokens": 900}, or raise CapsyncError."""
        daemon = self._daemon
        return AsyncGrant(daemon, await daemon.acquire(daemon.link.asyncio, service, {"need": dict(need), **options}))
