"""Makes one call for each line of input, with an SDK that is on capsync. With the argument asyncio, its async form."""

import asyncio
import functools
import gc
import io
import json
import logging
import ssl
import sys
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from inspect import isawaitable
from typing import TypedDict, TypeVar, cast

import anthropic
import capsync
import httpx
import httpx2
import openai
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

T = TypeVar("T")
ASYNC = "asyncio" in sys.argv
MODEL = "gpt-4o"
TLS = ssl.create_default_context()  # shared, since each takes long to load
# Where each API's answers and events keep their text.
TEXTS = (
    ("choices", 0, "message", "content"),
    ("choices", 0, "delta", "content"),
    ("choices", 0, "text"),
    ("output", 0, "content", 0, "text"),
    ("content", 0, "text"),
    ("data", 0, "embedding", 0),
    ("delta", "text"),
    ("delta",),
    ("content",),
)


class Call(TypedDict):
    address: str
    token: str
    endpoints: dict[str, capsync.Endpoint]
    service: str
    options: capsync.Options
    max_tokens: int
    stream: bool
    sdk: str
    library: str
    base_url: str
    key: str
    api: str
    prompt: str
    read: str
    no_retries: bool
    need: dict[str, float] | None
    method: str
    url: str
    headers: dict[str, str]
    body: str


async def result(value: T | Awaitable[T]) -> T:
    return cast(T, await value if isawaitable(value) else value)


def text_of(answer: object) -> str:
    for path in TEXTS:
        found = answer
        for step in path:
            if isinstance(step, str):
                found = getattr(found, step, None)
            else:
                found = found[step] if isinstance(found, list) and found else None
        if isinstance(found, str | float):
            return str(found)
    return ""


def start_openai(client: capsync.Capsync, call: Call) -> object:
    retries = 0 if call["no_retries"] else openai.DEFAULT_MAX_RETRIES
    kind: Callable[..., openai.OpenAI | openai.AsyncOpenAI] = openai.AsyncOpenAI if ASYNC else openai.OpenAI
    http = openai.DefaultAsyncHttpxClient(verify=TLS) if ASYNC else openai.DefaultHttpxClient(verify=TLS)
    sdk = kind(
        base_url=call["base_url"],
        api_key=call["key"],
        organization="private-organization",
        project="private-project",
        max_retries=retries,
        http_client=http,
    )
    ai = client.wrap(sdk, call["service"], **call["options"])
    prompt, most, stream = call["prompt"], call["max_tokens"], call["stream"]
    match call["api"]:
        case "completions":
            return ai.completions.create(model=MODEL, prompt=prompt, max_tokens=most, stream=stream)
        case "responses":
            return ai.responses.create(model=MODEL, input=prompt, max_output_tokens=most, stream=stream)
        case "embeddings":
            return ai.embeddings.create(model=MODEL, input=prompt)
    return ai.chat.completions.create(
        model=MODEL, messages=[{"role": "user", "content": prompt}], max_tokens=most, stream=stream
    )


on_aiohttp = functools.cache(anthropic.DefaultAioHttpClient)


def start_anthropic(client: capsync.Capsync, call: Call) -> object:
    retries = 0 if call["no_retries"] else anthropic.DEFAULT_MAX_RETRIES
    kind = anthropic.AsyncAnthropic if ASYNC else anthropic.Anthropic
    sdk = kind(base_url=call["base_url"], api_key=call["key"], max_retries=retries)
    if isinstance(sdk, anthropic.AsyncAnthropic) and call["library"] == "aiohttp":
        sdk = sdk.with_options(http_client=on_aiohttp())
    return client.wrap(sdk, call["service"], **call["options"]).messages.create(
        model=MODEL,
        messages=[{"role": "user", "content": call["prompt"]}],
        max_tokens=call["max_tokens"],
        stream=call["stream"],
    )


async def start_langchain(client: capsync.Capsync, call: Call) -> object:
    llm = ChatOpenAI(
        model=MODEL,
        base_url=call["base_url"],
        api_key=SecretStr(call["key"]),
        max_completion_tokens=call["max_tokens"],
        max_retries=0 if call["no_retries"] else None,
        stream_usage=True,
        http_client=client.http_client(call["service"], httpx.Client(verify=TLS), **call["options"]),
        http_async_client=client.http_client(call["service"], httpx.AsyncClient(verify=TLS), **call["options"]),
    )
    if not call["stream"]:
        return await llm.ainvoke(call["prompt"]) if ASYNC else llm.invoke(call["prompt"])
    chunks = llm.astream(call["prompt"]) if ASYNC else llm.stream(call["prompt"])
    if call["read"] in ("close", "drop"):
        await first(chunks)  # it sends nothing before it is read
    return chunks


@functools.cache
def plain_client() -> httpx2.Client | httpx.AsyncClient:
    return httpx.AsyncClient() if ASYNC else httpx2.Client()


async def raw(client: capsync.Capsync, call: Call) -> str:
    own = call["need"]
    need = (lambda _: own) if own else None
    http = client.http_client(call["service"], plain_client(), need=need, **call["options"])
    sent = http.request(call["method"], call["url"], headers=call["headers"], content=call["body"])
    return (await sent if isawaitable(sent) else sent).text


async def first(stream: object) -> object:
    if isinstance(stream, AsyncIterable):
        return await anext(aiter(stream), None)
    return next(iter(cast(Iterable[object], stream)), None)


async def read(stream: object, how: str) -> str:
    text = ""
    while how in ("", "cancel") and not (how and text) and (event := await first(stream)) is not None:
        text += text_of(event)
    if how == "cancel" and ASYNC:
        waiting = asyncio.create_task(first(stream))
        await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting])
    elif how in ("cancel", "close"):
        await result(getattr(stream, "aclose" if hasattr(stream, "aclose") else "close")())
    return text


async def run(client: capsync.Capsync, call: Call) -> str:
    if call["sdk"] == "raw":
        return await raw(client, call)
    start = {"openai": start_openai, "anthropic": start_anthropic, "langchain": start_langchain}[call["sdk"]]
    answer = await result(start(client, call))
    return await read(answer, call["read"]) if call["stream"] else text_of(answer)


async def main() -> None:
    clients: dict[str, capsync.Capsync] = {}
    # The loop goes on between calls, as it does in an agent.
    while line := await asyncio.to_thread(sys.stdin.readline):
        call: Call = json.loads(line)
        if call["address"] not in clients:
            clients[call["address"]] = capsync.Capsync(call["endpoints"], address=call["address"], token=call["token"])
        log = io.StringIO()
        logging.basicConfig(stream=log, force=True)
        text, error = "", ""
        try:
            text = await run(clients[call["address"]], call)
        except (capsync.CapsyncError, openai.APIError, anthropic.APIError, httpx.HTTPError, httpx2.HTTPError) as cause:
            error = f"{type(cause).__name__}: {cause}"
        if call["read"]:
            gc.collect()
        print(json.dumps({"text": text, "error": error, "log": log.getvalue()}), flush=True)


asyncio.run(main())
