"""Makes a client of httpx or httpx2 from a Router. The two have the same API, but share no class."""

from __future__ import annotations

import functools
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import timedelta
from types import ModuleType
from typing import TYPE_CHECKING, NoReturn, TypedDict, cast

import httpx

from . import _endpoints
from ._attempt import Body
from ._endpoints import Target
from ._errors import CapsyncError
from ._io import Blocking, run
from ._router import Router

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _SendOptions(TypedDict, total=False):
    auth: httpx.Auth | None
    follow_redirects: bool


class _Stream:
    def __init__(self, body: Body) -> None:
        self._body = body
        # A stream that is forgotten must not keep its reservation.
        self._forgotten = weakref.finalize(self, body.attempt.renewals.stop, body.close)


class _BlockingStream(_Stream):
    def __iter__(self) -> Iterator[bytes]:
        while (chunk := run(self._body.read())) is not None:
            yield chunk

    def close(self) -> None:
        self._forgotten.detach()
        run(self._body.close())


class _AsyncStream(_Stream):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await self._body.read()) is not None:
            yield chunk

    async def aclose(self) -> None:
        self._forgotten.detach()
        await self._body.close()


class _Closer(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Stands in for a transport, so that closing a client closes the one that it sends through."""

    def __init__(self, through: httpx.Client | httpx.AsyncClient) -> None:
        self._through = through

    def close(self) -> None:
        cast(httpx.Client, self._through).close()

    async def aclose(self) -> None:
        await cast(httpx.AsyncClient, self._through).aclose()


class Routed:
    """Sends through another client, so that its proxies, certificates, hooks and limits hold.

    It replaces `send`, since a transport would make each request pass through httpx twice.
    """

    _router: Router

    def _home(self, request: httpx.Request) -> Target | None:
        return _endpoints.home(self._router.daemon.targets.values(), str(request.url), request.headers)

    async def _route(self, request: httpx.Request, home: Target, stream: bool, kind: type) -> httpx.Response:
        library, io = self._router.library, self._router.io
        try:
            response, body = await self._router.send(request, home)
        except CapsyncError as error:
            if "x-stainless-lang" not in request.headers:
                raise
            return _unsent(library, request, error)
        if body:
            response = _passed_on(library, response, _with(kind, library)(body), body.attempt.age_s())
        if not stream:
            try:
                await io.read(response)
            except BaseException:
                await io.close(response)
                raise
        return response


class _BlockingClient(Routed):
    def send(self, request: httpx.Request, *, stream: bool = False, **options: Unpack[_SendOptions]) -> httpx.Response:
        if home := self._home(request):
            return run(self._route(request, home, stream, _BlockingStream))
        return cast(httpx.Client, self._router.through).send(request, stream=stream, **options)


class _AsyncClient(Routed):
    async def send(
        self, request: httpx.Request, *, stream: bool = False, **options: Unpack[_SendOptions]
    ) -> httpx.Response:
        if home := self._home(request):
            return await self._route(request, home, stream, _AsyncStream)
        return await cast(httpx.AsyncClient, self._router.through).send(request, stream=stream, **options)


@functools.cache
def _with(mixin: type, library: ModuleType) -> Callable[..., object]:
    """Give one of the classes above its base from a library."""
    base = {
        _BlockingStream: library.SyncByteStream,
        _AsyncStream: library.AsyncByteStream,
        _BlockingClient: library.Client,
        _AsyncClient: library.AsyncClient,
    }[mixin]
    return type(base.__name__, (mixin, base), {"__module__": __name__})


def client(router: Router) -> Routed:
    kind = _with(_BlockingClient if isinstance(router.io, Blocking) else _AsyncClient, router.library)
    same = {name: getattr(router.through, name) for name in ("base_url", "headers", "params", "cookies", "timeout")}
    routed = cast(Routed, kind(transport=_Closer(router.through), **same))
    routed._router = router
    return routed


def _passed_on(library: ModuleType, response: httpx.Response, decoded: object, age_s: float) -> httpx.Response:
    stale = (b"content-encoding", b"content-length") if "content-encoding" in response.headers else ()
    headers = [(name, value) for name, value in response.headers.raw if name.lower() not in stale]
    passed: httpx.Response = library.Response(
        response.status_code, headers=headers, stream=decoded, request=response.request, extensions=response.extensions
    )
    passed.elapsed = timedelta(seconds=age_s)
    return passed


def _unsent(library: ModuleType, request: httpx.Request, error: CapsyncError) -> httpx.Response:
    """OpenAI's and Anthropic's SDKs would wrap and retry an error from `send`.

    So they get a response that they don't retry, and the error is raised when they read it to make their own.
    """

    def text(_: object) -> NoReturn:
        raise error from error.__cause__

    unsent = type("Unsent", (library.Response,), {"text": property(text)})
    said = {"error": {"type": "capsync_error", "message": str(error)}}
    return cast(httpx.Response, unsent(424, headers={"x-should-retry": "false"}, json=said, request=request))
