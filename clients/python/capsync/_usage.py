"""Reads what a call used, and how it ended, from the answer as it passes."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ._request import BYTES_PER_TOKEN, Json, as_object, parse, size

_OUTPUT = frozenset({"delta", "content", "text", "arguments", "partial_json", "thinking", "reasoning_content"})
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")


class Usage:
    """Follows a JSON body or a stream of events, in OpenAI's format or Anthropic's."""

    def __init__(self, content_type: str) -> None:
        self.streams = content_type.startswith("text/event-stream")
        self.whole = self.failed = False
        self.stored: list[str] = []
        self._readable = self.streams or "json" in content_type
        self._unread = bytearray()
        self._stated: dict[str, float] = {}
        self._seen = 0

    def feed(self, chunk: bytes) -> None:
        if self._readable:
            self._unread += chunk
        if self.streams and b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    self.whole |= line[5:].strip() == b"[DONE]"
                    self._read(parse(line[5:]))

    def end(self) -> None:
        """Note that the body has come to its end."""
        if self.streams:
            self.feed(b"\n")
        else:
            self._read(parse(self._unread))
        self.whole = True

    def used(self, need: Mapping[str, float]) -> dict[str, float] | None:
        """Give None if the estimate is all that is known."""
        stated = self._stated
        counted = stated.get("prompt_tokens", stated.get("input_tokens"))
        taken = need.get("input_tokens") if counted is None else counted
        # An answer that is no stream may say nothing of the work, as when that goes on in the background.
        if taken is None or not (self.streams or counted is not None or self._seen):
            return None
        made = stated.get("completion_tokens", stated.get("output_tokens", math.ceil(self._seen / BYTES_PER_TOKEN)))
        if "total_tokens" in stated and counted is not None:
            # Some vendors count reasoning only in the total. Beside a total, cached input is part of the prompt.
            return {"input_tokens": taken, "output_tokens": max(made, stated["total_tokens"] - taken)}
        used = {"input_tokens": taken + stated.get("cache_creation_input_tokens", 0), "output_tokens": made}
        if cached := stated.get("cache_read_input_tokens"):
            used["cached_input_tokens"] = cached
        return used

    def _read(self, event: Json) -> None:
        response = as_object(event.get("response")) or event
        # The message that opens Anthropic's stream has a placeholder for its output.
        opening = {**as_object(as_object(event.get("message")).get("usage")), "output_tokens": None}
        for name, amount in (opening | as_object(response.get("usage"))).items():
            if isinstance(amount, int | float) and 0 <= amount < math.inf:
                self._stated[name] = amount
        if self.streams or not self._stated:
            self._seen += _output(event)
        if isinstance(made := response.get("id"), str) and made.startswith("resp_"):
            items = response.get("output")
            self.stored = [
                made,
                *(str(as_object(item).get("id")) for item in (items if isinstance(items, list) else [])),
            ]
        self.whole |= event.get("type") in _LAST_EVENTS
        self.failed |= bool(event.get("error")) or event.get("type") in ("error", "response.failed")


def _output(value: object) -> int:
    if isinstance(value, dict):
        return sum(size(v) if isinstance(v, str) and key in _OUTPUT else _output(v) for key, v in value.items())
    return sum(map(_output, value)) if isinstance(value, list) else 0
