"""Gives httpcore asyncio's own streams, which add less time to a call than those of anyio."""

from __future__ import annotations

import asyncio

import httpcore


class Stream(httpcore.AsyncNetworkStream):
    """A connection without TLS. It sends a request in one piece, once its answer is awaited."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self._unsent = reader, writer, b""

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent += buffer

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        self._writer.write(self._unsent)
        self._unsent = b""
        # Before Python 3.12, wait_for makes a task, and may swallow its caller's cancellation.
        timer = asyncio.get_running_loop().call_later(timeout or 0, self._reader.set_exception, TimeoutError())
        try:
            return await self._reader.read(max_bytes)
        finally:
            timer.cancel()

    async def aclose(self) -> None:
        self._writer.close()

    def get_extra_info(self, info: str) -> bool | None:
        """httpcore drops an idle connection that is readable."""
        return self._reader.at_eof() or bool(self._reader.exception()) if info == "is_readable" else None


class Backend(httpcore.AsyncNetworkBackend):
    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: object = None,
    ) -> Stream:
        try:
            return Stream(*await asyncio.wait_for(asyncio.open_connection(host, port), timeout))
        except asyncio.TimeoutError as error:
            raise httpcore.ConnectTimeout from error
