"""Waits, by blocking or on asyncio. The rest of the package is written once, as coroutines that wait only here."""

from __future__ import annotations

import asyncio
import os
import queue
import ssl
import threading
import time
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, closing, suppress
from typing import TypeVar, cast

import httpcore
import httpx

from . import _tcp

T = TypeVar("T")
Job = Callable[[], Coroutine[None, None, None]]
# The daemon is reached through httpx's pool alone, which spares each call two of its requests and responses.
# Each caller that waits for room holds a connection, so there is no limit on them.
_IDLE_CONNECTIONS, _IDLE_S = 20, 5.0


def run(coroutine: Coroutine[None, None, T]) -> T:
    """Run a coroutine that waits only through Blocking, and so never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return cast(T, stop.value)
    raise RuntimeError("a blocking call was suspended")


class Blocking:
    """Waits in the calling thread."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._pools: dict[int, httpcore.ConnectionPool] = {}

    async def ask(self, request: httpcore.Request) -> httpcore.Response:
        """Send to the daemon, and read its answer."""
        process = os.getpid()  # a forked child must not share its parent's connections
        if process not in self._pools:
            self._pools[process] = httpcore.ConnectionPool(
                self._tls, max_connections=None, max_keepalive_connections=_IDLE_CONNECTIONS, keepalive_expiry=_IDLE_S
            )
            weakref.finalize(self, self._pools[process].close)
        response = self._pools[process].handle_request(request)
        with closing(response):
            response.read()
        return response

    async def send(self, through: httpx.Client | httpx.AsyncClient, request: httpx.Request) -> httpx.Response:
        """Send one hop, with no credential of the client's own."""
        return cast(httpx.Client, through).send(request, stream=True, auth=None, follow_redirects=False)

    async def read(self, message: httpx.Request | httpx.Response) -> bytes:
        return message.read()

    def chunks(self, response: httpx.Response) -> Callable[[], Awaitable[bytes | None]]:
        """Give a function for the body's next decoded chunk, which is None at the end."""
        chunks = response.iter_bytes()

        async def following() -> bytes | None:
            return next(chunks, None)

        return following

    async def close(self, response: httpx.Response) -> None:
        response.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def finish(self, job: Job) -> None:
        """Run a job to its end, even if the caller is cancelled."""
        await job()

    def repeat(self, every_s: float, tick: Job) -> BlockingTicker:
        return BlockingTicker(every_s, tick)


class BlockingTicker:
    """Runs a job again and again, in the background."""

    def __init__(self, every_s: float, tick: Job) -> None:
        self._orders: queue.SimpleQueue[float | Job | None] = queue.SimpleQueue()  # its put takes no lock
        self._ticking = threading.RLock()
        threading.Thread(target=self._run, args=(every_s, tick), name="capsync", daemon=True).start()

    def hasten(self, in_s: float) -> None:
        """Move the next tick."""
        self._orders.put(in_s)

    def stop(self, last: Job | None = None) -> None:
        """End the ticks, and then run a last job. A finalizer may call this."""
        self._orders.put(last)

    async def settle(self) -> None:
        """Wait for a tick that has begun."""
        with self._ticking:
            pass

    def _run(self, every_s: float, tick: Job) -> None:
        order: float | Job | None = every_s
        while isinstance(order, int | float):
            try:
                order = self._orders.get(timeout=order)
            except queue.Empty:
                order = every_s
                with self._ticking:
                    run(tick())
        if order:
            run(order())


class Asyncio:
    """Blocking's methods, on the running event loop."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._pools: dict[object, tuple[httpcore.AsyncConnectionPool, AsyncGenerator[None, None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def ask(self, request: httpcore.Request) -> httpcore.Response:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            pool = httpcore.AsyncConnectionPool(
                self._tls,
                max_connections=None,
                max_keepalive_connections=_IDLE_CONNECTIONS,
                keepalive_expiry=_IDLE_S,
                network_backend=None if self._tls else _tcp.Backend(),
            )
            self._pools[loop] = pool, self._until_shutdown(loop)
            await anext(self._pools[loop][1])
        response = await self._pools[loop][0].handle_async_request(request)
        async with aclosing(response):
            await response.aread()
        return response

    async def _until_shutdown(self, loop: object) -> AsyncGenerator[None, None]:
        """A connection belongs to one loop, and a loop closes its generators as it ends."""
        try:
            yield
        finally:
            await self._pools.pop(loop)[0].aclose()

    async def send(self, through: httpx.Client | httpx.AsyncClient, request: httpx.Request) -> httpx.Response:
        return await cast(httpx.AsyncClient, through).send(request, stream=True, auth=None, follow_redirects=False)

    async def read(self, message: httpx.Request | httpx.Response) -> bytes:
        return await message.aread()

    def chunks(self, response: httpx.Response) -> Callable[[], Awaitable[bytes | None]]:
        chunks = response.aiter_bytes()
        return lambda: anext(chunks, None)

    async def close(self, response: httpx.Response) -> None:
        await response.aclose()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def finish(self, job: Job) -> None:
        await asyncio.shield(self._start(job))

    def repeat(self, every_s: float, tick: Job) -> AsyncioTicker:
        return AsyncioTicker(every_s, tick, self._start)

    def _start(self, job: Job) -> asyncio.Task[None]:
        task = asyncio.create_task(job())
        self._tasks.add(task)  # the loop itself holds a task only weakly
        task.add_done_callback(self._tasks.discard)
        return task


class AsyncioTicker:
    """BlockingTicker's methods, on the running event loop."""

    def __init__(self, every_s: float, tick: Job, start: Callable[[Job], asyncio.Task[None]]) -> None:
        self._every_s, self._tick, self._start = every_s, tick, start
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(every_s, self._due)
        self._ticking: asyncio.Task[None] | None = None

    def hasten(self, in_s: float) -> None:
        self._timer.cancel()
        self._timer = self._loop.call_later(in_s, self._due)

    def stop(self, last: Job | None = None) -> None:
        self._timer.cancel()
        if last:
            with suppress(RuntimeError):  # the loop has closed, so the reservation lapses
                self._loop.call_soon_threadsafe(self._start, last)

    async def settle(self) -> None:
        if self._ticking:
            await self._ticking

    def _due(self) -> None:
        self.hasten(self._every_s)
        if not self._ticking or self._ticking.done():
            self._ticking = self._start(self._tick)


IO = Blocking | Asyncio
