"""Makes one call with the openai SDK for each line of input. With the argument asyncio, it uses that client."""

import asyncio
import io
import json
import logging
import sys
from typing import TypedDict

import capsync
import openai
from openai.types.chat import ChatCompletionMessageParam

MESSAGES: list[ChatCompletionMessageParam] = [{"role": "user", "content": "ping"}]


class Call(TypedDict):
    address: str
    token: str
    endpoints: dict[str, capsync.Endpoint] | None
    fail_when_down: bool
    send_when_down: bool
    service: str
    usd: float
    cost: float
    tokens: int
    max_tokens: int
    stream: bool
    options: capsync.Options


def need(call: Call) -> dict[str, float]:
    return {"requests": 1, "tokens": call["tokens"], **({"usd": call["usd"]} if call["usd"] else {})}


def run(client: capsync.Capsync, call: Call) -> str:
    with client.acquire(call["service"], need(call), **call["options"]) as grant:
        ai = openai.OpenAI(base_url=grant.url, api_key=grant.key or "none", max_retries=0)
        raw = ai.chat.completions.with_raw_response.create(
            model="gpt-4o", messages=MESSAGES, max_tokens=call["max_tokens"], stream=call["stream"]
        )
        grant.done(raw)
    answer = raw.parse()
    if isinstance(answer, openai.Stream):
        text = "".join(chunk.choices[0].delta.content or "" for chunk in answer)
        grant.done(used={"usd": call["cost"]} if call["cost"] else None)
        return text
    return answer.choices[0].message.content or ""


async def run_async(client: capsync.AsyncCapsync, call: Call) -> str:
    async with (
        await client.acquire(call["service"], need(call), **call["options"]) as grant,
        openai.AsyncOpenAI(base_url=grant.url, api_key=grant.key or "none", max_retries=0) as ai,
    ):
        raw = await ai.chat.completions.with_raw_response.create(
            model="gpt-4o", messages=MESSAGES, max_tokens=call["max_tokens"], stream=call["stream"]
        )
        await grant.done(raw)
        answer = raw.parse()
        if isinstance(answer, openai.AsyncStream):
            text = "".join([chunk.choices[0].delta.content or "" async for chunk in answer])
            await grant.done(raw, {"usd": call["cost"]} if call["cost"] else None)
            return text
        return answer.choices[0].message.content or ""


def main() -> None:
    kind = capsync.AsyncCapsync if "asyncio" in sys.argv else capsync.Capsync
    clients: dict[str, capsync.Capsync | capsync.AsyncCapsync] = {}
    for line in sys.stdin:
        call: Call = json.loads(line)
        client = clients.setdefault(
            call["address"],
            kind(
                call["endpoints"],
                address=call["address"],
                token=call["token"],
                fail_when_down=call["fail_when_down"],
                send_when_down=call["send_when_down"],
            ),
        )
        log = io.StringIO()
        logging.basicConfig(stream=log, force=True)
        text, error = "", ""
        try:
            text = run(client, call) if isinstance(client, capsync.Capsync) else asyncio.run(run_async(client, call))
        except (capsync.CapsyncError, openai.OpenAIError) as cause:
            error = str(cause)
        print(json.dumps({"text": text, "error": error, "log": log.getvalue()}), flush=True)


main()
