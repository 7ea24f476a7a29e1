"""Takes each request of an SDK to the endpoint that should have it."""

from __future__ import annotations

import hashlib
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Generic, TypeVar

import httpx

from . import _endpoints, _outcome, _request
from ._attempt import Attempt, Body
from ._daemon import TURNED_DOWN, Daemon, Fields, Room
from ._endpoints import Target
from ._errors import NoRoomError
from ._io import IO
from ._wire import Options, seconds

V = TypeVar("V")
Need = Callable[[httpx.Request], Mapping[str, float] | None]

# An SDK may add to its base URL, as Azure's adds a deployment. A thread's messages are no call to a model.
_MODEL_CALL = re.compile(
    r"(?:[^?]*/(?:v1|openai|deployments/[^/?]+))?/+(chat/completions|completions|responses|messages|embeddings)(?:\?|$)"
)
_OF_A_RESPONSE = re.compile(r"[^?]*/responses/([^/?]+)")
_DEFAULT_WAIT, _DEFAULT_RESERVE = "1m", "30s"
_MOST_TRIES = 10
# This is between the asks of a tied call. The daemon grants another endpoint if it expects no room on the call's own.
_TIED_PAUSE_S = 0.5
_REFUSAL_BYTES = 2048


class Recent(Generic[V]):
    """Keeps the last so many entries."""

    def __init__(self, most: int) -> None:
        self.entries: OrderedDict[str, V] = OrderedDict()
        self._most = most

    def put(self, key: str, value: V) -> None:
        self.entries[key] = value
        if len(self.entries) > self._most:
            self.entries.popitem(last=False)


@dataclass
class Memory:
    """What the SDKs of one client have seen: who has each response, and who has failed each request."""

    responses: Recent[Target] = field(default_factory=lambda: Recent(10_000))
    failures: Recent[set[str]] = field(default_factory=lambda: Recent(1000))


@dataclass
class _Call:
    request: httpx.Request
    rest: str
    """What follows the endpoint's URL."""
    need: Mapping[str, float] = field(default_factory=dict)
    avoid: set[str] = field(default_factory=set)
    left: bool = False
    """Whether the current attempt has had an answer, if only a redirect."""

    def fingerprint(self) -> str:
        return hashlib.sha256(str(self.request.url).encode() + self.request.content).hexdigest()


@dataclass
class Router:
    """Routes for one service. `library` is httpx or httpx2, whichever `through` is from."""

    daemon: Daemon
    memory: Memory
    io: IO
    library: ModuleType
    through: httpx.Client | httpx.AsyncClient
    service: str
    need: Need | None
    options: Options

    async def send(self, request: httpx.Request, home: Target) -> tuple[httpx.Response, Body | None]:
        """Give the answer, with its Body if the call goes on. Raise CapsyncError if there is no grant."""
        call = _Call(request, str(request.url).removeprefix(home.base))
        if named := _OF_A_RESPONSE.match(call.rest):
            home = self.memory.responses.entries.get(named[1], home)
        matched = _MODEL_CALL.match(call.rest) if request.method == "POST" else None
        content = await self.io.read(request) if matched or self.need else b""
        need = self.need(request) if self.need else None
        if not (need or matched):
            return await self._follow(call, home), None

        api, body = matched[1] if matched else "", _request.parse(content)
        call.need = dict(need or _request.need(api, body, len(content)))
        if previous := body.get("previous_response_id"):
            return await self._send_tied(call, self.memory.responses.entries.get(str(previous), home))
        # For the items of another process, the session is a better guess than home.
        if maker := next(filter(None, map(self.memory.responses.entries.get, _request.item_ids(body))), None):
            return await self._send_tied(call, maker)
        if named or _request.names_stored(body):
            return await self._send_tied(call, home)
        session = {} if "session" in self.options else _request.session(api, body)
        return await self._send_anywhere(call, {**self._fields(call), **session})

    def _fields(self, call: _Call) -> Fields:
        return {"need": call.need, "wait": _DEFAULT_WAIT, **self.options}

    async def _send_tied(self, call: _Call, owner: Target) -> tuple[httpx.Response, Body | None]:
        """Only `owner` can serve the call. It takes no grant for another, so that the quotas of `owner` bind it."""
        others = self.daemon.targets.keys() - {owner.id}
        fields = self._fields(call)
        deadline = time.monotonic() + seconds(fields["wait"])
        while True:
            room = await self.daemon.acquire(self.io, self.service, fields, others)
            if room.target is owner or not room.reservation:
                return await self._attempt(call, Room(owner, room.reservation, room.renewable))
            await self.daemon.report(self.io, {"reservation": room.reservation, **TURNED_DOWN})
            if (left := deadline - time.monotonic() - _TIED_PAUSE_S) <= 0:
                why = f"only {owner.id!r} has what the call refers to, and it was not granted"
                raise NoRoomError(self.service, {"discovery_capacity_directive": {"action": "defer", "why": why}})
            await self.io.sleep(_TIED_PAUSE_S)
            fields = {**fields, "wait": f"{left:.3f}s"}

    async def _send_anywhere(self, call: _Call, fields: Fields) -> tuple[httpx.Response, Body | None]:
        """Repeat only what can't have been billed: a refusal, or a request that never left."""
        deadline = time.monotonic() + seconds(fields["wait"])
        if self.memory.failures.entries and call.request.headers.get("x-stainless-retry-count") != "0":
            call.avoid = self.memory.failures.entries.pop(call.fingerprint(), set())
        tries = 0
        while True:
            tries += 1
            room = await self.daemon.acquire(self.io, self.service, fields, call.avoid)
            last = tries == _MOST_TRIES or room.target.id in call.avoid
            try:
                response, body = await self._attempt(call, room)
            except Exception as error:
                if last or time.monotonic() >= deadline or not self._never_left(call, error):
                    raise
                self.memory.failures.entries.pop(call.fingerprint(), None)  # the SDK will not see this one
                call.avoid.add(room.target.id)
            else:
                if last or time.monotonic() >= deadline or not _refuses(response):
                    return response, body
                if not room.reservation:  # else the daemon knows how long to keep away
                    call.avoid.add(room.target.id)
            fields = {**fields, "wait": f"{max(0, deadline - time.monotonic()):.3f}s"}

    async def _attempt(self, call: _Call, room: Room) -> tuple[httpx.Response, Body | None]:
        def failed() -> None:
            self.memory.failures.put(call.fingerprint(), call.avoid | {room.target.id})

        def made(response_id: str) -> None:
            self.memory.responses.put(response_id, room.target)

        reserve_s = seconds(self.options.get("reserve")) or seconds(_DEFAULT_RESERVE)
        attempt = Attempt(self.daemon, self.io, room, reserve_s)
        response = None
        try:
            response = await self._follow(call, room.target)
            attempt.answered(response)
            if response.is_success:
                return response, Body(attempt, response, call.need, made, failed)
            text = (await self.io.read(response))[:_REFUSAL_BYTES].decode(errors="ignore")
        except BaseException as error:
            the_endpoints = isinstance(error, self.library.RequestError) and not self._is_callers(error)
            if the_endpoints:
                failed()
            unsent = self._never_left(call, error) or self._is_callers(error)
            await attempt.end({"unsent": unsent, "inconclusive": not the_endpoints})
            if response:
                await self.io.close(response)
            raise
        if (response.status_code >= 500 or response.status_code == 408) and not _refuses(response):
            failed()
        await attempt.end({"body": text} if response.status_code in (429, 503, 529) else {})
        return response, None

    def _never_left(self, call: _Call, error: BaseException) -> bool:
        kinds = self.library.ConnectError, self.library.ConnectTimeout, self.library.ProxyError
        return not call.left and isinstance(error, kinds) and _outcome.never_left(error.__cause__ or error)

    def _is_callers(self, error: BaseException) -> bool:
        """Say whether a request was stopped by its own pool, or by a header that is not valid."""
        return isinstance(error, self.library.PoolTimeout | self.library.LocalProtocolError)

    async def _follow(self, call: _Call, target: Target) -> httpx.Response:
        """Follow redirects here, since httpx would take any key but Authorization along to a stranger."""
        keys = {listed.key for listed in self.daemon.targets.values()}
        hop, url = call.request, target.address(call.rest, keys)
        call.left = False
        for _ in range(self.through.max_redirects + 1):
            sent = self.library.Request(hop.method, url, stream=hop.stream, extensions=hop.extensions)
            credentials = target.credentials(call.request.headers, keys) if target.holds(str(sent.url)) else []
            headers = [(b"Host", sent.url.netloc), *_endpoints.without_credentials(hop.headers), *credentials]
            sent.headers = self.library.Headers(headers)
            if isinstance(sent.stream, self.library.ByteStream):
                sent.read()  # so that the hooks of `through` can see the body
            response = await self.io.send(self.through, sent)
            call.left = True
            if not response.next_request:
                return response
            await self.io.close(response)
            hop, url = response.next_request, str(response.next_request.url)
        raise self.library.TooManyRedirects("Exceeded maximum allowed redirects.", request=hop)


def _refuses(response: httpx.Response) -> bool:
    return response.status_code in (429, 529) or (response.status_code == 503 and "retry-after" in response.headers)
