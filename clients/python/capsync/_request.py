"""Reads what a model call needs, and which conversation it belongs to, from its body."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterator

Json = dict[str, object]

BYTES_PER_TOKEN = 4
# Vendors scale an image down to about 1,600 tokens, and the length of base64 says nothing of what it holds.
_MEDIA_BYTES = 1600 * BYTES_PER_TOKEN
_BASE64 = re.compile(r"(data:[^,]{0,100},)?[A-Za-z0-9+/_-]{256}")
_DEFAULT_OUTPUT = 1024
# Anthropic charges output as it is made, so callers allow far more than their quota could ever hold.
_MOST_MESSAGES_OUTPUT = 4096
_STORED = frozenset({"conversation", "container", "file_id", "file_ids", "vector_store_ids"})


def parse(text: bytes | bytearray) -> Json:
    """Give a JSON object, or an empty one for anything else."""
    try:
        return as_object(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def need(api: str, body: Json, length: int) -> dict[str, float]:
    """Estimate a call to `api`, such as "messages". `length` is of the body's text, which may not be JSON."""
    amounts: dict[str, float] = {
        "requests": 1,
        "input_tokens": math.ceil((_size(body) if body else length) / BYTES_PER_TOKEN),
    }
    if api != "embeddings":
        allowed = _positive(body, "max_completion_tokens", "max_tokens", "max_output_tokens") or _DEFAULT_OUTPUT
        output = allowed * (_positive(body, "n") or 1)
        amounts["output_tokens"] = min(output, _MOST_MESSAGES_OUTPUT) if api == "messages" else output
    return amounts


def _positive(body: Json, *names: str) -> float | None:
    return next((n for n in map(body.get, names) if isinstance(n, int | float) and n > 0), None)


def _size(value: object) -> int:
    if isinstance(value, str):
        return _MEDIA_BYTES if len(value) > _MEDIA_BYTES and _BASE64.match(value) else size(value)
    if isinstance(value, dict):
        if value.get("type") in ("image", "image_url", "input_image"):
            return _MEDIA_BYTES
        return size("".join(value)) + sum(map(_size, value.values()))
    if isinstance(value, list):
        return sum(map(_size, value))
    # A number may be a token's id.
    return 0 if value is None or isinstance(value, bool) else BYTES_PER_TOKEN


def session(api: str, body: Json) -> Json:
    """Give the fields of a route that name the call's conversation, if it has one."""
    given = body.get("messages") or body.get("input")
    if isinstance(given, str) and given:
        given = [{"role": "user", "content": given}]
    turns = given if isinstance(given, list) else []
    key = body.get("prompt_cache_key")
    key = key if isinstance(key, str) else None
    if api == "embeddings" or not (turns or key):
        return {}
    opening = next((i + 1 for i, turn in enumerate(turns) if as_object(turn).get("role") == "user"), len(turns))
    named = key or [body.get("system"), body.get("instructions"), turns[:opening]]
    digest = hashlib.sha256("".join(f"{text}\n" for text in _words(named)).encode(errors="surrogatepass"))
    return {"session": digest.hexdigest()[:32], "first_turn": bool(turns) and opening == len(turns)}


def _words(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _words(item)
    elif isinstance(value, dict):
        # From turn to turn a cache mark moves, and a string becomes a list of parts to carry it.
        yield from _words([value[key] for key in sorted(value) if key not in ("type", "role", "cache_control")])


def item_ids(body: Json) -> list[str]:
    """Give the ids of the earlier answers that a body sends by reference."""
    given = body.get("input")
    items = map(as_object, given if isinstance(given, list) else [])
    return [str(item["id"]) for item in items if item.get("type") in ("item_reference", "reasoning") and "id" in item]


def names_stored(value: object) -> bool:
    """Say whether a body names something that only one endpoint has, such as a file."""
    if isinstance(value, list):
        return any(map(names_stored, value))
    if not isinstance(value, dict):
        return False
    for key, held in value.items():
        if not isinstance(held, dict):
            if held and (key in _STORED or (isinstance(held, list) and names_stored(held))):
                return True
        # Metadata, a tool's own parameters, and what a model has passed to it, may have any name.
        elif key not in ("metadata", "properties", "input") and (
            ("id" in held and (key in _STORED or key == "prompt")) or names_stored(held)
        ):
            return True
    return False
