"""The ways to spread chat completions over endpoints that the benchmark compares."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import Any, TypedDict

MODEL = "gpt-4o"


class Endpoint(TypedDict):
    url: str
    key: str
    tpm: int
    rpm: int


class Settings(TypedDict):
    """What one process is told."""

    name: str
    endpoints: dict[str, Endpoint]
    daemon: str
    wait: str
    router: dict[str, Any]
    loop: bool


Agent = Callable[[str, dict[str, Any]], Awaitable[Any]]
"""Sends a request on a topic, which is the same for the turns of a conversation."""


# Each of these imports its libraries, which the processes then share, and gives what makes a process's agent.


def sdk() -> Callable[[Settings], Agent]:
    """A client for each endpoint. A conversation draws one, by the size of its quota, and keeps it."""
    from openai import AsyncOpenAI

    def make(settings: Settings) -> Agent:
        endpoints = settings["endpoints"].values()
        clients = [AsyncOpenAI(base_url=e["url"], api_key=e["key"]) for e in endpoints]
        sizes = [e["tpm"] for e in endpoints]
        return lambda topic, request: random.Random(topic).choices(clients, sizes)[0].chat.completions.create(**request)

    return make


def litellm() -> Callable[[Settings], Agent]:
    """A Router that is told the true limits, and each conversation's id."""
    import litellm  # type: ignore[import-not-found, unused-ignore]  # only the benchmark installs it
    from openai import APIError  # LiteLLM's errors derive from it

    litellm.suppress_debug_info = True
    litellm.token_counter(model=MODEL, text="Load the tokenizer.")

    def make(settings: Settings) -> Agent:
        deployments = [
            {
                "model_name": MODEL,
                "litellm_params": {
                    "model": f"openai/{MODEL}",
                    "api_base": e["url"],
                    "api_key": e["key"],
                    "tpm": e["tpm"],
                    "rpm": e["rpm"],
                },
            }
            for e in settings["endpoints"].values()
        ]
        router = litellm.router.Router(model_list=deployments, **settings["router"])

        async def call(topic: str, request: dict[str, Any]) -> object:
            while True:
                try:
                    return await router.acompletion(**request, metadata={"session_id": topic})
                except (litellm.types.router.RouterRateLimitError, APIError):
                    # The Router doesn't wait while every endpoint is cooling down, but its caller could.
                    if not settings.get("loop"):
                        raise
                    await asyncio.sleep(random.uniform(1, 5))

        return call

    return make


def capsync() -> Callable[[Settings], Agent]:
    """The one-line form. It is told no limit, and finds the conversations by itself."""
    from capsync import Capsync
    from openai import AsyncOpenAI

    def make(settings: Settings) -> Agent:
        endpoints = settings["endpoints"]
        first = next(iter(endpoints.values()))
        daemon = Capsync(
            {name: {"url": e["url"], "key": e["key"]} for name, e in endpoints.items()}, address=settings["daemon"]
        )
        plain = AsyncOpenAI(base_url=first["url"], api_key=first["key"])
        ai = daemon.wrap(plain, MODEL, wait=settings["wait"], caller=settings["name"])
        return lambda topic, request: ai.chat.completions.create(**request)

    return make


LIBRARIES = {"sdk": sdk, "litellm": litellm, "capsync": capsync}
