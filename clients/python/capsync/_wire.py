"""The fields of the daemon's API."""

from __future__ import annotations

import re
from typing import TypedDict

_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}


class Options(TypedDict, total=False):
    """The optional fields of POST /v1/route. Durations are text, such as "20s"."""

    wait: str
    priority: int
    caller: str
    max_tier: str
    reserve: str
    session: str


class Granted(TypedDict, total=False):
    resource_id: str
    address: str
    url: str


class Answer(TypedDict, total=False):
    error: str
    reservation: str
    budget: bool
    knows: list[str]
    grants: list[Granted]
    largest: dict[str, float]
    discovery_capacity_directive: dict[str, str]
    ignored: list[dict[str, str]]


def seconds(duration: object) -> float:
    """Read a duration such as "1m30s". The daemon refuses a bad one, so here it is 0."""
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"(\d*\.?\d+)(ms|s|m|h)", str(duration)))
