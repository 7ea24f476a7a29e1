"""Reads how a call went from any library's response or error, by its shape."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

# Lists what may be sent, since no list of what is secret is ever whole.
_REPORTED_HEADER = re.compile(r"limit|quota|retry-after|^date$|^age$", re.IGNORECASE)
# These two match the names of an error's classes, and those of its causes.
_NEVER_LEFT = re.compile(
    r"Connect(or)?Error|Connect(ion)?Timeout|(New|Endpoint)Connection|ConnectionRefused|gaierror|SSLCertVerification"
)
_NO_ANSWER = re.compile(r"Timeout|Connection|NetworkError|RemoteProtocol|ClientPayload|IncompleteRead|SSLError")


def read(outcome: object, url: str, earlier: BaseException | None) -> Mapping[str, object]:
    """Give a report's fields for a call to `url`. `earlier` is the error that was being handled before the call."""
    chain: list[object] = []
    cancelled = isinstance(outcome, BaseException) and not isinstance(outcome, Exception)
    link = None if cancelled else outcome
    while link is not None and link is not earlier and link not in chain:
        if answered := _response(link):
            return answered
        chain.append(link)
        link = _get(link, "__cause__") or _get(link, "__context__")
    errors = [error for error in chain if isinstance(error, Exception)]
    kinds = " ".join(kind.__name__ for error in errors for kind in type(error).__mro__)
    if _NEVER_LEFT.search(kinds):
        # The caller's own database may refuse a connection too, after a call that was billed.
        if any(urlsplit(url).netloc in f"{error} {_get(_get(error, 'request'), 'url')}" for error in errors):
            return {"status": 0, "unsent": True}
    elif _NO_ANSWER.search(kinds):
        return {"status": 0}
    return {"status": 0, "inconclusive": True}


def never_left(cause: BaseException) -> bool:
    """Check the cause of httpx's error, since its transport for aiohttp calls a lost answer a ConnectTimeout."""
    return any(_NEVER_LEFT.search(kind.__name__) or "ProxyError" in kind.__name__ for kind in type(cause).__mro__)


def reported(headers: Iterable[tuple[str, object]]) -> dict[str, str]:
    return {name: str(value) for name, value in headers if _REPORTED_HEADER.search(name)}


def _response(outcome: object) -> Mapping[str, object] | None:
    held = _get(outcome, "response")
    for response in (outcome, held, _get(outcome, "ResponseMetadata"), _get(held, "ResponseMetadata")):
        status = _get(response, "status_code", "status", "HTTPStatusCode")
        # An error with a status and no headers is one that the caller means to answer with.
        items = getattr(_get(response, "headers", "HTTPHeaders"), "items", None)
        if isinstance(status, int) and status and callable(items):
            return {"status": status, "headers": reported(items())}
    return None


def _get(holder: object, *names: str) -> object:
    for name in names:
        with suppress(AttributeError, KeyError, RuntimeError):  # httpx raises the last for what is unset
            return holder[name] if isinstance(holder, dict) else getattr(holder, name)
    return None
