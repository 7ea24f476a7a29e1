"""Which URLs are an endpoint's, and which credentials may go to them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypedDict
from urllib.parse import quote, unquote

import httpx

_CREDENTIAL = re.compile(rb"(?i)auth|cookie|api-?key|(?<!idempotency-)key$|token|secret|organi[sz]ation|project")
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

    def address(self, rest: str, keys: Collection[str]) -> str:
        """Give the URL that ends in `rest`, with the key in place of any of `keys` in its query."""
        own = quote(self.key, safe="")
        return self.base + re.sub("(?<==)[^&]+", lambda value: own if unquote(value[0]) in keys else value[0], rest)

    def credentials(self, like: Mapping[str, str], keys: Collection[str]) -> list[tuple[bytes, bytes]]:
        """Give the key, in the headers that another request has used for one. One of `keys` may be in any."""
        schemes = {name: "Bearer " if name == "authorization" else "" for name in _KEY_HEADERS if name in like}
        for name, value in like.items():
            if (key := value.rpartition(" ")[2]) and key in keys and _CREDENTIAL.search(name.encode()):
                schemes[name] = value.removesuffix(key)
        schemes = schemes or {"authorization": "Bearer "}
        return [(name.encode(), (scheme + self.key).encode()) for name, scheme in schemes.items() if self.key]


def home(targets: Iterable[Target], url: str, headers: Mapping[str, str]) -> Target | None:
    """Give the endpoint that a request was addressed to. Two accounts may share a URL, and then its key tells."""
    carried = {value.rpartition(" ")[2] for value in headers.values()}
    holders = (target for target in targets if target.holds(url))
    return min(holders, key=lambda target: (-len(target.base), target.key not in carried, target.id), default=None)


def without_credentials(headers: httpx.Headers) -> list[tuple[bytes, bytes]]:
    """Leave out Host too, which follows the URL."""
    return [(name, value) for name, value in headers.raw if not _CREDENTIAL.search(name) and name.lower() != b"host"]
