"""Makes one call for each line of input, with the library that it names, or makes the mistake that it names."""

import asyncio
import json
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypedDict

import aiohttp
import boto3  # type: ignore[import-untyped]
import capsync
import httpx
import openai
import requests
from botocore.config import Config  # type: ignore[import-untyped]


class Call(TypedDict):
    address: str
    token: str
    service: str
    library: str


class RefusalOfOurOwn(Exception):
    """What a web framework turns into an answer."""

    status_code, headers = 500, None


def with_httpx(url: str, timeout: float) -> object:
    return httpx.post(url, timeout=timeout).raise_for_status()


def with_requests(url: str, timeout: float) -> object:
    response = requests.post(url, timeout=timeout)
    response.raise_for_status()
    return response


def with_openai(url: str, timeout: float) -> object:
    ai = openai.OpenAI(base_url=url, api_key="none", max_retries=0, timeout=timeout)
    return ai.chat.completions.with_raw_response.create(model="gpt-4o", messages=[])


def with_boto3(url: str, timeout: float) -> object:
    config = Config(region_name="us-east-1", read_timeout=timeout, retries={"total_max_attempts": 1})
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    return boto3.client("bedrock-runtime", endpoint_url=url, config=config, **keys).invoke_model(modelId="m", body="{}")


async def post(url: str, limit: aiohttp.ClientTimeout) -> object:
    async with aiohttp.ClientSession(timeout=limit, raise_for_status=True) as session, session.post(url) as response:
        return response


def parsed(url: str, timeout: float) -> object:
    return openai.OpenAI(base_url=url, api_key="none", timeout=timeout).responses.create(model="gpt-4o", input="ping")


def own_error(url: str, timeout: float) -> object:
    with_httpx(url, timeout)
    raise RefusalOfOurOwn


def own_database(url: str, timeout: float) -> object:
    with_httpx(url, timeout)
    with socket.socket() as database:
        database.bind(("127.0.0.1", 0))  # and it doesn't listen
        return socket.create_connection(database.getsockname())


LIBRARIES: dict[str, Callable[[str, float], object]] = {
    "httpx": with_httpx,
    "requests": with_requests,
    "openai": with_openai,
    "boto3": with_boto3,
    "aiohttp": lambda url, timeout: asyncio.run(post(url, aiohttp.ClientTimeout(timeout))),
    "a parsed completion": parsed,
    "a forgotten done": with_httpx,
    "the caller's own error": own_error,
    "the caller's own database": own_database,
}


async def cancel(call: Call) -> None:
    client = capsync.AsyncCapsync(address=call["address"], token=call["token"])
    grant = await client.acquire(call["service"], {"requests": 1})

    async def send() -> None:
        async with grant:
            await grant.done(await post(grant.url, aiohttp.ClientTimeout()))

    await asyncio.wait_for(send(), 0.5)


def run(call: Call) -> None:
    if call["service"] == "cancelled":
        return asyncio.run(cancel(call))
    client = capsync.Capsync(address=call["address"], token=call["token"])
    with client.acquire(call["service"], {"requests": 1}) as grant:
        outcome = LIBRARIES[call["library"]](grant.url, 0.5 if call["service"] == "silent" else 60)
        if call["library"] != "a forgotten done":
            grant.done(outcome)


for line in sys.stdin:
    # Each call is the retry of one that failed, whose error Python chains to its own.
    try:
        raise ConnectionRefusedError
    except ConnectionRefusedError:
        with suppress(Exception):  # the test reads the report
            run(json.loads(line))
    print("{}", flush=True)
