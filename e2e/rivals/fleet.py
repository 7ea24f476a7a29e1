"""Runs a plan of calls, in a process for each of its jobs, and writes what became of them.

Usage: fleet.py LIBRARY PLAN RESULTS. Each process prints "ready", and all begin when standard input ends.
"""

import asyncio
import gc
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypedDict

import openai.resources.chat  # noqa: F401  # or each process would import it during its first call
from agents import LIBRARIES, MODEL, Agent, Settings


class Call(TypedDict):
    at: float
    topic: str
    messages: list[int]
    max_tokens: int
    stream: bool


class Job(Settings):
    chains: list[list[Call]]
    until: float
    timeout: float


@dataclass
class Result:
    call: Call
    late: float
    began: float
    ended: float = 0
    error: str = ""
    answer_id: str = ""
    cached: int = 0


make_agent: Callable[[Settings], Agent]


def loopback_only(event: str, args: tuple[Any, ...]) -> None:
    """An audit hook. LiteLLM would otherwise be free to fetch its lists of prices and models."""
    if event in ("socket.connect", "socket.getaddrinfo"):
        host = args[1][0] if event == "socket.connect" else args[0]
        if host not in ("127.0.0.1", b"127.0.0.1"):
            raise PermissionError(f"the benchmark stays on loopback, and {host!r} is not")


def request_of(call: Call) -> dict[str, Any]:
    """Each word is four characters and one token, so that an estimate and a tokenizer agree."""
    messages = [
        {"role": "assistant" if i % 2 else "user", "content": (call["topic"] + " the" * tokens)[: 4 * tokens]}
        for i, tokens in enumerate(call["messages"])
    ]
    request = {"model": MODEL, "messages": messages, "max_tokens": call["max_tokens"]}
    if call["stream"]:
        request |= {"stream": True, "stream_options": {"include_usage": True}}
    return request


async def run_chain(agent: Agent, job: Job, chain: list[Call], start: float) -> list[Result]:
    """A call begins at its time, or when the one before it has ended, unless the job is over by then."""

    def now() -> float:
        return time.monotonic() - start

    results = []
    for call in chain:
        request = request_of(call)
        due = max(call["at"], now())
        if due >= job["until"]:
            break
        await asyncio.sleep(due - now())
        result = Result(call, late=now() - due, began=now())
        try:
            async with asyncio.timeout(job["timeout"]):
                answer = await agent(call["topic"], request)
                last = [chunk async for chunk in answer][-1] if call["stream"] else answer
        except Exception as error:
            result.error = f"{type(error).__name__}: {error}"
        else:
            result.answer_id = last.id
            result.cached = last.usage.prompt_tokens_details.cached_tokens
        result.ended = now()
        results.append(result)
    return results


def run_job(job: Job) -> list[Result]:
    async def run() -> list[Result]:
        agent = make_agent(job)
        os.write(1, b"ready\n")
        os.read(0, 1)
        start = time.monotonic()
        chains = await asyncio.gather(*(run_chain(agent, job, chain, start) for chain in job["chains"]))
        return [result for chain in chains for result in chain]

    return asyncio.run(run())


if __name__ == "__main__":
    library, plan_file, results_file = sys.argv[1:]
    sys.addaudithook(loopback_only)
    # Importing LiteLLM takes seconds, so it is done once, before the processes are forked.
    make_agent = LIBRARIES[library]()
    jobs: list[Job] = json.loads(Path(plan_file).read_text())
    gc.freeze()
    with ProcessPoolExecutor(len(jobs), multiprocessing.get_context("fork")) as pool:
        Path(results_file).write_text(json.dumps(list(pool.map(run_job, jobs)), default=asdict))
