"""Uses each Python name that the release's manual shows, and spends $4."""

import asyncio
import os
from dataclasses import dataclass, field

from capsync import AsyncCapsync, Capsync, NoRoomError


@dataclass
class Raw:
    """What the manual's with_raw_response gives."""

    status_code: int = 200
    headers: dict[str, str] = field(default_factory=dict)


ENDPOINTS = {"a": {"url": "http://127.0.0.1:1/a", "key": "k"}}

capsync = Capsync(ENDPOINTS, address=os.environ["CAPSYNC_ADDR"], token="", fail_when_down=True)
with capsync.acquire("llm", {"usd": 1}, wait="20s", priority=90, caller="chat") as grant:
    print(grant.url, grant.key)
    grant.done(Raw(), {"usd": 3})
try:
    capsync.acquire("llm", {"usd": 1000})
except NoRoomError:
    print("no room")


async def main() -> None:
    async with await AsyncCapsync(ENDPOINTS).acquire("llm", {"usd": 1}) as granted:
        await granted.done(Raw())


asyncio.run(main())
