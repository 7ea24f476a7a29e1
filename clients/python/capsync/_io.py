"""Waits, by blocking or on asyncio. The rest of the package is written once, as coroutines that wait only here."""

from __future__ import annotations

import asyncio
import os
import queue
import threading
import time
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import TypeVar, cast

import httpx

T = TypeVar("T")
Job = Callable[[], Coroutine[None, None, None]]
# Each caller that waits for room holds a connection.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)


def run(coroutine: Coroutine[None, None, T]) -> T:
    """Run a coroutine that waits only through Blocking, and so never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return cast(T, stop.value)
    raise RuntimeError("a blocking call was suspended")


class Blocking:
    """Waits in the calling thread."""

    def __init__(self, connect: Callable[[], httpx.HTTPTransport]) -> None:
        self._connect = connect
        self._pools: dict[int, httpx.HTTPTransport] = {}

    async def ask(self, request: httpx.Request) -> httpx.Response:
        """Send to the daemon, and read its answer."""
        process = os.getpid()  # a forked child must not share its parent's connections
        if process not in self._pools:
            self._pools[process] = self._connect()
            weakref.finalize(self, self._pools[process].close)
        response = self._pools[process].handle_request(request)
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

    def attend(self, every_s: float, tick: Job) -> Callable[[Job | None], None]:
        """Run `tick` in the background, until the result is called with a last job or none. A finalizer may call it."""
        last: queue.SimpleQueue[Job | None] = queue.SimpleQueue()  # its put takes no lock

        def attend() -> None:
            while True:
                try:
                    job = last.get(timeout=every_s)
                    break
                except queue.Empty:
                    run(tick())
            if job:
                run(job())

        threading.Thread(target=attend, name="capsync", daemon=True).start()
        return last.put


class Asyncio:
    """Blocking's methods, on the running event loop."""

    def __init__(self, connect: Callable[[], httpx.AsyncHTTPTransport]) -> None:
        self._connect = connect
        self._pools: dict[object, tuple[httpx.AsyncHTTPTransport, AsyncGenerator[None, None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def ask(self, request: httpx.Request) -> httpx.Response:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            self._pools[loop] = self._connect(), self._until_shutdown(loop)
            await anext(self._pools[loop][1])
        response = await self._pools[loop][0].handle_async_request(request)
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

    def attend(self, every_s: float, tick: Job) -> Callable[[Job | None], None]:
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def again() -> None:
            nonlocal timer
            timer = loop.call_later(every_s, again)
            self._start(tick)

        def end(job: Job | None) -> None:
            timer.cancel()
            if job:
                with suppress(RuntimeError):  # the loop has closed, so the reservation lapses
                    loop.call_soon_threadsafe(self._start, job)

        timer = loop.call_later(every_s, again)
        return end

    def _start(self, job: Job) -> asyncio.Task[None]:
        task = asyncio.create_task(job())
        self._tasks.add(task)  # the loop itself holds a task only weakly
        task.add_done_callback(self._tasks.discard)
        return task


IO = Blocking | Asyncio
