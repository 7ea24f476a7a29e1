"""Fits a Router into a client of httpx or httpx2, which have the same API but share no class."""

from __future__ import annotations

import functools
import weakref
from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import NoReturn, cast

import httpx

from . import _endpoints
from ._attempt import Body
from ._endpoints import Target
from ._errors import CapsyncError, NoRoomError
from ._io import run
from ._router import Router


class _Stream:
    def __init__(self, body: Body) -> None:
        self._body = body
        # A stream that is forgotten must not keep its reservation for ever.
        self._forgotten = weakref.finalize(self, body.attempt.last_job, body.close)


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


@functools.cache
def _stream_of(library: ModuleType, blocking: bool) -> type[_Stream]:
    bases = (_BlockingStream, library.SyncByteStream) if blocking else (_AsyncStream, library.AsyncByteStream)
    return type("Stream", bases, {})


class Transport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Sends through another client, so that its proxies, certificates and limits hold."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._blocking, self._async = cast(httpx.Client, router.through), cast(httpx.AsyncClient, router.through)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if home := self._home(request):
            return run(self._route(request, home, blocking=True))
        return self._blocking.send(request, stream=True)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if home := self._home(request):
            return await self._route(request, home, blocking=False)
        return await self._async.send(request, stream=True)

    def close(self) -> None:
        self._blocking.close()

    async def aclose(self) -> None:
        await self._async.aclose()

    def _home(self, request: httpx.Request) -> Target | None:
        return _endpoints.home(self._router.daemon.targets.values(), str(request.url), request.headers)

    async def _route(self, request: httpx.Request, home: Target, blocking: bool) -> httpx.Response:
        library = self._router.library
        try:
            response, body = await self._router.send(request, home)
        except CapsyncError as error:
            if "x-stainless-lang" not in request.headers:
                raise
            return _unsent(library, error)
        if not body:
            return response
        encoded = (b"content-encoding", b"content-length") if "content-encoding" in response.headers else ()
        headers = [(name, value) for name, value in response.headers.raw if name.lower() not in encoded]
        stream = _stream_of(library, blocking)(body)
        decoded = library.Response(response.status_code, headers=headers, stream=stream, extensions=response.extensions)
        return cast(httpx.Response, decoded)


def _unsent(library: ModuleType, error: CapsyncError) -> httpx.Response:
    """OpenAI's and Anthropic's SDKs would wrap and retry an error of their transport.

    So they get a response that they don't retry, and the error is raised when they read it to make their own.
    """

    def text(_: object) -> NoReturn:
        raise error from error.__cause__

    kind = "capsync_no_room" if isinstance(error, NoRoomError) else "capsync_error"
    said = {"type": "error", "error": {"type": kind, "message": str(error)}}
    unsent = type("Unsent", (library.Response,), {"text": property(text)})
    return cast(httpx.Response, unsent(424, headers={"x-should-retry": "false"}, json=said))
