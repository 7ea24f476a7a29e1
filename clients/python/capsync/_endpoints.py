"""Which URLs are an endpoint's, and which credentials may go to them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypedDict

import httpx

_CREDENTIAL = re.compile(rb"auth|cookie|(api|subscription)-?key|token|secret|organi[sz]ation|project", re.IGNORECASE)
_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")


class Endpoint(TypedDict):
    """A base URL, and the key that is for it alone."""

    url: str
    key: str


@dataclass
class Target:
    """An endpoint, with its id."""

    id: str
    url: str
    key: str = field(repr=False)

    def __post_init__(self) -> None:
        self.base = str(httpx.URL(self.url)).rstrip("/")

    def holds(self, url: str) -> bool:
        return url == self.base or url.startswith((f"{self.base}/", f"{self.base}?"))

    def credentials(self, like: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
        """Give the key, in the headers that another request has used for one."""
        names = [name for name in _KEY_HEADERS if name in like] or ["authorization"]
        values = {name: f"Bearer {self.key}" if name == "authorization" else self.key for name in names}
        return [(name.encode(), value.encode()) for name, value in values.items() if self.key]


def home(targets: Iterable[Target], url: str, headers: Mapping[str, str]) -> Target | None:
    """Give the endpoint that a request was addressed to. Two accounts may share a URL, and then its key tells."""
    carried = {headers.get(name, "").removeprefix("Bearer ") for name in _KEY_HEADERS}
    holders = (target for target in targets if target.holds(url))
    return min(holders, key=lambda target: (-len(target.base), target.key not in carried, target.id), default=None)


def without_credentials(headers: httpx.Headers) -> list[tuple[bytes, bytes]]:
    """Leave out Host too, which follows the URL."""
    return [(name, value) for name, value in headers.raw if not _CREDENTIAL.search(name) and name.lower() != b"host"]
