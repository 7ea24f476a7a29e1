"""Talks to the daemon, and decides where a call may go while it is down."""

from __future__ import annotations

import json
import logging
import os
import random
import ssl
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import cast
from urllib.parse import urlsplit

import httpcore

from . import _request
from ._endpoints import Target
from ._errors import BadRequestError, CapsyncError, DownError, NoRoomError
from ._io import IO, Asyncio, Blocking
from ._wire import Answer, seconds

Fields = Mapping[str, object]

_log = logging.getLogger("capsync")

# How long the daemon may take beyond a wait before it counts as down, and how long it then has to come back.
_GRACE_S = 5.0
_RETRY_PAUSE_S = 0.1
# An older daemon refuses these fields of a route. Each has the word by which a newer one says that it knows it.
_NEWER = {"session": "session", "first_turn": "session", "avoid": "avoid"}
TURNED_DOWN = {"status": 0, "unsent": True, "inconclusive": True}


@dataclass
class Room:
    """Where one call may go. It has no reservation while the daemon is down."""

    target: Target
    reservation: str | None = None
    renewable: bool = False


class Link:
    """One request to the daemon, and its answer."""

    def __init__(self, address: str | None, token: str | None, tls: ssl.SSLContext | None) -> None:
        address = (address or os.environ.get("CAPSYNC_ADDR") or "127.0.0.1").strip()
        url = urlsplit(address if "://" in address else f"{'https' if tls else 'http'}://{address}")
        if url.scheme not in ("http", "https") or not url.hostname or url.username:
            raise ValueError("the daemon's address must be host:port, or an http or https URL with no password")
        token = (token or os.environ.get("CAPSYNC_TOKEN", "")).strip()
        if not token.isprintable():
            raise ValueError("the API token has a line break or another control character in it")
        port = "" if url.port or "://" in address else ":9585"
        self._base = f"{url.scheme}://{url.netloc}{port}{url.path.rstrip('/')}"
        self._urls = {name: httpcore.URL(f"{self._base}/v1/{name}") for name in ("route", "reports")}
        self._headers = [(b"Host", f"{url.netloc}{port}".encode()), (b"Content-Type", b"application/json")]
        self._headers += [(b"Authorization", f"Bearer {token}".encode())] if token else []
        # httpcore would trust certifi's authorities, and not the system's.
        trust = (tls or ssl.create_default_context()) if url.scheme == "https" else None
        self.blocking, self.asyncio = Blocking(trust), Asyncio(trust)

    async def post(self, io: IO, name: str, fields: Fields) -> Answer:
        body = json.dumps(fields).encode()
        headers = [*self._headers, (b"Content-Length", b"%d" % len(body))]
        timeout = {"connect": _GRACE_S, "read": seconds(fields.get("wait")) + _GRACE_S}
        request = httpcore.Request(
            "POST", self._urls[name], headers=headers, content=body, extensions={"timeout": timeout}
        )
        try:
            response = await io.ask(request)
        except (httpcore.TimeoutException, httpcore.NetworkError, httpcore.ProtocolError, OSError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise CapsyncError(f"can't trust {self._base}: {error}") from error
            raise DownError(f"no daemon answers at {self._base}: {error!r}") from error
        answer = cast(Answer, _request.parse(response.content))
        if not answer.keys() & {"error", "discovery_capacity_directive", "ignored"}:
            raise CapsyncError(f"{self._base} answered, but not with capsync's JSON: check the address")
        if "error" in answer:
            status = response.status
            raise (DownError if status >= 500 else BadRequestError if status == 400 else CapsyncError)(answer["error"])
        return answer


class Daemon:
    """Asks and reports, and keeps what the daemon has said for its next outage."""

    def __init__(self, link: Link, targets: Mapping[str, Target], fail_when_down: bool, send_when_down: bool) -> None:
        self.link, self.targets = link, targets
        self._fail_when_down, self._send_when_down = fail_when_down, send_when_down
        self._granted: dict[str, dict[str, Target]] = {}
        self._budget: dict[str, bool | None] = {}
        self._knows: Collection[str] | None = None
        self._down_since: float | None = None
        self._warned = False

    async def acquire(self, io: IO, service: str, fields: Fields, avoid: Collection[str] = ()) -> Room:
        fields = {"service": service, **fields, **({"avoid": sorted(avoid)} if avoid else {})}
        try:
            answer = await self._insist(io, "route", fields, seconds(fields.get("wait")))
        except DownError as error:
            return Room(self._fall_back(service, avoid, error))
        self._budget[service] = answer.get("budget")
        if not answer.get("grants"):
            raise NoRoomError(service, answer)
        grant, reservation = answer["grants"][0], answer.get("reservation")
        name, url = grant["resource_id"], grant.get("url") or f"http://{grant['address']}"
        target = self.targets.get(name) if self.targets else Target(name, url, "")
        if not target or target.url.rstrip("/") != url.rstrip("/"):
            if reservation:
                await self.report(io, {"reservation": reservation, **TURNED_DOWN})
            raise CapsyncError(f"capsync granted {name!r} at {url!r}, which is not among this client's endpoints")
        self._granted.setdefault(service, {})[name] = target
        return Room(target, reservation, bool(reservation) and "open" in answer.get("knows", ()))

    async def report(self, io: IO, report: Fields) -> None:
        """Deliver the last report of a call, or log why not."""
        try:
            ignored = (await self._insist(io, "reports", report, _GRACE_S)).get("ignored")
            # A delayed report still arrives, and one that its service doesn't take has ended the reservation.
            if ignored and ignored[0]["reason"] not in ("delayed", "reports_off"):
                raise CapsyncError(f"{ignored[0]['reason']}: {ignored[0].get('detail')}")
        except CapsyncError as error:
            _log.warning("capsync did not take a report: %s", error)

    async def renew(self, io: IO, report: Fields) -> bool:
        """Try an open report once, since another will follow. Say whether it arrived."""
        try:
            await self.link.post(io, "reports", {**report, "open": True})
        except CapsyncError:
            return False
        return True

    async def _insist(self, io: IO, name: str, fields: Fields, patience_s: float) -> Answer:
        deadline = time.monotonic() + patience_s
        while True:
            try:
                answer = await (self._route(io, fields) if name == "route" else self.link.post(io, name, fields))
            except DownError:
                now = time.monotonic()
                self._knows = None  # it may come back as another release
                since = self._down_since = self._down_since or now
                # A wait is spent only on the start of an outage, and goes on where it stopped.
                if now + _RETRY_PAUSE_S >= (min(deadline, since + _GRACE_S) if "wait" in fields else deadline):
                    raise
                if "wait" in fields:
                    fields = {**fields, "wait": f"{deadline - now - _RETRY_PAUSE_S:.3f}s"}
            else:
                self._down_since, self._warned = None, False
                return answer
            await io.sleep(_RETRY_PAUSE_S)

    async def _route(self, io: IO, fields: Fields) -> Answer:
        """Ask with the fields that this daemon knows."""
        plain = {name: value for name, value in fields.items() if name not in _NEWER}
        knows = self._knows
        if knows is None and plain != fields:
            question = {"service": fields["service"], "need": fields["need"], "reserve": "0s"}
            knows = (await self.link.post(io, "route", question)).get("knows")
        known = {name: value for name, value in fields.items() if name in plain or _NEWER[name] in (knows or ())}
        try:
            answer = await self.link.post(io, "route", known)
        except BadRequestError as error:
            if known == plain or "unknown field" not in str(error):
                raise
            answer = await self.link.post(io, "route", plain)
        self._knows = answer.get("knows", ())
        return answer

    def _fall_back(self, service: str, avoid: Collection[str], error: DownError) -> Target:
        granted, budget = self._granted.get(service), self._budget.get(service)
        known = list((granted or self.targets).values())
        if self._fail_when_down or not known:
            raise error
        if not self._send_when_down and (not granted or budget is not False):
            why = "has a budget" if budget else "may have a budget, or other endpoints"
            raise DownError(f"{error}; {service!r} {why}, so nothing was sent: send_when_down sends anyway") from error
        if not self._warned:
            _log.warning("capsync is down: sending without a grant: %s", error)
        self._warned = True
        return random.choice([target for target in known if target.id not in avoid] or known)
