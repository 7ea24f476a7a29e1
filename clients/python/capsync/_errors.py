"""Why a call was not sent."""

from __future__ import annotations

from ._wire import Answer


class CapsyncError(Exception):
    """No grant was given, so nothing should be sent."""


class DownError(CapsyncError):
    """The daemon did not answer, or is stopping."""


class BadRequestError(CapsyncError):
    """The daemon does not take a field of the request."""


class NoRoomError(CapsyncError):
    """The need did not fit within its wait. `why` says what kept it, and `largest` is the most that could ever fit."""

    def __init__(self, service: str, answer: Answer) -> None:
        super().__init__(service, answer)  # so that it can be pickled, as a pool of processes does
        directive = answer["discovery_capacity_directive"]
        self.action, self.until, self.why = directive["action"], directive.get("until"), directive.get("why")
        self.service, self.largest = service, answer.get("largest")

    def __str__(self) -> str:
        most = f" (the most that could fit is {self.largest})" if self.largest else ""
        return f"{self.service!r} has no room{most}: {self.why or f'capsync says {self.action!r}'}"
